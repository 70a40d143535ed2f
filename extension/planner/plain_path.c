/*
 * plain_path.c: the plain plan of a switch, and the row ids that tell which of its rows are new.
 *
 * The paths of the planner's lists are shared, so each one that changes is copied first.
 */
#include "planner/switch.h"

#include "catalog/pg_collation_d.h"
#include "catalog/pg_operator_d.h"
#include "optimizer/cost.h"
#include "optimizer/paths.h"
#include "optimizer/tlist.h"
#include "utils/typcache.h"

#include "core/common/demand.h"

static bool reads_table(Path *path, const RelOptInfo *table) {
    return IS_UPPER_REL(path->parent) ||
           bms_is_member((int)table->relid, top_table(path->parent)->relids);
}

static bool is_heap_scan(const Path *path) {
    NodeTag type = path->pathtype;

    return type == T_SeqScan || type == T_IndexScan || type == T_IndexOnlyScan ||
           type == T_BitmapHeapScan || type == T_TidScan || type == T_TidRangeScan;
}

/*
 * The id is a TID and its `tableoid`. A UNION ALL may read a table twice, so its scans give their
 * number instead, for which `tableoid` stands above them. No query can name that column of a union.
 */
static PathTarget *target_with_id(PlannerInfo *root, PathTarget *target, RelOptInfo *rel) {
    int scan = (int)rel->relid;
    const RangeTblEntry *top = root->simple_rte_array[top_table(rel)->relid];
    Node *number = root->simple_rte_array[scan]->inh || (top->inh && top->rtekind == RTE_RELATION)
                       ? (Node *)makeVar(scan, TableOidAttributeNumber, OIDOID, -1, InvalidOid, 0)
                       : (Node *)makeConst(OIDOID, -1, InvalidOid, sizeof(Oid),
                                           ObjectIdGetDatum(scan), false, true);

    target = copy_pathtarget(target);
    add_column_to_pathtarget(target, (Expr *)number, 0);
    add_column_to_pathtarget(
        target, (Expr *)makeVar(scan, SelfItemPointerAttributeNumber, TIDOID, -1, InvalidOid, 0),
        0);
    return target;
}

/* Adds the id to each path between the table's scans and this one. */
static Path *pass_ids_up(PlannerInfo *root, Path *path, RelOptInfo *table) {
    RelOptInfo *rel = path->parent;
    List *inputs;

    if (!reads_table(path, table))
        return path;
    if (rel->reloptkind == RELOPT_OTHER_JOINREL || (path = copy_path(path)) == NULL)
        return NULL;
    inputs = path_inputs(path);
    if (inputs == NIL && !is_heap_scan(path))
        return NULL;
    if (path->pathtype == T_IndexOnlyScan)
        path->pathtype = T_IndexScan;
    foreach_ptr (PathLink, input, is_prefilter(path) ? list_truncate(inputs, 1) : inputs)
        if ((*input = pass_ids_up(root, *input, table)) == NULL)
            return NULL;
    path->pathtarget = target_with_id(root, path->pathtarget, IS_SIMPLE_REL(rel) ? rel : table);
    return path;
}

Path *with_row_ids(PlannerInfo *root, Path *path, RelOptInfo *table, PathTarget *columns) {
    if ((path = pass_ids_up(root, path, table)) == NULL)
        return NULL;

    /* Otherwise a scan under a join would give the table's own columns, whatever its target. */
    if (table->min_attr <= SelfItemPointerAttributeNumber) {
        Relids *needed = &table->attr_needed[SelfItemPointerAttributeNumber - table->min_attr];

        *needed = bms_add_member(*needed, 0);
    }
    return (Path *)create_projection_path(root, path->parent, path,
                                          target_with_id(root, columns, table));
}

static bool is_disabled(const Path *path) {
#if PG_VERSION_NUM >= 180000
    return path->disabled_nodes > 0;
#else
    return path->total_cost >= disable_cost;
#endif
}

static bool uses_our_index(Path *path) {
    List *terms = NIL;

    if (IsA(path, IndexPath))
        return is_our_index(((IndexPath *)path)->indexinfo);
    if (IsA(path, BitmapHeapPath))
        return uses_our_index(((BitmapHeapPath *)path)->bitmapqual);
    if (IsA(path, BitmapAndPath))
        terms = ((BitmapAndPath *)path)->bitmapquals;
    if (IsA(path, BitmapOrPath))
        terms = ((BitmapOrPath *)path)->bitmapquals;
    foreach_ptr (Path, term, terms)
        if (uses_our_index(term))
            return true;
    return is_prefilter(path);
}

/* Plans the table's scan again, since add_path frees the paths that one of ours beats. */
static Path *scan_without_our_index(PlannerInfo *root, const Path *ours) {
    RelOptInfo *rel = ours->parent;
    List *paths = rel->pathlist, *partial_paths = rel->partial_pathlist, *indexes = rel->indexlist;
    Path *scan = create_seqscan_path(root, rel, PATH_REQ_OUTER(ours), 0);

    if (ours->param_info == NULL) {
        rel->pathlist = list_make1(scan);
        rel->partial_pathlist = rel->indexlist = NIL;
        foreach_ptr (IndexOptInfo, index, indexes)
            if (!is_our_index(index))
                rel->indexlist = lappend(rel->indexlist, index);
        create_index_paths(root, rel);
        scan = get_cheapest_path_for_pathkeys(rel->pathlist, NIL, NULL, TOTAL_COST,
                                              ours->parallel_safe);
        rel->pathlist = paths;
        rel->partial_pathlist = partial_paths;
        rel->indexlist = indexes;
    }
    if (scan == NULL || is_disabled(scan))
        return NULL;
    scan->pathtarget = ours->pathtarget;
    return scan;
}

