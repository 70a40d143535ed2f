/*
 * quals.c: keeping the order in which a plan without the index evaluates quals.
 *
 * The executor rechecks index quals before the filter, so a recheck could raise an error for a row
 * that an earlier qual rejects. Where a table has other quals, we make our index clauses lossy:
 * each original stays in the filter, in its usual place, and nothing is rechecked.
 */
#include "planner/planner.h"

#include "optimizer/cost.h"

#include "am/query.h"

static bool has_volatile_subplan(Node *node, PlannerInfo *root) {
    if (node == NULL)
        return false;
    if (IsA(node, Query))
        return query_tree_walker((Query *)node, has_volatile_subplan, root, 0);
    if (IsA(node, SubPlan)) {
        const PlannerInfo *subroot = list_nth(root->glob->subroots, ((SubPlan *)node)->plan_id - 1);

        if (is_volatile(root, (Node *)subroot->parse))
            return true;
    }
    return expression_tree_walker(node, has_volatile_subplan, root);
}

/* contain_volatile_functions does not look into subqueries, once they are planned. */
bool is_volatile(PlannerInfo *root, Node *node) {
    return contain_volatile_functions(node) || has_volatile_subplan(node, root);
}

/* order_qual_clauses puts the cheaper quals first, and leaves equally dear ones as written. */
VolatileQual find_volatile_qual(PlannerInfo *root, RelOptInfo *rel, RestrictInfo *clause) {
    VolatileQual found = VOLATILE_NONE;
    bool written_later = false;
    QualCost own, cost;

    cost_qual_eval_node(&own, (Node *)clause, root);
    foreach_ptr (RestrictInfo, other, rel->baserestrictinfo) {
        if (is_volatile(root, (Node *)other->clause)) {
            cost_qual_eval_node(&cost, (Node *)other, root);
            if (written_later ? cost.per_tuple < own.per_tuple : cost.per_tuple <= own.per_tuple)
                return VOLATILE_BEFORE;
            found = VOLATILE_AFTER;
        }
        written_later |= other == clause;
    }
    return found;
}

static IndexClause *make_lossy(const RelOptInfo *rel, const IndexClause *clause) {
    IndexClause *lossy = FLAT_COPY(IndexClause, clause);
    RestrictInfo *qual = copyObject(linitial_node(RestrictInfo, clause->indexquals));

    if (IsA(qual->clause, OpExpr))
        ((OpExpr *)qual->clause)->inputcollid = LOSSY_KEY_COLLATION;
    else
        castNode(ScalarArrayOpExpr, qual->clause)->inputcollid = LOSSY_KEY_COLLATION;
    lossy->indexquals = list_make1(qual);
    lossy->lossy = true;

    /* A bitmap scan rechecks `rinfo` unless it finds that very clause in its filter. */
    if (!list_member_ptr(rel->baserestrictinfo, clause->rinfo)) {
        lossy->rinfo = makeNode(RestrictInfo);
        lossy->rinfo->clause = (Expr *)makeBoolConst(true, false);
    }
    return lossy;
}

/* Returns whether the path has a lossy clause of ours. The table's `only_qual` may stay exact. */
static bool make_clauses_lossy(Path *path, bool only_qual) {
    List *children = NIL;
    bool found = false;
    ListCell *cell;

    if (IsA(path, BitmapHeapPath))
        return make_clauses_lossy(((BitmapHeapPath *)path)->bitmapqual, only_qual);
    if (IsA(path, BitmapAndPath))
        children = ((BitmapAndPath *)path)->bitmapquals;
    if (IsA(path, BitmapOrPath))
        children = ((BitmapOrPath *)path)->bitmapquals;
    foreach_ptr (Path, child, children)
        found |= make_clauses_lossy(child, false);
    if (IsA(path, IndexPath) && is_our_index(((IndexPath *)path)->indexinfo)) {
        IndexPath *scan = (IndexPath *)path;

        scan->indexclauses = list_copy(scan->indexclauses);
        foreach (cell, scan->indexclauses)
            if (!only_qual || lfirst_node(IndexClause, cell)->lossy ||
                list_length(scan->indexclauses) > 1) {
                lfirst(cell) = make_lossy(path->parent, lfirst(cell));
                found = true;
            }
    }
    return found;
}

/*
 * A parameterized scan sorts its join clauses among the table's own quals. We put them last, or
 * leave them to an outer join that has a clause on its outer side alone, which no scan can take.
 * Equalities stay, since a hash join would apply them first too.
 */
static void delay_join_clauses(Path *path) {
    const RelOptInfo *rel = path->parent;
    const ParamPathInfo *shared = path->param_info;
    ParamPathInfo *info = path->param_info = FLAT_COPY(ParamPathInfo, shared);
    bool leave_to_join = false;

    foreach_ptr (RestrictInfo, clause, rel->joininfo)
        leave_to_join |=
            !clause->is_pushed_down && !bms_overlap(clause->clause_relids, rel->relids);
    info->ppi_clauses = NIL;
    info->ppi_serials = bms_copy(shared->ppi_serials);
    foreach_ptr (RestrictInfo, clause, shared->ppi_clauses) {
        if (clause->mergeopfamilies == NIL) {
            clause = FLAT_COPY(RestrictInfo, clause);
            clause->security_level++; /* which outranks cost, unless the clause is leakproof */
            clause->leakproof = false;
        }
        if (clause->mergeopfamilies == NIL && leave_to_join)
            info->ppi_serials = bms_del_member(info->ppi_serials, clause->rinfo_serial);
        else
            info->ppi_clauses = lappend(info->ppi_clauses, clause);
    }
}

/* Our parameterized scan of one partition brings join clauses into the scans of all the others. */
static void delay_in_partitions(AppendPath *append) {
    bool has_index = false;

    foreach_ptr (Path, child, append->subpaths)
        foreach_ptr (IndexOptInfo, index, child->parent->indexlist)
            has_index |= is_our_index(index);
    if (!has_index)
        return;
    foreach_ptr (Path, child, append->subpaths)
        if (child->param_info != NULL)
            delay_join_clauses(child);

    /* A Memoize node above would report these as the clauses that are applied. */
    append->path.param_info = FLAT_COPY(ParamPathInfo, append->path.param_info);
    append->path.param_info->ppi_serials = get_param_path_clause_serials(&append->path);
}

void keep_joined_scan_order(Path *scan) {
    make_clauses_lossy(scan, false);
    delay_join_clauses(scan);
}

void keep_qual_order(RelOptInfo *rel) {
    bool only_qual = list_length(rel->baserestrictinfo) + list_length(rel->joininfo) == 1;

    foreach_ptr (Path, path, list_concat_copy(rel->pathlist, rel->partial_pathlist)) {
        if (path->param_info == NULL)
            make_clauses_lossy(path, only_qual);
        else if (IsA(path, AppendPath))
            delay_in_partitions((AppendPath *)path);
        else if (make_clauses_lossy(path, only_qual && !rel->has_eclass_joins))
            delay_join_clauses(path);
    }
}
