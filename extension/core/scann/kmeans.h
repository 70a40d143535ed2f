/*
 * kmeans.h: training the groups of a draft, and then the leaves of each group.
 *
 * The rows given are in random order, and there is at least one.
 */
#ifndef PGSIEVE_CORE_SCANN_KMEANS_H
#define PGSIEVE_CORE_SCANN_KMEANS_H

#include "core/scann/draft.h"

typedef struct Training {
    Draft draft;
    Assigner assigner;
    uint64_t seed;

    /* Sums over the rows that trained leaves: squared distances to the origin, and to their leaf.
     */
    double variance;
    double unexplained;
} Training;

void train_groups(Training *training, const Entry *rows, uint32_t count);

/* For each trained group in turn. With no rows it gets one leaf, at its own centroid. */
void train_leaves(Training *training, uint32_t group, uint32_t leaves, const Entry *rows,
                  uint32_t count);

/* Adds the untrained groups, and decides how rows are coded. */
void finish_training(Training *training);

#endif
