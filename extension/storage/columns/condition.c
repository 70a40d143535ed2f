/*
 * condition.c: conditions in one form, whatever the SQL, and their meaning for a single row.
 */
#include "storage/columns/condition.h"

#include "access/nbtree.h"
#include "catalog/pg_type_d.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

Oid comparison_with(const FilterColumn *column, Oid type) {
    const TypeCacheEntry *own = column->type;
    const TypeCacheEntry *other = lookup_type_cache(getBaseType(type), TYPECACHE_BTREE_OPFAMILY);

    if (other->btree_opf != own->btree_opf)
        return InvalidOid;

    /* A time that a zone skips counts as a later one: out of order, or equal to the next date. */
    if (other->btree_opintype == TIMESTAMPTZOID &&
        (own->btree_opintype == TIMESTAMPOID ||
         (own->btree_opintype == DATEOID && column->is_array)))
        return InvalidOid;
    return get_opfamily_proc(own->btree_opf, own->btree_opintype, other->btree_opintype,
                             BTORDER_PROC);
}

static FmgrInfo *comparator(const FilterColumn *column, Oid type) {
    FmgrInfo *compare;
    Oid function;

    if (type == column->type->type_id)
        return &column->type->cmp_proc_finfo;
    function = comparison_with(column, type);
    if (!OidIsValid(function))
        elog(ERROR, "a filter column cannot be compared with type %s", format_type_be(type));
    compare = palloc(sizeof(FmgrInfo));
    fmgr_info(function, compare);
    return compare;
}

static bool take_elements(const FilterColumn *column, Datum array, Oid array_type,
                          ColumnCondition *condition) {
    FilterColumn element;
    bool has_null;

    if (!describe_filter_column(array_type, column->collation, &element) || !element.is_array)
        elog(ERROR, "a filter column cannot be compared with type %s", format_type_be(array_type));
    condition->arguments = distinct_elements(&element, array, &condition->count, &has_null);
    condition->compare = comparator(column, element.type->type_id);
    if (condition->test != TEST_CONTAINS) {
        condition->test = TEST_AMONG;
        return condition->count > 0;
    }
    if (condition->count == 0)
        condition->test = TEST_NOT_NULL;
    return !has_null;
}

bool make_condition(const FilterColumns *columns, int column, ColumnTest test,
                    NullableDatum argument, Oid argument_type, ColumnCondition *condition) {
    const FilterColumn *own = &columns->of[column];
    Datum *scalar;

    *condition = (ColumnCondition){column, test, .collation = own->collation};
    if (test == TEST_NULL || test == TEST_NOT_NULL)
        return true;
    if (argument.isnull)
        return false;
    if (test >= TEST_AMONG)
        return take_elements(own, argument.value, argument_type, condition);

    scalar = palloc(sizeof(Datum));
    *scalar = get_typlen(argument_type) == -1 ? PointerGetDatum(PG_DETOAST_DATUM(argument.value))
                                              : argument.value;
    condition->count = 1;
    condition->arguments = scalar;
    condition->compare = comparator(own, argument_type);
    if (test == TEST_EQUAL || test == TEST_HAS)
        condition->test = TEST_AMONG;
    return true;
}

static bool is_among_arguments(const ColumnCondition *condition, Datum value) {
    for (int low = 0, high = condition->count; low < high;) {
        int middle = low + (high - low) / 2;
        int order = compare_with_argument(condition, value, middle);

        if (order == 0)
            return true;
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return false;
}

static bool cell_passes(const ColumnCondition *condition, const FilterColumn *column, Cell cell) {
    ColumnTest test = condition->test;
    int order;

    if (cell.count == NULL_CELL || test == TEST_NULL || test == TEST_NOT_NULL)
        return (cell.count == NULL_CELL) == (test == TEST_NULL);
    if (test == TEST_AMONG || test == TEST_CONTAINS) {
        int missing = test == TEST_AMONG ? 1 : condition->count;

        for (int i = 0; i < cell.count && missing > 0; i++)
            missing -= is_among_arguments(condition, next_in_cell(column, &cell));
        return missing == 0;
    }
    order = compare_with_argument(condition, next_in_cell(column, &cell), 0);
    if (order == 0)
        return test == TEST_AT_MOST || test == TEST_AT_LEAST;
    return test == TEST_UNEQUAL || (order < 0) == (test <= TEST_AT_MOST);
}

bool values_pass(const ColumnConditions *conditions, Bytes values) {
    const FilterColumns *columns = conditions->columns;

    for (int i = 0; i < conditions->count; i++) {
        int column = conditions->of[i].column;

        if (!cell_passes(&conditions->of[i], &columns->of[column],
                         find_cell(columns, values, column)))
            return false;
    }
    return true;
}
