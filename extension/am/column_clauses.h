/*
 * column_clauses.h: finding the clauses of a query that an index's filter columns can serve.
 */
#ifndef PGSIEVE_AM_COLUMN_CLAUSES_H
#define PGSIEVE_AM_COLUMN_CLAUSES_H

#include "postgres.h"

#include "nodes/pathnodes.h"

/*
 * Gives the path a lossy index clause for each of them, in place of any that it had. A path that
 * searches nothing gets none.
 */
void match_columns(PlannerInfo *root, IndexPath *path);

/* The share of rows that pass those clauses. */
Selectivity columns_selectivity(PlannerInfo *root, const IndexPath *path);

#endif
