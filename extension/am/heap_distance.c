/*
 * heap_distance.c: applying a scan's ordering operator to rows of the table.
 */
#include "am/heap_distance.h"

#include "am/heap_key.h"
#include "am/heap_prefetch.h"

struct HeapDistances {
    IndexScanDesc scan;
    HeapKeys *keys;
    Datum query;
    double distance;
};

HeapDistances *heap_distances_create(const SearchScope *scope) {
    HeapDistances *distances = palloc(sizeof(HeapDistances));
    IndexScanDesc scan = scope->scan;

    *distances = (HeapDistances){scan, heap_keys_create(scan->heapRelation, scan->indexRelation)};
    return distances;
}

static void apply_ordering(void *context, Datum key) {
    HeapDistances *distances = context;
    ScanKey ordering = distances->scan->orderByData;

    distances->distance = DatumGetFloat8(
        FunctionCall2Coll(&ordering->sk_func, ordering->sk_collation, key, distances->query));
}

bool heap_distance(HeapDistances *distances, const Part *part, uint32 row, Datum query,
                   double *distance) {
    IndexScanDesc scan = distances->scan;
    ItemPointerData tid;

    part_tids(part, &row, 1, &tid);
    if (!ItemPointerIsValid(&tid))
        return false;
    sample_heap_read(scan->heapRelation, &tid);
    distances->query = query;
    if (!visit_heap_key(distances->keys, tid, scan->xs_snapshot, apply_ordering, distances))
        return false;
    *distance = distances->distance;
    return true;
}

void read_queued_rows_ahead(const SearchScope *scope, const QueuedRow *rows, int count) {
    int64 pages = scope->work->pages;
    ItemPointerData tids[MAX_MATCHES];
    ReadAhead ahead;

    Assert(count <= MAX_MATCHES);
    if (count < 2 || !read_ahead_begin(&ahead, scope->scan->indexRelation, NULL))
        return;
    for (int i = 0; i < count; i++) {
        const Part *part = &scope->parts[rows[i].part];
        SegmentArray array = tid_array(part->rows);

        if (part->segment != NULL)
            segment_want(&ahead, part->segment, &array, rows[i].row, 1);
    }
    read_ahead_finish(&ahead);

    for (int i = 0; i < count; i++)
        part_tids(&scope->parts[rows[i].part], &rows[i].row, 1, &tids[i]);
    scope->work->pages = pages; /* a search's work must not depend on what is in buffers */
    read_heap_ahead(scope->scan->heapRelation, tids, count);
}
