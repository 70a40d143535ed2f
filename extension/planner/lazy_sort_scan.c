/*
 * lazy_sort_scan.c: running a lazy sort: take the limit's rows, each with the index's bounds on its
 * distance, and call the operator only for rows that are compared while their bounds overlap.
 *
 * The bounds are certain, so the order is that of the operator's values.
 */
#include "planner/lazy_sort.h"

#include "executor/executor.h"

#include "am/scan.h"
#include "core/byte_vector.h"

typedef struct SortedRow {
    MinimalTuple tuple;
    DistanceRange distance;
    bool is_null;
} SortedRow;

typedef struct LazySort {
    CustomScanState node;
    PlanState *limit;
    int key;
    ExprState *distance;
    TupleTableSlot *stored;
    MemoryContext memory;
    bool sorted;
    List *rows;
    int position; /* of the row last returned, from -1 to the number of rows */
} LazySort;

static void begin(CustomScanState *node, EState *estate, int flags) {
    LazySort *sort = (LazySort *)node;
    const CustomScan *plan = (CustomScan *)node->ss.ps.plan;

    sort->limit = ExecInitNode(linitial(plan->custom_plans), estate,
                               flags & ~(EXEC_FLAG_REWIND | EXEC_FLAG_BACKWARD));
    node->custom_ps = list_make1(sort->limit);
    sort->key = intVal(linitial(plan->custom_private));
    sort->distance = ExecInitExpr(
        list_nth_node(TargetEntry, plan->scan.plan.targetlist, sort->key)->expr, &node->ss.ps);
    sort->stored = ExecInitExtraTupleSlot(estate, node->ss.ss_ScanTupleSlot->tts_tupleDescriptor,
                                          &TTSOpsMinimalTuple);
    sort->memory =
        AllocSetContextCreate(CurrentMemoryContext, "pgsieve sort", ALLOCSET_DEFAULT_SIZES);
}

/* The node's slots must be virtual ones. */
static TupleTableSlot *show_row(LazySort *sort, const SortedRow *row, TupleTableSlot *slot) {
    int columns = slot->tts_tupleDescriptor->natts;

    slot_getallattrs(ExecStoreMinimalTuple(row->tuple, sort->stored, false));
    ExecClearTuple(slot);
    memcpy(slot->tts_values, sort->stored->tts_values, columns * sizeof(Datum));
    memcpy(slot->tts_isnull, sort->stored->tts_isnull, columns * sizeof(bool));
    return ExecStoreVirtualTuple(slot);
}

static void settle(LazySort *sort, SortedRow *row) {
    ExprContext *context = sort->node.ss.ps.ps_ExprContext;
    Datum value;

    ResetExprContext(context);
    context->ecxt_scantuple = show_row(sort, row, sort->node.ss.ss_ScanTupleSlot);
    value = ExecEvalExprSwitchContext(sort->distance, context, &row->is_null);
    row->distance.lower = row->distance.upper =
        row->is_null ? INFINITY : ordered_distance(DatumGetFloat8(value));
}

static double doubt(const SortedRow *row) {
    return row->distance.lower < row->distance.upper ? row->distance.upper - row->distance.lower
                                                     : 0;
}

static int compare_rows(const void *left, const void *right, void *sort) {
    SortedRow *a = lfirst((const ListCell *)left), *b = lfirst((const ListCell *)right);

    while (a->distance.lower <= b->distance.upper && b->distance.lower <= a->distance.upper) {
        if (doubt(a) == 0 && doubt(b) == 0)
            return a->is_null - b->is_null;
        settle(sort, doubt(a) > doubt(b) ? a : b);
    }
    return a->distance.lower < b->distance.lower ? -1 : 1;
}

/* Below the limit there are only projections and a prefilter. */
static IndexScanDesc ordered_scan(PlanState *node) {
    if (IsA(node, IndexScanState))
        return ((IndexScanState *)node)->iss_ScanDesc;
    if (IsA(node, CustomScanState))
        return ordered_scan(linitial(((CustomScanState *)node)->custom_ps));
    return ordered_scan(outerPlanState(node));
}

static void keep_row(LazySort *sort, TupleTableSlot *slot) {
    MemoryContext outer = MemoryContextSwitchTo(sort->memory);
    SortedRow *row = palloc0(sizeof(SortedRow));

    row->tuple = ExecCopySlotMinimalTuple(slot);
    sort->rows = lappend(sort->rows, row);
    MemoryContextSwitchTo(outer);

    /* A row without bounds may be one that the operator refuses, even if it is the only one. */
    if (!am_bound_last_row(ordered_scan(sort->limit), &row->distance.lower, &row->distance.upper))
        settle(sort, row);
}

static void sort_rows(LazySort *sort) {
    EState *estate = sort->node.ss.ps.state;
    ScanDirection direction = estate->es_direction;

    estate->es_direction = ForwardScanDirection;
    for (TupleTableSlot *slot = ExecProcNode(sort->limit); !TupIsNull(slot);
         slot = ExecProcNode(sort->limit))
        keep_row(sort, slot);
    estate->es_direction = direction;
    if (sort->rows != NIL)
        qsort_arg(sort->rows->elements, sort->rows->length, sizeof(ListCell), compare_rows, sort);
    sort->position = -1;
    sort->sorted = true;
}

static TupleTableSlot *next_row(CustomScanState *node) {
    LazySort *sort = (LazySort *)node;

    if (!sort->sorted)
        sort_rows(sort);
    sort->position += ScanDirectionIsForward(node->ss.ps.state->es_direction) ? 1 : -1;
    sort->position = Max(Min(sort->position, list_length(sort->rows)), -1);
    if (sort->position < 0 || sort->position == list_length(sort->rows))
        return NULL;
    return show_row(sort, list_nth(sort->rows, sort->position), node->ss.ps.ps_ResultTupleSlot);
}

static void end(CustomScanState *node) {
    ExecEndNode(((LazySort *)node)->limit);
}

/* Unless a parameter has changed, the same rows come again. */
static void rescan(CustomScanState *node) {
    LazySort *sort = (LazySort *)node;

    sort->position = -1;
    if (node->ss.ps.chgParam != NULL)
        UpdateChangedParamSet(sort->limit, node->ss.ps.chgParam);
    if (sort->limit->chgParam != NULL) {
        ExecClearTuple(sort->stored);
        MemoryContextReset(sort->memory);
        sort->rows = NIL;
        sort->sorted = false;
    }
}

static Node *create_state(CustomScan *plan) {
    static const CustomExecMethods methods = {"pgsieve sort", begin, next_row, end, rescan};
    CustomScanState *node = (CustomScanState *)newNode(sizeof(LazySort), T_CustomScanState);

    node->methods = &methods;
    return (Node *)node;
}

const CustomScanMethods lazy_sort_methods = {"pgsieve sort", create_state};
