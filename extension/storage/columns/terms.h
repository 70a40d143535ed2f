/*
 * terms.h: conditions as they apply to one segment: which ordinals of which column a row must have.
 */
#ifndef PGSIEVE_STORAGE_COLUMNS_TERMS_H
#define PGSIEVE_STORAGE_COLUMNS_TERMS_H

#include "storage/columns/condition.h"
#include "storage/columns/layout.h"

/* The ordinals from `first` to before `end`. In a column of arrays it is always a single one. */
typedef struct OrdinalRange {
    uint32 first;
    uint32 end;
    Extent lists;
} OrdinalRange;

/* The rows that have an ordinal in one of the ranges, or if `is_negated`, all the others. */
typedef struct Term {
    StoredColumn stored;
    int count;
    OrdinalRange *ranges; /* ascending, and none is empty */
    bool is_negated;
    uint64 listed; /* the length of the ranges' lists */
} Term;

static inline uint32 term_most_rows(const Term *term) {
    uint32 rows = term->stored.segment->info.rows;
    uint32 listed = (uint32)Min(term->listed, rows);

    return term->is_negated ? rows - listed : listed;
}

/* A row must pass them all. Those that fewest rows pass come first. */
List *find_terms(const ColumnConditions *conditions, const Segment *segment);

#endif
