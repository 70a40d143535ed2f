/*
 * heap_key.h: an index's key for a row of its table.
 */
#ifndef PGSIEVE_AM_HEAP_KEY_H
#define PGSIEVE_AM_HEAP_KEY_H

#include "postgres.h"

#include "executor/tuptable.h"
#include "storage/buf.h"
#include "utils/rel.h"
#include "utils/snapshot.h"

typedef struct HeapKeys HeapKeys;

/* Lasts as long as the current memory context, and holds no pin between calls. */
HeapKeys *heap_keys_create(Relation heap, Relation index);

/* Reads the table and its TOAST through `ring`, which may be NULL. */
void heap_keys_use_ring(HeapKeys *keys, BufferAccessStrategy ring);

/* Has later visits pass over the rows that `test` refuses, before their keys are computed. */
typedef bool (*RowTest)(void *context, TupleTableSlot *row);
void heap_keys_use_test(HeapKeys *keys, RowTest test, void *context);

/* Runs in memory that is reset afterwards. The key may be toasted. */
typedef void (*KeyVisitor)(void *context, Datum key);

/*
 * False, with no visit, if the snapshot does not see the row or its key is NULL. A dirty snapshot
 * also passes over a row that is being inserted or deleted, whose TOAST may go at any moment.
 * Nobody keeps TOAST for vacuum's snapshot, so there it may yet go during the visit: an error.
 */
bool visit_heap_key(HeapKeys *keys, ItemPointerData tid, Snapshot snapshot, KeyVisitor visit,
                    void *context);

#endif
