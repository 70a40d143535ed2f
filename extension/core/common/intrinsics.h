/*
 * intrinsics.h: the CPU's vector instructions, for the files that spell them out.
 *
 * No other header includes this: the compiler's own takes longer to parse than most files of ours.
 */
#ifndef PGSIEVE_CORE_COMMON_INTRINSICS_H
#define PGSIEVE_CORE_COMMON_INTRINSICS_H

#include "core/common/simd.h"

#if defined(SIMD_X86) && !defined(SIMD_EMULATED)
#include <immintrin.h>
#elif defined(SIMD_ARM)
#include <arm_neon.h>
#endif

#ifdef SIMD_X86
/* _mm512_dpbusd_epi32, around which GCC copies every sum of a loop to another register and back. */
TARGET_AVX512 ALWAYS_INLINE __m512i add_byte_products(__m512i sums, __m512i unsigned_bytes,
                                                      __m512i signed_bytes) {
#ifdef SIMD_EMULATED
    return _mm512_dpbusd_epi32(sums, unsigned_bytes, signed_bytes);
#else
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
    return sums;
#endif
}
#endif

#endif
