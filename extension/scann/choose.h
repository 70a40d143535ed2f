/*
 * choose.h: which rows of each part a filtered search considers, and by which route.
 */
#ifndef PGSIEVE_SCANN_CHOOSE_H
#define PGSIEVE_SCANN_CHOOSE_H

#include "scann/scann.h"

/* For a query with listed rows, conditions on filter columns, or both. */
const RowChoice *choose_rows(const SearchScope *scope, const SearchQuery *query,
                             bool is_approximate);

/* Beyond so many chosen rows, finding the nearest by the tree is faster than rescoring them all. */
static inline double most_listed_rows(uint32 part_rows) {
    return 8 * sqrt(part_rows);
}

#endif
