/*
 * check_entries.c: the rotation never changes and keeps distances, and an entry is the same at
 * every level and lies within its error of the row.
 */
#include "vector_shapes.h"

typedef struct StoredRotation {
    uint32_t length;
    uint64_t hash;
} StoredRotation;

/* Of the rotated vector (1, 2, 3, ...). Every index on disk depends on these. */
static const StoredRotation stored_rotations[] = {{32, 0xDA7C150ED2DB0ABA},
                                                  {96, 0x7EF59246790BB2E4},
                                                  {768, 0x8E5D17BF01F65C21},
                                                  {16000, 0xABD4D6E58492F6B3}};

static void check_stored(StoredRotation stored) {
    float *values = fenced_random_bytes(stored.length * sizeof(float));
    uint64_t hash = 0;

    for (uint32_t i = 0; i < stored.length; i++)
        values[i] = (float)(i + 1);
    rotate(values, stored.length);
    for (uint32_t i = 0; i < stored.length; i++)
        hash = mix_bits(hash + (FloatBits){.value = values[i]}.bits);
    CHECK(hash == stored.hash, "length %u gives %#llx", stored.length, (unsigned long long)hash);
}

static void check_pair(SimdLevel level, Shape shape, uint32_t length) {
    float *vectors = random_vectors(shape, 2, length), *decoded = copy_vector(vectors, length);
    Metric metric = random_below(&seed, 3);
    const Entry *expected, *found;
    QueryVector query;
    double moved;

    simd_level = SIMD_PLAIN;
    expected = encode_entries(vectors, 2, length, metric);
    simd_level = level;
    found = encode_entries(vectors, 2, length, metric);
    CHECK(memcmp(found, expected, 2 * entry_size(length)) == 0, "shape %d, length %u", shape,
          length);

    found = encode_entries(vectors, 1, length, METRIC_L2);
    query = query_vector_make(copy_vector(vectors + length, length), length, METRIC_L2);
    if (query.kind != VECTOR_REGULAR)
        return;
    entry_decode(found, length, NULL, decoded);
    moved = true_distance(decoded, query.values, length, METRIC_L2) -
            true_distance(vectors, vectors + length, length, METRIC_L2);
    CHECK(fabs(moved) <= found->error + query.error, "by %g: shape %d, length %u", moved, shape,
          length);
}

void check_level(SimdLevel level) {
    static const uint32_t lengths[] = {32, 64, 96, 160, 1056};

    for (size_t i = 0; i < 2 * COUNT_OF(stored_rotations); i++) {
        simd_level = i % 2 ? level : SIMD_PLAIN;
        check_stored(stored_rotations[i / 2]);
    }
    for (Shape shape = 0; shape < SHAPES; shape++)
        for (size_t i = 0; i < COUNT_OF(lengths); i++)
            check_pair(level, shape, lengths[i]);
    check_pair(level, SHAPE_HUGE, MOST_LENGTH);
}
