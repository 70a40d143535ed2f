/*
 * mih.h: the segment format for Hamming distance, and its callbacks. README.md draws it.
 */
#ifndef PGSIEVE_MIH_MIH_H
#define PGSIEVE_MIH_MIH_H

#include "am/method.h"
#include "core/mih/search.h"
#include "mih/stored_codes.h"

#define BUCKETS_PER_GROUP 32

/* Reaching a narrow code's page costs far more than the code, so filter columns keep copies. */
#define WIDEST_LISTED_CODE 256

/* One word of the occupancy bitmap, and the number of ones before it. */
typedef struct BucketGroup {
    uint32 occupied;
    uint32 occupied_before;
} BucketGroup;

typedef struct Directory {
    SegmentArray groups;
    SegmentArray starts; /* each occupied bucket's first position, then the table's end */
} Directory;

typedef struct MihRoot {
    StoredCodes stored;
    SegmentArray bucket_entries; /* of all tables, one after another; by position */
    SegmentArray bucket_rows;    /* by position */
    Directory directories[MAX_TABLES];
    MihLayout layout; /* stored up to its last table */
} MihRoot;

static inline const MihRoot *mih_root(const Segment *segment) {
    return segment->cache->root;
}

/* NULL for the tail, and for a segment without hash tables. */
static inline const MihLayout *hashed_layout(const Part *part) {
    const MihLayout *layout = part->segment ? &mih_root(part->segment)->layout : NULL;

    return layout != NULL && layout->table_count > 0 ? layout : NULL;
}

static inline uint32 histogram_bin_width(uint32 bits) {
    return (bits + HISTOGRAM_BINS - 1) / HISTOGRAM_BINS;
}

/* Sets the positions of each probe's bucket entries, and returns how many buckets are empty. */
int mih_find_buckets(const Segment *segment, const Probe *probes, int count, ItemRun *buckets);

void mih_build(const SegmentBuild *build);
void mih_verify(const Segment *segment);

void *mih_open_searcher(const SearchScope *scope);
void mih_start_search(void *searcher, const SearchQuery *query);

double mih_work_ns(const Work *work, uint32 width);
SearchEstimate mih_estimate(const OperatorClass *operator_class, const Part *part,
                            const PlannedSearch *search);

/* pgsieve.candidate_factor makes searches under a LIMIT approximate. 0 is exact. */
extern int candidate_factor;

#endif
