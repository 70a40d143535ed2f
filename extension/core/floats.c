/*
 * floats.c: plain loops in a fixed order of summation, which the compiler turns into vector code.
 */
#include "core/floats.h"

#include <stdlib.h>

typedef float Eight __attribute__((vector_size(32), aligned(4), may_alias));

CLONED_FOR_CPU float floats_dot(const float *a, const float *b, uint32_t length) {
    const Eight *left = (const Eight *)a, *right = (const Eight *)b;
    Eight first = {0}, second = {0}, third = {0}, fourth = {0};

    for (size_t i = 0; i < length / 8; i += 4) {
        first += left[i] * right[i];
        second += left[i + 1] * right[i + 1];
        third += left[i + 2] * right[i + 2];
        fourth += left[i + 3] * right[i + 3];
    }
    first = (first + second) + (third + fourth);
    return ((first[0] + first[4]) + (first[1] + first[5])) +
           ((first[2] + first[6]) + (first[3] + first[7]));
}

CLONED_FOR_CPU void floats_add_scaled(float *restrict sum, float factor,
                                      const float *restrict addend, uint32_t length) {
    for (size_t i = 0; i < length; i++)
        sum[i] += factor * addend[i];
}

CLONED_FOR_CPU void floats_scale(float *values, float factor, uint32_t length) {
    for (size_t i = 0; i < length; i++)
        values[i] *= factor;
}

CLONED_FOR_CPU float floats_largest_magnitude(const float *values, uint32_t length) {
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
