/*
 * gather.h: copying listed items of a segment's array, of which many share a page.
 */
#ifndef PGSIEVE_STORAGE_GATHER_H
#define PGSIEVE_STORAGE_GATHER_H

#include "storage/segment.h"

/* Modelled costs in nanoseconds: of reaching a page in shared buffers, and an item on it. */
#define PIN_NS 80.0
#define GATHERED_LINE_NS 8.0
#define COPIED_BYTE_NS 0.05 /* of consecutive items */

/* As segment_gather, but faster for positions that ascend. The items may not replace those. */
void segment_gather_nearby(const Segment *segment, const SegmentArray *array,
                           const uint32 *positions, uint32 count, void *items);

/* What that costs for ascending positions spread over the array. */
double gather_ns(const SegmentArray *array, double count);

#endif
