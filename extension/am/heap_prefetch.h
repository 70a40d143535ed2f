/*
 * heap_prefetch.h: bringing the heap rows that a scan is about to return into the CPU's cache.
 */
#ifndef PGSIEVE_AM_HEAP_PREFETCH_H
#define PGSIEVE_AM_HEAP_PREFETCH_H

#include "am/method.h"

/* Call before the executor is given matches->tids[next]. */
void prefetch_heap_rows(IndexScanDesc descriptor, const Matches *matches, int next);

/* Pins the page of xs_heaptid on behalf of the executor, which is about to fetch that row. */
void pin_heap_page(IndexScanDesc descriptor);

#endif
