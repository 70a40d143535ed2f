/*
 * check_byte_products.c: products of copies agree across levels, and bound the true distances.
 */
#include "vector_shapes.h"

#define ROWS 7

static void check_set(SimdLevel level, Shape shape, uint32_t dimensions, Metric metric) {
    size_t length = padded_length(dimensions);
    float *vectors = random_vectors(shape, ROWS, dimensions);
    ByteVector *copies = copy_to_bytes(vectors, ROWS, dimensions, metric);
    float *values = memcpy(floats_alloc(length), vectors, length * sizeof(float));
    QueryVector query = query_vector_make(values, dimensions, metric);
    double expected[ROWS], found[ROWS];
    float floors[ROWS];

    simd_level = SIMD_PLAIN;
    short_vector_products(&query.copy, copies, ROWS, expected);
    simd_level = level;
    short_vector_products(&query.copy, copies, ROWS, found);
    distance_floors(&query, copies, ROWS, floors);
    for (size_t row = 0; row < ROWS; row++) {
        DistanceRange range =
            distance_range(&query, byte_vector_at(copies, dimensions, row), found[row], 1);
        double distance = true_distance(vectors, vectors + row * length, dimensions, metric);

        CHECK(found[row] == expected[row], "%u dimensions", dimensions);
        CHECK(query.kind != VECTOR_REGULAR || floors[row] <= range.lower, "%g > %g", floors[row],
              range.lower);
        CHECK(range.lower <= distance && distance <= range.upper,
              "%g is outside [%g, %g]: shape %d, %u dimensions, metric %d", distance, range.lower,
              range.upper, shape, dimensions, metric);
    }
}

void check_level(SimdLevel level) {
    static const uint32_t sizes[] = {1, 2, 3, 15, 16, 17, 31, 32, 33, 64, 65, 385, 4096, 16000};

    for (size_t size = 0; size < sizeof(sizes) / sizeof(sizes[0]); size++)
        for (int shape = 0; shape < SHAPES; shape++)
            for (int metric = METRIC_L2; metric <= METRIC_COSINE; metric++)
                check_set(level, shape, sizes[size], metric);
}
