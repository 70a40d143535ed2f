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
