/*
 * sign_code.h: a residual's signs, one bit a dimension (RaBitQ, Gao and Long), in the blocks that
 * fast_scan.h scores.
 *
 * Subspace j of n holds the signs of dimensions j, j + n, j + 2n and j + 3n.
 */
#ifndef PGSIEVE_CORE_SCANN_SIGN_CODE_H
#define PGSIEVE_CORE_SCANN_SIGN_CODE_H

#include "core/scann/fast_scan.h"
#include "core/scann/scalar_code.h"

/*
 * Follows the codes of each block, on disk. With u the signs, a row's score is about
 * |q - c|^2 + bias - 2 * scale * <q - origin, u>.
 */
typedef struct BlockTrailer {
    float biases[BLOCK_ROWS];
    uint32_t rows[BLOCK_ROWS];
    BFloat16 scales[BLOCK_ROWS];
} BlockTrailer;

/* Blocks are stored as an array of 64-byte lines, so that a block may cross pages. */
#define LINE_BYTES (SUBSPACE_STEP * SUBSPACE_BYTES)
#define TRAILER_LINES ((uint32_t)(sizeof(BlockTrailer) / (size_t)LINE_BYTES))

static inline uint32_t subspace_count(uint32_t length) {
    return length / 4;
}

static inline uint32_t block_lines(uint32_t length) {
    return subspace_count(length) / SUBSPACE_STEP + TRAILER_LINES;
}

static inline const BlockTrailer *block_trailer(const uint8_t *block, uint32_t length) {
    return (const BlockTrailer *)(block + (size_t)subspace_count(length) * SUBSPACE_BYTES);
}

/* A row in one leaf, on its way into a block. */
typedef struct SignCode {
    uint32_t leaf;
    uint32_t row;
    float bias;
    BFloat16 scale;
    BFloat16 tilt;   /* scale * u is within tilt * scale of the residual */
    uint8_t signs[]; /* byte i: subspace i in its low half, i + subspaces / 2 in its high */
} SignCode;

static inline size_t sign_code_size(uint32_t length) {
    return sizeof(SignCode) + length / 8;
}

static inline SignCode *sign_code_at(const void *codes, uint32_t length, size_t index) {
    return (SignCode *)((const char *)codes + index * sign_code_size(length));
}

/* Sets all but the leaf and the row. Both vectors are less the origin. */
void sign_encode(const float *row, const float *centroid, uint32_t length, SignCode *code);

/* `codes` has room for BLOCK_ROWS, and those from `count` on are cleared. Returns `block`. */
uint8_t *pack_block(SignCode *codes, uint32_t count, uint32_t length, uint8_t *block);

/* Sets all but the leaf and the tilt. */
void unpack_slot(const uint8_t *block, uint32_t length, uint32_t slot, SignCode *code);

/* A code's sum of look-ups gives -2 <query, u> as step * sum + offset. */
typedef struct SignTables {
    uint8_t *entries;
    float step;
    float offset;
} SignTables;

SignTables sign_tables_make(const Sq16Vector *query);

#endif
