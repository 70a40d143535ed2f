/*
 * ground_truth.h: true neighbours of some held-out rows, collected while a segment is encoded.
 *
 * To be cheap, they come from two random subsamples of the rows. The j-th nearest among one row in
 * n stands for about rank j * n. The sparse one also reaches past any crowd of near duplicates.
 */
#ifndef PGSIEVE_CORE_SCANN_GROUND_TRUTH_H
#define PGSIEVE_CORE_SCANN_GROUND_TRUTH_H

#include "core/scann/encode.h"

#define NEIGHBOURS 20

typedef struct Neighbour {
    float score;
    LeafId leaves[2];
} Neighbour;

typedef struct GroundTruth GroundTruth;

GroundTruth *ground_truth_create(const Draft *draft);

/* Adds a held-out row as a query, if it is fit to be one. All come before ground_truth_observe. */
void ground_truth_add_query(GroundTruth *truth, uint32_t number, const Entry *row);

/* Show it every row once, in order. It notes the queries' own residuals in the model. */
void ground_truth_observe(GroundTruth *truth, uint32_t number, const Entry *row,
                          const CodedRow *coded);

/* Returns the number of queries. The functions below may be called after this one. */
uint32_t ground_truth_finish(GroundTruth *truth);

/* Less the origin, and of the typical norm for an inner product. */
const float *ground_truth_query(const GroundTruth *truth, uint32_t query);

/* Lists up to NEIGHBOURS other rows, nearest first. */
uint32_t ground_truth_neighbours(const GroundTruth *truth, uint32_t query, Subsample subsample,
                                 const Neighbour **list);

/* The subsample has one row in so many. */
uint32_t subsample_spacing(const Model *model, Subsample subsample);

#endif
