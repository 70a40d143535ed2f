/*
 * heap_distance.c: applying a scan's ordering operator to rows of the table.
 */
#include "am/heap_distance.h"

#include "am/early_filter.h"
#include "am/heap_prefetch.h"
#include "am/known_distances.h"

#define MOST_EXPECTED_ROWS 64

/* A search that reads no more rows than this has no selective filter, so a test would not pay. */
#define ROWS_BEFORE_FILTERING 20

struct HeapDistances {
    const SearchScope *scope;
    HeapKeys *keys;
    uint64 search;
    Datum query;
    double distance;
    uint64 rows_read;
    int expected_count;
    QueuedRow expected[MOST_EXPECTED_ROWS];
    ItemPointerData tids[MOST_EXPECTED_ROWS];
};

HeapDistances *heap_distances_create(const SearchScope *scope) {
    HeapDistances *distances = palloc(sizeof(HeapDistances));
    IndexScanDesc scan = scope->scan;

    *distances = (HeapDistances){scope, heap_keys_create(scan->heapRelation, scan->indexRelation)};
    return distances;
}

void heap_distances_start(HeapDistances *distances, Datum query) {
    distances->search = begin_noting_distances();
    distances->query = query;
    distances->expected_count = 0;
    distances->rows_read = 0;
    heap_keys_use_test(distances->keys, NULL, NULL);
}

static void apply_ordering(void *context, Datum key) {
    HeapDistances *distances = context;
    ScanKey ordering = distances->scope->scan->orderByData;

    distances->distance = DatumGetFloat8(
        FunctionCall2Coll(&ordering->sk_func, ordering->sk_collation, key, distances->query));
    note_distance(distances->search, ordering->sk_func.fn_oid, key, distances->query,
                  distances->distance);
}

static ItemPointerData tid_of(const HeapDistances *distances, const Part *part, uint32 row) {
    ItemPointerData tid;

    for (int i = 0; i < distances->expected_count; i++)
        if (distances->expected[i].row == row &&
            &distances->scope->parts[distances->expected[i].part] == part)
            return distances->tids[i];
    part_tids(part, &row, 1, &tid);
    return tid;
}

bool heap_distance(HeapDistances *distances, const Part *part, uint32 row, double *distance) {
    IndexScanDesc scan = distances->scope->scan;
    ItemPointerData tid = tid_of(distances, part, row);

    if (!ItemPointerIsValid(&tid))
        return false;
    if (distances->rows_read++ == ROWS_BEFORE_FILTERING)
        use_early_filter(scan, distances->keys);
    sample_heap_read(scan->heapRelation, &tid);
    if (!visit_heap_key(distances->keys, tid, scan->xs_snapshot, apply_ordering, distances))
        return false;
    *distance = distances->distance;
    return true;
}

/* False if the backend is not waiting for a disk. */
static bool read_tids_ahead(const SearchScope *scope, const QueuedRow *rows, int count) {
    ReadAhead ahead;

    if (count < 2 || !read_ahead_begin(&ahead, scope->scan->indexRelation, NULL))
        return false;
    for (int i = 0; i < count; i++) {
        const Part *part = &scope->parts[rows[i].part];
        SegmentArray array = tid_array(part->rows);

        if (part->segment != NULL)
            segment_want(&ahead, part->segment, &array, rows[i].row, 1);
    }
    read_ahead_finish(&ahead);
    return true;
}

/* Takes the rows of one part together, so that their cache misses overlap. */
static void find_tids(const SearchScope *scope, const QueuedRow *rows, int count,
                      ItemPointerData *tids) {
    for (int first = 0, length; first < count; first += length) {
        uint32 numbers[MAX_MATCHES];

        for (length = 0; first + length < count && rows[first + length].part == rows[first].part;
             length++)
            numbers[length] = rows[first + length].row;
        part_tids(&scope->parts[rows[first].part], numbers, length, tids + first);
    }
}

void read_queued_rows_ahead(const SearchScope *scope, const QueuedRow *rows, int count) {
    int64 pages = scope->work->pages;
    ItemPointerData tids[MAX_MATCHES];

    Assert(count <= MAX_MATCHES);
    if (!read_tids_ahead(scope, rows, count))
        return;
    find_tids(scope, rows, count, tids);
    scope->work->pages = pages; /* a search's work must not depend on what is in buffers */
    read_heap_ahead(scope->scan->heapRelation, tids, count);
}

void expect_heap_distances(HeapDistances *distances, const QueuedRow *rows, int count) {
    Relation heap = distances->scope->scan->heapRelation;

    distances->expected_count = count = Min(count, MOST_EXPECTED_ROWS);
    memcpy(distances->expected, rows, count * sizeof(QueuedRow));
    read_tids_ahead(distances->scope, rows, count);
    find_tids(distances->scope, rows, count, distances->tids);
    read_heap_ahead(heap, distances->tids, count);
    prefetch_heap_keys(heap, distances->tids, count);
}
