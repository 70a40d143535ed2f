/*
 * relax.c: marking the index scans that may approximate, and sorting their rows above the LIMIT.
 *
 * An approximate stream sometimes meets a nearer row late. Directly under a LIMIT that only changes
 * which rows are kept, and a sort puts those in order. Anything else that relies on the order (a
 * window function, DISTINCT, a merge join, WITH TIES) would go wrong, so it keeps an exact scan.
 */
#include "planner/planner.h"

#include "optimizer/clauses.h"
#include "optimizer/paramassign.h"
#include "optimizer/restrictinfo.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"

#define UNKNOWN_LIMIT 100

/* `key ~? 'approximate'`, which is always true and is what EXPLAIN shows. */
static IndexClause *make_marker(PlannerInfo *root, const IndexPath *scan) {
    Oid marker =
        get_opfamily_member(scan->indexinfo->opfamily[0], ANYELEMENTOID, TEXTOID, STRATEGY_RELAXED);
    Expr *key = linitial(linitial_node(OpExpr, scan->indexorderbys)->args);
    Const *word =
        makeConst(TEXTOID, -1, InvalidOid, -1, CStringGetTextDatum("approximate"), false, false);
    IndexClause *clause = makeNode(IndexClause);

    if (!OidIsValid(marker))
        elog(ERROR, "an operator family that approximates lacks the marker for it");
    clause->rinfo = make_simple_restrictinfo(
        root, make_opclause(marker, BOOLOID, false, key, (Expr *)word, InvalidOid, InvalidOid));
    clause->indexquals = list_make1(clause->rinfo);
    return clause;
}

static bool has_query_order(const PlannerInfo *root, const Path *path) {
    return path->pathkeys != NIL && linitial(path->pathkeys) == linitial(root->query_pathkeys);
}

static Path *relax_scan(PlannerInfo *root, IndexPath *scan) {
    Relation index;
    bool approximates;

    if (scan->indexorderbys == NIL || !has_query_order(root, &scan->path) ||
        !is_our_index(scan->indexinfo))
        return NULL;
    index = index_open(scan->indexinfo->indexoid, NoLock);
    approximates = index_approximates(index);
    index_close(index, NoLock);
    scan = FLAT_COPY(IndexPath, scan);
    if (approximates)
        scan->indexclauses = lappend(list_copy(scan->indexclauses), make_marker(root, scan));
    return add_cutoffs(root, scan, approximates) || approximates ? (Path *)scan : NULL;
}

static Path *relax(PlannerInfo *root, Path *path);

static bool relax_input(PlannerInfo *root, Path **input) {
    Path *relaxed = relax(root, *input);

    if (relaxed != NULL)
        *input = relaxed;
    return relaxed != NULL;
}

static bool relax_inputs(PlannerInfo *root, List **inputs) {
    bool any = false;
    ListCell *cell;

    *inputs = list_copy(*inputs);
    foreach (cell, *inputs)
        any |= relax_input(root, (Path **)&lfirst(cell));
    return any;
}

static bool relax_first(PlannerInfo *root, List **inputs) {
    *inputs = list_copy(*inputs);
    return *inputs != NIL && relax_input(root, (Path **)&linitial(*inputs));
}

/* Replaces `path` with a copy, and gives that if the named input could be relaxed. */
#define RELAX_THROUGH(type, relax_field, field)                                                    \
    (path = (Path *)FLAT_COPY(type, path), relax_field(root, &((type *)path)->field) ? path : NULL)

/* Gives the nodes that we add the cost of their input. */
Path *at_no_cost(Path *added, const Path *input) {
    added->startup_cost = input->startup_cost;
    added->total_cost = input->total_cost;
#if PG_VERSION_NUM >= 180000
    added->disabled_nodes = input->disabled_nodes;
#endif
    added->param_info = input->param_info;
    return added;
}

/*
 * An incremental sort that is told the LIMIT cuts its batches to fit, so each OFFSET page would see
 * the late rows in another order. The executor passes no limit through a Materialize node.
 */
