/*
 * likely_rows.c: the list starts as a sample or empty, and keeps the latest useful row first.
 */
#include "am/likely_rows.h"

#include <math.h>

/* A row is worth offering for each so many nanoseconds of a search: eight times what it takes. */
#define SEARCH_NS_PER_ROW 2000.0

/* A key that a share c of the rows have adds c squared to the share that queries match. */
#define LEAST_SHARE (1.0 / 256)
#define LEAST_MATCHES 1000
#define SAMPLED_MATCHES 4

/* The last row of a search is kept only if the search took so long. */
#define LEAST_SEARCH_NS 20000.0
#define FIRST_PLACES 2

#define FAILURES_TO_HALVE 64

static void add_once(LikelyRows *likely, ItemPointerData tid) {
    likely_rows_remove_from(likely, &tid, 1);
    if (ItemPointerIsValid(&tid))
        likely->tids[likely->count++] = tid;
}

void likely_rows_sample(LikelyRows *likely, const SearchScope *scope, const SearchQuery *query) {
    const Condition *condition = query->conditions;
    const Part *part = scope->parts;
    PlannedSearch search = {.strategy = condition->strategy,
                            .radius_known = condition->strategy == STRATEGY_BALL,
                            .radius = condition->radius,
                            .arguments = 1,
                            .passing = 1};
    SearchEstimate estimate;
    double share, wanted;

    for (int i = 1; i < scope->part_count; i++)
        if (scope->parts[i].rows > part->rows)
            part = &scope->parts[i];
    if (part->rows < LEAST_MATCHES)
        return;
    estimate = scope->operator_class->method->estimate(scope->operator_class, part, &search);
    share = estimate.matching_rows / part->rows;
    if (share < LEAST_SHARE || estimate.matching_rows < LEAST_MATCHES)
        return;
    wanted = Min(SAMPLED_MATCHES / sqrt(share), estimate.startup_ns / SEARCH_NS_PER_ROW);

    /* Multiples of the golden ratio spread evenly, however few are taken. */
    for (uint32 i = 1; i <= Min(wanted, MOST_LIKELY_ROWS); i++) {
        uint32 row = (uint32)((uint64)(i * 0x9E3779B1U) * part->rows >> 32);
        ItemPointerData tid;

        part_tids(part, &row, 1, &tid);
        add_once(likely, tid);
    }
}

static void move_to_front(LikelyRows *likely, int place) {
    ItemPointerData tid = likely->tids[place];

    memmove(likely->tids + 1, likely->tids, place * sizeof(ItemPointerData));
    likely->tids[0] = tid;
}

void likely_rows_promote(LikelyRows *likely, int place) {
    move_to_front(likely, place);
    likely->successes = Min(likely->successes + 1, MOST_LIKELY_ROWS);
    likely->failures = 0;
}

void likely_rows_add(LikelyRows *likely, ItemPointerData tid, double search_ns) {
    int places = Min(FIRST_PLACES + likely->successes, MOST_LIKELY_ROWS);

    if (search_ns < LEAST_SEARCH_NS)
        return;
    if (likely->count < Min(places, search_ns / SEARCH_NS_PER_ROW))
        likely->count++;
    likely->tids[likely->count - 1] = tid;
    move_to_front(likely, likely->count - 1);
}

void likely_rows_fail(LikelyRows *likely) {
    if (++likely->failures == FAILURES_TO_HALVE) {
        likely->count /= 2;
        likely->successes /= 2;
        likely->failures = 0;
    }
}

void likely_rows_remove_from(const LikelyRows *likely, ItemPointerData *tids, int count) {
    for (int i = 0; i < count && likely->count > 0; i++)
        for (int j = 0; j < likely->count; j++)
            if (memcmp(&tids[i], &likely->tids[j], sizeof(ItemPointerData)) == 0)
                ItemPointerSetInvalid(&tids[i]);
}
