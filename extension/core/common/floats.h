/*
 * floats.h: arithmetic on float vectors that rounds the same way on every CPU.
 *
 * Lengths are multiples of VECTOR_STEP: a vector is padded with zeros.
 */
#ifndef PGSIEVE_CORE_COMMON_FLOATS_H
#define PGSIEVE_CORE_COMMON_FLOATS_H

#include "core/common/half.h"
#include "core/common/host.h"
#include "core/common/simd.h"

#define VECTOR_STEP 32

static inline uint32_t padded_length(uint32_t dimensions) {
    return DIVIDE_UP(dimensions, VECTOR_STEP) * VECTOR_STEP;
}

static inline float *floats_alloc(size_t count) {
    return host_alloc_aligned(count * sizeof(float));
}

/* For magnitudes below 2^22. Unlike lrintf, it vectorizes. */
ALWAYS_INLINE float round_float(float value) {
    return (value + 0x1.8p23F) - 0x1.8p23F;
}

/* Unlike a comparison with zero, this never keeps a loop from being vectorized. */
ALWAYS_INLINE float positive_float(float value) {
    return (value + __builtin_fabsf(value)) / 2;
}

ALWAYS_INLINE double positive_double(double value) {
    return (value + __builtin_fabs(value)) / 2;
}

/* Integers in the order of the floats: only an integer minimum or maximum vectorizes. */
ALWAYS_INLINE int32_t flip_negative(int32_t bits) {
    return bits ^ ((bits >> 31) & 0x7FFFFFFF);
}

ALWAYS_INLINE int32_t float_to_ordered(float value) {
    return flip_negative((int32_t)(FloatBits){.value = value}.bits);
}

ALWAYS_INLINE float float_from_ordered(int32_t ordered) {
    return (FloatBits){.bits = (uint32_t)flip_negative(ordered)}.value;
}

float floats_dot(const float *a, const float *b, uint32_t length);
float floats_squared_distance(const float *a, const float *b, uint32_t length);

/* How far those two can stray, relative to the size of their terms. */
static inline double dot_rounding(uint32_t length) {
    return ((double)length / VECTOR_STEP + 16) * 0x1p-23;
}

static inline float floats_norm(const float *values, uint32_t length) {
    return __builtin_sqrtf(floats_dot(values, values, length));
}

/* At least the true norm, even if the squares underflow. */
static inline float norm_bound(const float *values, uint32_t length) {
    return floats_norm(values, length) * 1.001F + 1e-19F;
}

/* sum += factor * addend */
void floats_add_scaled(float *restrict sum, float factor, const float *restrict addend,
                       uint32_t length);
void floats_scale(float *values, float factor, uint32_t length);
float floats_largest_magnitude(const float *values, uint32_t length);
void floats_sort(float *values, size_t count);

#endif
