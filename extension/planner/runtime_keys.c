/*
 * runtime_keys.c: computing an index scan's keys without raising an error too early.
 *
 * The executor computes a key before it reads a row, whereas a sequential scan evaluates the same
 * expression only for a row that reaches it. So we put a guard around each key that may raise.
 */
#include "planner/planner.h"

#include "access/tableam.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "optimizer/clauses.h"
#include "storage/bufmgr.h"
#include "storage/predicate.h"

#include "am/query.h"
#include "storage/subtransaction.h"
#include "am/early_filter.h"
#include "am/known_distances.h"

/* A prime near 2^32 / phi: its multiples visit every block of a table once, well scattered. */
#define BLOCK_STRIDE UINT64CONST(2654435761)

/* What the walk over a plan knows of the scan below. */
typedef struct ScanInfo {
    ScanState *table_scan;
    Result *gate;     /* the nearest Result: a rescan passes through even if its qual is false */
    bool prefiltered; /* a B-tree has listed a row, which vouches for the ordering's subquery */
    Relation index;
    List *index_quals;
    bool ordered;
} ScanInfo;

typedef struct Guard {
    ExprState state; /* what the executor evaluates in place of `key.key_expr` */
    IndexRuntimeKeyInfo key;
    ScanInfo scan;
    ExprContext *context;
    NullableDatum result;
    const Node *unreached; /* a hazard that no row gets to, whatever the outer row */
} Guard;

/* The parts of a key that may raise an error. */
typedef struct Hazards {
    const EState *estate;
    Node *subquery; /* one that has yet to run */
    Node *lookup;   /* the same, but it cannot raise */
    Node *other;
} Hazards;

static Hazards hazards_of(void *expression, const EState *estate);

/* The subquery that evaluating a SubPlan or a Param would run, or NULL. */
static const SubPlan *pending_subquery(Node *node, const EState *estate) {
    const Param *param = (Param *)node;
    const SubPlanState *state;

    if (IsA(node, SubPlan))
        return (SubPlan *)node;
    state =
        param->paramkind == PARAM_EXEC ? estate->es_param_exec_vals[param->paramid].execPlan : NULL;
    return state != NULL ? state->subplan : NULL;
}

/* Whether a subquery only fetches a row by a unique key, as `SELECT v FROM t WHERE id = 5` does. */
static bool is_lookup(const SubPlan *subquery, const EState *estate) {
    const PlanState *node = list_nth(estate->es_subplanstates, subquery->plan_id - 1);
    const IndexScanState *scan = (IndexScanState *)node;
    const Plan *plan = node->plan;
    Form_pg_index index;
    Hazards hazards;
    int equal_columns = 0;

    if (subquery->subLinkType != EXPR_SUBLINK || !IsA(node, IndexScanState))
        return false;
    index = scan->iss_RelationDesc->rd_index;
    for (ScanKey key = scan->iss_ScanKeys; key < scan->iss_ScanKeys + scan->iss_NumScanKeys; key++)
        equal_columns += key->sk_attno == equal_columns + 1 && !(key->sk_flags & SK_SEARCHARRAY) &&
                         key->sk_strategy == BTEqualStrategyNumber;
    hazards = hazards_of(
        list_make3(plan->targetlist, plan->qual, ((IndexScan *)plan)->indexqualorig), estate);
    return index->indisunique && index->indimmediate && equal_columns == index->indnkeyatts &&
           hazards.subquery == NULL && hazards.other == NULL;
}

/* A leakproof function raises no error that depends on its arguments. */
static bool may_raise(Oid function, void *unused) {
    return !get_func_leakproof(function) && strcmp(get_func_name(function), "pgsieve_radius") != 0;
}

static bool find_hazards(Node *node, Hazards *found) {
    const SubPlan *subquery;

    if (node == NULL)
        return false;
    expression_tree_walker(node, find_hazards, found);
    switch (nodeTag(node)) {
    case T_Param:
    case T_SubPlan:
        subquery = pending_subquery(node, found->estate);
        if (subquery != NULL)
            *(is_lookup(subquery, found->estate) ? &found->lookup : &found->subquery) = node;
        break;
    case T_Const:
    case T_Var:
    case T_List:
    case T_TargetEntry:
    case T_RowExpr:
    case T_RelabelType:
        break;
    default:
        if (found->other == NULL && (!(IsA(node, FuncExpr) || IsA(node, OpExpr)) ||
                                     check_functions_in_node(node, may_raise, NULL)))
            found->other = node;
    }
    return false;
}

