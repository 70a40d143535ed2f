/*
 * plain_rows.c: running the plain plan of a switch, which is initialised only when it is needed.
 *
 * Its sort keeps only the first rows, as it would under the LIMIT. Rows that were missed or are
 * locked may use those up, and then the plan runs again and keeps more. It leaves no ties, so the
 * second run begins with the rows of the first.
 */
#include "planner/switch.h"

#include "executor/execPartition.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"

/* A sort takes hardly longer to keep these many more rows. */
#define SPARE_ROWS 200
#define BOUND_GROWTH 16

/* What a sort needs for a row beside its columns. A bound helps only if its rows fit in memory. */
#define SORT_BYTES 96

static bool keeps_enough(const PlainRun *run, int64 bound) {
    return run->plan != NULL && (run->bound < 0 || (bound >= 0 && run->bound >= bound));
}

static Plan *plain_plan(const PlainRows *rows) {
    return lsecond(((CustomScan *)rows->node->ss.ps.plan)->custom_plans);
}

/*
 * Sorting all rows by a key with few values, such as a Hamming distance, is several times faster
 * if ties stay. This copy of the plan breaks them afterwards, and only among the rows that are
 * read.
 */
static Plan *with_ties_broken_later(Plan *plan, int sort_keys) {
    Sort *sort = FLAT_COPY(Sort, IsA(plan, Sort) ? plan : outerPlan(plan));
    IncrementalSort *top = makeNode(IncrementalSort);

    top->sort = *sort;
    top->sort.plan.type = T_IncrementalSort;
    top->sort.plan.lefttree = &sort->plan;
    top->nPresortedCols = sort->numCols = sort_keys;
    if (IsA(plan, GatherMerge)) {
        GatherMerge *gather = FLAT_COPY(GatherMerge, plan);

        gather->numCols = sort_keys;
        gather->plan.lefttree = &sort->plan;
        top->sort.plan.lefttree = &gather->plan;
        top->sort.plan.allParam = plan->allParam;
    }
    return &top->sort.plan;
}

/*
 * In PostgreSQL 18 all nodes made of one Append share its pruning state, and each would renumber
 * the partitions in it again. Gives the states that are hidden from them.
 */
static List *pause_pruning(const EState *estate) {
    List *paused = NIL;

#if PG_VERSION_NUM >= 180000
    foreach_ptr (PartitionPruneState, pruning, estate->es_part_prune_states) {
        if (pruning->do_exec_prune)
            paused = lappend(paused, pruning);
        pruning->do_exec_prune = false;
    }
#endif
    return paused;
}

/* ExecInitNode takes it that the query has not begun to run, and that it sees each plan once. */
static PlanState *init_while_running(const PlainRows *rows, Plan *plan) {
    EState *estate = rows->node->ss.ps.state;
    bool is_first = rows->full.plan == NULL && rows->tried.plan == NULL;
    List *paused = is_first ? NIL : pause_pruning(estate), *pending = NIL;
    PlanState *node;

    /* A subquery's InitPlans would be marked to run again, and would go on from their last row. */
    for (int i = 0; i < list_length(estate->es_plannedstmt->paramExecTypes); i++)
        pending = lappend(pending, estate->es_param_exec_vals[i].execPlan);
    node = ExecInitNode(plan, estate, rows->flags);
    for (int i = 0; i < list_length(pending); i++)
        estate->es_param_exec_vals[i].execPlan = list_nth(pending, i);
    foreach_ptr (PartitionPruneState, pruning, paused)
        pruning->do_exec_prune = true;

    /* A CTE may still hold the rows of an earlier rescan, if the ordered plan has not read it. */
    UpdateChangedParamSet(node, plan->allParam);
    return node;
}

static void init_nodes(PlainRows *rows, PlainRun *run, Plan *plan, int64 bound) {
    *run = (PlainRun){init_while_running(rows, plan), bound};
    rows->node->custom_ps = lappend(rows->node->custom_ps, run->plan);
    guard_runtime_keys(run->plan);
    ExecSetTupleBound(bound, run->plan);
    if (rows->verdicts != NULL)
        reuse_verdicts(run->plan, rows->verdicts);
}

/* Parallel workers learn the bound only once, so a larger one needs new nodes. */
static bool restart(PlainRows *rows, PlainRun *run, int64 bound) {
    CustomScanState *node = rows->node;

    rows->current = run;
    rows->pending = NULL;
    rows->rows_read = 0;
    rows->is_done = false;
    if (keeps_enough(run, bound)) {
        ExecReScan(run->plan);
        return false;
    }
    if (run->plan != NULL) {
        node->custom_ps = list_delete_ptr(node->custom_ps, run->plan);
        ExecEndNode(run->plan);
    }
    init_nodes(rows, run,
               bound < 0 ? with_ties_broken_later(plain_plan(rows), rows->sort_keys)
                         : plain_plan(rows),
               bound);
    return true;
}

/* Rounded, so that rescans under a LIMIT that varies seldom need new nodes. */
static int64 bound_for(const PlainRows *rows, int64 wanted) {
    int64 kept, step;

    /* A volatile filter forbids a second run. */
    if (wanted < 0 || rows->verdicts != NULL ||
        wanted > work_mem * (int64)1024 / (plain_plan(rows)->plan_width + SORT_BYTES))
        return -1;
    kept = wanted + wanted / 8 + SPARE_ROWS;
    step = (int64)pg_prevpower2_64(kept) / 4;
    return (kept / step + 1) * step;
}

/* For a plan whose nodes must all exist from the start, as they were planned. */
void plain_rows_prepare(PlainRows *rows) {
    init_nodes(rows, &rows->full, plain_plan(rows), -1);
}

/* `wanted` is how many rows will probably be read, or -1 for all. */
void plain_rows_start(PlainRows *rows, int64 wanted) {
    restart(rows, &rows->full, bound_for(rows, wanted));
}

/* Trials have nodes of their own, since a Gather that has run alone cannot take on workers. */
bool plain_rows_try(PlainRows *rows, int64 wanted, TrialWork *work) {
    if (restart(rows, &rows->tried, bound_for(rows, wanted)))
        rows->trial = trial_create(rows->tried.plan);
    if (!trial_run(rows->trial, work, &rows->pending))
        return false;
    rows->is_done = TupIsNull(rows->pending);
    return true;
}

TupleTableSlot *plain_rows_next(PlainRows *rows) {
    TupleTableSlot *row = rows->pending;

    if (rows->is_done)
        return NULL;
    if (rows->rows_read == rows->current->bound) {
        int64 seen = rows->rows_read;

        plain_rows_start(rows, seen * BOUND_GROWTH);
        while (rows->rows_read < seen && plain_rows_next(rows) != NULL)
            continue;
        return plain_rows_next(rows);
    }
    if (row == NULL)
        row = ExecProcNode(rows->current->plan);
    rows->pending = NULL;
    rows->rows_read++;
    rows->is_done = TupIsNull(row);
    return rows->is_done ? NULL : row;
}
