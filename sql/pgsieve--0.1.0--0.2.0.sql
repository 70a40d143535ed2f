\echo Use "ALTER EXTENSION pgsieve UPDATE" to load this file. \quit

-- Names follow the rule at the top of install/00_common.sql.

-- A scann index is searched row by row until its segments are converted. This comes first, so that
-- no lock of the later steps is held meanwhile. A conversion lasts even if the update is cancelled.
DO $script$
DECLARE
    index regclass;
BEGIN
    FOR index IN
        SELECT indexrelid FROM pg_index
        JOIN pg_class ON pg_class.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
        WHERE amname = 'scann'::name AND relkind = 'i' AND relpersistence <> 't' AND indisvalid
    LOOP
        BEGIN
            IF (@extschema@.pgsieve_index_state(index)).format_version = 1::bigint THEN
                PERFORM @extschema@.pgsieve_compact(index);
            END IF;
        EXCEPTION WHEN OTHERS THEN
            RAISE WARNING 'index % was not converted to format 2: %', index, SQLERRM
                USING DETAIL = 'Until it is, each search compares the query with every row.',
                      HINT = 'Remove the cause, then run pgsieve_compact on the index.';
        END;
    END LOOP;
END
$script$;

CREATE FUNCTION pgsieve_end_scan(distance float8) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c STABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION pgsieve_end_scan(float8)
    IS 'false; ends an ordered scan that has gone past a bound on its distance';

-- The index condition that the planner derives from `sphere <-> point <= radius`.
CREATE FUNCTION pgsieve_l2_within(hypersphere, record) RETURNS boolean
    AS 'MODULE_PATHNAME', 'hypersphere_within' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 3;
COMMENT ON FUNCTION pgsieve_l2_within(hypersphere, record) IS 'implements the <->@ operator';
CREATE OPERATOR <->@ (LEFTARG = hypersphere, RIGHTARG = record, FUNCTION = pgsieve_l2_within);
COMMENT ON OPERATOR <->@ (hypersphere, record) IS 'has its center within ROW(point, radius)';
ALTER OPERATOR FAMILY hypersphere_ops USING rbv ADD OPERATOR 2 <->@ (hypersphere, record);

-- Renaming keeps the views, indexes and privileges that refer to a function.
ALTER FUNCTION hamming_distance(bytea, bytea) RENAME TO pgsieve_hamming_distance;
ALTER FUNCTION hamming_distance(int8, int8) RENAME TO pgsieve_hamming_distance;
ALTER FUNCTION hamming_distance(int8, int4) RENAME TO pgsieve_hamming_distance;
ALTER FUNCTION hamming_distance(int8, int2) RENAME TO pgsieve_hamming_distance;
ALTER FUNCTION hamming_distance(int8, numeric) RENAME TO pgsieve_hamming_distance;
ALTER FUNCTION hamming_distance(int4, int8) RENAME TO pgsieve_hamming_distance;
ALTER FUNCTION hamming_distance(int4, int4) RENAME TO pgsieve_hamming_distance;
ALTER FUNCTION hamming_distance(int2, int8) RENAME TO pgsieve_hamming_distance;
ALTER FUNCTION hamming_distance(numeric, int8) RENAME TO pgsieve_hamming_distance;
ALTER FUNCTION hamming_within(bit, record) RENAME TO pgsieve_hamming_within;
ALTER FUNCTION hamming_within(bytea, record) RENAME TO pgsieve_hamming_within;
ALTER FUNCTION hamming_within(int8, record) RENAME TO pgsieve_hamming_within;
ALTER FUNCTION jaccard_within(bit, record) RENAME TO pgsieve_jaccard_within;
ALTER FUNCTION l2_within(@extschema:vector@.vector, record) RENAME TO pgsieve_l2_within;
ALTER FUNCTION l2_within(@extschema:vector@.halfvec, record) RENAME TO pgsieve_l2_within;
ALTER FUNCTION ip_within(@extschema:vector@.vector, record) RENAME TO pgsieve_ip_within;
ALTER FUNCTION ip_within(@extschema:vector@.halfvec, record) RENAME TO pgsieve_ip_within;
ALTER FUNCTION cosine_within(@extschema:vector@.vector, record) RENAME TO pgsieve_cosine_within;
ALTER FUNCTION cosine_within(@extschema:vector@.halfvec, record) RENAME TO pgsieve_cosine_within;

