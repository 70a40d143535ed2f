/*
 * heap_prefetch.h: bringing the heap rows that a scan is about to return from disk to CPU cache.
 */
#ifndef PGSIEVE_AM_HEAP_PREFETCH_H
#define PGSIEVE_AM_HEAP_PREFETCH_H

#include "am/method.h"

/*
 * Reads together those of the rows' pages that are not in buffers, skipping invalid TIDs. Call it
 * just before the rows are fetched, by heap_distance or the executor. It costs next to nothing
 * while the backend is not waiting for a disk.
 */
void read_heap_ahead(Relation heap, const ItemPointerData *tids, int count);

/* Call before a row is fetched alone, so that a wait for it turns reading ahead on. */
void sample_heap_read(Relation heap, const ItemPointerData *tid);

/* Starts to bring these rows, whose keys are about to be read, into the CPU's cache. */
void prefetch_heap_keys(Relation heap, const ItemPointerData *tids, int count);

/* Call before the executor is given tids[next]. */
void prefetch_heap_rows(IndexScanDesc descriptor, const ItemPointerData *tids, int count, int next);

/* Call once the executor has fetched the row, while finding its buffer is cheap. */
void note_heap_buffer(Relation heap, const ItemPointerData *tid);

#endif
