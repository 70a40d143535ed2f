/*
 * reread.c: a segment's rows for a merge, read from the table in its order.
 *
 * Coding decoded rows again would add to their errors with each merge. A row that the table no
 * longer gives keeps its decoded form: an old snapshot, or a standby's, may still see it. So does
 * a batch that fails to be read, since vacuum must finish whatever an index's expression does.
 */
#include "scann/scann.h"

#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "am/heap_key.h"
#include "storage/subtransaction.h"

#define MOST_BATCH_ROWS 1024
#define MOST_BATCH_BYTES ((size_t)256 * 1024)

typedef struct Batch {
    const Segment *segment;
    Relation heap;
    const OperatorClass *operator_class;
    uint32 length;
    uint32 count;
    uint32 current;
    Entry *entries;
    ItemPointerData tids[MOST_BATCH_ROWS]; /* invalid if the row has a tombstone */
    uint32 rows[MOST_BATCH_ROWS];
    bool is_fresh[MOST_BATCH_ROWS];
} Batch;

static void make_fresh_entry(void *context, Datum key) {
    Batch *batch = context;
    uint32 width;
    const void *entry = batch->operator_class->make_entry(batch->operator_class, key, &width);

    if (width != batch->segment->info.width)
        return;
    memcpy(entry_at(batch->entries, batch->length, batch->current), entry,
           entry_size(batch->length));
    batch->is_fresh[batch->current] = true;
}

static void read_from_table(void *argument) {
    Batch *batch = argument;
    HeapKeys *keys = heap_keys_create(batch->heap, batch->segment->index);
    SnapshotData snapshot;

    InitDirtySnapshot(snapshot);
    heap_keys_use_ring(keys, batch->segment->ring);
    for (batch->current = 0; batch->current < batch->count; batch->current++) {
        host_check_interrupts();
        if (ItemPointerIsValid(&batch->tids[batch->current]))
            visit_heap_key(keys, batch->tids[batch->current], &snapshot, make_fresh_entry, batch);
    }
}

/* Returns whether it met an error, which is reported unless `is_quiet`. */
static bool read_batch(Batch *batch, bool is_quiet) {
    MemoryContext scratch =
        AllocSetContextCreate(CurrentMemoryContext, "scann rereading", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(scratch);
    const ErrorData *error;

    memset(batch->is_fresh, 0, sizeof(batch->is_fresh));
    error = catch_error(read_from_table, batch, depends_on_input);
    if (error != NULL && !is_quiet)
        ereport(WARNING, errcode(error->sqlerrcode),
                errmsg("could not read some keys of index \"%s\" from its table: %s",
                       RelationGetRelationName(batch->segment->index), error->message),
                errdetail("The index keeps those rows less precisely, so searches may be slower."));
    MemoryContextSwitchTo(outer);
    MemoryContextDelete(scratch);
    return error != NULL;
}

bool scann_reread(const Segment *segment, Relation heap, EntryVisitor visit, void *context) {
    uint32 total = segment->info.rows, length = padded_length(segment->info.width);
    uint32 most = Min(MOST_BATCH_BYTES / entry_size(length), MOST_BATCH_ROWS);
    bool has_failed = false;
    Batch batch = {segment, heap, operator_class_of(segment->index), length};

    if (!can_catch_errors() && segment->index->rd_index->indkey.values[0] == InvalidAttrNumber)
        return false;
    batch.entries = palloc(most * entry_size(length));
    for (uint32 first = 0; first < total; first += batch.count) {
        batch.count = Min(total - first, most);
        tid_map_read(segment, contents_of(segment).tid_map, first, batch.count, batch.tids,
                     batch.rows);
        segment_hide_dead(segment, batch.rows, (int)batch.count, batch.tids);
        has_failed |= read_batch(&batch, has_failed);
        for (uint32 i = 0; i < batch.count; i++) {
            Entry *entry = entry_at(batch.entries, length, i);

            if (!ItemPointerIsValid(&batch.tids[i]))
                continue;
            if (!batch.is_fresh[i]) {
                host_check_interrupts();
                scann_read_entries(segment, batch.rows[i], 1, entry);
            }
            visit(context, &batch.tids[i], entry);
        }
    }
    pfree(batch.entries);
    return true;
}
