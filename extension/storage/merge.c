/*
 * merge.c: the policies for sealing and merging.
 *
 * Inserts merge equal-sized segments, which rewrites a row once for each eightfold growth. Vacuum
 * merges harder, until the largest segment holds nearly everything.
 */
#include "storage/merge.h"

#include <math.h>

#include "storage/locks.h"
#include "storage/rewrite.h"

#define FAN_IN 8

/* Inserts leave segments above this level to vacuum, unless the metapage is filling up. */
#define HIGHEST_INSERT_LEVEL 1
#define CROWDED_SEGMENTS 64

/* Inserts stop sealing here, so that they never fail for want of room. */
#define INSERT_SEGMENT_LIMIT (MAX_SEGMENTS - 32)

/* While a merge runs, inserts seal the tail once it is this many times its usual length. */
#define OVERFLOWING_TAILS 64
#define SEGMENTS_TO_DOUBLE_THAT 32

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

static Rewrite *begin_rewrite(const Maintenance *work) {
    space_release_retired(work->index, work->heap);
    return rewrite_begin(work->index, NULL, work->format, space_survey(work->index));
}

static void seal(const View *view, Copying copying) {
    for (int i = (int)view->meta.segment_count; i < view->part_count; i++)
        part_visit_rows(view, &view->parts[i], true, copy_row, &copying);
    rewrite_replace_tail(copying.rewrite, &view->meta.tail);
    rewrite_publish(copying.rewrite);
}

static uint32 live_rows(const SegmentInfo *segment) {
    return segment->rows - segment->dead;
}

/* Whether the merge that `leader` starts should take in `other`, which has the same width. */
typedef bool (*JoinsMerge)(const View *view, const SegmentInfo *leader, const SegmentInfo *other);

/* Whether such a merge is worth doing. */
typedef bool (*MergePays)(const View *view, const SegmentInfo *leader, int segments, uint64 rows);

static void merge_segments(Maintenance *work, const View *view, const bool *chosen) {
    Copying copying = {.rewrite = begin_rewrite(work)};

    unlock_index_part(work->index, TAIL_LOCK);
    for (uint32 i = 0; i < view->meta.segment_count; i++)
        if (chosen[i]) {
            part_visit_rows(view, &view->parts[i], true, copy_row, &copying);
            rewrite_replace_segment(copying.rewrite, view->parts[i].segment);
        }
    rewrite_build(copying.rewrite);
    lock_index_part(work->index, TAIL_LOCK, true);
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

/* Stops if inserts seal meanwhile: under a steady load, more merges would pay for ever. */
static void merge_all_that_pay(Maintenance *work, JoinsMerge joins, MergePays pays) {
    Meta before, after;

    meta_read(work->index, &before);
    while (merge_once(work, joins, pays)) {
        meta_read(work->index, &after);
        if (after.tail.start != before.tail.start)
            break;
    }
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

/*
 * Merges that were cancelled after their seal may have left the metapage no room for another. No
 * insert seals beside a merge of so crowded an index, so no dead row escapes `is_dead`.
 */
void seal_tail(Maintenance *work, IndexBulkDeleteCallback is_dead, void *context) {
    const View *view = maintenance_view(work);

    for (bool merged = true; merged && view->part_count > MAX_SEGMENTS;) {
        merged = merge_once(work, is_no_larger, is_worn_or_rivalled);
        view = maintenance_view(work);
    }
    if (view->meta.tail.rows > 0)
        seal(view, (Copying){begin_rewrite(work), is_dead, context});
}

static bool tail_overflows(const Meta *meta, const SegmentFormat *format) {
    uint64 tails = OVERFLOWING_TAILS << meta->segment_count / SEGMENTS_TO_DOUBLE_THAT;

    return meta->tail.end - meta->tail.start >= tails * format->tail_bytes;
}

/* Every backend that searches keeps a copy of the tail, so it must not wait for a long merge. */
static void seal_beside_merge(Relation index, Relation heap, const SegmentFormat *format) {
    Maintenance work;
    const View *view;
    Meta meta;

    meta_read(index, &meta);
    if (!tail_overflows(&meta, format) || meta.segment_count >= INSERT_SEGMENT_LIMIT ||
        !tail_work_begin(&work, index, heap, format, false))
        return;
    view = maintenance_view(&work);
    if (tail_overflows(&view->meta, format) && view->part_count <= INSERT_SEGMENT_LIMIT)
        seal(view, (Copying){rewrite_begin(index, NULL, format, space_past_end(index))});
    tail_work_end(&work);
}

void merge_after_insert(Relation index, Relation heap, const SegmentFormat *format) {
    Maintenance work;
    const View *view;

    if (!maintenance_begin(&work, index, heap, format, false)) {
        seal_beside_merge(index, heap, format);
        return;
    }
    view = maintenance_view(&work);
    if (tail_is_full(&view->meta.tail, format)) {
        if (view->part_count <= INSERT_SEGMENT_LIMIT)
            seal_tail(&work, NULL, NULL);
        merge_all_that_pay(&work, on_same_level, fills_level);
    }
    maintenance_end(&work);
}

void merge_after_vacuum(Maintenance *work) {
    seal_tail(work, NULL, NULL);
    merge_all_that_pay(work, is_no_larger, is_worn_or_rivalled);
}

static bool changes_anything(const View *view, const SegmentInfo *leader, int segments,
                             uint64 rows) {
    return segments > 1 || leader->dead > 0;
}

void merge_everything(Maintenance *work) {
    seal_tail(work, NULL, NULL);
    merge_all_that_pay(work, is_no_larger, changes_anything);
}
