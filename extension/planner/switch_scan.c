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
#include "utils/datum.h"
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

typedef struct RowId {
    Oid scan;
    ItemPointerData tid;
} RowId;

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
    List *scans; /* IndexScanStates */
    ScanWatcher watcher;
    bool is_watching;
    bool has_fixed_nodes;
    ExprState *limit;
    ExprState *offset;
    Phase phase;
    Progress progress;
    double distance_ns;

    SortSupportData order; /* of the first sort key */
    NullableDatum farthest;
    RowId *returned;
    Size returned_count;
    Size capacity;

    PlainRows plain;
    Tuplestorestate *missed;
    TupleTableSlot *missed_row;

    int64 switches; /* these three are for EXPLAIN, and count over all rescans */
    int64 trials;
    double rows_before_switches;
} Switch;

static const List *private_of(const Switch *state) {
    return ((CustomScan *)state->node.ss.ps.plan)->custom_private;
}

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
               state->returned_count * sizeof(RowId) >
           work_mem * (Size)1024;
}

static void try_plain_plan(Switch *state) {
    Progress *progress = &state->progress;
    TrialWork work = {
        Min(TRIAL_FACTOR * progress->trial_ns, budget_ns(state) - progress->spent_ns)};

    state->trials++;
    progress->has_plain_rows = plain_rows_try(&state->plain, rows_wanted(state), &work);
    progress->must_switch = progress->has_plain_rows;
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
    if (progress->must_switch || progress->spent_ns < LEAST_BUDGET_NS ||
        progress->returned_rows < state->terms.least_rows)
        return !progress->must_switch;

    outer = MemoryContextSwitchTo(state->node.ss.ps.state->es_query_cxt);
    if (progress->spent_ns > budget_ns(state) || is_out_of_memory(state))
        progress->must_switch = true;
    else if (state->terms.can_end_early && !state->has_fixed_nodes &&
             progress->spent_ns - progress->last_row_ns > progress->trial_ns)
        try_plain_plan(state);
    MemoryContextSwitchTo(outer);
    return !progress->must_switch;
}

static void find_scans(Switch *state, PlanState *node);

static void find_limited_scans(Switch *state, PlanState *node, bool is_inner) {
    if (IsA(node, NestLoopState))
        find_limited_scans(state, innerPlanState(node), true);
    else if (IsA(node, ResultState) && outerPlanState(node) != NULL)
        find_limited_scans(state, outerPlanState(node), is_inner);
    else if (IsA(node, LimitState) && is_inner)
        find_scans(state, outerPlanState(node));
    else if (IsA(node, AppendState))
        for (int i = 0; i < ((AppendState *)node)->as_nplans; i++)
            find_limited_scans(state, ((AppendState *)node)->appendplans[i], is_inner);
}

/* Follows the way that switch.c took, and so meets no other scan of the same index. */
static void find_scans(Switch *state, PlanState *node) {
    if (IsA(node, IndexScanState)) {
        IndexScan *scan = (IndexScan *)node->plan;

        if (scan->indexorderby != NIL &&
            list_member_oid(list_nth(private_of(state), PRIVATE_SCANS), scan->indexid))
            state->scans = lappend(state->scans, node);
    } else if (IsA(node, SortState)) {
        find_limited_scans(state, outerPlanState(node), false);
    } else if (IsA(node, MergeAppendState)) {
        for (int i = 0; i < ((MergeAppendState *)node)->ms_nplans; i++)
            find_scans(state, ((MergeAppendState *)node)->mergeplans[i]);
    } else if (IsA(node, AppendState) && ((AppendState *)node)->as_nplans == 1) {
        find_scans(state, ((AppendState *)node)->appendplans[0]);
    } else if (IsA(node, CustomScanState) &&
               ((CustomScan *)node->plan)->methods == &prefilter_scan_methods) {
        find_scans(state, linitial(((CustomScanState *)node)->custom_ps));
    } else if (IsA(node, NestLoopState) || IsA(node, ResultState) || IsA(node, MaterialState) ||
               IsA(node, IncrementalSortState)) {
        if (outerPlanState(node) != NULL)
            find_scans(state, outerPlanState(node));
        if (state->scans == NIL && innerPlanState(node) != NULL)
            find_scans(state, innerPlanState(node));
    }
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
    if (state->has_fixed_nodes && !(flags & EXEC_FLAG_EXPLAIN_ONLY))
        plain_rows_prepare(&state->plain);
}

#define FIRST_SORT_KEY(sort)                                                                       \
    (order->ssup_attno = (sort)->sortColIdx[0], order->ssup_collation = (sort)->collations[0],     \
     order->ssup_nulls_first = (sort)->nullsFirst[0], (sort)->sortOperators[0])