static Path *hide_limit_from(Path *sort) {
    return sort ? at_no_cost((Path *)create_material_path(sort->parent, sort), sort) : NULL;
}

/* A copy of the path with its ordering scans relaxed, or NULL if it has none that can be. */
static Path *relax(PlannerInfo *root, Path *path) {
    switch (nodeTag(path)) {
    case T_IndexPath:
        return relax_scan(root, (IndexPath *)path);
    case T_ProjectionPath:
        return RELAX_THROUGH(ProjectionPath, relax_input, subpath);
    case T_LockRowsPath:
        return RELAX_THROUGH(LockRowsPath, relax_input, subpath);
    case T_IncrementalSortPath:
        return hide_limit_from(RELAX_THROUGH(IncrementalSortPath, relax_input, spath.subpath));
    case T_NestPath:
        if (has_query_order(root, ((NestPath *)path)->jpath.outerjoinpath))
            return RELAX_THROUGH(NestPath, relax_input, jpath.outerjoinpath);
        return RELAX_THROUGH(NestPath, relax_input, jpath.innerjoinpath);
    case T_MergeAppendPath:
        return RELAX_THROUGH(MergeAppendPath, relax_inputs, subpaths);
    case T_CustomPath: /* each of ours has its ordered scan first */
        if (!is_our_custom_path((CustomPath *)path))
            return NULL;
        return RELAX_THROUGH(CustomPath, relax_first, custom_paths);
    case T_AppendPath: /* what is left of a merge once all partitions but one are pruned */
        if (list_length(((AppendPath *)path)->subpaths) != 1)
            return NULL;
        return RELAX_THROUGH(AppendPath, relax_inputs, subpaths);
    default:
        return NULL;
    }
}

static Const *make_count(int64 count) {
    return makeConst(INT8OID, -1, InvalidOid, sizeof(int64), Int64GetDatum(count), false,
                     FLOAT8PASSBYVAL);
}

static Node *zero_if_null(Node *count) {
    CoalesceExpr *coalesce = makeNode(CoalesceExpr);

    coalesce->coalescetype = INT8OID;
    coalesce->args = list_make2(count, make_count(0));
    return (Node *)coalesce;
}

/* Small enough to add to another, and more than any table holds. LEAST ignores NULL. */
static Node *capped(Node *count) {
    MinMaxExpr *least = makeNode(MinMaxExpr);

    least->minmaxtype = INT8OID;
    least->op = IS_LEAST;
    least->args = list_make2(count, make_count(PG_INT64_MAX / 2));
    return (Node *)least;
}

