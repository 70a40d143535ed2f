/*
 * write.h: writing the arrays of one filter column.
 */
#ifndef PGSIEVE_STORAGE_COLUMNS_WRITE_H
#define PGSIEVE_STORAGE_COLUMNS_WRITE_H

#include "storage/columns/layout.h"
#include "storage/format.h"

typedef struct ColumnWriter ColumnWriter;

typedef struct ListedRow {
    uint32 number;
    struct {
        int32 length_word;
        char bytes[MAX_LISTED_ENTRY_BYTES];
    } entry; /* a bytea */
} ListedRow;

ColumnWriter *column_writer_begin(const FilterColumn *column, uint32 rows, uint32 entry_bytes,
                                  size_t sort_bytes);

/* In any order. A row of a column of arrays is added once for each element, or once as NULL. */
void column_writer_add(ColumnWriter *writer, const ListedRow *row, NullableDatum value);

/*
 * Fills a zeroed root, with `memory_bytes` beyond the sort's. `positions`, if set, gets each row's
 * position in the lists, by row.
 */
void column_writer_end(ColumnWriter *writer, SegmentWriter *segment, size_t memory_bytes,
                       ColumnRoot *root, Permutation *positions);

#endif
