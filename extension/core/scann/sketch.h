/*
 * sketch.h: a row's sign code from the origin, which can be scored without measuring any leaf.
 */
#ifndef PGSIEVE_CORE_SCANN_SKETCH_H
#define PGSIEVE_CORE_SCANN_SKETCH_H

#include "core/scann/draft.h"

typedef struct Sketcher {
    Draft tree; /* only its model and its nodes */
    LeafId leaf;
    float *centroid; /* of that leaf */
    float *values;
} Sketcher;

/* Copies the nodes, so that the draft may go. It will widen the bounds in `model`. */
Sketcher sketcher_create(const Draft *draft, Model *model);

/* For each row in turn. Those without a sign code in the tree come last, and get a blank one. */
void sketch_row(Sketcher *sketcher, uint32_t row, const FineCode *fine, SignCode *sketch);

#endif
