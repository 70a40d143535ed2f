/*
 * segment.c: the batched reader, through which every method reads sealed pages.
 *
 * Finding a page costs more than reading a bucket from it. So we remember the buffer in which
 * each page was last seen, which skips the buffer table and gives an address to prefetch.
 */
#include "storage/segment.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "storage/buf_internals.h"

#include "core/common/host.h"

#define CACHE_LINE 64
#define SPANS_AT_ONCE 512

/* How far prefetching runs ahead: for pages' headers, and for their items, which are the bodies. */
#define HEADERS_AT_ONCE 32
#define MOST_BODIES_AHEAD 8
#define BYTES_AHEAD 12288

/* We prefetch only so much of a page's items: by then the CPU's own prefetcher has taken over. */
#define MOST_BODY_BYTES 4096

/* How much segment_cached_item may keep in one backend. */
#define COPIES_BUDGET ((size_t)64 * 1024 * 1024)

/* Fresh memory is slow to touch, and a session that asks a query or two never gains from it. */
#define LOADS_BEFORE_COPYING 1024

/* ReadRecentBuffer does not raise a buffer's usage count; below this we let ReadBuffer do it. */
#define WARM_USAGE_COUNT 2

static size_t copied_bytes;

/* The part of a run that lies on one page. */
typedef struct Span {
    uint32 page;
    uint16 offset;
    uint16 count;
    uint32 first;
    int run;
} Span;

static uint32 items_per_page(const SegmentArray *array) {
    return PAYLOAD_BYTES / array->item_bytes;
}

uint32 array_page_count(const SegmentArray *array) {
    if (array->item_bytes > PAYLOAD_BYTES)
        return (uint32)DIVIDE_UP(array->count * array->item_bytes, PAYLOAD_BYTES);
    return (uint32)DIVIDE_UP(array->count, items_per_page(array));
}

static void check_range(const Segment *segment, const SegmentArray *array, uint64 first,
                        uint64 count) {
    if (unlikely(first + count > array->count))
        report_damage(segment->index, "A segment refers to an item past the end of an array.");
}

static SegmentPage *find_page(const Segment *segment, uint32 page) {
    if (unlikely(page >= segment->info.pages.count))
        report_damage(segment->index, "A segment refers to a page past its end.");
    return &segment->cache->pages[page];
}

static inline bool is_warm(Buffer buffer) {
    return BufferIsLocal(buffer) ||
           BUF_STATE_GET_USAGECOUNT(pg_atomic_read_u32(&GetBufferDescriptor(buffer - 1)->state)) >=
               WARM_USAGE_COUNT;
}

/* As ReadBuffer, but skips the buffer table if the page is still in the buffer `guess`. */
static inline Buffer read_recent_buffer(Relation relation, BlockNumber block, Buffer guess) {
    if (guess == InvalidBuffer || !is_warm(guess) ||
        !ReadRecentBuffer(relation->rd_locator, MAIN_FORKNUM, block, guess))
        return ReadBuffer(relation, block);
    pgstat_count_buffer_read(relation);
    pgstat_count_buffer_hit(relation);
    return guess;
}

Buffer segment_lock_page(const Segment *segment, uint32 page, int lock_mode) {
    Relation index = segment->index;
    SegmentPage *known = find_page(segment, page);

    known->last_seen_in =
        unlikely(segment->ring != NULL)
            ? ReadBufferExtended(index, MAIN_FORKNUM, known->block, RBM_NORMAL, segment->ring)
            : read_recent_buffer(index, known->block, known->last_seen_in);
    if (lock_mode != BUFFER_LOCK_UNLOCK)
        LockBuffer(known->last_seen_in, lock_mode);
    page_check(index, known->last_seen_in, segment->info.pages.id, page);
    segment->work->pages++;
    return known->last_seen_in;
}

/* On a primary nobody rewrites a page that a view can reach, so a pin is enough. Replay might. */
static int reading_lock(void) {
    return pages_may_be_reused() ? BUFFER_LOCK_SHARE : BUFFER_LOCK_UNLOCK;
}

static void release_page(Buffer buffer, int lock_mode) {
    if (lock_mode != BUFFER_LOCK_UNLOCK)
        LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
    ReleaseBuffer(buffer);
}

