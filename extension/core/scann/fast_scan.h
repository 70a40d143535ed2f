/*
 * fast_scan.h: sums of table look-ups over 4-bit codes, with the tables in registers (Quick ADC).
 *
 * A block holds the codes of 32 rows, one subspace after another. Each subspace has a table of 16
 * bytes, and a row's sum adds the entries that its codes select.
 */
#ifndef PGSIEVE_CORE_SCANN_FAST_SCAN_H
#define PGSIEVE_CORE_SCANN_FAST_SCAN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BLOCK_ROWS 32
#define SUBSPACE_BYTES 16 /* of a subspace's codes in a block, and of its table */
#define SUBSPACE_STEP 4   /* subspaces are padded to a multiple of this */

/*
 * Sets each of a block's 32 `sums` to that row's sum of look-ups, modulo 65,536, or with `resume`
 * adds to it. `tables` and `codes` hold `bytes` each, for a multiple of SUBSPACE_STEP subspaces.
 */
void fast_scan(const uint8_t *tables, const uint8_t *codes, size_t bytes, bool resume,
               uint16_t *sums);

/* Rows r, r + 16, r + 8 and r + 24 share a 16-bit word, so that sums come out in row order. */
static inline size_t code_byte(uint32_t row, size_t subspace) {
    return subspace * SUBSPACE_BYTES + (row % 8 * 2 + row / 8 % 2);
}

static inline uint8_t fast_scan_code(const uint8_t *block, uint32_t row, size_t subspace) {
    return block[code_byte(row, subspace)] >> (row / 16 * 4) & 15;
}

/* The block must start out as zeros. */
static inline void fast_scan_set_code(uint8_t *block, uint32_t row, size_t subspace, uint8_t code) {
    block[code_byte(row, subspace)] |= code << (row / 16 * 4);
}

#endif
