/*
 * panel_kernels.c: each level's primitives for panel_kernels.inc.
 *
 * A row's int8 codes are stored plus 128, because x86 multiplies unsigned bytes by signed ones.
 * Its sums therefore start at -128 times the centroid's sums. They may wrap around on the way.
 */
#include "core/scann/panels.h"

#include <math.h>
#include <string.h>

#include "core/common/intrinsics.h"

#define PANELS_AT_ONCE 64

ALWAYS_INLINE int32_t load_four(const uint8_t *codes) {
    int32_t four;

    memcpy(&four, codes, 4);
    return four;
}

typedef float Floats_plain;
typedef int32_t Sums_plain;
#define all_plain(value) ((float)(value))
#define at_most_plain(a, b) ((uint32_t)((a) <= (b)))
#define start_sums_plain(panel) 0
#define finish_sums_plain(sums) ((float)(sums))

ALWAYS_INLINE int32_t add_four_plain(int32_t sum, const uint8_t *row, const int8_t *centroid) {
    for (int i = 0; i < 4; i++)
        sum += (row[i] - 128) * centroid[i];
    return sum;
}

#define AT_LEVEL(name) name##_plain
#define TARGET
#define LANES 1
#include "core/scann/panel_kernels.inc"

#ifdef SIMD_X86
typedef __m256 Floats_avx2;
typedef int16_t Sums_avx2 __attribute__((vector_size(32)));
#define all_avx2 _mm256_set1_ps
#define at_most_avx2(a, b) ((uint32_t)_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LE_OQ)))
#define start_sums_avx2(panel) ((Sums_avx2)_mm256_loadu_si256((const __m256i *)(panel)) * -128)
#define finish_sums_avx2(sums)                                                                     \
    _mm256_cvtepi32_ps(_mm256_madd_epi16((__m256i)(sums), _mm256_set1_epi16(1)))

TARGET_AVX2 ALWAYS_INLINE Sums_avx2 add_four_avx2(Sums_avx2 sums, const uint8_t *row,
                                                  const int8_t *panel) {
    sums += (Sums_avx2)_mm256_maddubs_epi16(_mm256_set1_epi32(load_four(row)),
                                            _mm256_loadu_si256((const __m256i *)panel));
#ifndef SIMD_EMULATED
    __asm__("" : "+x"(sums)); /* or GCC regroups the additions and runs out of registers */
#endif
    return sums;
}

#define AT_LEVEL(name) name##_avx2
#define TARGET TARGET_AVX2
#define LANES 8
#include "core/scann/panel_kernels.inc"

typedef __m512 Floats_avx512;
typedef __m512i Sums_avx512;
#define all_avx512 _mm512_set1_ps
#define at_most_avx512(a, b) ((uint32_t)_mm512_cmp_ps_mask(a, b, _CMP_LE_OQ))
#define start_sums_avx512(panel)                                                                   \
    _mm512_madd_epi16(_mm512_loadu_si512(panel), _mm512_set1_epi16(-128))
typedef int32_t SixteenIntegers __attribute__((vector_size(64)));
#define finish_sums_avx512(sums) __builtin_convertvector((SixteenIntegers)(sums), __m512)

TARGET_AVX512 ALWAYS_INLINE Sums_avx512 add_four_avx512(Sums_avx512 sums, const uint8_t *row,
                                                        const int8_t *panel) {
    return add_byte_products(sums, _mm512_set1_epi32(load_four(row)), _mm512_loadu_si512(panel));
}

#define AT_LEVEL(name) name##_avx512
#define TARGET TARGET_AVX512
#define LANES 16
#include "core/scann/panel_kernels.inc"
#endif

#ifdef SIMD_ARM
typedef float32x4_t Floats_neon;
typedef int16x8x2_t Sums_neon; /* a lane for each of the four codes of four centroids */
#define all_neon vdupq_n_f32
#define at_most_neon(a, b) vaddvq_u32(vandq_u32(vcleq_f32(a, b), (uint32x4_t){1, 2, 4, 8}))
#define start_sums_neon(panel) ((Sums_neon){{vdupq_n_s16(0), vdupq_n_s16(0)}})
#define finish_sums_neon(sums)                                                                     \
    vcvtq_f32_s32(vpaddq_s32(vpaddlq_s16((sums).val[0]), vpaddlq_s16((sums).val[1])))

ALWAYS_INLINE Sums_neon add_four_neon(Sums_neon sums, const uint8_t *row, const int8_t *panel) {
    int8x16_t codes = veorq_s8(vreinterpretq_s8_s32(vdupq_n_s32(load_four(row))), vdupq_n_s8(-128));
    int8x16_t four_centroids = vld1q_s8(panel);

    sums.val[0] = vmlal_s8(sums.val[0], vget_low_s8(codes), vget_low_s8(four_centroids));
    sums.val[1] = vmlal_high_s8(sums.val[1], codes, four_centroids);
    return sums;
}

#define AT_LEVEL(name) name##_neon
#define TARGET
#define LANES 4
#include "core/scann/panel_kernels.inc"
#endif

const PanelKernels *panel_kernels(void) {
    static const PanelKernels *const levels[SIMD_LEVELS] =
        SIMD_TABLE(&kernels_plain, &kernels_neon, &kernels_avx2, &kernels_avx512);

    return levels[simd_level];
}
