/*
 * plane_scan.h: a flat scan of a segment's bit planes.
 */
#ifndef PGSIEVE_MIH_PLANE_SCAN_H
#define PGSIEVE_MIH_PLANE_SCAN_H

#include "mih/stored_codes.h"

/* For each line, `limit` names a Hamming distance and `take` receives the rows within it. */
typedef struct PlaneVisitor {
    uint32 (*limit)(void *context, ItemRun line); /* must never rise during a scan */
    void (*take)(void *context, uint32 first_row, const NearCode *near, uint32 count);
    void *context;
    const uint64 *among; /* a row filter's bitmap, or NULL for all rows */
} PlaneVisitor;

/* `rows` must begin at a line, and `sums` must be set to the query. */
void scan_planes(const Segment *segment, ItemRun rows, PlaneSums *sums,
                 const PlaneVisitor *visitor);

#endif
