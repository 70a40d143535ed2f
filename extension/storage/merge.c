/*
 * merge.c: carrying out seals, and the merges that policy.c chooses.
 */
#include "storage/merge.h"

#include "access/tableam.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "core/common/host.h"
#include "core/common/random.h"
#include "storage/attempt.h"
#include "storage/columns/build.h"
#include "storage/columns/read.h"
#include "storage/disk.h"
#include "storage/policy.h"
#include "storage/rewrite.h"

/* Outside vacuum, a merge keeps to a ring if it would fill this share of shared_buffers. */
#define RING_SHARE 0.0625

/* Vacuum holds back if this share of the sampled rows is kept only for old snapshots. */
#define SAMPLED_ROWS 128
#define DELETED_SHARE (1.0 / 3)

#define ROWS_BETWEEN_CHECKS 1024

/* The rows of some parts on their way into new segments. */
typedef struct RowCopy {
    const View *view;
    const bool *segments; /* which to copy, or NULL for the tail */
    bool page_by_page;
    bool may_extend;
    Relation heap; /* set if a lossy format may read its rows again */
    uint32 width;  /* of the segment that it is reading */
    IndexBulkDeleteCallback is_dead;
    void *context;
    Rewrite *rewrite;
    uint32 dead;
} RowCopy;

static bool copy_row(void *context, const Part *part, ItemPointer tid, const void *entry) {
    rewrite_add(((RowCopy *)context)->rewrite, &(NewEntry){*tid, part->width, entry});
    return true;
}

static void copy_row_values(void *rewrite, const Part *part, ItemPointer tid, Bytes values) {
    rewrite_add_values(rewrite, part->width, tid, values);
}

/* Filter columns lose nothing, so they come from the segment wherever its entries come from. */
static void copy_values(const RowCopy *copy, const Part *part) {
    if (part->segment->info.columns > 0)
        part_visit_values(filter_columns_of(copy->view->index), part, maintenance_bytes() / 4,
                          copy_row_values, copy->rewrite);
}

static void add_reread_row(void *context, ItemPointer tid, const void *entry) {
    const RowCopy *copy = context;

    rewrite_add(copy->rewrite, &(NewEntry){*tid, copy->width, entry});
}

static bool is_lossy(const View *view, const Part *part) {
    return view->format->lossy != NULL && part->width != NULL_WIDTH;
}

static void copy_segment_rows(RowCopy *copy, const Part *part) {
    const View *view = copy->view;

    copy_values(copy, part);
    copy->width = part->width;
    if (is_lossy(view, part)) {
        if (copy->heap != NULL &&
            view->format->lossy->reread(part->segment, copy->heap, add_reread_row, copy))
            return;
        rewrite_note_losses(copy->rewrite);
    }
    part_visit_rows(view, part, true, copy_row, copy);
}

/* The largest of the chosen segments, if the merge may extend one. */
static const Part *find_base(const RowCopy *copy) {
    const Part *base = NULL;

    for (uint32 i = 0; i < copy->view->meta.segment_count && copy->may_extend; i++) {
        const Part *part = &copy->view->parts[i];

        if (copy->segments[i] && is_lossy(copy->view, part) &&
            (base == NULL || part->rows > base->rows))
            base = part;
    }
    return base;
}

static void copy_tail_rows(RowCopy *copy, const Part *part) {
    const TailRows *rows = part->tail;
    size_t bytes = entry_bytes(copy->view->format, part->width);

    for (uint32 row = 0; row < part->rows; row++) {
        NewEntry entry = {rows->tids[row], part->width, rows->entries + row * bytes};

        if (row % ROWS_BETWEEN_CHECKS == 0)
            host_check_interrupts();
        if (rows->values != NULL)
            entry.values = tail_values(rows, row);
        if (copy->is_dead != NULL && copy->is_dead(&entry.tid, copy->context))
            copy->dead++;
        else
            rewrite_add(copy->rewrite, &entry);
    }
}

