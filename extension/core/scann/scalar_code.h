/*
 * scalar_code.h: a residual in 4, 5, 6 or 8 bits a dimension, and its product with a 16-bit vector.
 *
 * A coordinate with the level v is step * (v - (2^bits - 1) / 2). The levels are stored in planes:
 * one of 8 bits, or the upper 4 bits and then the rest. In a plane of n bytes, field k of byte j
 * belongs to dimension k * n + j, so that a shift and a mask unpack a whole register.
 */
#ifndef PGSIEVE_CORE_SCANN_SCALAR_CODE_H
#define PGSIEVE_CORE_SCANN_SCALAR_CODE_H

#include "core/scann/rotation.h"

typedef struct CodeShape {
    uint32_t length;
    uint32_t bits;
} CodeShape;

static inline size_t code_size(CodeShape shape) {
    return (size_t)shape.length / 8 * shape.bits;
}

/* Returns the step, which makes the error orthogonal to the residual. Leaves that error behind. */
float code_encode(float *residual, CodeShape shape, uint8_t *code);

/* sum += the decoded residual */
void code_add(const uint8_t *code, CodeShape shape, float step, float *sum);

/* The 16-bit copy of a query, or of a row being assigned. Coordinate i is scale * codes[i]. */
typedef struct Sq16Vector {
    uint32_t length;
    uint32_t code_sum;
    double scale;
    double squared_norm;
    float error; /* at least the distance to the original */
    int16_t *codes;
    int8_t *high_bytes, *low_bytes; /* a code is 256 * high + low; freed with `codes` */
} Sq16Vector;

Sq16Vector sq16_create(uint32_t length);
void sq16_encode(const float *values, Sq16Vector *copy);

/* The products with `count` codes, `stride` bytes apart, for a step of 1. The sums are exact. */
void code_products(const Sq16Vector *vector, uint32_t bits, const uint8_t *codes, size_t stride,
                   uint32_t count, double *products);

#endif
