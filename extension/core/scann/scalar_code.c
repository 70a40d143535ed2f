/*
 * scalar_code.c: uniform quantization of rotated residuals, as in extended RaBitQ (Gao et al.).
 */
#include "core/scann/scalar_code.h"

#include <math.h>

#include "core/common/intrinsics.h"

/* By bits: the step, in standard deviations, that gives a Gaussian the least error (Max, 1960). */
static const float best_steps[] = {[4] = 0.3352F, [5] = 0.1881F, [6] = 0.1041F, [8] = 0.0308F};

/* The processor's own prefetching starts afresh every 4 kB, which slows a long run of codes. */
#define BYTES_AHEAD 2048

/* Calls `body` with a constant for its last argument, so that its loops have constant shifts. */
#define WITH_CONSTANT_BITS(bits, body, ...)                                                        \
    ((bits) == 4   ? body(__VA_ARGS__, 4)                                                          \
     : (bits) == 5 ? body(__VA_ARGS__, 5)                                                          \
     : (bits) == 6 ? body(__VA_ARGS__, 6)                                                          \
                   : body(__VA_ARGS__, 8))

ALWAYS_INLINE int upper_width(int bits) {
    return bits == 8 ? 8 : 4;
}

ALWAYS_INLINE size_t plane_size(uint32_t length, int width) {
    return (size_t)length / VECTOR_STEP * (VECTOR_STEP / 8) * width;
}

ALWAYS_INLINE uint8_t field_of(uint8_t byte, int field, int width) {
    return byte >> field * width & ((1 << width) - 1);
}

/* Stores `width` bits of each level, from bit `lowest` up. */
ALWAYS_INLINE void pack_plane(const uint8_t *restrict levels, uint32_t length, int lowest,
                              int width, uint8_t *restrict plane) {
    size_t bytes = plane_size(length, width);

    for (size_t i = 0; i < bytes; i++) {
        uint8_t byte = 0;

#pragma GCC unroll 8
        for (int field = 0; field < 8 / width; field++)
            byte |= (levels[field * bytes + i] >> lowest & ((1 << width) - 1)) << field * width;
        plane[i] = byte;
    }
}

ALWAYS_INLINE void pack(const uint8_t *levels, uint32_t length, uint8_t *code, int bits) {
    int upper = upper_width(bits);

    pack_plane(levels, length, bits - upper, upper, code);
    if (bits > upper)
        pack_plane(levels, length, 0, bits - upper, code + plane_size(length, upper));
}

SIMD_CLONES(avx512, float, code_encode, (float *restrict residual, CodeShape shape, uint8_t *code),
            (residual, shape, code)) {
    _Alignas(64) float centered[MOST_LENGTH];
    _Alignas(64) uint8_t levels[MOST_LENGTH];
    size_t length = shape.length;
    int32_t highest = (1 << shape.bits) - 1;
    float middle = (float)highest / 2, squared = floats_dot(residual, residual, length);
    float step = fminf(best_steps[shape.bits] * sqrtf(squared / (float)length),
                       floats_largest_magnitude(residual, length) / middle);
    float inverse = squared > 1e-36F ? 1 / step : 0;

    for (size_t i = 0; i < length; i++) {
        int32_t level = (int32_t)round_float(residual[i] * inverse + middle);

        level = LESSER(GREATER(level, 0), highest);
        levels[i] = (uint8_t)level;
        centered[i] = (float)level - middle;
    }
    WITH_CONSTANT_BITS(shape.bits, pack, levels, length, code);
    step = inverse > 0 ? squared / floats_dot(residual, centered, length) : 0;
    floats_add_scaled(residual, -step, centered, length);
    return step;
}

