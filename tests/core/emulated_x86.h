/*
 * emulated_x86.h: portable forms of the x86 intrinsics, from SIMDe, plus those that it lacks.
 */
#define SIMD_EMULATED
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/fma.h>

#include <stdint.h>
#include <string.h>

static inline __m512i load_selected(uint64_t mask, const void *from, size_t element_bytes) {
    uint8_t bytes[64] = {0};

    for (size_t i = 0; i < sizeof(bytes); i++)
        if (mask >> i / element_bytes & 1)
            bytes[i] = ((const uint8_t *)from)[i];
    return _mm512_loadu_si512(bytes);
}

#undef _mm512_maskz_loadu_epi32
#define _mm512_maskz_loadu_epi32(mask, from) load_selected(mask, from, 4)
#undef _mm512_maskz_loadu_epi64
#define _mm512_maskz_loadu_epi64(mask, from) load_selected(mask, from, 8)

/* SIMDe's forms read the lanes that are masked off, which the instruction does not. */
#undef _mm256_maskload_epi64
#define _mm256_maskload_epi64(from, mask)                                                          \
    _mm512_castsi512_si256(load_selected(_mm256_movemask_pd(_mm256_castsi256_pd(mask)), from, 8))

#undef _mm256_maskload_epi32
#define _mm256_maskload_epi32(from, mask)                                                          \
    _mm512_castsi512_si256(load_selected(_mm256_movemask_ps(_mm256_castsi256_ps(mask)), from, 4))

/* SIMDe 0.7 gives this alias the arguments of the masked form. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

/* SIMDe defines all of these or none, and newer compilers have some without AVX. */
#undef _CMP_LE_OQ
#define _CMP_LE_OQ SIMDE_CMP_LE_OQ
