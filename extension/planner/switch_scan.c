/*
 * switch_scan.c: running a switch: pass on the ordered plan's rows while its scans stay within
 * their budget, and then those rows of the plain plan that have not been returned.
 *
 * When to switch depends on counts of work alone, so every page of a search switches at one row.
 */
#include "planner/switch.h"

#include "commands/explain.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/tuplestore.h"
#if PG_VERSION_NUM >= 180000
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#endif

#include "am/scan.h"

/* The share of the plain plan's time that the ordered plan may take first. */
#define BUDGET_SHARE 0.35

/* The distance of a row that is fetched out of the table's order takes as long as so many. */
#define COLD_DISTANCES 2

/* A trial may take so many times what the ordered plan has spent since its last row. */
#define TRIAL_FACTOR 3

/* The next is allowed so many times what the last was found to need. */
#define TRIAL_MARGIN 1.5

typedef enum Phase {
    PHASE_UNSTARTED,
    PHASE_ORDERED,
    PHASE_PLAIN,
    PHASE_MISSED /* rows nearer than the last one returned, which a relaxed scan had not found */
} Phase;

/* Since the last rescan. */
typedef struct Progress {
    double spent_ns;
    double last_row_ns; /* spent_ns when a row was last returned */
    double trial_ns;    /* the next trial is due after so much without a row */
    double index_rows;
    double returned_rows;
    bool must_switch;
    bool has_plain_rows; /* from a trial */
} Progress;

typedef struct Switch {
    CustomScanState node;
    SwitchTerms terms;
    PlanState *ordered;
    SearchNodes nodes;
    ScanWatcher watcher;
    bool has_fixed_nodes;
    ExprState *limit;
    ExprState *offset;
    Phase phase;
    Progress progress;
    double distance_ns;

    ReturnedRows *returned; /* NULL before the first row is asked for */
    PlainRows plain;
    Tuplestorestate *missed;
    TupleTableSlot *missed_row;

    /* For EXPLAIN, over all rescans. */
    bool has_finished_trial;
    int64 switches;
    int64 trials;
    double rows_before_switches;
} Switch;

/* LIMIT plus OFFSET, or -1. The Limit above has refused negative ones. */
static int64 rows_wanted(Switch *state) {
    ExprContext *context = state->node.ss.ps.ps_ExprContext;
    bool is_null = true;
    int64 limit = 0, offset = 0;

    if (state->limit != NULL)
        limit = DatumGetInt64(ExecEvalExprSwitchContext(state->limit, context, &is_null));
    if (is_null)
        return -1;
    if (state->offset != NULL)
        offset = DatumGetInt64(ExecEvalExprSwitchContext(state->offset, context, &is_null));
    offset = is_null ? 0 : offset;
    return limit > PG_INT64_MAX - offset ? -1 : limit + offset;
}

/* The plain plan computes the distance of each row that passes, and the scan has seen a sample. */
static double budget_ns(const Switch *state) {
    const SwitchTerms *terms = &state->terms;
    const Progress *progress = &state->progress;
    double passing = Min(progress->returned_rows / Max(progress->index_rows, 1), 1);

    return BUDGET_SHARE *
           (terms->plain_ns + passing * terms->index_rows * state->distance_ns / terms->processes);
}

static bool is_out_of_memory(const Switch *state) {
    return (state->terms.is_volatile ? verdicts_bytes(state->plain.verdicts) : 0) +
               returned_rows_bytes(state->returned) >
           work_mem * (Size)1024;
}

static void try_plain_plan(Switch *state) {
    Progress *progress = &state->progress;
    TrialWork work = {
        Min(TRIAL_FACTOR * progress->trial_ns, budget_ns(state) - progress->spent_ns)};

    state->trials++;
    progress->has_plain_rows = plain_rows_try(&state->plain, rows_wanted(state), &work);
    progress->must_switch = progress->has_plain_rows;
    state->has_finished_trial |= progress->has_plain_rows;
    progress->spent_ns += work.spent_ns;
    progress->last_row_ns += work.spent_ns;
    progress->trial_ns = TRIAL_MARGIN * Max(work.needed_ns / TRIAL_FACTOR, progress->trial_ns);
}

