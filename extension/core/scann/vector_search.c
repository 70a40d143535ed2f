/*
 * vector_search.c: deciding which row is next.
 *
 * A round has every part bring its rows within the horizon to the shortlist. An exact search emits
 * the first of those once no other range overlaps its own, and resolves close calls from the table.
 * An approximate one resolves every row, and emits rising distances only. None of this depends on
 * how many rows the caller will take.
 */
#include "core/scann/vector_search.h"

#include "core/common/demand.h"

/* Smaller miss rates are beyond what a few hundred held-out rows can vouch for. */
#define LEAST_MISS_RATE 0.00009

/* An exact round reads its best rows from the table whenever it has rescored so many for each. */
#define RESCORED_PER_RESOLVED 100

#define MOST_EXPECTED 64

struct VectorSearch {
    VectorSource source;
    SharedSearch shared;
    PartSearch **parts;
    double cleared;    /* no part has more within this distance; NaN before the first round */
    uint32_t expected; /* rows left of those that the source was last told of */

    /* The resolved rows of an approximate search. */
    RowQueue ready;
    RowQueue late; /* nearer than one that was emitted before them */
    double last_distance;
};

VectorSearch *vector_search_start(const VectorSource *source, const VectorRequest *request) {
    VectorSearch *search = host_alloc(sizeof(VectorSearch));

    search->source = *source;
    search->shared = (SharedSearch){*request, source->work, {.radius = request->radius}};
    if (!request->ordered || request->miss_rate < LEAST_MISS_RATE)
        search->shared.request.miss_rate = 0;
    search->parts = (PartSearch **)host_alloc(source->part_count * sizeof(PartSearch *));
    search->cleared = NAN;
    search->last_distance = -INFINITY;
    for (uint32_t part = 0; part < source->part_count; part++)
        search->parts[part] = part_search_start(&search->shared, &source->parts[part], part);
    return search;
}

static bool is_resolved(QueuedRow row) {
    return row.key == row.upper;
}

/* Tells the source of the first unresolved rows within `distance`, so that it reads them together.
 */
static void expect_first_rows(VectorSearch *search, double distance) {
    RowQueue *waiting = &search->shared.shortlist.waiting;
    QueuedRow rows[MOST_EXPECTED];
    int count = 0;

    while (count < MOST_EXPECTED && waiting->count > 0 && waiting->items[0].key <= distance)
        rows[count++] = row_queue_pop(waiting);
    for (int i = 0; i < count; i++)
        row_queue_push(waiting, rows[i]);
    search->source.expect_rows(search->source.context, rows, count);
    search->expected = count;
}

static QueuedRow pop_expected(VectorSearch *search) {
    if (search->expected == 0)
        expect_first_rows(search, search->cleared);
    search->expected -= search->expected > 0;
    return row_queue_pop(&search->shared.shortlist.waiting);
}

/* Gives a row its true distance. False if it is gone, or is not wanted after all. */
static bool resolve(VectorSearch *search, QueuedRow *row) {
    const VectorRequest *request = &search->shared.request;
    double distance;

    if (!search->source.true_distance(search->source.context, row->part, row->row, &distance))
        return false;
    row->key = row->upper = ordered_distance(distance, nan_key(request));
    return may_be_wanted(request, row->key, row->upper);
}

static void resolve_first(VectorSearch *search) {
    QueuedRow first = pop_expected(search);

    if (resolve(search, &first))
        row_queue_push(&search->shared.shortlist.waiting, first);
    else
        search->shared.passed++;
}

/* Certain ranges are wide, so true distances bring an exact round's horizon much nearer. */
static void resolve_best(VectorSearch *search) {
    Shortlist *shortlist = &search->shared.shortlist;
    RowQueue *waiting = &shortlist->waiting;

    for (size_t i = 0; i < shortlist->wanted && waiting->count > 0; i++)
        if (!is_resolved(waiting->items[0]))
            resolve_first(search);
    shortlist_recount(shortlist, shortlist->wanted);
}

static int64_t rows_rescored(const VectorSearch *search) {
    return search->source.work->rechecked + search->source.work->scanned;
}

