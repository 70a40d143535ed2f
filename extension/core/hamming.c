/*
 * hamming.c: the plain Hamming kernel, which is the specification, and each level's primitives.
 */
#include "core/hamming.h"

#include <string.h>

#include "core/host.h"
#include "core/simd.h"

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

CLONED_FOR_CPU static uint32_t filter_plain(const uint64_t *codes, uint32_t count, uint32_t words,
                                            const uint64_t *query, uint32_t limit, NearCode *near) {
    return filter_one_by_one(codes, count, words, query, limit, near);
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

#define differ_avx2 _mm256_xor_si256
#define add_avx2 _mm256_add_epi64

TARGET ALWAYS_INLINE __m256i count_bits_avx2(__m256i bits) {
    __m256i ones_in = _mm256_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4, 0, 1, 1, 2,
                                       1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4);
    __m256i nibble = _mm256_set1_epi8(0x0F);

    return _mm256_add_epi8(
        _mm256_shuffle_epi8(ones_in, _mm256_and_si256(bits, nibble)),
        _mm256_shuffle_epi8(ones_in, _mm256_and_si256(_mm256_srli_epi16(bits, 4), nibble)));
}

TARGET ALWAYS_INLINE __m256i fold_avx2(__m256i a, __m256i b) {
    return _mm256_permute4x64_epi64(
        _mm256_add_epi64(_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b)), 0xD8);
}

TARGET ALWAYS_INLINE __m256i total_avx2(__m256i counts) {
    return _mm256_sad_epu8(counts, _mm256_setzero_si256());
}

TARGET ALWAYS_INLINE uint32_t at_most_avx2(__m256i values, __m256i limit) {
    return (uint32_t)_mm256_movemask_pd(_mm256_castsi256_pd(_mm256_cmpgt_epi64(values, limit))) ^
           0xF;
}

#include "core/hamming_filter.inc"

#define LEVEL(name) name##_avx512
#define TARGET TARGET_AVX512
#define LANES 8

typedef __m512i Vector_avx512;

#define splat_avx512(word) _mm512_set1_epi64((int64_t)(word))
#define load_avx512 _mm512_loadu_si512
#define load_some_avx512(words, count) _mm512_maskz_loadu_epi64((1U << (count)) - 1, words)
#define differ_avx512 _mm512_xor_si512
#define add_avx512 _mm512_add_epi64
#define count_bits_avx512 _mm512_popcnt_epi64
#define total_avx512(counts) (counts)
#define at_most_avx512 _mm512_cmple_epi64_mask

TARGET ALWAYS_INLINE __m512i fold_avx512(__m512i a, __m512i b) {
    return _mm512_add_epi64(
        _mm512_permutex2var_epi64(a, _mm512_set_epi64(14, 12, 10, 8, 6, 4, 2, 0), b),
        _mm512_permutex2var_epi64(a, _mm512_set_epi64(15, 13, 11, 9, 7, 5, 3, 1), b));
}

#include "core/hamming_filter.inc"
#endif

#ifdef SIMD_ARM
#define LEVEL(name) name##_neon
#define TARGET
#define LANES 2

typedef uint64x2_t Vector_neon;

#define splat_neon vdupq_n_u64
#define load_neon vld1q_u64
#define load_some_neon(words, count) vcombine_u64(vld1_u64(words), vdup_n_u64(0))
#define differ_neon veorq_u64
#define add_neon vaddq_u64
#define count_bits_neon(bits) vreinterpretq_u64_u8(vcntq_u8(vreinterpretq_u8_u64(bits)))
#define fold_neon vpaddq_u64
#define total_neon(counts) vpaddlq_u32(vpaddlq_u16(vpaddlq_u8(vreinterpretq_u8_u64(counts))))

ALWAYS_INLINE uint32_t at_most_neon(uint64x2_t values, uint64x2_t limit) {
    return (uint32_t)vaddvq_u64(vandq_u64(vcleq_u64(values, limit), (uint64x2_t){1, 2}));
}

#include "core/hamming_filter.inc"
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
        return filter_plain(codes, count, words, query, limit, near);
    }
}

CLONED_FOR_CPU static uint64_t count_differences(const uint8_t *left, const uint8_t *right,
                                                 size_t bytes) {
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

uint64_t hamming_distance(const uint8_t *left, const uint8_t *right, size_t bytes) {
    return count_differences(left, right, bytes);
}
