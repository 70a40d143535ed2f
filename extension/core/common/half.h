/*
 * half.h: the two 16-bit forms of a float, in plain C so that every CPU agrees.
 */
#ifndef PGSIEVE_CORE_COMMON_HALF_H
#define PGSIEVE_CORE_COMMON_HALF_H

#include <stdint.h>

typedef union FloatBits {
    float value;
    uint32_t bits;
} FloatBits;

/* Exact. Free of branches, so that loops over it vectorize. */
static inline float half_to_float(uint16_t code) {
    int32_t magnitude = code & 0x7FFF;
    uint32_t is_subnormal = -(uint32_t)(magnitude < 0x0400);
    uint32_t is_special = -(uint32_t)(magnitude >= 0x7C00);
    uint32_t normal = (((uint32_t)magnitude << 13) + 0x38000000U) | (is_special & 0x7F800000U);
    FloatBits subnormal = {.value = (float)magnitude * 0x1p-24F};
    FloatBits result = {.bits = (subnormal.bits & is_subnormal) | (normal & ~is_subnormal) |
                                (uint32_t)(code & 0x8000) << 16};

    return result.value;
}

/* bfloat16, the upper half of a float32. */
typedef uint16_t BFloat16;

static inline float bf16_value(BFloat16 half) {
    return (FloatBits){.bits = (uint32_t)half << 16}.value;
}

/* For values that are not negative. Infinity and the default NaN stay as they are. */
static inline BFloat16 bf16_round_up(float value) {
    return (BFloat16)(((FloatBits){.value = value}.bits + 0xFFFF) >> 16);
}

#endif
