/*
 * distance.c: recognizing an index's distance, however a query spells it.
 */
#include "planner/planner.h"

#include "optimizer/paths.h"
#include "utils/fmgroids.h"
#include "utils/fmgrprotos.h"
#include "utils/varbit.h"

bool is_pseudoconstant(PlannerInfo *root, const IndexOptInfo *index, Expr *expression) {
    return !bms_is_member((int)index->rel->relid, pull_varnos(root, (Node *)expression)) &&
           !is_volatile(root, (Node *)expression);
}

Call as_call(Expr *expression) {
    if (IsA(expression, OpExpr))
        return (Call){get_opcode(((OpExpr *)expression)->opno), ((OpExpr *)expression)->args};
    if (IsA(expression, FuncExpr))
        return (Call){((FuncExpr *)expression)->funcid, ((FuncExpr *)expression)->args};
    return (Call){InvalidOid, NIL};
}

bool is_operator_named(Oid operator_oid, const char *name) {
    return OidIsValid(operator_oid) && strcmp(get_opname(operator_oid), name) == 0;
}

static Oid distance_operator(const IndexOptInfo *index, Oid center_type) {
    return get_opfamily_member(index->opfamily[0], searched_type(index), center_type,
                               STRATEGY_DISTANCE);
}

static OpExpr *make_distance(PlannerInfo *root, const IndexOptInfo *index, Oid distance, Expr *key,
                             Expr *center) {
    if (center == NULL || !is_pseudoconstant(root, index, center))
        return NULL;
    return (OpExpr *)make_opclause(distance, FLOAT8OID, false, key, center, InvalidOid, InvalidOid);
}

/* The x of `x::bit(64)` on a bigint, or NULL. */
static Expr *bigint_under_cast(Expr *expression) {
    Call cast = as_call(expression);

    return cast.function == F_BIT_INT8_INT4 && exprTypmod((Node *)expression) == 64
               ? linitial(cast.arguments)
               : NULL;
}

static Expr *make_call(Oid function, Oid type, List *arguments) {
    return (Expr *)makeFuncExpr(function, type, arguments, InvalidOid, InvalidOid,
                                COERCE_EXPLICIT_CALL);
}

/* The XOR with zeros raises the query's own error for a bit string that is not 64 bits long. */
static Expr *bits_as_bigint(PlannerInfo *root, Expr *bits) {
    const Const *constant = (Const *)bits;
    Datum zeros;

    if (bigint_under_cast(bits) != NULL)
        return bigint_under_cast(bits);
    if (IsA(bits, Const) && !constant->constisnull &&
        VARBITLEN(DatumGetVarBitP(constant->constvalue)) != 64)
        return NULL;
    zeros = DirectFunctionCall2(bitfromint8, Int64GetDatum(0), Int32GetDatum(64));
    bits = make_call(F_BITXOR, BITOID,
                     list_make2(bits, makeConst(BITOID, 64, InvalidOid, -1, zeros, false, false)));
    bits = make_call(F_INT8_BIT, INT8OID, list_make1(bits));
    return IsA(constant, Const) ? (Expr *)eval_const_expressions(root, (Node *)bits) : bits;
}

/* The argument of bit_count: `key # c`, `(key # c)::bit(64)` or `key::bit(64) # c`. */
static OpExpr *match_differing_bits(PlannerInfo *root, IndexOptInfo *index, Expr *bits) {
    Oid distance = distance_operator(index, searched_type(index));
    Call differ = as_call(bigint_under_cast(bits) ? bigint_under_cast(bits) : bits);
    bool is_bigint = searched_type(index) == INT8OID;

    if ((differ.function != F_BITXOR && differ.function != F_INT8XOR) ||
        !is_operator_named(distance, "<~>"))
        return NULL;
    for (int key_side = 0; key_side < 2; key_side++) {
        Expr *key = list_nth(differ.arguments, key_side);
        Expr *center = list_nth(differ.arguments, 1 - key_side);

        if (is_bigint && differ.function == F_BITXOR) {
            key = bigint_under_cast(key);
            center = key != NULL ? bits_as_bigint(root, center) : NULL;
        }
        if (key != NULL && match_index_to_operand((Node *)key, 0, index))
            return make_distance(root, index, distance, key, center);
    }
    return NULL;
}

OpExpr *match_distance(PlannerInfo *root, IndexOptInfo *index, Expr *expression) {
    Call call = as_call(expression);

    if (call.function == F_BIT_COUNT_BIT)
        return match_differing_bits(root, index, linitial(call.arguments));
    for (int key_side = 0; key_side < 2 && list_length(call.arguments) == 2; key_side++) {
        Expr *key = list_nth(call.arguments, key_side);
        Expr *center = list_nth(call.arguments, 1 - key_side);
        Oid distance;

        if (!match_index_to_operand((Node *)key, 0, index))
            continue;
        distance = distance_operator(index, exprType((Node *)center));
        if (get_opcode(key_side == 0 ? distance : get_commutator(distance)) == call.function)
            return make_distance(root, index, distance, key, center);
    }
    return NULL;
}
