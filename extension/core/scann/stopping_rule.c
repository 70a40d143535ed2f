/*
 * stopping_rule.c: the rule's form and constants; scann/README.md says how they were chosen.
 */
#include "core/scann/stopping_rule.h"

/* A priority this much beyond the horizon, relatively, weighs as much as one unit of depth. */
#define EXCESS_PER_DEPTH 0.25F

/* The best node's share keeps that ratio finite where a row equals the query. */
#define BEST_NODE_SHARE 0.25F

#define FOUND_DEPTH_WEIGHT 1.0F

/* Among fewer than USUAL_LIMIT rows found, each that is lacking counts as deeper than usual. */
#define LACKING_ROW_DEPTH 0.5F

/* The shares of the miss rate that each level may use. The rest is left for unfamiliar queries. */
#define GROUP_MISS_SHARE 0.25
#define LEAF_MISS_SHARE 0.8

/* The margin is at least this, plus so much for each factor of e by which misses are to be rarer.
 */
#define LEAST_MARGIN 0.15
#define LEAST_MARGIN_SLOPE 1.0

/* If near neighbours need less than far ones by more than this, they are near duplicates. */
#define MOST_MARGIN_DIFFERENCE 1.0

/* sqrt(-2 ln p) exceeds the Gaussian's quantile at p by about this. */
#define DEVIATIONS_OFFSET 0.8

/* Scores of an inner product have no zero to take a ratio from, unless the norms are equal. */
static float excess_of(const Model *model, Evidence evidence, float priority) {
    float norm = model->typical_norm;

    if (model->norms_matter)
        return (priority - evidence.horizon) /
               fmaxf(fabsf(2 * norm * norm - evidence.horizon) * 0.65F,
                     0.5F * norm * model->typical_spread + 1e-36F);
    return logf(fmaxf(priority, 1e-36F)) -
           logf(fmaxf(evidence.horizon + BEST_NODE_SHARE * evidence.best_priority, 1e-36F));
}

float margin_needed(const Model *model, Level level, Evidence evidence, float priority,
                    uint32_t rank) {
    uint32_t rows = GREATER(evidence.rows, USUAL_LIMIT);
    float lacking =
        (float)(rows - evidence.rows) * (model->calibration.depths[level] + LACKING_ROW_DEPTH);

    return excess_of(model, evidence, priority) / EXCESS_PER_DEPTH + depth_of(rank) -
           FOUND_DEPTH_WEIGHT * (evidence.depths + lacking) / (float)rows;
}

/* The value exceeded with probability `share`. */
static double quantile_at(const float *quantiles, double share) {
    const int last = QUANTILES - 1;
    double level = fmax(-log2(share) - 1, 0);
    int below = (int)level;

    /* Beyond the last quantile, extend the slope of the last four, but no more than is usual. */
    if (below >= last)
        return quantiles[last] +
               (level - last) * fmin((quantiles[last] - quantiles[last - 4]) / 4, 1);
    return quantiles[below] + (level - below) * (quantiles[below + 1] - quantiles[below]);
}

float calibrated_margin(const Model *model, Level level, double miss_rate, uint64_t rows) {
    const Calibration *calibration = &model->calibration;
    double share = miss_rate * (level == GROUPS ? GROUP_MISS_SHARE : LEAF_MISS_SHARE);
    double far = quantile_at(calibration->margins[level][SPARSE], share);
    double near =
        fmax(quantile_at(calibration->margins[level][DENSE], share), far - MOST_MARGIN_DIFFERENCE);
    double along = log((double)rows / calibration->ranks[DENSE]) /
                   log((double)calibration->ranks[SPARSE] / calibration->ranks[DENSE]);

    return (float)fmax(near + fmax(far - near, 0) * fmin(fmax(along, 0), 1.5),
                       LEAST_MARGIN - LEAST_MARGIN_SLOPE * log(share));
}

/*
 * About the Gaussian's quantile at `miss_rate`. Far fewer rows than that are lost, since most lie
 * well within the horizon.
 */
float sign_code_deviations(double miss_rate) {
    return (float)fmax(sqrt(-2 * log(miss_rate)) - DEVIATIONS_OFFSET, 0);
}
