/*
 * fast_scan.c: the 4-bit look-up kernel at each level.
 *
 * The vector forms look up bytes but add 16-bit words, so a word gathers its even row plus 256
 * times its odd row. A second sum of the odd rows alone separates the two at the end.
 */
#include "core/scann/fast_scan.h"

#include "core/common/intrinsics.h"

static void scan_plain(const uint8_t *tables, const uint8_t *codes, size_t bytes, bool resume,
                       uint16_t *sums) {
    for (uint32_t row = 0; row < BLOCK_ROWS; row++) {
        uint16_t sum = resume ? sums[row] : 0;

        for (size_t subspace = 0; subspace < bytes / SUBSPACE_BYTES; subspace++)
            sum += tables[subspace * SUBSPACE_BYTES + fast_scan_code(codes, row, subspace)];
        sums[row] = sum;
    }
}

#ifdef SIMD_X86
/* Stores the sums of 16 rows. Each 128-bit lane holds the partial sums of other subspaces. */
TARGET_AVX2 ALWAYS_INLINE void finish_x86(__m256i both, __m256i odd, bool resume, uint16_t *sums) {
    __m256i even = _mm256_sub_epi16(both, _mm256_slli_epi16(odd, 8));
    __m256i total = _mm256_add_epi16(_mm256_permute2x128_si256(even, odd, 0x20),
                                     _mm256_permute2x128_si256(even, odd, 0x31));

    if (resume)
        total = _mm256_add_epi16(total, _mm256_loadu_si256((__m256i *)sums));
    _mm256_storeu_si256((__m256i *)sums, total);
}

TARGET_AVX2 static void scan_avx2(const uint8_t *tables, const uint8_t *codes, size_t bytes,
                                  bool resume, uint16_t *sums) {
    __m256i nibble = _mm256_set1_epi8(15);
    __m256i low_both = _mm256_setzero_si256();
    __m256i low_odd = low_both, high_both = low_both, high_odd = low_both;

#pragma GCC unroll 2
    for (size_t at = 0; at < bytes; at += 32) {
        __m256i pairs = _mm256_loadu_si256((const __m256i *)(codes + at));
        __m256i table = _mm256_loadu_si256((const __m256i *)(tables + at));
        __m256i low = _mm256_shuffle_epi8(table, _mm256_and_si256(pairs, nibble));
        __m256i high =
            _mm256_shuffle_epi8(table, _mm256_and_si256(_mm256_srli_epi16(pairs, 4), nibble));

        low_both = _mm256_add_epi16(low_both, low);
        low_odd = _mm256_add_epi16(low_odd, _mm256_srli_epi16(low, 8));
        high_both = _mm256_add_epi16(high_both, high);
        high_odd = _mm256_add_epi16(high_odd, _mm256_srli_epi16(high, 8));
    }
    finish_x86(low_both, low_odd, resume, sums);
    finish_x86(high_both, high_odd, resume, sums + 16);
}

TARGET_AVX512 ALWAYS_INLINE __m256i add_halves(__m512i words) {
    return _mm256_add_epi16(_mm512_castsi512_si256(words), _mm512_extracti64x4_epi64(words, 1));
}

TARGET_AVX512 static void scan_avx512(const uint8_t *tables, const uint8_t *codes, size_t bytes,
                                      bool resume, uint16_t *sums) {
    __m512i nibble = _mm512_set1_epi8(15);
    __m512i low_both = _mm512_setzero_si512();
    __m512i low_odd = low_both, high_both = low_both, high_odd = low_both;

    for (size_t at = 0; at < bytes; at += 64) {
        __m512i pairs = _mm512_loadu_si512(codes + at);
        __m512i table = _mm512_loadu_si512(tables + at);
        __m512i low = _mm512_shuffle_epi8(table, _mm512_and_si512(pairs, nibble));
        __m512i high =
            _mm512_shuffle_epi8(table, _mm512_and_si512(_mm512_srli_epi16(pairs, 4), nibble));

        low_both = _mm512_add_epi16(low_both, low);
        low_odd = _mm512_add_epi16(low_odd, _mm512_srli_epi16(low, 8));
        high_both = _mm512_add_epi16(high_both, high);
        high_odd = _mm512_add_epi16(high_odd, _mm512_srli_epi16(high, 8));
    }
    finish_x86(add_halves(low_both), add_halves(low_odd), resume, sums);
    finish_x86(add_halves(high_both), add_halves(high_odd), resume, sums + 16);
}
#endif

#ifdef SIMD_ARM
/* Stores the sums of 16 rows. */
ALWAYS_INLINE void finish_neon(uint16x8_t both, uint16x8_t odd, bool resume, uint16_t *sums) {
    uint16x8_t even = vsubq_u16(both, vshlq_n_u16(odd, 8));

    vst1q_u16(sums, resume ? vaddq_u16(even, vld1q_u16(sums)) : even);
    vst1q_u16(sums + 8, resume ? vaddq_u16(odd, vld1q_u16(sums + 8)) : odd);
}

static void scan_neon(const uint8_t *tables, const uint8_t *codes, size_t bytes, bool resume,
                      uint16_t *sums) {
    uint16x8_t low_both = vdupq_n_u16(0);
    uint16x8_t low_odd = low_both, high_both = low_both, high_odd = low_both;

#pragma GCC unroll 4
    for (size_t at = 0; at < bytes; at += 16) {
        uint8x16_t pairs = vld1q_u8(codes + at);
        uint8x16_t table = vld1q_u8(tables + at);
        uint16x8_t low = vreinterpretq_u16_u8(vqtbl1q_u8(table, vandq_u8(pairs, vdupq_n_u8(15))));
        uint16x8_t high = vreinterpretq_u16_u8(vqtbl1q_u8(table, vshrq_n_u8(pairs, 4)));

        low_both = vaddq_u16(low_both, low);
        low_odd = vsraq_n_u16(low_odd, low, 8);
        high_both = vaddq_u16(high_both, high);
        high_odd = vsraq_n_u16(high_odd, high, 8);
    }
    finish_neon(low_both, low_odd, resume, sums);
    finish_neon(high_both, high_odd, resume, sums + 16);
}
#endif

void fast_scan(const uint8_t *tables, const uint8_t *codes, size_t bytes, bool resume,
               uint16_t *sums) {
    static __typeof__(fast_scan) *const levels[SIMD_LEVELS] =
        SIMD_TABLE(scan_plain, scan_neon, scan_avx2, scan_avx512);

    levels[simd_level](tables, codes, bytes, resume, sums);
}