/* A scan calls this before each batch, with the work of the one before. */
static bool may_go_on(void *context, IndexScanDesc scan, double search_ns, int64 rows) {
    Switch *state = context;
    Progress *progress = &state->progress;
    MemoryContext outer;

    if (state->distance_ns == 0)
        state->distance_ns = distance_ns(scan->orderByData);
    progress->spent_ns += search_ns + (double)rows * state->terms.row_ns;
    progress->index_rows += (double)rows;

    /* The plain plan would only read the other table a second time. */
    if (joins_nothing(&state->nodes))
        return false;
    if (progress->must_switch || progress->spent_ns < LEAST_BUDGET_NS ||
        progress->returned_rows < state->terms.least_rows)
        return !progress->must_switch;

    outer = MemoryContextSwitchTo(state->node.ss.ps.state->es_query_cxt);
    if (progress->spent_ns > budget_ns(state) || is_out_of_memory(state))
        progress->must_switch = true;
    else if (state->terms.can_end_early &&
             progress->spent_ns - progress->last_row_ns > progress->trial_ns)
        try_plain_plan(state);
    MemoryContextSwitchTo(outer);
    return !progress->must_switch;
}

/*
 * Both plans share their subplans. A trial that ran one after a rescan would clear the mark by
 * which the ordered plan learns that its own hash table of the rows is stale.
 */
static bool has_varying_subplans(const CustomScanState *node) {
    foreach_ptr (Plan, subplan, node->ss.ps.state->es_plannedstmt->subplans)
        if (subplan != NULL && bms_overlap(subplan->extParam, node->ss.ps.plan->extParam))
            return true;
    return false;
}

static void begin(CustomScanState *node, EState *estate, int flags) {
    Switch *state = (Switch *)node;
    const CustomScan *plan = (CustomScan *)node->ss.ps.plan;
    const Const *terms = list_nth(plan->custom_private, PRIVATE_TERMS);

    memcpy(&state->terms, VARDATA(DatumGetPointer(terms->constvalue)), sizeof(SwitchTerms));

    /* A node that kept its rows for a rescan would keep those of a scan that was cut short. */
    flags &= ~EXEC_FLAG_REWIND;
    state->ordered = ExecInitNode(linitial(plan->custom_plans), estate, flags);
    node->custom_ps = list_make1(state->ordered);
    state->limit = ExecInitExpr(list_nth(plan->custom_private, PRIVATE_LIMIT), NULL);
    state->offset = ExecInitExpr(list_nth(plan->custom_private, PRIVATE_OFFSET), NULL);
    state->plain = (PlainRows){node, flags, state->terms.sort_keys,
                               state->terms.is_volatile ? verdicts_create() : NULL};

    /* Workers report to EXPLAIN ANALYZE node by node, and the leader must have the same nodes. */
    state->has_fixed_nodes = estate->es_instrument != 0 && plan->scan.plan.parallel_safe &&
                             (IsParallelWorker() || estate->es_plannedstmt->parallelModeNeeded);
    state->terms.can_end_early &= !state->has_fixed_nodes && !has_varying_subplans(node);
    if (state->has_fixed_nodes && !(flags & EXEC_FLAG_EXPLAIN_ONLY))
        plain_rows_prepare(&state->plain);
}

static void watch_scans(Switch *state) {
    const CustomScan *plan = (CustomScan *)state->node.ss.ps.plan;

    state->returned = returned_rows_create(lsecond(plan->custom_plans));
    state->watcher = (ScanWatcher){may_go_on, state};
    state->nodes.indexes = list_nth(plan->custom_private, PRIVATE_SCANS);
    find_search_nodes(&state->nodes, state->ordered);
    foreach_ptr (IndexScanState, scan, state->nodes.scans) {
        am_watch_scan(open_index_scan(scan), &state->watcher);
        if (state->terms.is_volatile)
            note_verdicts(&scan->ss.ps, state->plain.verdicts);
    }
}

static void start(Switch *state) {
    if (state->returned == NULL)
        watch_scans(state);
    if (state->terms.is_under_limit)
        ExecSetTupleBound(rows_wanted(state), state->ordered);
    state->progress = (Progress){.trial_ns = LEAST_BUDGET_NS};
    returned_rows_clear(state->returned);
    if (state->terms.is_volatile)
        verdicts_clear(state->plain.verdicts);
    state->phase = PHASE_ORDERED;
}

static void switch_plans(Switch *state) {
    state->switches++;
    state->rows_before_switches += state->progress.index_rows;
    if (!state->progress.has_plain_rows)
        plain_rows_start(&state->plain, rows_wanted(state));
    state->phase = PHASE_PLAIN;
}