ALWAYS_INLINE void unpack_plane(const uint8_t *restrict plane, uint32_t length, int width,
                                bool is_upper, uint8_t *restrict levels) {
    size_t bytes = plane_size(length, width);

#pragma GCC unroll 8
    for (int field = 0; field < 8 / width; field++, levels += bytes)
        for (size_t i = 0; i < bytes; i++)
            levels[i] = (is_upper ? 0 : levels[i] << width) | field_of(plane[i], field, width);
}

ALWAYS_INLINE void unpack(const uint8_t *code, uint32_t length, uint8_t *levels, int bits) {
    int upper = upper_width(bits);

    unpack_plane(code, length, upper, true, levels);
    if (bits > upper)
        unpack_plane(code + plane_size(length, upper), length, bits - upper, false, levels);
}

SIMD_CLONES(avx512, void, code_add,
            (const uint8_t *code, CodeShape shape, float step, float *restrict sum),
            (code, shape, step, sum)) {
    _Alignas(64) uint8_t levels[MOST_LENGTH];
    float middle = (float)((1 << shape.bits) - 1) / 2;

    WITH_CONSTANT_BITS(shape.bits, unpack, code, shape.length, levels);
    for (size_t i = 0; i < shape.length; i++)
        /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): planes fill it. */
        sum[i] += step * ((float)levels[i] - middle);
}

/* The kernel reads whole registers of the bytes, and multiplies those past the end by zero. */
Sq16Vector sq16_create(uint32_t length) {
    size_t bytes = (size_t)DIVIDE_UP(length, 64) * 64 + 64;
    int16_t *codes = host_alloc_aligned(length * sizeof(int16_t) + 2 * bytes);
    int8_t *high_bytes = (int8_t *)(codes + length);

    return (Sq16Vector){length, .codes = codes, high_bytes, high_bytes + bytes};
}

SIMD_CLONES(avx512, void, sq16_encode, (const float *values, Sq16Vector *copy), (values, copy)) {
    size_t length = copy->length;
    int16_t *restrict codes = copy->codes;
    int8_t *restrict high = copy->high_bytes, *restrict low = copy->low_bytes;
    float root = sqrtf((float)length), largest = floats_largest_magnitude(values, length);

    /* By Cauchy-Schwarz, twice a product with 8-bit levels then fits 32 bits. */
    float step = fmaxf(largest / 32000, floats_norm(values, length) * root / 8.3e6F);
    float inverse = largest > 1e-18F ? 1 / step : 0;
    uint64_t squares = 0;
    int32_t sum = 0;

    for (size_t i = 0; i < length; i++) {
        int32_t code = (int32_t)round_float(values[i] * inverse);

        codes[i] = (int16_t)code;
        high[i] = (int8_t)((code + 128) >> 8);
        low[i] = (int8_t)code;
        sum += code;
        squares += (uint32_t)(code * code);
    }
    copy->code_sum = (uint32_t)sum;
    copy->scale = inverse > 0 ? 1.0 / inverse : 0;
    copy->squared_norm = copy->scale * copy->scale * (double)squares;
    copy->error = (inverse > 0 ? 0.51F * step : largest) * root;
}

/* The sum of levels times codes may wrap around. Centering the levels brings it back. */
ALWAYS_INLINE double product_of_sum(const Sq16Vector *vector, uint32_t sum, int bits) {
    return vector->scale / 2 * (int32_t)(2 * sum - ((1U << bits) - 1) * vector->code_sum);
}

ALWAYS_INLINE uint32_t plane_sum(const Sq16Vector *vector, const uint8_t *plane, int width) {
    size_t bytes = plane_size(vector->length, width);
    uint32_t sum = 0;

#pragma GCC unroll 8
    for (int field = 0; field < 8 / width; field++)
        for (size_t i = 0; i < bytes; i++)
            sum += (uint32_t)(vector->codes[field * bytes + i] *
                              (int16_t)field_of(plane[i], field, width));
    return sum;
}

