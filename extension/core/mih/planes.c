/*
 * planes.c: adding bit planes with carry-save adders (Harley and Seal).
 *
 * A row's sum starts as its complemented weight, M - |x| with M all ones, and gains 2 for each of
 * its ones in a chosen plane. Bitwise operations suffice, so one adder serves every SIMD level.
 */
#include "core/mih/planes.h"

#include <string.h>

#include "core/common/host.h"
#include "core/common/simd.h"

#define PLANE_LINES_AHEAD 6

/* Each plane adds 2, so the tree of adders for eight planes updates digits 1 to 3. */
#define FEWEST_DIGITS 4
#define MOST_DIGITS 17

/* Static, because malloc would return this much to the system and fault it in for each query. */
static _Alignas(PLANE_LINE_BYTES) uint64_t
    block_sums[MOST_LINES * MOST_DIGITS * PLANE_LINE_WORDS]; /* [line][digit] */
static _Alignas(PLANE_LINE_BYTES) uint64_t zeroes[MOST_LINES * PLANE_LINE_WORDS];

/* Afterwards bit j of square[i] is what bit i of square[j] was. */
static void transpose_square(uint64_t *square) {
    uint64_t mask = UINT32_MAX;

    for (int width = 32; width > 0; width /= 2, mask ^= mask << width)
        for (int start = 0; start < 64; start += 2 * width)
            for (int i = start; i < start + width; i++) {
                uint64_t swapped = (square[i] >> width ^ square[i + width]) & mask;

                square[i] ^= swapped << width;
                square[i + width] ^= swapped;
            }
}

static void store_square(uint64_t *square, uint32_t planes, size_t plane_bytes, char *first_plane) {
    transpose_square(square);
    for (uint32_t plane = 0; plane < planes; plane++)
        memcpy(first_plane + plane * plane_bytes, &square[plane], sizeof(uint64_t));
}

void planes_store(const uint64_t *codes, uint32_t first, uint32_t count, uint32_t bits,
                  size_t plane_bytes, void *block) {
    size_t words = code_words(bits);

    for (size_t done = 0; done < count; done += 64) {
        char *column = (char *)block + (first + done) / 8;
        uint64_t weights[64];

        memset(weights, 0xFF, sizeof(weights));
        for (size_t word = 0; word < words; word++) {
            uint64_t square[64] = {0};

            for (size_t row = 0; row < LESSER(count - done, 64); row++) {
                square[row] = codes[(done + row) * words + word];
                weights[row] -= (uint64_t)__builtin_popcountll(square[row]);
            }
            store_square(square, LESSER(bit_planes(bits) - word * 64, 64), plane_bytes,
                         column + word * 64 * plane_bytes);
        }
        store_square(weights, weight_planes(bits), plane_bytes,
                     column + bit_planes(bits) * plane_bytes);
    }
}

PlaneSums *plane_sums_create(uint32_t bits) {
    PlaneSums *sums = host_alloc(sizeof(PlaneSums));

    sums->bits = bits;
    sums->digits = GREATER(weight_planes(bits) + 1, FEWEST_DIGITS);
    sums->chosen = host_alloc(bit_planes(bits) * sizeof(uint32_t));
    return sums;
}

void plane_sums_set_query(PlaneSums *sums, const uint64_t *query) {
    uint32_t count = 0;

    sums->query = query;
    sums->query_weight = code_weight(query, code_words(sums->bits));
    sums->counts_ones = sums->query_weight <= sums->bits / 2;
    for (uint32_t bit = 0; bit < bit_planes(sums->bits); bit++) {
        sums->chosen[count] = bit;
        count += (query[bit / 64] >> bit % 64 & 1) == sums->counts_ones;
    }
    sums->chosen_count = count;
}

static uint64_t *sum_digit(const PlaneSums *sums, size_t line, size_t digit) {
    return block_sums + (line * sums->digits + digit) * PLANE_LINE_WORDS;
}

void plane_sums_start(PlaneSums *sums, uint32_t lines) {
    sums->lines = lines;
    sums->added = 0;
    for (size_t line = 0; line < lines; line++)
        for (uint32_t digit = weight_planes(sums->bits); digit < sums->digits; digit++)
            memset(sum_digit(sums, line, digit), 0, PLANE_LINE_BYTES);
}

