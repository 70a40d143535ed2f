/*
 * switch_cost.c: the time that the plain plan takes, and that a row of the ordered plan does.
 *
 * The planner's costs price pages as if on disk, and so misjudge the two plans by different
 * factors. These estimates keep its counts of rows and pages, and price them as in memory.
 */
#include "planner/switch.h"

#include "access/detoast.h"
#include "access/heaptoast.h"
#include "optimizer/cost.h"
#include "utils/selfuncs.h"

#define PAGE_NS 400.0
#define SCANNED_ROW_NS 25.0
#define PASSED_ROW_NS 25.0 /* through a join, a sort or a store of rows */
#define DESCENT_NS 500.0
#define WORKERS_NS 3e6

#define DISTANCE_NS 30.0
#define DISTANCE_BYTE_NS 0.08
#define DETOAST_NS 2000.0
#define DETOAST_BYTE_NS 0.3

/* A function's COST is a guess. Believing a high one would put off the switch. */
#define MOST_FILTER_NS 1000.0

static double cost_ns(Cost cost) {
    return cost / Max(cpu_operator_cost, 1e-6) * NS_PER_OPERATOR;
}

double table_scan_ns(double pages, double rows) {
    return pages * PAGE_NS + rows * SCANNED_ROW_NS;
}

/* A key is taken to be as large as the center. */
double distance_ns(const ScanKeyData *center) {
    double bytes = !(center->sk_flags & SK_ISNULL) && get_typlen(center->sk_subtype) == -1
                       ? (double)toast_raw_datum_size(center->sk_argument)
                       : 0;

    return DISTANCE_NS + bytes * DISTANCE_BYTE_NS +
           (bytes > TOAST_TUPLE_THRESHOLD ? DETOAST_NS + bytes * DETOAST_BYTE_NS : 0);
}

static double filter_ns(const RelOptInfo *rel) {
    return Min(cost_ns(rel->baserestrictcost.per_tuple), MOST_FILTER_NS);
}

/* As the planner reckons it, the leader takes no share beside four workers or more. */
static double processes_of(const Path *path) {
    int workers = path->parallel_workers;

    return workers + Max(1 - 0.3 * workers, 0);
}

static double scan_ns(Path *path) {
    const RelOptInfo *rel = path->parent;
    double whole_ns = table_scan_ns(rel->pages, rel->tuples), rows;
    Selectivity share;
    Cost unused;

    if (path->pathtype == T_SeqScan)
        return (whole_ns + rel->tuples * filter_ns(rel)) / processes_of(path);
    if (!IsA(path, IndexPath) && !IsA(path, BitmapHeapPath))
        return cost_ns(path->total_cost) / 4;
    cost_bitmap_tree_node(IsA(path, IndexPath) ? path : ((BitmapHeapPath *)path)->bitmapqual,
                          &unused, &share);
    rows = share * rel->tuples;
    return Min(DESCENT_NS + (Min(rows * FETCH_ROW_NS, whole_ns) + rows * filter_ns(rel)) /
                                processes_of(path),
               cost_ns(path->total_cost));
}

static double path_ns(Path *path);

/* For each outer row of a nested loop. */
static double inner_ns(Path *inner) {
    return IsA(inner, MaterialPath) ? inner->rows * PASSED_ROW_NS : path_ns(inner);
}

static double path_ns(Path *path) {
    List *inputs = path_inputs(path);
    double ns = IsA(path, GatherPath) || IsA(path, GatherMergePath) ? WORKERS_NS : 0;

    if (inputs == NIL)
        return scan_ns(path);
    foreach_ptr (PathLink, input, inputs)
        ns += path_ns(*input) + (IsA(path, ProjectionPath) ? 0 : (*input)->rows * PASSED_ROW_NS);
    if (IsA(path, NestPath))
        ns += (((JoinPath *)path)->outerjoinpath->rows - 1) *
              inner_ns(((JoinPath *)path)->innerjoinpath);
    return ns;
}

/* Of the joins that a row of the scan goes through, if it passes every filter. */
static double joins_ns(Path *path, const IndexPath *scan) {
    const JoinPath *join = (JoinPath *)path;
    List *inputs = path_inputs(path);

    if (!IsA(path, NestPath))
        return inputs != NIL ? joins_ns(first_input(path), scan) : 0;
    if (!bms_is_subset(top_table(scan->path.parent)->relids, join->outerjoinpath->parent->relids))
        return joins_ns(join->innerjoinpath, scan);
    return inner_ns(join->innerjoinpath) + joins_ns(join->outerjoinpath, scan);
}

/* Only the time of a sequential scan does not depend on how many rows pass the filters. */
static bool can_end_early(Path *path) {
    List *inputs = path_inputs(path);

    foreach_ptr (PathLink, input, inputs)
        if (can_end_early(*input))
            return true;
    return inputs == NIL ? path->pathtype != T_SeqScan
                         : IsA(path, NestPath) || IsA(path, HashPath) || IsA(path, MergePath);
}

/* Whether the clause compares an expression on which there are no statistics, as `meta ->> 'a'`. */
static bool is_guessed(PlannerInfo *root, Node *clause) {
    List *operands = IsA(clause, OpExpr)              ? ((OpExpr *)clause)->args
                     : IsA(clause, ScalarArrayOpExpr) ? ((ScalarArrayOpExpr *)clause)->args
                                                      : NIL;
    bool found = false;

    foreach_ptr (Node, term, IsA(clause, BoolExpr) ? ((BoolExpr *)clause)->args : NIL)
        found |= is_guessed(root, term);
    foreach_ptr (Node, operand, operands) {
        VariableStatData variable;

        examine_variable(root, operand, 0, &variable);
        found |= variable.rel != NULL && !IsA(variable.var, Var) && !variable.isunique &&
                 !HeapTupleIsValid(variable.statsTuple);
        ReleaseVariableStats(variable);
    }
    return found;
}

/* The part of the filters' selectivity that is only a default. */
Selectivity guessed_share(PlannerInfo *root, const IndexPath *scan) {
    List *guessed = NIL;

    foreach_ptr (RestrictInfo, qual, filters_of(scan))
        if (is_guessed(root, (Node *)qual->clause))
            guessed = lappend(guessed, qual);
    return clauselist_selectivity(root, guessed, 0, JOIN_INNER, NULL);
}

SwitchTerms estimate_terms(Path *ordered, List *scans, Path *plain) {
    const IndexPath *first = linitial(scans);
    SwitchTerms terms = {
        .plain_ns = path_ns(plain),
        .row_ns = FETCH_ROW_NS + filter_ns(first->path.parent) + joins_ns(ordered, first),
        .processes =
            IsA(plain, GatherMergePath) ? processes_of(((GatherMergePath *)plain)->subpath) : 1,
        .can_end_early = can_end_early(plain),
    };

    foreach_ptr (IndexPath, scan, scans)
        terms.index_rows += scan->indexselectivity * scan->path.parent->tuples;
    return terms;
}
