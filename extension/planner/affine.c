/*
 * affine.c: turning `1 - distance > bound` and its like into a radius.
 *
 * Such a condition also holds where the distance is NaN, which PostgreSQL ranks above every number.
 * A method whose distances can be NaN therefore counts those rows as inside every ball.
 */
#include "planner/planner.h"

#include <math.h>

#include "catalog/pg_proc.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"

/* Far above the rounding of a few steps in float8, and far below what a distance resolves. */
#define ROUNDING 1e-12
#define MOST_STEPS 8

/* Sizes are limited so that no product of MOST_STEPS constants overflows. */
bool is_plain_constant(Expr *expression, double *value) {
    const Const *constant = (Const *)expression;

    if (!IsA(expression, Const) || constant->constisnull || constant->consttype != FLOAT8OID)
        return false;
    *value = DatumGetFloat8(constant->constvalue);
    return fabs(*value) > 1e-15 && fabs(*value) < 1e15;
}

static bool rounds_to_integer(Oid function) {
    return function == F_INT2_FLOAT8 || function == F_INT4_FLOAT8 || function == F_INT8_FLOAT8;
}

static bool casts_integer(Oid function) {
    return function == F_FLOAT8_INT2 || function == F_FLOAT8_INT4 || function == F_FLOAT8_INT8 ||
           function == F_INT4_INT8 || function == F_INT8_INT4;
}

/* Whether the call gives factor * operand + offset, but for rounding. */
static bool match_step(Call step, Expr **operand, double *factor, double *offset) {
    Oid function = step.function;
    bool constant_first;
    double constant;

    *factor = function == F_FLOAT8UM ? -1 : 1;
    *offset = 0;
    if (function == F_FLOAT8UM || rounds_to_integer(function) || casts_integer(function)) {
        *operand = linitial(step.arguments);
        return true;
    }
    if (function != F_FLOAT8PL && function != F_FLOAT8MI && function != F_FLOAT8MUL &&
        function != F_FLOAT8DIV)
        return false;
    constant_first = is_plain_constant(linitial(step.arguments), &constant);
    if (!constant_first && !is_plain_constant(lsecond(step.arguments), &constant))
        return false;
    *operand = list_nth(step.arguments, constant_first);
    if (function == F_FLOAT8MUL || function == F_FLOAT8DIV) {
        *factor = function == F_FLOAT8MUL ? constant : 1 / constant;
        return function == F_FLOAT8MUL || !constant_first;
    }
    *factor = function == F_FLOAT8MI && constant_first ? -1 : 1;
    *offset = function == F_FLOAT8MI && !constant_first ? -constant : constant;
    return true;
}

Affine match_affine(Expr *expression) {
    Affine affine = {.inner = expression, .factor = 1};
    double factor, offset;
    Call step;

    while (affine.steps < MOST_STEPS &&
           match_step(step = as_call(affine.inner), &expression, &factor, &offset))
        affine =
            (Affine){expression,
                     affine.steps + 1,
                     affine.factor / factor,
                     (affine.offset - offset) / factor,
                     (affine.magnitude + fabs(offset)) / fabs(factor),
                     affine.slack / fabs(factor) + (rounds_to_integer(step.function) ? 0.5 : 0)};
    return affine;
}

static Const *make_float(double value) {
    return makeConst(FLOAT8OID, -1, InvalidOid, sizeof(float8), Float8GetDatum(value), false,
                     FLOAT8PASSBYVAL);
}

/* A radius that `inner` does not exceed while the expression is on the near side of `bound`. */
Expr *affine_radius(PlannerInfo *root, const Affine *affine, Expr *bound, Oid schema) {
    const Oid types[] = {FLOAT8OID, FLOAT8OID, FLOAT8OID};
    Oid function = GetSysCacheOid3(
        PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum("pgsieve_radius"),
        PointerGetDatum(buildoidvector(types, lengthof(types))), ObjectIdGetDatum(schema));
    double addend = affine->offset + affine->slack + ROUNDING * (affine->magnitude + affine->slack);
    List *arguments = list_make3(bound, make_float(affine->factor), make_float(addend));

    return (Expr *)eval_const_expressions(root, (Node *)makeFuncExpr(function, FLOAT8OID, arguments,
                                                                     InvalidOid, InvalidOid,
                                                                     COERCE_EXPLICIT_CALL));
}

/* Unlike SQL's operators, this raises no error on overflow, which the query itself would not. */
PG_FUNCTION_INFO_V1(pgsieve_radius);
Datum pgsieve_radius(PG_FUNCTION_ARGS) {
    double scaled = PG_GETARG_FLOAT8(0) * PG_GETARG_FLOAT8(1);

    PG_RETURN_FLOAT8(scaled * (1 + copysign(ROUNDING, scaled)) + PG_GETARG_FLOAT8(2));
}
