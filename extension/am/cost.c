/*
 * cost.c: the cost of an index path, from the method's estimates for each part.
 */
#include "am/callbacks.h"

#include <math.h>

#include "access/genam.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/selfuncs.h"

#include "am/column_clauses.h"
#include "core/common/demand.h"

/* Ranking and fetching a row takes about as long as fetching this many in heap order. */
#define DISCARD_WEIGHT 4
#define DISCARD_NS 500.0

/* Beyond any real path, even one that enable_seqscan = off has penalised. */
#define UNUSABLE_COST 1e30

static void describe_condition(PlannerInfo *root, const IndexOptInfo *index, Expr *clause,
                               PlannedSearch *search) {
    Node *argument;

    if (IsA(clause, ScalarArrayOpExpr)) {
        const ScalarArrayOpExpr *any = (ScalarArrayOpExpr *)clause;

        search->strategy = get_op_opfamily_strategy(any->opno, index->opfamily[0]);
#if PG_VERSION_NUM >= 170000
        search->arguments = estimate_array_length(root, lsecond(any->args));
#else
        search->arguments = estimate_array_length(lsecond(any->args));
#endif
        return;
    }
    search->strategy = get_op_opfamily_strategy(castNode(OpExpr, clause)->opno, index->opfamily[0]);
    argument = lsecond(((OpExpr *)clause)->args);
    if (search->strategy == STRATEGY_BALL && IsA(argument, RowExpr) &&
        list_length(((RowExpr *)argument)->args) == 2) {
        Const *radius =
            (Const *)estimate_expression_value(root, lsecond(((RowExpr *)argument)->args));

        search->radius_known = IsA(radius, Const) && radius->consttype == FLOAT8OID &&
                               !radius->constisnull && !isnan(DatumGetFloat8(radius->constvalue));
        search->radius = search->radius_known ? DatumGetFloat8(radius->constvalue) : 0;
    }
}

static SearchEstimate estimate_search(const View *view, const PlannedSearch *search) {
    const OperatorClass *operator_class = operator_class_of(view->index);
    SearchEstimate sum = {0};

    for (int i = 0; i < view->part_count; i++) {
        const Part *part = &view->parts[i];
        SearchEstimate one = {search->strategy == InvalidStrategy ? part->rows : 0};

        if (part->width != NULL_WIDTH)
            one = operator_class->method->estimate(operator_class, part, search);
        sum.matching_rows += one.matching_rows;
        sum.startup_ns += one.startup_ns;
        sum.total_ns += one.total_ns;
    }
    return sum;
}

/* A searcher goes by the most selective of the path's conditions. */
static SearchEstimate estimate_path(PlannerInfo *root, const IndexPath *path, const View *view,
                                    double passing) {
    PlannedSearch unconditional = {
        .ordered = path->indexorderbys != NIL, .arguments = 1, .passing = passing};
    SearchEstimate best = {.matching_rows = INFINITY};
    List *conditions = NIL;
    ListCell *cell;

    /* Scans are relaxed last of all, when a path costed as exact might be gone already. */
    unconditional.relaxed =
        unconditional.ordered && limited_order(root) != NIL && index_approximates(view->index);
    foreach (cell, path->indexclauses)
        if (lfirst_node(IndexClause, cell)->indexcol == 0)
            conditions = list_concat(conditions, lfirst_node(IndexClause, cell)->indexquals);
    if (conditions == NIL)
        return estimate_search(view, &unconditional);
    foreach (cell, conditions) {
        PlannedSearch search = unconditional;
        SearchEstimate estimate;

        describe_condition(root, path->indexinfo, lfirst_node(RestrictInfo, cell)->clause, &search);
        estimate =
            estimate_search(view, search.strategy == STRATEGY_RELAXED ? &unconditional : &search);
        if (estimate.matching_rows < best.matching_rows)
            best = estimate;
    }
    return best;
}

