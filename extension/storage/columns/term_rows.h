/*
 * term_rows.h: the rows of one term, as a bitmap or by testing some, and what either way costs.
 */
#ifndef PGSIEVE_STORAGE_COLUMNS_TERM_ROWS_H
#define PGSIEVE_STORAGE_COLUMNS_TERM_ROWS_H

#include "storage/columns/terms.h"

/* Modelled costs in nanoseconds. Nothing is timed, so every CPU makes the same choices. */
#define BITMAP_WORD_NS 0.5 /* a pass over a word of a bitmap */
#define LISTED_ROW_NS 1.5  /* setting the bit of a listed row */

/* Zeroed, with a cache line to spare. */
uint64 *new_bitmap(uint32 rows);

uint64 *term_bitmap(const Term *term);
double term_bitmap_ns(const Term *term);

/* Clears `passes` for the rows that fail. */
void term_test(const Term *term, const uint32 *rows, uint32 count, bool *passes);
double term_test_ns(const Term *term, uint32 count, bool ascending);

#endif
