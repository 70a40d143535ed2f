/*
 * mih.h: the mih method's segment format, and its callbacks.
 *
 * An entry is a code in whole words. A segment keeps the codes in row order, as bit planes for
 * flat scans, and once more in each hash table, so that checking a bucket is one sequential read.
 */
#ifndef PGSIEVE_MIH_MIH_H
#define PGSIEVE_MIH_MIH_H

#include "am/method.h"
#include "core/mih_search.h"
#include "core/planes.h"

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
    SegmentArray planes;         /* block by block, each plane one item; none in a small segment */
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

/* Gives the positions of each bucket's entries, and returns how many of the buckets are empty. */
int mih_find_buckets(const Segment *segment, const Probe *probes, int count, ItemRun *buckets);

static inline bool has_planes(const Part *part) {
    return part->segment != NULL && mih_root(part->segment)->planes.count > 0;
}

static inline uint32 block_rows(const MihRoot *root) {
    return root->planes.item_bytes * 8;
}

void mih_write_planes(const SegmentBuild *build, MihRoot *root);
void mih_verify_planes(const Segment *segment);

/* The most lines that a plane may have, for plane_sums_create. */
#define MAX_PLANE_LINES (PAYLOAD_BYTES / LINE_BYTES)

void mih_scan_planes(const Segment *segment, PlaneSums *sums, const uint64 *query,
                     MihSearch *search);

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
