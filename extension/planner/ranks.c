/*
 * ranks.c: computing rank(), dense_rank() and row_number() after the LIMIT that they are ordered
 * by.
 *
 * A row's rank depends only on the rows before it, so the window needs no more than the first
 * LIMIT + OFFSET rows, and the scan that finds those may approximate.
 */
#include "planner/planner.h"

#include "optimizer/paths.h"

static bool has_index_for_order(PlannerInfo *root) {
    for (int i = 1; i < root->simple_rel_array_size; i++)
        foreach_ptr (IndexOptInfo, index,
                     root->simple_rel_array[i] ? root->simple_rel_array[i]->indexlist : NIL)
            if (match_ordering(root, index) != NULL)
                return true;
    return false;
}

/* The query may break ties that the window leaves, so the window's own sort is replaced. */
static Path *sorted_input(PlannerInfo *root, const WindowAggPath *window, List *order) {
    Path *input = window->subpath;
    int presorted;

    if (IsA(input, SortPath) || IsA(input, IncrementalSortPath))
        input = ((SortPath *)input)->subpath;
    if (pathkeys_count_contained_in(order, input->pathkeys, &presorted))
        return input;
    if (presorted == 0)
        return (Path *)create_sort_path(root, window->path.parent, input, order, -1);
    return (Path *)create_incremental_sort_path(root, window->path.parent, input, order, presorted,
                                                -1);
}

void limit_window_input(PlannerInfo *root, RelOptInfo *window_rel) {
    List *order = limited_order(root);
    Expr *count = order != NIL && has_index_for_order(root) ? rows_needed(root) : NULL;

    foreach_ptr (WindowAggPath, window, count != NULL ? window_rel->pathlist : NIL) {
        Path *first;

        if (!IsA(window, WindowAggPath))
            continue;
        first = first_rows(root, window_rel, sorted_input(root, window, order), count);
        window->subpath =
            at_no_cost((Path *)create_sort_path(root, window_rel, first, order, -1), first);
        window->path.pathkeys = order;
        window->path.rows = first->rows;
        window->path.parallel_safe &= first->parallel_safe;
        at_no_cost(&window->path, first);
    }
}
