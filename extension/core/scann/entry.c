/*
 * entry.c: normalizing and rotating a vector, and rounding it to 16 bits.
 */
#include "core/scann/entry.h"

#include <string.h>

#include "core/common/random.h"

/* Between these, squares and their sums stay far inside the range of float32. */
#define SMALLEST_REGULAR 1e-12F
#define LARGEST_REGULAR 1e12F

static VectorKind normalize(float *values, uint32_t length, Metric metric) {
    float largest = floats_largest_magnitude(values, length);

    if (largest == 0)
        return metric == METRIC_COSINE ? VECTOR_UNDEFINED : VECTOR_REGULAR;
    if (!(largest >= SMALLEST_REGULAR && largest <= LARGEST_REGULAR))
        return VECTOR_EXTREME;
    if (metric == METRIC_COSINE)
        floats_scale(values, 1 / floats_norm(values, length), length);
    return VECTOR_REGULAR;
}

/* 16 bits, never all zero. */
static SIMD_CLONES(avx512, uint32_t, checksum_of, (const float *values, uint32_t length),
                   (values, length)) {
    uint32_t sum = 0;

    for (uint32_t i = 0; i < length; i++) {
        uint32_t bits = (FloatBits){.value = values[i]}.bits;

        sum += (bits ^ bits >> 16) * ((2 * i + 1) * 0x9E3779B1U);
    }
    return (uint32_t)(mix_bits(sum) % UINT16_MAX) + 1;
}

void entry_encode(float *values, uint32_t length, Metric metric, Entry *entry) {
    uint32_t checksum = checksum_of(values, length);
    VectorKind kind = normalize(values, length, metric);
    float error = kind == VECTOR_EXTREME ? INFINITY : NAN;

    if (kind == VECTOR_REGULAR) {
        error = floats_norm(values, length);
        error *= rotate(values, length);
    }
    entry_store(values, length, error, checksum, entry);
}

/* Leaves the rounding errors in `values`. */
static SIMD_CLONES(avx512, void, round_to_codes,
                   (float *restrict values, uint32_t length, float step, int16_t *restrict codes),
                   (values, length, step, codes)) {
    float inverse = step > 1e-30F ? 1 / step : 0;

    for (size_t i = 0; i < length; i++) {
        float code = round_float(values[i] * inverse);

        codes[i] = (int16_t)(int32_t)code;
        values[i] -= step * code;
    }
}

void entry_store(float *values, uint32_t length, float error, uint32_t checksum, Entry *entry) {
    *entry = (Entry){1, error, checksum};
    if (kind_by_error(error) != VECTOR_REGULAR) {
        memset(entry->codes, 0, entry_size(length) - sizeof(Entry));
    } else if (length <= LONGEST_FLOAT_ENTRY) {
        memcpy(entry->codes, values, length * sizeof(float));
    } else {
        entry->step = floats_largest_magnitude(values, length) / (INT16_MAX - 1);
        round_to_codes(values, length, entry->step, entry->codes);
        entry->error += norm_bound(values, length);
    }
}

SIMD_CLONES(avx512, void, entry_decode,
            (const Entry *restrict entry, uint32_t length, const float *restrict origin,
             float *restrict values),
            (entry, length, origin, values)) {
    float step = entry->step;

    if (length <= LONGEST_FLOAT_ENTRY)
        memcpy(values, entry->codes, length * sizeof(float));
    else
        for (size_t i = 0; i < length; i++)
            values[i] = step * (float)entry->codes[i];
    if (origin != NULL)
        for (size_t i = 0; i < length; i++)
            values[i] -= origin[i];
}

QueryVector query_vector_make(float *values, uint32_t length, Metric metric) {
    float *rotated = floats_alloc(length);
    QueryVector query = {metric, normalize(values, length, metric), length, values, rotated};

    if (query.kind != VECTOR_REGULAR)
        memset(values, 0, length * sizeof(float));
    memcpy(rotated, values, length * sizeof(float));
    query.norm = floats_norm(values, length);
    query.error = query.norm * rotate(rotated, length);
    return query;
}
