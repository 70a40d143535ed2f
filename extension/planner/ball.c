/*
 * ball.c: deriving `key <ball op> ROW(center, radius)` from a bound on a distance.
 *
 * The top operator of such a comparison belongs to float8, so PostgreSQL sees no index clause in
 * it and no support function of ours is asked.
 */
#include "planner/planner.h"

#include <math.h>

#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "utils/fmgroids.h"
#include "utils/typcache.h"

#include "storage/subtransaction.h"

/* Whether an expression keeps one value throughout a scan of the index's table. */
static bool is_pseudoconstant(PlannerInfo *root, const IndexOptInfo *index, Expr *expression) {
    return !bms_is_member((int)index->rel->relid, pull_varnos(root, (Node *)expression)) &&
           !is_volatile(root, (Node *)expression);
}

/* The expression as `key <distance op> center`, also if commuted or a function call; or NULL. */
OpExpr *match_distance(PlannerInfo *root, IndexOptInfo *index, Expr *expression) {
    List *arguments = NIL;
    Oid function = InvalidOid;

    if (IsA(expression, OpExpr)) {
        arguments = ((OpExpr *)expression)->args;
        function = get_opcode(((OpExpr *)expression)->opno);
    } else if (IsA(expression, FuncExpr)) {
        arguments = ((FuncExpr *)expression)->args;
        function = ((FuncExpr *)expression)->funcid;
    }
    for (int key_side = 0; key_side < 2 && list_length(arguments) == 2; key_side++) {
        Expr *key = list_nth(arguments, key_side), *center = list_nth(arguments, 1 - key_side);
        Oid distance;

        if (!match_index_to_operand((Node *)key, 0, index))
            continue;
        distance = get_opfamily_member(index->opfamily[0], index->opcintype[0],
                                       exprType((Node *)center), STRATEGY_DISTANCE);
        if (get_opcode(key_side == 0 ? distance : get_commutator(distance)) == function &&
            is_pseudoconstant(root, index, center))
            return (OpExpr *)make_opclause(distance, FLOAT8OID, false, key, center, InvalidOid,
                                           InvalidOid);
    }
    return NULL;
}

/* The bound as an inclusive float8 radius. A strict one is tightened where it is a constant. */
static Expr *inclusive_radius(Expr *bound, bool strict) {
    if (getBaseType(exprType((Node *)bound)) == FLOAT4OID)
        return (Expr *)makeFuncExpr(F_FLOAT8_FLOAT4, FLOAT8OID, list_make1(bound), InvalidOid,
                                    InvalidOid, COERCE_IMPLICIT_CAST);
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

static bool has_exact_balls(const IndexOptInfo *info) {
    Relation index = index_open(info->indexoid, NoLock);
    bool exact = operator_class_of(index)->method->has_exact_balls;

    index_close(index, NoLock);
    return exact;
}

/* Costing a ball runs its bound's stable functions, which a plan without it might never do. */
static void estimate_bound(void *root_and_bound) {
    estimate_expression_value(linitial(root_and_bound), lsecond(root_and_bound));
}

/* The ball that the clause implies, around `center` if that is given. NULL if there is none. */
IndexClause *match_ball(PlannerInfo *root, IndexOptInfo *index, RestrictInfo *clause,
                        Expr *center) {
    const OpExpr *comparison = (OpExpr *)clause->clause;
    Oid ball_operator;
    int strategy;

    if (!IsA(comparison, OpExpr) || clause->pseudoconstant)
        return NULL;
    strategy = get_op_opfamily_strategy(
        comparison->opno, lookup_type_cache(FLOAT8OID, TYPECACHE_BTREE_OPFAMILY)->btree_opf);
    ball_operator =
        get_opfamily_member(index->opfamily[0], index->opcintype[0], RECORDOID, STRATEGY_BALL);
    if (strategy == InvalidStrategy || !OidIsValid(ball_operator) ||
        !restriction_is_securely_promotable(clause, index->rel))
        return NULL;

    for (int side = 0; side < 2; side++, strategy = BTMaxStrategyNumber + 1 - strategy) {
        Affine affine = match_affine(list_nth(comparison->args, side));
        const OpExpr *distance = match_distance(root, index, affine.inner);
        Expr *bound = list_nth(comparison->args, 1 - side), *radius;
        bool is_upper = affine.factor > 0 ? strategy <= BTEqualStrategyNumber
                                          : strategy >= BTEqualStrategyNumber;
        IndexClause *ball;

        if (!is_upper || distance == NULL || !is_pseudoconstant(root, index, bound) ||
            (center != NULL && !equal(center, lsecond(distance->args))) ||
            (contain_mutable_functions((Node *)bound) && can_catch_errors() &&
             raises_error(estimate_bound, list_make2(root, bound))))
            continue;
        radius = inclusive_radius(bound, affine.steps == 0 && strategy == BTLessStrategyNumber);
        if (affine.steps > 0)
            radius =
                affine_radius(root, &affine, radius, get_func_namespace(get_opcode(ball_operator)));
        ball = makeNode(IndexClause);
        ball->rinfo = clause;
        ball->indexquals =
            list_make1(make_simple_restrictinfo(root, make_ball(ball_operator, distance, radius)));
        ball->lossy =
            affine.steps > 0 || strategy != BTLessEqualStrategyNumber || !has_exact_balls(index);
        return ball;
    }
    return NULL;
}
