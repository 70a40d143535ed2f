/*
 * planner.h: what the files of this folder share. README.md explains each step.
 */
#ifndef PGSIEVE_PLANNER_PLANNER_H
#define PGSIEVE_PLANNER_PLANNER_H

#include "postgres.h"

#include "access/genam.h"
#include "catalog/pg_type.h"
#include "nodes/extensible.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "utils/lsyscache.h"

#include "am/callbacks.h"
#include "bridge/lists.h"

/* For changing a path, or a part of one, that other plans share. */
#define FLAT_COPY(type, node) ((type *)memcpy(palloc(sizeof(type)), node, sizeof(type)))

static inline bool is_our_index(const IndexOptInfo *index) {
    return (void *)index->amcostestimate == (void *)am_estimate_cost;
}

static inline bool is_usable_index(const IndexOptInfo *index) {
    return is_our_index(index) && (index->indpred == NIL || index->predOK);
}

/* The left type of the index's operators. Those for bit serve varbit's operator class too. */
static inline Oid searched_type(const IndexOptInfo *index) {
    return index->opcintype[0] == VARBITOID ? BITOID : index->opcintype[0];
}

static inline bool is_our_custom_path(const CustomPath *path) {
    return strncmp(path->methods->CustomName, "pgsieve", strlen("pgsieve")) == 0;
}

static inline bool is_index_clause(const IndexPath *scan, const RestrictInfo *clause) {
    foreach_ptr (IndexClause, served, scan->indexclauses)
        if (served->rinfo == clause)
            return true;
    return false;
}

/* The table that the query names, for a partition of it. */
static inline RelOptInfo *top_table(RelOptInfo *rel) {
    return rel->top_parent != NULL ? rel->top_parent : rel;
}

/* hooks.c, and the steps that it runs */
void install_planner_hooks(void);
void add_range_paths(PlannerInfo *root, RelOptInfo *rel);
void update_parent_size(PlannerInfo *root, RelOptInfo *parent);
void keep_qual_order(RelOptInfo *rel);
void add_prefilter_paths(RelOptInfo *rel);
void limit_union_branch(PlannerInfo *root, RelOptInfo *branch);
void add_joined_center_paths(PlannerInfo *root, RelOptInfo *join, RelOptInfo *outer,
                             RelOptInfo *inner, JoinPathExtraData *extra);
void limit_window_input(PlannerInfo *root, RelOptInfo *window_rel);
void relax_limit_paths(PlannerInfo *root, RelOptInfo *final_rel);
void guard_runtime_keys(PlanState *plan);

/* distance.c */
typedef struct Call {
    Oid function; /* of an operator or a function call; invalid for any other expression */
    List *arguments;
} Call;

Call as_call(Expr *expression);
bool is_operator_named(Oid operator_oid, const char *name);

/* Whether an expression keeps one value throughout a scan of the index's table. */
bool is_pseudoconstant(PlannerInfo *root, const IndexOptInfo *index, Expr *expression);

/* The expression as a new `key <distance op> center`, or NULL. */
OpExpr *match_distance(PlannerInfo *root, IndexOptInfo *index, Expr *expression);

/* affine.c: an expression as `inner` with constants applied; inner = factor * it + offset. */
typedef struct Affine {
    Expr *inner;
    int steps;
    double factor;
    double offset;
    double magnitude; /* of the constants, on the scale of `inner`: rounding is relative to it */
    double slack;     /* how far casts to whole numbers may have moved it, on that scale */
} Affine;

bool is_plain_constant(Expr *expression, double *value);
Affine match_affine(Expr *expression);
Expr *affine_radius(PlannerInfo *root, const Affine *affine, Expr *bound, Oid schema);

/* ball.c: a comparison that only rows up to some distance pass, NaN aside. */
typedef struct Bound {
    OpExpr *distance;
    Affine affine; /* of the side that holds the distance */
    Expr *limit;   /* the other side */
    bool is_strict;
    bool is_equality;
} Bound;

/* Both match only a bound around `center`, if that is given. */
bool match_bound(PlannerInfo *root, IndexOptInfo *index, RestrictInfo *clause, Expr *center,
                 Bound *bound);
IndexClause *match_ball(PlannerInfo *root, IndexOptInfo *index, RestrictInfo *clause, Expr *center);
bool has_exact_balls(const IndexOptInfo *info);
Oid extension_schema(const IndexOptInfo *info);

/* order.c: the distance that puts rows in the order of the query's first sort key, or NULL. */
OpExpr *match_ordering(PlannerInfo *root, IndexOptInfo *index);

/* range.c: the scans in that order, with and without each ball. `outer` supplies the center. */
List *build_ordered_paths(PlannerInfo *root, IndexOptInfo *index, OpExpr *ordering, Relids outer);

/* one_row.c */
bool has_at_most_one_row(PlannerInfo *root, Relids relids);

/* cutoff.c. add_cutoffs changes the path, and returns whether there was a bound to end it. */
bool add_cutoffs(PlannerInfo *root, IndexPath *scan, bool approximate);
void connect_cutoffs(IndexScanState *scan);

/* relax.c: LIMIT + OFFSET, or NULL if it is volatile; and so many rows of a relaxed path. */
Expr *rows_needed(PlannerInfo *root);
Path *first_rows(PlannerInfo *root, RelOptInfo *rel, Path *ordered, Expr *count);
Path *at_no_cost(Path *added, const Path *input);

/* rows.c */
void set_selectivity(RelOptInfo *rel, RestrictInfo *clause, Selectivity selectivity);
void update_rel_size(PlannerInfo *root, RelOptInfo *rel, Selectivity at_most);
void update_parameterized_size(RelOptInfo *rel, ParamPathInfo *info, Selectivity at_most);

/* quals.c: where a sequential scan evaluates a volatile qual of the table, relative to a clause. */
typedef enum VolatileQual {
    VOLATILE_NONE,
    VOLATILE_AFTER,
    VOLATILE_BEFORE
} VolatileQual;

VolatileQual find_volatile_qual(PlannerInfo *root, RelOptInfo *rel, RestrictInfo *clause);
void keep_joined_scan_order(Path *scan);
bool is_volatile(PlannerInfo *root, Node *node);

/* prefilter.c and prefilter_scan.c */
extern const CustomPathMethods prefilter_path_methods;
extern const CustomScanMethods prefilter_scan_methods;

/* switch_path.c and switch_scan.c */
void forget_freed_paths(PlannerInfo *root, RelOptInfo *rel);
void add_switches(PlannerInfo *root, RelOptInfo *final_rel);
extern const CustomScanMethods switch_scan_methods;

/* custom_scan.c */
IndexScanDesc open_index_scan(IndexScanState *scan);
TupleTableSlot *pass_row_on(CustomScanState *node, TupleTableSlot *row);

#endif
