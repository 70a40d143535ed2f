/*
 * column_keys.c: one operator for every condition on a filter column.
 *
 * PostgreSQL's own operators are in no operator family of ours. If they were, each query that uses
 * one would load this library and ask it about them, and each type would need its operator class.
 */
#include "am/column_keys.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "am/query.h"

/* As EXPLAIN shows them. */
static const char *const test_names[] = {
    [TEST_LESS] = "<",      [TEST_AT_MOST] = "<=",  [TEST_EQUAL] = "=",
    [TEST_AT_LEAST] = ">=", [TEST_GREATER] = ">",   [TEST_UNEQUAL] = "<>",
    [TEST_NULL] = "null",   [TEST_HAS] = "has",     [TEST_NOT_NULL] = "not null",
    [TEST_AMONG] = "in",    [TEST_OVERLAPS] = "&&", [TEST_CONTAINS] = "@>",
};

Expr *make_column_key(ColumnTest test, Expr *argument) {
    RowExpr *row = makeNode(RowExpr);

    row->args = list_make1(makeConst(TEXTOID, -1, DEFAULT_COLLATION_OID, -1,
                                     CStringGetTextDatum(test_names[test]), false, false));
    row->colnames = list_make1(makeString("test"));
    if (argument != NULL) {
        row->args = lappend(row->args, argument);
        row->colnames = lappend(row->colnames, makeString("argument"));
    }
    row->row_typeid = RECORDOID;
    row->row_format = COERCE_EXPLICIT_CALL;
    row->location = -1;
    return (Expr *)row;
}

static ColumnTest test_named(Datum name) {
    const char *wanted = TextDatumGetCString(name);

    for (ColumnTest test = TEST_LESS; test < lengthof(test_names); test++)
        if (strcmp(wanted, test_names[test]) == 0)
            return test;
    elog(ERROR, "unknown test \"%s\" on a filter column", wanted);
    pg_unreachable();
}

/* The record is the planner's own: match_columns drops the clauses that a user wrote. */
static bool read_key(const FilterColumns *columns, const ScanKeyData *key,
                     ColumnCondition *condition) {
    HeapTupleHeader header = DatumGetHeapTupleHeader(key->sk_argument);
    HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(header), .t_data = header};
    TupleDesc fields =
        lookup_rowtype_tupdesc(HeapTupleHeaderGetTypeId(header), HeapTupleHeaderGetTypMod(header));
    Oid type = TupleDescAttr(fields, fields->natts - 1)->atttypid;
    Datum values[2] = {0};
    bool is_null[2] = {0};

    heap_deform_tuple(&tuple, fields, values, is_null);
    ReleaseTupleDesc(fields);
    return make_condition(columns, key->sk_attno - 2, test_named(values[0]),
                          (NullableDatum){values[1], is_null[1]}, type, condition);
}

bool read_column_keys(IndexScanDesc descriptor, const FilterColumns *columns,
                      const ColumnConditions **conditions) {
    ColumnConditions *found = palloc(sizeof(ColumnConditions));

    *found =
        (ColumnConditions){columns, 0, palloc(descriptor->numberOfKeys * sizeof(ColumnCondition))};
    for (int i = 0; i < descriptor->numberOfKeys; i++) {
        const ScanKeyData *key = &descriptor->keyData[i];

        if (key->sk_strategy != STRATEGY_COLUMN || (key->sk_flags & SK_UNKNOWN))
            continue;
        if ((key->sk_flags & SK_ISNULL) || !read_key(columns, key, &found->of[found->count++]))
            return false;
    }
    *conditions = found->count > 0 ? found : NULL;
    return true;
}

const FilterColumns *check_filter_columns(Relation index) {
    for (int i = 1; i <= filter_column_count(index); i++)
        if (!OidIsValid(get_opfamily_member(index->rd_opfamily[i], ANYELEMENTOID, RECORDOID,
                                            STRATEGY_COLUMN)))
            ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
                    errmsg("column \"%s\" of index \"%s\" has an operator class for searching",
                           NameStr(TupleDescAttr(RelationGetDescr(index), i)->attname),
                           RelationGetRelationName(index)),
                    errdetail("An index searches its first column. The others are filter columns."),
                    errhint("Make an index of its own for that column."));
    return filter_columns_of(index);
}

/* The original clause stays in the plan, and decides. */
PG_FUNCTION_INFO_V1(pgsieve_filtered);
Datum pgsieve_filtered(PG_FUNCTION_ARGS) {
    PG_RETURN_BOOL(true);
}

/* It has no OperatorClass, since it searches nothing. */
PG_FUNCTION_INFO_V1(pgsieve_filter_class);
Datum pgsieve_filter_class(PG_FUNCTION_ARGS) {
    PG_RETURN_POINTER(NULL);
}
