/*
 * check_fast_scan.c: 4-bit look-ups, whole and resumed, against sums made from unpacked codes.
 */
#include "harness.h"

#include "core/scann/fast_scan.h"

static void check_subspaces(uint32_t subspaces) {
    size_t bytes = (size_t)subspaces * SUBSPACE_BYTES;
    size_t early =
        (size_t)random_below(&seed, subspaces / SUBSPACE_STEP + 1) * SUBSPACE_STEP * SUBSPACE_BYTES;
    uint8_t *tables = fenced_random_bytes(bytes),
            *block = memset(fenced_random_bytes(bytes), 0, bytes);
    uint16_t *sums = fenced_random_bytes(BLOCK_ROWS * sizeof(uint16_t));
    uint16_t expected[BLOCK_ROWS] = {0};

    for (uint32_t row = 0; row < BLOCK_ROWS; row++)
        for (size_t subspace = 0; subspace < subspaces; subspace++) {
            uint8_t code = random_below(&seed, 16);

            fast_scan_set_code(block, row, subspace, code);
            expected[row] += tables[subspace * SUBSPACE_BYTES + code];
        }
    fast_scan(tables, block, early, false, sums);
    fast_scan(tables + early, block + early, bytes - early, true, sums);
    for (uint32_t row = 0; row < BLOCK_ROWS; row++)
        CHECK(sums[row] == expected[row], "row %u of %u subspaces", row, subspaces);
}

void check_level(SimdLevel level) {
    for (uint32_t subspaces = 4; subspaces < 1200; subspaces += subspaces < 40 ? 4 : 148) {
        simd_level = SIMD_PLAIN;
        check_subspaces(subspaces);
        simd_level = level;
        check_subspaces(subspaces);
    }
}
