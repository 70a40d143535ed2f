/*
 * joined_center.c: ordering by the distance from a center that the other side of a join supplies.
 *
 * A nested loop searches once for each outer row. If there is provably only one, the join has the
 * search's order. Otherwise each search is cut to the rows that the LIMIT could need, and the
 * query's own sort ranks them all.
 */
#include "planner/planner.h"

#include "optimizer/cost.h"
#include "optimizer/paths.h"

typedef struct JoinSides {
    PlannerInfo *root;
    RelOptInfo *join;
    Path *outer;
    JoinPathExtraData *extra;
} JoinSides;

/* The table's scan that is quickest to its first row, with every join clause; or NULL. */
static Path *build_search(const JoinSides *sides, RelOptInfo *table) {
    Relids outer = sides->outer->parent->relids;
    Path *best = NULL;

    foreach_ptr (IndexOptInfo, index, table->indexlist) {
        OpExpr *ordering = match_ordering(sides->root, index);
        Relids used = ordering ? pull_varnos(sides->root, lsecond(ordering->args)) : NULL;

        if (bms_is_empty(used) || !bms_is_subset(used, outer))
            continue;
        foreach_ptr (Path, path, build_ordered_paths(sides->root, index, ordering, outer))
            if (best == NULL || compare_fractional_path_costs(path, best, 1 / path->rows) <= 0)
                best = path;
    }
    if (best != NULL)
        keep_joined_scan_order(best);
    return best;
}

/* Adds a limited search of the table, or of each of its partitions. False if one has no index. */
static bool list_searches(const JoinSides *sides, RelOptInfo *table, Expr *count, List **searches) {
    PlannerInfo *root = sides->root;
    Path *search;

    if (IS_DUMMY_REL(table))
        return true;
    if (root->simple_rte_array[table->relid]->inh) {
        foreach_ptr (AppendRelInfo, link, root->append_rel_list)
            if (link->parent_relid == table->relid &&
                !list_searches(sides, root->simple_rel_array[link->child_relid], count, searches))
                return false;
        return true;
    }
    if ((search = build_search(sides, table)) == NULL)
        return false;
    search = first_rows(root, table, search, count);
    search->pathkeys = NIL;
    *searches = lappend(*searches, search);
    return true;
}

static NestPath *build_loop(const JoinSides *sides, Path *inner, List *pathkeys) {
    JoinCostWorkspace costs;

    initial_cost_nestloop(sides->root, &costs, JOIN_INNER, sides->outer, inner, sides->extra);
    return create_nestloop_path(sides->root, sides->join, JOIN_INNER, &costs, sides->extra,
                                sides->outer, inner, sides->extra->restrictlist, pathkeys, NULL);
}

/* Nothing above the searches may drop a row, or tell apart rows that tie in them. */
static void add_limited_searches(const JoinSides *sides, RelOptInfo *table) {
    PlannerInfo *root = sides->root;
    List *searches = NIL;
    Expr *count;
    Path *inner;
    NestPath *loop;

    if (!bms_equal(sides->join->relids, root->all_query_rels) || root->parse->rowMarks != NIL ||
        root->parse->hasTargetSRFs || list_length(limited_order(root)) != 1 ||
        (count = rows_needed(root)) == NULL || !list_searches(sides, table, count, &searches) ||
        searches == NIL)
        return;
    inner = linitial(searches);
    if (inner->parent != table)
        inner = (Path *)create_append_path(root, table, searches, NIL, NIL,
                                           sides->outer->parent->relids, 0, false, -1);
    loop = build_loop(sides, inner, NIL);
    foreach_ptr (RestrictInfo, clause, loop->jpath.joinrestrictinfo)
        if (!clause->pseudoconstant)
            return;
    loop->jpath.path.rows = Min(loop->jpath.path.rows, sides->outer->rows * inner->rows);
    add_path(sides->join, &loop->jpath.path);
}

static bool spans_both(const PathKey *key, const RelOptInfo *outer, const RelOptInfo *inner) {
    foreach_ptr (EquivalenceMember, member, key->pk_eclass->ec_members)
        if (bms_overlap(member->em_relids, outer->relids) &&
            bms_overlap(member->em_relids, inner->relids))
            return true;
    return false;
}

void add_joined_center_paths(PlannerInfo *root, RelOptInfo *join, RelOptInfo *outer,
                             RelOptInfo *inner, JoinPathExtraData *extra) {
    JoinSides sides = {root, join, outer->cheapest_total_path, extra};
    Path *search;

    if (root->query_pathkeys == NIL || inner->reloptkind != RELOPT_BASEREL ||
        !spans_both(linitial(root->query_pathkeys), outer, inner) ||
        sides.outer->param_info != NULL || !bms_is_empty(inner->lateral_relids) ||
        bms_overlap(outer->relids, root->outer_join_rels) || root->placeholder_list != NIL)
        return;
    if (root->simple_rte_array[inner->relid]->inh || !has_at_most_one_row(root, outer->relids))
        add_limited_searches(&sides, inner);
    else if ((search = build_search(&sides, inner)) != NULL)
        add_path(join, (Path *)build_loop(&sides, search, search->pathkeys));
}
