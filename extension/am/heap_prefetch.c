/*
 * heap_prefetch.c: fetching a row costs the executor four cache misses in a row, which can overlap
 * once we know the buffer of its page. We note the buffers that earlier fetches used.
 *
 * A note may be stale or another page's, and a prefetch pins nothing. That only wastes it.
 */
#include "am/heap_prefetch.h"

#include "access/heapam.h"

#include "storage/recent.h"

#define NOTES (1U << 18)
#define PAGES_AT_ONCE 16
#define ROWS_AHEAD 3

static Buffer notes[NOTES];

static Buffer *note_for(Relation heap, const ItemPointerData *tid) {
    return &notes[(RelationGetRelid(heap) * 40503U + ItemPointerGetBlockNumberNoCheck(tid)) %
                  NOTES];
}

/* The heap's own fetch does the same, and does nothing where it finds its page pinned already. */
void pin_heap_page(IndexScanDesc descriptor) {
    Relation heap = descriptor->heapRelation;
    IndexFetchHeapData *fetch = (IndexFetchHeapData *)descriptor->xs_heapfetch;
    BlockNumber block = ItemPointerGetBlockNumber(&descriptor->xs_heaptid);
    Buffer *note = note_for(heap, &descriptor->xs_heaptid);
    Buffer earlier;

    if (heap->rd_tableam != GetHeapamTableAmRoutine() || RelationUsesLocalBuffers(heap))
        return;
    earlier = fetch->xs_cbuf;
    if (BufferIsValid(earlier) && BufferGetBlockNumber(earlier) == block)
        return;
    fetch->xs_cbuf = *note = read_buffer_near(heap, block, *note);
    if (BufferIsValid(earlier))
        ReleaseBuffer(earlier);
    heap_page_prune_opt(heap, fetch->xs_cbuf);
}

static const ItemIdData *line_pointer(Buffer buffer, const ItemPointerData *tid) {
    OffsetNumber offset = Min(ItemPointerGetOffsetNumberNoCheck(tid), MaxHeapTuplesPerPage);

    return &((PageHeader)BufferGetPage(buffer))->pd_linp[offset - 1];
}

static pg_attribute_always_inline void prefetch_page(Relation heap, const ItemPointerData *tid) {
    Buffer buffer = *note_for(heap, tid);

    if (buffer != InvalidBuffer) {
        __builtin_prefetch(GetBufferDescriptor(buffer - 1), 1);
        __builtin_prefetch(BufferGetPage(buffer));
        __builtin_prefetch(line_pointer(buffer, tid));
    }
}

static pg_attribute_always_inline void prefetch_row(Relation heap, const ItemPointerData *tid) {
    Buffer buffer = *note_for(heap, tid);

    if (buffer != InvalidBuffer) {
        const char *row = BufferGetPage(buffer) + line_pointer(buffer, tid)->lp_off % BLCKSZ;

        __builtin_prefetch(row);
        __builtin_prefetch(row + 48);
    }
}

void prefetch_heap_rows(IndexScanDesc descriptor, const Matches *matches, int next) {
    Relation heap = descriptor->heapRelation;
    int pages_ahead = next == 0 ? 0 : PAGES_AT_ONCE / 2;

    if (next == 0 || (next + pages_ahead) % PAGES_AT_ONCE == 0)
        for (int i = next + pages_ahead;
             i < Min(next + pages_ahead + PAGES_AT_ONCE, matches->count); i++)
            prefetch_page(heap, &matches->tids[i]);
    for (int i = next == 0 ? 0 : next + ROWS_AHEAD; i <= next + ROWS_AHEAD && i < matches->count;
         i++)
        prefetch_row(heap, &matches->tids[i]);
}
