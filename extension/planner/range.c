/*
 * range.c: building index paths from balls.
 *
 * This hook fires even for the query whose planning first loads the library.
 */
#include "postgres.h"

#include "planner/range.h"

#include "planner/ball.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "utils/lsyscache.h"

#include "am/callbacks.h"
#include "planner/rows.h"

static set_rel_pathlist_hook_type next_hook;

static bool is_usable(const IndexOptInfo *index) {
    return (void *)index->amcostestimate == (void *)am_estimate_cost &&
           (index->indpred == NIL || index->predOK);
}

/* How often a scan that takes values from `outer` is repeated, at the least. */
static double loop_count(PlannerInfo *root, Relids outer) {
    double fewest = 0;

    for (int id = -1; (id = bms_next_member(outer, id)) >= 0;) {
        const RelOptInfo *rel =
            id < root->simple_rel_array_size ? root->simple_rel_array[id] : NULL;

        if (rel != NULL && rel->rows > 0 && (fewest == 0 || rel->rows < fewest))
            fewest = rel->rows;
    }
    return Max(fewest, 1);
}

/* The other tables whose current rows a scan needs for this clause. */
static Relids outer_tables(const RelOptInfo *rel, const RestrictInfo *clause) {
    return bms_del_member(bms_union(rel->lateral_relids, clause ? clause->clause_relids : NULL),
                          (int)rel->relid);
}

static IndexPath *make_path(PlannerInfo *root, IndexOptInfo *index, const Ball *ball,
                            const Distance *ordering) {
    Relids outer = outer_tables(index->rel, ball ? ball->clause->rinfo : NULL);
    List *clauses = ball ? list_make1(ball->clause) : NIL;
    List *order_by = NIL, *order_columns = NIL, *pathkeys = NIL;

    if (ordering != NULL) {
        order_by = list_make1(make_opclause(ordering->operator_oid, FLOAT8OID, false, ordering->key,
                                            ordering->query, InvalidOid, InvalidOid));
        order_columns = list_make1_int(0);
        pathkeys = list_make1(linitial(root->query_pathkeys));
    }
    return create_index_path(root, index, clauses, order_by, order_columns, pathkeys,
                             ForwardScanDirection, false, outer, loop_count(root, outer), false);
}