/* Where a span's page was last seen, or NULL. It may be gone, so this is only for prefetching. */
static inline Page likely_page(const Segment *segment, const Span *span) {
    Buffer buffer = find_page(segment, span->page)->last_seen_in;

    return buffer > InvalidBuffer ? BufferGetPage(buffer) : NULL;
}

/* Buffer descriptors and page headers miss the TLB. Fetched together, the misses overlap. */
static void prefetch_headers(const Segment *segment, const Span *spans, int count) {
    for (const Span *span = spans; span < spans + count; span++) {
        Page page = likely_page(segment, span);

        if (page == NULL)
            continue;
        __builtin_prefetch(GetBufferDescriptor(segment->cache->pages[span->page].last_seen_in - 1),
                           1);
        __builtin_prefetch(page);
        __builtin_prefetch(page_payload(page) + span->offset);
    }
}

static inline void prefetch_body(const Segment *segment, const Span *span, size_t bytes) {
    Page page = likely_page(segment, span);
    size_t end = span->offset + Min(bytes, MOST_BODY_BYTES);

    for (size_t line = TYPEALIGN(CACHE_LINE, span->offset + 1); line < end && page != NULL;
         line += CACHE_LINE)
        __builtin_prefetch(page_payload(page) + line);
}

static void visit_spans(const Segment *segment, size_t item_bytes, const Span *spans, int count,
                        ItemVisitor visit, void *context) {
    int lock_mode = reading_lock();
    Buffer buffer = InvalidBuffer;
    int headers = 0, bodies = 0; /* how many are prefetched */
    size_t bytes_ahead = 0;

    for (int i = 0; i < count; i++) {
        const Span *span = &spans[i];

        if (headers < count && headers <= i + 2 * MOST_BODIES_AHEAD) {
            prefetch_headers(segment, spans + headers, Min(count - headers, HEADERS_AT_ONCE));
            headers += HEADERS_AT_ONCE;
        }
        for (; bodies < Min(i + MOST_BODIES_AHEAD, count) && bytes_ahead < BYTES_AHEAD; bodies++) {
            prefetch_body(segment, &spans[bodies], spans[bodies].count * item_bytes);
            bytes_ahead += spans[bodies].count * item_bytes;
        }
        bytes_ahead -= span->count * item_bytes;

        if (buffer == InvalidBuffer)
            buffer = segment_lock_page(segment, span->page, lock_mode);
        visit(context, span->run, span->first, span->count,
              page_payload(BufferGetPage(buffer)) + span->offset);
        if (i + 1 == count || span[1].page != span->page) {
            release_page(buffer, lock_mode);
            buffer = InvalidBuffer;
            CHECK_FOR_INTERRUPTS();
        }
    }
}

void segment_visit(const Segment *segment, const SegmentArray *array, const ItemRun *runs,
                   int run_count, ItemVisitor visit, void *context) {
    uint32 per_page = items_per_page(array);
    Span spans[SPANS_AT_ONCE];
    int span_count = 0;

    for (int run = 0; run < run_count; run++) {
        uint32 first = runs[run].first;
        uint32 left = runs[run].count;

        check_range(segment, array, first, left);
        while (left > 0) {
            uint32 slot = first % per_page;
            uint32 count = Min(left, per_page - slot);

            spans[span_count++] =
                (Span){array->first_page + first / per_page, (uint16)(slot * array->item_bytes),
                       (uint16)count, first, run};
            first += count;
            left -= count;
            if (span_count == SPANS_AT_ONCE) {
                visit_spans(segment, array->item_bytes, spans, span_count, visit, context);
                span_count = 0;
            }
        }
    }
    visit_spans(segment, array->item_bytes, spans, span_count, visit, context);
}

/* The rest of the item's page. */
static Span span_from(const SegmentArray *array, uint32 position) {
    uint32 per_page = items_per_page(array), slot = position % per_page;

    return (Span){array->first_page + position / per_page, (uint16)(slot * array->item_bytes),
                  (uint16)(per_page - slot)};
}

