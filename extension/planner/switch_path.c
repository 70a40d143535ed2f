/*
 * switch_path.c: planning the node that leaves an ordered scan for the plain plan if it takes too
 * long.
 *
 * It is added to the finished paths of a query. It changes their costs only where PostgreSQL had to
 * guess how many rows pass: hoping for many now risks little, and may gain much.
 */
#include "planner/switch.h"

#include "miscadmin.h"
#include "optimizer/clauses.h"
#include "optimizer/paths.h"
#include "optimizer/tlist.h"
#include "utils/builtins.h"

/* The share of rows that a filter without statistics is hoped to pass. */
#define HOPED_SHARE 0.1

/* A path that gives rows in the order of scans of our index, and what lies on the way to them. */
typedef struct Search {
    RelOptInfo *rel;   /* the query's FROM and WHERE */
    RelOptInfo *table; /* whose index it scans; the parent, if partitioned */
    List *scans;       /* IndexPaths */
    bool is_filtered;  /* something outside the index may drop rows */
} Search;

/* The LIMIT that counts the rows of a path, if there is one. */
typedef struct LimitAbove {
    const LimitPath *limit;
    bool is_direct; /* the executor would pass it down */
} LimitAbove;

static bool has_same_order(const Path *input, const Path *path) {
    return input->pathkeys != NIL && linitial(input->pathkeys) == linitial(path->pathkeys);
}

static bool find_scans(Path *path, Search *search);

/* The searches of joined_center.c, whose sort returns no row before they have all ended. */
static bool find_limited_scans(Path *path, Search *search) {
    bool found = false;

    if (IsA(path, LimitPath))
        return path->param_info != NULL && find_scans(first_input(path), search);
    if (IsA(path, NestPath) && search->rel == NULL) {
        *search = (Search){path->parent, .is_filtered = true};
        return find_limited_scans(((JoinPath *)path)->innerjoinpath, search);
    }
    if (IsA(path, ProjectionPath) || IsA(path, AppendPath))
        foreach_ptr (PathLink, input, path_inputs(path))
            found |= find_limited_scans(*input, search);
    return found;
}

/*
 * When a scan is asked for a row, these nodes have passed on all that they make of each of its
 * earlier rows, or none of it. So the id of the scan's row tells whether a row was returned.
 */
static bool find_scans(Path *path, Search *search) {
    const JoinPath *join = (JoinPath *)path;
    IndexPath *scan = (IndexPath *)path;
    bool found = false;

    if (search->rel == NULL && !IS_UPPER_REL(path->parent))
        search->rel = path->parent;
    switch (nodeTag(path)) {
    case T_IndexPath:
        if (scan->indexorderbys == NIL || !is_our_index(scan->indexinfo))
            return false;
        search->table = top_table(path->parent);
        search->scans = lappend(search->scans, scan);
        search->is_filtered |= filters_of(scan) != NIL;
        return true;
    case T_NestPath:
        search->is_filtered = true;
        if (path->pathkeys == NIL || IS_OTHER_REL(path->parent))
            return false;
        if (has_same_order(join->outerjoinpath, path))
            return find_scans(join->outerjoinpath, search);
        return join->jointype == JOIN_INNER && find_scans(join->innerjoinpath, search);
    case T_AppendPath:
    case T_MergeAppendPath:
        if (IsA(path, AppendPath) && list_length(((AppendPath *)path)->subpaths) != 1)
            return false;
        foreach_ptr (PathLink, input, path_inputs(path))
            found |= find_scans(*input, search);
        return found;
    case T_CustomPath:
        return is_prefilter(path) && find_scans(first_input(path), search);
    case T_SortPath:
        return search->rel == NULL && find_limited_scans(first_input(path), search);
    case T_ProjectionPath:
    case T_IncrementalSortPath:
    case T_MaterialPath:
        return find_scans(first_input(path), search);
    default:
        return false;
    }
}

static double constant_or_many(const Node *count) {
    return !IsA(count, Const) || ((Const *)count)->constisnull
               ? UNFILTERED_ROWS + 1
               : (double)DatumGetInt64(((Const *)count)->constvalue);
}

static bool takes_few_rows(const LimitPath *limit) {
    return limit != NULL && limit->limitCount != NULL &&
           constant_or_many(limit->limitCount) +
                   (limit->limitOffset ? constant_or_many(limit->limitOffset) : 0) <=
               UNFILTERED_ROWS;
}

/*
 * Both plans hold the subqueries of FROM. Making a plan of one changes its PlannerInfo, in ways
 * that cannot be repeated if it has partitions, row locks, grouping sets or an indexed min or max.
 */
