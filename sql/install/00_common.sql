\echo Use "CREATE EXTENSION pgsieve CASCADE" to load this file. \quit

-- These scripts run as a superuser, with our schema and pgvector's on the search path, and other
-- roles may have put overloads in either. So every function and operator is named with exactly its
-- argument types, or from pg_catalog. A commutator may not exist yet, so it is given our schema.

CREATE FUNCTION pgsieve_kernel() RETURNS text
    AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL SAFE;
COMMENT ON FUNCTION pgsieve_kernel()
    IS 'the vector instructions in use: plain, neon, avx2 or avx512';

CREATE FUNCTION pgsieve_last_scan(
    OUT searches bigint, OUT pages bigint, OUT probes bigint, OUT empty_probes bigint,
    OUT candidates bigint, OUT scanned bigint, OUT rechecked bigint, OUT returned bigint)
    AS 'MODULE_PATHNAME' LANGUAGE c PARALLEL RESTRICTED;
COMMENT ON FUNCTION pgsieve_last_scan()
    IS 'the work done by this session''s last pgsieve index scan';

CREATE FUNCTION pgsieve_index_state(
    index regclass,
    OUT rows bigint, OUT segments bigint, OUT tail_rows bigint, OUT dead_rows bigint,
    OUT format_version bigint)
    AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION pgsieve_index_state(regclass) IS 'how one pgsieve index is stored at present';

CREATE FUNCTION pgsieve_verify(index regclass) RETURNS void
    AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION pgsieve_verify(regclass)
    IS 'raises an error if the index is damaged or lacks a row';

CREATE FUNCTION pgsieve_compact(index regclass) RETURNS void
    AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION pgsieve_compact(regclass)
    IS 'merges the index into one segment, without blocking others';

-- What the planner puts into index conditions and filters.

CREATE FUNCTION pgsieve_radius(bound float8, factor float8, addend float8) RETURNS float8
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION pgsieve_radius(float8, float8, float8)
    IS 'turns a bound on a similarity into a radius, rounding up';

CREATE FUNCTION pgsieve_end_scan(distance float8) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c STABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION pgsieve_end_scan(float8)
    IS 'false; ends an ordered scan that has gone past a bound on its distance';

CREATE FUNCTION pgsieve_relaxed(anyelement, text) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION pgsieve_relaxed(anyelement, text) IS 'implements the ~? operator';
CREATE OPERATOR ~? (LEFTARG = anyelement, RIGHTARG = text, FUNCTION = pgsieve_relaxed);
COMMENT ON OPERATOR ~? (anyelement, text) IS 'always true; marks an approximate scan in a plan';
