/*
 * row_filter.h: the rows of one part that pass a query's conditions on the index's filter columns.
 *
 * Every answer is exact, except that rows with a tombstone may be in it. Each is worked out when it
 * is first asked for, and lasts until the next query. All of them may read pages, so none may be
 * asked for inside an ItemVisitor.
 */
#ifndef PGSIEVE_STORAGE_ROW_FILTER_H
#define PGSIEVE_STORAGE_ROW_FILTER_H

#include "postgres.h"

typedef struct RowFilter RowFilter;

/* A cheap upper bound on the rows that pass. It is exact for one condition on a scalar column. */
uint32 row_filter_most_rows(RowFilter *filter);

/* The rows that pass, ascending. The cost is in proportion to row_filter_most_rows. */
const uint32 *row_filter_list(RowFilter *filter, uint32 *count);

/* Bit `row % 64` of word `row / 64` for each row of the part, then zeroes and a further word. */
const uint64 *row_filter_bitmap(RowFilter *filter);

/*
 * Tests rows that come in any order. A few cost a lookup each, and once those have added up to the
 * cost of the bitmap, that is made and used.
 */
void row_filter_test(RowFilter *filter, const uint32 *rows, int count, bool *passes);

#endif
