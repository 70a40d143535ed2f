/*
 * search_nodes.c: finding, in a switch's running ordered plan, the nodes that it watches.
 */
#include "planner/switch.h"

#include "utils/tuplestore.h"

static bool drops_unmatched_rows(const Join *join) {
    return join->jointype == JOIN_INNER || join->jointype == JOIN_SEMI;
}

static void find_limited_scans(SearchNodes *found, PlanState *node, bool is_inner) {
    if (IsA(node, NestLoopState))
        find_limited_scans(found, innerPlanState(node), true);
    else if (IsA(node, ResultState) && outerPlanState(node) != NULL)
        find_limited_scans(found, outerPlanState(node), is_inner);
    else if (IsA(node, LimitState) && is_inner)
        find_search_nodes(found, outerPlanState(node));
    else if (IsA(node, AppendState))
        for (int i = 0; i < ((AppendState *)node)->as_nplans; i++)
            find_limited_scans(found, ((AppendState *)node)->appendplans[i], is_inner);
}

/* Follows the way that switch_path.c took, and so meets no other scan of the same index. */
void find_search_nodes(SearchNodes *found, PlanState *node) {
    if (IsA(node, IndexScanState)) {
        IndexScan *scan = (IndexScan *)node->plan;

        if (scan->indexorderby != NIL && list_member_oid(found->indexes, scan->indexid))
            found->scans = lappend(found->scans, node);
    } else if (IsA(node, SortState)) {
        find_limited_scans(found, outerPlanState(node), false);
    } else if (IsA(node, MergeAppendState)) {
        for (int i = 0; i < ((MergeAppendState *)node)->ms_nplans; i++)
            find_search_nodes(found, ((MergeAppendState *)node)->mergeplans[i]);
    } else if (IsA(node, AppendState) && ((AppendState *)node)->as_nplans == 1) {
        find_search_nodes(found, ((AppendState *)node)->appendplans[0]);
    } else if (IsA(node, CustomScanState) &&
               ((CustomScan *)node->plan)->methods == &prefilter_scan_methods) {
        find_search_nodes(found, linitial(((CustomScanState *)node)->custom_ps));
    } else if (IsA(node, NestLoopState) || IsA(node, ResultState) || IsA(node, MaterialState) ||
               IsA(node, IncrementalSortState)) {
        int joined_above = list_length(found->joined);

        if (IsA(node, NestLoopState) && drops_unmatched_rows((Join *)node->plan) &&
            ((NestLoop *)node->plan)->nestParams == NIL && IsA(innerPlanState(node), MaterialState))
            found->joined = lappend(found->joined, innerPlanState(node));
        if (outerPlanState(node) != NULL)
            find_search_nodes(found, outerPlanState(node));
        if (found->scans == NIL && innerPlanState(node) != NULL)
            find_search_nodes(found, innerPlanState(node));

        /* This only supplies the center, and an anti join in it may well need an empty side. */
        if (found->scans == NIL)
            found->joined = list_truncate(found->joined, joined_above);
    }
}

/* A store that awaits its rescan still holds the rows of the time before. */
bool joins_nothing(const SearchNodes *nodes) {
    foreach_ptr (MaterialState, store, nodes->joined)
        if (store->ss.ps.chgParam == NULL && store->eof_underlying &&
            store->tuplestorestate != NULL && tuplestore_tuple_count(store->tuplestorestate) == 0)
            return true;
    return false;
}
