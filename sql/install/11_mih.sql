CREATE FUNCTION mih_handler(internal) RETURNS index_am_handler AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION mih_handler(internal) IS 'implements the mih index method';
CREATE ACCESS METHOD mih TYPE INDEX HANDLER mih_handler;
COMMENT ON ACCESS METHOD mih IS 'exact search of binary codes';

CREATE FUNCTION mih_bit_class(internal) RETURNS internal AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION mih_bit_class(internal) IS 'implements bit_hamming_ops';
CREATE OPERATOR CLASS bit_hamming_ops DEFAULT FOR TYPE bit USING mih AS
    OPERATOR 1 @extschema:vector@.<~> (bit, bit) FOR ORDER BY float_ops,
    OPERATOR 2 <~@ (bit, record),
    OPERATOR 3 ~? (anyelement, text),
    FUNCTION 1 mih_bit_class(internal);
COMMENT ON OPERATOR CLASS bit_hamming_ops USING mih IS 'Hamming distance on bit';
COMMENT ON OPERATOR FAMILY bit_hamming_ops USING mih IS 'Hamming distance on bit';

-- Without a class of its own, varbit would match both bit_hamming_ops and filter_ops.
CREATE OPERATOR CLASS varbit_hamming_ops DEFAULT FOR TYPE varbit USING mih FAMILY bit_hamming_ops AS
    FUNCTION 1 mih_bit_class(internal);
COMMENT ON OPERATOR CLASS varbit_hamming_ops USING mih IS 'Hamming distance on varbit';

CREATE FUNCTION mih_bytea_class(internal) RETURNS internal AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION mih_bytea_class(internal) IS 'implements bytea_hamming_ops';
CREATE OPERATOR CLASS bytea_hamming_ops DEFAULT FOR TYPE bytea USING mih AS
    OPERATOR 1 <~> (bytea, bytea) FOR ORDER BY float_ops,
    OPERATOR 2 <~@ (bytea, record),
    OPERATOR 3 ~? (anyelement, text),
    FUNCTION 1 mih_bytea_class(internal);
COMMENT ON OPERATOR CLASS bytea_hamming_ops USING mih IS 'Hamming distance on bytea';
COMMENT ON OPERATOR FAMILY bytea_hamming_ops USING mih IS 'Hamming distance on bytea';

CREATE FUNCTION mih_int8_class(internal) RETURNS internal AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION mih_int8_class(internal) IS 'implements bigint_hamming_ops';
CREATE OPERATOR CLASS bigint_hamming_ops DEFAULT FOR TYPE bigint USING mih AS
    OPERATOR 1 <~> (bigint, bigint) FOR ORDER BY float_ops,
    OPERATOR 1 <~> (bigint, integer) FOR ORDER BY float_ops,
    OPERATOR 1 <~> (bigint, smallint) FOR ORDER BY float_ops,
    OPERATOR 1 <~> (bigint, numeric) FOR ORDER BY float_ops,
    OPERATOR 2 <~@ (bigint, record),
    OPERATOR 3 ~? (anyelement, text),
    FUNCTION 1 mih_int8_class(internal);
COMMENT ON OPERATOR CLASS bigint_hamming_ops USING mih IS 'Hamming distance on bigint';
COMMENT ON OPERATOR FAMILY bigint_hamming_ops USING mih IS 'Hamming distance on bigint';

CREATE FUNCTION mih_jaccard_class(internal) RETURNS internal AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION mih_jaccard_class(internal) IS 'implements bit_jaccard_ops';
CREATE OPERATOR CLASS bit_jaccard_ops FOR TYPE bit USING mih AS
    OPERATOR 1 @extschema:vector@.<%> (bit, bit) FOR ORDER BY float_ops,
    OPERATOR 2 <%@ (bit, record),
    FUNCTION 1 mih_jaccard_class(internal);
COMMENT ON OPERATOR CLASS bit_jaccard_ops USING mih IS 'Jaccard (Tanimoto) distance on bit';
COMMENT ON OPERATOR FAMILY bit_jaccard_ops USING mih IS 'Jaccard (Tanimoto) distance on bit';