static bool subqueries_can_be_planned_twice(const PlannerInfo *root) {
    for (int i = 1; i < root->simple_rel_array_size; i++) {
        PlannerInfo *inner = root->simple_rel_array[i] ? root->simple_rel_array[i]->subroot : NULL;

        if (inner == NULL)
            continue;
        if (inner->append_rel_list != NIL || inner->rowMarks != NIL ||
            inner->parse->groupingSets != NIL || !subqueries_can_be_planned_twice(inner))
            return false;
        foreach_ptr (RelOptInfo, grouped, inner->upper_rels[UPPERREL_GROUP_AGG])
            foreach_ptr (Path, path, grouped->pathlist)
                if (IsA(path, MinMaxAggPath))
                    return false;
    }
    return true;
}

/* The plain plan repeats the work on the rows before the switch, but not their final outputs. */
static bool has_volatile_work(PlannerInfo *root, const RelOptInfo *rel) {
    Query below = *root->parse;

    below.targetList = rel->reltarget->exprs;
    below.limitCount = below.limitOffset = NULL;
    return is_volatile(root, (Node *)&below);
}

/* verdicts.c lets the filter of a lone table be volatile. */
static bool is_only_filter_volatile(PlannerInfo *root, const RelOptInfo *rel) {
    return IS_SIMPLE_REL(rel) && !root->simple_rte_array[rel->relid]->inh &&
           !is_volatile(root, (Node *)rel->reltarget->exprs);
}

/* A MaterialPath has its relation's target, though its plan gives the columns of its input. */
static PathTarget *outputs_of(Path *path) {
    return (IsA(path, MaterialPath) ? first_input(path) : path)->pathtarget;
}

/* What both plans give: the sort keys, and enough to compute the path's outputs. */
static PathTarget *shared_columns(Path *path, const RelOptInfo *rel) {
    PathTarget *columns = copy_pathtarget(rel->reltarget);

    foreach_ptr (Node, output, outputs_of(path)->exprs)
        if (!list_member(columns->exprs, output))
            add_new_columns_to_pathtarget(columns,
                                          pull_var_clause(output, PVC_INCLUDE_PLACEHOLDERS));
    foreach_ptr (PathKey, key, path->pathkeys) {
        bool found = false;

        foreach_ptr (Expr, column, columns->exprs)
            found |= find_ec_member_matching_expr(key->pk_eclass, column, NULL) != NULL;
        if (!found)
            return NULL;
    }
    return columns;
}

static Plan *make_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets,
                       List *clauses, List *children) {
    CustomScan *scan = makeNode(CustomScan);

    scan->scan.plan.targetlist = targets;
    scan->flags = path->flags;
    scan->custom_plans = children;
    scan->custom_scan_tlist = copyObject(((Plan *)linitial(children))->targetlist);
    scan->custom_private = path->custom_private;
    scan->methods = &switch_scan_methods;
    return &scan->scan.plan;
}

/* Plans are copied and sent to workers, so all that they hold must be nodes. */
static List *make_private(const SwitchTerms *terms, const Search *search, const LimitPath *limit) {
    Datum bytes = PointerGetDatum(cstring_to_text_with_len((const char *)terms, sizeof(*terms)));
    List *counts = limit ? list_make2(limit->limitCount, limit->limitOffset) : NIL;
    List *indexes = NIL;

    /* The node computes the LIMIT a second time. Without it, the plain plan sorts every row. */
    if (counts == NIL || contain_volatile_functions((Node *)counts) ||
        contain_subplans((Node *)counts))
        counts = list_make2(NULL, NULL);
    counts = copyObject(counts);
    fix_opfuncids((Node *)counts);
    foreach_ptr (IndexPath, scan, search->scans)
        indexes = lappend_oid(indexes, scan->indexinfo->indexoid);
    return list_concat(
        list_make2(makeConst(BYTEAOID, -1, InvalidOid, -1, bytes, false, false), indexes), counts);
}

