/*
 * estimate.c: ranges for distances, from fine codes or from entries; scann/README.md derives them.
 *
 * A range must hold the value that pgvector computes in float32, not only the true one.
 */
#include "core/scann/estimate.h"

#include <string.h>

#include "core/scann/format1.h"

#define UNDERFLOW_SLACK 1e-33

_Static_assert(ESTIMATES_AT_ONCE <= NODES_AT_ONCE, "each row may have a leaf of its own");

/* The query against the stored form of each row. */
typedef struct Estimates {
    const Estimator *estimator;
    Ranges *ranges;
    float *decoded;
    double values[ESTIMATES_AT_ONCE];    /* squared distances, or inner products */
    double roundings[ESTIMATES_AT_ONCE]; /* how far arithmetic may have moved them */
    float errors[ESTIMATES_AT_ONCE];     /* of the stored forms, as an Entry's */
    float norms[ESTIMATES_AT_ONCE];
    float biases[ESTIMATES_AT_ONCE];
    LeafId leaves[ESTIMATES_AT_ONCE];
} Estimates;

double ordered_distance(double distance, double nan_key) {
    return isnan(distance) ? nan_key : fmax(fmin(distance, DBL_MAX), -DBL_MAX);
}

/* Leaves in `values` the products with the residuals, as their leaves may have to be read. */
static void visit_fine_codes(void *context, int run, uint32_t first, uint32_t count,
                             const void *items) {
    Estimates *estimates = context;
    const TreeQuery *tree = estimates->estimator->tree;
    CodeShape shape = tree->model->fine;
    uint32_t at = estimates->ranges->count;

    code_products(&tree->copy, shape.bits, ((const FineCode *)items)->code, fine_size(shape), count,
                  estimates->values + at);
    for (uint32_t i = 0; i < count; i++, at++) {
        const FineCode *fine = fine_at(items, shape, i);

        estimates->ranges->rows[at] = first + i;
        estimates->values[at] *= fine->step;
        estimates->errors[at] = bf16_value(fine->error);
        estimates->norms[at] = bf16_value(fine->norm);
        estimates->biases[at] = fine->bias;
        estimates->leaves[at] = fine->leaf;
    }
    estimates->ranges->count = at;
}

/*
 * With q and y less the origin o, the squared distance is |q|^2 + |y|^2 - 2 <q, y>, and the inner
 * product <q, y> + <o, y> + <q + o, o>.
 */
static SIMD_CLONES(avx512, void, complete_fine_estimates,
                   (Estimates *restrict estimates, size_t count), (estimates, count)) {
    const QueryVector *query = estimates->estimator->query;
    const TreeQuery *tree = estimates->estimator->tree;
    double rounding = dot_rounding(query->length), squared = tree->copy.squared_norm;
    double with_leaves[ESTIMATES_AT_ONCE], with_origin, origin_norm, inverse = 1 / tree->scale;

    leaf_products(tree, estimates->leaves, count, with_leaves);
    if (query->metric != METRIC_INNER_PRODUCT) {
        for (size_t i = 0; i < count; i++) {
            estimates->values[i] =
                squared + estimates->biases[i] - 2 * (estimates->values[i] + with_leaves[i]);
            estimates->roundings[i] = rounding * estimates->biases[i];
        }
        return;
    }
    with_origin = floats_dot(query->values, tree->model->origin, query->length);
    origin_norm = norm_bound(tree->model->origin, query->length);
    for (size_t i = 0; i < count; i++) {
        double norm = estimates->norms[i];

        estimates->values[i] =
            (estimates->values[i] + with_leaves[i] + estimates->biases[i]) * inverse + with_origin;
        estimates->roundings[i] = (tree->error + rounding * origin_norm) * norm * inverse;
        estimates->norms[i] = (float)(norm + origin_norm);
    }
}

/* For the row in `decoded`. */
static void compare_floats(Estimates *estimates, const float *query, uint32_t row, float error) {
    const QueryVector *vector = estimates->estimator->query;
    uint32_t at = estimates->ranges->count++, length = vector->length;

    estimates->ranges->rows[at] = row;
    estimates->errors[at] = error;
    if (vector->metric == METRIC_INNER_PRODUCT) {
        estimates->values[at] = floats_dot(query, estimates->decoded, length);
        estimates->norms[at] = norm_bound(estimates->decoded, length);
        estimates->roundings[at] = 0;
    } else {
        estimates->values[at] = floats_squared_distance(query, estimates->decoded, length);
        estimates->roundings[at] = dot_rounding(length) * estimates->values[at];
    }
}

static void visit_entries(void *context, int run, uint32_t first, uint32_t count,
                          const void *items) {
    Estimates *estimates = context;
    const QueryVector *query = estimates->estimator->query;

    for (uint32_t i = 0; i < count; i++) {
        const Entry *entry = entry_at(items, query->length, i);

        entry_decode(entry, query->length, NULL, estimates->decoded);
        compare_floats(estimates, query->values, first + i, entry->error);
    }
}

