/*
 * simd.h: which vector instructions the kernels use.
 *
 * A kernel family keeps one table of functions for each level and indexes it with simd_level.
 * Every level must give the same answers, because a standby may have another CPU.
 */
#ifndef PGSIEVE_CORE_COMMON_SIMD_H
#define PGSIEVE_CORE_COMMON_SIMD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* In rising order of speed on any one CPU. */
typedef enum SimdLevel {
    SIMD_PLAIN,
    SIMD_NEON,
    SIMD_AVX2,
    SIMD_AVX512,
    SIMD_LEVELS
} SimdLevel;

extern SimdLevel simd_level; /* pgsieve.kernel */

bool simd_supported(SimdLevel level);
SimdLevel simd_best_level(void);
const char *simd_level_name(SimdLevel level);

/*
 * The kernel tests define SIMD_EMULATED and supply portable forms of the x86 intrinsics, so that
 * a CPU without AVX-512 can run every x86 level.
 */
#if defined(SIMD_EMULATED)
#define SIMD_X86 1
#define TARGET_AVX2
#define TARGET_AVX512
#elif defined(__x86_64__)
#define SIMD_X86 1
#define TARGET_AVX2 __attribute__((target("avx2,fma,f16c,popcnt,bmi,bmi2")))
#define TARGET_AVX512                                                                              \
    __attribute__((target("avx512f,avx512bw,avx512vl,avx512dq,avx512vpopcntdq,avx512vnni,"         \
                          "avx2,fma,f16c,popcnt,bmi,bmi2")))
#elif defined(__aarch64__)
#define SIMD_ARM 1
#endif

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* Initializes an array of SIMD_LEVELS forms. Those of another architecture need not exist. */
#if defined(SIMD_X86)
#define SIMD_TABLE(plain, neon, avx2, avx512) {plain, NULL, avx2, avx512}
#elif defined(SIMD_ARM)
#define SIMD_TABLE(plain, neon, avx2, avx512) {plain, neon}
#else
#define SIMD_TABLE(plain, neon, avx2, avx512) {plain}
#endif

/*
 * Heads a function in plain C that the compiler vectorizes once for each x86 level, up to `widest`
 * (avx2 or avx512). A call runs the clone for simd_level. `static` may stand before it.
 *
 *     SIMD_CLONES(avx2, float, sum, (const float *values, int count), (values, count)) { ... }
 */
#if defined(__x86_64__) && !defined(SIMD_EMULATED)
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define SIMD_CLONE(target, level, type, name, parameters, arguments)                               \
    target __attribute__((unused)) static type name##_##level parameters {                         \
        return name##_body arguments;                                                              \
    }
#define SIMD_CLONES(widest, type, name, parameters, arguments)                                     \
    type name parameters;                                                                          \
    ALWAYS_INLINE type name##_body parameters;                                                     \
    SIMD_CLONE(, plain, type, name, parameters, arguments)                                         \
    SIMD_CLONE(TARGET_AVX2, avx2, type, name, parameters, arguments)                               \
    SIMD_CLONE(TARGET_AVX512, avx512, type, name, parameters, arguments)                           \
    type name parameters {                                                                         \
        static __typeof__(name) *const clones[] = {name##_plain, NULL, name##_avx2,                \
                                                   name##_##widest};                               \
        return clones[simd_level] arguments;                                                       \
    }                                                                                              \
    ALWAYS_INLINE type name##_body parameters
/* NOLINTEND(bugprone-macro-parentheses) */
#else
#define SIMD_CLONES(widest, type, name, parameters, arguments) type name parameters
#endif

#endif
