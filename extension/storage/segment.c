/*
 * segment.c: the batched reader, through which every method reads sealed pages.
 *
 * Finding a page costs more than reading a bucket from it. So we remember the buffer in which
 * each page was last seen, which skips the buffer table and gives an address to prefetch.
 * Only where that fails do we look for the page's block, and for pages to read ahead.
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

/* Enough for 4 GB of segments. Pages beyond that share notes. */
#define NOTES (1U << 19)

/*
 * The shared buffer in which a page was last seen: only a guess, which the page's stamp confirms.
 * It is negated from when the page is read ahead until its first use.
 */
static Buffer notes[NOTES];
static uint32 notes_given_out;

static CopyGroup no_copies;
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

static inline Buffer *note_for(const Segment *segment, uint32 page) {
    return &notes[(segment->cache->first_note + page) % NOTES];
}

static BlockNumber find_block(const Segment *segment, uint32 page) {
    BlockNumber block;

    if (unlikely(page >= segment->info.pages.count))
        report_damage(segment->index, "A segment refers to a page past its end.");
    block = block_list_get(segment->index, &segment->info.pages, segment->cache->chain, page);

    /* To ReadBuffer this number would mean "extend the file". */
    if (unlikely(block == InvalidBlockNumber))
        report_damage(segment->index, "A segment lists an invalid block.");
    return block;
}

/* Without a pin the answer may be wrong. */
static inline bool bears_stamp(const Segment *segment, uint32 page, Buffer buffer) {
    const PageStamp *stamp = page_stamp(BufferGetPage(buffer));

    return stamp->owner == segment->info.pages.id && stamp->ordinal == page;
}

static inline uint32 buffer_state(Buffer buffer) {
    return pg_atomic_read_u32(&GetBufferDescriptor(buffer - 1)->state);
}

/* A buffer that was emptied keeps its bytes. */
static inline bool seems_buffered(const Segment *segment, uint32 page) {
    Buffer buffer = abs(*note_for(segment, page));

    return buffer != InvalidBuffer && (buffer_state(buffer) & BM_VALID) &&
           bears_stamp(segment, page, buffer);
}

static inline void release_page(Buffer buffer, int lock_mode) {
    if (lock_mode != BUFFER_LOCK_UNLOCK)
        LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
    ReleaseBuffer(buffer);
}

/* As segment_lock_page if the page is in the shared buffer `guess`. Otherwise InvalidBuffer. */
static inline Buffer lock_guessed_page(const Segment *segment, uint32 page, Buffer guess,
                                       int lock_mode) {
    Relation index = segment->index;

    if (!bears_stamp(segment, page, guess) ||
        !ReadRecentBuffer(index->rd_locator, MAIN_FORKNUM,
                          GetBufferDescriptor(guess - 1)->tag.blockNum, guess))
        return InvalidBuffer;
    if (lock_mode != BUFFER_LOCK_UNLOCK)
        LockBuffer(guess, lock_mode);
    if (unlikely(!bears_stamp(segment, page, guess))) {
        release_page(guess, lock_mode);
        return InvalidBuffer;
    }
    pgstat_count_buffer_read(index);
    pgstat_count_buffer_hit(index);
    segment->work->pages++;
    return guess;
}

/* As segment_lock_page if the page is warm and where it was last seen. Otherwise InvalidBuffer. */
static inline Buffer lock_remembered_page(const Segment *segment, uint32 page, int lock_mode) {
    Buffer guess = *note_for(segment, page);

    if (guess <= InvalidBuffer || BUF_STATE_GET_USAGECOUNT(buffer_state(guess)) < WARM_USAGE_COUNT)
        return InvalidBuffer;
    return lock_guessed_page(segment, page, guess, lock_mode);
}

Buffer segment_lock_page(const Segment *segment, uint32 page, int lock_mode) {
    Buffer *note = note_for(segment, page);
    Buffer buffer = InvalidBuffer;

    /* Reading it ahead counted as a use. A second would keep it at the expense of hot pages. */
    if (*note < InvalidBuffer) {
        *note = -*note;
        buffer = lock_guessed_page(segment, page, *note, lock_mode);
    }
    if (buffer != InvalidBuffer)
        return buffer;

    buffer = read_buffer_timed(segment->index, find_block(segment, page), segment->ring);
    if (!BufferIsLocal(buffer))
        *note = buffer;
    if (lock_mode != BUFFER_LOCK_UNLOCK)
        LockBuffer(buffer, lock_mode);
    page_check(segment->index, buffer, segment->info.pages.id, page);
    segment->work->pages++;
    return buffer;
}

static bool want_page(ReadAhead *ahead, const Segment *segment, uint32 page) {
    return seems_buffered(segment, page) ||
           read_ahead_add(ahead, find_block(segment, page), note_for(segment, page));
}

bool segment_want(ReadAhead *ahead, const Segment *segment, const SegmentArray *array, uint32 first,
                  uint32 count) {
    uint64 start = first, end = start + count, per_page = items_per_page(array);

    check_range(segment, array, first, count);
    if (array->item_bytes > PAYLOAD_BYTES) {
        start *= array->item_bytes;
        end *= array->item_bytes;
        per_page = PAYLOAD_BYTES;
    }
    for (uint64 page = start / per_page; count > 0 && page * per_page < end; page++)
        if (!want_page(ahead, segment, array->first_page + (uint32)page))
            return false;
    return true;
}

