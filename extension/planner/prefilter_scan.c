/*
 * prefilter_scan.c: running a prefilter: list the B-tree's TIDs, hand them to the ordered scan, and
 * pass on its rows.
 *
 * All indexes of a table point at the root of a chain of heap-only updates, so their TIDs agree.
 * The list only spares work: the ordered scan still checks visibility and every clause.
 */
#include "planner/planner.h"

#include "executor/executor.h"
#include "miscadmin.h"

#include "am/scan.h"

typedef struct Prefilter {
    CustomScanState node;
    IndexScanState *ordered;
    IndexScanState *filter;
    bool started;
    bool is_empty;
    uint32 most_rows;
    uint32 capacity;
    TidList listed;
} Prefilter;

static void begin(CustomScanState *node, EState *estate, int flags) {
    Prefilter *prefilter = (Prefilter *)node;
    const CustomScan *plan = (CustomScan *)node->ss.ps.plan;

    prefilter->ordered =
        castNode(IndexScanState, ExecInitNode(linitial(plan->custom_plans), estate, flags));
    prefilter->filter =
        castNode(IndexScanState, ExecInitNode(lsecond(plan->custom_plans), estate, flags));
    node->custom_ps = list_make2(prefilter->ordered, prefilter->filter);
    prefilter->most_rows = Min(intVal(linitial(plan->custom_private)), work_mem * 1024L / 32);
    prefilter->capacity = 256;
    prefilter->listed.tids = palloc(prefilter->capacity * sizeof(ItemPointerData));
}

/* Opens or rescans the child, as it would itself before its first row. */
static IndexScanDesc restart(IndexScanState *scan) {
    open_index_scan(scan);
    ExecReScan(&scan->ss.ps);
    return scan->iss_ScanDesc;
}

/* Collects the B-tree's TIDs; false if there are too many. */
static bool list_rows(Prefilter *prefilter) {
    IndexScanDesc scan = restart(prefilter->filter);
    Instrumentation *timing = prefilter->filter->ss.ps.instrument;
    TidList *listed = &prefilter->listed;
    ItemPointer tid;

    if (timing != NULL)
        InstrStartNode(timing);
    listed->count = 0;
    while ((tid = index_getnext_tid(scan, ForwardScanDirection)) != NULL &&
           listed->count < prefilter->most_rows) {
        if (listed->count == prefilter->capacity) {
            prefilter->capacity *= 2;
            listed->tids =
                repalloc_huge(listed->tids, prefilter->capacity * sizeof(ItemPointerData));
        }
        listed->tids[listed->count++] = *tid;
    }
    if (timing != NULL)
        InstrStopNode(timing, listed->count);
    return tid == NULL;
}

static void start(Prefilter *prefilter) {
    /* EvalPlanQual rechecks one row, and reads no index. */
    bool listed = prefilter->node.ss.ps.state->es_epq_active == NULL && list_rows(prefilter);

    prefilter->started = true;
    prefilter->is_empty = listed && prefilter->listed.count == 0;
    if (!prefilter->is_empty)
        am_restrict_scan(restart(prefilter->ordered), listed ? &prefilter->listed : NULL);
}

static TupleTableSlot *next_row(CustomScanState *node) {
    Prefilter *prefilter = (Prefilter *)node;

    if (!prefilter->started)
        start(prefilter);
    return pass_row_on(node, prefilter->is_empty ? NULL : ExecProcNode(&prefilter->ordered->ss.ps));
}

static void end(CustomScanState *node) {
    foreach_ptr (PlanState, child, node->custom_ps)
        ExecEndNode(child);
}

static void rescan(CustomScanState *node) {
    ((Prefilter *)node)->started = false;
    if (node->ss.ps.chgParam != NULL)
        foreach_ptr (PlanState, child, node->custom_ps)
            UpdateChangedParamSet(child, node->ss.ps.chgParam);
}

static Node *create_state(CustomScan *plan) {
    static const CustomExecMethods methods = {"pgsieve prefilter", begin, next_row, end, rescan};
    CustomScanState *node = (CustomScanState *)newNode(sizeof(Prefilter), T_CustomScanState);

    node->methods = &methods;
    return (Node *)node;
}

const CustomScanMethods prefilter_scan_methods = {"pgsieve prefilter", create_state};
