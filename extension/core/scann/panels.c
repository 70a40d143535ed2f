/*
 * panels.c: packing centroids into panels, and rounding vectors to int8 codes.
 *
 * A panel's codes are a series of slices. Each starts with two 16-bit sums of codes for every
 * centroid, and goes on in steps that hold four codes of every centroid.
 */
#include "core/scann/panels.h"

#include <math.h>
#include <string.h>

/* Limits on a slice's norm and on one code, which keep sums within 16 bits: see scann/README.md. */
#define ROW_NORM 196
#define ROW_CODE 127
#define CENTROID_NORM 159
#define CENTROID_CODE 63 /* x86 saturates a pair of products */

void panels_clear(Panel *panels, uint32_t length, uint32_t count) {
    memset(panels, 0, panel_count(count) * panel_size(length));
    for (size_t i = 0; i < panel_count(count) * PANEL_WIDTH; i++)
        panel_at(panels, length, i / PANEL_WIDTH)->constants[i % PANEL_WIDTH] = INFINITY;
}

static float choose_scale(const float *values, uint32_t length, float most_norm, float most_code) {
    float squared = 0;

    for (uint32_t at = 0; at < length; at += INT8_SLICE) {
        float slice = floats_dot(values + at, values + at, LESSER(INT8_SLICE, length - at));

        squared = GREATER(squared, slice);
    }
    return fmaxf(sqrtf(squared) / most_norm, floats_largest_magnitude(values, length) / most_code) +
           1e-18F;
}

/* Writes each code plus 128, and returns the squared error in steps of the scale. */
static SIMD_CLONES(avx512, float, round_slice,
                   (const float *restrict values, uint32_t length, float scale,
                    uint8_t *restrict codes),
                   (values, length, scale, codes)) {
    float errors[INT8_SLICE];
    float inverse = 1 / scale;

    for (size_t i = 0; i < length; i++) {
        float scaled = values[i] * inverse;
        float code = round_float(scaled);

        codes[i] = (uint8_t)((int32_t)code + 128);
        errors[i] = scaled - code;
    }
    return floats_dot(errors, errors, length);
}

void int8_row_set(Int8Row *row, const float *values, uint32_t length) {
    float scale = choose_scale(values, length, ROW_NORM, ROW_CODE);
    float squared = 0;

    for (uint32_t at = 0; at < length; at += INT8_SLICE)
        squared +=
            round_slice(values + at, LESSER(INT8_SLICE, length - at), scale, row->codes + at);
    *row = (Int8Row){row->codes, scale, scale * sqrtf(squared), norm_bound(values, length)};
}

void panels_set(Panel *panels, uint32_t length, uint32_t number, const float *values, float unit,
                float constant) {
    Panel *panel = panel_at(panels, length, number / PANEL_WIDTH);
    size_t place = number % PANEL_WIDTH;
    int8_t *to = panel->codes + place * 4;
    float scale = unit > 1e-18F ? unit : choose_scale(values, length, CENTROID_NORM, CENTROID_CODE);
    float squared = 0;

    for (uint32_t at = 0; at < length; at += INT8_SLICE) {
        uint32_t slice = LESSER(INT8_SLICE, length - at);
        uint8_t codes[INT8_SLICE] = {0};
        int16_t *sums = (int16_t *)to;
        int first = 0, second = 0;

        squared += round_slice(values + at, slice, scale, codes);
        for (uint32_t i = 0; i < slice; i += 4) {
            uint32_t four;

            memcpy(&four, codes + i, 4);
            four ^= 0x80808080;
            to += 4 * PANEL_WIDTH;
            memcpy(to, &four, 4);
            first += codes[i] + codes[i + 1] - 256;
            second += codes[i + 2] + codes[i + 3] - 256;
        }
        sums[0] = (int16_t)first;
        sums[1] = (int16_t)second;
        to += 4 * PANEL_WIDTH;
    }
    panel->scales[place] = scale;
    panel->errors[place] = scale * sqrtf(squared);
    panel->norms[place] = norm_bound(values, length) + panel->errors[place];
    panel->constants[place] = constant;
}
