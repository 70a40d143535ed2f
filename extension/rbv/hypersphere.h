/*
 * hypersphere.h: the stored form of the hypersphere type.
 */
#ifndef PGSIEVE_RBV_HYPERSPHERE_H
#define PGSIEVE_RBV_HYPERSPHERE_H

#include "am/vectors.h"

#include "nodes/nodes.h"
#include "utils/array.h"

#include "core/rbv/sphere.h"

typedef struct Hypersphere {
    int32 varlena_header;
    int16 dimensions;
    int16 unused; /* always zero */
    float radius;
    float reach;
    float center[FLEXIBLE_ARRAY_MEMBER];
} Hypersphere;

#define HYPERSPHERE_BYTES(dimensions) (sizeof(Hypersphere) + (dimensions) * sizeof(float))

static inline Sphere sphere_from(Datum datum) {
    const Hypersphere *value = (const Hypersphere *)PG_DETOAST_DATUM(datum);

    return (Sphere){value->dimensions, value->radius, value->reach, value->center};
}

/*
 * The one way to make a value: it checks every field, and the type modifier unless that is -1.
 * A fault is raised, unless `errors` takes soft errors: then these return 0.
 */
Datum make_hypersphere(const Sphere *sphere, int32 modifier, Node *errors);
bool check_dimension_count(int64 dimensions, Node *errors);

/* For the center of a ball, which a user may have written with any type. */
void check_point_type(Oid type);

/* The elements of a vector[], with NULL for each that is NULL. */
const VectorValue **array_points(Datum array, int *count);

#endif
