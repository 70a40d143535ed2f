/*
 * range.c: index paths for bounds on a distance, and for orderings that PostgreSQL does not match.
 */
#include "planner/planner.h"

#include "optimizer/cost.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"

#include "am/column_clauses.h"

/* The IndexPath or BitmapOrPath that serves one clause. */
typedef struct ClausePath {
    Path *path;
    Selectivity selectivity;
    VolatileQual volatile_qual;
} ClausePath;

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

/* Either the ball or the ordering may be NULL. */
static IndexPath *build_index_path(PlannerInfo *root, IndexOptInfo *index, IndexClause *ball,
                                   OpExpr *ordering, Relids joined) {
    Relids used = bms_union(index->rel->lateral_relids, ball ? ball->rinfo->clause_relids : NULL);
    Relids outer = bms_del_member(bms_add_members(used, joined), (int)index->rel->relid);

    return create_index_path(root, index, ball ? list_make1(ball) : NIL,
                             ordering ? list_make1(ordering) : NIL,
                             ordering ? list_make1_int(0) : NIL,
                             ordering ? list_copy_head(root->query_pathkeys, 1) : NIL,
                             ForwardScanDirection, false, outer, loop_count(root, outer), false);
}

/* The cheapest scan of any usable index for one clause, or NULL. */
static Path *build_ball_path(PlannerInfo *root, RelOptInfo *rel, RestrictInfo *clause) {
    IndexPath *best = NULL;

    foreach_ptr (IndexOptInfo, index, rel->indexlist) {
        IndexClause *ball = is_usable_index(index) ? match_ball(root, index, clause, NULL) : NULL;
        IndexPath *path = ball ? build_index_path(root, index, ball, NULL, NULL) : NULL;

        if (path != NULL && (best == NULL || path->indextotalcost < best->indextotalcost))
            best = path;
    }
    return (Path *)best;
}

/* NULL unless each arm is a ball, or an AND with one among its terms. */
static Path *build_or_path(PlannerInfo *root, RelOptInfo *rel, RestrictInfo *clause) {
    List *paths = NIL;

    foreach_ptr (BoolExpr, arm, ((BoolExpr *)clause->orclause)->args) {
        Path *path = NULL;

        foreach_ptr (RestrictInfo, term, is_andclause(arm) ? arm->args : list_make1(arm))
            if (path == NULL)
                path = build_ball_path(root, rel, term);
        if (path == NULL)
            return NULL;
        paths = lappend(paths, path);
    }
    return (Path *)create_bitmap_or_path(root, rel, paths);
}

/* Without the conditions on filter columns, which are clauses of their own. */
static Selectivity selectivity_of_balls(PlannerInfo *root, const Path *path) {
    Selectivity sum = 0;

    if (IsA(path, IndexPath))
        return ((IndexPath *)path)->indexselectivity / columns_selectivity(root, (IndexPath *)path);
    foreach_ptr (Path, arm, ((BitmapOrPath *)path)->bitmapquals)
        sum += selectivity_of_balls(root, arm);
    return Min(sum, 1);
}

/* Also records the selectivity of each clause that gets a path. */
static List *build_clause_paths(PlannerInfo *root, RelOptInfo *rel, List *clauses, bool are_joins) {
    List *paths = NIL;

    foreach_ptr (RestrictInfo, clause, clauses) {
        ClausePath found = {0};

        if (!are_joins || join_clause_is_movable_to(clause, rel))
            found.path = restriction_is_or_clause(clause) ? build_or_path(root, rel, clause)
                                                          : build_ball_path(root, rel, clause);
        if (found.path == NULL)
            continue;
        found.selectivity = selectivity_of_balls(root, found.path);
        set_selectivity(rel, clause, found.selectivity);
        found.volatile_qual = are_joins ? VOLATILE_NONE : find_volatile_qual(root, rel, clause);
        paths = lappend(paths, FLAT_COPY(ClausePath, &found));
    }
    return paths;
}

/* Only a bitmap scan shows a later volatile qual the rows in the table's order. */
static void add_unordered_paths(PlannerInfo *root, RelOptInfo *rel, const ClausePath *found) {
    Path *path = found->path;
    Relids outer = PATH_REQ_OUTER(path);

    path->rows = path->param_info ? path->param_info->ppi_rows : rel->rows;
    if (found->volatile_qual != VOLATILE_BEFORE)
        add_path(rel, (Path *)create_bitmap_heap_path(root, rel, path, outer,
                                                      loop_count(root, outer), 0));
    if (found->volatile_qual == VOLATILE_NONE && IsA(path, IndexPath))
        add_path(rel, path);
}

/* An approximate search stops at the radius, where an exact one must rule out every other row. */
static void cost_as_cut_short(PlannerInfo *root, IndexPath *within, const IndexPath *unbounded) {
    double share = Min(within->indexselectivity / Max(unbounded->indexselectivity, 1e-10), 1);
    Cost startup = unbounded->path.startup_cost;
    Relation index = index_open(within->indexinfo->indexoid, NoLock);

    if (limited_order(root) != NIL && index_approximates(index)) {
        within->path.startup_cost = Min(within->path.startup_cost, startup);
        within->path.total_cost =
            Min(within->path.total_cost, startup + share * (unbounded->path.total_cost - startup));
    }
    index_close(index, NoLock);
}

List *build_ordered_paths(PlannerInfo *root, IndexOptInfo *index, OpExpr *ordering, Relids outer) {
    IndexPath *unbounded = build_index_path(root, index, NULL, ordering, outer);
    List *joins = outer != NULL ? unbounded->path.param_info->ppi_clauses : NIL;
    List *paths = list_make1(unbounded);

    foreach_ptr (RestrictInfo, clause, list_concat_copy(index->rel->baserestrictinfo, joins)) {
        IndexClause *ball = match_ball(root, index, clause, lsecond(ordering->args));

        if (ball != NULL && find_volatile_qual(root, index->rel, clause) == VOLATILE_NONE) {
            paths = lappend(paths, build_index_path(root, index, ball, ordering, outer));
            cost_as_cut_short(root, llast(paths), unbounded);
        }
    }
    return paths;
}

/* PostgreSQL matches only a bare distance, and offers the index all of the sort keys or none. */
static void add_ordered_paths(PlannerInfo *root, IndexOptInfo *index) {
    OpExpr *ordering = match_ordering(root, index);

    if (ordering != NULL && bms_is_empty(pull_varnos(root, lsecond(ordering->args))))
        foreach_ptr (Path, path, build_ordered_paths(root, index, ordering, NULL))
            add_path(index->rel, path);
}

void add_range_paths(PlannerInfo *root, RelOptInfo *rel) {
    List *restrictions = build_clause_paths(root, rel, rel->baserestrictinfo, false);
    Selectivity tightest = 1;

    foreach_ptr (ClausePath, found, restrictions)
        tightest = Min(tightest, found->selectivity);
    if (restrictions != NIL)
        update_rel_size(root, rel, tightest);
    foreach_ptr (ClausePath, found, restrictions)
        add_unordered_paths(root, rel, found);

    foreach_ptr (ClausePath, found, build_clause_paths(root, rel, rel->joininfo, true)) {
        if (found->path->param_info != NULL)
            update_parameterized_size(rel, found->path->param_info, found->selectivity);
        add_unordered_paths(root, rel, found);
    }
    foreach_ptr (IndexOptInfo, index, rel->indexlist)
        add_ordered_paths(root, index);
}
