/*
 * hypersphere.c: making hyperspheres, taking them apart, and their operators.
 */
#include "rbv/hypersphere.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/float.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "am/method.h"

bool check_dimension_count(int64 dimensions, Node *errors) {
    if (dimensions < 1 || dimensions > MAX_DIMENSIONS)
        ereturn(errors, false, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("a hypersphere must have between 1 and %d dimensions, not %lld",
                       MAX_DIMENSIONS, (long long)dimensions));
    return true;
}

static bool check_length(float length, const char *name, Node *errors) {
    if (isnan(length) || length < 0)
        ereturn(errors, false, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("the %s of a hypersphere must be zero or more, not %s", name,
                       DatumGetCString(DirectFunctionCall1(float4out, Float4GetDatum(length)))));
    return true;
}

static bool check_modifier(uint32 dimensions, int32 modifier, Node *errors) {
    if (modifier != -1 && (uint32)modifier != dimensions)
        ereturn(errors, false, errcode(ERRCODE_DATA_EXCEPTION),
                errmsg("expected a hypersphere of %d dimensions, not %u", modifier, dimensions));
    return true;
}

Datum make_hypersphere(const Sphere *sphere, int32 modifier, Node *errors) {
    float radius = fabsf(sphere->radius), reach = fabsf(sphere->reach); /* no negative zero */
    Hypersphere *value;

    if (!check_length(sphere->radius, "radius", errors) ||
        !check_length(sphere->reach, "reach", errors) ||
        !check_dimension_count(sphere->dimensions, errors) ||
        !check_modifier(sphere->dimensions, modifier, errors))
        return 0;
    for (uint32 axis = 0; axis < sphere->dimensions; axis++)
        if (!isfinite(sphere->center[axis]))
            ereturn(errors, 0, errcode(ERRCODE_DATA_EXCEPTION),
                    errmsg("the center of a hypersphere must be finite"),
                    errdetail("Coordinate %u is not.", axis + 1));

    value = palloc0(HYPERSPHERE_BYTES(sphere->dimensions));
    SET_VARSIZE(value, HYPERSPHERE_BYTES(sphere->dimensions));
    value->dimensions = (int16)sphere->dimensions;
    value->radius = radius;
    value->reach = Min(reach, radius); /* more would contain the same points */
    memcpy(value->center, sphere->center, sphere->dimensions * sizeof(float));
    return PointerGetDatum(value);
}

static float as_real(Datum double_precision) {
    return DatumGetFloat4(DirectFunctionCall1(dtof, double_precision));
}

PG_FUNCTION_INFO_V1(hypersphere_construct);
Datum hypersphere_construct(PG_FUNCTION_ARGS) {
    const VectorValue *center = vector_value(PG_GETARG_DATUM(0));
    float radius = as_real(PG_GETARG_DATUM(1));
    float reach = PG_NARGS() > 2 ? as_real(PG_GETARG_DATUM(2)) : radius;

    return make_hypersphere(&(Sphere){center->dimensions, radius, reach, vector_floats(center)}, -1,
                            NULL);
}

PG_FUNCTION_INFO_V1(hypersphere_enforce_modifier);
Datum hypersphere_enforce_modifier(PG_FUNCTION_ARGS) {
    Datum value = PointerGetDatum(PG_DETOAST_DATUM(PG_GETARG_DATUM(0)));

    check_modifier(sphere_from(value).dimensions, PG_GETARG_INT32(1), NULL);
    return value;
}

PG_FUNCTION_INFO_V1(hypersphere_center);
Datum hypersphere_center(PG_FUNCTION_ARGS) {
    Sphere sphere = sphere_from(PG_GETARG_DATUM(0));
    size_t bytes = sphere.dimensions * sizeof(float);
    VectorValue *center = palloc0(sizeof(VectorValue) + bytes);

    SET_VARSIZE(center, sizeof(VectorValue) + bytes);
    center->dimensions = (int16)sphere.dimensions;
    memcpy(center->elements, sphere.center, bytes);
    PG_RETURN_POINTER(center);
}

PG_FUNCTION_INFO_V1(hypersphere_radius);
Datum hypersphere_radius(PG_FUNCTION_ARGS) {
    PG_RETURN_FLOAT4(sphere_from(PG_GETARG_DATUM(0)).radius);
}

PG_FUNCTION_INFO_V1(hypersphere_reach);
Datum hypersphere_reach(PG_FUNCTION_ARGS) {
    PG_RETURN_FLOAT4(sphere_from(PG_GETARG_DATUM(0)).reach);
}

static bool are_equal(Datum left, Datum right) {
    Sphere a = sphere_from(left), b = sphere_from(right);
    bool equal = a.dimensions == b.dimensions && a.radius == b.radius && a.reach == b.reach;

    for (uint32 axis = 0; equal && axis < a.dimensions; axis++)
        equal = a.center[axis] == b.center[axis];
    return equal;
}

PG_FUNCTION_INFO_V1(hypersphere_eq);
Datum hypersphere_eq(PG_FUNCTION_ARGS) {
    PG_RETURN_BOOL(are_equal(PG_GETARG_DATUM(0), PG_GETARG_DATUM(1)));
}

