/*
 * ball.c: deriving `key <ball op> ROW(center, radius)` from a bound on a distance.
 *
 * The top operator of such a comparison belongs to float8, so PostgreSQL sees no index clause in
 * it and no support function of ours is asked.
 */
#include "planner/planner.h"

#include <math.h>

#include "catalog/pg_opfamily.h"
#include "optimizer/clauses.h"
#include "optimizer/restrictinfo.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "storage/subtransaction.h"

static Oid cast_to_float8(Oid type) {
    switch (getBaseType(type)) {
    case FLOAT4OID:
        return F_FLOAT8_FLOAT4;
    case INT2OID:
        return F_FLOAT8_INT2;
    case INT4OID:
        return F_FLOAT8_INT4;
    case INT8OID:
        return F_FLOAT8_INT8;
    default:
        return InvalidOid;
    }
}

/* The bound as an inclusive float8 radius. A strict one is tightened where it is a constant. */
static Expr *inclusive_radius(Expr *bound, bool strict) {
    Oid cast = cast_to_float8(exprType((Node *)bound));

    if (OidIsValid(cast))
        return (Expr *)makeFuncExpr(cast, FLOAT8OID, list_make1(bound), InvalidOid, InvalidOid,
                                    COERCE_IMPLICIT_CAST);
    if (strict && IsA(bound, Const) && !((Const *)bound)->constisnull) {
        Const *below = copyObject((Const *)bound);

        below->constvalue = Float8GetDatum(nextafter(DatumGetFloat8(below->constvalue), -INFINITY));
        return (Expr *)below;
    }
    return bound;
}

static Expr *make_ball(Oid ball_operator, const OpExpr *distance, Expr *radius) {
    RowExpr *row = makeNode(RowExpr);

    row->args = list_make2(lsecond(distance->args), radius);
    row->row_typeid = RECORDOID;
    row->row_format = COERCE_EXPLICIT_CALL;
    row->colnames = list_make2(makeString("center"), makeString("radius"));
    row->location = -1;
    return make_opclause(ball_operator, BOOLOID, false, linitial(distance->args), (Expr *)row,
                         InvalidOid, InvalidOid);
}

bool has_exact_balls(const IndexOptInfo *info) {
    Relation index = index_open(info->indexoid, NoLock);
    bool exact = operator_class_of(index)->method->has_exact_balls;

    index_close(index, NoLock);
    return exact;
}

Oid extension_schema(const IndexOptInfo *info) {
    return GetSysCacheOid1(OPFAMILYOID, Anum_pg_opfamily_opfnamespace, info->opfamily[0]);
}

/* Costing a ball runs its bound's stable functions, which a plan without it might never do. */
static void estimate_bound(void *root_and_bound) {
    estimate_expression_value(linitial(root_and_bound), lsecond(root_and_bound));
}

bool match_bound(PlannerInfo *root, IndexOptInfo *index, RestrictInfo *clause, Expr *center,
                 Bound *bound) {
    const OpExpr *comparison = (OpExpr *)clause->clause;
    bool is_whole;
    int strategy;

    if (!IsA(comparison, OpExpr) || clause->pseudoconstant)
        return false;
    strategy = get_op_opfamily_strategy(comparison->opno, INTEGER_BTREE_FAM_OID);
    is_whole = strategy != InvalidStrategy;
    if (!is_whole)
        strategy = get_op_opfamily_strategy(
            comparison->opno, lookup_type_cache(FLOAT8OID, TYPECACHE_BTREE_OPFAMILY)->btree_opf);
    if (strategy == InvalidStrategy)
        return false;

    for (int side = 0; side < 2; side++, strategy = BTMaxStrategyNumber + 1 - strategy) {
        Affine affine = match_affine(list_nth(comparison->args, side));
        int on_distance = affine.factor > 0 ? strategy : BTMaxStrategyNumber + 1 - strategy;

        *bound = (Bound){match_distance(root, index, affine.inner), affine,
                         list_nth(comparison->args, 1 - side), on_distance == BTLessStrategyNumber,
                         on_distance == BTEqualStrategyNumber};
        if (on_distance > BTEqualStrategyNumber || bound->distance == NULL ||
            !is_pseudoconstant(root, index, bound->limit) ||
            (center != NULL && !equal(center, lsecond(bound->distance->args))))
            continue;

        /* Whole numbers count as cast to float8, and among them `< n` is `<= n - 1`. */
        if (is_whole) {
            bound->affine.steps++;
            bound->affine.offset -= bound->is_strict ? fabs(affine.factor) : 0;
            bound->affine.magnitude += fabs(affine.factor);
        }
        return true;
    }
    return false;
}

/* Row security allows a ball wherever it would allow the plain `key <op> center <= radius`. */
static bool is_allowed(const IndexOptInfo *index, RestrictInfo *clause, const Bound *bound) {
    return restriction_is_securely_promotable(clause, index->rel) ||
           (bound->affine.steps > 0 &&
            !contain_leaked_vars((Node *)list_make2(bound->distance, bound->limit)));
}

IndexClause *match_ball(PlannerInfo *root, IndexOptInfo *index, RestrictInfo *clause,
                        Expr *center) {
    Oid ball_operator;
    IndexClause *ball;
    Expr *radius;
    Bound bound;

    if (!match_bound(root, index, clause, center, &bound))
        return NULL;
    ball_operator =
        get_opfamily_member(index->opfamily[0], searched_type(index), RECORDOID, STRATEGY_BALL);
    if (!OidIsValid(ball_operator) || !is_allowed(index, clause, &bound) ||
        (contain_mutable_functions((Node *)bound.limit) && can_catch_errors() &&
         raises_error(estimate_bound, list_make2(root, bound.limit))))
        return NULL;
    radius = inclusive_radius(bound.limit, bound.affine.steps == 0 && bound.is_strict);
    if (bound.affine.steps > 0)
        radius = affine_radius(root, &bound.affine, radius, extension_schema(index));
    ball = makeNode(IndexClause);
    ball->rinfo = clause;
    ball->indexquals = list_make1(
        make_simple_restrictinfo(root, make_ball(ball_operator, bound.distance, radius)));
    ball->lossy =
        bound.affine.steps > 0 || bound.is_strict || bound.is_equality || !has_exact_balls(index);
    return ball;
}
