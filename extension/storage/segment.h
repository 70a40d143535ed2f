/*
 * segment.h: reading a sealed segment.
 *
 * A segment is an immutable run of numbered pages holding arrays. Storage owns two of them, the
 * rows' heap TIDs and their tombstones. The rest are the method's, found from its root.
 */
#ifndef PGSIEVE_STORAGE_SEGMENT_H
#define PGSIEVE_STORAGE_SEGMENT_H

#include "core/common/work.h"
#include "storage/blocklist.h"
#include "storage/read_ahead.h"

/* An item that fits a page never spans two. Larger items follow each other without a gap. */
typedef struct SegmentArray {
    uint32 first_page;
    uint32 item_bytes;
    uint64 count;
} SegmentArray;

#define COPIES_PER_GROUP 1024

/* The payloads that segment_cached_item has kept of consecutive pages, or NULL for each. */
typedef struct CopyGroup {
    const char *payloads[COPIES_PER_GROUP];
} CopyGroup;

/* What a backend remembers of a segment between scans. */
typedef struct SegmentCache {
    MemoryContext memory;
    ChainPage *chain;
    uint32 first_note; /* page 0's place in the backend's table of remembered buffers */
    CopyGroup **copies;
    size_t copied_bytes;
    uint32 loads;
    const void *root; /* as given to segment_set_root */
    void *derived;    /* the method's own, in `memory`; assign it only once it is complete */
    const void *column_roots; /* NULL until a filter column is read */
} SegmentCache;

/* One user's handle on a segment. */
typedef struct Segment {
    Relation index;
    SegmentInfo info;
    SegmentCache *cache;
    Work *work;
    BufferAccessStrategy ring; /* for a merge, which must not evict what searches need */
} Segment;

typedef struct ItemRun {
    uint32 first;
    uint32 count;
} ItemRun;

/*
 * Is shown `count` items of runs[run], from item number `first` on, in place on their page. It may
 * allocate and raise errors, but must not read pages: on a standby this one is locked.
 */
typedef void (*ItemVisitor)(void *context, int run, uint32 first, uint32 count, const void *items);

/*
 * The batched reader: visits the runs in order, a page at a time, prefetching ahead. Pages that
 * must come from a disk are read together. Runs that follow each other on one page share a pin.
 * The array's items must fit a page.
 */
void segment_visit(const Segment *segment, const SegmentArray *array, const ItemRun *runs,
                   int run_count, ItemVisitor visit, void *context);

/* For a visitor of long runs, which the reader prefetches only the start of. Reads no page. */
void segment_prefetch(const Segment *segment, const SegmentArray *array, uint32 first,
                      uint32 count);

#define MAX_LOCKSTEP_RUNS 8

/* Is shown `count` items of every run, from `offset` items into it, under ItemVisitor's rules. */
typedef void (*LockstepVisitor)(void *context, uint32 offset, uint32 count,
                                const void *const *items);

/* Walks runs of one length side by side, with a page of each pinned. */
void segment_visit_lockstep(const Segment *segment, const SegmentArray *array, const uint32 *firsts,
                            int run_count, uint32 length, LockstepVisitor visit, void *context);

/* Where an item was last seen, or NULL. It may be gone, so this is only for prefetching. */
const char *segment_likely_item(const Segment *segment, const SegmentArray *array, uint32 position);

/* Starts to fetch what pinning the pages of these items will touch. */
void segment_prefetch_headers(const Segment *segment, const SegmentArray *array,
                              const uint32 *positions, int count);

/* Copy consecutive items, or the listed ones, of any size. 32-bit items may replace `positions`. */
void segment_copy(const Segment *segment, const SegmentArray *array, uint64 first, uint64 count,
                  void *items);
void segment_gather(const Segment *segment, const SegmentArray *array, const uint32 *positions,
                    int count, void *items);

/*
 * Names the pages of consecutive items, for a step that takes several calls of the readers above:
 * each reads ahead only within itself. False if there is no room for more.
 */
bool segment_want(ReadAhead *ahead, const Segment *segment, const SegmentArray *array, uint32 first,
                  uint32 count);

static inline const char *segment_page_copy(const Segment *segment, uint32 page) {
    return segment->cache->copies[page / COPIES_PER_GROUP]->payloads[page % COPIES_PER_GROUP];
}

void segment_load_item(const Segment *segment, uint32 page, size_t offset, size_t bytes,
                       void *item);

/*
 * Copies an item of a small, hot array such as a directory. The backend keeps a copy of its page,
 * up to a budget. `item_bytes` repeats the array's so that the compiler sees a constant.
 */
static inline void segment_cached_item(const Segment *segment, const SegmentArray *array,
                                       uint32 position, uint32 item_bytes, void *item) {
    uint32 per_page = PAYLOAD_BYTES / item_bytes;
    uint32 page = array->first_page + position / per_page;
    size_t offset = (size_t)(position % per_page) * item_bytes;
    const char *copy = segment_page_copy(segment, page);

    if (likely(copy != NULL))
        memcpy(item, copy + offset, item_bytes);
    else
        segment_load_item(segment, page, offset, item_bytes, item);
}

/* Worth calling for a whole batch of items, before segment_cached_item for any of them. */
static inline void segment_prefetch_cached(const Segment *segment, const SegmentArray *array,
                                           uint32 position, uint32 item_bytes) {
    uint32 per_page = PAYLOAD_BYTES / item_bytes;
    const char *copy = segment_page_copy(segment, array->first_page + position / per_page);

    if (likely(copy != NULL))
        __builtin_prefetch(copy + (size_t)(position % per_page) * item_bytes);
}

/* As segment_want, for an item that segment_cached_item will be asked for. */
static inline bool segment_want_cached(ReadAhead *ahead, const Segment *segment,
                                       const SegmentArray *array, uint32 position) {
    uint32 per_page = PAYLOAD_BYTES / array->item_bytes;

    return segment_page_copy(segment, array->first_page + position / per_page) != NULL ||
           segment_want(ahead, segment, array, position, 1);
}

uint32 array_page_count(const SegmentArray *array);

static inline SegmentArray tid_array(uint32 rows) {
    return (SegmentArray){0, sizeof(ItemPointerData), rows};
}

/* A bit for each row: the only pages of a segment that change. */
static inline SegmentArray tombstone_array(uint32 rows) {
    SegmentArray tids = tid_array(rows);

    return (SegmentArray){array_page_count(&tids), 1, (rows + 7) / 8};
}

/* Reads the segment's root into `memory`. */
SegmentCache *segment_cache_load(Segment *segment, MemoryContext memory);

/* Returns a page pinned, checked and, unless `lock_mode` is BUFFER_LOCK_UNLOCK, locked. */
Buffer segment_lock_page(const Segment *segment, uint32 page, int lock_mode);

#endif
