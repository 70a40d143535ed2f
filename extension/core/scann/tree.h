/*
 * tree.h: the stored form of a segment's tree and rows, as drawn in scann/README.md.
 *
 * Every struct here is part of the on-disk format. All vectors are rotated.
 */
#ifndef PGSIEVE_CORE_SCANN_TREE_H
#define PGSIEVE_CORE_SCANN_TREE_H

#include "core/scann/entry.h"
#include "core/scann/sign_code.h"

typedef enum Level {
    GROUPS,
    LEAVES,
    LEVELS
} Level;

typedef struct Run {
    uint32_t first;
    uint32_t count;
} Run;

/* A group or a leaf. Its centroid is its parent's, or the origin, plus its decoded code. */
typedef struct TreeNode {
    Run children; /* a group's leaves; a leaf's first block, and its primary and spilled slots */
    Run rows;     /* primary */
    float step;
    float squared_norm; /* of the centroid less the origin */
    float norm;         /* of the centroid itself */
    float looseness;    /* by how much its rows' mean squared_norm exceeds that */
    float radius;       /* around its primary rows */
    float largest_norm;
    float largest_error; /* of the entries from which its sign codes were made */
    float largest_tilt;
    uint8_t code[];
} TreeNode;

static inline CodeShape node_shape(Level level, uint32_t length) {
    return (CodeShape){length, level == GROUPS ? 8 : 4};
}

static inline size_t node_size(CodeShape shape) {
    return sizeof(TreeNode) + code_size(shape);
}

static inline TreeNode *node_at(const void *nodes, CodeShape shape, size_t index) {
    return (TreeNode *)((const char *)nodes + index * node_size(shape));
}

/* The products with what consecutive nodes add to their parent's centroid. */
static inline void node_products(const Sq16Vector *vector, CodeShape shape, const TreeNode *nodes,
                                 uint32_t count, double *products) {
    code_products(vector, shape.bits, nodes->code, node_size(shape), count, products);
    for (uint32_t i = 0; i < count; i++)
        products[i] *= node_at(nodes, shape, i)->step;
}

/* Names a leaf by its group and its place there. */
typedef uint32_t LeafId;

#define MOST_CHILDREN 30000

static inline LeafId leaf_id(uint32_t group, uint32_t place) {
    return group << 16 | place;
}

static inline uint32_t group_of(LeafId leaf) {
    return leaf >> 16;
}

static inline uint32_t place_of(LeafId leaf) {
    return leaf & UINT16_MAX;
}

/* A row's residual from its primary leaf. With y the decoded row less the origin: */
typedef struct FineCode {
    LeafId leaf;
    float step;
    float bias;     /* |y|^2; or <y, origin>, for the inner product */
    BFloat16 norm;  /* at least |y| */
    BFloat16 error; /* as an Entry's */
    uint16_t checksum;
    uint16_t unused;
    uint8_t code[];
} FineCode;

static inline size_t fine_size(CodeShape shape) {
    return sizeof(FineCode) + code_size(shape);
}

static inline FineCode *fine_at(const void *rows, CodeShape shape, size_t index) {
    return (FineCode *)((const char *)rows + index * fine_size(shape));
}

/* Quantile i is the value that held-out rows exceeded with a probability of 2^-(i + 1). */
#define QUANTILES 8

/* Calibration looks for neighbours in two random subsamples of the rows. */
typedef enum Subsample {
    DENSE,
    SPARSE,
    SUBSAMPLES
} Subsample;

typedef struct Calibration {
    uint32_t is_valid; /* false if there were too few rows to go by */
    float margins[LEVELS][SUBSAMPLES][QUANTILES];
    float depths[LEVELS]; /* the usual depth of a neighbour: see stopping_rule.h */

    /* Typically ranks[i] rows are within distances[i] of a row. The last is the median. */
    float ranks[SUBSAMPLES + 1];
    float distances[SUBSAMPLES + 1];
} Calibration;

/* What a merge needs to know before it adds rows to a tree. */
typedef struct History {
    uint32_t trained_rows;  /* 0 if the tree is not to be kept */
    uint32_t added_rows;    /* since then */
    float squared_residual; /* the mean for rows that were held out of its training */
} History;

/* As in a leaf, over all the sketches: see sketch.h. */
typedef struct SketchBounds {
    float largest_norm;
    float largest_error;
    float largest_tilt;
    uint32_t rows;   /* from this row on, sketches are blank */
    uint32_t clumps; /* whose groups come just before the last */
} SketchBounds;

/* What a backend keeps of a tree. Its size does not depend on the rows. */
typedef struct Model {
    CodeShape fine;
    uint32_t metric;
    uint32_t
        counts[LEVELS]; /* the last group and leaf stand at the origin, for the two runs below */
    uint32_t leaves_per_row; /* 2 if rows spill, or else 1 */
    uint32_t norms_matter;   /* an inner product, and rows of unequal lengths */
    float typical_norm;
    float typical_spread; /* a row's distance from the origin */
    float outlier_distance;
    Run outliers; /* rows far from all others, and VECTOR_EXTREME ones */
    Run undefined;
    Calibration calibration;
    History history;
    SketchBounds sketches;
    float origin[];
} Model;

static inline uint32_t tree_rows(const Model *model) {
    return model->undefined.first + model->undefined.count;
}

static inline size_t model_size(uint32_t length) {
    return sizeof(Model) + length * sizeof(float);
}

#endif