void segment_prefetch(const Segment *segment, const SegmentArray *array, uint32 first,
                      uint32 count) {
    for (uint32 taken; count > 0; first += taken, count -= taken) {
        Span span = span_from(array, first);
        Page page = likely_page(segment, &span);

        taken = Min(count, span.count);
        for (size_t at = 0; at < (size_t)taken * array->item_bytes && page != NULL;
             at += CACHE_LINE)
            __builtin_prefetch(page_payload(page) + span.offset + at);
    }
}

typedef struct ItemCopy {
    char *to;
    size_t item_bytes;
} ItemCopy;

static void copy_items(void *context, int run, uint32 first, uint32 count, const void *items) {
    ItemCopy *copy = context;

    memcpy(copy->to, items, count * copy->item_bytes);
    copy->to += count * copy->item_bytes;
}

/* Copies bytes that start `offset` into a page and may go on over the following ones. */
static void copy_bytes(const Segment *segment, uint32 page, size_t offset, size_t bytes, void *to) {
    SegmentArray as_bytes = {page, 1, offset + bytes};
    ItemRun run = {(uint32)offset, (uint32)bytes};

    segment_visit(segment, &as_bytes, &run, 1, copy_items, &(ItemCopy){to, 1});
}

void segment_copy(const Segment *segment, const SegmentArray *array, uint64 first, uint64 count,
                  void *items) {
    check_range(segment, array, first, count);
    if (array->item_bytes > PAYLOAD_BYTES) {
        uint64 offset = first * array->item_bytes;

        copy_bytes(segment, array->first_page + (uint32)(offset / PAYLOAD_BYTES),
                   offset % PAYLOAD_BYTES, count * array->item_bytes, items);
    } else {
        /* Counting from the first item's page keeps a long array within 32-bit runs. */
        uint32 per_page = items_per_page(array);
        ItemRun run = {(uint32)(first % per_page), (uint32)count};
        SegmentArray rest = {array->first_page + (uint32)(first / per_page), array->item_bytes,
                             run.first + count};

        segment_visit(segment, &rest, &run, 1, copy_items, &(ItemCopy){items, array->item_bytes});
    }
}

void segment_gather(const Segment *segment, const SegmentArray *array, const uint32 *positions,
                    int count, void *items) {
    ItemCopy copy = {items, array->item_bytes};
    ItemRun runs[SPANS_AT_ONCE];

    if (array->item_bytes > PAYLOAD_BYTES) {
        for (int i = 0; i < count; i++)
            segment_copy(segment, array, positions[i], 1, copy.to + i * copy.item_bytes);
        return;
    }
    for (int done = 0; done < count; done += SPANS_AT_ONCE) {
        int run_count = Min(count - done, SPANS_AT_ONCE);

        for (int i = 0; i < run_count; i++)
            runs[i] = (ItemRun){positions[done + i], 1};
        segment_visit(segment, array, runs, run_count, copy_items, &copy);
    }
}

const char *segment_likely_item(const Segment *segment, const SegmentArray *array,
                                uint32 position) {
    Span span = span_from(array, position);
    Page page = likely_page(segment, &span);

    return page ? page_payload(page) + span.offset : NULL;
}

void segment_prefetch_headers(const Segment *segment, const SegmentArray *array,
                              const uint32 *positions, int count) {
    for (int i = 0; i < count; i++) {
        Span span = span_from(array, positions[i]);

        prefetch_headers(segment, &span, 1);
    }
}

/* Holding several locks could deadlock with replay, so a standby works on copies. */
static void visit_copies(const Segment *segment, const SegmentArray *array, const uint32 *firsts,
                         int run_count, uint32 length, LockstepVisitor visit, void *context) {
    size_t run_bytes = (size_t)length * array->item_bytes;
    char *copies = palloc(run_count * run_bytes);
    const void *items[MAX_LOCKSTEP_RUNS];

    for (int run = 0; run < run_count; run++) {
        segment_copy(segment, array, firsts[run], length, copies + run * run_bytes);
        items[run] = copies + run * run_bytes;
    }
    visit(context, 0, length, items);
    pfree(copies);
}