/* Rounds grow with the rows so far, so the work wasted stays in proportion to the work used. */
static void run_round(VectorSearch *search) {
    SharedSearch *shared = &search->shared;
    size_t wanted = GREATER(shared->passed / USUAL_LIMIT / 2, 1) * USUAL_LIMIT;
    int64_t last_resolved = rows_rescored(search);
    double cleared = shared->request.radius;

    shortlist_recount(&shared->shortlist, wanted);
    search->cleared = -INFINITY;
    search->expected = 0;
    for (uint32_t part = 0; part < search->source.part_count; part++) {
        while (part_search_advance(search->parts[part]))
            if (shared->request.miss_rate == 0 &&
                rows_rescored(search) - last_resolved >= RESCORED_PER_RESOLVED * (int64_t)wanted) {
                resolve_best(search);
                last_resolved = rows_rescored(search);
            }

        /* Rows that prove to be gone push the horizon back, past where earlier parts stopped. */
        cleared = LESSER(cleared, shared->shortlist.horizon);
    }
    search->cleared = cleared;
}

static bool is_close_call(const VectorSearch *search) {
    const RowQueue *waiting = &search->shared.shortlist.waiting;
    const QueuedRow *first = &waiting->items[0];

    return !is_resolved(*first) && (isinf(first->upper) || first->upper > search->cleared ||
                                    row_queue_count_below(waiting, first->upper, 2) > 1);
}

static bool has_cleared_row(const VectorSearch *search) {
    const RowQueue *waiting = &search->shared.shortlist.waiting;

    return waiting->count > 0 && waiting->items[0].key <= search->cleared;
}

static bool is_last_round(const VectorSearch *search) {
    return search->cleared == search->shared.request.radius;
}

static Outcome emit_first(VectorSearch *search, QueuedRow *found) {
    RowQueue *waiting = &search->shared.shortlist.waiting;

    if (waiting->count == 0)
        return OUTCOME_END;
    *found = row_queue_pop(waiting);
    search->shared.passed++;
    return OUTCOME_ROW;
}

static Outcome next_exactly(VectorSearch *search, bool optional, QueuedRow *found) {
    const RowQueue *waiting = &search->shared.shortlist.waiting;

    for (;;) {
        host_check_interrupts();
        if (has_cleared_row(search)) {
            if (!is_close_call(search))
                return emit_first(search, found);
            resolve_first(search);
        } else if (is_last_round(search)) {
            /* Only NaN distances are left, or are among what is left. */
            if (waiting->count == 0 || is_resolved(waiting->items[0]))
                return emit_first(search, found);
            resolve_first(search);
        } else if (optional) {
            return OUTCOME_PAUSE;
        } else {
            run_round(search);
        }
    }
}

/* A row that strays from its range is lost to the list, so this allows for twice as much. */
static double likely_least(QueuedRow row) {
    return is_resolved(row) ? row.key : row.key - (row.upper - row.key) / 2;
}

/*
 * A round's rows all leave the shortlist, whatever the table says of them. So the rounds are the
 * same under any filter, and a page that starts from a distance continues the same list.
 */
static Outcome next_rising(VectorSearch *search, bool optional, QueuedRow *found) {
    const RowQueue *waiting = &search->shared.shortlist.waiting;
    RowQueue *ready = &search->ready;

    for (;;) {
        bool in_round = has_cleared_row(search) && waiting->items[0].key < INFINITY;
        double frontier = in_round ? likely_least(waiting->items[0]) : search->cleared;

        host_check_interrupts();
        if (ready->count > 0 && ready->items[0].key <= frontier && ready->items[0].key < INFINITY) {
            *found = row_queue_pop(ready);
            search->last_distance = found->key;
            return OUTCOME_ROW;
        }
        if (in_round) {
            QueuedRow row = pop_expected(search);

            search->shared.passed++;
            if (!is_resolved(row) && !resolve(search, &row))
                return OUTCOME_DROPPED;
            row_queue_push(row.key < search->last_distance ? &search->late : ready, row);
        } else if (!is_last_round(search)) {
            if (optional)
                return OUTCOME_PAUSE;
            run_round(search);
        } else if (search->late.count > 0 || ready->count > 0) {
            *found = row_queue_pop(search->late.count > 0 ? &search->late : ready);
            return OUTCOME_ROW;
        } else {
            return next_exactly(search, optional, found);
        }
    }
}

static Outcome next_of_any(VectorSearch *search, QueuedRow *found) {
    Shortlist *shortlist = &search->shared.shortlist;

    shortlist->horizon = shortlist->radius;
    for (uint32_t part = 0; part < search->source.part_count && shortlist->waiting.count == 0;)
        part += !part_search_advance(search->parts[part]);
    return emit_first(search, found);
}

Outcome vector_search_next(VectorSearch *search, bool optional, QueuedRow *found) {
    const VectorRequest *request = &search->shared.request;

    if (!request->ordered)
        return next_of_any(search, found);
    return (request->miss_rate > 0 ? next_rising : next_exactly)(search, optional, found);
}
