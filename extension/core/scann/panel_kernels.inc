/*
 * panel_kernels.inc: the panel kernels, written once over the primitives of one level.
 *
 * The including file defines AT_LEVEL(name), TARGET and LANES, and under AT_LEVEL names the types
 * Floats and Sums and the primitives used here.
 */
#define Floats AT_LEVEL(Floats)
#define Sums AT_LEVEL(Sums)

/* A tile is TILE_ROWS rows by two vectors of centroids: 12 sums, which stay in registers. */
#define FOR_TILE_ROW(row) _Pragma("GCC unroll 6") for (size_t row = 0; (row) < TILE_ROWS; (row)++)

TARGET ALWAYS_INLINE Floats AT_LEVEL(load)(const float *from) {
    Floats values;

    memcpy(&values, from, sizeof(values));
    return values;
}

TARGET ALWAYS_INLINE void AT_LEVEL(store)(float *to, Floats values) {
    memcpy(to, &values, sizeof(values));
}

/* Adds one slice's products to the tile, and returns where the next slice starts. */
TARGET ALWAYS_INLINE const int8_t *AT_LEVEL(add_slice)(const uint8_t *const *rows, size_t from,
                                                       size_t to, const int8_t *panel, Floats *left,
                                                       Floats *right) {
    Sums first[TILE_ROWS], second[TILE_ROWS];

    FOR_TILE_ROW(row) {
        first[row] = AT_LEVEL(start_sums)(panel);
        second[row] = AT_LEVEL(start_sums)(panel + 4 * LANES);
    }
#pragma GCC unroll 2
    for (size_t at = from; at < to; at += 4) {
        panel += 4 * PANEL_WIDTH;
        FOR_TILE_ROW(row) {
            first[row] = AT_LEVEL(add_four)(first[row], rows[row] + at, panel);
            second[row] = AT_LEVEL(add_four)(second[row], rows[row] + at, panel + 4 * LANES);
        }
    }
    FOR_TILE_ROW(row) {
        left[row] += AT_LEVEL(finish_sums)(first[row]);
        right[row] += AT_LEVEL(finish_sums)(second[row]);
    }
    return panel + 4 * PANEL_WIDTH;
}

TARGET static void AT_LEVEL(multiply)(const uint8_t *const *rows, const Panel *panel,
                                      uint32_t length, float (*sums)[PANEL_WIDTH]) {
    for (size_t place = 0; place < PANEL_WIDTH; place += (size_t)2 * LANES) {
        const int8_t *slice = panel->codes + 4 * place;
        Floats left[TILE_ROWS], right[TILE_ROWS];

        FOR_TILE_ROW(row) left[row] = right[row] = AT_LEVEL(all)(0);
        for (size_t at = 0; at < length; at += INT8_SLICE)
            slice =
                AT_LEVEL(add_slice)(rows, at, LESSER(at + INT8_SLICE, length), slice, left, right);
        FOR_TILE_ROW(row) {
            AT_LEVEL(store)(sums[row] + place, left[row]);
            AT_LEVEL(store)(sums[row] + place + LANES, right[row]);
        }
    }
}

/* Few panels hold a match, and unpredictably, so they are listed first without a branch. */
TARGET static uint32_t AT_LEVEL(find_at_most)(const float *values, uint32_t count, float limit,
                                              uint32_t *places) {
    uint32_t found = 0;

    for (size_t first = 0; first < count;) {
        uint32_t masks[PANELS_AT_ONCE], starts[PANELS_AT_ONCE], listed = 0;

        for (; first < count && listed < PANELS_AT_ONCE; first += PANEL_WIDTH) {
            uint32_t mask = 0;

#pragma GCC unroll 4
            for (size_t at = 0; at < PANEL_WIDTH; at += LANES)
                mask |= AT_LEVEL(at_most)(AT_LEVEL(load)(values + first + at), AT_LEVEL(all)(limit))
                        << at;
            masks[listed] = mask;
            starts[listed] = first;
            listed += mask != 0;
        }
        for (uint32_t i = 0; i < listed; i++) {
            uint32_t mask = masks[i];

            do
                places[found++] = starts[i] + __builtin_ctz(mask);
            while ((mask &= mask - 1) != 0);
        }
    }
    return found;
}

static const PanelKernels AT_LEVEL(kernels) = {AT_LEVEL(multiply), AT_LEVEL(find_at_most)};

#undef Floats
#undef Sums
#undef FOR_TILE_ROW
#undef AT_LEVEL
#undef TARGET
#undef LANES