Expr *rows_needed(PlannerInfo *root) {
    Node *count = root->parse->limitCount, *offset = root->parse->limitOffset;

    if (offset != NULL)
        count = (Node *)makeFuncExpr(F_INT8PL, INT8OID,
                                     list_make2(capped(count), capped(zero_if_null(offset))),
                                     InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
    return is_volatile(root, count) ? NULL : (Expr *)count;
}

/* Where PostgreSQL cannot tell the count it expects a tenth of the rows, which few searches ask. */
static int64 expected_count(PlannerInfo *root, Node *count, const Path *input) {
    const Const *known = (Const *)estimate_expression_value(root, count);

    if (!IsA(known, Const))
        return (int64)Min(clamp_row_est(input->rows / 10), UNKNOWN_LIMIT);
    return known->constisnull ? 0 : Max(DatumGetInt64(known->constvalue), 1);
}

Path *first_rows(PlannerInfo *root, RelOptInfo *rel, Path *ordered, Expr *count) {
    LimitPath *limit;

    relax_input(root, &ordered);
    limit = create_limit_path(root, rel, ordered, NULL, (Node *)count, LIMIT_OPTION_COUNT, 0,
                              expected_count(root, (Node *)count, ordered));
    limit->path.param_info = ordered->param_info;
    limit->path.parallel_safe &= is_parallel_safe(root, (Node *)count);
    return &limit->path;
}

static Path *sort_above(PlannerInfo *root, LimitPath *limit) {
    return (Path *)create_sort_path(root, limit->path.parent, &limit->path, root->sort_pathkeys,
                                    -1);
}

/* The rows that an OFFSET skips and then those that the LIMIT keeps, each sorted by themselves. */
static Path *with_skipped_rows(PlannerInfo *root, LimitPath *limit) {
    LimitPath *skipped = FLAT_COPY(LimitPath, limit);
    AppendPath *both;

    skipped->limitOffset = NULL;
    skipped->limitCount = zero_if_null(limit->limitOffset);
    both = create_append_path(root, limit->path.parent,
                              list_make2(sort_above(root, skipped), sort_above(root, limit)), NIL,
                              NIL, NULL, 0, false, -1);
    both->path.pathtarget = limit->path.pathtarget;
    return &both->path;
}

/*
 * Moves the projection that PostgreSQL has postponed until after its sort above ours. NULL where
 * the scan must stay exact: LockRows finds its junk columns only at the top of a plan, and nothing
 * volatile may run twice.
 */
static Path *project_above_sort(PlannerInfo *root, LimitPath *limit, PathTarget *sort_input) {
    LimitPath *top = FLAT_COPY(LimitPath, limit);
    Query below = *root->parse;

    below.targetList = sort_input->exprs;
    if (below.rowMarks != NIL || (limit->limitOffset != NULL && is_volatile(root, (Node *)&below)))
        return NULL;
    limit->path.pathtarget = limit->subpath->pathtarget = sort_input;
    top->subpath = (Path *)create_projection_path(
        root, limit->path.parent,
        limit->limitOffset != NULL ? with_skipped_rows(root, limit) : sort_above(root, limit),
        top->path.pathtarget);
    return limit->limitOffset != NULL ? &top->path : top->subpath;
}

static Path *restore_order(PlannerInfo *root, LimitPath *limit) {
    PathTarget *sort_input = root->upper_targets[UPPERREL_WINDOW];
    Path *sort;

    if (sort_input != root->upper_targets[UPPERREL_FINAL] &&
        is_volatile(root, (Node *)limit->path.pathtarget->exprs))
        return project_above_sort(root, limit, sort_input);
    sort = at_no_cost(sort_above(root, limit), &limit->path);

    /* WHERE CURRENT OF means the row last locked, so each is locked again as it leaves the sort. */
    if (root->parse->rowMarks == NIL)
        return sort;
    return (Path *)create_lockrows_path(root, sort->parent, sort, copyObject(root->rowMarks),
                                        assign_special_exec_param(root));
}

/* A tenth of a large table would look dear enough to choose a sort, or to compile the plan. */
static void expect_few_rows(PlannerInfo *root, LimitPath *limit) {
    Path *path = &limit->path;

    if (IsA(estimate_expression_value(root, limit->limitCount), Const))
        return;
    path->rows = limit->subpath->rows;
    at_no_cost(path, limit->subpath);
    adjust_limit_rows_costs(&path->rows, &path->startup_cost, &path->total_cost, 0,
                            expected_count(root, limit->limitCount, limit->subpath));
}

/* The scan was costed as relaxed from the start, and the sort of so few rows is left free. */
void relax_limit_paths(PlannerInfo *root, RelOptInfo *final_rel) {
    ListCell *cell;

    foreach (cell, final_rel->pathlist) {
        Path *path = lfirst(cell), *sorted;

        if (!IsA(path, LimitPath) || !RELAX_THROUGH(LimitPath, relax_input, subpath))
            continue;
        expect_few_rows(root, (LimitPath *)path);
        if ((sorted = restore_order(root, (LimitPath *)path)) != NULL)
            lfirst(cell) = at_no_cost(sorted, path);
    }
}

PG_FUNCTION_INFO_V1(pgsieve_relaxed);
Datum pgsieve_relaxed(PG_FUNCTION_ARGS) {
    PG_RETURN_BOOL(true);
}
