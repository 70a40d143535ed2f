/*
 * check_planes.c: distances from bit planes, against hamming_filter's plain form.
 */
#include "harness.h"

#include "core/common/host.h"
#include "core/mih/planes.h"

#define LINES 3
#define ROWS (LINES * PLANE_LINE_ROWS)
#define PLANE_BYTES ((size_t)LINES * PLANE_LINE_BYTES)

typedef enum Density {
    EMPTY,
    SPARSE,
    EVEN,
    DENSE,
    FULL,
    DENSITIES
} Density;

static void fill_code(uint64_t *code, uint32_t bits, Density density) {
    for (uint32_t word = 0; word < code_words(bits); word++) {
        uint64_t a = random_next(&seed), b = random_next(&seed);

        code[word] = (uint64_t[]){0, a & b, a, a | b, UINT64_MAX}[density];
    }
    for (uint32_t bit = bits; bit < code_words(bits) * 64; bit++)
        ((uint8_t *)code)[bit / 8] &= ~(0x80 >> bit % 8);
}

static void check_none_ruled_out(const PlaneSums *sums, const uint64_t *codes, uint32_t bits) {
    NearCode near[MAX_FILTERED_CODES];
    uint64_t marks[PLANE_LINE_WORDS];
    uint32_t limit = random_below(&seed, bits + 1);
    uint32_t count =
        hamming_filter(codes, PLANE_LINE_ROWS, code_words(bits), sums->query, limit, near);

    plane_sums_mark(sums, 0, limit, marks);
    for (uint32_t i = 0; i < count; i++)
        CHECK(marks[near[i].index / 64] >> near[i].index % 64 & 1, "%u bits, limit %u", bits,
              limit);
}

static void add_block(PlaneSums *sums, const char *block, const uint64_t *codes, uint32_t bits,
                      const uint64_t *query) {
    const char *upcoming[PLANES_AT_ONCE] = {block};

    plane_sums_set_query(sums, query);
    plane_sums_start(sums, LINES);
    for (uint32_t plane = 0; plane < weight_planes(bits); plane++)
        plane_sums_load(sums, plane,
                        &(const char *){block + (bit_planes(bits) + plane) * PLANE_BYTES}, 1,
                        upcoming);
    for (uint32_t done = 0; done < sums->chosen_count; done += PLANES_AT_ONCE) {
        const char *planes[PLANES_AT_ONCE];
        uint32_t together = LESSER(sums->chosen_count - done, PLANES_AT_ONCE);

        for (uint32_t i = 0; i < together; i++)
            planes[i] = block + sums->chosen[done + i] * PLANE_BYTES;
        plane_sums_add(sums, planes, together, upcoming);
        check_none_ruled_out(sums, codes, bits);
    }
}

static void check_length(SimdLevel level, uint32_t bits) {
    size_t words = code_words(bits);
    uint64_t *codes = host_alloc(ROWS * words * sizeof(uint64_t));
    uint64_t *query = host_alloc(words * sizeof(uint64_t));
    char *block = fenced_random_bytes(planes_in_block(bits) * PLANE_BYTES);
    PlaneSums *sums = plane_sums_create(bits);
    uint32_t limits[] = {0, bits / 4, bits / 2, bits - 1, bits};

    for (uint32_t row = 0; row < ROWS; row++)
        fill_code(codes + row * words, bits, row % DENSITIES);
    planes_store(codes, 0, ROWS, bits, PLANE_BYTES, block);

    for (Density density = EMPTY; density < DENSITIES; density++) {
        fill_code(query, bits, density);
        simd_level = level;
        add_block(sums, block, codes, bits, query);
        for (size_t i = 0; i < sizeof(limits) / sizeof(*limits); i++) {
            NearCode expected[PLANE_LINE_ROWS], found[PLANE_LINE_ROWS];
            size_t line = i % LINES;
            uint32_t found_count, expected_count;

            simd_level = level;
            found_count = plane_sums_filter(sums, line, limits[i], NULL, found);
            simd_level = SIMD_PLAIN;
            expected_count = hamming_filter(codes + line * PLANE_LINE_ROWS * words, PLANE_LINE_ROWS,
                                            words, query, limits[i], expected);
            CHECK(found_count == expected_count &&
                      memcmp(found, expected, found_count * sizeof(NearCode)) == 0,
                  "%u bits, density %d, limit %u", bits, density, limits[i]);
        }
    }
    release_fenced(block, planes_in_block(bits) * PLANE_BYTES);
    host_free(query);
    host_free(codes);
}

void check_level(SimdLevel level) {
    static const uint32_t lengths[] = {1, 2, 3, 7, 8, 15, 16, 63, 64, 65, 127, 128, 255, 256, 2048};

    for (size_t i = 0; i < sizeof(lengths) / sizeof(*lengths); i++) {
        check_length(level, lengths[i]);
        check_length(SIMD_PLAIN, lengths[i]);
    }
}
