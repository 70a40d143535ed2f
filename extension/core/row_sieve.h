/*
 * row_sieve.h: kernels that apply one stored column at a time to the state of many rows.
 *
 * A column is cut into cache lines. Each kernel takes a list of the lines that are still live and
 * skips the rest. Taking one column at a time lets every point choose its own order of columns.
 */
#ifndef PGSIEVE_CORE_ROW_SIEVE_H
#define PGSIEVE_CORE_ROW_SIEVE_H

#include <stdint.h>

#include "core/simd.h"

#define LINE_BYTES 64
#define LINE_WORDS 8
#define LINE_ROWS 512
#define CELL_LINE_ROWS 128
#define CELLS 16

/* One bit for each row. */
typedef struct BitLine {
    uint64_t words[LINE_WORDS];
} BitLine;

/* Four bits for each row: byte i holds row i, and above it row i + 64. */
typedef struct CellLine {
    uint8_t pairs[LINE_BYTES];
} CellLine;

/* What each row of a CellLine may still spend. A row at zero is out. */
typedef struct Budgets {
    uint8_t rows[CELL_LINE_ROWS];
} Budgets;

typedef enum LineOperation {
    LINE_COPY,
    LINE_OR,
    LINE_AND
} LineOperation;

/* Line numbers, rising. */
typedef struct LiveLines {
    const uint8_t *lines;
    uint32_t count;
    uint32_t column_start; /* the number of the line that the column's pointer points at */
} LiveLines;

typedef struct RowSieve {
    void (*combine)(LineOperation operation, BitLine *rows, const BitLine *column, LiveLines live);

    /* Takes from each row's budget the cost of its cell, one of CELLS, down to zero. */
    void (*spend)(const uint8_t *costs, Budgets *budgets, const CellLine *column, LiveLines live);

    /* These remove the lines that have no row left from `lines`, and count the others. */
    uint32_t (*drop_empty)(const BitLine *rows, uint8_t *lines, uint32_t count);
    uint32_t (*drop_spent)(const Budgets *budgets, uint8_t *lines, uint32_t count);

    /* Bit i says whether the budget of row i, of 64, is above zero. */
    uint64_t (*unspent)(const uint8_t *budgets);
} RowSieve;

extern const RowSieve *const row_sieves[SIMD_LEVELS];

static inline const RowSieve *row_sieve(void) {
    return row_sieves[simd_level];
}

uint32_t count_rows(const BitLine *rows, const uint8_t *lines, uint32_t count);

static inline void keep_first_rows(BitLine *line, uint32_t rows) {
    for (uint32_t word = rows / 64; word < LINE_WORDS; word++)
        line->words[word] &= word == rows / 64 ? ((uint64_t)1 << rows % 64) - 1 : 0;
}

#endif
