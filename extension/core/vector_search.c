/*
 * vector_search.c: rescoring candidates from their 8-bit copies, and deciding which row is next.
 *
 * A rescored row waits with a range for its distance. The row with the lowest start is emitted once
 * no part has a candidate that may come before its end. If its range overlaps another's, the
 * original row settles the matter. None of this depends on how many rows the caller will take.
 *
 * Where few of many rows will be needed, they are first sifted: put in a pool under a lower bound
 * alone, which costs a fraction of rescoring and of a place in the heap.
 */
#include "core/vector_search.h"

#include <float.h>
#include <string.h>

#include "core/row_set.h"

#define BUFFER_BYTES ((size_t)24 * 1024)
#define MOST_BUFFER_ROWS FLOORS_AT_ONCE

/* Fewer rows than this are rescored at once. */
#define FEWEST_SIFTED 32
#define FIRST_BAND 12

/* Smaller miss rates are beyond what a few hundred held-out rows can vouch for. */
#define LEAST_MISS_RATE 0.00009

typedef struct PartSearch {
    LeafStream *stream; /* NULL if every row is rescored */
    bool scanned;
    KeyPool sifted;
    uint32_t sifted_taken;
    bool may_repeat;
    RowSet rescored;
    RowSet emitted; /* kept while an exact search may have to follow */
    double cleared; /* no candidate is left within this distance, until more rows are emitted */
} PartSearch;

struct VectorSearch {
    VectorSource source;
    VectorRequest request;
    double error_share;
    PartSearch *parts;
    KeyHeap waiting;
    uint64_t emitted;
    bool restarted; /* as an exact search, which meets the emitted rows again */
    uint32_t buffer_rows;
    void *buffer;
};

/*
 * Rounding errors point every way, so their effect has a standard deviation of about the bound over
 * the root of the dimensions. Two ranges this wide that do not overlap are in the wrong order less
 * often than the miss rate, by the usual bound on a Gaussian tail.
 */
static double likely_error_share(double miss_rate, uint32_t dimensions) {
    return miss_rate > 0 ? fmin(sqrt(log(0.5 / fmin(miss_rate, 0.4)) / dimensions), 1) : 1;
}

static void start_parts(VectorSearch *search) {
    const VectorSource *source = &search->source;
    const VectorRequest *request = &search->request;

    search->waiting.count = 0;
    search->error_share = likely_error_share(request->miss_rate, request->query.copy.dimensions);
    for (uint32_t i = 0; i < source->part_count; i++) {
        const VectorPart *part = &source->parts[i];
        PartSearch *state = &search->parts[i];

        *state = (PartSearch){.sifted = EMPTY_KEY_POOL, .emitted = state->emitted, .cleared = NAN};
        if (part->model == NULL || request->listed != NULL || !suits_leaves(&request->query))
            continue;
        state->stream =
            leaf_stream_create(part->model, &request->query, request->miss_rate, request->radius,
                               source->lines, part->handle, source->work);
        state->may_repeat = request->miss_rate > 0 && part->model->header->copies > 1;
    }
}

VectorSearch *vector_search_start(const VectorSource *source, const VectorRequest *request) {
    VectorSearch *search = host_alloc(sizeof(VectorSearch));
    size_t row_bytes = byte_vector_size(request->query.copy.dimensions);

    search->source = *source;
    search->request = *request;
    if (!request->ordered || request->miss_rate < LEAST_MISS_RATE)
        search->request.miss_rate = 0;
    search->parts = host_alloc(source->part_count * sizeof(PartSearch));
    search->buffer_rows = LESSER(GREATER(BUFFER_BYTES / row_bytes, 1), MOST_BUFFER_ROWS);
    search->buffer = host_alloc(search->buffer_rows * row_bytes);
    start_parts(search);
    return search;
}

static bool is_wanted(const VectorSearch *search, double lower, double upper) {
    return lower <= search->request.radius || upper == INFINITY;
}

static void rescore(VectorSearch *search, uint32_t part, const uint32_t *rows,
                    const ByteVector *copies, uint32_t count) {
    const QueryVector *query = &search->request.query;
    double products[MOST_BUFFER_ROWS];

    short_vector_products(&query->copy, copies, count, products);
    for (uint32_t i = 0; i < count; i++) {
        DistanceRange range =
            distance_range(query, byte_vector_at(copies, query->copy.dimensions, i), products[i],
                           search->error_share);

        if (is_wanted(search, range.lower, range.upper))
            key_heap_push(&search->waiting, (HeapItem){range.lower, range.upper, rows[i], part});
    }
}