PG_FUNCTION_INFO_V1(hypersphere_ne);
Datum hypersphere_ne(PG_FUNCTION_ARGS) {
    PG_RETURN_BOOL(!are_equal(PG_GETARG_DATUM(0), PG_GETARG_DATUM(1)));
}

static uint32 hash_with(uint32 hash, float value) {
    FloatBits zeros_alike = {.value = value == 0 ? 0 : value};

    return hash_combine(hash, murmurhash32(zeros_alike.bits));
}

PG_FUNCTION_INFO_V1(hypersphere_hash);
Datum hypersphere_hash(PG_FUNCTION_ARGS) {
    Datum value = PointerGetDatum(PG_DETOAST_DATUM(PG_GETARG_DATUM(0)));
    Sphere sphere = sphere_from(value);
    uint32 hash = hash_with(hash_with(0, sphere.radius), sphere.reach);

    for (uint32 axis = 0; axis < sphere.dimensions; axis++)
        hash = hash_with(hash, sphere.center[axis]);
    PG_FREE_IF_COPY(DatumGetPointer(value), 0);
    PG_RETURN_UINT32(hash);
}

static const float *point_for(const Sphere *sphere, const VectorValue *point) {
    if ((uint32)point->dimensions != sphere->dimensions)
        ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
                errmsg("cannot compare a hypersphere of %u dimensions with a vector of %d",
                       sphere->dimensions, point->dimensions));
    return vector_floats(point);
}

static Datum contains(Datum container, Datum point) {
    Sphere sphere = sphere_from(container);

    PG_RETURN_BOOL(sphere_contains(&sphere, point_for(&sphere, vector_value(point))));
}

PG_FUNCTION_INFO_V1(hypersphere_contains);
Datum hypersphere_contains(PG_FUNCTION_ARGS) {
    return contains(PG_GETARG_DATUM(0), PG_GETARG_DATUM(1));
}

PG_FUNCTION_INFO_V1(hypersphere_contained);
Datum hypersphere_contained(PG_FUNCTION_ARGS) {
    return contains(PG_GETARG_DATUM(1), PG_GETARG_DATUM(0));
}

static Datum distance(Datum container, Datum point) {
    Sphere sphere = sphere_from(container);

    PG_RETURN_FLOAT8(euclidean_distance(sphere.center, point_for(&sphere, vector_value(point)),
                                        sphere.dimensions));
}

PG_FUNCTION_INFO_V1(hypersphere_distance);
Datum hypersphere_distance(PG_FUNCTION_ARGS) {
    return distance(PG_GETARG_DATUM(0), PG_GETARG_DATUM(1));
}

PG_FUNCTION_INFO_V1(hypersphere_distance_from);
Datum hypersphere_distance_from(PG_FUNCTION_ARGS) {
    return distance(PG_GETARG_DATUM(1), PG_GETARG_DATUM(0));
}

/* Only a superuser can make a base type, so its name is enough. */
void check_point_type(Oid type) {
    HeapTuple row = SearchSysCache1(TYPEOID, ObjectIdGetDatum(getBaseType(type)));
    const FormData_pg_type *form = (Form_pg_type)GETSTRUCT(row);
    bool is_vector = form->typtype == TYPTYPE_BASE && !OidIsValid(form->typelem) &&
                     strcmp(NameStr(form->typname), "vector") == 0;

    ReleaseSysCache(row);
    if (!is_vector)
        ereport(
            ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
            errmsg("the center of this ball must be of type vector, not %s", format_type_be(type)));
}

PG_FUNCTION_INFO_V1(hypersphere_within);
Datum hypersphere_within(PG_FUNCTION_ARGS) {
    Argument center;
    double radius;

    if (!unpack_ball(PG_GETARG_DATUM(1), &center, &radius))
        PG_RETURN_NULL();
    check_point_type(center.type);
    PG_RETURN_BOOL(DatumGetFloat8(distance(PG_GETARG_DATUM(0), center.value)) <= radius);
}

const VectorValue **array_points(Datum array, int *count) {
    ArrayType *values = DatumGetArrayTypeP(array);
    const VectorValue **points;
    Datum *elements;
    bool *is_null;

    deconstruct_array(values, ARR_ELEMTYPE(values), -1, false, TYPALIGN_INT, &elements, &is_null,
                      count);
    points = (const VectorValue **)palloc(*count * sizeof(VectorValue *));
    for (int i = 0; i < *count; i++)
        points[i] = is_null[i] ? NULL : vector_value(elements[i]);
    return points;
}

PG_FUNCTION_INFO_V1(hypersphere_matching_points);
Datum hypersphere_matching_points(PG_FUNCTION_ARGS) {
    Sphere sphere = sphere_from(PG_GETARG_DATUM(0));
    int count, matched = 0;
    const VectorValue **points = array_points(PG_GETARG_DATUM(1), &count);
    Datum *positions = palloc(count * sizeof(Datum));

    for (int i = 0; i < count; i++) {
        CHECK_FOR_INTERRUPTS();
        if (points[i] != NULL && sphere_contains(&sphere, point_for(&sphere, points[i])))
            positions[matched++] = Int32GetDatum(i + 1);
    }
    PG_RETURN_ARRAYTYPE_P(construct_array_builtin(positions, matched, INT4OID));
}