CREATE FUNCTION pgsieve_hamming_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION pgsieve_hamming_support(internal) IS 'plans calls of Hamming distance';
ALTER FUNCTION pgsieve_hamming_distance(int8, int4) SUPPORT pgsieve_hamming_support;
ALTER FUNCTION pgsieve_hamming_distance(int8, int2) SUPPORT pgsieve_hamming_support;
ALTER FUNCTION pgsieve_hamming_distance(int4, int8) SUPPORT pgsieve_hamming_support;
ALTER FUNCTION pgsieve_hamming_distance(int2, int8) SUPPORT pgsieve_hamming_support;

DO $script$
DECLARE
    mixed text := 'LEAKPROOF SUPPORT pgsieve_hamming_support';
    pair record;
    type text;
BEGIN
    FOR pair IN
        SELECT * FROM (VALUES
            ('int4', 'int2', mixed), ('int2', 'int4', mixed), ('int2', 'int2', 'LEAKPROOF')
        ) AS pairs (a, b, properties)
    LOOP
        EXECUTE pg_catalog.format($$
            CREATE FUNCTION pgsieve_hamming_distance(%1$s, %2$s) RETURNS float8
                AS 'MODULE_PATHNAME', 'hamming_%1$s_%2$s'
                LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE %3$s;
            COMMENT ON FUNCTION pgsieve_hamming_distance(%1$s, %2$s)
                IS 'the number of bits that differ';
            CREATE OPERATOR <~> (
                LEFTARG = %1$s, RIGHTARG = %2$s, FUNCTION = pgsieve_hamming_distance,
                COMMUTATOR = OPERATOR(%4$s.<~>));
            COMMENT ON OPERATOR <~> (%1$s, %2$s) IS 'Hamming distance';
        $$, pair.a, pair.b, pair.properties, '@extschema@');
    END LOOP;

    -- None is left out, unlike in a new install: these calls have been reaching ours.
    FOREACH type IN ARRAY ARRAY['bytea', 'int2', 'int4', 'int8', 'numeric'] LOOP
        EXECUTE pg_catalog.format($$
            CREATE FUNCTION hamming_distance(%1$s, VARIADIC %1$s[]) RETURNS float8
                AS 'MODULE_PATHNAME', 'hamming_variadic'
                LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE SUPPORT pgsieve_hamming_support;
            COMMENT ON FUNCTION hamming_distance(%1$s, %1$s[]) IS 'a <~> b, for two codes';
        $$, type);
    END LOOP;
END
$script$;

-- Two integers now differ in at most 32 bits, so an index on their distance holds wrong keys.
DO $script$
DECLARE
    index regclass;
BEGIN
    FOR index IN
        SELECT DISTINCT pg_class.oid FROM pg_depend JOIN pg_class ON pg_class.oid = objid
        WHERE classid = pg_class.tableoid AND relkind = 'i' AND relpersistence <> 't'
          AND (refclassid, refobjid) IN (
              ('pg_operator'::regclass::oid, '<~>(int4, int4)'::regoperator::oid),
              ('pg_proc'::regclass::oid, 'pgsieve_hamming_distance(int4, int4)'::regprocedure::oid))
    LOOP
        EXECUTE pg_catalog.format('REINDEX INDEX %s', index);
    END LOOP;
END
$script$;

