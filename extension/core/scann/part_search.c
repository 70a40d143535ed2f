/*
 * part_search.c: rescoring a part's candidates.
 *
 * They come from the part's tree, or are all its rows, or all its chosen ones. Where few of many
 * will be needed, those beyond the horizon are parked under the lower end of their range, which
 * costs a fraction of a place on the shortlist, and are rescored if a later round gets to them.
 */
#include "core/scann/part_search.h"

#define FIRST_UNPARKED 16

struct PartSearch {
    SharedSearch *shared;
    uint32_t number;
    uint32_t rows;
    RowChoice choice;
    TreeQuery tree;
    Estimator estimator;
    TreeStream *stream;
    bool is_scanned; /* where there is no stream */
    BatchQueue parked;
    uint32_t unparked;
};

/* The share of a row's error that an approximate search allows for: see scann/README.md. */
static double likely_error_share(double miss_rate, uint32_t length) {
    return miss_rate > 0 ? fmin(sqrt(log(0.5 / fmin(miss_rate, 0.4)) / length), 1) : 1;
}

/* An irregular query has no distance to a centroid, and a zero one the same product with all. */
static bool suits_tree(const QueryVector *query) {
    return query->kind == VECTOR_REGULAR && (query->metric == METRIC_L2 || query->norm > 0);
}

PartSearch *part_search_start(SharedSearch *shared, const VectorPart *part, uint32_t number) {
    const VectorRequest *request = &shared->request;
    const QueryVector *query = &request->query;
    PartSearch *search = host_alloc(sizeof(PartSearch));
    RowChoice choice = request->choices ? request->choices[number] : (RowChoice){part->rows};

    *search = (PartSearch){shared, number, part->rows, choice, .parked = EMPTY_BATCH_QUEUE};
    search->estimator =
        (Estimator){query,
                    request->dimensions,
                    part->form,
                    part->reader,
                    .error_share = likely_error_share(request->miss_rate, query->length),
                    nan_key(request)};
    search->is_scanned = choice.count == 0;
    if (part->form != ROWS_FINE || search->is_scanned)
        return search;
    search->tree = tree_query_make(part->model, part->reader, query);
    search->tree.chosen = choice.bitmap;
    search->estimator.tree = &search->tree;
    if (choice.rows == NULL && suits_tree(query))
        search->stream = tree_stream_create(&search->tree,
                                            (StreamRequest){request->miss_rate, request->radius,
                                                            (double)choice.count / part->rows,
                                                            &search->choice, request->nan_first},
                                            shared->work);
    else
        measure_for_rows(&search->tree, choice.count);
    return search;
}

static SIMD_CLONES(avx512, void, round_down,
                   (const double *restrict values, uint32_t count, float *restrict rounded),
                   (values, count, rounded)) {
    for (size_t i = 0; i < count; i++)
        rounded[i] = (float)(values[i] - 0x1p-23 * fabs(values[i]) - 0x1p-126);
}

static void take_ranges(PartSearch *search, const Ranges *ranges, bool may_park) {
    SharedSearch *shared = search->shared;
    Shortlist *shortlist = &shared->shortlist;
    float priorities[ESTIMATES_AT_ONCE];

    round_down(ranges->lower, ranges->count, priorities);
    for (uint32_t i = 0; i < ranges->count; i++) {
        double lower = ranges->lower[i], upper = ranges->upper[i];

        if (may_park && lower > shortlist->horizon && lower < INFINITY)
            continue;
        priorities[i] = INFINITY;
        if (may_be_wanted(&shared->request, lower, upper))
            shortlist_add(shortlist, (QueuedRow){lower, upper, ranges->rows[i], search->number});
    }
    if (may_park)
        batch_queue_add(&search->parked, priorities, ranges->rows, ranges->count,
                        priority_limit(shared->request.radius));
}

/* Uses up the shared candidates, and returns how many rows they were. */
static uint32_t rescore(PartSearch *search, bool may_park) {
    RunList *list = &search->shared->candidates;
    uint32_t total = 0;

    for (uint32_t next = 0; next < list->count;) {
        Run runs[ESTIMATES_AT_ONCE];
        uint32_t room = ESTIMATES_AT_ONCE;
        int count = 0;
        Ranges ranges;

        while (room > 0 && next < list->count) {
            Run *run = &list->runs[next];
            uint32_t taken = LESSER(run->count, room);

            runs[count++] = (Run){run->first, taken};
            *run = (Run){run->first + taken, run->count - taken};
            room -= taken;
            next += run->count == 0;
        }
        host_check_interrupts();
        estimate_ranges(&search->estimator, runs, count, &ranges);
        if (search->stream != NULL)
            tree_stream_report(search->stream, ranges.upper, ranges.count);
        take_ranges(search, &ranges, may_park);
        total += ranges.count;
    }
    list->count = 0;
    return total;
}

static void list_rows(RunList *list, const uint32_t *rows, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        run_list_add(list, (Run){rows[i], 1});
}

static void scan(PartSearch *search) {
    SharedSearch *shared = search->shared;
    RowChoice choice = search->choice;

    if (choice.rows != NULL)
        list_rows(&shared->candidates, choice.rows, choice.count);
    else
        take_chosen(choice.bitmap, &(Run){0, search->rows}, UINT32_MAX, &shared->candidates);
    shared->work->scanned += rescore(search, true);
    search->is_scanned = true;
}

static void unpark(PartSearch *search) {
    SharedSearch *shared = search->shared;
    BatchQueue *queue = &search->parked;

    batch_queue_pop(queue, priority_limit(shared->shortlist.horizon),
                    FIRST_UNPARKED + search->unparked / 2);
    search->unparked += queue->popped_count;
    list_rows(&shared->candidates, queue->popped, queue->popped_count);
    rescore(search, false);
}

static bool advance_stream(PartSearch *search) {
    SharedSearch *shared = search->shared;
    Horizon horizon = {shared->shortlist.horizon, shared->passed + shared->shortlist.wanted};

    tree_stream_next(search->stream, horizon, &shared->candidates);
    if (shared->candidates.count == 0)
        return false;

    /* Many candidates will be emitted if they have passed a likely bound on their sign codes. */
    shared->work->rechecked +=
        rescore(search, shared->request.miss_rate == 0 || search->choice.bitmap != NULL);
    return true;
}

bool part_search_advance(PartSearch *search) {
    if (search->parked.least <= priority_limit(search->shared->shortlist.horizon))
        unpark(search);
    else if (search->stream != NULL)
        return advance_stream(search);
    else if (!search->is_scanned)
        scan(search);
    else
        return false;
    return true;
}
