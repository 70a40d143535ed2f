/*
 * union_branch.c: giving a branch of a UNION ALL the ORDER BY and LIMIT of the query above it.
 *
 * PostgreSQL plans a branch that has a WHERE or a join by itself, knowing no order. We plan it
 * again as `SELECT … FROM (branch) WHERE … ORDER BY … LIMIT …`. The first rows of the union are
 * among the first rows of its branches, and the query's own sort picks them.
 */
#include "planner/planner.h"

#include "catalog/pg_amop.h"
#include "optimizer/appendinfo.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/planner.h"
#include "optimizer/restrictinfo.h"
#include "optimizer/tlist.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"
#include "utils/catcache.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"

static List *distance_functions(const IndexOptInfo *index) {
    CatCList *members = SearchSysCacheList1(AMOPSTRATEGY, ObjectIdGetDatum(index->opfamily[0]));
    List *functions = list_make1_oid(F_BIT_COUNT_BIT);

    for (int i = 0; i < members->n_members; i++) {
        const FormData_pg_amop *member = (Form_pg_amop)GETSTRUCT(&members->members[i]->tuple);

        if (member->amoppurpose == AMOP_ORDER)
            functions =
                list_concat(functions, list_make2_oid(get_opcode(member->amopopr),
                                                      get_opcode(get_commutator(member->amopopr))));
    }
    ReleaseSysCacheList(members);
    return functions;
}

/* Those of our indexes on the query's tables, and on the tables of its subqueries. */
static List *indexed_distances(const PlannerInfo *root) {
    List *functions = NIL;

    for (int i = 1; root != NULL && i < root->simple_rel_array_size; i++) {
        const RelOptInfo *rel = root->simple_rel_array[i];

        if (rel == NULL)
            continue;
        functions = list_concat_unique_oid(functions, indexed_distances(rel->subroot));
        foreach_ptr (IndexOptInfo, index, rel->indexlist)
            if (is_our_index(index))
                functions = list_concat_unique_oid(functions, distance_functions(index));
    }
    return functions;
}

typedef struct DistanceSearch {
    const PlannerInfo *root;
    List *functions;
} DistanceSearch;

/* Also follows columns into the subqueries that compute them. It may err on the side of true. */
static bool mentions_distance(Node *node, DistanceSearch *search) {
    Oid function;

    if (node == NULL)
        return false;
    if (IsA(node, Var)) {
        const RelOptInfo *rel = search->root->simple_rel_array[((Var *)node)->varno];
        DistanceSearch below = {rel != NULL ? rel->subroot : NULL, search->functions};

        return below.root != NULL && below.root->parse->setOperations == NULL &&
               mentions_distance(
                   (Node *)get_tle_by_resno(below.root->parse->targetList, ((Var *)node)->varattno),
                   &below);
    }
    function = as_call((Expr *)node).function;
    return (OidIsValid(function) && list_member_oid(search->functions, function)) ||
           expression_tree_walker(node, mentions_distance, search);
}

static Node *in_branch(PlannerInfo *root, RelOptInfo *branch, void *expression) {
    return adjust_appendrel_attrs_multilevel(root, expression, branch, branch->top_parent);
}

/* With one relation in the query, each member of a sort key's class can be computed from it. */
static const EquivalenceMember *member_of(const PathKey *key) {
    return linitial(key->pk_eclass->ec_members);
}

static void add_sort_key(Query *query, const PathKey *key, Node *expression) {
    TargetEntry *column = makeTargetEntry(
        (Expr *)expression, (AttrNumber)(list_length(query->targetList) + 1), NULL, true);
    SortGroupClause *clause = makeNode(SortGroupClause);
    Oid type = member_of(key)->em_datatype;

    clause->tleSortGroupRef = column->ressortgroupref = list_length(query->sortClause) + 1;
    clause->eqop = get_opfamily_member(key->pk_opfamily, type, type, BTEqualStrategyNumber);
    clause->sortop =
        get_opfamily_member(key->pk_opfamily, type, type,
                            is_descending(key) ? BTGreaterStrategyNumber : BTLessStrategyNumber);
    clause->nulls_first = key->pk_nulls_first;
#if PG_VERSION_NUM >= 180000
    clause->reverse_sort = is_descending(key);
#endif
    query->targetList = lappend(query->targetList, column);
    query->sortClause = lappend(query->sortClause, clause);
}

