/*
 * verify_columns.c: comparing each row's values in the index with the table's.
 *
 * A hash would not do, as it does for keys: the index may spell a value otherwise, as 1.0 for 1.00.
 */
#include "am/verify_columns.h"

#include "access/tableam.h"
#include "catalog/index.h"
#include "utils/memutils.h"

#include "storage/columns/keyed_sort.h"
#include "storage/columns/read.h"
#include "storage/rewrite.h"

typedef struct HeapValues {
    const FilterColumns *columns;
    KeyedSort *sort;
    MemoryContext row_memory;
} HeapValues;

static void sort_values(void *sort, const Part *part, ItemPointer tid, Bytes values) {
    keyed_sort_add(sort, itemptr_encode(tid), values);
}

static void sort_heap_values(Relation index, ItemPointer tid, Datum *values, bool *is_null,
                             bool is_alive, void *context) {
    const HeapValues *heap = context;
    MemoryContext outer = MemoryContextSwitchTo(heap->row_memory);

    sort_values(heap->sort, NULL, tid, pack_values(heap->columns, values + 1, is_null + 1));
    MemoryContextSwitchTo(outer);
    MemoryContextReset(heap->row_memory);
}

static void compare_sorted(const FilterColumns *columns, KeyedSort *in_index, KeyedSort *in_heap) {
    Keyed indexed = keyed_sort_next(in_index);
    ItemPointerData tid;

    for (Keyed row; (row = keyed_sort_next(in_heap)).key != END_OF_KEYS;) {
        while (indexed.key < row.key)
            indexed = keyed_sort_next(in_index);
        if (indexed.key == row.key && have_equal_values(columns, indexed.bytes, row.bytes))
            continue;
        itemptr_decode(&tid, (int64)row.key);
        report_damage(columns->index,
                      psprintf("The table's row (%u,%u) has another value in a filter column.",
                               ItemPointerGetBlockNumber(&tid), ItemPointerGetOffsetNumber(&tid)));
    }
}

void verify_filter_columns(Relation heap, const View *view, Snapshot snapshot) {
    size_t memory = maintenance_bytes() / 3;
    const FilterColumns *columns = filter_columns_of(view->index);
    KeyedSort *in_index = keyed_sort_begin(memory);
    HeapValues in_heap = {
        columns, keyed_sort_begin(memory),
        AllocSetContextCreate(CurrentMemoryContext, "pgsieve row", ALLOCSET_DEFAULT_SIZES)};
    IndexInfo *info = BuildIndexInfo(view->index);

    for (const Part *part = view->parts; part < view->parts + view->part_count; part++) {
        if (part->segment != NULL)
            verify_stored_columns(columns, view->format, part->segment);
        part_visit_values(columns, part, memory, sort_values, in_index);
    }
    info->ii_Concurrent = true;
    table_index_build_scan(heap, view->index, info, true, false, sort_heap_values, &in_heap,
                           table_beginscan_strat(heap, snapshot, 0, NULL, true, true));
    compare_sorted(columns, in_index, in_heap.sort);
    keyed_sort_end(in_heap.sort);
    keyed_sort_end(in_index);
}
