\echo Use "CREATE EXTENSION pgsieve_rdma CASCADE" to load this file. \quit

-- What a shard stores. The C code knows these columns by position, and each table's one index.

CREATE TABLE pgsieve_shard_tables (
    home_table regclass PRIMARY KEY,
    table_id bigint NOT NULL,
    place integer NOT NULL,
    shard_count integer NOT NULL,
    key_column name NOT NULL,
    code_column name NOT NULL,
    layout bytea NOT NULL,
    layout_rows bigint NOT NULL,
    complete boolean NOT NULL);
COMMENT ON TABLE pgsieve_shard_tables IS 'the tables here that are shards, and the place of each';

CREATE TABLE pgsieve_shard_entries (
    home_table regclass NOT NULL,
    home integer NOT NULL,
    writer xid8 NOT NULL,
    written bigint NOT NULL,
    entries bytea STORAGE EXTERNAL NOT NULL);
CREATE INDEX ON pgsieve_shard_entries (home_table, home);
COMMENT ON TABLE pgsieve_shard_entries IS 'the bucket entries that this shard owns, in chunks';

SELECT pg_extension_config_dump('pgsieve_shard_tables', '');
SELECT pg_extension_config_dump('pgsieve_shard_entries', '');

-- What a coordinator calls. Each function checks the caller's privileges on the table itself.

CREATE FUNCTION pgsieve_key_digest(anyelement) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION pgsieve_key_digest IS 'the 64 bits that stand for a key in bucket entries';

CREATE FUNCTION pgsieve_shard_register(
    regclass, table_id bigint, place integer, shard_count integer, key_column name,
    code_column name, layout bytea) RETURNS void
    AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION pgsieve_shard_register IS 'for coordinators: makes a table a shard';

CREATE FUNCTION pgsieve_shard_describe(
    regclass, OUT table_id bigint, OUT place integer, OUT shard_count integer, OUT key_column name,
    OUT code_column name, OUT layout bytea, OUT layout_rows bigint, OUT complete boolean,
    OUT rows bigint)
    AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION pgsieve_shard_describe IS 'for coordinators: a shard''s place and layout';

CREATE FUNCTION pgsieve_shard_is(regclass, place integer, shard_count integer) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c STABLE STRICT;
COMMENT ON FUNCTION pgsieve_shard_is IS 'for coordinators: raises an error at any other place';

CREATE FUNCTION pgsieve_shard_status(
    regclass, OUT state text, OUT rows bigint, OUT rows_written bigint, OUT entries bigint,
    OUT mirror_bytes bigint, OUT readers integer)
    AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION pgsieve_shard_status IS 'the state of a shard on this server';

CREATE FUNCTION pgsieve_shard_lease(
    regclass, wanted_provider text, OUT refusal text, OUT ticket bytea, OUT provider text,
    OUT address text, OUT port integer, OUT milliseconds integer, OUT layout_id bigint)
    AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION pgsieve_shard_lease IS 'for coordinators: leave to read a mirror for a while';

CREATE FUNCTION pgsieve_shard_add(regclass, layout_id bigint, chunks bytea) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION pgsieve_shard_add IS 'for coordinators: stores and mirrors bucket entries';

CREATE FUNCTION pgsieve_shard_live_entries(
    regclass, first_page bigint, OUT entries bytea, OUT next_page bigint)
    AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION pgsieve_shard_live_entries IS 'for clean-up: the entries that rows still need';

CREATE FUNCTION pgsieve_shard_forget(regclass, home integer, before xid8) RETURNS void
    AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION pgsieve_shard_forget IS 'for clean-up: deletes a home''s older entries';

CREATE FUNCTION pgsieve_shard_keep(regclass, layout_id bigint, chunks bytea) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION pgsieve_shard_keep IS 'for clean-up: stores the entries that replace those';

CREATE FUNCTION pgsieve_shard_set_layout(regclass, layout bytea, rows bigint) RETURNS void
    AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION pgsieve_shard_set_layout IS 'for clean-up: starts on new hash tables';

CREATE FUNCTION pgsieve_shard_complete(regclass, layout_id bigint) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION pgsieve_shard_complete IS 'for clean-up: declares the hash tables filled';

CREATE FUNCTION pgsieve_shard_reload(regclass) RETURNS void
    AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION pgsieve_shard_reload IS 'for clean-up: builds the mirror anew';

-- Guards.

CREATE FUNCTION pgsieve_shard_refuse_write() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = pg_catalog.format('cannot write keys or codes to shard "%s" directly', TG_TABLE_NAME),
        DETAIL = 'The rows would have no bucket entries, and searches would miss them.',
        HINT = 'Write through the foreign table.';
END $$;
COMMENT ON FUNCTION pgsieve_shard_refuse_write IS 'the trigger that guards a shard''s table';

CREATE FUNCTION pgsieve_shard_retire(regclass) RETURNS void
    AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
REVOKE ALL ON FUNCTION pgsieve_shard_retire FROM PUBLIC;
COMMENT ON FUNCTION pgsieve_shard_retire IS 'frees a mirror; the next search loads it again';

CREATE FUNCTION pgsieve_shard_dropped() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dropped oid;
BEGIN
    FOR dropped IN
        SELECT objid FROM pg_event_trigger_dropped_objects()
        WHERE object_type = 'table'
          AND objid IN (SELECT home_table FROM @extschema@.pgsieve_shard_tables)
    LOOP
        DELETE FROM @extschema@.pgsieve_shard_tables WHERE home_table = dropped;
        DELETE FROM @extschema@.pgsieve_shard_entries WHERE home_table = dropped;
        PERFORM @extschema@.pgsieve_shard_retire(dropped);
    END LOOP;
END $$;
COMMENT ON FUNCTION pgsieve_shard_dropped IS 'implements the event trigger of the same name';
CREATE EVENT TRIGGER pgsieve_shard_dropped ON sql_drop EXECUTE FUNCTION pgsieve_shard_dropped();
COMMENT ON EVENT TRIGGER pgsieve_shard_dropped IS 'drops a shard''s entries with its table';
