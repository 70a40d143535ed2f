/*
 * estimate.h: what a part's stored rows tell of their distances from a query.
 */
#ifndef PGSIEVE_CORE_SCANN_ESTIMATE_H
#define PGSIEVE_CORE_SCANN_ESTIMATE_H

#include "core/scann/tree_query.h"

typedef enum RowForm {
    ROWS_FINE,
    ROWS_ENTRIES,
    ROWS_FORMAT1
} RowForm;

#define ESTIMATES_AT_ONCE 256

/* Distances are pgvector's, passed through ordered_distance: finite, with an infinity for NaN. */
double ordered_distance(double distance, double nan_key);

/* Where the operator's value for each original must lie. */
typedef struct Ranges {
    uint32_t count;
    uint32_t rows[ESTIMATES_AT_ONCE];
    double lower[ESTIMATES_AT_ONCE];
    double upper[ESTIMATES_AT_ONCE];
} Ranges;

typedef struct Estimator {
    const QueryVector *query;
    uint32_t dimensions;
    RowForm form;
    PartReader reader;
    const TreeQuery *tree; /* for ROWS_FINE, with its groups measured */
    double error_share;    /* below 1, ranges are narrower, and only likely */
    double nan_key;
} Estimator;

/* For runs of up to ESTIMATES_AT_ONCE rows in all. */
void estimate_ranges(const Estimator *estimator, const Run *runs, int run_count, Ranges *ranges);

#endif
