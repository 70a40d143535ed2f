/*
 * format1.h: a row as format 1 stored it: 8 bits a dimension, not rotated.
 *
 * Such segments are scanned row by row, until a merge replaces them.
 */
#ifndef PGSIEVE_CORE_SCANN_FORMAT1_H
#define PGSIEVE_CORE_SCANN_FORMAT1_H

#include "core/scann/entry.h"

/* Coordinate i is offset + scale * codes[i]. */
typedef struct Format1Row {
    float scale;
    float offset;
    float squared_norm;
    float error; /* as an Entry's */
    int8_t codes[];
} Format1Row;

static inline size_t format1_size(uint32_t dimensions) {
    return sizeof(Format1Row) + padded_length(dimensions);
}

/* Leaves the padding of `values` as it is. */
static inline void format1_decode(const Format1Row *restrict row, uint32_t dimensions,
                                  float *restrict values) {
    for (size_t i = 0; i < dimensions; i++)
        values[i] = row->offset + row->scale * (float)row->codes[i];
}

#endif
