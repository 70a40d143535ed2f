/*
 * lazy_sort.c: planning a sort that computes a row's distance only where its bounds leave doubt.
 *
 * An ordinary sort has the operator called for every row, selected or not. A long vector is stored
 * out of line, and reading back ten of them takes about as long as the search that found them.
 */
#include "planner/lazy_sort.h"

#include "access/genam.h"
#include "catalog/pg_type_d.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/tlist.h"

#include "am/method.h"
#include "am/vectors.h"
#include "planner/prefilter.h"

/* The rows are kept in memory. Further down, neighbours lie too close for their bounds anyway. */
#define MOST_ROWS 100

static Plan *make_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets,
                       List *clauses, List *children) {
    CustomScan *scan = makeNode(CustomScan);

    scan->scan.plan.targetlist = targets;
    scan->flags = path->flags;
    scan->custom_plans = children;
    scan->custom_scan_tlist = copyObject(((Plan *)linitial(children))->targetlist);
    scan->custom_private = path->custom_private;
    scan->methods = &lazy_sort_methods;
    return &scan->scan.plan;
}

static const CustomPathMethods path_methods = {"pgsieve sort", make_plan};

/* Rows that an OFFSET skips would never reach the operator, which may have to refuse them. */
static bool has_few_rows(const LimitPath *limit) {
    const Const *count = (Const *)limit->limitCount;

    return limit->limitOffset == NULL && IsA(count, Const) &&
           DatumGetInt64(count->constvalue) <= MOST_ROWS;
}

/* Whether each row of the path is the one that a scan with bounds on long keys returned last. */
static bool has_bounds(const Path *path) {
    Relation index;
    Meta meta;
    bool bounds;

    if (IsA(path, ProjectionPath))
        return has_bounds(((ProjectionPath *)path)->subpath);
    if (is_prefilter_path(path))
        return has_bounds(linitial(((CustomPath *)path)->custom_paths));
    if (!IsA(path, IndexPath))
        return false;
    index = index_open(((IndexPath *)path)->indexinfo->indexoid, NoLock);
    bounds = operator_class_of(index)->method->bound_match != NULL;
    if (bounds)
        meta_read(index, &meta);
    index_close(index, NoLock);
    return bounds && meta_key_width(&meta) >= TOASTED_DIMENSIONS;
}

/* The place in `target` of the only sort key, or -1 if anything else needs its value. */
static int unread_key(const PlannerInfo *root, const PathTarget *target) {
    const Query *query = root->parse;
    const TargetEntry *key;

    if (list_length(query->sortClause) != 1 || query->rowMarks != NIL)
        return -1;
    key = get_sortgroupclause_tle(linitial(query->sortClause), root->processed_tlist);

    /* The key may be a column of another type that a condition equates with the distance. */
    if (!key->resjunk || exprType((Node *)key->expr) != FLOAT8OID)
        return -1;
    for (int i = 0; i < list_length(target->exprs); i++)
        if (get_pathtarget_sortgroupref(target, i) == key->ressortgroupref)
            return i;
    return -1;
}

/* The limit with NULL for the distance, and with the columns that it is computed from. */
static Path *without_distance(PlannerInfo *root, const LimitPath *limit, int key) {
    LimitPath *copy = memcpy(palloc(sizeof(LimitPath)), limit, sizeof(LimitPath));
    PathTarget *target = copy_pathtarget(limit->path.pathtarget);
    ListCell *distance = list_nth_cell(target->exprs, key);
    List *inputs = pull_var_clause(lfirst(distance), PVC_INCLUDE_PLACEHOLDERS);

    lfirst(distance) = makeNullConst(FLOAT8OID, -1, InvalidOid);
    target->sortgrouprefs = NULL;
    add_new_columns_to_pathtarget(target, inputs);
    copy->subpath =
        (Path *)create_projection_path(root, limit->subpath->parent, limit->subpath, target);
    copy->path.pathtarget = target;
    return &copy->path;
}

Path *make_lazy_sort_path(PlannerInfo *root, const LimitPath *limit) {
    int key = unread_key(root, limit->path.pathtarget);
    CustomPath *path;

    if (key < 0 || !has_few_rows(limit) || !has_bounds(limit->subpath))
        return NULL;
    path = makeNode(CustomPath);
    path->path = limit->path;
    path->path.type = T_CustomPath;
    path->path.pathtype = T_CustomScan;
    path->flags = CUSTOMPATH_SUPPORT_BACKWARD_SCAN;
    path->custom_paths = list_make1(without_distance(root, limit, key));
    path->custom_private = list_make1(makeInteger(key));
    path->methods = &path_methods;
    return &path->path;
}
