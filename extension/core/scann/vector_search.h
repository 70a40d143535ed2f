/*
 * vector_search.h: the rows of several parts as one stream, nearest first or within a radius.
 */
#ifndef PGSIEVE_CORE_SCANN_VECTOR_SEARCH_H
#define PGSIEVE_CORE_SCANN_VECTOR_SEARCH_H

#include "core/scann/part_search.h"

typedef struct VectorSource {
    uint32_t part_count;
    const VectorPart *parts;
    Work *work;

    /* Says that the table's rows will soon be read. */
    void (*expect_rows)(void *context, const QueuedRow *rows, int count);

    /* The operator's value for the original row; false if the row is gone, or fails a filter. */
    bool (*true_distance)(void *context, uint32_t part, uint32_t row, double *distance);
    void *context;
} VectorSource;

typedef struct VectorSearch VectorSearch;

VectorSearch *vector_search_start(const VectorSource *source, const VectorRequest *request);

typedef enum Outcome {
    OUTCOME_ROW,
    OUTCOME_DROPPED, /* the table was read for a row that is not wanted */
    OUTCOME_PAUSE,   /* an `optional` row would take a new round */
    OUTCOME_END
} Outcome;

Outcome vector_search_next(VectorSearch *search, bool optional, QueuedRow *found);

#endif