void plane_sums_load(PlaneSums *sums, uint32_t first_weight_plane, const char *const *planes,
                     uint32_t count, const char *const *upcoming) {
    for (size_t line = 0; line < sums->lines; line++) {
        for (int plane = 0; plane < PLANES_AT_ONCE && upcoming[plane] != NULL; plane++)
            __builtin_prefetch(upcoming[plane] + line * PLANE_LINE_BYTES, 0, 2);
        for (uint32_t plane = 0; plane < count; plane++)
            memcpy(sum_digit(sums, line, first_weight_plane + plane),
                   planes[plane] + line * PLANE_LINE_BYTES, PLANE_LINE_BYTES);
    }
}

/* A full adder: adds b and c to `digit`, and evaluates to the carry. */
#define ADD_THREE(digit, b, c)                                                                     \
    ({                                                                                             \
        Vector first = (b), second = (c), either = first ^ second;                                 \
        Vector carried = (first & second) | ((digit) & either);                                    \
        (digit) ^= either;                                                                         \
        carried;                                                                                   \
    })

#define DEFINE_ADDER(name, target, vector_bytes)                                                   \
    target static void name(const PlaneSums *sums, const uint64_t *const *planes,                  \
                            const char *const *upcoming) {                                         \
        typedef uint64_t Vector __attribute__((vector_size(vector_bytes), aligned(8)));            \
        enum {                                                                                     \
            PER_LINE = PLANE_LINE_BYTES / (vector_bytes)                                           \
        };                                                                                         \
        const size_t digits = sums->digits, lines = sums->lines;                                   \
        Vector *line_sums = (Vector *)block_sums;                                                  \
        const Vector *in[PLANES_AT_ONCE];                                                          \
                                                                                                   \
        memcpy((void *)in, (const void *)planes, sizeof(in));                                      \
        for (size_t line = 0; line < lines; line++, line_sums += digits * PER_LINE) {              \
            _Pragma("GCC unroll 8") for (int plane = 0; plane < PLANES_AT_ONCE; plane++)           \
                __builtin_prefetch(in[plane] +                                                     \
                                   LESSER(line + PLANE_LINES_AHEAD, lines - 1) * PER_LINE);        \
            _Pragma("GCC unroll 8") for (int plane = 0; plane < PLANES_AT_ONCE; plane++)           \
                __builtin_prefetch(upcoming[plane] + line * PLANE_LINE_BYTES, 0, 2);               \
            _Pragma("GCC unroll 8") for (size_t piece = 0; piece < PER_LINE; piece++) {            \
                size_t i = line * PER_LINE + piece;                                                \
                Vector *sum = line_sums + piece;                                                   \
                Vector ones = sum[PER_LINE], twos = sum[2 * PER_LINE], fours = sum[3 * PER_LINE];  \
                Vector a = ADD_THREE(ones, in[0][i], in[1][i]);                                    \
                Vector b = ADD_THREE(ones, in[2][i], in[3][i]);                                    \
                Vector c = ADD_THREE(ones, in[4][i], in[5][i]);                                    \
                Vector d = ADD_THREE(ones, in[6][i], in[7][i]);                                    \
                Vector ab = ADD_THREE(twos, a, b);                                                 \
                Vector cd = ADD_THREE(twos, c, d);                                                 \
                Vector carry = ADD_THREE(fours, ab, cd);                                           \
                                                                                                   \
                sum[PER_LINE] = ones, sum[2 * PER_LINE] = twos, sum[3 * PER_LINE] = fours;         \
                for (size_t digit = FEWEST_DIGITS; digit < digits; digit++) {                      \
                    Vector before = sum[digit * PER_LINE];                                         \
                                                                                                   \
                    sum[digit * PER_LINE] = before ^ carry;                                        \
                    carry &= before;                                                               \
                }                                                                                  \
            }                                                                                      \
        }                                                                                          \
    }

