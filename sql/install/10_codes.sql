-- Hamming distance. pgvector has it for bit strings; drivers send a 64-bit hash as any of four types.

CREATE FUNCTION hamming_distance(bytea, bytea) RETURNS float8
    AS 'MODULE_PATHNAME', 'hamming_bytea_bytea' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION hamming_distance(bytea, bytea) IS 'the number of bits that differ';
CREATE OPERATOR <~> (
    LEFTARG = bytea, RIGHTARG = bytea, FUNCTION = hamming_distance, COMMUTATOR = <~>);
COMMENT ON OPERATOR <~> (bytea, bytea) IS 'Hamming distance';

CREATE FUNCTION hamming_distance(bigint, bigint) RETURNS float8
    AS 'MODULE_PATHNAME', 'hamming_int8_int8' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE LEAKPROOF;
COMMENT ON FUNCTION hamming_distance(bigint, bigint) IS 'the number of bits that differ';
CREATE OPERATOR <~> (
    LEFTARG = bigint, RIGHTARG = bigint, FUNCTION = hamming_distance, COMMUTATOR = <~>);
COMMENT ON OPERATOR <~> (bigint, bigint) IS 'Hamming distance';

CREATE FUNCTION hamming_distance(integer, integer) RETURNS float8
    AS 'MODULE_PATHNAME', 'hamming_int4_int4' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE LEAKPROOF;
COMMENT ON FUNCTION hamming_distance(integer, integer) IS 'the number of bits that differ';
CREATE OPERATOR <~> (
    LEFTARG = integer, RIGHTARG = integer, FUNCTION = hamming_distance, COMMUTATOR = <~>);
COMMENT ON OPERATOR <~> (integer, integer) IS 'Hamming distance';

CREATE FUNCTION hamming_distance(bigint, smallint) RETURNS float8
    AS 'MODULE_PATHNAME', 'hamming_int8_int2' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE LEAKPROOF;
COMMENT ON FUNCTION hamming_distance(bigint, smallint) IS 'the number of bits that differ';
CREATE OPERATOR <~> (
    LEFTARG = bigint, RIGHTARG = smallint, FUNCTION = hamming_distance, COMMUTATOR = <~>);
COMMENT ON OPERATOR <~> (bigint, smallint) IS 'Hamming distance';

CREATE FUNCTION hamming_distance(smallint, bigint) RETURNS float8
    AS 'MODULE_PATHNAME', 'hamming_int2_int8' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE LEAKPROOF;
COMMENT ON FUNCTION hamming_distance(smallint, bigint) IS 'the number of bits that differ';
CREATE OPERATOR <~> (
    LEFTARG = smallint, RIGHTARG = bigint, FUNCTION = hamming_distance, COMMUTATOR = <~>);
COMMENT ON OPERATOR <~> (smallint, bigint) IS 'Hamming distance';

CREATE FUNCTION hamming_distance(bigint, integer) RETURNS float8
    AS 'MODULE_PATHNAME', 'hamming_int8_int4' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE LEAKPROOF;
COMMENT ON FUNCTION hamming_distance(bigint, integer) IS 'the number of bits that differ';
CREATE OPERATOR <~> (
    LEFTARG = bigint, RIGHTARG = integer, FUNCTION = hamming_distance, COMMUTATOR = <~>);
COMMENT ON OPERATOR <~> (bigint, integer) IS 'Hamming distance';

CREATE FUNCTION hamming_distance(integer, bigint) RETURNS float8
    AS 'MODULE_PATHNAME', 'hamming_int4_int8' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE LEAKPROOF;
COMMENT ON FUNCTION hamming_distance(integer, bigint) IS 'the number of bits that differ';
CREATE OPERATOR <~> (
    LEFTARG = integer, RIGHTARG = bigint, FUNCTION = hamming_distance, COMMUTATOR = <~>);
COMMENT ON OPERATOR <~> (integer, bigint) IS 'Hamming distance';

CREATE FUNCTION hamming_distance(bigint, numeric) RETURNS float8
    AS 'MODULE_PATHNAME', 'hamming_int8_numeric' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION hamming_distance(bigint, numeric) IS 'the number of bits that differ';
CREATE OPERATOR <~> (
    LEFTARG = bigint, RIGHTARG = numeric, FUNCTION = hamming_distance, COMMUTATOR = <~>);
COMMENT ON OPERATOR <~> (bigint, numeric) IS 'Hamming distance';

CREATE FUNCTION hamming_distance(numeric, bigint) RETURNS float8
    AS 'MODULE_PATHNAME', 'hamming_numeric_int8' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION hamming_distance(numeric, bigint) IS 'the number of bits that differ';
CREATE OPERATOR <~> (
    LEFTARG = numeric, RIGHTARG = bigint, FUNCTION = hamming_distance, COMMUTATOR = <~>);
COMMENT ON OPERATOR <~> (numeric, bigint) IS 'Hamming distance';

-- The index condition that the planner derives from `code <~> center <= radius`.

CREATE FUNCTION hamming_within(bit, record) RETURNS boolean
    AS 'MODULE_PATHNAME', 'hamming_within_bit' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION hamming_within(bit, record) IS 'implements the <~@ operator';
CREATE OPERATOR <~@ (LEFTARG = bit, RIGHTARG = record, FUNCTION = hamming_within);
COMMENT ON OPERATOR <~@ (bit, record) IS 'lies within ROW(center, radius) by Hamming distance';

CREATE FUNCTION hamming_within(bytea, record) RETURNS boolean
    AS 'MODULE_PATHNAME', 'hamming_within_bytea' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION hamming_within(bytea, record) IS 'implements the <~@ operator';
CREATE OPERATOR <~@ (LEFTARG = bytea, RIGHTARG = record, FUNCTION = hamming_within);
COMMENT ON OPERATOR <~@ (bytea, record) IS 'lies within ROW(center, radius) by Hamming distance';

CREATE FUNCTION hamming_within(bigint, record) RETURNS boolean
    AS 'MODULE_PATHNAME', 'hamming_within_int8' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION hamming_within(bigint, record) IS 'implements the <~@ operator';
CREATE OPERATOR <~@ (LEFTARG = bigint, RIGHTARG = record, FUNCTION = hamming_within);
COMMENT ON OPERATOR <~@ (bigint, record) IS 'lies within ROW(center, radius) by Hamming distance';

CREATE FUNCTION jaccard_within(bit, record) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION jaccard_within IS 'implements the <%@ operator';
CREATE OPERATOR <%@ (LEFTARG = bit, RIGHTARG = record, FUNCTION = jaccard_within);
COMMENT ON OPERATOR <%@ (bit, record) IS 'lies within ROW(center, radius) by Jaccard distance';

-- Making codes.

CREATE FUNCTION code64(numeric) RETURNS bigint
    AS 'MODULE_PATHNAME', 'code64_from_numeric' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION code64(numeric) IS 'a signed or unsigned 64-bit hash as a bigint';

CREATE FUNCTION code64(text) RETURNS bigint
    AS 'MODULE_PATHNAME', 'code64_from_hex' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION code64(text) IS 'a hexadecimal 64-bit hash as a bigint';

CREATE FUNCTION lsh_encode(vector @extschema:vector@.vector, bits integer, seed bigint DEFAULT 0)
    RETURNS bit AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 100;
COMMENT ON FUNCTION lsh_encode IS 'a binary code of a vector, by random hyperplanes';
