/*
 * containment.c: sieving a window for each probe, and checking what is left.
 *
 * All points are tried on one window before the next, so that each row is found once.
 */
#include "rbv/containment.h"

#include "miscadmin.h"

#include "rbv/sieve.h"

/* For each point of a probe, the rows that take less time to check than its halves to sieve. */
#define FEW_FOR_SCATTERED 3
#define FEW_FOR_TIGHT 8
#define FEW_AFTER_CELLS 32

/* The cell bounds cost the same however few rows a line has left. They pay above these. */
#define DENSE_FOR_ONE_POINT 2
#define DENSE_FOR_SEVERAL 64

/* They are read again once a probe's spread has fallen to this share. */
#define MUCH_TIGHTER 0.6F

struct Containment {
    const SearchScope *scope;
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
    Probe *probes;
    uint32 probe_count;
} Checking;

static void check_row(void *context, uint32 row, const PackedSphere *sphere) {
    const Checking *checking = context;
    Containment *search = checking->search;
    Verdict verdict = POINT_OUTSIDE;

    for (uint32 i = 0; i < checking->probe_count && verdict == POINT_OUTSIDE; i++)
        verdict = probe_judge(sphere, &checking->probes[i], search->scope->width);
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
    float sieved_spread; /* of the last probe above that the cells were read for */
} Inheritance;

/* Whether the middle can stand for the points. The more they are, the wider a spread still pays. */
static bool is_tight(const Window *window, Probe *probe, const Survivors *survivors) {
    uint32 line = window->first_line + survivors->live[survivors->live_count / 2];

    probe_measure(probe, window->layout->dimensions);
    return probe->spread <
           window->layout->shells[line].radius * (0.1F + 0.08F * log2f((float)probe->point_count));
}

/* Sieves for all the probe's points at once. True if the rest is better left to its halves. */
static bool sieve_together(const Window *window, Probe *probe, Inheritance *left,
                           Survivors *survivors) {
    uint32 few;

    if (left->rows <= FEW_ROWS + FEW_FOR_SCATTERED * probe->point_count ||
        survivors->live_count == 0)
        return false;
    if (!is_tight(window, probe, survivors))
        return true;
    if (left->rows > survivors->live_count * DENSE_FOR_SEVERAL &&
        probe->spread < left->sieved_spread * MUCH_TIGHTER) {
        sieve_by_cells(window, probe, OWN_RADIUS, survivors);
        left->rows = count_rows(survivors->rows, survivors->live, survivors->live_count);
        left->sieved_spread = probe->spread;
    }
    few = left->sieved_spread < INFINITY ? FEW_AFTER_CELLS : FEW_FOR_TIGHT;
    return left->rows > FEW_ROWS + few * probe->point_count;
}

static void search_for_probe(Containment *search, const Window *window, Probe *probe,
                             Inheritance parent) {
    Checking checking = {search, probe, 1};
    Survivors survivors;
    Inheritance left = {probe, &survivors, .sieved_spread = parent.sieved_spread};

    sieve_lines(window, probe, parent.survivors, &survivors);
    left.rows = sieve_by_boxes(window, probe, parent.probe, parent.rows, &survivors);
    if (probe->halves != NULL && sieve_together(window, probe, &left, &survivors)) {
        search_for_probe(search, window, &probe->halves[0], left);
        search_for_probe(search, window, &probe->halves[1], left);
        return;
    }
    if (probe->halves == NULL &&
        left.rows > 4 * FEW_ROWS + survivors.live_count * DENSE_FOR_ONE_POINT)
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
        Checking checking = {search, search->roots, search->root_count};

        visit_tail(window, (SphereVisitor){check_row, &checking});
        return &search->found;
    }
    for (uint32 i = 0; i < search->root_count; i++) {
        CHECK_FOR_INTERRUPTS();
        if (window->first_line == 0)
            probe_locate(&search->roots[i], window->layout);
        search_for_probe(search, window, &search->roots[i],
                         (Inheritance){.rows = PG_UINT32_MAX, .sieved_spread = INFINITY});
    }
    return &search->found;
}
