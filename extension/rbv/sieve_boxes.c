/*
 * sieve_boxes.c: ruling out lines by their shells, then rows by ANDing bit vectors, for as long as
 * that is cheaper than going on by other means.
 */
#include "rbv/sieve.h"

#define VECTORS_IN_ROUND 4
#define COUNTED_LINES 8

void sieve_by_shells(const Window *window, const Probe *probe, const Survivors *before,
                     Survivors *survivors) {
    const Shell *shells = window->layout->shells + window->first_line;
    uint32 offered = before != NULL ? before->live_count : window->lines;
    uint32 last_rows = rows_in_line(window->layout, window->first_line + window->lines - 1);
    float nearest = probe->nearest, farthest = probe->farthest;
    uint32 count = 0;

    for (uint32 i = 0; i < offered; i++) {
        uint32 line = before != NULL ? before->live[i] : i;

        survivors->live[count] = (uint8)line;
        count += shell_meets(&shells[line], nearest, farthest);
    }
    survivors->live_count = count;
    if (before != NULL) {
        row_sieve()->combine(LINE_COPY, survivors->rows, before->rows,
                             (LiveLines){survivors->live, count, 0});
    } else if (count > 0) {
        uint32 first = survivors->live[0], last = survivors->live[count - 1];

        memset(&survivors->rows[first], 0xFF, (last - first + 1) * sizeof(BitLine));
        if (last == window->lines - 1)
            keep_first_rows(&survivors->rows[last], last_rows);
    }
}

/* From evenly spread lines when many are live. */
static uint32 estimate_rows(const Survivors *survivors) {
    uint8 counted[COUNTED_LINES];

    if (survivors->live_count <= COUNTED_LINES)
        return count_rows(survivors->rows, survivors->live, survivors->live_count);
    for (uint32 i = 0; i < COUNTED_LINES; i++)
        counted[i] = survivors->live[(2 * i + 1) * survivors->live_count / (2 * COUNTED_LINES)];
    return count_rows(survivors->rows, counted, COUNTED_LINES) * survivors->live_count /
           COUNTED_LINES;
}

/* A column with a range of several bins ORs them in `either` first. */
typedef struct Round {
    BitLine either[MAX_STRIPE_LINES];
    Survivors *survivors;
    int count;
    uint32 starts[MAX_COLUMNS_AT_ONCE];
    bool opens_range[MAX_COLUMNS_AT_ONCE];
    bool closes_range[MAX_COLUMNS_AT_ONCE];
} pg_attribute_aligned(LINE_BYTES) Round;

static void apply_vector(void *context, int place, const void *vector, LiveLines live) {
    Round *round = context;
    const RowSieve *kernels = row_sieve();
    bool opens = round->opens_range[place], closes = round->closes_range[place];

    if (!(opens && closes)) {
        kernels->combine(opens ? LINE_COPY : LINE_OR, round->either, vector, live);
        vector = round->either;
        live.column_start = 0;
    }
    if (closes)
        kernels->combine(LINE_AND, round->survivors->rows, vector, live);
}

static void read_round(const Window *window, Round *round) {
    read_columns(window, &window->layout->vectors, round->starts, round->count,
                 round->survivors->live, round->survivors->live_count, apply_vector, round);
    window->work->probes += round->count;
    round->count = 0;
}

static void add_column(const Window *window, const BinRanges *bins, uint32 column, Round *round) {
    const Layout *layout = window->layout;

    for (uint32 bin = bins->first[column]; bin <= bins->last[column]; bin++) {
        if (round->count == MAX_COLUMNS_AT_ONCE)
            read_round(window, round);
        round->starts[round->count] =
            column_item(&layout->vectors, window->stripe, column * layout->boxes.bins + bin,
                        window->first_line);
        round->opens_range[round->count] = bin == bins->first[column];
        round->closes_range[round->count++] = bin == bins->last[column];
    }
}

uint32 sieve_by_boxes(const Window *window, Probe *probe, const Probe *parent, uint32 rows,
                      Survivors *survivors) {
    const BoxPlan *plan = &probe->box_plan;
    Round round;

    if (survivors->live_count == 0)
        return 0;
    if (!probe->has_box_plan)
        box_bins_plan(&window->layout->boxes, &probe->bins, probe->point_count,
                      parent != NULL ? &parent->box_plan : NULL, &probe->box_plan);
    probe->has_box_plan = true;

    round.survivors = survivors;
    round.count = 0;
    rows = Min(rows, survivors->live_count * LINE_ROWS);
    for (uint32 done = 0; done < plan->count && rows > FEW_ROWS;) {
        uint32 before = rows;

        while (done < plan->count && round.count < VECTORS_IN_ROUND)
            add_column(window, &probe->bins, plan->columns[done++], &round);
        read_round(window, &round);
        survivors->live_count =
            row_sieve()->drop_empty(survivors->rows, survivors->live, survivors->live_count);
        rows = estimate_rows(survivors);

        /* What is left is the point's own crowd, or has boxes too wide to tell. */
        if (rows <= 4 * FEW_ROWS ? rows > before - before / 8
                                 : rows > before - before / 4 && rows > survivors->live_count * 128)
            break;
    }
    return rows;
}
