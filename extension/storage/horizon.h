/*
 * horizon.h: how old an index's oldest view may be, which decides when retired blocks are free.
 */
#ifndef PGSIEVE_STORAGE_HORIZON_H
#define PGSIEVE_STORAGE_HORIZON_H

#include "postgres.h"

#include "access/transam.h"
#include "utils/rel.h"

/* Makes this backend's snapshot count for the index, as long as the current memory context. */
void horizon_hold(Relation index);

/* No view, here or on a standby that gives feedback, is from before this transaction id was next.
 */
FullTransactionId horizon_of_views(Relation index);

/* Whether no other backend has a lock on the index at this moment. */
bool index_is_idle(Relation index);

#endif