static void sift(VectorSearch *search, uint32_t part, const uint32_t *rows,
                 const ByteVector *copies, uint32_t count) {
    float floors[MOST_BUFFER_ROWS];

    distance_floors(&search->request.query, copies, count, floors);
    key_pool_add(&search->parts[part].sifted, floors, rows, count,
                 key_at_least(search->request.radius));
}

/* rescore or sift. */
typedef __typeof__(rescore) *Scoring;

static Scoring scoring_for(const VectorSearch *search, uint32_t rows) {
    return rows >= FEWEST_SIFTED && search->request.query.kind == VECTOR_REGULAR ? sift : rescore;
}

static void score_listed(VectorSearch *search, uint32_t part, RowList list, Scoring score) {
    const VectorSource *source = &search->source;

    for (uint32_t done = 0; done < list.count; done += search->buffer_rows) {
        uint32_t batch = LESSER(list.count - done, search->buffer_rows);
        const uint32_t *rows = list.rows + done;

        source->gather_rows(source->parts[part].handle, rows, batch, search->buffer);
        score(search, part, rows, search->buffer, batch);
    }
}

static RowList without_repeats(PartSearch *state, RowList list) {
    uint32_t kept = 0;

    if (!state->may_repeat)
        return list;
    for (uint32_t i = 0; i < list.count; i++)
        if (row_set_add(&state->rescored, list.rows[i]))
            list.rows[kept++] = list.rows[i];
    return (RowList){kept, list.rows};
}

typedef struct PartScan {
    VectorSearch *search;
    uint32_t part;
    Scoring score;
} PartScan;

static void score_in_place(void *context, int unused, uint32_t first, uint32_t count,
                           const void *copies) {
    const PartScan *scan = context;
    uint32_t dimensions = scan->search->request.query.copy.dimensions;

    for (uint32_t done = 0; done < count; done += MOST_BUFFER_ROWS) {
        uint32_t rows[MOST_BUFFER_ROWS];

        for (uint32_t i = 0; i < MOST_BUFFER_ROWS; i++)
            rows[i] = first + done + i;
        scan->score(scan->search, scan->part, rows, byte_vector_at(copies, dimensions, done),
                    LESSER(count - done, MOST_BUFFER_ROWS));
    }
}

/* Scores all of a part's rows, or all its listed ones. */
static void scan_part(VectorSearch *search, uint32_t part) {
    const VectorSource *source = &search->source;
    const RowList *listed = search->request.listed ? &search->request.listed[part] : NULL;
    uint32_t count = listed ? listed->count : source->parts[part].rows;
    PartScan scan = {search, part, scoring_for(search, count)};

    if (listed != NULL)
        score_listed(search, part, *listed, scan.score);
    else
        source->visit_rows(source->parts[part].handle, score_in_place, &scan);
    source->work->scanned += count;
    search->parts[part].scanned = true;
}

static bool rescore_sifted(VectorSearch *search, uint32_t part, double distance) {
    PartSearch *state = &search->parts[part];
    KeyPool *pool = &state->sifted;

    if (pool->least > distance || pool->least == INFINITY)
        return false;
    /* Rows beyond `distance` come along, since each band costs a pass over the pool. */
    key_pool_take(pool, key_at_least(search->request.radius), FIRST_BAND + state->sifted_taken / 2);
    state->sifted_taken += pool->band_count;
    score_listed(search, part, (RowList){pool->band_count, pool->band_values}, rescore);
    return true;
}

/* Scores more of a part's rows that may lie within `distance`; false if it has none. */
static bool advance_part(VectorSearch *search, uint32_t part, double distance) {
    PartSearch *state = &search->parts[part];
    RowList list;

    if (state->stream == NULL && !state->scanned) {
        scan_part(search, part);
        return true;
    }
    if (rescore_sifted(search, part, distance))
        return true;
    if (state->stream == NULL || distance <= state->cleared)
        return false;
    list = leaf_stream_next(state->stream, distance);
    if (list.count == 0) {
        state->cleared = distance;
        return false;
    }
    list = without_repeats(state, list);
    search->source.work->rechecked += list.count;
    /* Most of an approximate stream's candidates will be emitted, and few of an exact one's. */
    score_listed(search, part, list,
                 search->request.miss_rate > 0 ? rescore : scoring_for(search, list.count));
    return true;
}

