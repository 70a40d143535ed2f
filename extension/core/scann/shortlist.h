/*
 * shortlist.h: the rescored rows of all parts, and the horizon that they set.
 *
 * A search goes in rounds, each for some number of rows. Its horizon is the distance within which
 * so many rescored rows are sure to lie, so that no row beyond it matters yet.
 */
#ifndef PGSIEVE_CORE_SCANN_SHORTLIST_H
#define PGSIEVE_CORE_SCANN_SHORTLIST_H

#include <math.h>

#include "core/common/host.h"
#include "core/common/row_queue.h"

typedef struct Shortlist {
    RowQueue waiting; /* by the lower ends of their ranges */
    RowQueue nearest; /* the `wanted` least upper ends, negated */
    size_t wanted;    /* 0 if the horizon is to stay at the radius */
    double radius;
    double horizon;
} Shortlist;

static inline void shortlist_count(Shortlist *list, double upper) {
    if (list->nearest.count < list->wanted)
        row_queue_push(&list->nearest, (QueuedRow){-upper});
    else if (list->wanted > 0 && upper < -list->nearest.items[0].key)
        row_queue_replace_least(&list->nearest, (QueuedRow){-upper});
    if (list->wanted > 0 && list->nearest.count == list->wanted)
        list->horizon = LESSER(-list->nearest.items[0].key, list->radius);
}

static inline void shortlist_add(Shortlist *list, QueuedRow row) {
    row_queue_push(&list->waiting, row);
    shortlist_count(list, row.upper);
}

/* Sets the horizon afresh, for a new round or after ranges have changed. */
static inline void shortlist_recount(Shortlist *list, size_t wanted) {
    list->wanted = wanted;
    list->nearest.count = 0;
    list->horizon = list->radius;
    for (size_t i = 0; i < list->waiting.count; i++)
        shortlist_count(list, list->waiting.items[i].upper);
}

#endif