static Hazards hazards_of(void *expression, const EState *estate) {
    Hazards found = {estate};

    find_hazards(expression, &found);

    /* Not even a lookup may run in the subtransaction that the other hazard needs. */
    if (found.subquery == NULL && found.other != NULL)
        found.subquery = found.lookup;
    return found;
}

static bool contains(Node *node, Node *part) {
    return node != NULL && (equal(node, part) || expression_tree_walker(node, contains, part));
}

/*
 * A condition that holds for the rows whose evaluation of an AND or OR of `args` gets to `hazard`,
 * or to its end if `end_counts`. A qual that must not run twice counts as the hazard. Each such
 * qual is overwritten in `args`: the test never gets to it, but could not even compile a subquery.
 */
static Expr *make_reach_test(List *args, bool is_or, Node *hazard, bool end_counts) {
    Expr *test = (Expr *)makeBoolConst(end_counts, false);

    for (int i = list_length(args) - 1; i >= 0; i--) {
        Node *arg = list_nth(args, i);
        BooleanTest *goes_on = makeNode(BooleanTest);

        goes_on->arg = (Expr *)arg;
        goes_on->booltesttype = is_or ? IS_NOT_TRUE : IS_TRUE;
        test = make_andclause(list_make2(goes_on, test));
        if (!contains(arg, hazard) && !contain_volatile_functions(arg) && !contain_subplans(arg))
            continue;
        if (is_andclause(arg) || is_orclause(arg))
            test = make_orclause(list_make2(
                make_reach_test(((BoolExpr *)arg)->args, is_orclause(arg), hazard, false), test));
        else
            lfirst(list_nth_cell(args, i)) = test = (Expr *)makeBoolConst(true, false);
    }
    return test;
}

/* The filter, after the quals that the planner left out of it. Row security may be among them. */
static List *table_quals(const ScanInfo *scan) {
    const Plan *plan = scan->table_scan->ps.plan;
    const OpExpr *condition = scan->index_quals != NIL ? linitial(scan->index_quals) : NULL;
    List *quals = RelationGetIndexPredicate(scan->index);

    if (scan->gate != NULL && outerPlan(scan->gate) == plan)
        quals = list_concat_copy((List *)scan->gate->resconstantqual, quals);
    if (condition != NULL && IsA(condition, OpExpr) && op_strict(condition->opno)) {
        NullTest *has_key = makeNode(NullTest);

        has_key->arg = linitial(condition->args);
        has_key->nulltesttype = IS_NOT_NULL;
        quals = lappend(quals, has_key);
    }
    if (IsA(plan, BitmapHeapScan))
        quals = list_concat(quals, ((BitmapHeapScan *)plan)->bitmapqualorig);
    return copyObject(list_concat(quals, plan->qual));
}

static bool any_row_passes(ScanState *node, Expr *test) {
    Relation table = node->ss_currentRelation;
    ExprContext *context = node->ps.ps_ExprContext;
    ExprState *qual = ExecInitQual(list_make1(test), NULL);
    BlockNumber blocks = RelationGetNumberOfBlocks(table);
    ItemPointerData first = {0}, last = {0};
    TableScanDesc scan =
        table_beginscan_tidrange(table, node->ps.state->es_snapshot, &first, &last);
    bool found = false;

    PredicateLockRelation(table, node->ps.state->es_snapshot);
    context->ecxt_scantuple = node->ss_ScanTupleSlot;
    for (BlockNumber i = 0; i < blocks && !found; i++) {
        CHECK_FOR_INTERRUPTS();
        ItemPointerSet(&first, i * BLOCK_STRIDE % blocks, FirstOffsetNumber);
        ItemPointerSet(&last, i * BLOCK_STRIDE % blocks, MaxOffsetNumber);
        table_rescan_tidrange(scan, &first, &last);
        while (!found &&
               table_scan_getnextslot_tidrange(scan, ForwardScanDirection, node->ss_ScanTupleSlot))
            found = ExecQualAndReset(qual, context);
    }
    ExecClearTuple(node->ss_ScanTupleSlot);
    table_endscan(scan);
    return found;
}

static bool has_exec_param(Node *node, void *unused) {
    return node != NULL && (IsA(node, Param) ? ((Param *)node)->paramkind == PARAM_EXEC
                                             : expression_tree_walker(node, has_exec_param, NULL));
}

