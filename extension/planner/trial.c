/*
 * trial.c: running the plain plan with a cap on its work, in case it is far faster than estimated.
 *
 * A running plan cannot be suspended, so it is stopped: its scans pretend to have no more rows.
 * That is done only where fewer rows in give fewer rows out. Under an anti join or an aggregate it
 * would make up rows, which a function above might leak, or fail on.
 */
#include "planner/switch.h"

#include "executor/executor.h"
#include "optimizer/plancat.h"

/* One unit of the planner's cost, for a node whose rows we cannot count. */
#define COST_UNIT_NS 1000.0

typedef struct Meter {
    PlanState *node;
    ExecProcNodeMtd next_row;
    double entry_ns; /* the node goes no further than `free_rows` unless so much is left */
    int64 free_rows;
    double start_ns; /* charged when it starts */
    double row_ns;   /* charged for each row that it returns or filters out */
    int64 rows;      /* since it started */
} Meter;

struct Trial {
    PlanState *plan;
    List *meters;
    List *affected; /* the nodes that a stop may leave with too few rows */
    TrialWork work;
    bool is_stopped;
};

/* Set only while trial_run is on the stack. */
static Trial *running;

static Meter *meter_of(const PlanState *node) {
    foreach_ptr (Meter, meter, running->meters)
        if (meter->node == node)
            return meter;
    elog(ERROR, "a plan node has no meter");
}

static TupleTableSlot *next_metered_row(PlanState *node) {
    Trial *trial = running;
    Meter *meter = meter_of(node);
    double filtered = node->instrument->nfiltered1;
    double entry_ns = meter->rows == meter->free_rows ? meter->entry_ns : 0;
    TupleTableSlot *row;

    if (!trial->is_stopped && trial->work.spent_ns + entry_ns > trial->work.allowed_ns) {
        trial->is_stopped = true;
        trial->work.needed_ns =
            entry_ns > 0 ? trial->work.spent_ns + entry_ns : 2 * trial->work.allowed_ns;
    }
    if (trial->is_stopped)
        return NULL;
    row = meter->next_row(node);
    trial->work.spent_ns += (meter->rows == 0 ? meter->start_ns : 0) +
                            meter->row_ns * (1 + node->instrument->nfiltered1 - filtered);
    meter->rows = TupIsNull(row) ? 0 : meter->rows + 1;
    return row;
}

static void add_meter(Trial *trial, Meter meter) {
    /* This is where a scan counts the rows that its filter removes. */
    if (meter.node->instrument == NULL)
        meter.node->instrument = InstrAlloc(1, 0, false);
    meter.next_row = meter.node->ExecProcNodeReal;
    trial->meters = lappend(trial->meters, FLAT_COPY(Meter, &meter));
}

/*
 * A scan must be able to afford the whole table. But a hash join looks at one outer row before it
 * finds its inner side empty, and with no filter that row is cheap.
 */
static Meter table_scan_meter(ScanState *scan) {
    BlockNumber pages;
    double rows, visible, whole_ns;

    estimate_rel_size(scan->ss_currentRelation, NULL, &pages, &rows, &visible);
    whole_ns = table_scan_ns(pages, rows);
    return (Meter){&scan->ps, .entry_ns = whole_ns, .free_rows = scan->ps.qual == NULL,
                   .row_ns = whole_ns / Max(rows, 1)};
}

static Meter lump_sum_meter(PlanState *node, Cost cost) {
    return (Meter){node, .entry_ns = cost * COST_UNIT_NS, .start_ns = cost * COST_UNIT_NS};
}

static bool add_meters(PlanState *node, Trial *trial) {
    const Plan *plan = node->plan;

    trial->affected = lappend(trial->affected, node);
    switch (nodeTag(node)) {
    case T_SeqScanState:
        add_meter(trial, table_scan_meter((ScanState *)node));
        break;
    case T_IndexScanState:
    case T_IndexOnlyScanState:
        add_meter(trial, (Meter){node, .row_ns = FETCH_ROW_NS});
        break;
    case T_BitmapHeapScanState:
        add_meter(trial, (Meter){node, .entry_ns = plan->startup_cost * COST_UNIT_NS,
                                 .row_ns = FETCH_ROW_NS});
        break;
    case T_NestLoopState:
    case T_HashJoinState:
    case T_MergeJoinState:
        switch (((const Join *)plan)->jointype) {
        case JOIN_INNER:
        case JOIN_SEMI:
            add_meters(innerPlanState(node), trial);
            return add_meters(outerPlanState(node), trial);
        case JOIN_LEFT:
        case JOIN_ANTI:
            add_meter(trial, lump_sum_meter(node, innerPlan(plan)->total_cost));
            return add_meters(outerPlanState(node), trial);
        default:
            add_meter(trial, lump_sum_meter(node, plan->total_cost));
        }
        break;
    case T_AppendState:
        for (int i = 0; i < ((AppendState *)node)->as_nplans; i++)
            add_meters(((AppendState *)node)->appendplans[i], trial);
        break;
    case T_ResultState:
    case T_SortState:
    case T_IncrementalSortState:
    case T_HashState:
    case T_MaterialState:
    case T_MemoizeState:
    case T_GatherState:
    case T_GatherMergeState:
        return outerPlanState(node) != NULL && add_meters(outerPlanState(node), trial);
    default:
        add_meter(trial, lump_sum_meter(node, plan->total_cost));
    }
    return false;
}

Trial *trial_create(PlanState *plan) {
    Trial *trial = palloc0(sizeof(Trial));

    trial->plan = plan;
    add_meters(plan, trial);
    return trial;
}

/* Hash tables, caches and stores outlive a rescan, unless a parameter has changed below them. */
static void forget_rows(const Trial *trial) {
    int unused_parameter = list_length(trial->plan->state->es_plannedstmt->paramExecTypes);

    foreach_ptr (PlanState, node, trial->affected)
        node->chgParam = bms_add_member(node->chgParam, unused_parameter);
}

/* The plan ends in a sort, so all its work is done before its first row. Workers have no meters. */
bool trial_run(Trial *trial, TrialWork *work, TupleTableSlot **first) {
    EState *estate = trial->plan->state;
    bool may_use_workers = estate->es_use_parallel_mode;
    Trial *outer = running;

    trial->work = *work;
    trial->is_stopped = false;
    foreach_ptr (Meter, meter, trial->meters) {
        meter->rows = 0;
        ExecSetExecProcNode(meter->node, next_metered_row);
    }
    running = trial;
    estate->es_use_parallel_mode = false;
    PG_TRY();
    {
        *first = ExecProcNode(trial->plan);
    }
    PG_FINALLY();
    {
        running = outer;
        estate->es_use_parallel_mode = may_use_workers;
    }
    PG_END_TRY();
    foreach_ptr (Meter, meter, trial->meters)
        ExecSetExecProcNode(meter->node, meter->next_row);
    if (trial->is_stopped)
        forget_rows(trial);
    *work = trial->work;
    return !trial->is_stopped;
}
