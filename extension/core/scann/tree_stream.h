/*
 * tree_stream.h: one segment's candidates, most promising first.
 */
#ifndef PGSIEVE_CORE_SCANN_TREE_STREAM_H
#define PGSIEVE_CORE_SCANN_TREE_STREAM_H

#include "core/common/work.h"
#include "core/scann/tree_query.h"

/* What a search still wants to see. */
typedef struct Horizon {
    double distance;
    uint64_t rows; /* that it wants in all, counting those that it is done with */
} Horizon;

typedef struct TreeStream TreeStream;

typedef struct StreamRequest {
    double miss_rate;    /* at 0, no row ever comes late */
    double radius;       /* rows beyond it may be left out */
    double chosen_share; /* of the rows, by the query's bitmap */
    const RowChoice *choice;
    bool nan_first;
} StreamRequest;

TreeStream *tree_stream_create(TreeQuery *query, StreamRequest request, Work *work);

/*
 * Fills `candidates` with more rows that may lie within the horizon, or with none if there is no
 * reason to look for any. No row comes twice.
 */
void tree_stream_next(TreeStream *stream, Horizon horizon, RunList *candidates);

/* Tells an approximate stream how far each of those rows lies at most, in their order. */
void tree_stream_report(TreeStream *stream, const double *distances, uint32_t count);

#endif