static void copy_tail(void *argument) {
    RowCopy *copy = argument;
    const View *view = copy->view;

    for (int i = (int)view->meta.segment_count; i < view->part_count; i++)
        copy_tail_rows(copy, &view->parts[i]);
    rewrite_replace_tail(copy->rewrite, &view->meta.tail);
    rewrite_build(copy->rewrite);
}

static void copy_chosen(void *argument) {
    RowCopy *copy = argument;
    const View *view = copy->view;
    const Part *base = find_base(copy);

    for (uint32 i = 0; i < view->meta.segment_count; i++) {
        if (!copy->segments[i])
            continue;
        if (copy->page_by_page)
            rewrite_add_segment(copy->rewrite, view->parts[i].segment);
        else if (&view->parts[i] != base)
            copy_segment_rows(copy, &view->parts[i]);
        rewrite_replace_segment(copy->rewrite, view->parts[i].segment);
    }
    if (base != NULL && rewrite_extend(copy->rewrite, base->segment))
        copy_values(copy, base);
    else if (base != NULL)
        copy_segment_rows(copy, base);
    rewrite_build(copy->rewrite);
}

/* Returns false if the job gave up, and nothing is to be published. */
static bool write_segments(Maintenance *job, RowCopy *copy, FreeSpace *space, Pacer pacer) {
    void (*work)(void *) = copy->segments == NULL ? copy_tail : copy_chosen;

    copy->rewrite = rewrite_begin(job->index, NULL, job->format, space);
    if (!job->may_give_up) {
        work(copy);
    } else if (!attempt(work, copy, pacer)) {
        job->gave_up = true;
        return false;
    }
    return true;
}

/* It holds the tail lock, so vacuum must not sleep here. */
static void seal(Maintenance *job, RowCopy *copy) {
    Pacer pacer = job->pacer == pace_vacuum ? NULL : job->pacer;

    if (write_segments(job, copy, maintenance_space(job), pacer))
        rewrite_publish(copy->rewrite);
}

/* Returns false if the job gave up. */
static bool replace_segments(Maintenance *job, RowCopy *copy, FreeSpace *space) {
    const View *view = copy->view;
    BufferAccessStrategy ring = job->ring;
    bool is_written;

    if (!job->is_vacuum && meta_segment_pages(&view->meta, copy->segments) > NBuffers * RING_SHARE)
        ring = GetAccessStrategy(BAS_BULKWRITE);
    for (uint32 i = 0; i < view->meta.segment_count; i++)
        view->parts[i].segment->ring = ring;
    space_use_ring(space, ring);
    copy->may_extend = job->is_vacuum && !copy->page_by_page;
    copy->heap = job->may_read_table ? job->heap : NULL;

    maintenance_admit_inserts(job, view);
    is_written = write_segments(job, copy, space, job->pacer);
    maintenance_exclude_inserts(job);
    if (is_written)
        rewrite_publish(copy->rewrite);
    return is_written;
}

void copy_segments(Maintenance *job, const View *view, const bool *chosen, FreeSpace *space) {
    if (meta_segment_pages(&view->meta, chosen) * BLCKSZ <= disk_room(job, space, 0))
        replace_segments(job, &(RowCopy){view, chosen, .page_by_page = true}, space);
}

static MergeScope scope_of(const Maintenance *job, const Meta *meta) {
    return (MergeScope){meta, job->format, job->fence, PG_UINT64_MAX, job->value_bytes};
}

/* The spool holds whole entries, and a method's sorts about as much as its segment. */
static double temporary_ratio(const View *view, const Merge *merge) {
    double entries = (double)merge->rows * tail_row_bytes(view->format, merge->width);
    double bytes = (double)Max(merge->bytes, 1), columns = 0;

    for (uint32 i = 0; i < view->meta.segment_count; i++)
        if (merge->chosen[i])
            columns += column_sort_bytes(view->parts[i].segment);
    return (Max(entries, bytes) + columns) / bytes;
}

/* Tries the policy's merge, or a smaller one if vacuum has no room. Returns false if there is none.
 */
