/*
 * rows.h: correcting row estimates. PostgreSQL guesses that a third of all rows lie within any
 * radius, and has sized every table before a path hook can tell it better.
 */
#ifndef PGSIEVE_PLANNER_ROWS_H
#define PGSIEVE_PLANNER_ROWS_H

#include "postgres.h"

#include "nodes/pathnodes.h"

/* Records a clause's selectivity, for joins too and for the partitioned table above `rel`. */
void set_selectivity(PlannerInfo *root, RelOptInfo *rel, RestrictInfo *clause,
                     Selectivity selectivity);

/* Lowers the estimates of the table and of its paths so far, after set_selectivity. */
void resize_table(PlannerInfo *root, RelOptInfo *rel, Selectivity at_most);

/* Lowers the estimate of one parameterized scan to the given share of the table's rows. */
void resize_parameterized(RelOptInfo *rel, Path *path, Selectivity share);

/* Sums a partitioned table's estimate again from its partitions. */
void resize_parent(PlannerInfo *root, RelOptInfo *parent);

#endif
