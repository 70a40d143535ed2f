/*
 * limit.c: whether a query needs only the first rows of some order. Costing asks this before the
 * planner's hooks act on it.
 */
#include "am/callbacks.h"

#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"

/* The value of each of these depends only on the rows before it, and never falls. */
static bool is_rank(const Node *node) {
    Oid function = IsA(node, WindowFunc) ? ((const WindowFunc *)node)->winfnoid : InvalidOid;

    return function == F_RANK_ || function == F_DENSE_RANK_ || function == F_ROW_NUMBER;
}

static bool has_only_ranks_over_one_window(const PlannerInfo *root) {
    const WindowFuncLists *found = find_window_functions((Node *)root->processed_tlist,
                                                         list_length(root->parse->windowClause));
    const ListCell *cell, *function;
    int windows = 0;

    foreach (cell, root->parse->windowClause) {
        const WindowClause *window = lfirst(cell);
        List *functions = found->windowFuncs[window->winref];

        foreach (function, functions)
            if (!is_rank(lfirst(function)) || window->partitionClause != NIL)
                return false;
        windows += functions != NIL;
    }
    return windows == 1;
}

static Node *expression_of(const PathKey *key) {
    return (Node *)linitial_node(EquivalenceMember, key->pk_eclass->ec_members)->em_expr;
}

/* The window's order, with ties broken as the query breaks them. NIL if the two orders disagree. */
static List *order_under_ranks(const PlannerInfo *root) {
    List *order = list_copy(root->window_pathkeys);
    int agreed = 0; /* so many of the window's keys have been met in the query's order */
    const ListCell *cell;

    if (order == NIL || !has_only_ranks_over_one_window(root))
        return NIL;
    foreach (cell, root->sort_pathkeys) {
        PathKey *key = lfirst(cell);

        if (agreed < list_length(order) && key == list_nth(order, agreed))
            agreed++;
        else if (!is_descending(key) && is_rank(expression_of(key)))
            agreed = list_length(order);
        else if (agreed < list_length(order) || contain_window_function(expression_of(key)))
            return NIL;
        else
            agreed = list_length(order = list_append_unique_ptr(order, key));
        if (key->pk_eclass->ec_has_volatile)
            return NIL;
    }
    return order;
}

List *limited_order(const PlannerInfo *root) {
    const Query *query = root->parse;
    const Node *limit = query->limitCount;

    if (limit == NULL || (IsA(limit, Const) && ((const Const *)limit)->constisnull) ||
        query->limitOption == LIMIT_OPTION_WITH_TIES || root->sort_pathkeys == NIL ||
        query->hasAggs || query->groupClause != NIL || query->groupingSets != NIL ||
        root->hasHavingQual || query->distinctClause != NIL)
        return NIL;
    if (!query->hasWindowFuncs)
        return root->sort_pathkeys;
    return query->hasTargetSRFs ? NIL : order_under_ranks(root);
}