/* A scan that a join drives through a bound stays: without it the join would be another. */
static Path *without_our_index(PlannerInfo *root, Path *path, const RelOptInfo *table,
                               bool needs_order) {
    bool is_ordered = IsA(path, IndexPath) && ((IndexPath *)path)->indexorderbys != NIL;

    if (!reads_table(path, table))
        return path;
    if (IsA(path, LimitPath) && path->param_info != NULL) /* only spares the sort above some rows */
        return without_our_index(root, first_input(path), table, needs_order);
    if (needs_order && (is_ordered || is_prefilter(path)))
        return NULL;
    needs_order |= IsA(path, LimitPath) || IsA(path, MergePath);
    if (uses_our_index(path))
        return path->parallel_aware || (path->param_info != NULL && !is_ordered)
                   ? path
                   : scan_without_our_index(root, path);
    if ((path = copy_path(path)) == NULL)
        return NULL;
    foreach_ptr (PathLink, input, path_inputs(path))
        if ((*input = without_our_index(root, *input, table, needs_order)) == NULL)
            return NULL;
    return path;
}

static List *then_by(PlannerInfo *root, List *pathkeys, Expr *column, Oid less) {
    return list_concat_unique_ptr(pathkeys,
                                  build_expression_pathkey(root, column, less, NULL, true));
}

/*
 * A sort that keeps only its first rows orders ties by the number that it keeps. So that pages
 * agree, ties go by the id, and the rows that a join makes of one row by their other columns.
 */
static List *with_ties_broken(PlannerInfo *root, List *pathkeys, List *columns,
                              const RelOptInfo *table) {
    int count = list_length(columns) - ROW_ID_COLUMNS;

    pathkeys = list_copy(pathkeys);
    if (root->simple_rte_array[table->relid]->inh)
        pathkeys = then_by(root, pathkeys, list_nth(columns, count),
                           lookup_type_cache(OIDOID, TYPECACHE_LT_OPR)->lt_opr);
    pathkeys = then_by(root, pathkeys, llast(columns), TIDLessOperator);
    foreach_ptr (Node, column, list_copy_head(columns, count)) {
        Oid type = exprType(column), less;

        if (bms_is_subset(pull_varnos(root, column), table->relids) || type == RECORDOID ||
            type == RECORDARRAYOID ||
            (type_is_collatable(type) && !OidIsValid(exprCollation(column))))
            continue;
        less = lookup_type_cache(type, TYPECACHE_LT_OPR)->lt_opr;
        if (OidIsValid(less))
            pathkeys = then_by(root, pathkeys, (Expr *)column, less);
    }
    return pathkeys;
}

/* The sort is costed for the usual limit, so that the choice of plan does not depend on it. */
static Path *sort_plain(PlannerInfo *root, Path *path, RelOptInfo *table, PathTarget *columns,
                        List *pathkeys) {
    if ((path = without_our_index(root, path, table, false)) == NULL ||
        (path = with_row_ids(root, path, table, columns)) == NULL)
        return NULL;
    pathkeys = with_ties_broken(root, pathkeys, path->pathtarget->exprs, table);
    path = (Path *)create_sort_path(root, path->parent, path, pathkeys, USUAL_LIMIT);
    return is_disabled(path) ? NULL : path;
}

static Path *gather_sorted(PlannerInfo *root, Path *sort) {
    double rows = USUAL_LIMIT;
    Path *gather = (Path *)create_gather_merge_path(root, sort->parent, sort, sort->pathtarget,
                                                    sort->pathkeys, NULL, &rows);

    return is_disabled(gather) ? NULL : gather;
}

static bool is_gather(Path *path) {
    return IsA(path, ProjectionPath) ? is_gather(first_input(path))
                                     : IsA(path, GatherPath) || IsA(path, GatherMergePath);
}

Path *sorted_plain_path(PlannerInfo *root, RelOptInfo *rel, RelOptInfo *table, PathTarget *columns,
                        List *pathkeys, bool may_use_workers) {
    Path *alone = NULL, *shared = NULL;

    /* The list is in order of cost. */
    foreach_ptr (Path, path, rel->pathlist)
        if (alone == NULL && path->param_info == NULL && !is_gather(path))
            alone = sort_plain(root, path, table, columns, pathkeys);
    if (alone != NULL && may_use_workers && rel->partial_pathlist != NIL)
        shared = sort_plain(root, linitial(rel->partial_pathlist), table, columns, pathkeys);
    if (shared != NULL)
        shared = shared->parallel_safe ? gather_sorted(root, shared) : NULL;
    return shared != NULL && shared->total_cost < alone->total_cost ? shared : alone;
}
