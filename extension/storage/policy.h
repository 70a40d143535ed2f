/*
 * policy.h: which segments to merge. README.md gives the rules and their reasons.
 */
#ifndef PGSIEVE_STORAGE_POLICY_H
#define PGSIEVE_STORAGE_POLICY_H

#include "storage/tail.h"

/* Inserts stop sealing here, so that they never fail for want of room. */
#define INSERT_SEGMENT_LIMIT (MAX_SEGMENTS - 4)

/* What a merge may be chosen from. */
typedef struct MergeScope {
    const Meta *meta;
    const SegmentFormat *format;
    uint32 fence;        /* so many of the oldest segments are left alone */
    uint64 most_bytes;   /* of the new segment */
    uint32 value_bytes;  /* that a row's filter columns add to its entry in the tail */
    const Meta *anchors; /* if set, a merge must be built around one of these */
} MergeScope;

typedef struct Merge {
    bool chosen[MAX_SEGMENTS];
    int segments; /* 0 if there is nothing to do */
    uint32 width;
    uint64 rows;
    uint64 bytes; /* a guess at the new segment's size */
} Merge;

/* The small merge, if any, that is due now that an insert has sealed `added`. */
Merge policy_after_seal(const MergeScope *scope, const SegmentInfo *added);

/* How many segments are beyond those merges. */
int count_large_segments(const MergeScope *scope);

typedef Merge (*MergePolicy)(const MergeScope *scope);

/* The least merge that makes room, if the metapage is filling up. */
Merge policy_when_crowded(const MergeScope *scope);

/* Leaves the index nearly as fast as a fresh one, rewriting each row only now and then. */
Merge policy_for_vacuum(const MergeScope *scope);

/* Only drops many dead rows, and keeps the segments to a few dozen. */
Merge policy_for_sparing_vacuum(const MergeScope *scope);

/* Leaves one segment for each width, with no dead rows. */
Merge policy_for_compaction(const MergeScope *scope);

#endif
