/*
 * sieve_boxes.c: ruling out lines by their shells, then rows by ANDing bit vectors, for as long as
 * that is cheaper than going on by other means.
 */
#include "rbv/sieve.h"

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
        for (uint32 i = 0; i < count; i++)
            survivors->rows[survivors->live[i]] = before->rows[survivors->live[i]];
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

typedef struct Intersection {
    BitLine *rows;
    uint32 joined;
} Intersection;

static void intersect(void *context, const Stretch *vectors, bool *has_rows) {
    const Intersection *intersection = context;

    row_sieve()->intersect(vectors, intersection->joined, intersection->rows, has_rows);
}

/* Finding a page takes as long as sieving with it, so the next round's are found meanwhile. */
static void expect_columns(const Window *window, const Probe *probe, uint32 first, uint32 end,
                           uint32 line) {
    const Layout *layout = window->layout;
    uint32 items[2 * COLUMNS_ABREAST];
    int count = 0;

    for (uint32 place = first; place < Min(end, probe->box_plan.count); place++) {
        uint32 column = probe->box_plan.columns[place];

        items[count++] = column_item(&layout->vectors, window->stripe,
                                     column * layout->boxes.bins + probe->bins.first[column],
                                     window->first_line + line);
    }
    segment_expect(window->part->segment, &layout->vectors.array, items, count);
}

/* Applies as many of the plan's columns as fit a round, from `done` on. Returns the next. */
static uint32 read_round(const Window *window, const Probe *probe, uint32 done,
                         Survivors *survivors) {
    const Layout *layout = window->layout;
    Intersection intersection = {survivors->rows};
    Round round = {.apply = intersect, .context = &intersection};

    for (; done < probe->box_plan.count; done++) {
        uint32 column = probe->box_plan.columns[done];
        uint32 first = probe->bins.first[column], last = probe->bins.last[column];

        if (round.count + last - first >= COLUMNS_ABREAST)
            break;
        for (uint32 bin = first; bin <= last; bin++) {
            intersection.joined |= (uint32)(bin > first) << round.count;
            round.starts[round.count++] =
                column_item(&layout->vectors, window->stripe, column * layout->boxes.bins + bin,
                            window->first_line);
        }
    }
    for (int repeated = round.count; repeated < COLUMNS_ABREAST; repeated++)
        intersection.joined |= 1U << repeated;
    survivors->live_count =
        sieve_round(window, &layout->vectors, &round, survivors->live, survivors->live_count);
    window->work->probes += round.count;
    return done;
}

uint32 sieve_by_boxes(const Window *window, Probe *probe, const Probe *parent, uint32 rows,
                      Survivors *survivors) {
    const BoxPlan *plan = &probe->box_plan;

    if (survivors->live_count == 0)
        return 0;
    if (!probe->has_box_plan)
        box_bins_plan(&window->layout->boxes, &probe->bins, probe->point_count,
                      parent != NULL ? &parent->box_plan : NULL, &probe->box_plan);
    probe->has_box_plan = true;

    rows = Min(rows, survivors->live_count * LINE_ROWS);
    for (uint32 done = 0; done < plan->count && rows > FEW_ROWS;) {
        uint32 before = rows;

        expect_columns(window, probe, done == 0 ? 0 : done + COLUMNS_ABREAST,
                       done + 2 * COLUMNS_ABREAST, survivors->live[0]);
        done = read_round(window, probe, done, survivors);
        rows = estimate_rows(survivors);

        /* What is left is the point's own crowd, or has boxes too wide to tell. */
        if (rows <= 4 * FEW_ROWS ? rows > before - before / 8
                                 : rows > before - before / 4 && rows > survivors->live_count * 128)
            break;
    }
    return rows;
}