/* The branch's columns, with NULL for each that nothing reads. */
static List *used_columns(const RelOptInfo *branch, const Query *subquery) {
    Bitmapset *used = NULL;
    List *columns = NIL;

    pull_varattnos((Node *)branch->reltarget->exprs, branch->relid, &used);
    foreach_ptr (TargetEntry, column, subquery->targetList) {
        Var *value = makeVarFromTargetEntry((int)branch->relid, column);
        bool is_used = bms_is_member(column->resno - FirstLowInvalidHeapAttributeNumber, used) ||
                       bms_is_member(0 - FirstLowInvalidHeapAttributeNumber, used);

        if (!column->resjunk)
            columns =
                lappend(columns, makeTargetEntry(is_used ? (Expr *)value
                                                         : (Expr *)makeNullConst(value->vartype,
                                                                                 value->vartypmod,
                                                                                 value->varcollid),
                                                 column->resno, column->resname, false));
    }
    return columns;
}

/* NULL if a filter or a sort key cannot move into a subquery. */
static Query *limited_branch(PlannerInfo *root, RelOptInfo *branch, List *order, Expr *count) {
    const RangeTblEntry *original = root->simple_rte_array[branch->relid];
    List *filters = extract_actual_clauses(branch->top_parent->baserestrictinfo, false);
    RangeTblEntry *source = makeNode(RangeTblEntry);
    RangeTblRef *reference = makeNode(RangeTblRef);
    Query *query = makeNode(Query);
    List *moved;

    query->targetList = used_columns(branch, original->subquery);
    foreach_ptr (PathKey, key, order)
        add_sort_key(query, key, in_branch(root, branch, member_of(key)->em_expr));
    moved = copyObject(list_make3(query->targetList, in_branch(root, branch, filters), count));
    if (contain_subplans((Node *)moved) || contain_volatile_functions((Node *)moved))
        return NULL;
    ChangeVarNodes((Node *)moved, (int)branch->relid, 1, 0);

    source->rtekind = RTE_SUBQUERY;
    source->subquery = copyObject(original->subquery);
    source->eref = copyObject(original->eref);
    source->inFromCl = true;
    IncrementVarSublevelsUp((Node *)source->subquery, 1, 1);
    reference->rtindex = 1;

    query->commandType = CMD_SELECT;
    query->rtable = list_make1(source);
    query->targetList = linitial(moved);
    query->jointree =
        makeFromExpr(list_make1(reference), (Node *)make_ands_explicit(lsecond(moved)));
    query->limitCount = lthird(moved);
    query->limitOption = LIMIT_OPTION_COUNT;
    return query;
}

/* A relation has one subroot, so the paths of the first planning cannot stay. */
static void replace_paths(PlannerInfo *root, RelOptInfo *branch, Query *query) {
    List *gates = NIL;

#if PG_VERSION_NUM >= 170000
    branch->subroot = subquery_planner(root->glob, query, root, false, 0, NULL);
#else
    branch->subroot = subquery_planner(root->glob, query, root, false, 0);
#endif
    foreach_ptr (RestrictInfo, clause, branch->baserestrictinfo)
        if (clause->pseudoconstant)
            gates = lappend(gates, clause);
    branch->baserestrictinfo = gates;
    branch->pathlist = branch->partial_pathlist = NIL;
    branch->consider_parallel = false;
    set_subquery_size_estimates(root, branch);
    foreach_ptr (Path, path, fetch_upper_rel(branch->subroot, UPPERREL_FINAL, NULL)->pathlist)
        add_path(branch, (Path *)create_subqueryscan_path(root, branch, path, false, NIL, NULL));
}

static bool is_behind_barrier(const PlannerInfo *root, const RelOptInfo *rel) {
    const RangeTblEntry *entry = root->simple_rte_array[rel->relid];

    return entry->security_barrier || entry->securityQuals != NIL ||
           (rel->parent != NULL && is_behind_barrier(root, rel->parent));
}

/* PostgreSQL tries min() and max() as ORDER BY … LIMIT 1, but their answers must be exact. */
static bool stands_for_aggregate(const PlannerInfo *root) {
    const TargetEntry *first = root->processed_tlist ? linitial(root->processed_tlist) : NULL;

    return root->parent_root != NULL && root->parent_root->parse->hasAggs && first != NULL &&
           first->resname != NULL && strcmp(first->resname, "agg_target") == 0;
}

void limit_union_branch(PlannerInfo *root, RelOptInfo *branch) {
    List *order = limited_order(root);
    DistanceSearch search = {root, order != NIL ? indexed_distances(branch->subroot) : NIL};
    Expr *count;
    Query *query;

    if (search.functions == NIL || !bms_equal(branch->top_parent_relids, root->all_query_rels) ||
        root->parse->rowMarks != NIL || root->parse->hasTargetSRFs ||
        root->placeholder_list != NIL || is_behind_barrier(root, branch) ||
        stands_for_aggregate(root) ||
        !mentions_distance(in_branch(root, branch, member_of(linitial(order))->em_expr), &search))
        return;
    if ((count = rows_needed(root)) != NULL &&
        (query = limited_branch(root, branch, order, count)) != NULL)
        replace_paths(root, branch, query);
}
