/*
 * heap_distance.h: the value of a scan's ordering operator on a heap row.
 *
 * The executor's own reordering loses the row's ctid, so a method that knows distances only
 * roughly must settle close calls itself.
 */
#ifndef PGSIEVE_AM_HEAP_DISTANCE_H
#define PGSIEVE_AM_HEAP_DISTANCE_H

#include "postgres.h"

#include "access/genam.h"

typedef struct HeapDistances HeapDistances;

/* Lasts as long as the current memory context, and holds no pin between calls. */
HeapDistances *heap_distances_open(IndexScanDesc scan);

/* False if the scan's snapshot sees no row there. */
bool heap_distance(HeapDistances *distances, ItemPointerData tid, Datum query, double *distance);

#endif
