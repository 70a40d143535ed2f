/*
 * kernels.c: each SIMD level's primitives, from which kernels.inc makes its kernels.
 *
 * On each byte, `look_up` gives the table entry that the low nibble selects, and `excess` is a
 * saturating subtraction.
 */
#include "core/rbv/kernels.h"

#include <string.h>

#include "core/common/intrinsics.h"

typedef union plain_bytes {
    uint64_t word;
    uint8_t bytes[sizeof(uint64_t)];
} plain_bytes;

typedef uint64_t plain_Register;
typedef const uint8_t *plain_Table;

ALWAYS_INLINE const uint8_t *plain_load_table(const uint8_t *costs) {
    return costs;
}

ALWAYS_INLINE uint64_t plain_high_nibbles(uint64_t pairs) {
    return pairs >> 4;
}

ALWAYS_INLINE uint64_t plain_look_up(const uint8_t *table, uint64_t cells) {
    plain_bytes each = {cells};

    for (size_t i = 0; i < sizeof(uint64_t); i++)
        each.bytes[i] = table[each.bytes[i] % CELLS];
    return each.word;
}

ALWAYS_INLINE uint64_t plain_excess(uint64_t value, uint64_t over) {
    plain_bytes left = {value}, taken = {over};

    for (size_t i = 0; i < sizeof(uint64_t); i++)
        left.bytes[i] = left.bytes[i] > taken.bytes[i] ? left.bytes[i] - taken.bytes[i] : 0;
    return left.word;
}

ALWAYS_INLINE bool plain_has_bits(uint64_t value) {
    return value != 0;
}

ALWAYS_INLINE uint64_t plain_nonzero_bytes(uint64_t value) {
    plain_bytes each = {value};
    uint64_t mask = 0;

    for (size_t i = 0; i < sizeof(uint64_t); i++)
        mask |= (uint64_t)(each.bytes[i] != 0) << i;
    return mask;
}

#define TARGET
#define LEVEL(name) plain_##name
#include "core/rbv/kernels.inc"

#ifdef SIMD_X86
typedef __m256i avx2_Register, avx2_Table;

TARGET_AVX2 ALWAYS_INLINE __m256i avx2_load_table(const uint8_t *costs) {
    return _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)costs));
}

TARGET_AVX2 ALWAYS_INLINE __m256i avx2_high_nibbles(__m256i pairs) {
    return _mm256_srli_epi16(pairs, 4);
}

TARGET_AVX2 ALWAYS_INLINE __m256i avx2_look_up(__m256i table, __m256i cells) {
    return _mm256_shuffle_epi8(table, _mm256_and_si256(cells, _mm256_set1_epi8(CELLS - 1)));
}

TARGET_AVX2 ALWAYS_INLINE __m256i avx2_excess(__m256i value, __m256i over) {
    return _mm256_subs_epu8(value, over);
}

TARGET_AVX2 ALWAYS_INLINE bool avx2_has_bits(__m256i value) {
    return !_mm256_testz_si256(value, value);
}

TARGET_AVX2 ALWAYS_INLINE uint64_t avx2_nonzero_bytes(__m256i value) {
    return ~(uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(value, _mm256_setzero_si256()));
}

#define TARGET TARGET_AVX2
#define LEVEL(name) avx2_##name
#include "core/rbv/kernels.inc"

typedef __m512i avx512_Register, avx512_Table;

TARGET_AVX512 ALWAYS_INLINE __m512i avx512_load_table(const uint8_t *costs) {
    return _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)costs));
}

TARGET_AVX512 ALWAYS_INLINE __m512i avx512_high_nibbles(__m512i pairs) {
    return _mm512_srli_epi16(pairs, 4);
}

TARGET_AVX512 ALWAYS_INLINE __m512i avx512_look_up(__m512i table, __m512i cells) {
    return _mm512_shuffle_epi8(table, _mm512_and_si512(cells, _mm512_set1_epi8(CELLS - 1)));
}

TARGET_AVX512 ALWAYS_INLINE __m512i avx512_excess(__m512i value, __m512i over) {
    return _mm512_subs_epu8(value, over);
}

TARGET_AVX512 ALWAYS_INLINE bool avx512_has_bits(__m512i value) {
    return _mm512_test_epi64_mask(value, value) != 0;
}

TARGET_AVX512 ALWAYS_INLINE uint64_t avx512_nonzero_bytes(__m512i value) {
    return _mm512_test_epi8_mask(value, value);
}

#define TARGET TARGET_AVX512
#define LEVEL(name) avx512_##name
#include "core/rbv/kernels.inc"
#endif

#ifdef SIMD_ARM
typedef uint8x16_t neon_Register, neon_Table;

ALWAYS_INLINE uint8x16_t neon_load_table(const uint8_t *costs) {
    return vld1q_u8(costs);
}

ALWAYS_INLINE uint8x16_t neon_high_nibbles(uint8x16_t pairs) {
    return vshrq_n_u8(pairs, 4);
}

ALWAYS_INLINE uint8x16_t neon_look_up(uint8x16_t table, uint8x16_t cells) {
    return vqtbl1q_u8(table, vandq_u8(cells, vdupq_n_u8(CELLS - 1)));
}

ALWAYS_INLINE uint8x16_t neon_excess(uint8x16_t value, uint8x16_t over) {
    return vqsubq_u8(value, over);
}

ALWAYS_INLINE bool neon_has_bits(uint8x16_t value) {
    return vmaxvq_u32(vreinterpretq_u32_u8(value)) != 0;
}

ALWAYS_INLINE uint64_t neon_nonzero_bytes(uint8x16_t value) {
    static const uint8_t bits[16] = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    uint8x16_t set = vandq_u8(vtstq_u8(value, value), vld1q_u8(bits));

    return vaddv_u8(vget_low_u8(set)) | (uint64_t)vaddv_u8(vget_high_u8(set)) << 8;
}

#define TARGET
#define LEVEL(name) neon_##name
#include "core/rbv/kernels.inc"
#endif

const FilterKernels *const filter_kernels_by_level[SIMD_LEVELS] =
    SIMD_TABLE(&plain_kernels, &neon_kernels, &avx2_kernels, &avx512_kernels);

SIMD_CLONES(avx2, void, grant_budgets, (const uint64_t *rows, uint8_t budget, Budgets *budgets),
            (rows, budget, budgets)) {
    const uint64_t ones = 0x0101010101010101;
    const plain_bytes own_bit = {.bytes = {1, 2, 4, 8, 16, 32, 64, 128}};

    if ((rows[0] & rows[1]) == UINT64_MAX) {
        memset(budgets, budget, sizeof(Budgets));
        return;
    }
    /* Eight rows at a time: byte i keeps bit i, which a carry into its top bit turns to 0 or 1. */
    for (size_t row = 0; row < CELL_ITEM_ROWS; row += 8) {
        uint64_t bits = (rows[row / 64] >> row % 64 & 0xFF) * ones & own_bit.word;
        uint64_t granted = ((bits + 0x7F * ones) >> 7 & ones) * budget;

        memcpy(&budgets->rows[row], &granted, sizeof(granted));
    }
}

SIMD_CLONES(avx2, uint32_t, count_set_rows,
            (const ZoneBits *rows, const uint8_t *live, uint32_t count), (rows, live, count)) {
    uint32_t total = 0;

    for (uint32_t i = 0; i < count; i++)
#pragma GCC unroll 8
        for (int word = 0; word < ZONE_WORDS; word++)
            total += __builtin_popcountll(rows[live[i]].words[word]);
    return total;
}