static bool merge_once(Maintenance *job, MergePolicy policy, const Meta *anchors) {
    const View *view = maintenance_view(job);
    MergeScope scope = scope_of(job, &view->meta);
    FreeSpace *space;
    Merge merge;

    scope.anchors = anchors;
    merge = policy(&scope);
    if (merge.segments == 0 || job->most_bytes == 0)
        return false;
    space = maintenance_space(job);
    if (job->is_vacuum) {
        uint64 room = disk_room(job, space, temporary_ratio(view, &merge));

        space_limit(space, room / BLCKSZ); /* a segment may be far larger than its inputs */
        scope.most_bytes = Min(job->most_bytes, room);
        job->gave_up |= merge.bytes > scope.most_bytes;
        merge = policy(&scope);
        if (merge.segments == 0)
            return false;
    }
    if (!replace_segments(job, &(RowCopy){view, merge.chosen}, space))
        job->most_bytes = merge.bytes / 2;
    return true;
}

/* Under a steady load merges would pay for ever, so the segments that inserts add anchor none. */
static void merge_all(Maintenance *job, MergePolicy policy) {
    Meta before, now;

    meta_read(job->index, &before);
    if (before.version < FORMAT_VERSION)
        meta_commit(meta_edit(job->index)); /* also an index with nothing to convert shows it */
    now = before;
    while (merge_once(job, policy, now.tail.start == before.tail.start ? NULL : &before))
        meta_read(job->index, &now);
}

/* If many seals were followed by cancelled merges, the metapage may be full, so we merge first. */
static uint32 seal_tail(Maintenance *job, IndexBulkDeleteCallback is_dead, void *context) {
    RowCopy copy = {maintenance_view(job), .is_dead = is_dead, .context = context};

    for (bool merged = true; merged && copy.view->part_count > MAX_SEGMENTS;) {
        merged = merge_once(job, policy_when_crowded, NULL);
        copy.view = maintenance_view(job);
    }
    if (copy.view->meta.tail.rows > 0 &&
        (copy.view->part_count <= MAX_SEGMENTS || !job->may_give_up))
        seal(job, &copy);
    return copy.dead;
}

static bool find_dead_row(void *context, const Part *part, ItemPointer tid, const void *entry) {
    RowCopy *search = context;

    search->dead += search->is_dead(tid, search->context);
    return search->dead == 0;
}

/* This seal cannot be given up, so where no row is dead it is left to the cleanup step. */
uint32 drop_dead_tail_rows(Maintenance *job, IndexBulkDeleteCallback is_dead, void *context) {
    const View *view = maintenance_view(job);
    RowCopy search = {.is_dead = is_dead, .context = context};

    for (int i = (int)view->meta.segment_count; i < view->part_count; i++)
        part_visit_rows(view, &view->parts[i], false, find_dead_row, &search);
    return search.dead > 0 ? seal_tail(job, is_dead, context) : 0;
}

static void merge_after_seal(Maintenance *job, uint64 added_id) {
    const View *view = maintenance_view(job);
    MergeScope scope = scope_of(job, &view->meta);
    Merge merge = {0};

    for (uint32 i = job->fence; i < view->meta.segment_count; i++)
        if (view->meta.segments[i].pages.id == added_id)
            merge = policy_after_seal(&scope, &view->meta.segments[i]);
    if (merge.segments > 0)
        replace_segments(job, &(RowCopy){view, merge.chosen}, maintenance_space(job));
}

/* Returns whether that left more large segments than before. */
static bool seal_and_merge(Maintenance *job, const View *view) {
    uint32 first_added = view->meta.segment_count;
    Meta meta = view->meta;
    MergeScope scope = scope_of(job, &meta);
    int large = count_large_segments(&scope);

    seal(job, &(RowCopy){view});
    meta_read(job->index, &meta);
    for (uint32 i = first_added; i < meta.segment_count && !job->gave_up; i++)
        merge_after_seal(job, meta.segments[i].pages.id);
    meta_read(job->index, &meta);
    return count_large_segments(&scope) > large;
}

