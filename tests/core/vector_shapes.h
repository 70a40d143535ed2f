/*
 * vector_shapes.h: seeded sets of vectors, in the shapes that strain bounds.
 */
#ifndef PGSIEVE_TESTS_VECTOR_SHAPES_H
#define PGSIEVE_TESTS_VECTOR_SHAPES_H

#include "harness.h"

#include "core/scann/estimate.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

typedef enum Shape {
    SHAPE_ROUND,
    SHAPE_FEW_DIRECTIONS,
    SHAPE_FAR_FROM_ZERO,
    SHAPE_ALL_LENGTHS, /* some of them beyond what is regular */
    SHAPE_SPARSE,      /* short ones are often zero */
    SHAPE_SIGNS,       /* every product is as large as its norms allow, and many are equal */
    SHAPE_TINY,        /* the squares of their differences underflow */
    SHAPE_HUGE,
    SHAPE_TIGHT_CLUSTERS,
    SHAPES
} Shape;

static inline float random_signed(void) {
    return (float)random_below(&seed, 1 << 20) / (1 << 19) - 1;
}

static inline float coordinate_of(Shape shape, const float *factors, uint32_t i) {
    float noise = random_signed(), sign = copysignf(1, factors[i % 2]);

    switch (shape) {
    case SHAPE_FEW_DIRECTIONS:
        return factors[i % 3] + noise / 20;
    case SHAPE_FAR_FROM_ZERO:
        return noise + 30000;
    case SHAPE_ALL_LENGTHS:
        return ldexpf(noise, (int)(44 * factors[0]));
    case SHAPE_SPARSE:
        return fabsf(noise) > 0.95F ? noise : 0;
    case SHAPE_SIGNS:
        return sign;
    case SHAPE_TINY:
        return i == 0 ? 2e-12F : ldexpf(noise, (int)(12 * factors[0]) - 66);
    case SHAPE_HUGE:
        return 9.9e11F * noise;
    case SHAPE_TIGHT_CLUSTERS:
        return sign + 1e-5F * noise;
    default:
        return noise;
    }
}

static inline float *random_vectors(Shape shape, uint32_t count, size_t length) {
    float *vectors = fenced_random_bytes(count * length * sizeof(float));

    for (float *vector = vectors; vector < vectors + count * length; vector += length) {
        float factors[] = {random_signed(), random_signed(), random_signed()};

        for (uint32_t i = 0; i < length; i++)
            vector[i] = coordinate_of(shape, factors, i);
    }
    return vectors;
}

static inline void *fenced_copy(const void *memory, size_t bytes) {
    return memcpy(fenced_random_bytes(bytes), memory, bytes);
}

static inline float *copy_vector(const float *vector, uint32_t length) {
    return fenced_copy(vector, length * sizeof(float));
}

/* Leaves `vectors` as they are. */
static inline Entry *encode_entries(const float *vectors, uint32_t count, size_t length,
                                    Metric metric) {
    Entry *entries = fenced_random_bytes(count * entry_size(length));
    float *scratch = copy_vector(vectors, length);

    for (size_t i = 0; i < count; i++) {
        memcpy(scratch, vectors + i * length, length * sizeof(float));
        entry_encode(scratch, length, metric, entry_at(entries, length, i));
    }
    return entries;
}

#define DEFINE_DISTANCE(name, Sum)                                                                 \
    static inline double name(const float *a, const float *b, uint32_t length, Metric metric) {    \
        Sum product = 0, left = 0, right = 0, apart = 0;                                           \
                                                                                                   \
        for (uint32_t i = 0; i < length && metric == METRIC_L2; i++)                               \
            apart += ((Sum)a[i] - b[i]) * ((Sum)a[i] - b[i]);                                      \
        for (uint32_t i = 0; i < length && metric != METRIC_L2; i++)                               \
            product += (Sum)a[i] * b[i];                                                           \
        for (uint32_t i = 0; i < length && metric == METRIC_COSINE; i++) {                         \
            left += (Sum)a[i] * a[i];                                                              \
            right += (Sum)b[i] * b[i];                                                             \
        }                                                                                          \
        if (metric == METRIC_COSINE)                                                               \
            return ordered_distance(1 - product / sqrt((double)left * right), INFINITY);           \
        return ordered_distance(metric == METRIC_L2 ? sqrt(apart) : -product, INFINITY);           \
    }

DEFINE_DISTANCE(true_distance, double)

/* With float32 sums as pgvector's, but in the order that rounds worst. */
DEFINE_DISTANCE(operator_distance, float)

#endif