static Path *make_switch(PlannerInfo *root, Path *path, const Search *search, LimitAbove above,
                         double *discount) {
    static const CustomPathMethods methods = {"pgsieve switch", make_plan};
    PathTarget *columns;
    Path *ordered, *plain;
    CustomPath *node;
    SwitchTerms terms;
    bool has_volatile;

    if ((!search->is_filtered && takes_few_rows(above.limit)) || path->param_info != NULL ||
        !subqueries_can_be_planned_twice(root) ||
        (columns = shared_columns(path, search->rel)) == NULL)
        return path;
    has_volatile = has_volatile_work(root, search->rel);
    if (has_volatile && !is_only_filter_volatile(root, search->rel))
        return path;
    plain =
        sorted_plain_path(root, search->rel, search->table, columns, path->pathkeys, !has_volatile);
    if (plain == NULL || (ordered = with_row_ids(root, path, search->table, columns)) == NULL)
        return path;
    terms = estimate_terms(path, search->scans, plain);
    terms.is_volatile = has_volatile;
    terms.can_end_early &= !has_volatile;
    terms.least_rows = search->is_filtered ? 0 : UNFILTERED_ROWS;
    terms.sort_keys = list_length(path->pathkeys);
    terms.is_under_limit = above.is_direct;
    if (above.limit != NULL && terms.plain_ns > 2 * LEAST_BUDGET_NS)
        *discount = Min(guessed_share(root, linitial(search->scans)) / HOPED_SHARE, 1);

    node = makeNode(CustomPath);
    node->path = *path;
    node->path.type = T_CustomPath;
    node->path.pathtype = T_CustomScan;
    node->path.pathtarget = outputs_of(path);
    node->path.parent = fetch_upper_rel(root, UPPERREL_FINAL, NULL); /* which has no quals */
    node->path.parallel_safe &= plain->parallel_safe;
    node->flags = CUSTOMPATH_SUPPORT_PROJECTION;
    node->custom_paths = list_make2(ordered, plain);
    node->custom_private = make_private(&terms, search, above.limit);
    node->methods = &methods;
    return &node->path;
}

/* The LIMIT that counts the rows of the path's input. It need only be right most of the time. */
static LimitAbove limit_below(const Path *path, LimitAbove above) {
    const LimitPath *limit = (const LimitPath *)path;

    if (IsA(path, LimitPath))
        return (LimitAbove){limit, limit->limitOption == LIMIT_OPTION_COUNT};
    if (IsA(path, ProjectionPath))
        return above;
    return (LimitAbove){IsA(path, LockRowsPath) || IsA(path, WindowAggPath) ? above.limit : NULL};
}

/* Gives the path itself if nothing in it changes. */
static Path *add_switch(PlannerInfo *root, Path *path, LimitAbove above, double *discount) {
    Search search = {0};
    Path *copy;
    bool changed = false;

    check_stack_depth();
    if (path->pathkeys != NIL && find_scans(path, &search) && search.rel != NULL)
        return make_switch(root, path, &search, above, discount);
    if (IsA(path, GatherPath) || IsA(path, GatherMergePath) ||
        (IsA(path, SortPath) && !IsA(first_input(path), LimitPath) &&
         !IsA(first_input(path), WindowAggPath)) ||
        (!IS_UPPER_REL(path->parent) && !IsA(path, LimitPath) && !IsA(path, SortPath)) ||
        (copy = copy_path(path)) == NULL)
        return path;
    foreach_ptr (PathLink, input, path_inputs(copy)) {
        Path *before = *input;

        *input = add_switch(root, before, limit_below(path, above), discount);
        changed |= *input != before;
        copy->parallel_safe &= *input == before || (*input)->parallel_safe;
    }
    return changed ? copy : path;
}

static bool may_search(const PlannerInfo *root) {
    bool has_index = false;

    for (int i = 1; root->query_pathkeys != NIL && i < root->simple_rel_array_size; i++)
        foreach_ptr (IndexOptInfo, index,
                     root->simple_rel_array[i] ? root->simple_rel_array[i]->indexlist : NIL)
            has_index |= is_our_index(index);
    return has_index;
}

/*
 * create_ordered_paths gives add_path the input's own sorted paths, so those that lose are freed
 * while the input still lists them, and no hook comes earlier. The allocator keeps such a chunk but
 * overwrites its tag, and whatever has been made in it since belongs to the ordered relation.
 */
void forget_freed_paths(PlannerInfo *root, RelOptInfo *rel) {
    ListCell *cell;

    if (!may_search(root) || IS_UPPER_REL(rel))
        return;
    foreach (cell, rel->pathlist)
        if (((Path *)lfirst(cell))->parent != rel || !is_listed_kind(lfirst(cell)))
            rel->pathlist = foreach_delete_current(rel->pathlist, cell);
}

void add_switches(PlannerInfo *root, RelOptInfo *final_rel) {
    ListCell *cell;

    foreach (cell, may_search(root) ? final_rel->pathlist : NIL) {
        double discount = 1;
        Path *path = lfirst(cell) = add_switch(root, lfirst(cell), (LimitAbove){0}, &discount);
        Cost hoped = path->startup_cost + (path->total_cost - path->startup_cost) * discount;

        /* No switch wins back the search for the first row, so the plain plan must cost twice it.
         */
        if (discount < 1)
            path->total_cost = Min(path->total_cost, Max(hoped, 2 * path->startup_cost));
    }
}
