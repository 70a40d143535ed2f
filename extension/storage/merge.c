/*
 * merge.c: the policies for sealing and merging.
 *
 * Inserts merge equal-sized segments, which rewrites a row once for each eightfold growth. Vacuum
 * merges harder, until the largest segment holds nearly everything.
 */
#include "storage/merge.h"

#include <math.h>

#include "storage/lmgr.h"
#include "utils/memutils.h"

#include "storage/rewrite.h"

#define FAN_IN 8

/* Inserts leave segments above this level to vacuum, unless the metapage is filling up. */
#define HIGHEST_INSERT_LEVEL 1
#define CROWDED_SEGMENTS 64

/* Inserts stop sealing here, so that they never fail for want of room. */
#define INSERT_SEGMENT_LIMIT (MAX_SEGMENTS - 32)

bool maintenance_begin(Maintenance *work, Relation index, Relation heap,
                       const SegmentFormat *format, bool wait) {
    if (wait)
        LockPage(index, META_BLOCK, ExclusiveLock);
    else if (!ConditionalLockPage(index, META_BLOCK, ExclusiveLock))
        return false;

    *work = (Maintenance){index, heap, format, CurrentMemoryContext};
    work->scratch =
        AllocSetContextCreate(work->outer, "pgsieve maintenance", ALLOCSET_DEFAULT_SIZES);
    MemoryContextSwitchTo(work->scratch);
    return true;
}

void maintenance_end(Maintenance *work) {
    MemoryContextSwitchTo(work->outer);
    MemoryContextDelete(work->scratch);
    UnlockPage(work->index, META_BLOCK, ExclusiveLock);
}

View *maintenance_view(Maintenance *work) {
    MemoryContextReset(work->scratch);
    return view_open(work->index, work->format);
}

typedef struct Copying {
    Rewrite *rewrite;
    IndexBulkDeleteCallback is_dead;
    void *context;
} Copying;

static bool copy_row(void *context, const Part *part, ItemPointer tid, const void *entry) {
    const Copying *copying = context;

    if (copying->is_dead == NULL || !copying->is_dead(tid, copying->context))
        rewrite_add(copying->rewrite, &(NewEntry){*tid, part->width, entry});
    return true;
}

static uint32 live_rows(const SegmentInfo *segment) {
    return segment->rows - segment->dead;
}

/* Whether the merge that `leader` starts should take in `other`, which has the same width. */
typedef bool (*JoinsMerge)(const View *view, const SegmentInfo *leader, const SegmentInfo *other);

/* Whether such a merge is worth doing. */
typedef bool (*MergePays)(const View *view, const SegmentInfo *leader, int segments, uint64 rows);

static void merge_segments(Maintenance *work, const View *view, const bool *chosen) {
    Copying copying = {.rewrite = rewrite_begin(work->index, work->heap, work->format, false)};

    for (uint32 i = 0; i < view->meta.segment_count; i++)
        if (chosen[i]) {
            part_visit_rows(view, &view->parts[i], true, copy_row, &copying);
            rewrite_replace_segment(copying.rewrite, view->parts[i].segment);
        }
    rewrite_publish(copying.rewrite);
}

/* Does the largest merge that pays, if there is one. */
static bool merge_once(Maintenance *work, JoinsMerge joins, MergePays pays) {
    const View *view = maintenance_view(work);
    const SegmentInfo *segments = view->meta.segments;
    bool best[MAX_SEGMENTS];
    int64 best_rows = -1;

    for (uint32 leader = 0; leader < view->meta.segment_count; leader++) {
        bool chosen[MAX_SEGMENTS] = {0};
        int count = 0;
        int64 rows = 0;

        for (uint32 i = 0; i < view->meta.segment_count; i++) {
            chosen[i] = segments[i].width == segments[leader].width &&
                        joins(view, &segments[leader], &segments[i]);
            count += chosen[i];
            rows += chosen[i] ? live_rows(&segments[i]) : 0;
        }
        if (rows > best_rows && rows <= MAX_SEGMENT_ROWS &&
            pays(view, &segments[leader], count, rows)) {
            memcpy(best, chosen, sizeof(best));
            best_rows = rows;
        }
    }
    if (best_rows >= 0)
        merge_segments(work, view, best);
    return best_rows >= 0;
}

/* 0 for a sealed tail, and one more for each FAN_IN-fold growth. */
static int level_of(const View *view, const SegmentInfo *segment) {
    double bytes = (double)live_rows(segment) * (entry_bytes(view->format, segment->width) + 8);

    return (int)(log(Max(2 * bytes / view->format->tail_bytes, 1)) / log(FAN_IN));
}

static bool on_same_level(const View *view, const SegmentInfo *leader, const SegmentInfo *other) {
    return level_of(view, leader) == level_of(view, other);
}

static bool fills_level(const View *view, const SegmentInfo *leader, int segments, uint64 rows) {
    return segments >= FAN_IN && (level_of(view, leader) <= HIGHEST_INSERT_LEVEL ||
                                  view->meta.segment_count >= CROWDED_SEGMENTS);
}

static bool is_no_larger(const View *view, const SegmentInfo *leader, const SegmentInfo *other) {
    return live_rows(other) <= live_rows(leader);
}

static bool is_worn_or_rivalled(const View *view, const SegmentInfo *leader, int segments,
                                uint64 rows) {
    return leader->dead > leader->rows / 4 ||
           (rows - live_rows(leader)) * FAN_IN > live_rows(leader);
}

/* Merges that were cancelled after their seal may have left the metapage no room for another. */
void seal_tail(Maintenance *work, IndexBulkDeleteCallback is_dead, void *context) {
    Copying copying = {NULL, is_dead, context};
    View *view;

    while (maintenance_view(work)->part_count > MAX_SEGMENTS &&
           merge_once(work, is_no_larger, is_worn_or_rivalled))
        continue;
    view = maintenance_view(work);
    if (view->meta.tail.rows == 0)
        return;
    copying.rewrite = rewrite_begin(work->index, work->heap, work->format, false);
    for (int i = (int)view->meta.segment_count; i < view->part_count; i++)
        part_visit_rows(view, &view->parts[i], true, copy_row, &copying);
    rewrite_replace_tail(copying.rewrite, &view->meta.tail);
    rewrite_publish(copying.rewrite);
}

void merge_after_insert(Relation index, Relation heap, const SegmentFormat *format) {
    Maintenance work;
    const View *view;

    if (!maintenance_begin(&work, index, heap, format, false))
        return;
    view = maintenance_view(&work);
    if (tail_is_full(&view->meta.tail, format)) {
        if (view->part_count <= INSERT_SEGMENT_LIMIT)
            seal_tail(&work, NULL, NULL);
        while (merge_once(&work, on_same_level, fills_level))
            continue;
    }
    maintenance_end(&work);
}

void merge_after_vacuum(Maintenance *work) {
    seal_tail(work, NULL, NULL);
    while (merge_once(work, is_no_larger, is_worn_or_rivalled))
        continue;
}

static bool changes_anything(const View *view, const SegmentInfo *leader, int segments,
                             uint64 rows) {
    return segments > 1 || leader->dead > 0;
}

void merge_everything(Maintenance *work) {
    seal_tail(work, NULL, NULL);
    while (merge_once(work, is_no_larger, changes_anything))
        continue;
}
