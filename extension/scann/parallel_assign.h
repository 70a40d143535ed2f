/*
 * parallel_assign.h: assigning and encoding a build's rows, in parallel workers where there are
 * any.
 */
#ifndef PGSIEVE_SCANN_PARALLEL_ASSIGN_H
#define PGSIEVE_SCANN_PARALLEL_ASSIGN_H

#include "storage/format.h"

#include "core/scann/encode.h"

typedef struct ParallelAssign ParallelAssign;

ParallelAssign *parallel_assign_start(const SegmentBuild *build, const DraftPlan *plan);

/* Lasts until parallel_assign_end. */
Draft shared_draft(const ParallelAssign *assign);

/* Some of the build's rows, in their order, and what became of each. */
typedef struct AssignedRows {
    uint32 count;
    const Entry *entries;
    const uint32 *numbers; /* their places in the spool */
    const ItemPointerData *tids;
    const void *results;
} AssignedRows;

typedef struct Pass {
    bool encodes; /* the results are CodedRows, or else those of find_groups */
    bool (*selects)(void *context, uint32 number, const Entry *row); /* NULL for all rows */
    void (*visit)(void *context, const AssignedRows *rows);
    void *context;
} Pass;

/* Workers go on with the next rows while `visit` runs. */
void run_pass(ParallelAssign *assign, const Pass *pass);

/* Reports the passes' work at DEBUG1, together with the training's. */
void parallel_assign_end(ParallelAssign *assign, const Assigner *training, double training_seconds);

#endif
