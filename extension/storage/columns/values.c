/*
 * values.c: which types can be filter columns, and packing a row's values.
 */
#include "storage/columns/values.h"

#include "access/tupmacs.h"
#include "catalog/pg_type.h"
#include "lib/qunique.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

/* Types such as jsonb have a B-tree order too, but not one that their users' conditions go by. */
static bool is_plain_scalar(Oid type) {
    static const char categories[] = {TYPCATEGORY_BOOLEAN, TYPCATEGORY_DATETIME, TYPCATEGORY_ENUM,
                                      TYPCATEGORY_NETWORK, TYPCATEGORY_NUMERIC,  TYPCATEGORY_STRING,
                                      TYPCATEGORY_TIMESPAN};
    char category;
    bool is_preferred;

    get_type_category_preferred(type, &category, &is_preferred);
    return memchr(categories, category, sizeof(categories)) != NULL || type == UUIDOID ||
           type == BYTEAOID;
}

bool describe_filter_column(Oid type, Oid collation, FilterColumn *column) {
    Oid base = getBaseType(type);
    Oid element = get_element_type(base);
    Oid scalar = OidIsValid(element) ? getBaseType(element) : base;
    int needed = TYPECACHE_BTREE_OPFAMILY | TYPECACHE_LT_OPR | TYPECACHE_CMP_PROC_FINFO;

    *column = (FilterColumn){lookup_type_cache(scalar, needed), collation, OidIsValid(element)};
    return is_plain_scalar(scalar) && OidIsValid(column->type->lt_opr) &&
           OidIsValid(column->type->cmp_proc_finfo.fn_oid);
}

FilterColumns *filter_columns_of(Relation index) {
    int count = filter_column_count(index);
    FilterColumns *columns = palloc(offsetof(FilterColumns, of) + count * sizeof(FilterColumn));

    columns->index = index;
    columns->count = count;
    for (int i = 0; i < count; i++) {
        Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(index), i + 1);

        if (!describe_filter_column(attribute->atttypid, index->rd_indcollation[i + 1],
                                    &columns->of[i]))
            ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
                    errmsg("type %s cannot be a filter column of index \"%s\"",
                           format_type_be(attribute->atttypid), RelationGetRelationName(index)),
                    errdetail("A filter column holds numbers, text, uuid, bytea, booleans, dates, "
                              "times, intervals, addresses or enums, or arrays of one of these."),
                    errhint("Index an expression of such a type, as in (meta ->> 'lang')."));
    }
    return columns;
}

static int compare_elements(const void *a, const void *b, void *column) {
    CHECK_FOR_INTERRUPTS();
    return compare_values(column, *(const Datum *)a, *(const Datum *)b);
}

Datum *distinct_elements(const FilterColumn *element, Datum array, int *count, bool *has_null) {
    ArrayType *detoasted = DatumGetArrayTypeP(array);
    const TypeCacheEntry *type = element->type;
    Datum *values;
    bool *is_null;
    int length, kept = 0;

    deconstruct_array(detoasted, ARR_ELEMTYPE(detoasted), type->typlen, type->typbyval,
                      type->typalign, &values, &is_null, &length);
    for (int i = 0; i < length; i++)
        if (!is_null[i])
            values[kept++] = values[i];
    qsort_arg(values, kept, sizeof(Datum), compare_elements, (void *)element);
    *count = (int)qunique_arg(values, kept, sizeof(Datum), compare_elements, (void *)element);
    *has_null = kept < length;
    return values;
}

Bytes value_image(const FilterColumn *column, Datum value, Datum *room) {
    int length = column->type->typlen;
    const char *whole;

    if (column->type->typbyval) {
        store_att_byval(room, value, length);
        return (Bytes){(const char *)room, length};
    }
    if (length > 0)
        return (Bytes){DatumGetPointer(value), length};
    whole = (const char *)PG_DETOAST_DATUM(value);
    return (Bytes){whole, VARSIZE(whole)};
}

Datum image_value(const FilterColumn *column, const char *image) {
    return fetch_att(image, column->type->typbyval, column->type->typlen);
}