static double stored_rows(const View *view) {
    double rows = 0;

    for (int i = 0; i < view->part_count; i++)
        rows += view->parts[i].rows;
    return rows;
}

/*
 * PostgreSQL spreads the cost of a scan's heap pages evenly over all its rows. But the first rows
 * of an ordered scan each lie on another page, which matters where a filter discards most of them.
 */
static Cost discarding_cost(const PlannerInfo *root, const RelOptInfo *table, double scanned_rows) {
    double limit = root->limit_tuples > 0 ? root->limit_tuples : USUAL_LIMIT;
    double discarded = Min(Max(scanned_rows / Max(table->rows, 1) - 1, 0) * limit, scanned_rows);
    double pages = Max(table->pages, 1);

    if (table->baserestrictinfo == NIL)
        return 0;
    return pages * -expm1(-DISCARD_WEIGHT * discarded / pages) * seq_page_cost +
           discarded * DISCARD_NS / NS_PER_OPERATOR * cpu_operator_cost;
}

void am_estimate_cost(PlannerInfo *root, IndexPath *path, double loop_count, Cost *startup_cost,
                      Cost *total_cost, Selectivity *selectivity, double *correlation,
                      double *pages) {
    IndexOptInfo *info = path->indexinfo;
    int orderings;
    MemoryContext scratch, outer;
    Relation index;
    const View *view;
    SearchEstimate estimate;
    double passing, fraction;
    Cost discarding = 0;

    match_columns(root, path);
    orderings = list_length(path->indexorderbys);
    *correlation = 0;

    /* count(*) is offered an index-only scan with no keys, whatever the method supports. */
    if (orderings > 1 || (orderings == 0 && path->indexclauses == NIL) ||
        path->path.pathtype == T_IndexOnlyScan) {
        *startup_cost = *total_cost = UNUSABLE_COST;
        *selectivity = 1;
        *pages = info->pages;
#if PG_VERSION_NUM >= 180000
        path->path.disabled_nodes += 100;
#endif
        return;
    }

    scratch = AllocSetContextCreate(CurrentMemoryContext, "pgsieve cost", ALLOCSET_DEFAULT_SIZES);
    outer = MemoryContextSwitchTo(scratch);
    index = index_open(info->indexoid, NoLock);
    view = view_open(index, &operator_class_of(index)->method->format);
    MemoryContextSwitchTo(outer);
    passing = columns_selectivity(root, path);
    estimate = estimate_path(root, path, view, passing);
    fraction = Min(Max(estimate.matching_rows, 1) / Max(stored_rows(view), 1), 1) * passing;
    estimate.matching_rows *= passing;

    /* A method that ranks listed rows has the prefilter's path for a selective filter. */
    if (orderings > 0 && operator_class_of(index)->method->listed_ns == NULL)
        discarding = discarding_cost(root, info->rel, estimate.matching_rows);
    index_close(index, NoLock);
    MemoryContextDelete(scratch);

    *startup_cost = estimate.startup_ns / NS_PER_OPERATOR * cpu_operator_cost + discarding +
                    index_other_operands_eval_cost(root, path->indexorderbys);
    *total_cost =
        *startup_cost + estimate.matching_rows * cpu_index_tuple_cost +
        Max(estimate.total_ns - estimate.startup_ns, 0) / NS_PER_OPERATOR * cpu_operator_cost;
    *selectivity = fraction * clauselist_selectivity(root, add_predicate_to_index_quals(info, NIL),
                                                     (int)info->rel->relid, JOIN_INNER, NULL);
    *pages = ceil(fraction * info->pages);
}

Cost listed_rows_cost(Relation index, double rows) {
    const Method *method = is_pgsieve_index(index) ? operator_class_of(index)->method : NULL;
    Meta meta;

    if (method == NULL || method->listed_ns == NULL)
        return INFINITY;
    meta_read(index, &meta);
    return method->listed_ns(meta_key_width(&meta), rows) / NS_PER_OPERATOR * cpu_operator_cost;
}
