/*
 * callbacks.h: what am/ does for every method, as PostgreSQL and the planner call it.
 */
#ifndef PGSIEVE_AM_CALLBACKS_H
#define PGSIEVE_AM_CALLBACKS_H

#include "am/method.h"

#include "nodes/execnodes.h"
#include "nodes/pathnodes.h"

/* A sequential scan spends about this long for each cpu_operator_cost that it is charged. */
#define NS_PER_OPERATOR 10.0

IndexBuildResult *am_build(Relation heap, Relation index, IndexInfo *info);
void am_build_empty(Relation index);
char *am_build_phase_name(int64 phase);

bool am_insert(Relation index, Datum *values, bool *is_null, ItemPointer tid, Relation heap,
               IndexUniqueCheck unique_check, bool unchanged, IndexInfo *info);
void am_insert_cleanup(Relation index, IndexInfo *info);

IndexBulkDeleteResult *am_bulk_delete(IndexVacuumInfo *info, IndexBulkDeleteResult *stats,
                                      IndexBulkDeleteCallback is_dead, void *context);
IndexBulkDeleteResult *am_vacuum_cleanup(IndexVacuumInfo *info, IndexBulkDeleteResult *stats);

IndexScanDesc am_begin_scan(Relation index, int key_count, int order_count);
void am_rescan(IndexScanDesc descriptor, ScanKey keys, int key_count, ScanKey orders,
               int order_count);
bool am_get_tuple(IndexScanDesc descriptor, ScanDirection direction);
int64 am_get_bitmap(IndexScanDesc descriptor, TIDBitmap *bitmap);
void am_end_scan(IndexScanDesc descriptor);

void am_estimate_cost(PlannerInfo *root, IndexPath *path, double loop_count, Cost *startup_cost,
                      Cost *total_cost, Selectivity *selectivity, double *correlation,
                      double *pages);

/* Raises an error on any damage. It evaluates the index's expressions as the current user. */
void verify_index(Relation heap, Relation index);

/* Infinite if the index should not rank listed rows. */
Cost listed_rows_cost(Relation index, double rows);

static inline bool is_descending(const PathKey *key) {
#if PG_VERSION_NUM >= 180000
    return key->pk_cmptype == COMPARE_GT;
#else
    return key->pk_strategy == BTGreaterStrategyNumber;
#endif
}

/*
 * The pathkeys of an order in which the query needs only the first LIMIT + OFFSET rows of its FROM
 * and WHERE, or NIL. Scans in that order may approximate.
 */
List *limited_order(const PlannerInfo *root);

/* Whether the query is an ORDER BY with a LIMIT and nothing else that relies on the order. */
static inline bool query_allows_relaxing(const PlannerInfo *root) {
    return !root->parse->hasWindowFuncs && limited_order(root) != NIL;
}

#endif
