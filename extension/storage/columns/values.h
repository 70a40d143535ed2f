/*
 * values.h: an index's filter columns, and one row's values in them.
 *
 * A row's values are a cell for each column: a 32-bit count, then so many values, each aligned as
 * its type demands. A scalar has one value, and an array its distinct elements, ascending.
 */
#ifndef PGSIEVE_STORAGE_COLUMNS_VALUES_H
#define PGSIEVE_STORAGE_COLUMNS_VALUES_H

#include "postgres.h"

#include "lib/stringinfo.h"
#include "utils/rel.h"
#include "utils/typcache.h"
#include "varatt.h"

typedef struct FilterColumn {
    TypeCacheEntry *type; /* of its values, which for an array are the elements */
    Oid collation;
    bool is_array;
} FilterColumn;

/* They are numbered from 0, which is the index's second column. */
typedef struct FilterColumns {
    Relation index;
    int count;
    FilterColumn of[FLEXIBLE_ARRAY_MEMBER];
} FilterColumns;

static inline int filter_column_count(Relation index) {
    return IndexRelationGetNumberOfKeyAttributes(index) - 1;
}

/* Raises an error if a type cannot be a filter column. */
FilterColumns *filter_columns_of(Relation index);

/* False if the type cannot be a filter column. */
bool describe_filter_column(Oid type, Oid collation, FilterColumn *column);

static inline int compare_values(const FilterColumn *column, Datum a, Datum b) {
    return DatumGetInt32(FunctionCall2Coll(&column->type->cmp_proc_finfo, column->collation, a, b));
}

/* An array's distinct elements, ascending in the order of `element`, and without its NULLs. */
Datum *distinct_elements(const FilterColumn *element, Datum array, int *count, bool *has_null);

/* Bytes that start on an 8-byte boundary: a row's cells, or the image of one value. */
typedef struct Bytes {
    const char *data;
    uint32 size;
} Bytes;

/* A value as it is stored. That of a type passed by value is put in `room`. */
Bytes value_image(const FilterColumn *column, Datum value, Datum *room);
Datum image_value(const FilterColumn *column, const char *image);

/* The count of a cell whose column is NULL. */
#define NULL_CELL (-1)

/* Writing a row: each cell begins empty, at the place returned, and then gets its values. */
int begin_cell(StringInfo row);
void add_to_cell(StringInfo row, int place, const FilterColumn *column, Bytes image);
void make_cell_null(StringInfo row, int place);

/* From the filter columns' datums, which may be toasted. */
Bytes pack_values(const FilterColumns *columns, const Datum *values, const bool *is_null);

typedef struct Cell {
    int32 count;
    const char *next;
} Cell;

Cell find_cell(const FilterColumns *columns, Bytes row, int column);
Datum next_in_cell(const FilterColumn *column, Cell *cell);

/* Whether find_cell and next_in_cell would stay within the row. */
bool is_well_formed(const FilterColumns *columns, Bytes row);

/* By the types' equality, since a dictionary keeps one of several equal spellings. */
bool have_equal_values(const FilterColumns *columns, Bytes a, Bytes b);

#endif