ALWAYS_INLINE void multiply(const Sq16Vector *vector, const uint8_t *codes, size_t stride,
                            uint32_t count, double *restrict products, int bits) {
    int upper = upper_width(bits);

    for (uint32_t i = 0; i < count; i++, codes += stride) {
        uint32_t sum = plane_sum(vector, codes, upper) << (bits - upper);

        if (bits > upper)
            sum += plane_sum(vector, codes + plane_size(vector->length, upper), bits - upper);
        products[i] = product_of_sum(vector, sum, bits);
    }
}

static void products_in_words(const Sq16Vector *vector, uint32_t bits, const uint8_t *codes,
                              size_t stride, uint32_t count, double *products) {
    WITH_CONSTANT_BITS(bits, multiply, vector, codes, stride, count, products);
}

#ifdef SIMD_X86
/* The products of one register of a plane, in 32-bit lanes. Its fields' sums fit 16 bits. */
TARGET_AVX2 ALWAYS_INLINE __m256i field_lanes(const Sq16Vector *vector, __m256i packed, size_t at,
                                              int width) {
    __m256i high = _mm256_setzero_si256(), low = high;

#pragma GCC unroll 8
    for (int field = 0; field < 8 / width; field++, at += plane_size(vector->length, width)) {
        __m256i levels = _mm256_and_si256(_mm256_srli_epi16(packed, field * width),
                                          _mm256_set1_epi8((char)((1 << width) - 1)));
        __m256i high_bytes = _mm256_loadu_si256((const __m256i *)(vector->high_bytes + at));
        __m256i low_bytes = _mm256_loadu_si256((const __m256i *)(vector->low_bytes + at));

        high = _mm256_add_epi16(high, _mm256_maddubs_epi16(levels, high_bytes));
        low = _mm256_add_epi16(low, _mm256_maddubs_epi16(levels, low_bytes));
    }
    return _mm256_add_epi32(_mm256_madd_epi16(high, _mm256_set1_epi16(256)),
                            _mm256_madd_epi16(low, _mm256_set1_epi16(1)));
}

TARGET_AVX2 ALWAYS_INLINE __m256i plane_lanes_avx2(const Sq16Vector *vector, const uint8_t *plane,
                                                   int width) {
    size_t bytes = plane_size(vector->length, width), at = 0;
    __m256i lanes = _mm256_setzero_si256(), packed;

    for (; at + 32 <= bytes; at += 32) {
        packed = _mm256_loadu_si256((const __m256i *)(plane + at));
        lanes = _mm256_add_epi32(lanes, field_lanes(vector, packed, at, width));
    }
    if (at == bytes)
        return lanes;
    packed =
        _mm256_maskload_epi32((const int *)(plane + at),
                              _mm256_cmpgt_epi32(_mm256_set1_epi32((int)(bytes - at)),
                                                 _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28)));
    return _mm256_add_epi32(lanes, field_lanes(vector, packed, at, width));
}

TARGET_AVX2 ALWAYS_INLINE uint32_t add_eight_lanes(__m256i eight) {
    __m128i four = _mm_add_epi32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256(eight, 1));
    __m128i two = _mm_add_epi32(four, _mm_shuffle_epi32(four, 0x4E));

    return (uint32_t)_mm_cvtsi128_si32(_mm_add_epi32(two, _mm_shuffle_epi32(two, 0xB1)));
}

ALWAYS_INLINE void prefetch_codes(const uint8_t *codes, size_t stride, uint32_t count) {
    for (size_t at = 0; at < stride && count > 1; at += 64)
        __builtin_prefetch(codes + at + BYTES_AHEAD);
}

