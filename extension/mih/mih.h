/*
 * mih.h: the mih method's segment format, and its callbacks.
 *
 * An entry is a code in whole words. A segment keeps the codes in row order, for flat scans, and
 * once more in each hash table, sorted by key, so that checking a bucket is one sequential read.
 */
#ifndef PGSIEVE_MIH_MIH_H
#define PGSIEVE_MIH_MIH_H

#include "am/method.h"
#include "core/mih_layout.h"

#define BUCKETS_PER_GROUP 32

/* The occupancy bitmap, with what it takes to number the occupied buckets. */
typedef struct BucketGroup {
    uint32 occupied;
    uint32 occupied_before;
} BucketGroup;

typedef struct Directory {
    SegmentArray groups;
    SegmentArray starts; /* each occupied bucket's first position, then the table's end */
} Directory;

#define DISTANCE_STEPS 256

typedef struct MihRoot {
    SegmentArray codes;
    SegmentArray bucket_entries; /* of all tables, one after another; by position */
    SegmentArray bucket_rows;    /* by position */

    /* For the planner: the share of pairs of codes within each multiple of distance_step. */
    float share_within[DISTANCE_STEPS + 1];

    Directory directories[MAX_TABLES];
    MihLayout layout; /* stored up to its last table */
} MihRoot;

static inline const MihRoot *mih_root(const Segment *segment) {
    return segment->cache->root;
}

static inline uint32 distance_step(uint32 bits) {
    return (bits + DISTANCE_STEPS - 1) / DISTANCE_STEPS;
}

/* The positions of a bucket's entries; none if it is empty. */
static inline __attribute__((always_inline)) ItemRun find_bucket(const Segment *segment,
                                                                 const Directory *directory,
                                                                 uint32 key) {
    uint32 bit = 1U << key % BUCKETS_PER_GROUP;
    BucketGroup group;
    uint32 number, start, end;

    segment_cached_item(segment, &directory->groups, key / BUCKETS_PER_GROUP, sizeof(group),
                        &group);
    if (!(group.occupied & bit))
        return (ItemRun){0, 0};
    number = group.occupied_before + __builtin_popcount(group.occupied & (bit - 1));
    segment_cached_item(segment, &directory->starts, number, sizeof(start), &start);
    segment_cached_item(segment, &directory->starts, number + 1, sizeof(end), &end);
    return (ItemRun){start, end - start};
}

void mih_build(const SegmentBuild *build);
void mih_verify(const Segment *segment);

void *mih_open_searcher(const SearchScope *scope);
void mih_start_search(void *searcher, const SearchQuery *query);
bool mih_next_matches(void *searcher, Matches *matches);

/* The argument that a search goes by: the ordering's, or the smallest ball's center. */
const Argument *mih_query_center(const SearchQuery *query);

SearchEstimate mih_estimate(const OperatorClass *operator_class, const Part *part,
                            const PlannedSearch *search);

#endif
