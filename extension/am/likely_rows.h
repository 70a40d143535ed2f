/*
 * likely_rows.h: rows that an unordered scan offers before it searches.
 *
 * Where much of a table shares one key, such as a blank hash, a search for it collects a great
 * many rows before it gives the first, though EXISTS wants only one. A sequential scan would meet
 * one at once. So a few rows are tried first, for the executor to recheck, and the search then
 * leaves them out. They cost a small part of a search, and quick searches get none.
 */
#ifndef PGSIEVE_AM_LIKELY_ROWS_H
#define PGSIEVE_AM_LIKELY_ROWS_H

#include "am/method.h"

#define MOST_LIKELY_ROWS 32

typedef struct LikelyRows {
    int count;
    int successes; /* each earns the list another place */
    int failures;  /* searches in a row that these rows did not spare */
    ItemPointerData tids[MOST_LIKELY_ROWS];
} LikelyRows;

/* Takes a sample, if the method expects the query to match a large share of the rows. */
void likely_rows_sample(LikelyRows *likely, const SearchScope *scope, const SearchQuery *query);

/* The executor stopped at the row in this place of the list. */
void likely_rows_promote(LikelyRows *likely, int place);

/* The executor stopped at this row, which a search found in `search_ns`. */
void likely_rows_add(LikelyRows *likely, ItemPointerData tid, double search_ns);

/* The executor wanted more than the list. */
void likely_rows_fail(LikelyRows *likely);

/* Makes those of the TIDs invalid that are in the list. */
void likely_rows_remove_from(const LikelyRows *likely, ItemPointerData *tids, int count);

#endif
