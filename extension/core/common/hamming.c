/*
 * hamming.c: the plain Hamming kernel, which is the specification, and each level's primitives.
 */
#include "core/common/hamming.h"

#include <string.h>

#include "core/common/host.h"
#include "core/common/intrinsics.h"

/* A CPU's own prefetcher stops at each 4 kB boundary, so long runs are prefetched by hand. */
#define WORDS_AHEAD 128
#define WORDS_PER_LINE 8

ALWAYS_INLINE uint32_t filter_one_by_one(const uint64_t *codes, uint32_t count, uint32_t words,
                                         const uint64_t *query, uint32_t limit, NearCode *near) {
    uint32_t found = 0;

    for (uint32_t index = 0; index < count; index++, codes += words) {
        uint32_t distance = 0;

        for (uint32_t word = 0; word < words; word++)
            distance += (uint32_t)__builtin_popcountll(codes[word] ^ query[word]);
        if (distance <= limit)
            near[found++] = (NearCode){(uint16_t)index, (uint16_t)distance};
    }
    return found;
}

#ifdef SIMD_X86
#define LEVEL(name) name##_avx2
#define TARGET TARGET_AVX2
#define LANES 4

typedef __m256i Vector_avx2;

TARGET ALWAYS_INLINE __m256i splat_avx2(uint64_t word) {
    return _mm256_set1_epi64x((int64_t)word);
}

TARGET ALWAYS_INLINE __m256i load_avx2(const uint64_t *words) {
    return _mm256_loadu_si256((const __m256i *)words);
}

TARGET ALWAYS_INLINE __m256i load_some_avx2(const uint64_t *words, size_t count) {
    return _mm256_maskload_epi64(
        (const void *)words, _mm256_cmpgt_epi64(splat_avx2(count), _mm256_setr_epi64x(0, 1, 2, 3)));
}

#define store_avx2(words, vector) _mm256_storeu_si256((__m256i *)(words), vector)
#define add_avx2 _mm256_add_epi64

/* (4 + one nibble's ones) - (4 - the other's) is the byte's, so one instruction adds all 16. */
TARGET ALWAYS_INLINE __m256i distances_avx2(__m256i a, __m256i b) {
    __m256i ones_in = _mm256_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4, 0, 1, 1, 2,
                                       1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4);
    __m256i four = _mm256_set1_epi8(4);
    __m256i nibble = _mm256_set1_epi8(0x0F);
    __m256i bits = _mm256_xor_si256(a, b);
    __m256i low = _mm256_and_si256(bits, nibble);
    __m256i high = _mm256_and_si256(_mm256_srli_epi16(bits, 4), nibble);

    return _mm256_sad_epu8(_mm256_shuffle_epi8(_mm256_add_epi8(four, ones_in), low),
                           _mm256_shuffle_epi8(_mm256_sub_epi8(four, ones_in), high));
}

/* Moving data between the two halves of a register is slow, so this does it as little as it can. */
TARGET ALWAYS_INLINE __m256i fold_avx2(const __m256i *parts, size_t count) {
    __m256i halves;

    if (count == 2)
        return _mm256_add_epi64(_mm256_unpacklo_epi64(parts[0], parts[1]),
                                _mm256_unpackhi_epi64(parts[0], parts[1]));
    halves = _mm256_madd_epi16(_mm256_packus_epi32(_mm256_packus_epi32(parts[0], parts[1]),
                                                   _mm256_packus_epi32(parts[2], parts[3])),
                               _mm256_set1_epi16(1));
    halves = _mm256_add_epi32(halves, _mm256_permute2x128_si256(halves, halves, 1));

    /* Widens the four sums, which both halves now hold, to 64 bits. */
    return _mm256_shuffle_epi8(
        halves, _mm256_setr_epi32(~0xFEFF, -1, ~0xFAFB, -1, ~0xF6F7, -1, ~0xF2F3, -1));
}

TARGET ALWAYS_INLINE __m256i in_order_avx2(__m256i sums, size_t count) {
    return count == 2 ? _mm256_permute4x64_epi64(sums, 0xD8) : sums;
}

TARGET ALWAYS_INLINE uint32_t at_most_avx2(__m256i values, __m256i limit) {
    return (uint32_t)_mm256_movemask_pd(_mm256_castsi256_pd(_mm256_cmpgt_epi64(values, limit))) ^
           0xF;
}

#include "core/common/hamming_filter.inc"

