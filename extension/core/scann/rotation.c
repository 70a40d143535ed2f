/*
 * rotation.c: two rounds of random signs and Hadamard butterflies. Stored codes depend on it, so it
 * must never change.
 *
 * Each stage pairs neighbours and writes their sums to the first half and their differences to the
 * second. That is orthogonal for any even length, so nothing is padded to a power of two.
 */
#include "core/scann/rotation.h"

#define ROUNDS 2

ALWAYS_INLINE void flip_signs(float *values, uint32_t length, uint32_t round) {
    for (uint32_t i = 0; i < length; i++) {
        uint32_t hash = (i + 1 + round * MOST_LENGTH) * 0x9E3779B1U;

        hash = (hash ^ hash >> 15) * 0x85EBCA6BU;
        hash = (hash ^ hash >> 13) * 0xC2B2AE35U;
        values[i] =
            (FloatBits){.bits = (FloatBits){.value = values[i]}.bits ^ (hash & 0x80000000U)}.value;
    }
}

ALWAYS_INLINE void butterflies(const float *restrict from, size_t half, float *restrict sums,
                               float *restrict differences) {
    for (size_t i = 0; i < half; i++) {
        sums[i] = from[2 * i] + from[2 * i + 1];
        differences[i] = from[2 * i] - from[2 * i + 1];
    }
}

SIMD_CLONES(avx512, float, rotate, (float *values, uint32_t length), (values, length)) {
    _Alignas(64) float spare[MOST_LENGTH];
    int stages = 32 - __builtin_clz(length - 1);
    size_t half = (size_t)length / VECTOR_STEP * (VECTOR_STEP / 2);
    float *from = values, *to = spare;

    for (uint32_t round = 0; round < ROUNDS; round++) {
        flip_signs(from, length, round);
        for (int stage = 0; stage < stages; stage++) {
            float *filled = to;

            butterflies(from, half, to, to + half);
            to = from;
            from = filled;
        }
    }
    floats_scale(values, 1 / (float)(1 << stages), length);
    return (float)(ROUNDS * stages + 4) * 0x1p-24F;
}
