/*
 * one_row.c: proving that a part of a query gives at most one row. An estimate will not do.
 */
#include "planner/planner.h"

#include "optimizer/paths.h"

static bool query_has_one_row(PlannerInfo *root) {
    const Query *query = root->parse;
    const Const *limit = (Const *)query->limitCount;

    if (query->commandType != CMD_SELECT)
        return false;
    if (limit != NULL && IsA(limit, Const) && !limit->constisnull &&
        DatumGetInt64(limit->constvalue) <= 1 && query->limitOption != LIMIT_OPTION_WITH_TIES)
        return true;
    if (query->setOperations != NULL || query->hasTargetSRFs || query->groupingSets != NIL)
        return false;
    return (query->hasAggs && query->groupClause == NIL) ||
           has_at_most_one_row(root, root->all_query_rels);
}

static bool cte_has_one_row(PlannerInfo *root, const RangeTblEntry *entry) {
    const ListCell *cte, *plan;

    for (Index up = 0; up < entry->ctelevelsup; up++)
        root = root->parent_root;
    forboth (cte, root->parse->cteList, plan, root->cte_plan_ids) {
        if (strcmp(lfirst_node(CommonTableExpr, cte)->ctename, entry->ctename) == 0)
            return query_has_one_row(list_nth(root->glob->subroots, lfirst_int(plan) - 1));
    }
    return false;
}

static bool rel_has_one_row(PlannerInfo *root, RelOptInfo *rel) {
    const RangeTblEntry *entry = root->simple_rte_array[rel->relid];

    switch (entry->rtekind) {
    case RTE_RELATION:
        return relation_has_unique_index_for(root, rel, NIL, NIL, NIL);
    case RTE_SUBQUERY:
        return rel->subroot != NULL && query_has_one_row(rel->subroot);
    case RTE_CTE:
        return !entry->self_reference && cte_has_one_row(root, entry);
    case RTE_FUNCTION:
        return !expression_returns_set((Node *)entry->functions);
    default:
        return entry->rtekind == RTE_RESULT;
    }
}

/* An outer join has an id but no relation. */
bool has_at_most_one_row(PlannerInfo *root, Relids relids) {
    for (int id = -1; (id = bms_next_member(relids, id)) >= 0;)
        if (root->simple_rel_array[id] == NULL ||
            !rel_has_one_row(root, root->simple_rel_array[id]))
            return false;
    return true;
}
