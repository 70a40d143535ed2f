/*
 * check_row_sieve.c: the bit vector and cell kernels, against row-by-row arithmetic.
 */
#include "harness.h"

#include "core/row_sieve.h"

#define LINES 40

static LiveLines draw_live(uint8_t *lines, uint32_t start) {
    LiveLines live = {lines, 0, start};

    for (uint32_t line = start; line < LINES; line++)
        if (line == LINES - 1 || random_below(&seed, 2))
            lines[live.count++] = (uint8_t)line;
    return live;
}

/* Clears every line, but leaves one bit anywhere in some. Keeps only those in `expected`. */
static uint32_t thin_out(uint8_t *states, size_t bytes, LiveLines live, uint8_t *expected) {
    uint32_t count = 0;

    memset(states, 0, LINES * bytes);
    for (uint32_t i = 0; i < live.count; i++)
        if (random_below(&seed, 2)) {
            states[live.lines[i] * bytes + random_below(&seed, bytes)] = 1
                                                                         << random_below(&seed, 8);
            expected[count++] = live.lines[i];
        }
    return count;
}

static void check_bits(const RowSieve *kernels, LineOperation operation, uint32_t start) {
    uint8_t lines[LINES], kept[LINES];
    LiveLines live = draw_live(lines, start);
    BitLine *column = fenced_random_bytes((LINES - start) * sizeof(BitLine));
    BitLine *rows = fenced_random_bytes(LINES * sizeof(BitLine));
    BitLine expected[LINES];
    uint32_t count;

    memcpy(expected, rows, sizeof(expected));
    for (uint32_t i = 0; i < live.count; i++)
        for (int word = 0; word < LINE_WORDS; word++) {
            uint64_t *to = &expected[lines[i]].words[word];
            uint64_t from = column[lines[i] - start].words[word];

            *to = operation == LINE_AND ? *to & from : operation == LINE_OR ? *to | from : from;
        }
    kernels->combine(operation, rows, column, live);
    CHECK(memcmp(rows, expected, sizeof(expected)) == 0, "operation %d", operation);

    count = thin_out((uint8_t *)rows, sizeof(BitLine), live, kept);
    CHECK(count_rows(rows, lines, live.count) == count, "from line %u", start);
    CHECK(kernels->drop_empty(rows, lines, live.count) == count && memcmp(lines, kept, count) == 0,
          "from line %u", start);
    release_fenced(column, (LINES - start) * sizeof(BitLine));
    release_fenced(rows, LINES * sizeof(BitLine));
}

static void check_cells(const RowSieve *kernels, uint32_t start) {
    uint8_t lines[LINES], kept[LINES];
    LiveLines live = draw_live(lines, start);
    uint8_t *costs = fenced_random_bytes(CELLS);
    CellLine *column = fenced_random_bytes((LINES - start) * sizeof(CellLine));
    Budgets *budgets = fenced_random_bytes(LINES * sizeof(Budgets));
    Budgets expected[LINES];
    uint32_t count;

    memcpy(expected, budgets, sizeof(expected));
    for (uint32_t i = 0; i < live.count; i++)
        for (int row = 0; row < CELL_LINE_ROWS; row++) {
            uint8_t cost = costs[column[lines[i] - start].pairs[row % 64] >> row / 64 * 4 & 15];
            uint8_t *left = &expected[lines[i]].rows[row];

            *left = *left > cost ? *left - cost : 0;
        }
    kernels->spend(costs, budgets, column, live);
    CHECK(memcmp(budgets, expected, sizeof(expected)) == 0, "from line %u", start);
    for (int row = 0; row < 64; row++)
        CHECK((kernels->unspent(budgets[LINES - 1].rows + 64) >> row & 1) ==
                  (expected[LINES - 1].rows[64 + row] > 0),
              "row %d", row);

    count = thin_out((uint8_t *)budgets, sizeof(Budgets), live, kept);
    CHECK(kernels->drop_spent(budgets, lines, live.count) == count && !memcmp(lines, kept, count),
          "from line %u", start);
    release_fenced(costs, CELLS);
    release_fenced(column, (LINES - start) * sizeof(CellLine));
    release_fenced(budgets, LINES * sizeof(Budgets));
}

void check_level(SimdLevel level) {
    for (uint32_t round = 0; round < 6 * LINES; round++) {
        const RowSieve *kernels = row_sieves[round % 2 ? level : SIMD_PLAIN];

        check_bits(kernels, (LineOperation)(round % 3), round / 6);
        check_cells(kernels, round / 6);
    }
}
