/*
 * nearest.c: ordering by bounds, and by the heap value where bounds overlap.
 *
 * Rows stream in the order of a lower bound on their distance. Each pass over the index selects
 * the next batch of that stream, and the farthest row selected so far is the radius of its sieves.
 * A row leaves only once no row behind it in the stream can be nearer.
 */
#include "rbv/nearest.h"

#include <math.h>

#include "lib/pairingheap.h"
#include "miscadmin.h"

#include "am/heap_distance.h"
#include "rbv/hypersphere.h"
#include "rbv/sieve.h"

#define FIRST_BATCH 24
#define BATCH_GROWTH 16

typedef struct Bounded {
    double lower;
    double upper;
    int part;
    uint32 row;
} Bounded;

typedef struct Measured {
    pairingheap_node node;
    double distance;
    ItemPointerData tid;
} Measured;

struct Nearest {
    const SearchScope *scope;
    MemoryContext memory;
    HeapDistances *heap; /* NULL until it is needed */
    float *scratch;

    Datum query;
    const float *point;
    Containment *among;
    pairingheap measured;

    Bounded *batch;
    uint32 wanted;
    uint32 count;
    uint32 taken;

    /* The pass selects the rows between these two. */
    Bounded after;
    Bounded before;
    int part;
};

static int compare_bounded(const void *left, const void *right) {
    const Bounded *a = left, *b = right;

    if (a->lower != b->lower)
        return a->lower < b->lower ? -1 : 1;
    if (a->part != b->part)
        return a->part - b->part;
    return (a->row > b->row) - (a->row < b->row);
}

static int nearer_on_top(const pairingheap_node *left, const pairingheap_node *right,
                         void *unused) {
    double a = ((const Measured *)left)->distance, b = ((const Measured *)right)->distance;

    return (a < b) - (a > b);
}

Nearest *nearest_open(const SearchScope *scope) {
    Nearest *search = palloc0(sizeof(Nearest));

    search->scope = scope;
    search->memory = CurrentMemoryContext;
    search->scratch = palloc(scope->width * sizeof(float));
    return search;
}

void nearest_start(Nearest *search, Datum query, Containment *among) {
    search->query = query;
    search->point = vector_floats(vector_value(query));
    search->among = among;
    search->measured = (pairingheap){.ph_compare = nearer_on_top};
    search->batch = NULL;
    search->count = search->taken = 0;
    search->after = (Bounded){.lower = -INFINITY};
}

static void trim_batch(Nearest *search) {
    qsort(search->batch, search->count, sizeof(Bounded), compare_bounded);
    if (search->count > search->wanted) {
        search->before = search->batch[search->wanted];
        search->count = search->wanted;
    }
}

static void offer_row(void *context, uint32 row, const PackedSphere *sphere) {
    Nearest *search = context;
    uint32 dimensions = search->scope->width;
    double distance = packed_distance(sphere, search->point, dimensions, search->scratch);
    double error = packing_error(sphere, dimensions) + distance * 1e-9;
    Bounded offered = {distance - error, distance + error, search->part, row};

    if (compare_bounded(&offered, &search->before) >= 0 ||
        compare_bounded(&offered, &search->after) <= 0)
        return;
    search->batch[search->count++] = offered;
    if (search->count == 2 * search->wanted)
        trim_batch(search);
}

static void offer_segment_window(Nearest *search, const Window *window, SphereVisitor offer) {
    double radius = (search->before.lower + window->layout->largest_error) * (1 + 1e-6);
    Probe probe = {.points = &search->point, .point_count = 1, .middle = search->point};
    Survivors survivors;

    probe_locate(&probe, window->layout);
    probe_widen(&probe, window->layout, radius);
    sieve_lines(window, &probe, NULL, &survivors);
    sieve_by_cells(window, &probe, nextafterf((float)Max(radius, 0), INFINITY), &survivors);
    visit_survivors(window, &survivors, NULL, offer);
}

static void select_batch(Nearest *search) {
    size_t most = Max((size_t)work_mem * 1024 / (2 * sizeof(Bounded)), FIRST_BATCH);
    SphereVisitor offer = {offer_row, search};
    Window window = {.reads_all = search->among != NULL};

    if (search->batch == NULL) {
        search->wanted = FIRST_BATCH;
    } else {
        search->after = search->batch[search->count - 1];
        search->wanted = (uint32)Min(Min((size_t)search->wanted * BATCH_GROWTH, most), 1 << 23);
        pfree(search->batch);
    }
    search->batch = palloc(2 * sizeof(Bounded) * search->wanted);
    search->count = search->taken = 0;
    search->before = (Bounded){.lower = INFINITY};

    while (next_window(search->scope, &window)) {
        search->part = (int)(window.part - search->scope->parts);
        if (search->among != NULL)
            containment_search(search->among, &window, &offer);
        else if (window.layout != NULL)
            offer_segment_window(search, &window, offer);
        else
            visit_tail(&window, offer);
    }
    trim_batch(search);
}

/* No row that is still in the stream is nearer than this. Infinite at its end. */
static double next_lower_bound(const Nearest *search) {
    return search->taken < search->count ? search->batch[search->taken].lower
                                         : search->before.lower;
}

static void measure(Nearest *search, ItemPointerData tid) {
    Measured *measured;
    double distance;

    if (search->heap == NULL) {
        MemoryContext outer = MemoryContextSwitchTo(search->memory);

        search->heap = heap_distances_open(search->scope->scan);
        MemoryContextSwitchTo(outer);
    }
    search->scope->work->rechecked++;
    if (!heap_distance(search->heap, tid, search->query, &distance))
        return;
    measured = palloc(sizeof(Measured));
    measured->distance = distance;
    measured->tid = tid;
    pairingheap_add(&search->measured, &measured->node);
}

static double nearest_measured(Nearest *search) {
    return pairingheap_is_empty(&search->measured)
               ? INFINITY
               : ((Measured *)pairingheap_first(&search->measured))->distance;
}

bool nearest_next(Nearest *search, ItemPointer tid) {
    Measured *nearest;

    if (search->batch == NULL)
        select_batch(search);
    while (next_lower_bound(search) < nearest_measured(search)) {
        Bounded next;

        CHECK_FOR_INTERRUPTS();
        if (search->taken == search->count) {
            select_batch(search);
            continue;
        }
        next = search->batch[search->taken++];
        part_tids(&search->scope->parts[next.part], &next.row, 1, tid);
        if (!ItemPointerIsValid(tid))
            continue;
        if (next.upper <= Min(next_lower_bound(search), nearest_measured(search)))
            return true;
        measure(search, *tid);
    }
    if (pairingheap_is_empty(&search->measured))
        return false;
    nearest = (Measured *)pairingheap_remove_first(&search->measured);
    *tid = nearest->tid;
    pfree(nearest);
    return true;
}
