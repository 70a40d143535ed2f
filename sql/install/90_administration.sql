-- The pgsieve_indexes view, and measuring recall.

CREATE FUNCTION pgsieve_index_summary(
    index regclass,
    OUT rows bigint, OUT segments bigint, OUT tail_rows bigint, OUT dead_rows bigint,
    OUT size bigint, OUT format_version bigint, OUT note text)
LANGUAGE plpgsql STRICT
SET search_path = pg_catalog, pg_temp
SET lock_timeout = '100ms' -- or one REINDEX would hold up the whole view
AS $$
BEGIN
    size := pg_relation_size(index);
    SELECT state.* INTO rows, segments, tail_rows, dead_rows, format_version
    FROM @extschema@.pgsieve_index_state(index) AS state;
EXCEPTION
    WHEN lock_not_available THEN
        note := 'another session has locked the index';
    WHEN OTHERS THEN
        note := SQLERRM;
END
$$;
COMMENT ON FUNCTION pgsieve_index_summary(regclass) IS 'implements the pgsieve_indexes view';

CREATE VIEW pgsieve_indexes AS
SELECT indexrelid::regclass AS index_name, indrelid::regclass AS table_name,
       amname::text AS method, summary.*, inhparent::regclass AS partition_of
FROM pg_index
JOIN pg_class ON pg_class.oid = indexrelid
JOIN pg_am ON pg_am.oid = relam
JOIN pg_proc ON pg_proc.oid = amhandler::oid
LEFT JOIN pg_inherits ON inhrelid = indexrelid
CROSS JOIN LATERAL pgsieve_index_summary(indexrelid::regclass) AS summary
WHERE probin = 'MODULE_PATHNAME';
GRANT SELECT ON pgsieve_indexes TO PUBLIC;
COMMENT ON VIEW pgsieve_indexes IS 'one row for each index of a pgsieve method';
COMMENT ON COLUMN pgsieve_indexes.rows IS 'entries that vacuum has not marked as dead';
COMMENT ON COLUMN pgsieve_indexes.segments IS 'sealed segments; a search visits each';
COMMENT ON COLUMN pgsieve_indexes.tail_rows IS 'recent entries that are in no segment yet';
COMMENT ON COLUMN pgsieve_indexes.dead_rows IS 'entries marked as dead, which a merge will drop';
COMMENT ON COLUMN pgsieve_indexes.size IS 'bytes on disk, free pages included';
COMMENT ON COLUMN pgsieve_indexes.note IS 'why the figures are missing, if they are';

-- pgsieve_recall calls this as the table's owner, because it evaluates the index's expressions.
CREATE FUNCTION pgsieve_measure_recall(index regclass, k integer, queries integer) RETURNS float8
LANGUAGE plpgsql STRICT
SET search_path = pg_catalog, pg_temp
SET enable_bitmapscan = off SET enable_indexscan = on SET enable_seqscan = on SET jit = off
AS $$
DECLARE
    key text;
    indexed_rows text;
    distance text;
    key_as_query text;
    neighbours text;
    probe record;
    plan jsonb;
    farthest float8;
    wanted bigint;
    matched bigint;
    all_wanted bigint := 0;
    all_matched bigint := 0;
BEGIN
    IF k < 1 OR queries < 1 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('k and queries must be at least 1, not %s and %s', k, queries);
    END IF;

    -- As the type that its operator takes: for varbit or a domain, an overload could match better.
    SELECT format('((%s)::%s)', pg_get_indexdef(index, 1, false), format_type(amoplefttype, -1))
    INTO STRICT key
    FROM pg_index
    JOIN pg_opclass ON pg_opclass.oid = indclass[0]
    JOIN pg_amop ON amopfamily = opcfamily AND amoppurpose = 'o'
    WHERE indexrelid = index LIMIT 1;

    SELECT format('%s %s WHERE %s IS NOT NULL AND %s', CASE WHEN relkind <> 'p' THEN 'ONLY' END,
                  indrelid::regclass, key, coalesce(pg_get_expr(indpred, indrelid), 'true')),
           format('%s OPERATOR(%s.%s) $1::%s', key, oprnamespace::regnamespace, oprname,
                  format_type(amoprighttype, -1)),
           CASE WHEN amoprighttype = amoplefttype THEN key
                ELSE format('%s.center%s', typnamespace::regnamespace, key) END
    INTO STRICT indexed_rows, distance, key_as_query
    FROM pg_index
    JOIN pg_class ON pg_class.oid = indrelid
    JOIN pg_opclass ON pg_opclass.oid = indclass[0]
    JOIN pg_type ON pg_type.oid = opcintype
    JOIN pg_amop ON amopfamily = opcfamily AND amoppurpose = 'o'
    JOIN pg_operator ON pg_operator.oid = amopopr
    WHERE indexrelid = index
    ORDER BY amoprighttype = amoplefttype DESC LIMIT 1;

    -- A row would always find itself, which would flatter the index.
    neighbours := format(
        '(SELECT %s AS distance FROM %s AND (tableoid, ctid) <> ($2, $3) ORDER BY 1 LIMIT %s)
         AS neighbours', distance, indexed_rows, k);

    -- Ordered by a hash, so that two runs with different settings ask the same questions.
    -- As text, because PL/pgSQL keeps a field's type for the session, whatever the next index.
    FOR probe IN EXECUTE format(
        'SELECT %s::text AS query, tableoid, ctid FROM %s ORDER BY hashtid(ctid), tableoid LIMIT %s',
        key_as_query, indexed_rows, queries)
    LOOP
        SET LOCAL enable_indexscan = off;
        SET LOCAL enable_seqscan = on;
        EXECUTE 'SELECT count(*), max(distance) FROM ' || neighbours
            INTO wanted, farthest USING probe.query, probe.tableoid, probe.ctid;

        SET LOCAL enable_indexscan = on;
        SET LOCAL enable_seqscan = off;
        EXECUTE 'EXPLAIN (FORMAT JSON) SELECT * FROM ' || neighbours
            INTO plan USING probe.query, probe.tableoid, probe.ctid;
        IF NOT EXISTS (
            SELECT FROM pg_class
            WHERE (oid = index OR oid IN (SELECT relid FROM pg_partition_tree(index)))
              AND jsonb_path_query_array(plan, '$.**."Index Name"') ? relname)
        THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('the planner does not search through index %s', index),
                DETAIL = format('It uses %s.', jsonb_path_query_first(plan, '$.**."Index Name"')),
                HINT = 'Drop the other index in a transaction that you then roll back.';
        END IF;

        -- A row that ties with the last true neighbour is as good as that one.
        EXECUTE 'SELECT count(*) FILTER (WHERE distance <= $4) FROM ' || neighbours
            INTO matched USING probe.query, probe.tableoid, probe.ctid, farthest;
        all_wanted := all_wanted + wanted;
        all_matched := all_matched + matched;
    END LOOP;
    RETURN all_matched::float8 / nullif(all_wanted, 0);
END
$$;
COMMENT ON FUNCTION pgsieve_measure_recall(regclass, integer, integer)
    IS 'implements pgsieve_recall';

CREATE FUNCTION pgsieve_recall(index regclass, k integer DEFAULT 10, queries integer DEFAULT 100)
    RETURNS float8 AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION pgsieve_recall(regclass, integer, integer)
    IS 'the share of the k nearest rows that the index finds, with some of its rows as queries';
