/*
 * known_distances.c: the last distances from out-of-line keys, by their TOAST ids.
 *
 * A TOAST id names one value for as long as a snapshot sees its row. So a distance is right for any
 * call with the same function, id and query, whichever scan noted it.
 */
#include "am/known_distances.h"

#include "access/detoast.h"
#include "access/skey.h"
#include "executor/execExpr.h"
#include "utils/memutils.h"

#define PLACES 128

typedef struct KnownDistance {
    uint64 search;
    Oid table;
    Oid value;
    double distance;
} KnownDistance;

static KnownDistance known[PLACES];

/* The one search whose distances count, or 0. */
static uint64 current_search;
static Oid current_function;
static struct varlena *current_query;

uint64 begin_noting_distances(void) {
    static uint64 searches;

    current_search = 0;
    return ++searches;
}

/* NULL unless the key is a TOAST pointer. Sets the ids in *wanted. */
static KnownDistance *place_for(Datum key, KnownDistance *wanted) {
    struct varlena *stored = (struct varlena *)DatumGetPointer(key);
    struct varatt_external pointer;

    if (!VARATT_IS_EXTERNAL_ONDISK(stored))
        return NULL;
    VARATT_EXTERNAL_GET_POINTER(pointer, stored);
    wanted->table = pointer.va_toastrelid;
    wanted->value = pointer.va_valueid;
    return &known[pointer.va_valueid * 0x9E3779B1U / (UINT32_MAX / PLACES + 1)];
}

void note_distance(uint64 search, Oid function, Datum key, Datum query, double distance) {
    KnownDistance noted = {search, .distance = distance};
    KnownDistance *place = place_for(key, &noted);

    if (place == NULL)
        return;
    if (search != current_search) {
        Size bytes = VARSIZE(DatumGetPointer(query));

        current_search = 0;
        current_query = current_query ? repalloc(current_query, bytes)
                                      : MemoryContextAlloc(TopMemoryContext, bytes);
        memcpy(current_query, DatumGetPointer(query), bytes);
        current_function = function;
        current_search = search;
    }
    *place = noted;
}

static bool is_current_query(Datum query) {
    const char *bytes = DatumGetPointer(query);

    return VARATT_IS_4B_U(bytes) && VARSIZE(bytes) == VARSIZE(current_query) &&
           memcmp(bytes, current_query, VARSIZE(bytes)) == 0;
}

static Datum distance_if_known(PG_FUNCTION_ARGS) {
    KnownDistance wanted;
    const KnownDistance *place = current_search ? place_for(PG_GETARG_DATUM(0), &wanted) : NULL;

    if (place != NULL && place->search == current_search && place->table == wanted.table &&
        place->value == wanted.value && fcinfo->flinfo->fn_oid == current_function &&
        is_current_query(PG_GETARG_DATUM(1)))
        PG_RETURN_FLOAT8(place->distance);
    return fcinfo->flinfo->fn_addr(fcinfo);
}

static bool calls_strict_function(ExprState *state, ExprEvalStep *step) {
#if PG_VERSION_NUM >= 180000
    return ExecEvalStepOp(state, step) == EEOP_FUNCEXPR_STRICT_2;
#else
    return ExecEvalStepOp(state, step) == EEOP_FUNCEXPR_STRICT;
#endif
}

/* A compiled expression never reads these steps, and computes its distances itself. */
static void replace_calls(ExprState *state, Oid distance) {
    for (int i = 0; state != NULL && i < state->steps_len; i++) {
        ExprEvalStep *step = &state->steps[i];

        if (calls_strict_function(state, step) && step->d.func.finfo->fn_oid == distance)
            step->d.func.fn_addr = distance_if_known;
    }
}

void use_known_distances(IndexScanState *scan) {
    Oid distance = scan->iss_OrderByKeys->sk_func.fn_oid;

    current_search = 0;
    replace_calls(scan->ss.ps.qual, distance);
    if (scan->ss.ps.ps_ProjInfo != NULL)
        replace_calls(&scan->ss.ps.ps_ProjInfo->pi_state, distance);
}
