/*
 * rows.c: row estimates under range conditions.
 */
#include "planner/rows.h"

#include "optimizer/optimizer.h"

static void cache_selectivity(RestrictInfo *clause, Selectivity selectivity) {
    clause->norm_selec = clause->outer_selec = selectivity;
}

void set_selectivity(PlannerInfo *root, RelOptInfo *rel, RestrictInfo *clause,
                     Selectivity selectivity) {
    ListCell *cell;

    cache_selectivity(clause, selectivity);
    if (rel->top_parent != NULL)
        foreach (cell, rel->top_parent->joininfo)
            if (lfirst_node(RestrictInfo, cell)->rinfo_serial == clause->rinfo_serial)
                cache_selectivity(lfirst(cell), selectivity);
}

static void scale_paths(List *paths, double factor) {
    ListCell *cell;

    foreach (cell, paths) {
        Path *path = lfirst(cell);

        path->rows = clamp_row_est(path->rows * factor);
    }
}

void resize_table(PlannerInfo *root, RelOptInfo *rel, Selectivity at_most) {
    Selectivity all_clauses =
        clauselist_selectivity(root, rel->baserestrictinfo, 0, JOIN_INNER, NULL);
    double rows = clamp_row_est(rel->tuples * Min(all_clauses, at_most));
    double factor = rows / Max(rel->rows, 1);
    ListCell *cell;

    rel->rows = rows;
    scale_paths(rel->pathlist, factor);
    scale_paths(rel->partial_pathlist, factor);
    foreach (cell, rel->ppilist) {
        ParamPathInfo *parameters = lfirst(cell);

        parameters->ppi_rows = clamp_row_est(parameters->ppi_rows * factor);
    }
}

void resize_parameterized(RelOptInfo *rel, Path *path, Selectivity share) {
    ParamPathInfo *parameters = path->param_info;
    ListCell *cell;

    parameters->ppi_rows = Min(parameters->ppi_rows, clamp_row_est(rel->rows * share));
    path->rows = parameters->ppi_rows;
    foreach (cell, rel->pathlist)
        if (((Path *)lfirst(cell))->param_info == parameters)
            ((Path *)lfirst(cell))->rows = parameters->ppi_rows;
}

void resize_parent(PlannerInfo *root, RelOptInfo *parent) {
    double rows = 0;
    ListCell *cell;

    foreach (cell, root->append_rel_list) {
        const AppendRelInfo *link = lfirst(cell);

        if (link->parent_relid == parent->relid)
            rows += root->simple_rel_array[link->child_relid]->rows;
    }
    if (rows > 0)
        parent->rows = Min(parent->rows, rows);
}
