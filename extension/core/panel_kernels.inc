/*
 * panel_kernels.inc: the panel kernels, written once over the primitives of one level.
 *
 * The including file defines AT_LEVEL(name), TARGET and LANES, and under AT_LEVEL names the types
 * Floats and Sums and the primitives used here.
 */
#define Floats AT_LEVEL(Floats)
#define Sums AT_LEVEL(Sums)

/* A tile is TILE_ROWS rows by two vectors of codewords: 12 sums, which stay in registers. */
#define FOR_TILE_ROW(row) _Pragma("GCC unroll 6") for (size_t row = 0; (row) < TILE_ROWS; (row)++)

TARGET ALWAYS_INLINE Floats AT_LEVEL(load)(const float *from) {
    Floats values;

    memcpy(&values, from, sizeof(values));
    return values;
}

TARGET ALWAYS_INLINE void AT_LEVEL(store)(float *to, Floats values) {
    memcpy(to, &values, sizeof(values));
}

TARGET static void AT_LEVEL(float_tile)(const float *rows, size_t length, const float *words,
                                        float *products, size_t count) {
    Floats left[TILE_ROWS], right[TILE_ROWS];

    FOR_TILE_ROW(row) left[row] = right[row] = AT_LEVEL(all)(0);
#pragma GCC unroll 2
    for (size_t i = 0; i < length; i++, words += PANEL_WORDS) {
        Floats first = AT_LEVEL(load)(words), second = AT_LEVEL(load)(words + LANES);

        FOR_TILE_ROW(row) {
            Floats value = AT_LEVEL(all)(rows[row * length + i]);

            left[row] = AT_LEVEL(multiply_add)(value, first, left[row]);
            right[row] = AT_LEVEL(multiply_add)(value, second, right[row]);
        }
    }
    FOR_TILE_ROW(row) {
        AT_LEVEL(store)(products + row * count, left[row]);
        AT_LEVEL(store)(products + row * count + LANES, right[row]);
    }
}

TARGET static void AT_LEVEL(float_products)(const float *rows, uint32_t row_count,
                                            const Panels *words, float *products) {
    size_t length = words->length, count = words->count;

    for (size_t word = 0; word < count; word += (size_t)2 * LANES) {
        size_t place = word % PANEL_WORDS;
        const float *panel = (const float *)words->data + (word - place) * length + place;

        for (size_t row = 0; row < row_count; row += TILE_ROWS)
            AT_LEVEL(float_tile)(rows + row * length, length, panel, products + row * count + word,
                                 count);
    }
}

TARGET ALWAYS_INLINE void AT_LEVEL(coarse_stretch)(const uint8_t *rows, size_t length, size_t steps,
                                                   const int8_t *words, bool add, float *products,
                                                   size_t count) {
    Sums left[TILE_ROWS], right[TILE_ROWS];

    FOR_TILE_ROW(row) {
        left[row] = AT_LEVEL(start_sums)(words);
        right[row] = AT_LEVEL(start_sums)(words + 4 * LANES);
    }
#pragma GCC unroll 2
    for (size_t step = 0; step < steps; step++, rows += 4) {
        words += 4 * PANEL_WORDS;
        FOR_TILE_ROW(row) {
            left[row] = AT_LEVEL(add_four)(left[row], rows + row * length, words);
            right[row] = AT_LEVEL(add_four)(right[row], rows + row * length, words + 4 * LANES);
        }
    }
    FOR_TILE_ROW(row) {
        float *to = products + row * count;
        Floats first = AT_LEVEL(finish_sums)(left[row]), second = AT_LEVEL(finish_sums)(right[row]);

        if (add) {
            first += AT_LEVEL(load)(to);
            second += AT_LEVEL(load)(to + LANES);
        }
        AT_LEVEL(store)(to, first);
        AT_LEVEL(store)(to + LANES, second);
    }
}

