/*
 * within.c: filtering by a ball around the query. Bit vectors describe boxes, not centers, so only
 * the zone map and the cells help.
 */
#include "rbv/within.h"

#include <math.h>

#include "am/vectors.h"
#include "rbv/filter.h"

struct Within {
    const float *point;
    uint32 dimensions;
    double radius;
    float *scratch;
    RangeMatches found;
    uint32 capacity;
};

void visit_rows_near(const ZoneRange *range, const float *point, double bound,
                     SphereVisitor visitor) {
    PointGroup group = {.points = &point, .point_count = 1, .centroid = point};
    CandidateRows candidates, passing;
    uint32 rows;
    double radius;

    if (range->layout == NULL) {
        visit_tail(range, visitor);
        return;
    }
    rows = range->filter != NULL ? filter_by_columns(range, &passing) : PG_UINT32_MAX;
    if (rows <= FEW_ROWS) {
        visit_candidates(range, &passing, NULL, visitor);
        return;
    }
    radius = (bound + range->layout->largest_error) * (1 + 1e-6);
    group_locate(&group, range->layout);
    group_widen(&group, range->layout, radius);
    filter_by_zone_map(range, &group, range->filter != NULL ? &passing : NULL, &candidates);
    if (cells_pay_for_one_point(rows, &candidates))
        filter_by_cells(range, &group, nextafterf((float)Max(radius, 0), INFINITY), &candidates);
    visit_candidates(range, &candidates, NULL, visitor);
}

Within *within_start(const Condition *ball) {
    const VectorValue *center = vector_value(ball->argument.value);
    Within *search = palloc(sizeof(Within));

    *search = (Within){vector_floats(center), center->dimensions, Max(ball->radius, 0),
                       palloc(center->dimensions * sizeof(float)), .capacity = 64};
    search->found = (RangeMatches){palloc(search->capacity * sizeof(uint32)), 0, true};
    return search;
}

static void keep_if_near(void *context, uint32 row, const PackedSphere *sphere) {
    Within *search = context;
    RangeMatches *found = &search->found;
    double error;
    double distance =
        bounded_distance(sphere, search->point, search->dimensions, search->scratch, &error);

    if (distance - error > search->radius)
        return;
    if (found->count == search->capacity) {
        search->capacity *= 2;
        found->rows = repalloc(found->rows, search->capacity * sizeof(uint32));
    }
    found->rows[found->count++] = row;
}

const RangeMatches *within_search(Within *search, const ZoneRange *range) {
    search->found.count = 0;
    visit_rows_near(range, search->point, search->radius, (SphereVisitor){keep_if_near, search});
    return &search->found;
}