/* Whether the query's first sort key is a distance that the index can order by. */
static bool match_ordering(PlannerInfo *root, IndexOptInfo *index, Distance *ordering) {
    const PathKey *key = root->query_pathkeys ? linitial(root->query_pathkeys) : NULL;
    Relids relids = index->rel->relids;
    EquivalenceMember *member;

#if PG_VERSION_NUM >= 180000
    EquivalenceMemberIterator members;

    if (key == NULL || key->pk_cmptype != COMPARE_LT || key->pk_nulls_first)
        return false;
    setup_eclass_member_iterator(&members, key->pk_eclass, relids);
    while ((member = eclass_member_iterator_next(&members)) != NULL) {
#else
    ListCell *cell;

    if (key == NULL || key->pk_strategy != BTLessStrategyNumber || key->pk_nulls_first)
        return false;
    foreach (cell, key->pk_eclass->ec_members) {
        member = lfirst(cell);
#endif
        if (bms_equal(member->em_relids, relids) &&
            match_distance(root, index, member->em_expr, ordering) &&
            get_op_opfamily_sortfamily(ordering->operator_oid, index->opfamily[0]) ==
                key->pk_opfamily)
            return true;
    }
    return false;
}

/* The cheapest scan of any usable index for one clause. */
static IndexPath *path_for_ball(PlannerInfo *root, RelOptInfo *rel, RestrictInfo *clause) {
    IndexPath *best = NULL;
    ListCell *cell;

    foreach (cell, rel->indexlist) {
        IndexOptInfo *index = lfirst(cell);
        const Ball *ball = is_usable(index) ? match_ball(root, index, clause) : NULL;
        IndexPath *path = ball ? make_path(root, index, ball, NULL) : NULL;

        if (path != NULL && (best == NULL || path->indextotalcost < best->indextotalcost))
            best = path;
    }
    return best;
}

/* For an OR, a union of bitmaps: each arm must be a ball, or an AND with one among its terms. */
static BitmapOrPath *path_for_union(PlannerInfo *root, RelOptInfo *rel, RestrictInfo *clause) {
    List *paths = NIL;
    ListCell *arm, *term;

    if (!restriction_is_or_clause(clause))
        return NULL;
    foreach (arm, ((BoolExpr *)clause->orclause)->args) {
        List *terms =
            is_andclause(lfirst(arm)) ? ((BoolExpr *)lfirst(arm))->args : list_make1(lfirst(arm));
        IndexPath *path = NULL;

        foreach (term, terms)
            if (path == NULL)
                path = path_for_ball(root, rel, lfirst_node(RestrictInfo, term));
        if (path == NULL)
            return NULL;
        paths = lappend(paths, path);
    }
    return create_bitmap_or_path(root, rel, paths);
}

/* One clause's way into an index: an IndexPath or a BitmapOrPath. */
typedef struct Access {
    RestrictInfo *clause;
    Path *path;
    Selectivity selectivity;
} Access;

static List *find_accesses(PlannerInfo *root, RelOptInfo *rel, List *clauses, bool joins) {
    List *accesses = NIL;
    ListCell *cell;

    foreach (cell, clauses) {
        Access access = {.clause = lfirst(cell)};
        Cost unused;

        if (joins && !join_clause_is_movable_to(access.clause, rel))
            continue;
        access.path = (Path *)path_for_ball(root, rel, access.clause);
        if (access.path == NULL)
            access.path = (Path *)path_for_union(root, rel, access.clause);
        if (access.path == NULL)
            continue;
        cost_bitmap_tree_node(access.path, &unused, &access.selectivity);
        set_selectivity(root, rel, access.clause, access.selectivity);
        accesses = lappend(accesses, memcpy(palloc(sizeof(Access)), &access, sizeof(Access)));
    }
    return accesses;
}

static void add_unordered_paths(PlannerInfo *root, RelOptInfo *rel, const Access *access,
                                bool is_join) {
    Relids outer = PATH_REQ_OUTER(access->path);
    Path *path = access->path;

    if (is_join && path->param_info != NULL)
        resize_parameterized(rel, path, access->selectivity);
    path->rows = path->param_info ? path->param_info->ppi_rows : rel->rows;

    add_path(rel,
             (Path *)create_bitmap_heap_path(root, rel, path, outer, loop_count(root, outer), 0));
    if (IsA(path, IndexPath))
        add_path(rel, path);
}

static void add_ordered_paths(PlannerInfo *root, IndexOptInfo *index) {
    Distance ordering;
    ListCell *cell;

    if (!match_ordering(root, index, &ordering))
        return;

    /* PostgreSQL offers the index only all of the sort keys that it matches, or none. */
    add_path(index->rel, (Path *)make_path(root, index, NULL, &ordering));
    foreach (cell, index->rel->baserestrictinfo) {
        const Ball *ball = match_ball(root, index, lfirst(cell));

        if (ball != NULL && equal(ball->center, ordering.query))
            add_path(index->rel, (Path *)make_path(root, index, ball, &ordering));
    }
}

static bool has_usable_index(const RelOptInfo *rel) {
    ListCell *cell;

    foreach (cell, rel->indexlist)
        if (is_usable(lfirst(cell)))
            return true;
    return false;
}

static void add_range_paths(PlannerInfo *root, RelOptInfo *rel) {
    List *restrictions = find_accesses(root, rel, rel->baserestrictinfo, false);
    Selectivity tightest = 1;
    ListCell *cell;

    foreach (cell, restrictions)
        tightest = Min(tightest, ((Access *)lfirst(cell))->selectivity);
    if (restrictions != NIL)
        resize_table(root, rel, tightest);

    foreach (cell, restrictions)
        add_unordered_paths(root, rel, lfirst(cell), false);
    foreach (cell, find_accesses(root, rel, rel->joininfo, true))
        add_unordered_paths(root, rel, lfirst(cell), true);
    foreach (cell, rel->indexlist)
        if (is_usable(lfirst(cell)))
            add_ordered_paths(root, lfirst(cell));
}

static void plan_table(PlannerInfo *root, RelOptInfo *rel, Index position, RangeTblEntry *entry) {
    if (next_hook != NULL)
        next_hook(root, rel, position, entry);
    if (entry->rtekind != RTE_RELATION || entry->tablesample != NULL || IS_DUMMY_REL(rel))
        return;
    if (entry->inh)
        resize_parent(root, rel);
    else if (has_usable_index(rel))
        add_range_paths(root, rel);
}

void install_range_planning(void) {
    next_hook = set_rel_pathlist_hook;
    set_rel_pathlist_hook = plan_table;
}
