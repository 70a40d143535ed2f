/*
 * train.h: training a build's tree from its spool.
 */
#ifndef PGSIEVE_SCANN_TRAIN_H
#define PGSIEVE_SCANN_TRAIN_H

#include "core/scann/ground_truth.h"
#include "core/scann/kmeans.h"
#include "scann/parallel_assign.h"

/* Sorting through a file is faster than through more memory than this, which is slow to touch. */
#define MOST_SORT_BYTES ((size_t)64 * 1024 * 1024)

typedef struct Trained {
    Training training;
    GroundTruth *truth; /* with the rows that were held out as its queries */
    double seconds;     /* in Lloyd's algorithm */
} Trained;

Trained train_tree(const SegmentBuild *build, ParallelAssign *assign);

#endif