static void pad_to(StringInfo row, size_t size) {
    while ((size_t)row->len < size)
        appendStringInfoCharMacro(row, '\0');
}

int begin_cell(StringInfo row) {
    int place = INTALIGN(row->len);

    pad_to(row, place + sizeof(int32));
    return place;
}

void add_to_cell(StringInfo row, int place, const FilterColumn *column, Bytes image) {
    pad_to(row, att_align_nominal(row->len, column->type->typalign));
    appendBinaryStringInfo(row, image.data, (int)image.size);
    ++*(int32 *)(row->data + place);
}

void make_cell_null(StringInfo row, int place) {
    *(int32 *)(row->data + place) = NULL_CELL;
}

Bytes pack_values(const FilterColumns *columns, const Datum *values, const bool *is_null) {
    StringInfoData row;

    initStringInfo(&row);
    for (int i = 0; i < columns->count; i++) {
        const FilterColumn *column = &columns->of[i];
        const Datum *scalars = &values[i];
        int place = begin_cell(&row), count = 1;
        Datum room;

        if (is_null[i]) {
            make_cell_null(&row, place);
            continue;
        }
        if (column->is_array)
            scalars = distinct_elements(column, values[i], &count, &(bool){false});
        for (int j = 0; j < count; j++)
            add_to_cell(&row, place, column, value_image(column, scalars[j], &room));
    }
    return (Bytes){row.data, row.len};
}

static const char *aligned_for(const FilterColumn *column, const char *position) {
    return position +
           (att_align_nominal((uintptr_t)position, column->type->typalign) - (uintptr_t)position);
}

static Cell cell_at(const char *position) {
    const char *start = position + (INTALIGN(position) - (uintptr_t)position);

    return (Cell){*(const int32 *)start, start + sizeof(int32)};
}

Datum next_in_cell(const FilterColumn *column, Cell *cell) {
    const char *image = aligned_for(column, cell->next);

    cell->next = image + (column->type->typlen > 0 ? column->type->typlen : VARSIZE(image));
    return image_value(column, image);
}

Cell find_cell(const FilterColumns *columns, Bytes row, int column) {
    Cell cell = cell_at(row.data);

    for (int skipped = 0; skipped < column; skipped++) {
        for (int i = 0; i < cell.count; i++)
            next_in_cell(&columns->of[skipped], &cell);
        cell = cell_at(cell.next);
    }
    return cell;
}

static bool has_next_value(const FilterColumn *column, const Cell *cell, const char *end) {
    const char *image = aligned_for(column, cell->next);

    if (column->type->typlen > 0)
        return end - image >= column->type->typlen;
    return end - image >= VARHDRSZ && VARATT_IS_4B_U(image) && VARSIZE(image) >= VARHDRSZ &&
           end - image >= (ptrdiff_t)VARSIZE(image);
}

bool is_well_formed(const FilterColumns *columns, Bytes row) {
    const char *end = row.data + row.size;
    Cell cell = {0, row.data};

    for (const FilterColumn *column = columns->of; column < columns->of + columns->count;
         column++) {
        if (INTALIGN(cell.next - row.data) + sizeof(int32) > row.size)
            return false;
        cell = cell_at(cell.next);
        if (cell.count != NULL_CELL && (column->is_array ? cell.count < 0 : cell.count != 1))
            return false;
        for (int i = 0; i < cell.count; i++) {
            if (!has_next_value(column, &cell, end))
                return false;
            next_in_cell(column, &cell);
        }
    }
    return cell.next == end;
}

bool have_equal_values(const FilterColumns *columns, Bytes a, Bytes b) {
    for (int i = 0; i < columns->count; i++) {
        const FilterColumn *column = &columns->of[i];
        Cell left = find_cell(columns, a, i), right = find_cell(columns, b, i);

        if (left.count != right.count)
            return false;
        for (int j = 0; j < left.count; j++)
            if (compare_values(column, next_in_cell(column, &left), next_in_cell(column, &right)))
                return false;
    }
    return true;
}
