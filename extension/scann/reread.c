/*
 * reread.c: a segment's rows for a merge, read from the table in its order.
 *
 * Coding decoded rows again would add to their errors with each merge. A row that the table no
 * longer gives keeps its decoded form: an old snapshot, or a standby's, may still see it.
 */
#include "scann/scann.h"

#include "access/tableam.h"
#include "utils/snapmgr.h"

#include "am/heap_key.h"

#define ROWS_AT_ONCE 1024

typedef struct Rereading {
    const Segment *segment;
    Relation heap;
    const OperatorClass *operator_class;
    HeapKeys *keys;
    Buffer page;
    Entry *entry;
    bool is_fresh;
} Rereading;

static void make_fresh_entry(void *context, Datum key) {
    Rereading *reading = context;
    uint32 width;
    const void *entry = reading->operator_class->make_entry(reading->operator_class, key, &width);

    reading->is_fresh = width == reading->segment->info.width;
    if (reading->is_fresh)
        memcpy(reading->entry, entry, entry_size(padded_length(width)));
}

/* The fetch takes no ring, but a page that we have pinned already stays in ours. */
static void pin_through_ring(Rereading *reading, BlockNumber block) {
    if (reading->segment->ring == NULL || reading->heap->rd_tableam != GetHeapamTableAmRoutine() ||
        (reading->page != InvalidBuffer && BufferGetBlockNumber(reading->page) == block))
        return;
    if (reading->page != InvalidBuffer)
        ReleaseBuffer(reading->page);
    reading->page =
        ReadBufferExtended(reading->heap, MAIN_FORKNUM, block, RBM_NORMAL, reading->segment->ring);
}

static void read_entry(Rereading *reading, ItemPointerData tid, uint32 row) {
    SnapshotData snapshot;

    InitDirtySnapshot(snapshot);
    host_check_interrupts();
    pin_through_ring(reading, ItemPointerGetBlockNumber(&tid));
    reading->is_fresh = false;
    visit_heap_key(reading->keys, tid, &snapshot, make_fresh_entry, reading);
    if (!reading->is_fresh)
        scann_read_entries(reading->segment, row, 1, reading->entry);
}

bool scann_reread(const Segment *segment, Relation heap, EntryVisitor visit, void *context) {
    Contents contents = contents_of(segment);
    uint32 total = segment->info.rows;
    Rereading reading;

    if (contents.form == ROWS_ENTRIES)
        return false;
    reading = (Rereading){segment,
                          heap,
                          operator_class_of(segment->index),
                          heap_keys_create(heap, segment->index),
                          InvalidBuffer,
                          palloc(entry_size(padded_length(segment->info.width)))};
    for (uint32 first = 0; first < total; first += ROWS_AT_ONCE) {
        uint32 count = Min(total - first, ROWS_AT_ONCE), rows[ROWS_AT_ONCE];
        ItemPointerData tids[ROWS_AT_ONCE];

        tid_map_read(segment, contents.tid_map, first, count, tids, rows);
        segment_hide_dead(segment, rows, (int)count, tids);
        for (uint32 i = 0; i < count; i++)
            if (ItemPointerIsValid(&tids[i])) {
                read_entry(&reading, tids[i], rows[i]);
                visit(context, &tids[i], reading.entry);
            }
    }
    if (reading.page != InvalidBuffer)
        ReleaseBuffer(reading.page);
    return true;
}
