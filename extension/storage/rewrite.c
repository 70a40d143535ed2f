/*
 * rewrite.c: from entries to published segments, one segment for each width.
 */
#include "storage/rewrite.h"

#include "commands/progress.h"
#include "miscadmin.h"
#include "postmaster/autovacuum.h"
#include "utils/backend_progress.h"
#include "utils/memutils.h"

#include "core/common/host.h"
#include "storage/columns/build.h"

uint32 max_segment_rows = MAX_SEGMENT_ROWS;

typedef struct PendingSegment {
    uint32 width;
    Spool *entries;
    const Segment *base;
    ColumnBuild *columns; /* NULL until a row has values for filter columns */
} PendingSegment;

struct Rewrite {
    MemoryContext memory;
    Relation index;
    Relation building_on; /* the heap, in CREATE INDEX */
    const SegmentFormat *format;
    FreeSpace *space;
    List *pending;

    int built_count;
    SegmentInfo built[MAX_SEGMENTS];

    int replaced_count;
    uint64 replaced[MAX_SEGMENTS];
    TailInfo replaced_tail; /* with no rows if the tail stays */
    BlockNumber *unlinked;
    uint32 unlinked_count;
    bool has_losses;
    bool is_built;
};

size_t maintenance_bytes(void) {
    bool own_limit = MyBackendType == B_AUTOVAC_WORKER && autovacuum_work_mem != -1;

    return (size_t)(own_limit ? autovacuum_work_mem : maintenance_work_mem) * 1024;
}

void build_progress(const SegmentBuild *build, BuildPhase phase, int64 done, int64 total) {
    const int fields[] = {PROGRESS_CREATEIDX_SUBPHASE, PROGRESS_CREATEIDX_TUPLES_DONE,
                          PROGRESS_CREATEIDX_TUPLES_TOTAL};
    const int64 values[] = {phase, done, total};

    if (build->heap != NULL)
        pgstat_progress_update_multi_param(lengthof(fields), fields, values);
}

Rewrite *rewrite_begin(Relation index, Relation building_on, const SegmentFormat *format,
                       FreeSpace *space) {
    Rewrite *rewrite = palloc0(sizeof(Rewrite));

    rewrite->memory = CurrentMemoryContext;
    rewrite->index = index;
    rewrite->building_on = building_on;
    rewrite->format = format;
    rewrite->unlinked = palloc(sizeof(BlockNumber));
    rewrite->space = space;
    return rewrite;
}

static void check_segment_count(Relation index, int count) {
    if (count > MAX_SEGMENTS)
        ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
                errmsg("index \"%s\" cannot have more than %d segments",
                       RelationGetRelationName(index), MAX_SEGMENTS),
                errhint("End long transactions, then run VACUUM or REINDEX."));
}

static void build_tids_only(const SegmentBuild *build) {
    EntryBatch batch;

    for (uint32 number = 0; spool_read(build->entries, number, &batch); number++)
        segment_add_tids(build->writer, batch.tids, batch.count);
}

static size_t build_memory(const PendingSegment *pending) {
    size_t memory = maintenance_bytes();
    size_t for_columns = pending->columns != NULL ? memory / COLUMN_SHARE_OF_MEMORY : 0;

    return memory - Min(spool_memory(pending->entries), memory / 2) - for_columns;
}

