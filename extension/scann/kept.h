/*
 * kept.h: a merge that keeps its largest segment's tree and codes, and codes only the other rows.
 */
#ifndef PGSIEVE_SCANN_KEPT_H
#define PGSIEVE_SCANN_KEPT_H

#include "core/scann/placement.h"
#include "scann/scann.h"
#include "storage/permutation.h"

/* A new segment's arrays on their way into the order of its leaves. */
typedef struct SortedCodes {
    Permutation *tids;
    Permutation *fine;
    Permutation *signs;
    TidMapWriter *tid_map;
} SortedCodes;

/* For adding so many rows to the segment's tree. */
DraftPlan plan_kept_tree(const Segment *base, uint32 added);

typedef struct KeptRows KeptRows;

/* Fills the draft with the segment's tree, and counts the rows without a tombstone into it. */
KeptRows *load_kept_tree(const Segment *base, Draft *draft);

/* Gives those rows the first places of their leaves. */
void place_kept_rows(KeptRows *kept, Placement *placement, const SortedCodes *sorted);

#endif
