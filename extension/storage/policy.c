/*
 * policy.c: choosing merges from the metapage's counts.
 *
 * Inserts merge segments of like size, and only small ones, so that none of them stalls. Vacuum
 * merges harder, until the largest segment holds nearly everything.
 */
#include "storage/policy.h"

#include "core/common/host.h"
#include "storage/rewrite.h"

#define FAN_IN 4

/*
 * Sizes, in full tails. Four sealed tails make a medium segment, and four of those a large one. The
 * bounds between these lie halfway, since a tail is not sealed the moment that it is full.
 */
#define MEDIUM_TAILS 2
#define LARGE_TAILS 8
#define MOST_INSERT_TAILS 20

/* Of the metapage's places beyond the fence. The rest is for the inserts beside a long merge. */
#define CROWDED_SHARE (2.0 / 3)

#define MOST_SPARED_SEGMENTS 32

/* Vacuum rewrites a segment once this share of it is dead, or smaller ones add this share to it. */
#define DEAD_SHARE 0.25
#define GROWTH_SHARE 0.125

typedef struct Candidates {
    int count;
    const SegmentInfo *segments[MAX_SEGMENTS];
} Candidates;

static uint32 live_rows(const SegmentInfo *segment) {
    return segment->rows - segment->dead;
}

static uint64 live_bytes(const SegmentInfo *segment) {
    return (uint64)((double)segment->pages.count * BLCKSZ * live_rows(segment) / segment->rows);
}

static uint64 rows_in_tails(const MergeScope *scope, uint32 width, int tails) {
    uint64 row_bytes = (uint64)tail_row_bytes(scope->format, width) + scope->value_bytes;

    return tails * DIVIDE_UP(scope->format->tail_bytes, row_bytes);
}

static int compare_sizes(const void *a, const void *b) {
    uint32 first = live_rows(*(const SegmentInfo *const *)a);
    uint32 second = live_rows(*(const SegmentInfo *const *)b);

    return (first > second) - (first < second);
}

/* The anchor, and then the others of its width that have from `least` to `most` rows, ascending. */
static Candidates list_candidates(const MergeScope *scope, const SegmentInfo *anchor, uint64 least,
                                  uint64 most) {
    Candidates list = {1, {anchor}};

    for (uint32 i = scope->fence; i < scope->meta->segment_count; i++) {
        const SegmentInfo *other = &scope->meta->segments[i];

        if (other->pages.id != anchor->pages.id && other->width == anchor->width &&
            live_rows(other) >= least && live_rows(other) <= most)
            list.segments[list.count++] = other;
    }
    qsort(list.segments + 1, list.count - 1, sizeof(SegmentInfo *), compare_sizes);
    return list;
}

/* Takes the candidates in order while they fit. The first `regardless` may exceed `most_rows`. */
static Merge gather(const MergeScope *scope, const Candidates *list, int regardless,
                    uint64 most_rows) {
    Merge merge = {.width = list->segments[0]->width};

    for (int i = 0; i < list->count; i++) {
        const SegmentInfo *segment = list->segments[i];
        uint64 rows = merge.rows + live_rows(segment), bytes = merge.bytes + live_bytes(segment);

        if (rows > max_segment_rows || bytes > scope->most_bytes ||
            (rows > most_rows && i >= regardless))
            break;
        merge.chosen[segment - scope->meta->segments] = true;
        merge.segments++;
        merge.rows = rows;
        merge.bytes = bytes;
    }
    return merge;
}

/*
 * Works like the carry of a counter. Only a multiple of FAN_IN calls for a merge, so one that
 * failed is next tried FAN_IN segments later, by whichever backend seals then.
 */
Merge policy_after_seal(const MergeScope *scope, const SegmentInfo *added) {
    uint64 medium = rows_in_tails(scope, added->width, MEDIUM_TAILS);
    uint64 large = rows_in_tails(scope, added->width, LARGE_TAILS);
    Candidates small = list_candidates(scope, added, 0, medium - 1);
    Candidates below_large = list_candidates(scope, added, 0, large - 1);
    bool fills_medium = (below_large.count - small.count + 1) % FAN_IN == 0;
    const Candidates *list = NULL;
    Merge merge;

    if (live_rows(added) >= medium)
        list = live_rows(added) < large && fills_medium ? &below_large : NULL;
    else if (small.count % FAN_IN == 0)
        list = small.count == FAN_IN && fills_medium ? &below_large : &small;
    if (list == NULL)
        return (Merge){0};
    merge = gather(scope, list, 0, rows_in_tails(scope, added->width, MOST_INSERT_TAILS));
    return merge.segments > 1 ? merge : (Merge){0};
}

