/*
 * byte_products.c: the kernel that multiplies a 16-bit query by 8-bit copies.
 */
#include "core/byte_vector.h"

#define AT_ONCE 4

/* Sums for AT_ONCE vectors, which share the loads of the query. */
typedef void (*SumKernel)(const int16_t *query, const ByteVector *const *vectors, size_t length,
                          int32_t *sums);

ALWAYS_INLINE void multiply(SumKernel kernel, ShortVector query, const ByteVector *vectors,
                            uint32_t count, double *products) {
    for (uint32_t first = 0; first < count; first += AT_ONCE) {
        const ByteVector *group[AT_ONCE];
        int32_t sums[AT_ONCE];

#pragma GCC unroll 4
        for (uint32_t i = 0; i < AT_ONCE; i++)
            group[i] = byte_vector_at(vectors, query.dimensions, LESSER(first + i, count - 1));
        kernel(query.codes, group, padded_length(query.dimensions), sums);
#pragma GCC unroll 4
        for (uint32_t i = 0; i < AT_ONCE; i++)
            products[LESSER(first + i, count - 1)] =
                query.scale * group[i]->scale * sums[i] + query.sum * group[i]->offset;
    }
}

ALWAYS_INLINE void sums_plain(const int16_t *query, const ByteVector *const *vectors, size_t length,
                              int32_t *sums) {
    for (int v = 0; v < AT_ONCE; v++) {
        int32_t sum = 0;

        for (size_t i = 0; i < length; i++)
            sum += query[i] * vectors[v]->codes[i];
        sums[v] = sum;
    }
}

static void products_plain(const ShortVector *query, const ByteVector *vectors, uint32_t count,
                           double *products) {
    multiply(sums_plain, *query, vectors, count, products);
}

#ifdef SIMD_X86
TARGET_AVX2 ALWAYS_INLINE void store_totals(const __m256i *lanes, int32_t *sums) {
    __m256i halves = _mm256_hadd_epi32(_mm256_hadd_epi32(lanes[0], lanes[1]),
                                       _mm256_hadd_epi32(lanes[2], lanes[3]));

    _mm_storeu_si128((__m128i *)sums, _mm_add_epi32(_mm256_castsi256_si128(halves),
                                                    _mm256_extracti128_si256(halves, 1)));
}

TARGET_AVX2 ALWAYS_INLINE void sums_avx2(const int16_t *query, const ByteVector *const *vectors,
                                         size_t length, int32_t *sums) {
    __m256i lanes[AT_ONCE] = {0};

    for (size_t i = 0; i < length; i += 16) {
        __m256i part = _mm256_loadu_si256((const __m256i *)(query + i));

#pragma GCC unroll 4
        for (int v = 0; v < AT_ONCE; v++) {
            __m128i codes = _mm_loadu_si128((const __m128i *)(vectors[v]->codes + i));

            lanes[v] =
                _mm256_add_epi32(lanes[v], _mm256_madd_epi16(part, _mm256_cvtepi8_epi16(codes)));
        }
    }
    store_totals(lanes, sums);
}

TARGET_AVX2 static void products_avx2(const ShortVector *query, const ByteVector *vectors,
                                      uint32_t count, double *products) {
    multiply(sums_avx2, *query, vectors, count, products);
}

TARGET_AVX512 ALWAYS_INLINE void sums_avx512(const int16_t *query, const ByteVector *const *vectors,
                                             size_t length, int32_t *sums) {
    __m512i lanes[AT_ONCE] = {0};
    __m256i halved[AT_ONCE];

    for (size_t i = 0; i < length; i += 32) {
        __m512i part = _mm512_loadu_si512(query + i);

#pragma GCC unroll 4
        for (int v = 0; v < AT_ONCE; v++) {
            __m256i codes = _mm256_loadu_si256((const __m256i *)(vectors[v]->codes + i));

            lanes[v] =
                _mm512_add_epi32(lanes[v], _mm512_madd_epi16(part, _mm512_cvtepi8_epi16(codes)));
        }
    }
#pragma GCC unroll 4
    for (int v = 0; v < AT_ONCE; v++)
        halved[v] = _mm256_add_epi32(_mm512_castsi512_si256(lanes[v]),
                                     _mm512_extracti64x4_epi64(lanes[v], 1));
    store_totals(halved, sums);
}

TARGET_AVX512 static void products_avx512(const ShortVector *query, const ByteVector *vectors,
                                          uint32_t count, double *products) {
    multiply(sums_avx512, *query, vectors, count, products);
}
#endif

#ifdef SIMD_ARM
ALWAYS_INLINE void sums_neon(const int16_t *query, const ByteVector *const *vectors, size_t length,
                             int32_t *sums) {
    int32x4_t low[AT_ONCE] = {0}, high[AT_ONCE] = {0};

    for (size_t i = 0; i < length; i += 8) {
        int16x8_t part = vld1q_s16(query + i);

#pragma GCC unroll 4
        for (int v = 0; v < AT_ONCE; v++) {
            int16x8_t codes = vmovl_s8(vld1_s8(vectors[v]->codes + i));

            low[v] = vmlal_s16(low[v], vget_low_s16(part), vget_low_s16(codes));
            high[v] = vmlal_high_s16(high[v], part, codes);
        }
    }
#pragma GCC unroll 4
    for (int v = 0; v < AT_ONCE; v++)
        sums[v] = vaddvq_s32(vaddq_s32(low[v], high[v]));
}

static void products_neon(const ShortVector *query, const ByteVector *vectors, uint32_t count,
                          double *products) {
    multiply(sums_neon, *query, vectors, count, products);
}
#endif

void short_vector_products(const ShortVector *query, const ByteVector *vectors, uint32_t count,
                           double *products) {
    static __typeof__(short_vector_products) *const levels[SIMD_LEVELS] = {
        [SIMD_PLAIN] = products_plain,
#ifdef SIMD_X86
        [SIMD_AVX2] = products_avx2,
        [SIMD_AVX512] = products_avx512,
#endif
#ifdef SIMD_ARM
        [SIMD_NEON] = products_neon,
#endif
    };

    levels[simd_level](query, vectors, count, products);
}