static void watch_scans(Switch *state) {
    const Plan *plain = lsecond(((CustomScan *)state->node.ss.ps.plan)->custom_plans);
    SortSupport order = &state->order;
    Oid less = IsA(plain, Sort) ? FIRST_SORT_KEY((const Sort *)plain)
                                : FIRST_SORT_KEY(castNode(GatherMerge, (Plan *)plain));

    order->ssup_cxt = CurrentMemoryContext;
    PrepareSortSupportFromOrderingOp(less, order);
    state->capacity = 64;
    state->returned = palloc(state->capacity * sizeof(RowId));
    state->watcher = (ScanWatcher){may_go_on, state};
    state->is_watching = true;
    find_scans(state, state->ordered);
    foreach_ptr (IndexScanState, scan, state->scans) {
        am_watch_scan(open_index_scan(scan), &state->watcher);
        if (state->terms.is_volatile)
            note_verdicts(&scan->ss.ps, state->plain.verdicts);
    }
}

static Form_pg_attribute sort_column(const Switch *state) {
    return TupleDescAttr(state->node.ss.ss_ScanTupleSlot->tts_tupleDescriptor,
                         state->order.ssup_attno - 1);
}

static void set_farthest(Switch *state, Datum key, bool is_null) {
    Form_pg_attribute column = sort_column(state);

    if (!column->attbyval && DatumGetPointer(state->farthest.value) != NULL)
        pfree(DatumGetPointer(state->farthest.value));
    state->farthest.value = is_null ? 0 : datumCopy(key, column->attbyval, column->attlen);
    state->farthest.isnull = is_null;
}

static int compare_with_farthest(Switch *state, const TupleTableSlot *row) {
    int column = state->order.ssup_attno - 1;

    if (state->returned_count == 0)
        return 1;
    return ApplySortComparator(row->tts_values[column], row->tts_isnull[column],
                               state->farthest.value, state->farthest.isnull, &state->order);
}

static RowId id_of(const TupleTableSlot *row) {
    const Datum *id = row->tts_values + row->tts_tupleDescriptor->natts - ROW_ID_COLUMNS;

    return (RowId){DatumGetObjectId(id[0]), *DatumGetItemPointer(id[1])};
}

static int compare_ids(const void *left, const void *right) {
    RowId a = *(const RowId *)left, b = *(const RowId *)right;

    return a.scan != b.scan ? (a.scan < b.scan ? -1 : 1) : ItemPointerCompare(&a.tid, &b.tid);
}

static void note_returned(Switch *state, const TupleTableSlot *row) {
    int column = state->order.ssup_attno - 1;
    RowId id = id_of(row);

    state->progress.spent_ns += COLD_DISTANCES * state->distance_ns;
    state->progress.last_row_ns = state->progress.spent_ns;
    if (state->returned_count > 0 &&
        compare_ids(&id, &state->returned[state->returned_count - 1]) == 0)
        return;
    if (compare_with_farthest(state, row) > 0)
        set_farthest(state, row->tts_values[column], row->tts_isnull[column]);
    if (state->returned_count == state->capacity) {
        state->capacity *= 2;
        state->returned = repalloc_huge(state->returned, state->capacity * sizeof(RowId));
    }
    state->returned[state->returned_count++] = id;
    state->progress.returned_rows++;
}

static void start(Switch *state) {
    if (!state->is_watching)
        watch_scans(state);
    if (state->terms.is_under_limit)
        ExecSetTupleBound(rows_wanted(state), state->ordered);
    state->progress = (Progress){.trial_ns = LEAST_BUDGET_NS};
    state->returned_count = 0;
    if (state->terms.is_volatile)
        verdicts_clear(state->plain.verdicts);
    state->phase = PHASE_ORDERED;
}

static void switch_plans(Switch *state) {
    state->switches++;
    state->rows_before_switches += state->progress.index_rows;
    qsort(state->returned, state->returned_count, sizeof(RowId), compare_ids);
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
    slot_getallattrs(row);
    note_returned(state, row);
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
        RowId id;
        int order;

        slot_getallattrs(row);
        id = id_of(row);
        order = compare_with_farthest(state, row);
        if (order <= 0 &&
            bsearch(&id, state->returned, state->returned_count, sizeof(RowId), compare_ids))
            continue;
        if (order >= 0)
            return row;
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
    if (((Switch *)node)->missed != NULL)
        tuplestore_end(((Switch *)node)->missed);
    foreach_ptr (PlanState, child, node->custom_ps)
        ExecEndNode(child);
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
