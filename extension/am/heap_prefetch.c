/*
 * heap_prefetch.c: fetching a heap row misses the CPU's cache on the buffer's descriptor, the page
 * header, the line pointer and the row. These misses can overlap if we know the page's buffer, so
 * we note the buffers that earlier rows were in.
 *
 * Nothing here keeps a pin. A note that is stale or another page's wastes a prefetch.
 */
#include "am/heap_prefetch.h"

#include "access/htup_details.h"
#include "access/tableam.h"
#include "storage/buf_internals.h"

#define NOTES (1U << 18)
#define PAGES_AT_ONCE 16
#define ROWS_AHEAD 3
#define ROW_BYTES_AHEAD 96
#define KEY_BYTES_AHEAD 768

static Buffer notes[NOTES];

static Buffer *note_for(Relation heap, const ItemPointerData *tid) {
    return &notes[(RelationGetRelid(heap) * 40503U + ItemPointerGetBlockNumberNoCheck(tid)) %
                  NOTES];
}

void note_heap_buffer(Relation heap, const ItemPointerData *tid) {
    BlockNumber block = ItemPointerGetBlockNumber(tid);
    Buffer *note = note_for(heap, tid);

    if (*note != InvalidBuffer && GetBufferDescriptor(*note - 1)->tag.blockNum == block)
        return;
    if (heap->rd_tableam == GetHeapamTableAmRoutine() && !RelationUsesLocalBuffers(heap))
        *note = PrefetchBuffer(heap, MAIN_FORKNUM, block).recent_buffer;
}

void sample_heap_read(Relation heap, const ItemPointerData *tid) {
    if (heap->rd_tableam == GetHeapamTableAmRoutine())
        read_ahead_sample(heap, ItemPointerGetBlockNumber(tid));
}

void read_heap_ahead(Relation heap, const ItemPointerData *tids, int count) {
    ReadAhead ahead;

    if (count < 2 || heap->rd_tableam != GetHeapamTableAmRoutine())
        return;
    if (ItemPointerIsValid(tids))
        sample_heap_read(heap, tids);
    if (!read_ahead_begin(&ahead, heap, NULL))
        return;
    for (const ItemPointerData *tid = tids; tid < tids + count; tid++)
        if (ItemPointerIsValid(tid) &&
            !read_ahead_add(&ahead, ItemPointerGetBlockNumber(tid), NULL))
            break;
    read_ahead_finish(&ahead);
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

static pg_attribute_always_inline void prefetch_row(Relation heap, const ItemPointerData *tid,
                                                    int bytes) {
    Buffer buffer = *note_for(heap, tid);

    if (buffer != InvalidBuffer) {
        const char *row = BufferGetPage(buffer) + line_pointer(buffer, tid)->lp_off % BLCKSZ;

        bytes = Min(bytes, (int)line_pointer(buffer, tid)->lp_len);
        for (int at = 0; at < bytes; at += 48)
            __builtin_prefetch(row + at);
    }
}

void prefetch_heap_keys(Relation heap, const ItemPointerData *tids, int count) {
    for (int i = 0; i < count; i++)
        prefetch_page(heap, &tids[i]);
    for (int i = 0; i < count; i++)
        prefetch_row(heap, &tids[i], KEY_BYTES_AHEAD);
}

void prefetch_heap_rows(IndexScanDesc descriptor, const ItemPointerData *tids, int count,
                        int next) {
    Relation heap = descriptor->heapRelation;
    int pages_ahead = next == 0 ? 0 : PAGES_AT_ONCE / 2;

    if (next == 0 || (next + pages_ahead) % PAGES_AT_ONCE == 0)
        for (int i = next + pages_ahead; i < Min(next + pages_ahead + PAGES_AT_ONCE, count); i++)
            prefetch_page(heap, &tids[i]);
    for (int i = next == 0 ? 0 : next + ROWS_AHEAD; i <= next + ROWS_AHEAD && i < count; i++)
        prefetch_row(heap, &tids[i], ROW_BYTES_AHEAD);
}
