/*
 * heap_distance.h: the value of a scan's ordering operator on a heap row.
 *
 * The executor's own reordering loses the row's ctid, so a method that knows distances only
 * within bounds must fetch the rows whose bounds overlap.
 */
#ifndef PGSIEVE_AM_HEAP_DISTANCE_H
#define PGSIEVE_AM_HEAP_DISTANCE_H

#include "am/method.h"
#include "core/common/row_queue.h"

typedef struct HeapDistances HeapDistances;

/* Lasts as long as the current memory context, and holds no pin between calls. */
HeapDistances *heap_distances_create(const SearchScope *scope);

/* For each search. `query` is detoasted, and both it and the keys are of variable length. */
void heap_distances_start(HeapDistances *distances, Datum query);

/*
 * For a row of one of the scope's parts. False if the scan's snapshot does not see it, or if it is
 * found to fail a relaxed scan's filter.
 */
bool heap_distance(HeapDistances *distances, const Part *part, uint32 row, double *distance);

/* As read_heap_ahead, for up to MAX_MATCHES rows whose TIDs have not been looked up yet. */
void read_queued_rows_ahead(const SearchScope *scope, const QueuedRow *rows, int count);

/* The same for rows that will nearly all be asked for: also readies them in the CPU's cache. */
void expect_heap_distances(HeapDistances *distances, const QueuedRow *rows, int count);

#endif
