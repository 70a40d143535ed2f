/*
 * stopping_rule.h: which groups and leaves an approximate search opens.
 *
 * Each level's nodes are taken in order of priority, and a node's depth is the logarithm of its
 * rank in that order. The next is opened if the margin that it needs is within the calibrated one.
 * It needs more the deeper it is and the farther beyond the horizon, and less the deeper the nodes
 * were that held the rows found so far. That last term adapts to hard queries, and to unfamiliar
 * ones.
 */
#ifndef PGSIEVE_CORE_SCANN_STOPPING_RULE_H
#define PGSIEVE_CORE_SCANN_STOPPING_RULE_H

#include "core/common/demand.h"
#include "core/scann/tree.h"

/* So many nodes of each level are opened in any case. */
#define FIRST_NODES 6

/* What a search has seen of one level. */
typedef struct Evidence {
    float horizon; /* as a score */
    float best_priority;
    uint32_t rows; /* found within the horizon */
    float depths;  /* the sum for those rows' nodes */
} Evidence;

/* Ranks count from 0. */
static inline float depth_of(uint32_t rank) {
    return logf((float)rank + 1);
}

float margin_needed(const Model *model, Level level, Evidence evidence, float priority,
                    uint32_t rank);

/* The margin for a search of so many rows. */
float calibrated_margin(const Model *model, Level level, double miss_rate, uint64_t rows);

/* How many standard errors a search takes off the estimate from a sign code. */
float sign_code_deviations(double miss_rate);

#endif
