/*
 * search.c: from a scan's conditions and ordering to one kind of search.
 *
 * An unordered search goes one zone range at a time, and only as far as rows are asked for.
 */
#include "rbv/callbacks.h"

#include <math.h>

#include "utils/datum.h"

#include "rbv/hypersphere.h"
#include "rbv/nearest.h"
#include "rbv/within.h"

typedef struct Searcher {
    const SearchScope *scope;
    Containment *containment;
    Nearest *nearest;

    const SearchQuery *query;
    Within *within; /* set if the condition that is served is a ball */
    ZoneRange range;
    RangeMatches unreturned;
} Searcher;

/* Leaves out the NULL elements of an array. */
static const VectorValue **points_of(const Condition *condition, int *count) {
    const VectorValue **points;
    int elements;

    if (condition->strategy == STRATEGY_BALL)
        check_point_type(condition->argument.type);
    if (!condition->is_array) {
        points = (const VectorValue **)palloc(sizeof(VectorValue *));
        *points = vector_value(condition->argument.value);
        *count = 1;
        return points;
    }
    points = array_points(condition->argument.value, &elements);
    *count = 0;
    for (int i = 0; i < elements; i++)
        if (points[i] != NULL)
            points[(*count)++] = points[i];
    return points;
}

int rbv_query_width(const OperatorClass *operator_class, const SearchQuery *query) {
    int width = query->ordered ? vector_value(query->order_by.value)->dimensions : NO_MATCH;

    for (int condition = 0; condition < query->condition_count; condition++) {
        int count;
        const VectorValue **points = points_of(&query->conditions[condition], &count);

        if (count == 0)
            return NO_MATCH;
        for (int i = 0; i < count; i++) {
            int own = points[i]->dimensions;

            width = width == NO_MATCH || width == own ? own : ANY_WIDTH;
        }
    }
    return width;
}

void *rbv_open_searcher(const SearchScope *scope) {
    Searcher *searcher = palloc(sizeof(Searcher));

    *searcher = (Searcher){scope, containment_open(scope), nearest_open(scope)};
    return searcher;
}

static int preference(const Condition *condition) {
    return condition->strategy == STRATEGY_BALL ? 0 : condition->is_array ? 1 : 2;
}

/* The index serves one condition, a single point if there is one, and the executor the others. */
static const Condition *served_condition(const SearchQuery *query) {
    const Condition *served = NULL;

    for (int i = 0; i < query->condition_count; i++)
        if (served == NULL || preference(&query->conditions[i]) > preference(served))
            served = &query->conditions[i];
    return served;
}

/* Infinite unless the condition is a ball around the point that orders the scan. */
static double ordered_radius(const SearchQuery *query, const Condition *served) {
    bool is_around = served != NULL && served->strategy == STRATEGY_BALL &&
                     datumIsEqual(served->argument.value, query->order_by.value, false, -1);

    return is_around ? served->radius : INFINITY;
}

static Containment *start_containment(const Searcher *searcher, const Condition *served) {
    const VectorValue **values;
    const float **points;
    int count;

    values = points_of(served, &count);
    points = (const float **)palloc(count * sizeof(float *));
    for (int i = 0; i < count; i++)
        points[i] = vector_floats(values[i]);
    containment_start(searcher->containment, points, count);
    return searcher->containment;
}

void rbv_start_search(void *state, const SearchQuery *query) {
    Searcher *searcher = state;
    const Condition *served = served_condition(query);
    bool is_ball = served != NULL && served->strategy == STRATEGY_BALL;
    Containment *among = served != NULL && !is_ball ? start_containment(searcher, served) : NULL;

    searcher->query = query;
    searcher->range = (ZoneRange){.reads_all = query->reads_all, .filters = query->filters};
    searcher->unreturned.count = 0;
    searcher->within = is_ball && !query->ordered ? within_start(served) : NULL;
    if (query->ordered)
        nearest_start(searcher->nearest, query, among, ordered_radius(query, served));
}

void rbv_next_matches(void *state, Matches *matches) {
    Searcher *searcher = state;
    RangeMatches *unreturned = &searcher->unreturned;

    if (searcher->query->ordered) {
        matches->recheck = searcher->query->condition_count > 0;
        nearest_next(searcher->nearest, matches);
        return;
    }
    while (unreturned->count == 0) {
        if (!next_zone_range(searcher->scope, &searcher->range))
            return;
        *unreturned = searcher->within != NULL
                          ? *within_search(searcher->within, &searcher->range)
                          : *containment_search(searcher->containment, &searcher->range, NULL);
    }
    matches->recheck = unreturned->needs_recheck || searcher->query->condition_count > 1;
    for (; unreturned->count > 0 && matches->count < matches->room; unreturned->count--)
        add_match(matches, searcher->range.part - searcher->scope->parts, *unreturned->rows++);
}
