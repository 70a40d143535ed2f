/*
 * search.c: connecting core/scann/vector_search.h to an index's parts and to the heap.
 */
#include "scann/scann.h"

#include "am/heap_distance.h"
#include "scann/choose.h"

/* A batch ends after so many rows have failed the filter, so that the scan can count its work. */
#define MOST_REJECTED 8

typedef struct ScannSearcher {
    const SearchScope *scope;
    VectorSource source;
    HeapDistances *heap;

    bool has_conditions;
    VectorSearch *search;
} ScannSearcher;

static void expect_rows(void *context, const QueuedRow *rows, int count) {
    expect_heap_distances(((ScannSearcher *)context)->heap, rows, count);
}

static bool true_distance(void *context, uint32 part, uint32 row, double *distance) {
    ScannSearcher *searcher = context;

    return heap_distance(searcher->heap, &searcher->scope->parts[part], row, distance);
}

void *scann_open_searcher(const SearchScope *scope) {
    ScannSearcher *searcher = palloc0(sizeof(ScannSearcher));
    VectorPart *parts = palloc(scope->part_count * sizeof(VectorPart));

    for (int i = 0; i < scope->part_count; i++) {
        const Part *part = &scope->parts[i];
        Contents contents = part->segment ? contents_of(part->segment) : (Contents){ROWS_ENTRIES};

        parts[i] = (VectorPart){part_reader(part), part->rows, contents.form, contents.model};
    }
    searcher->scope = scope;
    searcher->heap = heap_distances_create(scope);
    searcher->source =
        (VectorSource){scope->part_count, parts, scope->work, expect_rows, true_distance, searcher};
    return searcher;
}

/* The tightest of the balls around the center. The executor checks every ball again. */
static double search_radius(const SearchQuery *query, const VectorValue *center) {
    double radius = INFINITY;

    for (int i = 0; i < query->condition_count; i++) {
        const VectorValue *other = vector_value(query->conditions[i].argument.value);

        if (VARSIZE(other) == VARSIZE(center) && memcmp(other, center, VARSIZE(center)) == 0)
            radius = Min(radius, Max(query->conditions[i].radius, -DBL_MAX));
    }
    return radius;
}

void scann_start_search(void *state, const SearchQuery *query) {
    ScannSearcher *searcher = state;
    const SearchScope *scope = searcher->scope;
    Datum center = scann_query_center(query)->value;
    uint32 dimensions;
    float *values = read_padded(center, &dimensions);
    VectorRequest request = {
        .query =
            query_vector_make(values, padded_length(dimensions), metric_of(scope->operator_class)),
        .dimensions = dimensions,
        .ordered = query->ordered,
        .miss_rate = query->relaxed ? 1 - wanted_recall(scope->scan->indexRelation) : 0,
        .radius = search_radius(query, vector_value(center)),
        .nan_first = query->nan_first,
    };

    if (query->listed != NULL || query->filters != NULL)
        request.choices = choose_rows(scope, query, request.miss_rate > 0);
    searcher->has_conditions = query->condition_count > 0;
    heap_distances_start(searcher->heap, center);
    searcher->search = vector_search_start(&searcher->source, &request);
}

void scann_next_matches(void *state, Matches *matches) {
    ScannSearcher *searcher = state;
    QueuedRow found;

    while (matches->count < matches->wanted && matches->rejected < MOST_REJECTED) {
        Outcome outcome = vector_search_next(searcher->search, matches->count > 0, &found);

        if (outcome == OUTCOME_ROW)
            add_match(matches, found.part, found.row);
        else if (outcome == OUTCOME_DROPPED)
            matches->rejected++;
        else
            break;
    }
    matches->recheck = searcher->has_conditions;
}
