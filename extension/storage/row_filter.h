/*
 * row_filter.h: the rows of one part that pass a query's conditions on the index's filter columns.
 *
 * Every answer is exact, except that rows with a tombstone may be in it. Each is worked out when it
 * is first asked for, and lasts until the next query. All of them may read pages, so none may be
 * asked for inside an ItemVisitor.
 */
#ifndef PGSIEVE_STORAGE_ROW_FILTER_H
#define PGSIEVE_STORAGE_ROW_FILTER_H

#include "storage/columns/condition.h"
#include "storage/columns/layout.h"
#include "storage/view.h"

typedef struct RowFilter RowFilter;

/* For at least one condition. All that it works out goes in the current memory context. */
RowFilter *row_filter_create(const ColumnConditions *conditions, const Part *part);

/* A cheap upper bound on the rows that pass. It is exact for one condition on a scalar column. */
uint32 row_filter_most_rows(RowFilter *filter);

/* The rows that pass, ascending. The cost is in proportion to row_filter_most_rows. */
const uint32 *row_filter_list(RowFilter *filter, uint32 *count);

/*
 * For a format with `widest_listed`: shows `visit` the rows of one condition with their entries, in
 * no order and a batch at a time. Unless `rest` is NULL, a row must pass that too, so the visitor
 * tests those that it wants. The time leaves that out, and is infinite if this cannot be done.
 */
typedef void (*ListedEntryVisitor)(void *context, const uint32 *rows, uint32 count,
                                   const uint64 *entries, RowFilter *rest);
void row_filter_visit_entries(RowFilter *filter, uint32 entry_bytes, ListedEntryVisitor visit,
                              void *context);
double row_filter_entries_ns(RowFilter *filter);

/* The shortest ascending runs of one column's sketches that have all the rows that pass, if any. */
const ItemRun *row_filter_sketches(RowFilter *filter, int *column, int *count);

/* How many of an ascending list's rows are below `row`. */
static inline uint32 rows_before(const uint32 *rows, uint32 count, uint32 row) {
    const uint32 *place = rows;

    for (uint32 left = count; left > 1; left -= left / 2)
        place += place[left / 2] < row ? left / 2 : 0;
    return (uint32)(place - rows) + (count > 0 && *place < row);
}

/* Bit `row % 64` of word `row / 64` for each row of the part, then zeroes and eight more words. */
const uint64 *row_filter_bitmap(RowFilter *filter);

static inline bool bitmap_has(const uint64 *bitmap, uint32 row) {
    return bitmap[row / 64] >> row % 64 & 1;
}

/*
 * Tests rows that come in any order. A few cost a lookup each, and once those have added up to the
 * cost of the bitmap, that is made and used.
 */
void row_filter_test(RowFilter *filter, const uint32 *rows, int count, bool *passes);

#endif
