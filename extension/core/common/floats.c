/*
 * floats.c: plain loops in a fixed order of summation, which the compiler turns into vector code.
 */
#include "core/common/floats.h"

typedef float Eight __attribute__((vector_size(32), aligned(4), may_alias));

ALWAYS_INLINE float add_products(const float *a, const float *b, uint32_t length,
                                 bool of_differences) {
    float sums[VECTOR_STEP] = {0};
    const Eight *parts = (const Eight *)sums;
    Eight all;

    for (size_t at = 0; at < length; at += VECTOR_STEP)
#pragma GCC unroll 4
        for (size_t i = 0; i < VECTOR_STEP; i++) {
            float difference = a[at + i] - b[at + i];

            sums[i] += of_differences ? difference * difference : a[at + i] * b[at + i];
        }
    all = (parts[0] + parts[2]) + (parts[1] + parts[3]);
    return ((all[0] + all[4]) + (all[2] + all[6])) + ((all[1] + all[5]) + (all[3] + all[7]));
}

SIMD_CLONES(avx512, float, floats_dot, (const float *a, const float *b, uint32_t length),
            (a, b, length)) {
    return add_products(a, b, length, false);
}

SIMD_CLONES(avx512, float, floats_squared_distance,
            (const float *a, const float *b, uint32_t length), (a, b, length)) {
    return add_products(a, b, length, true);
}

SIMD_CLONES(avx512, void, floats_add_scaled,
            (float *restrict sum, float factor, const float *restrict addend, uint32_t length),
            (sum, factor, addend, length)) {
    for (size_t i = 0; i < length; i++)
        sum[i] += factor * addend[i];
}

SIMD_CLONES(avx512, void, floats_scale, (float *values, float factor, uint32_t length),
            (values, factor, length)) {
    for (size_t i = 0; i < length; i++)
        values[i] *= factor;
}

SIMD_CLONES(avx512, float, floats_largest_magnitude, (const float *values, uint32_t length),
            (values, length)) {
    int32_t largest = 0;

    for (size_t i = 0; i < length; i++) {
        int32_t magnitude = (int32_t)((FloatBits){.value = values[i]}.bits & 0x7FFFFFFF);

        largest = GREATER(largest, magnitude);
    }
    return (FloatBits){.bits = (uint32_t)largest}.value;
}

static uint8_t digit_of(float value, int shift) {
    return (uint8_t)(((uint32_t)float_to_ordered(value) ^ 0x80000000U) >> shift);
}

/* By radix, which is ten times as fast as qsort. The fourth pass ends in `values`. */
void floats_sort(float *values, size_t count) {
    float *spare = host_alloc(count * sizeof(float));

    for (int shift = 0; shift < 32; shift += 8) {
        const float *from = shift % 16 == 0 ? values : spare;
        float *to = shift % 16 == 0 ? spare : values;
        size_t places[UINT8_MAX + 2] = {0};

        for (size_t i = 0; i < count; i++)
            places[digit_of(from[i], shift) + 1]++;
        for (int digit = 0; digit < UINT8_MAX; digit++)
            places[digit + 1] += places[digit];
        for (size_t i = 0; i < count; i++)
            to[places[digit_of(from[i], shift)]++] = from[i];
    }
    host_free(spare);
}
