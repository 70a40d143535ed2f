/*
 * maintenance.h: the right to change an index's segments.
 */
#ifndef PGSIEVE_STORAGE_MAINTENANCE_H
#define PGSIEVE_STORAGE_MAINTENANCE_H

#include "storage/attempt.h"
#include "storage/view.h"

/* A holder of the tail lock and, unless it is beside another, of the maintenance lock. */
typedef struct Maintenance {
    Relation index;
    Relation heap;
    const SegmentFormat *format;
    MemoryContext outer;
    MemoryContext scratch; /* current until maintenance_end */

    bool is_beside;
    uint32 fence; /* so many of the oldest segments belong to the maintenance lock's holder */

    bool may_read_table; /* in a merge: not in an insert, which must stay short */
    bool is_vacuum;
    BufferAccessStrategy ring; /* vacuum's, if it has one */
    BlockNumber blocks_before; /* the file's length when vacuum began */

    bool may_give_up; /* a seal or merge is an attempt, and its failure no error */
    Pacer pacer;      /* of those attempts */
    bool gave_up;
    uint64 most_bytes;  /* of a merge: half of the last that failed */
    uint32 value_bytes; /* of a recent row's filter columns, if an insert has measured that */
} Maintenance;

/* Without `wait`, may settle for the tail lock alone, and returns false if that is taken too. */
bool maintenance_begin(Maintenance *job, Relation index, Relation heap, const SegmentFormat *format,
                       bool wait);
void maintenance_end(Maintenance *job);

/* Whether another backend has the maintenance lock at this moment. */
bool maintenance_is_running(Relation index);

/*
 * Lets go of the tail lock for long work on the view's segments, which keep their places meanwhile.
 * Inserts may seal, and merge what they have sealed. A job beside another keeps the lock.
 */
void maintenance_admit_inserts(Maintenance *job, const View *view);
void maintenance_exclude_inserts(Maintenance *job);

/* Frees the retired blocks that no view needs, and finds the blocks that this job may take. */
FreeSpace *maintenance_space(const Maintenance *job);

/* Frees the scratch memory, earlier views included, and looks at the index afresh. */
View *maintenance_view(Maintenance *job);

#endif