DEFINE_ADDER(add_plain, , 8)
#ifdef SIMD_X86
DEFINE_ADDER(add_avx2, TARGET_AVX2, 32)
DEFINE_ADDER(add_avx512, TARGET_AVX512, 64)
#endif
#ifdef SIMD_ARM
DEFINE_ADDER(add_neon, , 16)
#endif

void plane_sums_add(PlaneSums *sums, const char *const *planes, uint32_t count,
                    const char *const *upcoming) {
    static void (*const adders[SIMD_LEVELS])(const PlaneSums *, const uint64_t *const *,
                                             const char *const *) =
        SIMD_TABLE(add_plain, add_neon, add_avx2, add_avx512);
    const uint64_t *padded[PLANES_AT_ONCE];
    const char *ahead[PLANES_AT_ONCE];

    for (uint32_t plane = 0; plane < PLANES_AT_ONCE; plane++) {
        padded[plane] = plane < count ? (const uint64_t *)planes[plane] : zeroes;
        ahead[plane] = upcoming[plane] ? upcoming[plane] : (const char *)zeroes;
    }
    adders[simd_level](sums, padded, ahead);
    sums->added += count;
}

/* Marks the rows whose sum is at least `least`, comparing from the lowest digit up. */
static SIMD_CLONES(avx2, void, find_at_least,
                   (const uint64_t *sum, uint32_t digits, int64_t least, uint64_t *marks),
                   (sum, digits, least, marks)) {
    typedef uint64_t Half __attribute__((vector_size(PLANE_LINE_BYTES / 2), aligned(8)));
    const Half *halves = (const Half *)sum;
    Half front = ~(Half){0}, back = front;

    least = GREATER(least, 0);
    for (uint32_t digit = 0; digit < digits; digit++, halves += 2, least /= 2) {
        front = least % 2 ? front & halves[0] : front | halves[0];
        back = least % 2 ? back & halves[1] : back | halves[1];
    }
    ((Half *)marks)[0] = least > 0 ? (Half){0} : front;
    ((Half *)marks)[1] = least > 0 ? (Half){0} : back;
}

/* distance = |q| + sign * (sum - M) */
static int64_t sign_of_sum(const PlaneSums *sums) {
    return sums->counts_ones ? -1 : 1;
}

static int64_t all_ones(const PlaneSums *sums) {
    return (INT64_C(1) << weight_planes(sums->bits)) - 1;
}

void plane_sums_mark(const PlaneSums *sums, uint32_t line, uint32_t limit,
                     uint64_t marks[PLANE_LINE_WORDS]) {
    int64_t boundary = all_ones(sums) + sign_of_sum(sums) * ((int64_t)limit - sums->query_weight);
    int64_t most_to_come = 2 * (int64_t)(sums->chosen_count - sums->added);

    find_at_least(sum_digit(sums, line, 0), sums->digits,
                  sums->counts_ones ? boundary - most_to_come : boundary + 1, marks);
    for (uint32_t word = 0; word < PLANE_LINE_WORDS && !sums->counts_ones; word++)
        marks[word] = ~marks[word];
}

uint32_t plane_sums_filter(const PlaneSums *sums, uint32_t line, uint32_t limit,
                           const uint64_t *among, NearCode *near) {
    const uint64_t *sum = sum_digit(sums, line, 0);
    uint64_t marks[PLANE_LINE_WORDS];
    uint32_t found = 0;

    plane_sums_mark(sums, line, limit, marks);
    for (uint32_t word = 0; word < PLANE_LINE_WORDS && among != NULL; word++)
        marks[word] &= among[word];
    for (uint32_t word = 0; word < PLANE_LINE_WORDS; word++)
        for (uint64_t rows = marks[word]; rows != 0; rows &= rows - 1) {
            int row = __builtin_ctzll(rows);
            int64_t value = -all_ones(sums);

            for (uint32_t digit = 0; digit < sums->digits; digit++)
                value += (int64_t)(sum[digit * PLANE_LINE_WORDS + word] >> row & 1) << digit;
            near[found++] = (NearCode){(uint16_t)(word * 64 + row),
                                       (uint16_t)(sums->query_weight + sign_of_sum(sums) * value)};
        }
    return found;
}
