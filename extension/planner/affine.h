/*
 * affine.h: seeing through the arithmetic that turns a distance into a similarity.
 */
#ifndef PGSIEVE_PLANNER_AFFINE_H
#define PGSIEVE_PLANNER_AFFINE_H

#include "postgres.h"

#include "nodes/pathnodes.h"

/* An expression is `inner` with constants added and multiplied: inner = factor * it + offset. */
typedef struct Affine {
    Expr *inner;
    int steps;
    double factor;
    double offset;
    double magnitude; /* of the constants, on the scale of `inner`: rounding is relative to it */
} Affine;

Affine peel_constants(Expr *expression);

/*
 * A radius that `inner` does not exceed while the expression is on the near side of `limit`.
 * `schema` is the extension's.
 */
Expr *affine_radius(PlannerInfo *root, const Affine *affine, Expr *limit, Oid schema);

#endif
