/*
 * returned_rows.c: the ids of the rows that a switch has returned from its ordered plan, and the
 * sort key of the farthest.
 */
#include "planner/switch.h"

#include "utils/datum.h"

#define FIRST_CAPACITY 64

typedef struct RowId {
    Oid scan;
    ItemPointerData tid;
} RowId;

struct ReturnedRows {
    SortSupportData order; /* of the first sort key */
    NullableDatum farthest;
    RowId *ids; /* in order, once the first is looked up */
    Size count;
    Size capacity;
    bool is_sorted;
};

#define READ_FIRST_KEY(sort, order)                                                                \
    ((order)->ssup_attno = (sort)->sortColIdx[0], (order)->ssup_collation = (sort)->collations[0], \
     (order)->ssup_nulls_first = (sort)->nullsFirst[0], (sort)->sortOperators[0])

ReturnedRows *returned_rows_create(Plan *plain) {
    ReturnedRows *rows = palloc0(sizeof(ReturnedRows));
    Oid less = IsA(plain, Sort) ? READ_FIRST_KEY((Sort *)plain, &rows->order)
                                : READ_FIRST_KEY(castNode(GatherMerge, plain), &rows->order);

    rows->order.ssup_cxt = CurrentMemoryContext;
    PrepareSortSupportFromOrderingOp(less, &rows->order);
    rows->capacity = FIRST_CAPACITY;
    rows->ids = palloc(rows->capacity * sizeof(RowId));
    return rows;
}

void returned_rows_clear(ReturnedRows *rows) {
    rows->count = 0;
    rows->is_sorted = false;
}

Size returned_rows_bytes(const ReturnedRows *rows) {
    return rows->count * sizeof(RowId);
}

static RowId id_of(const TupleTableSlot *row) {
    const Datum *id = row->tts_values + row->tts_tupleDescriptor->natts - ROW_ID_COLUMNS;

    return (RowId){DatumGetObjectId(id[0]), *DatumGetItemPointer(id[1])};
}

static int compare_ids(const void *left, const void *right) {
    RowId a = *(const RowId *)left, b = *(const RowId *)right;

    return a.scan != b.scan ? (a.scan < b.scan ? -1 : 1) : ItemPointerCompare(&a.tid, &b.tid);
}

static int compare_with_farthest(ReturnedRows *rows, const TupleTableSlot *row) {
    int column = rows->order.ssup_attno - 1;

    if (rows->count == 0)
        return 1;
    return ApplySortComparator(row->tts_values[column], row->tts_isnull[column],
                               rows->farthest.value, rows->farthest.isnull, &rows->order);
}

static void set_farthest(ReturnedRows *rows, const TupleTableSlot *row) {
    int column = rows->order.ssup_attno - 1;
    Form_pg_attribute type = TupleDescAttr(row->tts_tupleDescriptor, column);

    if (!type->attbyval && DatumGetPointer(rows->farthest.value) != NULL)
        pfree(DatumGetPointer(rows->farthest.value));
    rows->farthest.isnull = row->tts_isnull[column];
    rows->farthest.value = rows->farthest.isnull
                               ? 0
                               : datumCopy(row->tts_values[column], type->attbyval, type->attlen);
}

bool returned_rows_add(ReturnedRows *rows, TupleTableSlot *row) {
    RowId id;

    slot_getallattrs(row);
    id = id_of(row);
    if (rows->count > 0 && compare_ids(&id, &rows->ids[rows->count - 1]) == 0)
        return false;
    if (compare_with_farthest(rows, row) > 0)
        set_farthest(rows, row);
    if (rows->count == rows->capacity) {
        rows->capacity *= 2;
        rows->ids = repalloc_huge(rows->ids, rows->capacity * sizeof(RowId));
    }
    rows->ids[rows->count++] = id;
    return true;
}

RowPlace returned_rows_place(ReturnedRows *rows, TupleTableSlot *row) {
    RowId id;
    int order;

    slot_getallattrs(row);
    if ((order = compare_with_farthest(rows, row)) > 0)
        return ROW_AHEAD;
    if (!rows->is_sorted)
        qsort(rows->ids, rows->count, sizeof(RowId), compare_ids);
    rows->is_sorted = true;
    id = id_of(row);
    if (bsearch(&id, rows->ids, rows->count, sizeof(RowId), compare_ids) != NULL)
        return ROW_RETURNED;
    return order == 0 ? ROW_AHEAD : ROW_MISSED;
}
