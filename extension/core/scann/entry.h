/*
 * entry.h: a row as the tail and a build hold it, and a query. Both are rotated.
 */
#ifndef PGSIEVE_CORE_SCANN_ENTRY_H
#define PGSIEVE_CORE_SCANN_ENTRY_H

#include <math.h>

#include "core/scann/rotation.h"

/* Under METRIC_COSINE, vectors are first scaled to unit length. */
typedef enum Metric {
    METRIC_L2,
    METRIC_INNER_PRODUCT,
    METRIC_COSINE
} Metric;

typedef enum VectorKind {
    VECTOR_REGULAR,
    VECTOR_EXTREME,   /* float32 sums may overflow or vanish, so nothing is known: infinite error */
    VECTOR_UNDEFINED, /* a zero vector has no cosine: NaN error */
} VectorKind;

static inline VectorKind kind_by_error(float error) {
    if (error < INFINITY)
        return VECTOR_REGULAR;
    return error == INFINITY ? VECTOR_EXTREME : VECTOR_UNDEFINED;
}

/* Coordinate i is step * codes[i]. Part of the on-disk format. */
typedef struct Entry {
    float step;
    float error;       /* at least the distance to the original, or as VectorKind says */
    uint32_t checksum; /* of the original; 0 if unknown */
    int16_t codes[];
} Entry;

/* Up to this length the codes are floats: such vectors are often raw features, far from zero. */
#define LONGEST_FLOAT_ENTRY 64

static inline size_t entry_size(uint32_t length) {
    return sizeof(Entry) +
           length * (length <= LONGEST_FLOAT_ENTRY ? sizeof(float) : sizeof(int16_t));
}

static inline Entry *entry_at(const void *entries, uint32_t length, size_t index) {
    return (Entry *)((const char *)entries + index * entry_size(length));
}

/* From a row's own coordinates, which are overwritten. */
void entry_encode(float *values, uint32_t length, Metric metric, Entry *entry);

/* From rotated coordinates that lie within `error` of the row's. They are overwritten. */
void entry_store(float *values, uint32_t length, float error, uint32_t checksum, Entry *entry);

/* Gives the rotated coordinates less `origin`, which may be NULL. */
void entry_decode(const Entry *entry, uint32_t length, const float *origin, float *values);

typedef struct QueryVector {
    Metric metric;
    VectorKind kind; /* an irregular query's coordinates are all zero */
    uint32_t length;
    const float *unrotated;
    const float *values;
    float norm;
    float error; /* from the rotation */
} QueryVector;

/* Keeps and may rescale `values`. */
QueryVector query_vector_make(float *values, uint32_t length, Metric metric);

/* How far pgvector's float32 sum over the dimensions can stray, relative to its terms. */
static inline double sum_rounding(uint32_t length) {
    return (length + 16) * 0x1p-23;
}

#endif
