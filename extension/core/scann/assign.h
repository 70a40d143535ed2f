/*
 * assign.h: finding the centroids of least loss for a row, with or without bound pruning.
 *
 * All vectors here are less the origin.
 */
#ifndef PGSIEVE_CORE_SCANN_ASSIGN_H
#define PGSIEVE_CORE_SCANN_ASSIGN_H

#include "core/scann/panels.h"
#include "core/scann/tree.h"

#define MOST_CHOICES 16

typedef struct Loss {
    float parallel_weight; /* ScaNN's h, on the error along the row; 1 is the squared error */
    bool prune;
} Loss;

/* The children of one parent. Their panels hold their decoded codes. */
typedef struct Siblings {
    CodeShape shape;
    uint32_t count;
    TreeNode *nodes;
    Panel *panels;
} Siblings;

void siblings_pack(const Siblings *siblings);

/* One row against some siblings. */
typedef struct Pairing {
    const Int8Row *row;
    float squared_norm;
    float parent_product;
    float *bounds; /* receives whole panels' worth */
} Pairing;

/* Lower bounds on the losses. It does nothing without pruning. */
void bound_losses(Loss loss, const Siblings *siblings, const Pairing *pairings, uint32_t count);

/* Some siblings among a row's candidates. */
typedef struct Family {
    Siblings siblings;
    double parent_product;
} Family;

typedef struct Choice {
    uint32_t family;
    uint32_t place;
    float loss;
    double product;
} Choice;

/* A row in the forms that assignment needs. */
typedef struct LoadedRow {
    float *values;
    Sq16Vector copy; /* which decides */
    Int8Row rounded; /* which bounds */
} LoadedRow;

typedef struct Assigner {
    Loss loss;
    uint32_t length;
    const float *origin;
    LoadedRow tile[TILE_ROWS];
    uint32_t *survivors;
    size_t survivor_room;
    uint64_t pairs;       /* of a row and a candidate */
    uint64_t evaluations; /* of their losses */
} Assigner;

Assigner assigner_create(Loss loss, const float *origin, uint32_t length);

/* Sets all but `rounded`. */
void load_row(const Assigner *assigner, const Entry *entry, LoadedRow *row);

/* Sets `rounded`, if there is pruning. */
void round_row(const Assigner *assigner, LoadedRow *row);

/*
 * A row's `keep` best candidates, by loss and then in their order. `bounds` has those of each
 * family in turn, and is overwritten. Returns how many there are.
 */
uint32_t choose_best(Assigner *assigner, const Sq16Vector *row, const Family *families,
                     uint32_t family_count, float *bounds, uint32_t keep, Choice *best);

typedef void (*ChoiceVisitor)(void *context, uint32_t number, const LoadedRow *row,
                              const Choice *best, uint32_t count);

/* All of the above, for consecutive rows and the children of `parent`, or NULL for the origin. */
void assign_rows(Assigner *assigner, const TreeNode *parent, const Siblings *siblings,
                 const Entry *rows, uint32_t count, uint32_t keep, ChoiceVisitor visit,
                 void *context);

#endif