static void build_segment(Rewrite *rewrite, PendingSegment *pending) {
    MemoryContext scratch =
        AllocSetContextCreate(rewrite->memory, "pgsieve segment build", ALLOCSET_DEFAULT_SIZES);
    MemoryContext method_memory =
        AllocSetContextCreate(scratch, "pgsieve method's build", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(scratch);
    SegmentInfo *built = &rewrite->built[rewrite->built_count];
    const Segment *base = pending->base;
    uint32 rows = spool_count(pending->entries) + (base ? base->info.rows - base->info.dead : 0);
    SegmentBuild build = {
        .index = rewrite->index,
        .heap = rewrite->building_on,
        .width = pending->width,
        .entries = pending->entries,
        .base = base,
        .rows = rows,
        .has_losses = rewrite->has_losses,
        .memory_bytes = build_memory(pending),
        .writer = segment_begin(rewrite->space, pending->width, rows),
    };

    check_segment_count(rewrite->index, rewrite->built_count + 1);
    if (pending->columns != NULL)
        column_build_watch(pending->columns, &build, rewrite->format->sketch);
    MemoryContextSwitchTo(method_memory);
    (pending->width == NULL_WIDTH ? build_tids_only : rewrite->format->build)(&build);
    MemoryContextSwitchTo(scratch);
    MemoryContextDelete(method_memory);
    spool_destroy(pending->entries);

    if (pending->columns != NULL) {
        column_build_write(pending->columns, &build, rewrite->format->sketch);
        column_build_end(pending->columns);
    }
    *built = segment_end(build.writer);
    built->layout = current_layout(rewrite->format, pending->width);
    built->columns = pending->columns != NULL ? (uint16)filter_column_count(rewrite->index) : 0;
    rewrite->built_count++;

    MemoryContextSwitchTo(outer);
    MemoryContextDelete(scratch);
}

static PendingSegment *pending_of_width(Rewrite *rewrite, uint32 width) {
    MemoryContext outer;
    PendingSegment *pending;
    ListCell *cell;

    foreach (cell, rewrite->pending)
        if (((PendingSegment *)lfirst(cell))->width == width)
            return lfirst(cell);

    outer = MemoryContextSwitchTo(rewrite->memory);
    pending = palloc0(sizeof(PendingSegment));
    pending->width = width;
    pending->entries = spool_create(entry_bytes(rewrite->format, width),
                                    maintenance_bytes() / (width == NULL_WIDTH ? 16 : 2));
    rewrite->pending = lappend(rewrite->pending, pending);
    MemoryContextSwitchTo(outer);
    return pending;
}

void rewrite_add_values(Rewrite *rewrite, uint32 width, ItemPointer tid, Bytes values) {
    PendingSegment *pending = pending_of_width(rewrite, width);
    MemoryContext outer = MemoryContextSwitchTo(rewrite->memory);

    if (pending->columns == NULL)
        pending->columns = column_build_begin(
            rewrite->index, listed_entry_bytes(rewrite->format, width), maintenance_bytes());
    column_build_add(pending->columns, tid, values);
    MemoryContextSwitchTo(outer);
}

void rewrite_add(Rewrite *rewrite, const NewEntry *entry) {
    PendingSegment *pending = pending_of_width(rewrite, entry->width);

    if (entry->values.size > 0)
        rewrite_add_values(rewrite, entry->width, (ItemPointer)&entry->tid, entry->values);
    if (pending->columns != NULL)
        column_build_add_entry(pending->columns, &entry->tid, entry->bytes);
    spool_add(pending->entries, &entry->tid, entry->bytes);
    if (spool_count(pending->entries) == max_segment_rows) {
        build_segment(rewrite, pending);
        rewrite->pending = list_delete_ptr(rewrite->pending, pending);
    }
}

void rewrite_note_losses(Rewrite *rewrite) {
    rewrite->has_losses = true;
}

bool rewrite_extend(Rewrite *rewrite, const Segment *segment) {
    PendingSegment *pending = pending_of_width(rewrite, segment->info.width);

    if (rewrite->format->lossy->can_extend(segment, pending->entries, build_memory(pending)))
        pending->base = segment;
    else if (spool_count(pending->entries) == 0)
        rewrite->pending = list_delete_ptr(rewrite->pending, pending);
    return pending->base != NULL;
}

void rewrite_add_segment(Rewrite *rewrite, const Segment *segment) {
    check_segment_count(rewrite->index, rewrite->built_count + 1);
    rewrite->built[rewrite->built_count++] = segment_duplicate(segment, rewrite->space);
}

/* Takes over `blocks`. */
static void unlink_blocks(Rewrite *rewrite, BlockNumber *blocks, uint32 count) {
    size_t total = (size_t)rewrite->unlinked_count + count;

    rewrite->unlinked = host_realloc(rewrite->unlinked, total * sizeof(BlockNumber));
    memcpy(rewrite->unlinked + rewrite->unlinked_count, blocks, count * sizeof(BlockNumber));
    rewrite->unlinked_count += count;
    pfree(blocks);
}

void rewrite_replace_segment(Rewrite *rewrite, const Segment *segment) {
    uint32 count;
    BlockNumber *blocks = block_list_read(rewrite->index, &segment->info.pages, &count);

    rewrite->replaced[rewrite->replaced_count++] = segment->info.pages.id;
    unlink_blocks(rewrite, blocks, count);
}

void rewrite_replace_tail(Rewrite *rewrite, const TailInfo *tail) {
    uint32 count;
    BlockNumber *blocks = tail_blocks(rewrite->index, tail, tail->end / PAYLOAD_BYTES, &count);

    rewrite->replaced_tail = *tail;
    unlink_blocks(rewrite, blocks, count);
}

static bool is_replaced(const Rewrite *rewrite, const SegmentInfo *segment) {
    for (int i = 0; i < rewrite->replaced_count; i++)
        if (rewrite->replaced[i] == segment->pages.id)
            return true;
    return false;
}

/* The new segments take the place of the first that they replace, so old rows stay in front. */
static void swap_segments(const Rewrite *rewrite, Meta *meta) {
    SegmentInfo *segments = meta->segments;
    uint32 kept = 0;
    uint32 place = meta->segment_count;

    for (uint32 i = 0; i < meta->segment_count; i++) {
        if (is_replaced(rewrite, &segments[i]))
            place = Min(place, i);
        else
            segments[kept++] = segments[i];
    }
    check_segment_count(rewrite->index, (int)kept + rewrite->built_count);
    memmove(segments + place + rewrite->built_count, segments + place,
            (kept - place) * sizeof(SegmentInfo));
    memcpy(segments + place, rewrite->built, rewrite->built_count * sizeof(SegmentInfo));
    meta->segment_count = kept + rewrite->built_count;
}

void rewrite_build(Rewrite *rewrite) {
    ListCell *cell;

    foreach (cell, rewrite->pending)
        build_segment(rewrite, lfirst(cell));
    rewrite->pending = NIL;
    space_reserve_retirement(rewrite->space, rewrite->unlinked_count);
    rewrite->is_built = true;
}

void rewrite_publish(Rewrite *rewrite) {
    const TailInfo *sealed = &rewrite->replaced_tail;
    BlockList retirement;
    MetaEdit edit;

    if (!rewrite->is_built)
        rewrite_build(rewrite);
    retirement =
        space_prepare_retirement(rewrite->space, rewrite->unlinked, rewrite->unlinked_count);

    edit = meta_edit(rewrite->index);
    swap_segments(rewrite, edit.meta);
    if (sealed->rows > 0) {
        edit.meta->tail.start = sealed->end;
        edit.meta->tail.start_block = sealed->end_block;
        edit.meta->tail.rows -= sealed->rows;
    }
    space_retire(rewrite->space, edit.meta, retirement);
    meta_commit(edit);
}
