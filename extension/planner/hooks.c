/*
 * hooks.c: where PostgreSQL calls us. These hooks fire even for the query whose planning loads the
 * library, which planner_hook would miss.
 */
#include "planner/planner.h"

#include "executor/executor.h"
#include "optimizer/paths.h"
#include "optimizer/planner.h"

static set_rel_pathlist_hook_type next_rel_hook;
static set_join_pathlist_hook_type next_join_hook;
static create_upper_paths_hook_type next_upper_hook;
static ExecutorStart_hook_type next_start_hook;

static void plan_table(PlannerInfo *root, RelOptInfo *rel, Index rti, RangeTblEntry *rte) {
    bool has_index = false;

    if (next_rel_hook != NULL)
        next_rel_hook(root, rel, rti, rte);
    if (rte->tablesample != NULL || IS_DUMMY_REL(rel))
        return;
    if (rel->subroot != NULL && rel->top_parent != NULL)
        limit_union_branch(root, rel);
    foreach_ptr (IndexOptInfo, index, rte->inh ? NIL : rel->indexlist)
        has_index |= is_our_index(index);
    if (has_index)
        add_range_paths(root, rel);
    else if (rte->inh && rte->rtekind == RTE_RELATION)
        update_parent_size(root, rel);
    if (has_index || rte->inh)
        keep_qual_order(rel);
    if (has_index && root->parse->limitCount != NULL)
        add_prefilter_paths(rel);
}

static void plan_join(PlannerInfo *root, RelOptInfo *join, RelOptInfo *outer, RelOptInfo *inner,
                      JoinType type, JoinPathExtraData *extra) {
    if (next_join_hook != NULL)
        next_join_hook(root, join, outer, inner, type, extra);
    if (type == JOIN_INNER)
        add_joined_center_paths(root, join, outer, inner, extra);
}

static void plan_upper_rel(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input,
                           RelOptInfo *output, void *extra) {
    if (stage == UPPERREL_ORDERED)
        forget_freed_paths(root, input);
    if (next_upper_hook != NULL)
        next_upper_hook(root, stage, input, output, extra);
    if (stage == UPPERREL_WINDOW)
        limit_window_input(root, output);
    if (stage == UPPERREL_FINAL && query_allows_relaxing(root))
        relax_limit_paths(root, output);
    if (stage == UPPERREL_FINAL)
        add_switches(root, output);
}

static void start_executor(QueryDesc *query, int flags) {
    (next_start_hook != NULL ? next_start_hook : standard_ExecutorStart)(query, flags);
    if (!(flags & EXEC_FLAG_EXPLAIN_ONLY))
        guard_runtime_keys(query->planstate);
}

void install_planner_hooks(void) {
    RegisterCustomScanMethods(&prefilter_scan_methods);
    RegisterCustomScanMethods(&switch_scan_methods);
    next_rel_hook = set_rel_pathlist_hook;
    set_rel_pathlist_hook = plan_table;
    next_join_hook = set_join_pathlist_hook;
    set_join_pathlist_hook = plan_join;
    next_upper_hook = create_upper_paths_hook;
    create_upper_paths_hook = plan_upper_rel;
    next_start_hook = ExecutorStart_hook;
    ExecutorStart_hook = start_executor;
}