-- This also unbinds the view from an overload of pgsieve_index_summary, if it had picked one.
CREATE OR REPLACE VIEW pgsieve_indexes AS
SELECT indexrelid::regclass AS index_name, indrelid::regclass AS table_name,
       amname::text AS method, summary.*, inhparent::regclass AS partition_of
FROM pg_index
JOIN pg_class ON pg_class.oid = indexrelid
JOIN pg_am ON pg_am.oid = relam
JOIN pg_proc ON pg_proc.oid = amhandler::oid
LEFT JOIN pg_inherits ON inhrelid = indexrelid
CROSS JOIN LATERAL pgsieve_index_summary(indexrelid::regclass) AS summary
WHERE probin = 'MODULE_PATHNAME';
COMMENT ON VIEW pgsieve_indexes IS 'one row for each index of a pgsieve method';

CREATE OR REPLACE FUNCTION pgsieve_measure_recall(index regclass, k integer, queries integer)
RETURNS float8 LANGUAGE plpgsql STRICT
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

-- Without a class of its own, varbit would match both bit_hamming_ops and filter_ops.
CREATE OPERATOR CLASS varbit_hamming_ops DEFAULT FOR TYPE varbit USING mih FAMILY bit_hamming_ops AS
    FUNCTION 1 mih_bit_class(internal);
COMMENT ON OPERATOR CLASS varbit_hamming_ops USING mih IS 'Hamming distance on varbit';

-- Filter columns: those after an index's first, for every method.

CREATE FUNCTION pgsieve_filtered(anyelement, record) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION pgsieve_filtered(anyelement, record) IS 'implements the ~@ operator';
CREATE OPERATOR ~@ (LEFTARG = anyelement, RIGHTARG = record, FUNCTION = pgsieve_filtered);
COMMENT ON OPERATOR ~@ (anyelement, record)
    IS 'always true; shows in a plan what an index filters by';

CREATE FUNCTION pgsieve_filter_class(internal) RETURNS internal AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION pgsieve_filter_class(internal) IS 'implements filter_ops';

-- filter_ops takes any type, so that the index can say why it refuses one. But a type that a method
-- searches by default gets that class in every column, which must then filter too.
DO $script$
DECLARE
    method name;
    family name;
BEGIN
    FOR method IN
        SELECT amname FROM pg_catalog.pg_am
        JOIN pg_catalog.pg_proc ON pg_proc.oid OPERATOR(pg_catalog.=) amhandler::pg_catalog.oid
        WHERE probin OPERATOR(pg_catalog.=) 'MODULE_PATHNAME'
    LOOP
        FOR family IN
            SELECT opfname FROM pg_catalog.pg_opclass
            JOIN pg_catalog.pg_opfamily ON pg_opfamily.oid OPERATOR(pg_catalog.=) opcfamily
            JOIN pg_catalog.pg_am ON pg_am.oid OPERATOR(pg_catalog.=) opcmethod
            JOIN pg_catalog.pg_type ON pg_type.oid OPERATOR(pg_catalog.=) opcintype
            WHERE amname OPERATOR(pg_catalog.=) method AND opcdefault
              AND typname OPERATOR(pg_catalog.=) ANY ('{int8,bytea}'::pg_catalog.name[])
        LOOP
            EXECUTE pg_catalog.format(
                'ALTER OPERATOR FAMILY %I USING %I ADD OPERATOR 9 ~@ (anyelement, record)',
                family, method);
        END LOOP;
        EXECUTE pg_catalog.format($$
            CREATE OPERATOR CLASS filter_ops DEFAULT FOR TYPE anyelement USING %1$I AS
                OPERATOR 9 ~@ (anyelement, record),
                FUNCTION 1 pgsieve_filter_class(internal);
            COMMENT ON OPERATOR CLASS filter_ops USING %1$I IS 'a filter column';
            COMMENT ON OPERATOR FAMILY filter_ops USING %1$I IS 'a filter column';
        $$, method);
    END LOOP;
END
$script$;