static bool advance_parts(VectorSearch *search) {
    const KeyHeap *waiting = &search->waiting;

    for (uint32_t part = 0; part < search->source.part_count; part++) {
        double distance = waiting->count > 0 ? waiting->items[0].upper : INFINITY;

        if (advance_part(search, part, fmin(distance, search->request.radius)))
            return true;
    }
    return false;
}

/* Deep in an approximate stream, passing a few rows stays within the permitted misses. */
static bool is_close_call(const VectorSearch *search) {
    const HeapItem *first = &search->waiting.items[0];
    size_t passable = (size_t)(search->request.miss_rate * (double)search->emitted);

    return first->key < first->upper &&
           (isinf(first->upper) ||
            key_heap_count_below(&search->waiting, first->upper, passable + 2) > passable + 1);
}

/*
 * A stream is calibrated on the copies, and must know how far down their order it is. Where copies
 * are rough, many more rows are settled than emitted, so a row counts as soon as either happens.
 */
static void count_passed(VectorSearch *search, HeapItem item) {
    PartSearch *state = &search->parts[item.part];

    if (state->stream != NULL && isfinite(item.upper))
        leaf_stream_count_passed(state->stream, item.upper);
    if (search->request.miss_rate > 0)
        state->cleared = NAN;
}

static void settle_first(VectorSearch *search) {
    const VectorSource *source = &search->source;
    HeapItem first = search->waiting.items[0];
    double distance;

    count_passed(search, first);
    if (source->true_distance(source->context, source->parts[first.part].handle, first.row,
                              &distance)) {
        first.key = first.upper = ordered_distance(distance);
        if (is_wanted(search, first.key, first.upper)) {
            key_heap_replace_least(&search->waiting, first);
            return;
        }
    }
    key_heap_pop(&search->waiting);
}

/* A search within a radius may end only when it is sure that no row is left. */
static bool must_finish_exactly(const VectorSearch *search) {
    return search->request.miss_rate > 0 && search->request.radius < INFINITY;
}

/* False once there is nothing more to learn before the first waiting row is emitted. */
static bool examine_first(VectorSearch *search) {
    const KeyHeap *waiting = &search->waiting;

    if (waiting->count > 0 && !search->request.ordered)
        return false;
    if (waiting->count > 0 && waiting->items[0].key == -INFINITY) {
        settle_first(search); /* its range would call for every other row */
        return true;
    }
    if (advance_parts(search))
        return true;
    if (waiting->count == 0 || !is_close_call(search))
        return false;
    settle_first(search);
    return true;
}

/* False if no row is left, or if it is `optional` and would take a restart. */
static bool find_first(VectorSearch *search, bool optional) {
    const KeyHeap *waiting = &search->waiting;

    for (;;) {
        while (examine_first(search))
            host_check_interrupts();
        if (!must_finish_exactly(search) ||
            (waiting->count > 0 && waiting->items[0].key < INFINITY))
            return waiting->count > 0;
        if (optional)
            return false;
        search->request.miss_rate = 0;
        search->restarted = true;
        start_parts(search);
    }
}

bool vector_search_next(VectorSearch *search, bool optional, HeapItem *found) {
    bool may_repeat;
    PartSearch *state;

    do {
        if (!find_first(search, optional))
            return false;
        *found = key_heap_pop(&search->waiting);
        state = &search->parts[found->part];
        may_repeat = search->restarted || must_finish_exactly(search);
    } while (may_repeat && !row_set_add(&state->emitted, found->row));
    search->emitted++;
    if (found->key < found->upper)
        count_passed(search, *found);
    return true;
}

DistanceRange vector_search_bounds(VectorSearch *search, HeapItem found) {
    const VectorSource *source = &search->source;
    const QueryVector *query = &search->request.query;
    double product;

    if (found.key == found.upper)
        return (DistanceRange){found.key, found.upper};
    source->gather_rows(source->parts[found.part].handle, &found.row, 1, search->buffer);
    short_vector_products(&query->copy, search->buffer, 1, &product);
    return distance_range(query, search->buffer, product, 1);
}
