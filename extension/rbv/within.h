/*
 * within.h: the rows whose centers may lie within a radius of a point, a range at a time.
 */
#ifndef PGSIEVE_RBV_WITHIN_H
#define PGSIEVE_RBV_WITHIN_H

#include "rbv/containment.h"

/* Visits at least each row of the range whose lower bound is below `bound`. */
void visit_rows_near(const ZoneRange *range, const float *point, double bound,
                     SphereVisitor visitor);

/* The distance from a row's true center lies within `*error` of the result. */
static inline double bounded_distance(const PackedSphere *sphere, const float *point,
                                      uint32 dimensions, float *scratch, double *error) {
    double distance = packed_distance(sphere, point, dimensions, scratch);

    *error = packing_error(sphere, dimensions) + distance * 1e-9;
    return distance;
}

typedef struct Within Within;

Within *within_start(const Condition *ball);

/* The result lasts until the next call. */
const RangeMatches *within_search(Within *search, const ZoneRange *range);

#endif
