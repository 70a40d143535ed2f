/*
 * row_choice.h: the rows of a part that pass a filter, and runs of rows.
 */
#ifndef PGSIEVE_CORE_SCANN_ROW_CHOICE_H
#define PGSIEVE_CORE_SCANN_ROW_CHOICE_H

#include "core/scann/tree.h"

/* A few rows are listed, and rescored one and all. Many have a bitmap, which prunes the tree. */
typedef struct RowChoice {
    uint32_t count;
    const uint32_t *rows;
    const uint64_t *bitmap;

    /* If there are any, an approximate search scans these sketches in place of the tree. */
    uint32_t sketch_array;
    uint32_t sketch_runs;
    const Run *sketches; /* ascending, and with all the rows of the bitmap */
} RowChoice;

typedef struct RunList {
    uint32_t count;
    uint32_t room;
    Run *runs;
} RunList;

/* Joins the run to the last if they meet. */
static inline void run_list_add(RunList *list, Run run) {
    if (list->count > 0) {
        Run *last = &list->runs[list->count - 1];

        if (last->first + last->count == run.first) {
            last->count += run.count;
            return;
        }
    }
    if (list->count == list->room) {
        list->room = GREATER(2 * list->room, 128);
        list->runs = host_resize(list->runs, list->room * sizeof(Run));
    }
    list->runs[list->count++] = run;
}

/* The first chosen row from `row` on, or `end`. */
static inline uint32_t next_chosen(const uint64_t *bitmap, uint32_t row, uint32_t end) {
    for (; row < end; row = (row | 63) + 1) {
        uint64_t bits = bitmap[row / 64] >> row % 64;

        if (bits != 0)
            return LESSER(row + (uint32_t)__builtin_ctzll(bits), end);
    }
    return end;
}

/* From here on, a NULL bitmap chooses every row. */
static inline bool is_chosen(const uint64_t *bitmap, uint32_t row) {
    return bitmap == NULL || (bitmap[row / 64] >> row % 64 & 1);
}

static inline bool has_chosen(const uint64_t *bitmap, Run rows) {
    uint32_t end = rows.first + rows.count;

    return bitmap == NULL || next_chosen(bitmap, rows.first, end) < end;
}

/* Moves up to `most` chosen rows from the start of `rows` to the list, and returns how many. */
static inline uint32_t take_chosen(const uint64_t *bitmap, Run *rows, uint32_t most,
                                   RunList *list) {
    uint32_t row = rows->first, end = row + rows->count, taken = 0;

    if (bitmap == NULL) {
        taken = LESSER(most, rows->count);
        if (taken > 0)
            run_list_add(list, (Run){row, taken});
        row += taken;
    } else {
        for (; taken < most && (row = next_chosen(bitmap, row, end)) < end; taken++)
            run_list_add(list, (Run){row++, 1});
    }
    *rows = (Run){row, end - row};
    return taken;
}

#endif
