/*
 * query.h: from scan keys to a method's SearchQuery.
 */
#ifndef PGSIEVE_AM_QUERY_H
#define PGSIEVE_AM_QUERY_H

#include "am/method.h"

#include "catalog/pg_collation_d.h"

/* A flag on a key whose argument could not be computed. Every row with a key may match. */
#define SK_UNKNOWN 0x10000

/*
 * Marks a key whose clause the plan evaluates anyway, so that it needs no recheck. No key of ours
 * has a collation, and this one also keeps the planner from dropping that clause as a duplicate.
 */
#define LOSSY_KEY_COLLATION C_COLLATION_OID

/* Either all of a scan's conditions are lossy or none is. */
static inline bool has_lossy_keys(IndexScanDesc descriptor) {
    return descriptor->numberOfKeys > 0 && descriptor->keyData->sk_collation == LOSSY_KEY_COLLATION;
}

/*
 * Flags that the planner puts in place of an ordering's collation, which no distance has. Without
 * them NaN follows the numbers, and NULL comes last.
 */
#define ORDER_NULLS_FIRST 1
#define ORDER_NAN_FIRST 2

static inline bool has_order_flag(IndexScanDesc descriptor, Oid flag) {
    return descriptor->numberOfOrderBys > 0 && (descriptor->orderByData->sk_collation & flag) != 0;
}

/* Returns the query's width, as OperatorClass.query_width. A NULL to order by is no ordering. */
int read_query(IndexScanDesc descriptor, const OperatorClass *operator_class, SearchQuery *query);

#endif
