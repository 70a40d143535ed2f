/*
 * nearest.c: ordering by bounds on the distance, and by the heap value where they overlap.
 *
 * Each pass over the index selects the next batch of rows in order of lower bound. A row is
 * returned only once no row that is still to come can be nearer.
 */
#include "rbv/nearest.h"

#include <math.h>

#include "miscadmin.h"

#include "am/heap_distance.h"
#include "core/common/demand.h"
#include "core/common/row_queue.h"
#include "rbv/hypersphere.h"
#include "rbv/within.h"

struct Nearest {
    const SearchScope *scope;
    HeapDistances *heap;
    float *scratch;

    const float *point;
    RowFilter *const *filters;
    Containment *among;
    double beyond;     /* no row that is this far is wanted */
    RowQueue measured; /* rows whose exact distance is known */

    QueuedRow *batch;
    uint32 wanted;
    uint32 count;
    uint32 taken;
    uint32 read_ahead_to;

    /* A pass keeps the rows that sort between these two, and lowers `before` as its batch fills. */
    QueuedRow after;
    QueuedRow before;
    int part;
};

static int compare_bounded(const void *left, const void *right) {
    const QueuedRow *a = left, *b = right;

    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    if (a->part != b->part)
        return a->part < b->part ? -1 : 1;
    return (a->row > b->row) - (a->row < b->row);
}

Nearest *nearest_open(const SearchScope *scope) {
    Nearest *search = palloc0(sizeof(Nearest));

    search->scope = scope;
    search->heap = heap_distances_create(scope);
    search->scratch = palloc(scope->width * sizeof(float));
    return search;
}

void nearest_start(Nearest *search, const SearchQuery *query, Containment *among, double radius) {
    heap_distances_start(search->heap, query->order_by.value);
    search->point = vector_floats(vector_value(query->order_by.value));
    search->filters = query->filters;
    search->among = among;
    search->beyond = nextafter(Max(radius, 0), INFINITY);
    search->measured = (RowQueue){0};
    search->batch = NULL;
    search->count = search->taken = 0;
    search->after = (QueuedRow){.key = -INFINITY};
}

/* Sorts the batch and cuts it to `wanted` rows. The first row cut off is the new upper limit. */
static void trim_batch(Nearest *search) {
    qsort(search->batch, search->count, sizeof(QueuedRow), compare_bounded);
    if (search->count > search->wanted) {
        search->before = search->batch[search->wanted];
        search->count = search->wanted;
    }
}

static void offer_row(void *context, uint32 row, const PackedSphere *sphere) {
    Nearest *search = context;
    double error;
    double distance =
        bounded_distance(sphere, search->point, search->scope->width, search->scratch, &error);
    QueuedRow offered = {distance - error, distance + error, row, search->part};

    if (compare_bounded(&offered, &search->before) >= 0 ||
        compare_bounded(&offered, &search->after) <= 0)
        return;
    search->batch[search->count++] = offered;
    if (search->count == 2 * search->wanted)
        trim_batch(search);
}

static void select_batch(Nearest *search) {
    size_t most = Max((size_t)work_mem * 1024 / (2 * sizeof(QueuedRow)), FIRST_PASS_ROWS);
    SphereVisitor offer = {offer_row, search};
    ZoneRange range = {.reads_all = search->among != NULL, .filters = search->filters};

    if (search->batch == NULL) {
        search->wanted = FIRST_PASS_ROWS;
    } else {
        search->after = search->batch[search->count - 1];
        search->wanted = (uint32)Min(Min((size_t)search->wanted * PASS_GROWTH, most), 1 << 23);
        pfree(search->batch);
    }
    search->batch = palloc(2 * sizeof(QueuedRow) * search->wanted);
    search->count = search->taken = search->read_ahead_to = 0;
    search->before = (QueuedRow){.key = search->beyond};

    while (next_zone_range(search->scope, &range)) {
        search->part = (int)(range.part - search->scope->parts);
        if (search->among != NULL)
            containment_search(search->among, &range, &offer);
        else
            visit_rows_near(&range, search->point, search->before.key, offer);
    }
    trim_batch(search);
}

/* No row that has not been taken yet is nearer than this. Infinite if there is none. */
static double next_lower_bound(const Nearest *search) {
    if (search->taken < search->count)
        return search->batch[search->taken].key;
    return search->before.key < search->beyond ? search->before.key : INFINITY;
}

static double nearest_measured(const Nearest *search) {
    return search->measured.count > 0 ? search->measured.items[0].key : INFINITY;
}

/* Each row taken is fetched from the heap, either here or by the executor. */
static QueuedRow take_row(Nearest *search) {
    if (search->taken == search->read_ahead_to) {
        int count = Min((int)(search->count - search->taken), next_batch_rows(search->taken));

        read_queued_rows_ahead(search->scope, search->batch + search->taken, count);
        search->read_ahead_to += count;
    }
    return search->batch[search->taken++];
}

void nearest_next(Nearest *search, Matches *matches) {
    QueuedRow next;

    if (search->batch == NULL)
        select_batch(search);
    while (next_lower_bound(search) < nearest_measured(search)) {
        CHECK_FOR_INTERRUPTS();
        if (search->taken == search->count) {
            select_batch(search);
            continue;
        }
        next = take_row(search);
        if (next.upper <= Min(next_lower_bound(search), nearest_measured(search))) {
            add_match(matches, next.part, next.row);
            return;
        }
        search->scope->work->rechecked++;
        if (heap_distance(search->heap, &search->scope->parts[next.part], next.row, &next.key))
            row_queue_push(&search->measured, next);
    }
    if (search->measured.count > 0) {
        next = row_queue_pop(&search->measured);
        add_match(matches, next.part, next.row);
    }
}