#define LEVEL(name) name##_avx512
#define TARGET TARGET_AVX512
#define LANES 8

typedef __m512i Vector_avx512;

#define splat_avx512(word) _mm512_set1_epi64((int64_t)(word))
#define load_avx512 _mm512_loadu_si512
#define load_some_avx512(words, count) _mm512_maskz_loadu_epi64((1U << (count)) - 1, words)
#define store_avx512 _mm512_storeu_si512
#define add_avx512 _mm512_add_epi64
#define distances_avx512(a, b) _mm512_popcnt_epi64(_mm512_xor_si512(a, b))
#define in_order_avx512(sums, count) (sums)
#define at_most_avx512 _mm512_cmple_epi64_mask

TARGET ALWAYS_INLINE __m512i add_pairs_avx512(__m512i a, __m512i b) {
    return _mm512_add_epi64(
        _mm512_permutex2var_epi64(a, _mm512_set_epi64(14, 12, 10, 8, 6, 4, 2, 0), b),
        _mm512_permutex2var_epi64(a, _mm512_set_epi64(15, 13, 11, 9, 7, 5, 3, 1), b));
}

TARGET ALWAYS_INLINE __m512i fold_avx512(__m512i *parts, size_t count) {
#pragma GCC unroll 4
    for (; count > 1; count /= 2)
#pragma GCC unroll 4
        for (size_t i = 0; i < count / 2; i++)
            parts[i] = add_pairs_avx512(parts[2 * i], parts[2 * i + 1]);
    return parts[0];
}

#include "core/common/hamming_filter.inc"
#endif

#ifdef SIMD_ARM
#define LEVEL(name) name##_neon
#define TARGET
#define LANES 2

typedef uint64x2_t Vector_neon;

#define splat_neon vdupq_n_u64
#define load_neon vld1q_u64
#define load_some_neon(words, count) vcombine_u64(vld1_u64(words), vdup_n_u64(0))
#define store_neon vst1q_u64
#define add_neon vaddq_u64
#define in_order_neon(sums, count) (sums)

ALWAYS_INLINE uint64x2_t distances_neon(uint64x2_t a, uint64x2_t b) {
    return vpaddlq_u32(vpaddlq_u16(vpaddlq_u8(vcntq_u8(vreinterpretq_u8_u64(veorq_u64(a, b))))));
}

ALWAYS_INLINE uint64x2_t fold_neon(const uint64x2_t *parts, size_t count) {
    uint64x2_t front = vpaddq_u64(parts[0], parts[1]);

    return count == 2 ? front : vpaddq_u64(front, vpaddq_u64(parts[2], parts[3]));
}

ALWAYS_INLINE uint32_t at_most_neon(uint64x2_t values, uint64x2_t limit) {
    return (uint32_t)vaddvq_u64(vandq_u64(vcleq_u64(values, limit), (uint64x2_t){1, 2}));
}

#include "core/common/hamming_filter.inc"
#endif

uint32_t hamming_filter(const uint64_t *codes, uint32_t count, uint32_t words,
                        const uint64_t *query, uint32_t limit, NearCode *near) {
    switch (simd_level) {
#ifdef SIMD_X86
    case SIMD_AVX512:
        return filter_avx512(codes, count, words, query, limit, near);
    case SIMD_AVX2:
        return filter_avx2(codes, count, words, query, limit, near);
#endif
#ifdef SIMD_ARM
    case SIMD_NEON:
        return filter_neon(codes, count, words, query, limit, near);
#endif
    default:
        return filter_one_by_one(codes, count, words, query, limit, near);
    }
}

SIMD_CLONES(avx2, uint64_t, hamming_distance,
            (const uint8_t *left, const uint8_t *right, size_t bytes), (left, right, bytes)) {
    uint64_t distance = 0;
    size_t done = 0;

    for (; done + sizeof(uint64_t) <= bytes; done += sizeof(uint64_t)) {
        uint64_t a, b;

        memcpy(&a, left + done, sizeof(a));
        memcpy(&b, right + done, sizeof(b));
        distance += (uint64_t)__builtin_popcountll(a ^ b);
    }
    for (; done < bytes; done++)
        distance += (uint64_t)__builtin_popcount(left[done] ^ right[done]);
    return distance;
}

uint32_t code_weight(const void *code, uint32_t words) {
    static const uint8_t zeroes[MAX_CODE_BITS / 8];

    return (uint32_t)hamming_distance(code, zeroes, words * sizeof(uint64_t));
}
