/*
 * check_codes.c: scalar codes, sign codes and their tables are the same at every level, and their
 * products are those of the decoded vectors.
 */
#include "vector_shapes.h"

static void check_product(const Sq16Vector *query, CodeShape shape, const uint8_t *code) {
    float *levels = floats_alloc(shape.length);
    double expected = 0, found;

    code_add(code, shape, 1, levels);
    for (size_t i = 0; i < shape.length; i++)
        expected += (double)levels[i] * query->codes[i];
    code_products(query, shape.bits, code, 0, 1, &found);
    CHECK(found == query->scale * expected, "%g, not %g: %u bits, length %u", found,
          query->scale * expected, shape.bits, shape.length);
    host_free(levels);
}

static void check_scalar_code(SimdLevel level, const Sq16Vector *query, const float *row,
                              CodeShape shape) {
    size_t size = code_size(shape);
    uint8_t *codes[2];
    float *errors[2], steps[2];

    for (int pass = 0; pass < 2; pass++) {
        simd_level = pass == 0 ? SIMD_PLAIN : level;
        codes[pass] = fenced_random_bytes(size);
        check_product(query, shape, codes[pass]);

        /* With a query of equal coordinates, this is the largest sum that there can be. */
        check_product(query, shape, memset(codes[pass], 0xFF, size));
        errors[pass] = copy_vector(row, shape.length);
        steps[pass] = code_encode(errors[pass], shape, codes[pass]);
    }
    CHECK(steps[0] == steps[1] && memcmp(codes[0], codes[1], size) == 0 &&
              memcmp(errors[0], errors[1], shape.length * sizeof(float)) == 0,
          "%u bits, length %u", shape.bits, shape.length);
    code_add(codes[1], shape, steps[1], errors[1]);
    CHECK(true_distance(errors[1], row, shape.length, METRIC_L2) <=
              0x1p-22 * (norm_bound(row, shape.length) + norm_bound(errors[0], shape.length)),
          "the code and its error are not the row: %u bits, length %u", shape.bits, shape.length);
}

/* Its block's sum of look-ups must give -2 <query, signs>, but for the rounding of the tables. */
static void check_look_ups(const Sq16Vector *query, SignTables tables, const float *row,
                           const SignCode *code) {
    uint32_t length = query->length, slot = random_below(&seed, BLOCK_ROWS);
    SignCode *codes = host_alloc(BLOCK_ROWS * sign_code_size(length));
    uint8_t *block = fenced_random_bytes((size_t)block_lines(length) * LINE_BYTES);
    uint16_t sums[BLOCK_ROWS];
    double expected = 0, found;

    memcpy(sign_code_at(codes, length, slot), code, sign_code_size(length));
    fast_scan(tables.entries, pack_block(codes, slot + 1, length, block),
              (size_t)subspace_count(length) * SUBSPACE_BYTES, false, sums);
    for (size_t i = 0; i < length; i++)
        expected -= 2 * query->scale * query->codes[i] * copysign(1, row[i]);
    found = tables.step * (float)sums[slot] + tables.offset;
    CHECK(fabs(found - expected) <= 0.51 * subspace_count(length) * tables.step,
          "%g, not %g: length %u", found, expected, length);
}

static void check_vectors(SimdLevel level, const float *values, const float *row, uint32_t length) {
    static const uint32_t widths[] = {4, 5, 6, 8};
    const float *zero = memset(copy_vector(row, length), 0, length * sizeof(float));
    Sq16Vector queries[2];
    SignTables tables[2];
    SignCode *codes[2];
    double error = 0;

    for (int pass = 0; pass < 2; pass++) {
        simd_level = pass == 0 ? SIMD_PLAIN : level;
        queries[pass] = sq16_create(length);
        sq16_encode(values, &queries[pass]);
        tables[pass] = sign_tables_make(&queries[pass]);
        codes[pass] = memset(fenced_random_bytes(sign_code_size(length)), 0, sizeof(SignCode));
        sign_encode(row, zero, length, codes[pass]);
    }
    CHECK(queries[0].squared_norm == queries[1].squared_norm &&
              memcmp(queries[0].codes, queries[1].codes, length * sizeof(int16_t)) == 0,
          "length %u", length);
    CHECK(tables[0].step == tables[1].step && tables[0].offset == tables[1].offset &&
              memcmp(tables[0].entries, tables[1].entries,
                     (size_t)subspace_count(length) * SUBSPACE_BYTES) == 0,
          "length %u", length);
    CHECK(memcmp(codes[0], codes[1], sign_code_size(length)) == 0, "length %u", length);

    for (size_t i = 0; i < length; i++) {
        double difference = values[i] - queries[1].scale * queries[1].codes[i];

        error += difference * difference;
    }
    CHECK(sqrt(error) <= queries[1].error * (1 + 0x1p-22), "%g > %g", sqrt(error),
          queries[1].error);
    check_look_ups(&queries[1], tables[1], row, codes[1]);
    for (size_t i = 0; i < COUNT_OF(widths); i++)
        check_scalar_code(level, &queries[1], row, (CodeShape){length, widths[i]});
}

void check_level(SimdLevel level) {
    static const uint32_t lengths[] = {32, 96, 128, 288, 544};
    float *equal = floats_alloc(MOST_LENGTH), *opposite = floats_alloc(MOST_LENGTH);

    for (Shape shape = 0; shape < SHAPES; shape++)
        for (size_t i = 0; i < COUNT_OF(lengths); i++)
            check_vectors(level, random_vectors(shape, 1, lengths[i]),
                          random_vectors(shape, 1, lengths[i]), lengths[i]);
    for (size_t i = 0; i < MOST_LENGTH; i++) {
        equal[i] = 1;
        opposite[i] = -1;
    }
    check_vectors(level, equal, opposite, 256);
    check_vectors(level, equal, opposite, MOST_LENGTH);
}