/* Reads ahead if the first span's page is missing. Returns how many spans are seen to. */
static pg_noinline int read_spans_ahead(const Segment *segment, const Span *spans, int count) {
    ReadAhead ahead;
    int named = 0;

    if (count == 1 || seems_buffered(segment, spans->page) ||
        !read_ahead_begin(&ahead, segment->index, segment->ring))
        return 1;
    while (named < count && want_page(&ahead, segment, spans[named].page))
        named++;
    read_ahead_finish(&ahead);
    return named;
}

/* For runs of one length. Returns how many are seen to. */
static pg_noinline int read_runs_ahead(const Segment *segment, const SegmentArray *array,
                                       const uint32 *firsts, int run_count, uint32 length) {
    ReadAhead ahead;
    int named = 0;

    if (!read_ahead_begin(&ahead, segment->index, segment->ring))
        return 1;
    while (named < run_count && segment_want(&ahead, segment, array, firsts[named], length))
        named++;
    read_ahead_finish(&ahead);
    return named;
}

/* On a primary nobody rewrites a page that a view can reach, so a pin is enough. Replay might. */
static int reading_lock(void) {
    return pages_may_be_reused() ? BUFFER_LOCK_SHARE : BUFFER_LOCK_UNLOCK;
}

/* Where a span's page was last seen, or NULL. It may be gone, so this is only for prefetching. */
static inline Page likely_page(const Segment *segment, const Span *span) {
    Buffer buffer = *note_for(segment, span->page);

    return buffer > InvalidBuffer ? BufferGetPage(buffer) : NULL;
}

/* Buffer descriptors and page headers miss the TLB. Fetched together, the misses overlap. */
static void prefetch_headers(const Segment *segment, const Span *spans, int count) {
    for (const Span *span = spans; span < spans + count; span++) {
        Page page = likely_page(segment, span);

        if (page == NULL)
            continue;
        __builtin_prefetch(GetBufferDescriptor(*note_for(segment, span->page) - 1), 1);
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
    int seen_to = 0; /* spans that need no more reading ahead */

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
            buffer = lock_remembered_page(segment, span->page, lock_mode);
        if (unlikely(buffer == InvalidBuffer)) {
            if (i >= seen_to)
                seen_to = i + read_spans_ahead(segment, span, count - i);
            buffer = segment_lock_page(segment, span->page, lock_mode);
        }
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
        for (int i = 0, seen_to = 0; i < count; i++) {
            if (i >= seen_to)
                seen_to = i + read_runs_ahead(segment, array, positions + i, count - i, 1);
            segment_copy(segment, array, positions[i], 1, copy.to + i * copy.item_bytes);
        }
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

    read_runs_ahead(segment, array, firsts, run_count, length);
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
    bool has_read_ahead = false;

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
                buffers[run] = borrowed[run] ? buffers[run - 1]
                                             : lock_remembered_page(segment, rest[run].page,
                                                                    BUFFER_LOCK_UNLOCK);
            }
            if (unlikely(buffers[run] == InvalidBuffer)) {
                if (!has_read_ahead && !seems_buffered(segment, rest[run].page)) {
                    read_runs_ahead(segment, array, firsts, run_count, length);
                    has_read_ahead = true;
                }
                buffers[run] = segment_lock_page(segment, rest[run].page, BUFFER_LOCK_UNLOCK);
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

static void *alloc_from_budget(SegmentCache *cache, size_t bytes) {
    void *memory = MemoryContextAllocZero(cache->memory, bytes);

    cache->copied_bytes += bytes;
    copied_bytes += bytes;
    return memory;
}

void segment_load_item(const Segment *segment, uint32 page, size_t offset, size_t bytes,
                       void *item) {
    char payload[PAYLOAD_BYTES];
    SegmentCache *cache = segment->cache;
    CopyGroup **group = &cache->copies[page / COPIES_PER_GROUP];

    if (copied_bytes >= COPIES_BUDGET || ++cache->loads <= LOADS_BEFORE_COPYING) {
        copy_bytes(segment, page, offset, bytes, item);
        return;
    }
    copy_bytes(segment, page, 0, PAYLOAD_BYTES, payload);
    memcpy(item, payload + offset, bytes);
    if (*group == &no_copies)
        *group = alloc_from_budget(cache, sizeof(CopyGroup));
    (*group)->payloads[page % COPIES_PER_GROUP] =
        memcpy(alloc_from_budget(cache, PAYLOAD_BYTES), payload, PAYLOAD_BYTES);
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
    uint32 groups = DIVIDE_UP(info->pages.count, COPIES_PER_GROUP);

    *on_delete = (MemoryContextCallback){.func = return_to_budget, .arg = cache};
    MemoryContextRegisterResetCallback(memory, on_delete);

    cache->memory = memory;
    cache->chain = host_alloc(block_list_pages(info->pages.count) * sizeof(ChainPage));
    cache->first_note = notes_given_out;
    notes_given_out += info->pages.count;
    cache->copies = (CopyGroup **)host_alloc(groups * sizeof(CopyGroup *));
    for (uint32 group = 0; group < groups; group++)
        cache->copies[group] = &no_copies;
    MemoryContextSwitchTo(outer);

    segment->cache = cache;
    copy_bytes(segment, info->root_page, 0, info->root_bytes, root);
    cache->root = root;
    return cache;
}
