/*
 * leaf_scan.h: scoring the sign codes of leaves, and queueing their rows.
 */
#ifndef PGSIEVE_CORE_SCANN_LEAF_SCAN_H
#define PGSIEVE_CORE_SCANN_LEAF_SCAN_H

#include "core/scann/tree_query.h"

/* What a row's priority needs to know of its leaf and the query. */
typedef struct LeafTerms {
    float base;         /* the squared distance to the centroid */
    float offset;       /* of the tables, less what their rounding may add */
    float spread;       /* times a row's scale, the error to allow for */
    float norm_term;    /* added to a score, this gives at least |q - x|^2 */
    float shortfall;    /* what the errors of the entries and the query may add to a distance */
    float slack;        /* what else they and rounding may add to a score */
    float farthest;     /* from the query to the centroid */
    float second_slack; /* for the bound that uses `farthest` */
} LeafTerms;

/* With infinite `deviations`, priorities are lower bounds for the leaf's primary rows. */
LeafTerms leaf_terms(const TreeQuery *query, const SignTables *tables, const TreeNode *leaf,
                     double product, float deviations);

/* The greater of the two bounds in scann/README.md. */
ALWAYS_INLINE float row_priority(LeafTerms terms, float table_step, uint16_t sum, float bias,
                                 BFloat16 coded_scale) {
    float scale = bf16_value(coded_scale), error = terms.spread * scale;
    float estimate = terms.base + bias + scale * (table_step * (float)sum + terms.offset);
    float distance =
        sqrtf(positive_float(estimate + terms.norm_term - terms.slack) + error * error) - error;
    float first = distance * (distance - 2 * terms.shortfall) - terms.norm_term - terms.slack;
    float second = estimate - 2 * terms.farthest * error - terms.second_slack;

    return GREATER(first, second);
}

typedef struct OpenLeaf {
    uint32_t first_block;
    uint32_t slots;
    LeafTerms terms;
} OpenLeaf;

/* What became of a leaf's rows. */
typedef struct ScannedLeaf {
    QueueMark before; /* the queue without them */
    uint32_t within;  /* how many have a priority within the horizon */
} ScannedLeaf;

typedef struct LeafScan {
    PartReader reader;
    PartArray array;
    uint32_t length;
    SignTables tables;
    BatchQueue *rows;
    float radius; /* rows beyond this score are left out */
    float horizon;

    /* Called after each leaf, before the next adds to `rows`. It must read nothing. */
    void (*finish_leaf)(void *context, int leaf, ScannedLeaf scanned);
    void *context;
} LeafScan;

/* For up to NODES_AT_ONCE leaves, none of them empty. */
void scan_leaves(const LeafScan *scan, const OpenLeaf *leaves, int count);

#endif
