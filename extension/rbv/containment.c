/*
 * containment.c: filtering a zone range for each group of points, and refining the candidates.
 *
 * All points are tried on one range before the next, so a bitmap of that range is enough to return
 * each row only once.
 */
#include "rbv/containment.h"

#include "miscadmin.h"

#include "rbv/filter.h"

/* A group is refined whole, and not halved, at up to this many candidates for each point. */
#define FEW_FOR_SCATTERED 3
#define FEW_FOR_COMPACT 8
#define FEW_AFTER_CELLS 32

/* Testing a match against the row filter costs as much as starting from this many of its rows. */
#define ROWS_FOR_A_TEST 64

/* The cell filter is repeated further down a tree once the spread has shrunk to this share. */
#define MUCH_TIGHTER 0.6F

struct Containment {
    const SearchScope *scope;
    PointGroup *roots;
    uint32 root_count;
    uint32 point_count;

    RangeMatches found;
    uint32 found_capacity;
    uint32 first_row; /* of the range, and of is_found */
    ZoneBits is_found[MAX_STRIPE_ZONES];
    const SphereVisitor *on_match;
};

Containment *containment_open(const SearchScope *scope) {
    Containment *search = palloc0(sizeof(Containment));

    search->scope = scope;
    search->found_capacity = MAX_MATCHES;
    search->found.rows = palloc(search->found_capacity * sizeof(uint32));
    return search;
}

void containment_start(Containment *search, const float *const *points, uint32 point_count) {
    search->point_count = point_count;
    search->roots = groups_create(points, point_count, &search->root_count);
}

static void add_found(Containment *search, uint32 row, PointTest result) {
    RangeMatches *found = &search->found;

    if (found->count == search->found_capacity) {
        search->found_capacity *= 2;
        found->rows = repalloc(found->rows, search->found_capacity * sizeof(uint32));
    }
    found->rows[found->count++] = row;
    *row_word(search->is_found, row - search->first_row) |= (uint64)1 << row % 64;
    if (result == POINT_MAYBE) {
        found->needs_recheck = true;
        search->scope->work->rechecked++;
    }
}

typedef struct Refinement {
    Containment *search;
    PointGroup *groups;
    uint32 group_count;
} Refinement;

static void refine_row(void *context, uint32 row, const PackedSphere *sphere) {
    const Refinement *refinement = context;
    Containment *search = refinement->search;
    PointTest result = POINT_OUTSIDE;

    for (uint32 i = 0; i < refinement->group_count && result == POINT_OUTSIDE; i++)
        result = test_group(sphere, &refinement->groups[i], search->scope->width);
    if (result == POINT_OUTSIDE)
        return;
    add_found(search, row, result);
    if (search->on_match != NULL)
        search->on_match->visit(search->on_match->context, row, sphere);
}

/* What a group hands to its halves. A root is given NULLs, which mean all rows, or a row filter's.
 */
typedef struct GroupState {
    const PointGroup *group;
    const CandidateRows *candidates;
    uint32 rows;        /* about how many candidates there are */
    float cells_spread; /* at which the cell filter last ran; infinite if it has not */
} GroupState;

/* Whether the centroid can stand in for the points. The more points, the wider a spread pays. */
static bool is_compact(const ZoneRange *range, PointGroup *group, const CandidateRows *candidates) {
    uint32 zone = range->first_zone + candidates->live[candidates->live_count / 2];

    group_measure(group, range->layout->dimensions);
    return group->spread <
           range->layout->rings[zone].radius * (0.1F + 0.08F * log2f((float)group->point_count));
}

/* Runs the cell filter for a group of several points if that pays. True if it should be halved. */
static bool filter_for_group(const ZoneRange *range, PointGroup *group, GroupState *left,
                             CandidateRows *candidates) {
    uint32 few;

    if (left->rows <= FEW_ROWS + FEW_FOR_SCATTERED * group->point_count ||
        candidates->live_count == 0)
        return false;
    if (!is_compact(range, group, candidates))
        return true;
    if (left->rows > candidates->live_count * DENSE_FOR_SEVERAL &&
        group->spread < left->cells_spread * MUCH_TIGHTER) {
        filter_by_cells(range, group, OWN_RADIUS, candidates);
        left->rows = count_set_rows(candidates->rows, candidates->live, candidates->live_count);
        left->cells_spread = group->spread;
    }
    few = left->cells_spread < INFINITY ? FEW_AFTER_CELLS : FEW_FOR_COMPACT;
    return left->rows > FEW_ROWS + few * group->point_count;
}

static void search_for_group(Containment *search, const ZoneRange *range, PointGroup *group,
                             GroupState parent) {
    Refinement refinement = {search, group, 1};
    CandidateRows candidates;
    GroupState left = {group, &candidates, .cells_spread = parent.cells_spread};

    filter_by_zone_map(range, group, parent.candidates, &candidates);
    left.rows = filter_by_bit_vectors(range, group, parent.group, parent.rows, &candidates);
    if (group->halves != NULL && filter_for_group(range, group, &left, &candidates)) {
        search_for_group(search, range, &group->halves[0], left);
        search_for_group(search, range, &group->halves[1], left);
        return;
    }
    if (group->halves == NULL && cells_pay_for_one_point(left.rows, &candidates))
        filter_by_cells(range, group, OWN_RADIUS, &candidates);
    visit_candidates(range, &candidates, search->is_found,
                     (SphereVisitor){refine_row, &refinement});
}

/* It pays if the filter rules out whole zones, or if many matches would have to be tested. */
static bool starts_from_columns(const Containment *search, const ZoneRange *range) {
    double matches = range->layout->match_share * range->part->rows * search->point_count;

    return search->on_match != NULL || row_filter_most_rows(range->filter) <
                                           zone_count(range->layout) + matches * ROWS_FOR_A_TEST;
}

const RangeMatches *containment_search(Containment *search, const ZoneRange *range,
                                       const SphereVisitor *on_match) {
    GroupState all = {.rows = PG_UINT32_MAX, .cells_spread = INFINITY};
    CandidateRows passing;

    for (uint32 i = 0; i < search->found.count; i++)
        *row_word(search->is_found, search->found.rows[i] - search->first_row) = 0;
    search->found = (RangeMatches){search->found.rows};
    search->first_row = range->first_zone * ZONE_ROWS;
    search->on_match = on_match;

    if (range->layout == NULL) {
        Refinement refinement = {search, search->roots, search->root_count};

        visit_tail(range, (SphereVisitor){refine_row, &refinement});
        return &search->found;
    }
    if (range->filter != NULL && starts_from_columns(search, range)) {
        all.rows = filter_by_columns(range, &passing);
        all.candidates = &passing;
    }
    for (uint32 i = 0; i < search->root_count; i++) {
        CHECK_FOR_INTERRUPTS();
        if (range->first_zone == 0)
            group_locate(&search->roots[i], range->layout);
        search_for_group(search, range, &search->roots[i], all);
    }
    return &search->found;
}