/* What filter columns add to a row of the tail, on average. */
static uint32 mean_value_bytes(const View *view) {
    uint64 bytes = 0, rows = 0;

    for (int i = (int)view->meta.segment_count; i < view->part_count; i++) {
        const Part *part = &view->parts[i];

        rows += part->rows;
        if (part->tail->values != NULL)
            bytes += tail_values_start(part->tail, part->rows);
    }
    return (uint32)(bytes / Max(rows, 1));
}

void merge_after_insert(Relation index, Relation heap, const SegmentFormat *format) {
    Maintenance job;
    Meta meta;

    if (!maintenance_begin(&job, index, heap, format, false))
        return;
    meta_read(index, &meta);
    if (tail_is_full(&meta.tail, format)) {
        const View *view = maintenance_view(&job);

        job.value_bytes = mean_value_bytes(view);
        job.pacer = pacer_for_timeout();
        job.may_give_up = job.pacer != NULL;
        if (view->part_count > INSERT_SEGMENT_LIMIT || seal_and_merge(&job, view))
            merge_once(&job, policy_when_crowded, NULL);
    }
    maintenance_end(&job);
}

/* Whether many rows without a tombstone are deleted already, so that a later vacuum will drop them.
 */
static bool has_many_deleted_rows(const Maintenance *job, const View *view) {
    uint64 seed = 0;
    double all_rows = 0, rows_so_far = 0;
    int drawn = 0, sampled = 0, deleted = 0;

    for (uint32 i = 0; i < view->meta.segment_count; i++)
        all_rows += view->parts[i].rows;
    for (uint32 i = 0; i < view->meta.segment_count; i++) {
        rows_so_far += view->parts[i].rows;
        for (; drawn + 0.5 < SAMPLED_ROWS * rows_so_far / all_rows; drawn++) {
            SnapshotData committed_or_pending;
            ItemPointerData tid;

            part_tid_range(&view->parts[i], random_below(&seed, view->parts[i].rows), 1, &tid);
            if (!ItemPointerIsValid(&tid))
                continue;
            InitDirtySnapshot(committed_or_pending);
            sampled++;
            deleted += !table_index_fetch_tuple_check(job->heap, &tid, &committed_or_pending, NULL);
        }
    }
    return deleted > sampled * DELETED_SHARE;
}

/* Then each merge would copy rows that are about to go, or add a copy of the index to the file. */
static bool is_under_old_snapshot(Maintenance *job) {
    const View *view = maintenance_view(job);
    MergeScope scope = scope_of(job, &view->meta);
    uint64 pages = meta_segment_pages(&view->meta, NULL) + 2 * job->format->tail_bytes / BLCKSZ;

    return space_release_retired(job->index) > pages ||
           (policy_for_vacuum(&scope).segments > 0 && has_many_deleted_rows(job, view));
}

bool merge_after_vacuum(Maintenance *job) {
    bool holds_back;
    Meta meta;

    job->may_read_table = job->may_give_up = true;
    job->pacer = pace_vacuum;
    seal_tail(job, NULL, NULL);
    holds_back = is_under_old_snapshot(job);
    merge_all(job, holds_back ? policy_for_sparing_vacuum : policy_for_vacuum);

    /* Inserts stop sealing if the metapage fills up during a long merge. */
    meta_read(job->index, &meta);
    if (tail_is_full(&meta.tail, job->format))
        seal_tail(job, NULL, NULL);
    if (job->gave_up)
        ereport(WARNING, errcode(ERRCODE_DISK_FULL),
                errmsg("index \"%s\" lacks the disk space for some of its merges",
                       RelationGetRelationName(job->index)),
                errdetail("Its answers are right, but searches may be slower."),
                errhint("Free some space or raise temp_file_limit, then run VACUUM again."));
    return !holds_back;
}

void merge_everything(Maintenance *job) {
    job->may_read_table = true;
    seal_tail(job, NULL, NULL);
    merge_all(job, policy_for_compaction);
}
