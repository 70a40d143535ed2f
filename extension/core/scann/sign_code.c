/*
 * sign_code.c: making sign codes, packing them, and a query's look-up tables for them.
 */
#include "core/scann/sign_code.h"

#include <math.h>
#include <string.h>

#define TABLE_ENTRIES 16

SIMD_CLONES(avx512, void, sign_encode,
            (const float *row, const float *centroid, uint32_t length, SignCode *code),
            (row, centroid, length, code)) {
    _Alignas(64) float residual[MOST_LENGTH], signs[MOST_LENGTH];
    _Alignas(64) uint8_t positive[MOST_LENGTH];
    uint8_t *restrict packed = code->signs;
    size_t bytes = length / 8;
    double squared, along, scale, error;

    for (size_t i = 0; i < length; i++) {
        residual[i] = row[i] - centroid[i];
        signs[i] = __builtin_copysignf(1, residual[i]);
        positive[i] = (uint8_t)(~(FloatBits){.value = residual[i]}.bits >> 31);
    }
    for (size_t i = 0; i < bytes; i++) {
        uint8_t byte = 0;

#pragma GCC unroll 8
        for (int bit = 0; bit < 8; bit++)
            byte |= positive[(bit % 4 * 2 + bit / 4) * bytes + i] << bit;
        packed[i] = byte;
    }

    /* This scale makes the error orthogonal to the residual. The bias makes up for its rounding. */
    squared = floats_dot(residual, residual, length);
    along = floats_dot(residual, signs, length);
    code->scale = bf16_round_up(along > 0 ? (float)(squared / along) : 0);
    scale = bf16_value(code->scale);
    code->bias = (float)(2 * scale * floats_dot(row, signs, length) - squared);
    error = scale > 0 ? length + (squared / scale - 2 * along) / scale : 0;
    code->tilt = bf16_round_up((float)sqrt(fmax(error, 0) + 4 * dot_rounding(length) * length));
}

uint8_t *pack_block(SignCode *codes, uint32_t count, uint32_t length, uint8_t *block) {
    size_t half = subspace_count(length) / 2;
    BlockTrailer trailer;

    memset(sign_code_at(codes, length, count), 0, (BLOCK_ROWS - count) * sign_code_size(length));
    for (uint32_t slot = 0; slot < BLOCK_ROWS / 2; slot++) {
        const uint8_t *low = sign_code_at(codes, length, slot)->signs;
        const uint8_t *high = sign_code_at(codes, length, slot + BLOCK_ROWS / 2)->signs;

        for (size_t i = 0; i < half; i++) {
            uint8_t first = low[i], second = high[i];

            block[code_byte(slot, i)] = (uint8_t)((first & 15) | second << 4);
            block[code_byte(slot, half + i)] = first >> 4 | (second & 0xF0);
        }
    }
    for (uint32_t slot = 0; slot < BLOCK_ROWS; slot++) {
        const SignCode *code = sign_code_at(codes, length, slot);

        trailer.biases[slot] = code->bias;
        trailer.rows[slot] = code->row;
        trailer.scales[slot] = code->scale;
    }
    memcpy(block + 2 * half * SUBSPACE_BYTES, &trailer, sizeof(trailer));
    return block;
}

void unpack_slot(const uint8_t *block, uint32_t length, uint32_t slot, SignCode *code) {
    const BlockTrailer *trailer = block_trailer(block, length);
    size_t half = subspace_count(length) / 2;

    for (size_t i = 0; i < half; i++)
        code->signs[i] = fast_scan_code(block, slot, i) | fast_scan_code(block, slot, half + i)
                                                              << 4;
    code->row = trailer->rows[slot];
    code->bias = trailer->biases[slot];
    code->scale = trailer->scales[slot];
}

/* One step serves all tables, chosen so that entries fit a byte and their sums 16 bits. */
SIMD_CLONES(avx512, SignTables, sign_tables_make, (const Sq16Vector *query), (query)) {
    size_t subspaces = subspace_count(query->length);
    const int16_t *codes = query->codes;
    uint8_t *restrict entries = host_alloc_aligned(subspaces * TABLE_ENTRIES);
    int32_t reach[MOST_LENGTH / 4], largest = 1, total = 0, middles = 0;
    float step, inverse;

    for (size_t i = 0; i < subspaces; i++) {
        reach[i] = __builtin_abs(codes[i]) + __builtin_abs(codes[subspaces + i]) +
                   __builtin_abs(codes[2 * subspaces + i]) +
                   __builtin_abs(codes[3 * subspaces + i]);
        largest = GREATER(largest, reach[i]);
        total += reach[i];
    }
    step = fmaxf((float)largest / 126.5F, (float)total / (32700 - (float)subspaces));
    inverse = 1 / step;
    for (size_t i = 0; i < subspaces; i++) {
        int32_t middle = (int32_t)((float)reach[i] * inverse) + 1;
        int32_t rounded[TABLE_ENTRIES];

#pragma GCC unroll 1
        for (int signs = 0; signs < TABLE_ENTRIES; signs++) {
            int32_t product = 0;

#pragma GCC unroll 4
            for (int bit = 0; bit < 4; bit++)
                product += ((signs >> bit & 1) * 2 - 1) * codes[bit * subspaces + i];
            rounded[signs] = (int32_t)((float)middle + 0.5F - (float)product * inverse);
        }
#pragma GCC unroll 1
        for (int signs = 0; signs < TABLE_ENTRIES; signs++)
            entries[i * TABLE_ENTRIES + signs] = (uint8_t)rounded[signs];
        middles += middle;
    }
    step *= (float)(2 * query->scale);
    return (SignTables){entries, step, -step * (float)middles};
}
