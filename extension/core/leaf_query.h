/*
 * leaf_query.h: one query as one model sees it. Scores are those of leaf_model.h.
 */
#ifndef PGSIEVE_CORE_LEAF_QUERY_H
#define PGSIEVE_CORE_LEAF_QUERY_H

#include "core/key_pool.h"
#include "core/leaf_model.h"

typedef struct LeafQuery {
    const LeafModel *model;
    double stretch;      /* what the query was multiplied by */
    float norm;          /* from the origin */
    float error;         /* of the 16-bit copy that met the centroids */
    float *to_centroids; /* squared distances */

    /* -2 <q - origin, codeword> is about table_step * sum + table_offset. */
    uint8_t *tables;
    float table_step;
    float table_offset;
} LeafQuery;

/* Whether a model can narrow the search down at all. */
bool suits_leaves(const QueryVector *query);

LeafQuery leaf_query_make(const LeafModel *model, const QueryVector *query);
void leaf_query_destroy(LeafQuery *query);

/* Converts the operator's distance. */
double score_of_distance(const LeafQuery *query, double distance);

/* How promising a leaf is: the score of its centroid. */
static inline float leaf_score(const LeafQuery *query, uint32_t leaf) {
    return query->to_centroids[leaf] + query->model->lifts[leaf];
}

/*
 * The stopping rules. Each has one calibrated value, and says which leaves must be open before a
 * row of some score is emitted.
 *
 * RULE_EXACT: those whose rows' scores have a lower bound of at most that score.
 *
 * RULE_GAP: those whose leaf_score exceeds the anchor's by at most `value` gap units. The anchor is
 * the leaf at which the rows emitted so far would have used up the leaves, taken in order.
 *
 * RULE_REACH, for inner products that a few long rows win: those in which a row would reach that
 * score if it lay `value` radii from the centroid, straight along the query.
 */
float leaf_key(const LeafQuery *query, uint32_t leaf, StoppingRule rule, float value);
double gap_unit(const LeafQuery *query, double anchor_score, double row_score);

/* The leaves under their keys. */
KeyPool pool_leaves(const LeafQuery *query, StoppingRule rule, float value);

/* A row's key is base + bias + scale * (table_step * sum + offset) - spread * error. */
typedef struct KeyTerms {
    float base;
    float offset;
    float spread;
} KeyTerms;

/* Keys that lie `deviations` standard errors below the estimate. Infinity gives lower bounds. */
KeyTerms key_terms(const LeafQuery *query, uint32_t leaf, float deviations);

ALWAYS_INLINE float row_key(KeyTerms terms, float table_step, uint16_t sum, float bias,
                            BriefFloat scale, BriefFloat error) {
    return terms.base + bias + brief_value(scale) * (table_step * (float)sum + terms.offset) -
           terms.spread * brief_value(error);
}

#endif
