/*
 * lazy_sort.h: the sort above a relaxed LIMIT, where the distances are dear and nobody reads them.
 */
#ifndef PGSIEVE_PLANNER_LAZY_SORT_H
#define PGSIEVE_PLANNER_LAZY_SORT_H

#include "postgres.h"

#include "nodes/extensible.h"

/*
 * Its child is the limit, whose rows start with the node's own columns. The distance's column,
 * whose number is the node's private value, stays NULL in both.
 */
extern const CustomScanMethods lazy_sort_methods;

/* NULL if an ordinary sort is needed, or would do as well. */
Path *make_lazy_sort_path(PlannerInfo *root, const LimitPath *limit);

#endif