int count_large_segments(const MergeScope *scope) {
    int count = 0;

    for (uint32 i = scope->fence; i < scope->meta->segment_count; i++) {
        const SegmentInfo *segment = &scope->meta->segments[i];

        count += live_rows(segment) >= rows_in_tails(scope, segment->width, LARGE_TAILS);
    }
    return count;
}

static bool may_anchor(const MergeScope *scope, const SegmentInfo *segment) {
    return scope->anchors == NULL || meta_leads_to(scope->anchors, segment->pages.id, 0);
}

/*
 * The smallest FAN_IN segments of like size. Among many segments that is a small share of the rows,
 * and it rewrites a row only each time that its segment has grown severalfold.
 */
static Merge least_of_like_size(const MergeScope *scope) {
    Merge best = {0};
    uint32 best_anchor = PG_UINT32_MAX;

    for (uint32 i = scope->fence; i < scope->meta->segment_count; i++) {
        const SegmentInfo *anchor = &scope->meta->segments[i];
        uint32 rows = live_rows(anchor);
        uint64 most = Max((uint64)rows * FAN_IN * 3 / 4, rows_in_tails(scope, anchor->width, 1));
        Candidates list = list_candidates(scope, anchor, rows, most);
        Merge merge =
            gather(scope, &list, FAN_IN, rows_in_tails(scope, anchor->width, MOST_INSERT_TAILS));

        if (list.count >= FAN_IN && merge.segments > 1 && rows < best_anchor &&
            may_anchor(scope, anchor)) {
            best = merge;
            best_anchor = rows;
        }
    }
    return best;
}

Merge policy_when_crowded(const MergeScope *scope) {
    double places = (double)INSERT_SEGMENT_LIMIT - scope->fence;

    if (scope->meta->segment_count - scope->fence < places * CROWDED_SHARE)
        return (Merge){0};
    return least_of_like_size(scope);
}

typedef bool (*MergePays)(const SegmentInfo *anchor, const Merge *merge);

/* Tries each segment with all that are no larger. Replacing an outdated one always pays. */
static Merge largest_that_pays(const MergeScope *scope, MergePays pays) {
    Merge best = {0};

    for (uint32 i = scope->fence; i < scope->meta->segment_count; i++) {
        const SegmentInfo *anchor = &scope->meta->segments[i];
        Candidates list = list_candidates(scope, anchor, 0, live_rows(anchor));
        Merge merge = gather(scope, &list, 0, PG_UINT64_MAX);

        if (merge.segments > 0 && (best.segments == 0 || merge.rows > best.rows) &&
            may_anchor(scope, anchor) &&
            (pays(anchor, &merge) || is_outdated(scope->format, anchor)))
            best = merge;
    }
    return best;
}

static bool drops_many_rows(const SegmentInfo *anchor, const Merge *merge) {
    return anchor->dead > anchor->rows * DEAD_SHARE;
}

static bool drops_or_adds_many_rows(const SegmentInfo *anchor, const Merge *merge) {
    return drops_many_rows(anchor, merge) ||
           (double)merge->rows > live_rows(anchor) * (1 + GROWTH_SHARE);
}

static bool changes_anything(const SegmentInfo *anchor, const Merge *merge) {
    return merge->segments > 1 || anchor->dead > 0;
}

Merge policy_for_vacuum(const MergeScope *scope) {
    return largest_that_pays(scope, drops_or_adds_many_rows);
}

Merge policy_for_sparing_vacuum(const MergeScope *scope) {
    Merge merge = largest_that_pays(scope, drops_many_rows);

    if (merge.segments == 0 && scope->meta->segment_count > MOST_SPARED_SEGMENTS)
        return least_of_like_size(scope);
    return merge;
}

Merge policy_for_compaction(const MergeScope *scope) {
    return largest_that_pays(scope, changes_anything);
}
