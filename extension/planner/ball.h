/*
 * ball.h: recognising a distance from an index's key, and a limit on it, in a query's expressions.
 */
#ifndef PGSIEVE_PLANNER_BALL_H
#define PGSIEVE_PLANNER_BALL_H

#include "postgres.h"

#include "nodes/pathnodes.h"

/* `key <op> query`, whichever way round it was written and also as a function call. */
typedef struct Distance {
    Oid operator_oid; /* with the key on its left */
    Expr *key;
    Expr *query;
} Distance;

/* A clause that only rows within some radius of `center` can satisfy. */
typedef struct Ball {
    Expr *center;
    IndexClause *clause; /* where it is lossy, the original clause still decides */
} Ball;

bool match_distance(PlannerInfo *root, IndexOptInfo *index, Expr *expression, Distance *distance);

/* NULL if the clause implies no ball, or may not be applied before a security barrier. */
Ball *match_ball(PlannerInfo *root, IndexOptInfo *index, RestrictInfo *clause);

#endif
