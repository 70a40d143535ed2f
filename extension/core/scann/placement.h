/*
 * placement.h: where each row and each sign code goes, in the order of the leaves.
 */
#ifndef PGSIEVE_CORE_SCANN_PLACEMENT_H
#define PGSIEVE_CORE_SCANN_PLACEMENT_H

#include "core/scann/encode.h"

/* Counts a row into its leaves, and widens their bounds. */
void count_row(const Draft *draft, const CodedRow *row);

/* A leaf's next row, and its next primary and spilled slot among all that are filled. */
typedef struct NextPlaces {
    uint32_t row;
    uint32_t slots[2];
} NextPlaces;

typedef struct Placement {
    uint64_t blocks;
    uint32_t slots;
    NextPlaces *next; /* by leaf, and then for the undefined rows */
} Placement;

/* Completes the nodes, once every row is counted. */
Placement plan_places(const Draft *draft);

/* Returns the row's number, and gives its sign codes that number and their `slots`. */
uint32_t place_row(Placement *placement, const Model *model, CodedRow *row, uint32_t *slots);

#endif
