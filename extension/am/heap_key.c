/*
 * heap_key.c: fetching a row and computing its key, which may be an expression.
 */
#include "am/heap_key.h"

#include "access/tableam.h"
#include "executor/executor.h"
#include "utils/memutils.h"

#include "am/heap_ring.h"

struct HeapKeys {
    Relation heap;
    Relation index;
    MemoryContext memory;
    IndexFetchTableData *fetch; /* NULL until the first row, which some scans never need */
    TupleTableSlot *slot;
    ExprState *expression; /* NULL if the key is a column */
    ExprContext *context;
    HeapRing ring;
    RowTest test;
    void *test_context;
};

HeapKeys *heap_keys_create(Relation heap, Relation index) {
    HeapKeys *keys = palloc(sizeof(HeapKeys));

    *keys = (HeapKeys){heap, index, CurrentMemoryContext};
    return keys;
}

void heap_keys_use_ring(HeapKeys *keys, BufferAccessStrategy ring) {
    keys->ring = heap_ring_make(keys->heap, keys->index, ring);
}

void heap_keys_use_test(HeapKeys *keys, RowTest test, void *context) {
    keys->test = test;
    keys->test_context = context;
}

static void begin_fetching(HeapKeys *keys) {
    MemoryContext outer = MemoryContextSwitchTo(keys->memory);
    List *expressions = RelationGetIndexExpressions(keys->index);

    keys->fetch = table_index_fetch_begin(keys->heap);

    /* A copy, because a slot would pin the table's own descriptor until it is dropped. */
    keys->slot = MakeSingleTupleTableSlot(CreateTupleDescCopyConstr(RelationGetDescr(keys->heap)),
                                          table_slot_callbacks(keys->heap));
    keys->context = CreateStandaloneExprContext();
    keys->context->ecxt_scantuple = keys->slot;
    if (keys->index->rd_index->indkey.values[0] == InvalidAttrNumber)
        keys->expression = ExecInitExpr(linitial(expressions), NULL);
    MemoryContextSwitchTo(outer);
}

static bool is_changing(Snapshot snapshot) {
    return snapshot->snapshot_type == SNAPSHOT_DIRTY &&
           (TransactionIdIsValid(snapshot->xmin) || TransactionIdIsValid(snapshot->xmax));
}

bool visit_heap_key(HeapKeys *keys, ItemPointerData tid, Snapshot snapshot, KeyVisitor visit,
                    void *context) {
    bool call_again = false, is_null = true;

    if (keys->fetch == NULL)
        begin_fetching(keys);
    heap_ring_pin_row(&keys->ring, &tid);
    if (table_index_fetch_tuple(keys->fetch, &tid, snapshot, keys->slot, &call_again, NULL) &&
        !is_changing(snapshot) &&
        (keys->test == NULL || keys->test(keys->test_context, keys->slot))) {
        MemoryContext outer = MemoryContextSwitchTo(keys->context->ecxt_per_tuple_memory);
        Datum key;

        heap_ring_pin_toast(&keys->ring, keys->slot);
        key = keys->expression != NULL
                  ? ExecEvalExpr(keys->expression, keys->context, &is_null)
                  : slot_getattr(keys->slot, keys->index->rd_index->indkey.values[0], &is_null);
        if (!is_null)
            visit(context, key);
        MemoryContextSwitchTo(outer);
        ResetExprContext(keys->context);
    }
    ExecClearTuple(keys->slot);
    table_index_fetch_reset(keys->fetch);
    heap_ring_unpin(&keys->ring);
    return !is_null;
}
