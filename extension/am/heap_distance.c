/*
 * heap_distance.c: fetching a row and computing its key, which may be an expression.
 */
#include "am/heap_distance.h"

#include "access/tableam.h"
#include "catalog/index.h"
#include "executor/executor.h"
#include "utils/memutils.h"

#include "am/heap_prefetch.h"

struct HeapDistances {
    IndexScanDesc scan;
    MemoryContext memory;
    IndexFetchTableData *fetch; /* NULL until the first row, which most scans never need */
    TupleTableSlot *slot;
    ExprState *expression; /* NULL if the key is a column */
    ExprContext *context;
};

HeapDistances *heap_distances_create(const SearchScope *scope) {
    HeapDistances *distances = palloc(sizeof(HeapDistances));

    *distances = (HeapDistances){scope->scan, CurrentMemoryContext};
    return distances;
}

static void begin_fetching(HeapDistances *distances) {
    MemoryContext outer = MemoryContextSwitchTo(distances->memory);
    Relation heap = distances->scan->heapRelation;
    List *expressions = RelationGetIndexExpressions(distances->scan->indexRelation);

    distances->fetch = table_index_fetch_begin(heap);

    /* A copy, because a slot would pin the table's own descriptor until it is dropped. */
    distances->slot = MakeSingleTupleTableSlot(CreateTupleDescCopyConstr(RelationGetDescr(heap)),
                                               table_slot_callbacks(heap));
    distances->context = CreateStandaloneExprContext();
    distances->context->ecxt_scantuple = distances->slot;
    if (expressions != NIL)
        distances->expression = ExecInitExpr(linitial(expressions), NULL);
    MemoryContextSwitchTo(outer);
}

bool heap_distance(HeapDistances *distances, const Part *part, uint32 row, Datum query,
                   double *distance) {
    IndexScanDesc scan = distances->scan;
    ScanKey ordering = scan->orderByData;
    bool call_again = false, is_null = true;
    ItemPointerData tid;

    if (distances->fetch == NULL)
        begin_fetching(distances);
    part_tids(part, &row, 1, &tid);
    if (ItemPointerIsValid(&tid))
        sample_heap_read(scan->heapRelation, &tid);
    if (ItemPointerIsValid(&tid) &&
        table_index_fetch_tuple(distances->fetch, &tid, scan->xs_snapshot, distances->slot,
                                &call_again, NULL)) {
        MemoryContext outer = MemoryContextSwitchTo(distances->context->ecxt_per_tuple_memory);
        Datum key = distances->expression != NULL
                        ? ExecEvalExpr(distances->expression, distances->context, &is_null)
                        : slot_getattr(distances->slot,
                                       scan->indexRelation->rd_index->indkey.values[0], &is_null);

        if (!is_null)
            *distance = DatumGetFloat8(
                FunctionCall2Coll(&ordering->sk_func, ordering->sk_collation, key, query));
        MemoryContextSwitchTo(outer);
        ResetExprContext(distances->context);
    }
    ExecClearTuple(distances->slot);
    table_index_fetch_reset(distances->fetch);
    return !is_null;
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
