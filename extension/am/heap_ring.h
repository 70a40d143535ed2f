/*
 * heap_ring.h: keeping the fetch of a table's row, and of its TOAST, to a ring of buffers.
 */
#ifndef PGSIEVE_AM_HEAP_RING_H
#define PGSIEVE_AM_HEAP_RING_H

#include "postgres.h"

#include "executor/tuptable.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"

/* Enough for a row's page, and the longest vector. Further pages are read as usual. */
#define MOST_RING_PINS 16

typedef struct HeapRing {
    Relation heap;
    BufferAccessStrategy strategy; /* if NULL, nothing is pinned */
    Bitmapset *columns;            /* that the key needs, offset as by pull_varattnos */
    int count;
    Buffer pins[MOST_RING_PINS];
} HeapRing;

HeapRing heap_ring_make(Relation heap, Relation index, BufferAccessStrategy strategy);

/* Call these before the row is fetched, before its key is computed, and afterwards. */
void heap_ring_pin_row(HeapRing *ring, const ItemPointerData *tid);
void heap_ring_pin_toast(HeapRing *ring, TupleTableSlot *row);
void heap_ring_unpin(HeapRing *ring);

#endif
