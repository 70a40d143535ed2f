/*
 * query.c: reading scan keys, whose arguments may be NULL or toasted.
 */
#include "am/query.h"

#include <math.h>

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "storage/subtransaction.h"

static Argument make_argument(Datum value, Oid type, bool is_varlena) {
    return (Argument){is_varlena ? PointerGetDatum(PG_DETOAST_DATUM(value)) : value, type};
}

static Argument key_argument(const ScanKeyData *key) {
    bool is_varlena = (key->sk_flags & SK_SEARCHARRAY) || get_typlen(key->sk_subtype) == -1;

    return make_argument(key->sk_argument, key->sk_subtype, is_varlena);
}

bool unpack_ball(Datum record, Argument *center, double *radius) {
    HeapTupleHeader header = DatumGetHeapTupleHeader(record);
    HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(header), .t_data = header};
    TupleDesc fields =
        lookup_rowtype_tupdesc(HeapTupleHeaderGetTypeId(header), HeapTupleHeaderGetTypMod(header));
    Datum values[2];
    bool is_null[2];

    if (fields->natts != 2 || TupleDescAttr(fields, 1)->atttypid != FLOAT8OID)
        ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
                errmsg("a ball must be a row of a center and a double precision radius"),
                errhint("Compare the distance with the radius instead; the index serves that."));
    heap_deform_tuple(&tuple, fields, values, is_null);
    if (!is_null[0] && !is_null[1]) {
        Form_pg_attribute field = TupleDescAttr(fields, 0);

        *center = make_argument(values[0], field->atttypid, field->attlen == -1);

        /* To PostgreSQL, NaN is greater than every number. */
        *radius = isnan(DatumGetFloat8(values[1])) ? INFINITY : DatumGetFloat8(values[1]);
    }
    ReleaseTupleDesc(fields);
    return !is_null[0] && !is_null[1];
}

typedef struct WidthCall {
    const OperatorClass *operator_class;
    const SearchQuery *query;
    int width;
} WidthCall;

static void find_width(void *argument) {
    WidthCall *call = argument;

    call->width = call->operator_class->query_width(call->operator_class, call->query);
}

/* A numeric may not fit the key's type. The operator will say so, if a row gets that far. */
static int width_of(const OperatorClass *operator_class, const SearchQuery *query) {
    WidthCall call = {operator_class, query};
    const Argument *first = query->ordered ? &query->order_by : &query->conditions[0].argument;

    if (first->type != NUMERICOID || !can_catch_errors())
        find_width(&call);
    else if (raises_error(find_width, &call))
        return ANY_WIDTH;
    return call.width;
}

int read_query(IndexScanDesc descriptor, const OperatorClass *operator_class, SearchQuery *query) {
    bool unknown = false;

    *query = (SearchQuery){.key_type = descriptor->indexRelation->rd_opcintype[0],
                           .conditions = palloc(descriptor->numberOfKeys * sizeof(Condition))};

    if (descriptor->numberOfOrderBys > 0 && !(descriptor->orderByData->sk_flags & SK_ISNULL)) {
        query->ordered = true;
        query->nan_first = has_order_flag(descriptor, ORDER_NAN_FIRST);
        query->order_by = key_argument(descriptor->orderByData);
    }
    for (int i = 0; i < descriptor->numberOfKeys; i++) {
        const ScanKeyData *key = &descriptor->keyData[i];
        Condition condition = {.strategy = key->sk_strategy,
                               .is_array = (key->sk_flags & SK_SEARCHARRAY) != 0};

        if (key->sk_strategy == STRATEGY_COLUMN)
            continue;
        if (key->sk_strategy == STRATEGY_RELAXED) {
            query->relaxed = query->ordered;
            continue;
        }
        if ((key->sk_flags & (SK_ISNULL | SK_UNKNOWN)) == SK_ISNULL)
            return NO_MATCH;
        if (key->sk_flags & SK_UNKNOWN)
            unknown = true;
        else if (key->sk_strategy != STRATEGY_BALL)
            condition.argument = key_argument(key);
        else if (!unpack_ball(key->sk_argument, &condition.argument, &condition.radius))
            return NO_MATCH;
        query->conditions[query->condition_count++] = condition;
    }
    if (unknown || (!query->ordered && query->condition_count == 0))
        return ANY_WIDTH;
    return width_of(operator_class, query);
}