static void visit_format1_rows(void *context, int run, uint32_t first, uint32_t count,
                               const void *items) {
    Estimates *estimates = context;
    uint32_t dimensions = estimates->estimator->dimensions;

    for (uint32_t i = 0; i < count; i++) {
        const Format1Row *row =
            (const Format1Row *)((const char *)items + i * format1_size(dimensions));

        format1_decode(row, dimensions, estimates->decoded);
        compare_floats(estimates, estimates->estimator->query->unrotated, first + i, row->error);
    }
}

static SIMD_CLONES(avx512, void, range_products,
                   (const Estimates *restrict estimates, Ranges *restrict ranges),
                   (estimates, ranges)) {
    const QueryVector *query = estimates->estimator->query;
    double share = estimates->estimator->error_share, query_norm = 1.001 * query->norm;
    double relative =
        query->error + query_norm * (sum_rounding(query->length) + dot_rounding(query->length));

    for (size_t i = 0; i < ranges->count; i++) {
        double error = estimates->errors[i];
        double slack = share * (query_norm * error + relative * (estimates->norms[i] + error) +
                                estimates->roundings[i]);

        ranges->lower[i] = -estimates->values[i] - slack - UNDERFLOW_SLACK;
        ranges->upper[i] = -estimates->values[i] + slack + UNDERFLOW_SLACK;
    }
}

/* Between unit vectors, the cosine distance is half the squared distance. */
ALWAYS_INLINE double operator_value(Metric metric, double distance, double rounding) {
    return metric == METRIC_L2 ? distance * (1 + rounding) : distance * distance / 2 + 3 * rounding;
}

/* The share narrows only an error's linear term: its square does not average out. */
ALWAYS_INLINE void range_distances_of(Metric metric, const Estimates *restrict estimates,
                                      Ranges *restrict ranges) {
    const Estimator *estimator = estimates->estimator;
    double share = estimator->error_share,
           rounding = share * sum_rounding(estimator->query->length);
    double query_error = estimator->tree != NULL ? estimator->tree->error : estimator->query->error;

    for (size_t i = 0; i < ranges->count; i++) {
        double error = estimates->errors[i] + query_error, likely = share * error;
        double slack = share * estimates->roundings[i] + UNDERFLOW_SLACK;
        double squared = estimates->values[i];
        double near =
            sqrt(positive_double(squared - slack - error * error + likely * likely)) - likely;
        double far = sqrt(positive_double(squared) + slack) + likely;

        ranges->lower[i] = operator_value(metric, positive_double(near), -rounding);
        ranges->upper[i] = operator_value(metric, far, rounding);
    }
}

static SIMD_CLONES(avx512, void, range_distances,
                   (const Estimates *restrict estimates, Ranges *restrict ranges),
                   (estimates, ranges)) {
    if (estimates->estimator->query->metric == METRIC_L2)
        range_distances_of(METRIC_L2, estimates, ranges);
    else
        range_distances_of(METRIC_COSINE, estimates, ranges);
}

/* Sets the ranges that follow from the kinds of the vectors alone. */
static void range_special_cases(const Estimates *estimates, Ranges *ranges) {
    const QueryVector *query = estimates->estimator->query;
    bool is_zero_product = query->metric == METRIC_INNER_PRODUCT && query->norm == 0;

    for (uint32_t i = 0; i < ranges->count; i++) {
        VectorKind kind = GREATER(kind_by_error(estimates->errors[i]), query->kind);

        if (kind == VECTOR_EXTREME) {
            ranges->lower[i] = -INFINITY;
            ranges->upper[i] = INFINITY;
        } else if (kind != VECTOR_REGULAR) {
            ranges->lower[i] = ranges->upper[i] = estimates->estimator->nan_key;
        } else if (is_zero_product) {
            ranges->lower[i] = ranges->upper[i] = 0;
        }
    }
}

void estimate_ranges(const Estimator *estimator, const Run *runs, int run_count, Ranges *ranges) {
    static const RunVisitor visitors[] = {[ROWS_FINE] = visit_fine_codes,
                                          [ROWS_ENTRIES] = visit_entries,
                                          [ROWS_FORMAT1] = visit_format1_rows};
    Estimates estimates;

    estimates.estimator = estimator;
    estimates.ranges = ranges;
    estimates.decoded =
        estimator->form == ROWS_FINE ? NULL : floats_alloc(estimator->query->length);
    ranges->count = 0;
    estimator->reader.read(estimator->reader.part, ARRAY_ROWS, runs, run_count,
                           visitors[estimator->form], &estimates);
    if (estimator->form == ROWS_FINE)
        complete_fine_estimates(&estimates, ranges->count);
    else
        host_free(estimates.decoded);
    (estimator->query->metric == METRIC_INNER_PRODUCT ? range_products
                                                      : range_distances)(&estimates, ranges);
    range_special_cases(&estimates, ranges);
}
