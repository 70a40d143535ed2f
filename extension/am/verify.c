/*
 * verify.c: pgsieve_verify.
 *
 * Each row of the index and of the table becomes one number, its TID followed by a hash of its
 * entry. Sorting both lists finds every missing or repeated row, in bounded memory.
 */
#include "am/callbacks.h"

#include "access/tableam.h"
#include "access/xlog.h"
#include "catalog/index.h"
#include "catalog/pg_operator.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/tuplesort.h"

#include "am/verify_columns.h"
#include "storage/cache.h"
#include "storage/merge.h"

#define HASH_BITS 15
#define UNKNOWN_HASH ((1 << HASH_BITS) - 1)

typedef struct RowSort {
    const OperatorClass *operator_class;
    Tuplesortstate *rows;
    MemoryContext row_memory;
} RowSort;

static RowSort begin_sort(Relation index) {
    return (RowSort){
        operator_class_of(index),
        tuplesort_begin_datum(INT8OID, Int8LessOperator, InvalidOid, false,
                              Max(maintenance_work_mem / 2, 64), NULL, TUPLESORT_NONE),
        AllocSetContextCreate(CurrentMemoryContext, "pgsieve row", ALLOCSET_DEFAULT_SIZES),
    };
}

static uint32 hash_of(const SegmentFormat *format, NewEntry entry) {
    uint32 bytes = entry_bytes(format, entry.width), hash = 0;

    if (bytes > 0 && format->lossy == NULL)
        hash = hash_bytes(entry.bytes, (int)bytes);
    else if (bytes > 0 && (hash = format->lossy->checksum(entry.bytes)) == 0)
        return UNKNOWN_HASH;
    return (entry.width ^ hash) % UNKNOWN_HASH;
}

static void sort_entry(RowSort *sort, NewEntry entry) {
    int64 row = itemptr_encode(&entry.tid) << HASH_BITS |
                hash_of(&sort->operator_class->method->format, entry);

    tuplesort_putdatum(sort->rows, Int64GetDatum(row), false);
}

static bool sort_index_row(void *context, const Part *part, ItemPointer tid, const void *entry) {
    sort_entry(context, (NewEntry){*tid, part->width, entry});
    return true;
}

static void sort_heap_row(Relation index, ItemPointer tid, Datum *values, bool *is_null,
                          bool is_alive, void *context) {
    RowSort *sort = context;
    MemoryContext outer = MemoryContextSwitchTo(sort->row_memory);

    sort_entry(sort, entry_for_key(sort->operator_class, tid, values[0], is_null[0]));
    MemoryContextSwitchTo(outer);
    MemoryContextReset(sort->row_memory);
}

static int64 next_row(RowSort *sort) {
    Datum row;
    bool is_null;

    CHECK_FOR_INTERRUPTS();
    if (!tuplesort_getdatum(sort->rows, true, false, &row, &is_null, NULL))
        return PG_INT64_MAX;
    return DatumGetInt64(row);
}

static void report_row(Relation index, int64 row, const char *problem) {
    ItemPointerData tid;

    itemptr_decode(&tid, row >> HASH_BITS);
    report_damage(index, psprintf("The table's row (%u,%u) %s.", ItemPointerGetBlockNumber(&tid),
                                  ItemPointerGetOffsetNumber(&tid), problem));
}

/* The index may hold more: rows that are dead, or too new for the snapshot. */
static void compare(Relation index, RowSort *in_index, RowSort *in_heap) {
    int64 indexed = next_row(in_index);

    for (int64 row = next_row(in_heap); row != PG_INT64_MAX; row = next_row(in_heap)) {
        while (indexed >> HASH_BITS < row >> HASH_BITS)
            indexed = next_row(in_index);
        if (indexed >> HASH_BITS != row >> HASH_BITS)
            report_row(index, row, "is missing from the index");
        if (indexed != row && (indexed & UNKNOWN_HASH) != UNKNOWN_HASH)
            report_row(index, row, "is indexed under another value");
        indexed = next_row(in_index);
        if (indexed >> HASH_BITS == row >> HASH_BITS)
            report_row(index, row, "is indexed twice");
    }
}

static void check_block_ownership(Relation heap, Relation index, const SegmentFormat *format) {
    Maintenance job;

    maintenance_begin(&job, index, heap, format, true);
    space_survey(index);
    maintenance_end(&job);
}

static void check_segment(const View *view, const Segment *segment) {
    for (uint32 page = 0; page < segment->info.pages.count; page++) {
        CHECK_FOR_INTERRUPTS();
        UnlockReleaseBuffer(segment_lock_page(segment, page, BUFFER_LOCK_SHARE));
    }
    if (segment->info.width != NULL_WIDTH)
        view->format->verify(segment);
}

void verify_index(Relation heap, Relation index) {
    Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
    RowSort in_index = begin_sort(index);
    RowSort in_heap = begin_sort(index);
    const SegmentFormat *format = &in_index.operator_class->method->format;
    IndexInfo *info = BuildIndexInfo(index);
    const View *view;

    /* Nothing holds off replay, and a standby allocates no blocks. */
    if (!RecoveryInProgress())
        check_block_ownership(heap, index, format);

    /* What this backend remembers says nothing about what is stored now. */
    cache_prune(index, NULL);
    view = view_open(index, format);
    for (int i = 0; i < view->part_count; i++) {
        if (view->parts[i].segment != NULL)
            check_segment(view, view->parts[i].segment);
        part_visit_rows(view, &view->parts[i], true, sort_index_row, &in_index);
    }

    /* As in a concurrent build, this limits the scan to what the snapshot sees. */
    info->ii_Concurrent = true;
    table_index_build_scan(heap, index, info, true, false, sort_heap_row, &in_heap,
                           table_beginscan_strat(heap, snapshot, 0, NULL, true, true));

    tuplesort_performsort(in_index.rows);
    tuplesort_performsort(in_heap.rows);
    compare(index, &in_index, &in_heap);
    tuplesort_end(in_heap.rows);
    tuplesort_end(in_index.rows);
    if (filter_column_count(index) > 0)
        verify_filter_columns(heap, view, snapshot);
    UnregisterSnapshot(snapshot);
}