/* A pair of products with 8-bit levels would saturate, so those are multiplied as words. */
TARGET_AVX2 ALWAYS_INLINE void multiply_avx2(Sq16Vector vector, const uint8_t *codes, size_t stride,
                                             uint32_t count, double *restrict products, int bits) {
    for (uint32_t i = 0; i < count; i++, codes += stride) {
        __m256i lanes;

        prefetch_codes(codes, stride, count);
        if (bits == 8) {
            multiply(&vector, codes, stride, 1, products + i, bits);
            continue;
        }
        lanes = plane_lanes_avx2(&vector, codes, 4);
        if (bits > 4)
            lanes = _mm256_add_epi32(
                _mm256_slli_epi32(lanes, bits - 4),
                plane_lanes_avx2(&vector, codes + plane_size(vector.length, 4), bits - 4));
        products[i] = product_of_sum(&vector, add_eight_lanes(lanes), bits);
    }
}

TARGET_AVX2 static void products_avx2(const Sq16Vector *vector, uint32_t bits, const uint8_t *codes,
                                      size_t stride, uint32_t count, double *products) {
    WITH_CONSTANT_BITS(bits, multiply_avx2, *vector, codes, stride, count, products);
}

TARGET_AVX512 ALWAYS_INLINE void add_fields(const Sq16Vector *vector, __m512i packed, size_t at,
                                            int width, __m512i *high, __m512i *low) {
#pragma GCC unroll 8
    for (int field = 0; field < 8 / width; field++, at += plane_size(vector->length, width)) {
        __m512i levels = _mm512_and_si512(_mm512_srli_epi16(packed, field * width),
                                          _mm512_set1_epi8((char)((1 << width) - 1)));

        *high = add_byte_products(*high, levels, _mm512_loadu_si512(vector->high_bytes + at));
        *low = add_byte_products(*low, levels, _mm512_loadu_si512(vector->low_bytes + at));
    }
}

TARGET_AVX512 ALWAYS_INLINE __m512i plane_lanes(const Sq16Vector *vector, const uint8_t *plane,
                                                int width) {
    size_t bytes = plane_size(vector->length, width), at = 0;
    __m512i high = _mm512_setzero_si512(), low = high;

    for (; at + 64 <= bytes; at += 64)
        add_fields(vector, _mm512_loadu_si512(plane + at), at, width, &high, &low);
    if (at < bytes)
        add_fields(vector, _mm512_maskz_loadu_epi32((1U << (bytes - at) / 4) - 1, plane + at), at,
                   width, &high, &low);
    return _mm512_add_epi32(_mm512_slli_epi32(high, 8), low);
}

TARGET_AVX512 ALWAYS_INLINE uint32_t add_lanes(__m512i lanes) {
    return add_eight_lanes(
        _mm256_add_epi32(_mm512_castsi512_si256(lanes), _mm512_extracti64x4_epi64(lanes, 1)));
}

TARGET_AVX512 ALWAYS_INLINE void multiply_bytes(Sq16Vector vector, const uint8_t *codes,
                                                size_t stride, uint32_t count,
                                                double *restrict products, int bits) {
    int upper = upper_width(bits);

    for (uint32_t i = 0; i < count; i++, codes += stride) {
        __m512i lanes = plane_lanes(&vector, codes, upper);

        prefetch_codes(codes, stride, count);
        if (bits > upper)
            lanes = _mm512_add_epi32(
                _mm512_slli_epi32(lanes, bits - upper),
                plane_lanes(&vector, codes + plane_size(vector.length, upper), bits - upper));
        products[i] = product_of_sum(&vector, add_lanes(lanes), bits);
    }
}

TARGET_AVX512 static void products_avx512(const Sq16Vector *vector, uint32_t bits,
                                          const uint8_t *codes, size_t stride, uint32_t count,
                                          double *products) {
    WITH_CONSTANT_BITS(bits, multiply_bytes, *vector, codes, stride, count, products);
}
#endif

void code_products(const Sq16Vector *vector, uint32_t bits, const uint8_t *codes, size_t stride,
                   uint32_t count, double *products) {
    static __typeof__(code_products) *const levels[SIMD_LEVELS] =
        SIMD_TABLE(products_in_words, products_in_words, products_avx2, products_avx512);

    levels[simd_level](vector, bits, codes, stride, count, products);
}
