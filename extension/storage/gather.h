/*
 * gather.h: copying listed items of a segment's array, of which many share a page.
 */
#ifndef PGSIEVE_STORAGE_GATHER_H
#define PGSIEVE_STORAGE_GATHER_H

#include "storage/segment.h"

/* Modelled costs in nanoseconds: of reaching a page in shared buffers, and an item on it. */
#define PIN_NS 60.0
#define GATHERED_LINE_NS 5.0

/* As segment_gather, but faster for positions that ascend. The items may not replace those. */
void segment_gather_nearby(const Segment *segment, const SegmentArray *array,
                           const uint32 *positions, uint32 count, void *items);

/* What that costs for ascending positions spread over the array. */
double gather_ns(const SegmentArray *array, double count);

#endif
