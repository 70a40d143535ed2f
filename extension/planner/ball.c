/*
 * ball.c: deriving `key <ball op> ROW(query, radius)` from a comparison on a distance.
 *
 * The top operator of such a comparison belongs to float8, so PostgreSQL sees no index clause in
 * it and no support function of ours is asked.
 */
#include "planner/ball.h"

#include <math.h>

#include "access/stratnum.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "am/method.h"
#include "planner/affine.h"

/* Whether an expression keeps one value throughout a scan of the index's table. */
static bool is_fixed_during_scan(PlannerInfo *root, const IndexOptInfo *index, Expr *expression) {
    return !bms_is_member((int)index->rel->relid, pull_varnos(root, (Node *)expression)) &&
           !contain_volatile_functions((Node *)expression);
}

bool match_distance(PlannerInfo *root, IndexOptInfo *index, Expr *expression, Distance *distance) {
    List *arguments;
    Oid function;

    if (IsA(expression, OpExpr)) {
        arguments = ((OpExpr *)expression)->args;
        function = get_opcode(((OpExpr *)expression)->opno);
    } else if (IsA(expression, FuncExpr)) {
        arguments = ((FuncExpr *)expression)->args;
        function = ((FuncExpr *)expression)->funcid;
    } else {
        return false;
    }

    for (int key_side = 0; key_side < 2 && list_length(arguments) == 2; key_side++) {
        Expr *key = list_nth(arguments, key_side);
        Expr *query = list_nth(arguments, 1 - key_side);
        Oid operator_oid, as_written;

        if (!match_index_to_operand((Node *)key, 0, index))
            continue;
        operator_oid = get_opfamily_member(index->opfamily[0], index->opcintype[0],
                                           exprType((Node *)query), STRATEGY_DISTANCE);
        as_written = key_side == 0 ? operator_oid : get_commutator(operator_oid);
        if (get_opcode(as_written) == function && is_fixed_during_scan(root, index, query)) {
            *distance = (Distance){operator_oid, key, query};
            return true;
        }
    }
    return false;
}

/* The B-tree strategy of a comparison between floats, or InvalidStrategy. */
static StrategyNumber comparison_strategy(Oid operator_oid) {
    switch (get_opcode(operator_oid)) {
    case F_FLOAT8LT:
    case F_FLOAT84LT:
    case F_FLOAT48LT:
        return BTLessStrategyNumber;
    case F_FLOAT8LE:
    case F_FLOAT84LE:
    case F_FLOAT48LE:
        return BTLessEqualStrategyNumber;
    case F_FLOAT8EQ:
    case F_FLOAT84EQ:
    case F_FLOAT48EQ:
        return BTEqualStrategyNumber;
    case F_FLOAT8GE:
    case F_FLOAT84GE:
    case F_FLOAT48GE:
        return BTGreaterEqualStrategyNumber;
    case F_FLOAT8GT:
    case F_FLOAT84GT:
    case F_FLOAT48GT:
        return BTGreaterStrategyNumber;
    default:
        return InvalidStrategy;
    }
}

/* The limit as an inclusive float8 radius. A strict one is tightened where it is a constant. */
static Expr *inclusive_radius(Expr *limit, bool strict) {
    Const *constant = (Const *)limit;

    if (getBaseType(exprType((Node *)limit)) == FLOAT4OID)
        return (Expr *)makeFuncExpr(F_FLOAT8_FLOAT4, FLOAT8OID, list_make1(limit), InvalidOid,
                                    InvalidOid, COERCE_IMPLICIT_CAST);
    if (strict && IsA(limit, Const) && !constant->constisnull) {
        constant = copyObject(constant);
        constant->constvalue =
            Float8GetDatum(nextafter(DatumGetFloat8(constant->constvalue), -INFINITY));
        return (Expr *)constant;
    }
    return limit;
}

static Ball *make_ball(PlannerInfo *root, Oid ball_operator, RestrictInfo *original,
                       const Distance *distance, Expr *radius) {
    Ball *ball = palloc(sizeof(Ball));
    RowExpr *row = makeNode(RowExpr);
    Expr *derived;

    row->args = list_make2(distance->query, radius);
    row->row_typeid = RECORDOID;
    row->row_format = COERCE_EXPLICIT_CALL;
    row->colnames = list_make2(makeString("center"), makeString("radius"));
    row->location = -1;
    derived = make_opclause(ball_operator, BOOLOID, false, distance->key, (Expr *)row, InvalidOid,
                            InvalidOid);

    ball->center = distance->query;
    ball->clause = makeNode(IndexClause);
    ball->clause->rinfo = original;
    ball->clause->indexquals = list_make1(make_simple_restrictinfo(root, derived));
    return ball;
}

static bool has_exact_balls(const IndexOptInfo *info) {
    Relation index = index_open(info->indexoid, NoLock);
    bool exact = operator_class_of(index)->method->has_exact_balls;

    index_close(index, NoLock);
    return exact;
}

Ball *match_ball(PlannerInfo *root, IndexOptInfo *index, RestrictInfo *clause) {
    const OpExpr *comparison = (OpExpr *)clause->clause;
    StrategyNumber strategy;
    Oid ball_operator;

    if (!IsA(comparison, OpExpr) || clause->pseudoconstant)
        return NULL;
    strategy = comparison_strategy(comparison->opno);
    ball_operator =
        get_opfamily_member(index->opfamily[0], index->opcintype[0], RECORDOID, STRATEGY_BALL);
    if (strategy == InvalidStrategy || !OidIsValid(ball_operator) ||
        !restriction_is_securely_promotable(clause, index->rel))
        return NULL;

    for (int side = 0; side < 2; side++, strategy = BTMaxStrategyNumber + 1 - strategy) {
        Expr *limit = list_nth(comparison->args, 1 - side);
        Affine affine = peel_constants(list_nth(comparison->args, side));
        bool limits_from_above = affine.factor > 0 ? strategy <= BTEqualStrategyNumber
                                                   : strategy >= BTEqualStrategyNumber;
        Distance distance;
        Expr *radius;
        Ball *ball;

        if (!limits_from_above || !match_distance(root, index, affine.inner, &distance) ||
            !is_fixed_during_scan(root, index, limit))
            continue;
        radius = inclusive_radius(limit, affine.steps == 0 && strategy == BTLessStrategyNumber);
        if (affine.steps > 0)
            radius =
                affine_radius(root, &affine, radius, get_func_namespace(get_opcode(ball_operator)));
        ball = make_ball(root, ball_operator, clause, &distance, radius);
        ball->clause->lossy =
            affine.steps > 0 || strategy != BTLessEqualStrategyNumber || !has_exact_balls(index);
        return ball;
    }
    return NULL;
}