static bool is_reached(Guard *guard, Node *hazard, bool end_counts) {
    Expr *test = make_reach_test(table_quals(&guard->scan), false, hazard, end_counts);
    bool reached = hazard != guard->unreached && any_row_passes(guard->scan.table_scan, test);

    if (!reached && !has_exec_param((Node *)test, NULL))
        guard->unreached = hazard;
    return reached;
}

static void compute_key(void *argument) {
    Guard *guard = argument;

    guard->result.value = ExecEvalExpr(guard->key.key_expr, guard->context, &guard->result.isnull);
}

/* A key that no row needs stays NULL. README.md has a table of the cases. */
static Datum evaluate_guard(ExprState *state, ExprContext *context, bool *is_null) {
    Guard *guard = (Guard *)state;
    const ScanInfo *scan = &guard->scan;
    ScanKey key = guard->key.scan_key;
    Hazards hazards = hazards_of(state->expr, scan->table_scan->ps.state);
    Node *hazard = hazards.subquery != NULL ? hazards.subquery : hazards.other;
    bool catchable = hazards.subquery == NULL && can_catch_errors();

    guard->context = context;
    guard->result = (NullableDatum){.isnull = true};
    key->sk_flags &= ~SK_UNKNOWN;
    if (hazard == NULL) {
        compute_key(guard);
    } else if (!catchable || raises_error(compute_key, guard)) {
        bool lossy = key->sk_collation == LOSSY_KEY_COLLATION;
        bool in_filter = lossy && contains((Node *)scan->table_scan->ps.plan->qual, hazard);

        guard->result.isnull = true;
        if (!scan->ordered && (catchable || (lossy && !in_filter)))
            key->sk_flags |= SK_UNKNOWN;
        else if (is_reached(guard, hazard, !in_filter))
            compute_key(guard);
    }
    *is_null = guard->result.isnull;
    return guard->result.value;
}

static void guard_keys(const ScanInfo *scan, IndexRuntimeKeyInfo *keys, int count) {
    for (int i = 0; i < count && is_pgsieve_index(scan->index); i++) {
        ExprState *original = keys[i].key_expr;
        Hazards hazards = hazards_of(original->expr, scan->table_scan->ps.state);
        Guard guard = {
            {T_ExprState, .evalfunc = evaluate_guard, .expr = original->expr}, keys[i], *scan};
        bool is_vouched_for = scan->prefiltered && (keys[i].scan_key->sk_flags & SK_ORDER_BY);

        /* A subplan may be met twice. */
        if (original->evalfunc != evaluate_guard &&
            (hazards.subquery != NULL ? !is_vouched_for : hazards.other != NULL))
            keys[i].key_expr = &FLAT_COPY(Guard, &guard)->state;
    }
}

static bool guard_scans(PlanState *node, const ScanInfo *above) {
    ScanInfo info = *above;

    if (IsA(node, IndexScanState) || IsA(node, BitmapHeapScanState))
        info.table_scan = (ScanState *)node;
    if (IsA(node, IndexScanState)) {
        IndexScanState *scan = (IndexScanState *)node;

        info.index = scan->iss_RelationDesc;
        info.index_quals = ((IndexScan *)node->plan)->indexqualorig;
        info.ordered = scan->iss_NumOrderByKeys > 0;
        guard_keys(&info, scan->iss_RuntimeKeys, scan->iss_NumRuntimeKeys);
        if (info.ordered && is_pgsieve_index(info.index)) {
            use_known_distances(scan);
            connect_cutoffs(scan);
            offer_filter(scan);
        }
    } else if (IsA(node, BitmapIndexScanState)) {
        BitmapIndexScanState *scan = (BitmapIndexScanState *)node;

        info.index = scan->biss_RelationDesc;
        info.index_quals = ((BitmapIndexScan *)node->plan)->indexqualorig;
        info.ordered = false;
        Assert(info.table_scan != NULL);
        guard_keys(&info, scan->biss_RuntimeKeys, scan->biss_NumRuntimeKeys);
    } else if (IsA(node, ResultState)) {
        info.gate = (Result *)node->plan;
    }
    info.prefiltered = IsA(node, CustomScanState) &&
                       ((CustomScan *)node->plan)->methods == &prefilter_scan_methods;
    return planstate_tree_walker(node, guard_scans, &info);
}

void guard_runtime_keys(PlanState *plan) {
    guard_scans(plan, &(ScanInfo){0});
}