void segment_visit_lockstep(const Segment *segment, const SegmentArray *array, const uint32 *firsts,
                            int run_count, uint32 length, LockstepVisitor visit, void *context) {
    const void *items[MAX_LOCKSTEP_RUNS];
    Buffer buffers[MAX_LOCKSTEP_RUNS] = {0};
    bool borrowed[MAX_LOCKSTEP_RUNS] = {0};
    Span rest[MAX_LOCKSTEP_RUNS]; /* of each run's current page */

    if (reading_lock() != BUFFER_LOCK_UNLOCK) {
        visit_copies(segment, array, firsts, run_count, length, visit, context);
        return;
    }
    for (int run = 0; run < run_count; run++) {
        check_range(segment, array, firsts[run], length);
        rest[run] = span_from(array, firsts[run]);
        prefetch_headers(segment, &rest[run], 1);
        if (rest[run].count < length)
            prefetch_headers(segment, &(Span){rest[run].page + 1}, 1);
    }
    for (uint32 done = 0, count; done < length; done += count) {
        count = length - done;
        for (int run = 0; run < run_count; run++) {
            if (buffers[run] == InvalidBuffer) {
                /* The run before can lend its pin if it will keep it to the end. */
                borrowed[run] = run > 0 && rest[run - 1].page == rest[run].page &&
                                rest[run - 1].count >= length - done;
                buffers[run] = borrowed[run]
                                   ? buffers[run - 1]
                                   : segment_lock_page(segment, rest[run].page, BUFFER_LOCK_UNLOCK);
            }
            items[run] = page_payload(BufferGetPage(buffers[run])) + rest[run].offset;
            count = Min(count, rest[run].count);
        }
        visit(context, done, count, items);
        for (int run = 0; run < run_count; run++) {
            rest[run].offset += count * array->item_bytes;
            rest[run].count -= count;
            if (rest[run].count > 0 && done + count < length)
                continue;
            if (!borrowed[run])
                ReleaseBuffer(buffers[run]);
            buffers[run] = InvalidBuffer;
            rest[run] = (Span){rest[run].page + 1, 0, (uint16)items_per_page(array)};
        }
    }
    CHECK_FOR_INTERRUPTS();
}

void segment_load_item(const Segment *segment, uint32 page, size_t offset, size_t bytes,
                       void *item) {
    char payload[PAYLOAD_BYTES];
    SegmentCache *cache = segment->cache;

    if (copied_bytes >= COPIES_BUDGET || ++cache->loads <= LOADS_BEFORE_COPYING) {
        copy_bytes(segment, page, offset, bytes, item);
        return;
    }
    copy_bytes(segment, page, 0, PAYLOAD_BYTES, payload);
    memcpy(item, payload + offset, bytes);
    cache->copies[page] =
        memcpy(MemoryContextAlloc(cache->memory, PAYLOAD_BYTES), payload, PAYLOAD_BYTES);
    cache->copied_bytes += PAYLOAD_BYTES;
    copied_bytes += PAYLOAD_BYTES;
}

static void return_to_budget(void *cache) {
    copied_bytes -= ((SegmentCache *)cache)->copied_bytes;
}

SegmentCache *segment_cache_load(Segment *segment, MemoryContext memory) {
    MemoryContext outer = MemoryContextSwitchTo(memory);
    const SegmentInfo *info = &segment->info;
    SegmentCache *cache = palloc0(sizeof(SegmentCache));
    MemoryContextCallback *on_delete = palloc(sizeof(MemoryContextCallback));
    void *root = host_alloc_aligned(info->root_bytes);
    uint32 length;
    BlockNumber *blocks = block_list_read(segment->index, &info->pages, &length);

    *on_delete = (MemoryContextCallback){.func = return_to_budget, .arg = cache};
    MemoryContextRegisterResetCallback(memory, on_delete);

    cache->memory = memory;
    cache->copies = host_alloc(info->pages.count * sizeof(char *));
    cache->pages = host_alloc(info->pages.count * sizeof(SegmentPage));
    for (uint32 page = 0; page < info->pages.count; page++)
        cache->pages[page].block = blocks[page];
    pfree(blocks);
    MemoryContextSwitchTo(outer);

    segment->cache = cache;
    copy_bytes(segment, info->root_page, 0, info->root_bytes, root);
    cache->root = root;
    return cache;
}
