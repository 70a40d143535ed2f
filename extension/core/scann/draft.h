/*
 * draft.h: a tree while it is built. It lies in one block of memory that holds no pointer, so that
 * parallel workers can share it.
 */
#ifndef PGSIEVE_CORE_SCANN_DRAFT_H
#define PGSIEVE_CORE_SCANN_DRAFT_H

#include "core/scann/assign.h"

/* The primary rows of a typical leaf. */
#define LEAF_ROWS 64

/* A row is compared with the leaves of this many groups. */
#define GROUPS_TRIED 12

#define MOST_CLUMPS 256

/* Sizes that follow from the rows and the memory. */
typedef struct DraftPlan {
    uint32_t length;
    Metric metric;
    Loss loss;
    uint32_t rows;
    uint32_t most_groups; /* that are trained */
    uint32_t most_leaves;
    uint32_t most_clumps;
    uint32_t sample_rows;   /* that train the groups */
    uint32_t training_rows; /* that train the leaves */
    uint32_t held_out_rows;
} DraftPlan;

DraftPlan plan_draft(uint32_t length, Metric metric, Loss loss, uint32_t rows, size_t memory_bytes);

/* The trained groups come first, then a group for each clump, then the one at the origin. */
typedef struct DraftHeader {
    DraftPlan plan;
    uint32_t trained_groups;
    uint32_t clumps;
    uint32_t clump_checksums[MOST_CLUMPS];
} DraftHeader;

/* One process's pointers into that block. */
typedef struct Draft {
    uint32_t length;
    DraftHeader *header;
    Model *model;
    TreeNode *nodes[LEVELS];
    Panel *panels[LEVELS];
    uint32_t *first_panels; /* of each trained group's leaves */
    Entry *clumps;
} Draft;

size_t draft_size(const DraftPlan *plan);
Draft draft_create(void *memory, const DraftPlan *plan);
Draft draft_open(void *memory);

static inline TreeNode *draft_node(const Draft *draft, Level level, size_t number) {
    return node_at(draft->nodes[level], node_shape(level, draft->length), number);
}

static inline uint32_t leaf_number(const Draft *draft, LeafId leaf) {
    return draft_node(draft, GROUPS, group_of(leaf))->children.first + place_of(leaf);
}

/* Readies a draft that has been given a finished tree's model and nodes, with no clumps. */
void draft_resume(Draft *draft);

Siblings draft_groups(const Draft *draft);
Siblings draft_leaves(const Draft *draft, uint32_t group);

/* A leaf's centroid, less the origin. */
void draft_centroid(const Draft *draft, LeafId leaf, float *centroid);

#define NO_GROUP UINT16_MAX

/*
 * The group of a row that is not assigned by its loss, and otherwise NO_GROUP. `spread` is the
 * row's distance from the origin.
 */
uint32_t draft_untrained_group(const Draft *draft, const Entry *row, float spread);

#endif
