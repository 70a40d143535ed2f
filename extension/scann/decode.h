/*
 * decode.h: turning a tree's codes back into vectors.
 */
#ifndef PGSIEVE_SCANN_DECODE_H
#define PGSIEVE_SCANN_DECODE_H

#include "scann/scann.h"

/* Holds the leaf last asked for, since rows come in the order of their leaves. */
typedef struct LeafDecoder {
    const Segment *segment;
    const Model *model;
    LeafId leaf;
    TreeNode *nodes[LEVELS];
    float *centroid; /* less the origin */
} LeafDecoder;

LeafDecoder leaf_decoder_create(const Segment *segment);
void decode_leaf(LeafDecoder *decoder, LeafId leaf);

/* Less the origin. Decodes the row's leaf too. */
void decode_row(LeafDecoder *decoder, const FineCode *row, float *values);

#endif
