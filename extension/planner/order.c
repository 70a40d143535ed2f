/*
 * order.c: matching a sort key that is a monotone function of a distance, as `1 - d DESC` is.
 *
 * Rows in the distance's order are in that key's order too, even where rounding makes ties. Each
 * function here keeps NaN and NULL, which a descending order puts first, so the scan is told where
 * they belong.
 */
#include "planner/planner.h"

#include "optimizer/appendinfo.h"
#include "utils/fmgroids.h"
#include "utils/typcache.h"

#include "am/query.h"

typedef struct Monotone {
    Expr *inner;
    bool falls;
    bool needs_nonnegative; /* of `inner` */
} Monotone;

static bool never_falls(Call call) {
    switch (call.function) {
    case F_ROUND_NUMERIC_INT4:
        return IsA(lsecond(call.arguments), Const);
    case F_FLOAT4_FLOAT8:
    case F_FLOAT8_FLOAT4:
    case F_NUMERIC_FLOAT8:
    case F_FLOAT8_NUMERIC:
    case F_ROUND_FLOAT8:
    case F_ROUND_NUMERIC:
    case F_SQRT_FLOAT8:
    case F_EXP_FLOAT8:
        return true;
    default:
        return false;
    }
}

static Monotone match_monotone(Expr *expression) {
    Affine affine = match_affine(expression), divisor;
    Monotone found = {affine.inner, affine.factor < 0};
    Call call = as_call(affine.inner);
    double dividend;

    if (never_falls(call)) {
        found = match_monotone(linitial(call.arguments));
        found.falls ^= affine.factor < 0;
    } else if (call.function == F_FLOAT8DIV &&
               is_plain_constant(linitial(call.arguments), &dividend)) {
        /* 1 / (1 + d) and its like, whose divisor is positive from d = 0 up. */
        divisor = match_affine(lsecond(call.arguments));
        if (divisor.factor > 0 && divisor.slack == 0 && divisor.offset < -1e-9 * divisor.magnitude)
            found = (Monotone){divisor.inner, found.falls ^ (dividend > 0), true};
    }
    return found;
}

static bool may_be_null(const IndexOptInfo *index, Expr *key) {
    NullTest *has_key = makeNode(NullTest);

    has_key->arg = key;
    has_key->nulltesttype = IS_NOT_NULL;
    return !predicate_implied_by(list_make1(has_key), index->rel->baserestrictinfo, false);
}

static OpExpr *match_sort_key(PlannerInfo *root, IndexOptInfo *index, const PathKey *key,
                              Expr *expression) {
    Monotone monotone = match_monotone(expression);
    OpExpr *ordering = match_distance(root, index, monotone.inner);
    Oid type = exprType((Node *)expression);

    if (ordering == NULL || monotone.falls != is_descending(key) ||
        key->pk_opfamily != lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY)->btree_opf ||
        (monotone.needs_nonnegative && is_operator_named(ordering->opno, "<#>")))
        return NULL;
    if (monotone.falls)
        ordering->inputcollid |= ORDER_NAN_FIRST;
    if (key->pk_nulls_first && may_be_null(index, linitial(ordering->args)))
        ordering->inputcollid |= ORDER_NULLS_FIRST;

    /*
     * create_indexscan_plan looks for a sort operator on this type in the key's family. The
     * executor would use it, and evaluate this expression, only to reorder rows, which we never ask
     * of it.
     */
    ordering->opresulttype = type;
    return ordering;
}

OpExpr *match_ordering(PlannerInfo *root, IndexOptInfo *index) {
    const PathKey *key = root->query_pathkeys ? linitial(root->query_pathkeys) : NULL;
    RelOptInfo *rel = index->rel, *top = top_table(rel);

    if (key == NULL || !is_usable_index(index))
        return NULL;
    foreach_ptr (EquivalenceMember, member, key->pk_eclass->ec_members) {
        Node *expression = (Node *)member->em_expr;
        OpExpr *ordering;

        if (member->em_is_child || !bms_is_member((int)top->relid, member->em_relids))
            continue;
        if (top != rel)
            expression = adjust_appendrel_attrs_multilevel(root, expression, rel, top);
        if ((ordering = match_sort_key(root, index, key, (Expr *)expression)) != NULL)
            return ordering;
    }
    return NULL;
}
