/*
 * vector_search.c: deciding which row is next.
 *
 * A round has every part bring its rows within the horizon to the shortlist. The first of those is
 * emitted once no other range overlaps its own. A close call is resolved from the table. None of
 * this depends on how many rows the caller will take.
 */
#include "core/scann/vector_search.h"

#include "core/common/demand.h"
#include "core/common/row_set.h"

/* Smaller miss rates are beyond what a few hundred held-out rows can vouch for. */
#define LEAST_MISS_RATE 0.00009

/* An exact round reads its best rows from the table whenever it has rescored so many for each. */
#define RESCORED_PER_RESOLVED 100

#define OVERLAPS_PER_MISS 10
#define MOST_EXPECTED 64

struct VectorSearch {
    VectorSource source;
    SharedSearch shared;
    PartSearch **parts;
    double cleared; /* no part has more within this distance; NaN before the first round */
    uint64_t emitted;
    uint32_t expected;    /* rows left of those that the source was last told of */
    RowSet *emitted_rows; /* of each part; kept where an exact search may have to follow */
    bool restarted;       /* that exact search has begun, and will meet those rows again */
};

static void start_parts(VectorSearch *search) {
    search->shared.shortlist.waiting.count = 0;
    search->cleared = NAN;
    for (uint32_t part = 0; part < search->source.part_count; part++)
        search->parts[part] = part_search_start(&search->shared, &search->source.parts[part], part);
}

VectorSearch *vector_search_start(const VectorSource *source, const VectorRequest *request) {
    VectorSearch *search = host_alloc(sizeof(VectorSearch));

    search->source = *source;
    search->shared = (SharedSearch){*request, source->work, {.radius = request->radius}};
    if (!request->ordered || request->miss_rate < LEAST_MISS_RATE)
        search->shared.request.miss_rate = 0;
    search->parts = (PartSearch **)host_alloc(source->part_count * sizeof(PartSearch *));
    search->emitted_rows = host_alloc(source->part_count * sizeof(RowSet));
    start_parts(search);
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

/* Gives a row its true distance. False if it is gone, or is not wanted after all. */
static bool resolve(VectorSearch *search, QueuedRow *row) {
    double distance;

    if (search->source.true_distance(search->source.context, row->part, row->row, &distance)) {
        row->key = row->upper = ordered_distance(distance);
        if (may_be_wanted(&search->shared.request, row->key, row->upper))
            return true;
    }
    search->shared.passed++;
    return false;
}

static void resolve_first(VectorSearch *search) {
    RowQueue *waiting = &search->shared.shortlist.waiting;
    QueuedRow first;

    if (search->expected == 0)
        expect_first_rows(search, search->cleared);
    search->expected -= search->expected > 0;
    first = waiting->items[0];
    if (resolve(search, &first))
        row_queue_replace_least(waiting, first);
    else
        row_queue_pop(waiting);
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

/* A row seldom overtakes those that its range overlaps, so after many rows it may overlap some. */
static bool is_close_call(const VectorSearch *search) {
    const RowQueue *waiting = &search->shared.shortlist.waiting;
    const QueuedRow *first = &waiting->items[0];
    double beyond_usual = GREATER((double)search->emitted - USUAL_LIMIT, 0);
    size_t passable = (size_t)(OVERLAPS_PER_MISS * search->shared.request.miss_rate * beyond_usual);

    return !is_resolved(*first) &&
           (isinf(first->upper) || first->upper > search->cleared ||
            row_queue_count_below(waiting, first->upper, passable + 2) > passable + 1);
}

static bool find_nearest(VectorSearch *search, bool optional) {
    const RowQueue *waiting = &search->shared.shortlist.waiting;

    for (;;) {
        host_check_interrupts();
        if (waiting->count > 0 && waiting->items[0].key <= search->cleared) {
            if (!is_close_call(search))
                return true;
            resolve_first(search);
        } else if (search->cleared == search->shared.request.radius) {
            /* Only NaN distances are left, or are among what is left. */
            if (waiting->count == 0 || is_resolved(waiting->items[0]))
                return waiting->count > 0;
            resolve_first(search);
        } else if (optional) {
            return false;
        } else {
            run_round(search);
        }
    }
}

static bool find_any(VectorSearch *search) {
    Shortlist *shortlist = &search->shared.shortlist;

    shortlist->horizon = shortlist->radius;
    for (uint32_t part = 0; part < search->source.part_count && shortlist->waiting.count == 0;)
        part += !part_search_advance(search->parts[part]);
    return shortlist->waiting.count > 0;
}

/* A search within a radius must return every row, which only an exact one can be sure of. */
static bool must_finish_exactly(const VectorSearch *search) {
    return search->shared.request.miss_rate > 0 && search->shared.request.radius < INFINITY;
}

static bool find_first(VectorSearch *search, bool optional) {
    const RowQueue *waiting = &search->shared.shortlist.waiting;
    bool found;

    if (!search->shared.request.ordered)
        return find_any(search);
    found = find_nearest(search, optional);
    if (!must_finish_exactly(search) || (found && waiting->items[0].key < INFINITY))
        return found;
    if (optional)
        return false;
    search->shared.request.miss_rate = 0;
    search->restarted = true;
    start_parts(search);
    return find_nearest(search, false);
}

bool vector_search_next(VectorSearch *search, bool optional, QueuedRow *found) {
    bool may_repeat;

    do {
        if (!find_first(search, optional))
            return false;
        *found = row_queue_pop(&search->shared.shortlist.waiting);
        search->shared.passed++;
        may_repeat = search->restarted || must_finish_exactly(search);
    } while (may_repeat && !row_set_add(&search->emitted_rows[found->part], found->row));
    search->emitted++;
    return true;
}