TARGET static void AT_LEVEL(coarse_products)(const uint8_t *rows, uint32_t row_count,
                                             const Panels *words, float *products) {
    size_t length = words->length, count = words->count;
    size_t word_bytes = length + 4 * DIVIDE_UP(length, COARSE_STRETCH);

    for (size_t word = 0; word < count; word += (size_t)2 * LANES) {
        size_t place = word % PANEL_WORDS;
        const int8_t *panel = (const int8_t *)words->data + (word - place) * word_bytes + 4 * place;

        for (size_t at = 0; at < length; at += COARSE_STRETCH) {
            size_t steps = LESSER(COARSE_STRETCH, length - at) / 4;

            for (size_t row = 0; row < row_count; row += TILE_ROWS)
                AT_LEVEL(coarse_stretch)(rows + row * length + at, length, steps, panel, at > 0,
                                         products + row * count + word, count);
            panel += (steps + 1) * 4 * PANEL_WORDS;
        }
    }
}

TARGET ALWAYS_INLINE void AT_LEVEL(bound_row)(RowTerms row, WordTerms words, size_t count,
                                              bool curved, float *values, float *minima) {
    Floats least[PANEL_WORDS / LANES];
    float to_vertex = curved ? 1 / row.curvature : 0;

    for (size_t part = 0; part < PANEL_WORDS / LANES; part++)
        least[part] = AT_LEVEL(all)(INFINITY);
    for (size_t first = 0; first < count; first += PANEL_WORDS) {
#pragma GCC unroll 4
        for (size_t part = 0; part < PANEL_WORDS / LANES; part++) {
            size_t at = first + part * LANES;
            Floats scaled = AT_LEVEL(load)(values + at) * AT_LEVEL(load)(words.scale + at);
            Floats slack = AT_LEVEL(load)(words.error + at) * row.norm;
            Floats bound = AT_LEVEL(load)(words.constant + at) + row.constant;
            Floats product;

            slack = AT_LEVEL(multiply_add)(AT_LEVEL(load)(words.norm + at),
                                           AT_LEVEL(all)(row.error), slack);
            slack = AT_LEVEL(multiply_add)(AT_LEVEL(load)(words.residual + at),
                                           AT_LEVEL(all)(row.residual), slack);
            product = AT_LEVEL(multiply_add)(scaled, AT_LEVEL(all)(row.scale), slack);
            if (curved) {
                /* The loss is convex in the product: least at its vertex, or the nearer end. */
                Floats pull = row.pull - AT_LEVEL(load)(words.pull + at);
                Floats lowest = AT_LEVEL(multiply_add)(slack, AT_LEVEL(all)(-2), product);

                product = AT_LEVEL(lesser)(product, AT_LEVEL(greater)(lowest, pull + to_vertex));
                pull -= product;
                bound = AT_LEVEL(multiply_add)(pull * row.curvature, pull, bound);
            }
            bound = AT_LEVEL(multiply_add)(product, AT_LEVEL(all)(-2), bound);
            AT_LEVEL(store)(values + at, bound);
            least[part] = AT_LEVEL(lesser)(least[part], bound);
        }
    }
    for (size_t part = 0; part < PANEL_WORDS / LANES; part++)
        AT_LEVEL(store)(minima + part * LANES, least[part]);
}

TARGET static void AT_LEVEL(lower_bounds)(const RowTerms *row, const WordTerms *words,
                                          uint32_t count, float *values, float *minima) {
    if (row->curvature > 0)
        AT_LEVEL(bound_row)(*row, *words, count, true, values, minima);
    else
        AT_LEVEL(bound_row)(*row, *words, count, false, values, minima);
}

TARGET static uint32_t AT_LEVEL(find_at_most)(const float *values, uint32_t count, float limit,
                                              uint32_t *places) {
    uint32_t found = 0;

    for (size_t first = 0; first < count; first += PANEL_WORDS) {
        uint32_t mask = 0;

#pragma GCC unroll 4
        for (size_t at = 0; at < PANEL_WORDS; at += LANES)
            mask |= AT_LEVEL(at_most)(AT_LEVEL(load)(values + first + at), AT_LEVEL(all)(limit))
                    << at;
        for (; mask != 0; mask &= mask - 1)
            places[found++] = first + __builtin_ctz(mask);
    }
    return found;
}

static const PanelKernels AT_LEVEL(kernels) = {AT_LEVEL(float_products), AT_LEVEL(coarse_products),
                                               AT_LEVEL(lower_bounds), AT_LEVEL(find_at_most)};

#undef Floats
#undef Sums
#undef FOR_TILE_ROW
#undef AT_LEVEL
#undef TARGET
#undef LANES
