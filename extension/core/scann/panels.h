/*
 * panels.h: the 8-bit matrix products of assignment, which multiply many rows by many centroids.
 *
 * A panel interleaves 32 centroids, so that each SIMD lane works on one of its own, and a tile of 6
 * rows keeps its sums in registers. The sums are of integers, and so are the same at every level.
 */
#ifndef PGSIEVE_CORE_SCANN_PANELS_H
#define PGSIEVE_CORE_SCANN_PANELS_H

#include "core/common/floats.h"

#define PANEL_WIDTH 32
#define TILE_ROWS 6

/* The int8 codes are small enough for a slice of this many products to add up in 16 bits. */
#define INT8_SLICE 128

/* A vector is `scale` times its int8 codes, give or take a vector no longer than `error`. */
typedef struct Panel {
    float scales[PANEL_WIDTH];
    float errors[PANEL_WIDTH];
    float norms[PANEL_WIDTH];     /* at least those of the codes */
    float constants[PANEL_WIDTH]; /* the caller's; infinite in an empty place */
    int8_t codes[];
} Panel;

static inline size_t panel_size(uint32_t length) {
    return sizeof(Panel) + (size_t)PANEL_WIDTH * (length + 4 * DIVIDE_UP(length, INT8_SLICE));
}

static inline size_t panel_count(size_t vectors) {
    return DIVIDE_UP(vectors, PANEL_WIDTH);
}

static inline Panel *panel_at(const Panel *panels, uint32_t length, size_t index) {
    return (Panel *)((const char *)panels + index * panel_size(length));
}

/* Makes empty places for so many vectors. */
void panels_clear(Panel *panels, uint32_t length, uint32_t count);

/* `unit` is 0, or says that each value is a multiple of it, at most the 15th, and so has no error.
 */
void panels_set(Panel *panels, uint32_t length, uint32_t number, const float *values, float unit,
                float constant);

/* The same for a row, whose codes are stored plus 128. */
typedef struct Int8Row {
    uint8_t *codes;
    float scale;
    float error;
    float norm;
} Int8Row;

void int8_row_set(Int8Row *row, const float *values, uint32_t length);

typedef struct PanelKernels {
    /* The sums of products of codes, for TILE_ROWS rows. */
    void (*multiply)(const uint8_t *const *rows, const Panel *panel, uint32_t length,
                     float (*sums)[PANEL_WIDTH]);

    /* Lists the places of the values that are at most `limit`. Their count fills whole panels. */
    uint32_t (*find_at_most)(const float *values, uint32_t count, float limit, uint32_t *places);
} PanelKernels;

const PanelKernels *panel_kernels(void);

#endif
