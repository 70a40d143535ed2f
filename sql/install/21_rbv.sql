-- rbv: the hyperspheres that contain a point.

CREATE FUNCTION rbv_handler(internal) RETURNS index_am_handler AS 'MODULE_PATHNAME' LANGUAGE c;
CREATE ACCESS METHOD rbv TYPE INDEX HANDLER rbv_handler;
COMMENT ON ACCESS METHOD rbv IS 'redundant bit vectors: the hyperspheres that contain a point';

CREATE FUNCTION rbv_hypersphere_class(internal) RETURNS internal AS 'MODULE_PATHNAME' LANGUAGE c;

CREATE OPERATOR CLASS hypersphere_ops DEFAULT FOR TYPE hypersphere USING rbv AS
    OPERATOR 1 <-> (hypersphere, @extschema:vector@.vector) FOR ORDER BY float_ops,
    OPERATOR 4 @> (hypersphere, @extschema:vector@.vector),
    FUNCTION 1 (hypersphere, hypersphere) rbv_hypersphere_class(internal);

-- The index condition that the planner derives from `sphere <-> point <= radius`.
CREATE FUNCTION pgsieve_l2_within(hypersphere, record) RETURNS boolean
    AS 'MODULE_PATHNAME', 'hypersphere_within' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 3;
COMMENT ON FUNCTION pgsieve_l2_within(hypersphere, record) IS 'implements the <->@ operator';
CREATE OPERATOR <->@ (LEFTARG = hypersphere, RIGHTARG = record, FUNCTION = pgsieve_l2_within);
COMMENT ON OPERATOR <->@ (hypersphere, record) IS 'has its center within ROW(point, radius)';
ALTER OPERATOR FAMILY hypersphere_ops USING rbv ADD OPERATOR 2 <->@ (hypersphere, record);

COMMENT ON FUNCTION rbv_handler(internal) IS 'implements the rbv index method';
COMMENT ON FUNCTION rbv_hypersphere_class(internal) IS 'implements hypersphere_ops';
COMMENT ON OPERATOR CLASS hypersphere_ops USING rbv IS 'containment of points';
COMMENT ON OPERATOR FAMILY hypersphere_ops USING rbv IS 'containment of points';
