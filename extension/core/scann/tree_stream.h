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

typedef struct RunList {
    uint32_t count;
    uint32_t room;
    Run *runs;
} RunList;

/* Joins the run to the last if they meet. */
static inline void run_list_add(RunList *list, Run run) {
    if (list->count > 0) {
        Run *last = &list->runs[list->count - 1];

        if (last->first + last->count == run.first) {
            last->count += run.count;
            return;
        }
    }
    if (list->count == list->room) {
        list->room = GREATER(2 * list->room, 128);
        list->runs = host_resize(list->runs, list->room * sizeof(Run));
    }
    list->runs[list->count++] = run;
}

typedef struct TreeStream TreeStream;

/* With a `miss_rate` of 0, no row ever comes late. Rows beyond `radius` may be left out. */
TreeStream *tree_stream_create(TreeQuery *query, double miss_rate, double radius, Work *work);

/*
 * Fills `candidates` with more rows that may lie within the horizon, or with none if there is no
 * reason to look for any. No row comes twice.
 */
void tree_stream_next(TreeStream *stream, Horizon horizon, RunList *candidates);

/* Tells an approximate stream how far each of those rows lies at most, in their order. */
void tree_stream_report(TreeStream *stream, const double *distances, uint32_t count);

#endif
