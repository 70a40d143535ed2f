/*
 * part_search.h: one part's share of a search: adding its nearest rows to the shortlist.
 */
#ifndef PGSIEVE_CORE_SCANN_PART_SEARCH_H
#define PGSIEVE_CORE_SCANN_PART_SEARCH_H

#include "core/scann/estimate.h"
#include "core/scann/shortlist.h"
#include "core/scann/tree_stream.h"

typedef struct VectorPart {
    PartReader reader;
    uint32_t rows;
    RowForm form;
    const Model *model; /* for ROWS_FINE */
} VectorPart;

typedef struct VectorRequest {
    QueryVector query;
    uint32_t dimensions;
    bool ordered;
    double miss_rate; /* 0 for an exact order */

    double radius;            /* NaN distances are within any */
    const RowChoice *choices; /* if set, the only rows of each part to consider */
    bool nan_first;
} VectorRequest;

static inline double nan_key(const VectorRequest *request) {
    return request->nan_first ? -INFINITY : INFINITY;
}

static inline bool may_be_wanted(const VectorRequest *request, double lower, double upper) {
    return lower <= request->radius || upper == INFINITY;
}

/* What the parts of one search share. */
typedef struct SharedSearch {
    VectorRequest request;
    Work *work;
    Shortlist shortlist;
    uint64_t passed; /* rows that have left the shortlist */
    RunList candidates;
} SharedSearch;

typedef struct PartSearch PartSearch;

PartSearch *part_search_start(SharedSearch *shared, const VectorPart *part, uint32_t number);

/* Scores more of the rows that may lie within the horizon; false if there are none. */
bool part_search_advance(PartSearch *search);

#endif
