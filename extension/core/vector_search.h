/*
 * vector_search.h: the rows of several parts as one stream, nearest first or within a radius.
 */
#ifndef PGSIEVE_CORE_VECTOR_SEARCH_H
#define PGSIEVE_CORE_VECTOR_SEARCH_H

#include "core/key_heap.h"
#include "core/leaf_stream.h"

typedef struct VectorPart {
    const void *handle; /* for the callbacks */
    uint32_t rows;
    const LeafModel *model; /* NULL if it has no leaves */
} VectorPart;

typedef void (*RowsVisitor)(void *context, int unused, uint32_t first, uint32_t count,
                            const void *copies);

typedef struct VectorSource {
    uint32_t part_count;
    const VectorPart *parts;
    Work *work;
    LineReader lines;

    /* Shows `visit` all of a part's 8-bit copies, in pieces of any size. */
    void (*visit_rows)(const void *part, RowsVisitor visit, void *context);
    void (*gather_rows)(const void *part, const uint32_t *rows, uint32_t count, void *copies);

    /* The operator's value for the original row; false if the row is gone. */
    bool (*true_distance)(void *context, const void *part, uint32_t row, double *distance);
    void *context;
} VectorSource;

typedef struct VectorRequest {
    QueryVector query;
    bool ordered;
    double miss_rate; /* 0 for an exact order */

    /* Every row within it comes back, even from an approximate search, and so do NaN distances. */
    double radius;
    const RowList *listed; /* if set, the only rows of each part to consider */
} VectorRequest;

typedef struct VectorSearch VectorSearch;

VectorSearch *vector_search_start(const VectorSource *source, const VectorRequest *request);

/*
 * False once every row has come back. An `optional` row is also refused where an approximate search
 * would have to start again as an exact one to find it.
 */
bool vector_search_next(VectorSearch *search, bool optional, HeapItem *found);

/* The certain range of a row that was found. The one that came with it may be only likely. */
DistanceRange vector_search_bounds(VectorSearch *search, HeapItem found);

#endif
