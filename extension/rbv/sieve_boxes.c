/*
 * sieve_boxes.c: ruling out rows by ANDing bit vectors, for as long as that is cheaper than going
 * on by other means.
 */
#include "rbv/sieve.h"

#define COUNTED_LINES 8

/* With more rows than this, a round is likely to be followed by another. */
#define MANY_ROWS 100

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

typedef struct Intersection {
    Round round;
    uint32 joined;
    uint32 end; /* in the plan */
    BitLine *rows;
} Intersection;

static void intersect(void *context, const Stretch *vectors, bool *has_rows) {
    const Intersection *intersection = context;

    row_sieve()->intersect(vectors, intersection->joined, intersection->rows, has_rows);
}

/* Takes as many of the plan's columns as fit a round, from `first` on, and starts to fetch them. */
static void prepare_round(const Window *window, const Probe *probe, uint32 first,
                          Survivors *survivors, Intersection *next) {
    const Layout *layout = window->layout;
    Round *round = &next->round;

    *next = (Intersection){{.apply = intersect, .context = next}, .rows = survivors->rows};
    for (next->end = first; next->end < probe->box_plan.count; next->end++) {
        uint32 column = probe->box_plan.columns[next->end];
        uint32 lowest = probe->bins.first[column], highest = probe->bins.last[column];

        if (round->count + highest - lowest >= COLUMNS_ABREAST)
            break;
        for (uint32 bin = lowest; bin <= highest; bin++) {
            next->joined |= (uint32)(bin > lowest) << round->count;
            round->starts[round->count++] =
                column_item(&layout->vectors, window->stripe, column * layout->boxes.bins + bin,
                            window->first_line);
        }
    }
    for (int repeated = round->count; repeated < COLUMNS_ABREAST; repeated++)
        next->joined |= 1U << repeated;
    expect_round(window, &layout->vectors, round, survivors->live, survivors->live_count);
}

/* What is left is the point's own crowd, or has boxes too wide to tell. */
static bool has_stalled(uint32 rows_before, uint32 rows, uint32 lines) {
    if (rows <= 4 * FEW_ROWS)
        return rows > rows_before - rows_before / 8;
    return rows > rows_before - rows_before / 4 && rows > lines * 128;
}

uint32 sieve_by_boxes(const Window *window, Probe *probe, const Probe *parent, uint32 rows,
                      Survivors *survivors) {
    Intersection rounds[2];

    if (survivors->live_count == 0)
        return 0;
    if (!probe->has_box_plan)
        box_bins_plan(&window->layout->boxes, &probe->bins, probe->point_count,
                      parent != NULL ? &parent->box_plan : NULL, &probe->box_plan);
    probe->has_box_plan = true;

    rows = Min(rows, survivors->live_count * LINE_ROWS);
    for (uint32 done = 0, turn = 0, before = 0; done < probe->box_plan.count && rows > FEW_ROWS;
         turn ^= 1) {
        const Intersection *now = &rounds[turn];

        /* Fetching a round takes longer than applying it, so the next is fetched meanwhile. */
        if (before <= MANY_ROWS)
            prepare_round(window, probe, done, survivors, &rounds[turn]);
        done = now->end;
        before = rows;
        if (before > MANY_ROWS)
            prepare_round(window, probe, done, survivors, &rounds[turn ^ 1]);

        survivors->live_count = sieve_round(window, &window->layout->vectors, &now->round,
                                            survivors->live, survivors->live_count);
        window->work->probes += now->round.count;
        rows = estimate_rows(survivors);
        if (has_stalled(before, rows, survivors->live_count))
            break;
    }
    return rows;
}