/* Once a scan has been stopped, a merge or a sort above it may give rows out of turn. */
static TupleTableSlot *next_ordered_row(Switch *state) {
    TupleTableSlot *row = ExecProcNode(state->ordered);

    if (state->progress.must_switch)
        switch_plans(state);
    if (state->progress.must_switch || TupIsNull(row))
        return NULL;
    if (returned_rows_add(state->returned, row)) {
        state->progress.returned_rows++;
        state->progress.spent_ns += COLD_DISTANCES * state->distance_ns;
    }
    state->progress.last_row_ns = state->progress.spent_ns;
    return row;
}

static void set_aside(Switch *state, TupleTableSlot *row) {
    if (state->missed == NULL) {
        state->missed = tuplestore_begin_heap(false, false, work_mem);
        state->missed_row = ExecInitExtraTupleSlot(state->node.ss.ps.state,
                                                   row->tts_tupleDescriptor, &TTSOpsMinimalTuple);
    }
    tuplestore_puttupleslot(state->missed, row);
}

static TupleTableSlot *next_plain_row(Switch *state) {
    for (TupleTableSlot *row; (row = plain_rows_next(&state->plain)) != NULL;) {
        RowPlace place = returned_rows_place(state->returned, row);

        if (place == ROW_AHEAD)
            return row;
        if (place == ROW_MISSED)
            set_aside(state, row);
    }
    state->phase = PHASE_MISSED;
    return NULL;
}

static TupleTableSlot *next_row(CustomScanState *node) {
    Switch *state = (Switch *)node;
    TupleTableSlot *row = NULL;

    if (state->phase == PHASE_UNSTARTED)
        start(state);
    if (state->phase == PHASE_ORDERED)
        row = next_ordered_row(state);
    if (state->phase == PHASE_PLAIN)
        row = next_plain_row(state);
    if (state->phase == PHASE_MISSED && state->missed != NULL &&
        tuplestore_gettupleslot(state->missed, true, false, state->missed_row))
        row = state->missed_row;
    return pass_row_on(node, row);
}

static void end(CustomScanState *node) {
    Switch *state = (Switch *)node;

    if (state->missed != NULL)
        tuplestore_end(state->missed);
    ExecEndNode(state->ordered);
    ExecEndNode(state->plain.full.plan);
    ExecEndNode(state->plain.tried.plan);
}

/* The plain plan is rescanned when it is next needed. */
static void rescan(CustomScanState *node) {
    Switch *state = (Switch *)node;

    state->phase = PHASE_UNSTARTED;
    if (state->missed != NULL)
        tuplestore_clear(state->missed);
    if (node->ss.ps.chgParam != NULL)
        foreach_ptr (PlanState, child, node->custom_ps)
            UpdateChangedParamSet(child, node->ss.ps.chgParam);
    if (state->ordered->chgParam == NULL)
        ExecReScan(state->ordered);
}

static void explain(CustomScanState *node, List *ancestors, ExplainState *es) {
    const Switch *state = (Switch *)node;
    bool shows_zeros = es->format != EXPLAIN_FORMAT_TEXT;
    int64 switches = state->switches;

    if (!es->analyze)
        return;

    /* The children are shown next. */
    if (!state->has_finished_trial)
        node->custom_ps = list_delete_ptr(node->custom_ps, state->plain.tried.plan);

    /* Of the work of parallel workers, the leader learns only what every node reports. */
    if (state->has_fixed_nodes) {
        InstrEndLoop(state->plain.full.plan->instrument);
        switches = (int64)state->plain.full.plan->instrument->nloops;
    }
    ExplainPropertyInteger("Switches", NULL, switches, es);
    if (state->switches > 0 || shows_zeros)
        ExplainPropertyFloat("Index Rows Before Switch", NULL, state->rows_before_switches, 0, es);
    if (state->trials > 0 || shows_zeros)
        ExplainPropertyInteger("Trials", NULL, state->trials, es);
}

static Node *create_state(CustomScan *plan) {
    static const CustomExecMethods methods = {
        "pgsieve switch", begin, next_row, end, rescan, .ExplainCustomScan = explain};
    CustomScanState *node = (CustomScanState *)newNode(sizeof(Switch), T_CustomScanState);

    node->methods = &methods;
    return (Node *)node;
}

const CustomScanMethods switch_scan_methods = {"pgsieve switch", create_state};
