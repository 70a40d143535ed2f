/*
 * containment.c: sieving a window for each probe, and checking what is left.
 *
 * All points are tried on one window before the next, so that each row is found once.
 */
#include "rbv/containment.h"

#include "miscadmin.h"

#include "rbv/sieve.h"

struct Containment {
    const SearchScope *scope;
    const float *const *points;
    uint32 point_count;
    Probe *roots;
    uint32 root_count;

    Found found;
    uint32 found_capacity;
    uint32 first_row; /* of the window, and of is_found */
    BitLine is_found[MAX_STRIPE_LINES];
    const SphereVisitor *also_show;
};

Containment *containment_open(const SearchScope *scope) {
    Containment *search = palloc0(sizeof(Containment));

    search->scope = scope;
    search->found_capacity = MAX_MATCHES;
    search->found.rows = palloc(search->found_capacity * sizeof(uint32));
    return search;
}

void containment_start(Containment *search, const float *const *points, uint32 point_count) {
    search->points = points;
    search->point_count = point_count;
    search->roots = probes_create(points, point_count, &search->root_count);
}

static uint64 *found_word(Containment *search, uint32 row) {
    uint32 word = (row - search->first_row) / 64;

    return &search->is_found[word / LINE_WORDS].words[word % LINE_WORDS];
}

static void add_found(Containment *search, uint32 row, Verdict verdict) {
    Found *found = &search->found;

    if (found->count == search->found_capacity) {
        search->found_capacity *= 2;
        found->rows = repalloc(found->rows, search->found_capacity * sizeof(uint32));
    }
    found->rows[found->count++] = row;
    *found_word(search, row) |= (uint64)1 << row % 64;
    if (verdict == POINT_TOO_CLOSE_TO_CALL) {
        found->has_close_call = true;
        search->scope->work->rechecked++;
    }
}

typedef struct Checking {
    Containment *search;
    const float *const *points;
    uint32 point_count;
} Checking;

static void check_row(void *context, uint32 row, const PackedSphere *sphere) {
    const Checking *checking = context;
    Containment *search = checking->search;
    Verdict verdict = POINT_OUTSIDE;

    for (uint32 i = 0; i < checking->point_count && verdict == POINT_OUTSIDE; i++)
        verdict = judge_point(sphere, checking->points[i], search->scope->width);
    if (verdict == POINT_OUTSIDE)
        return;
    add_found(search, row, verdict);
    if (search->also_show != NULL)
        search->also_show->visit(search->also_show->context, row, sphere);
}

/* What a probe leaves to its halves. A root starts with no probe, no survivors and any rows. */
typedef struct Inheritance {
    const Probe *probe;
    const Survivors *survivors;
    uint32 rows;
} Inheritance;

static void search_for_probe(Containment *search, const Window *window, Probe *probe,
                             Inheritance parent) {
    Checking checking = {search, probe->points, probe->point_count};
    Survivors survivors;
    uint32 rows;

    sieve_by_shells(window, probe, parent.survivors, &survivors);
    rows = sieve_by_boxes(window, probe, parent.probe, parent.rows, &survivors);
    if (probe->halves != NULL && rows > FEW_ROWS + 2 * probe->point_count) {
        for (int i = 0; i < 2; i++)
            search_for_probe(search, window, &probe->halves[i],
                             (Inheritance){probe, &survivors, rows});
        return;
    }
    if (probe->halves == NULL && rows > 4 * FEW_ROWS)
        sieve_by_cells(window, probe, OWN_RADIUS, &survivors);
    visit_survivors(window, &survivors, search->is_found, (SphereVisitor){check_row, &checking});
}

const Found *containment_search(Containment *search, const Window *window,
                                const SphereVisitor *also_show) {
    for (uint32 i = 0; i < search->found.count; i++)
        *found_word(search, search->found.rows[i]) = 0;
    search->found = (Found){search->found.rows};
    search->first_row = window->first_line * LINE_ROWS;
    search->also_show = also_show;

    if (window->layout == NULL) {
        Checking checking = {search, search->points, search->point_count};

        visit_tail(window, (SphereVisitor){check_row, &checking});
        return &search->found;
    }
    for (uint32 i = 0; i < search->root_count; i++) {
        CHECK_FOR_INTERRUPTS();
        if (window->first_line == 0)
            probe_locate(&search->roots[i], window->layout);
        search_for_probe(search, window, &search->roots[i], (Inheritance){.rows = PG_UINT32_MAX});
    }
    return &search->found;
}
