/*
 * floats.c: plain loops in a fixed order of summation, which the compiler turns into vector code.
 */
#include "core/floats.h"

#include <stdlib.h>

typedef float Eight __attribute__((vector_size(32), aligned(4), may_alias));

CLONED_WIDE float floats_dot(const float *a, const float *b, uint32_t length) {
    float sums[VECTOR_STEP] = {0};
    const Eight *parts = (const Eight *)sums;
    Eight all;

    for (size_t at = 0; at < length; at += VECTOR_STEP)
#pragma GCC unroll 4
        for (size_t i = 0; i < VECTOR_STEP; i++)
            sums[i] += a[at + i] * b[at + i];
    all = (parts[0] + parts[2]) + (parts[1] + parts[3]);
    return ((all[0] + all[4]) + (all[2] + all[6])) + ((all[1] + all[5]) + (all[3] + all[7]));
}

CLONED_WIDE void floats_add_scaled(float *restrict sum, float factor, const float *restrict addend,
                                   uint32_t length) {
    for (size_t i = 0; i < length; i++)
        sum[i] += factor * addend[i];
}

CLONED_WIDE void floats_scale(float *values, float factor, uint32_t length) {
    for (size_t i = 0; i < length; i++)
        values[i] *= factor;
}

CLONED_WIDE float floats_largest_magnitude(const float *values, uint32_t length) {
    int32_t largest = 0;

    for (size_t i = 0; i < length; i++) {
        int32_t magnitude = (int32_t)((FloatBits){.value = values[i]}.bits & 0x7FFFFFFF);

        largest = GREATER(largest, magnitude);
    }
    return (FloatBits){.bits = (uint32_t)largest}.value;
}

static int compare_floats(const void *left, const void *right) {
    float a = *(const float *)left, b = *(const float *)right;

    return (a > b) - (a < b);
}

void floats_sort(float *values, size_t count) {
    qsort(values, count, sizeof(float), compare_floats);
}
