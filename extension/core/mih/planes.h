/*
 * planes.h: Hamming distances from bit planes (bit-sliced signature files).
 *
 * Plane b of a block holds bit b of each of its codes. Given the codes' weights, the planes of the
 * query's ones yield the distances, and so do those of its zeroes. A scan reads the smaller set.
 */
#ifndef PGSIEVE_CORE_MIH_PLANES_H
#define PGSIEVE_CORE_MIH_PLANES_H

#include <stdbool.h>

#include "core/common/hamming.h"

#define PLANE_LINE_BYTES 64
#define PLANE_LINE_WORDS (PLANE_LINE_BYTES / 8)
#define PLANE_LINE_ROWS (PLANE_LINE_BYTES * 8)
#define PLANES_AT_ONCE 8
#define MOST_LINES 512 /* in a block */

/* A last byte that is not full has its bits at the top, so planes come in whole bytes. */
static inline uint32_t bit_planes(uint32_t bits) {
    return (bits + 7) / 8 * 8;
}

/* After those come the weight planes, which hold each code's weight, complemented. */
static inline uint32_t weight_planes(uint32_t bits) {
    return 32 - (uint32_t)__builtin_clz(bits);
}

static inline uint32_t planes_in_block(uint32_t bits) {
    return bit_planes(bits) + weight_planes(bits);
}

/* Writes rows `first` (a multiple of 64) and on into a block whose planes have `plane_bytes`. */
void planes_store(const uint64_t *codes, uint32_t first, uint32_t count, uint32_t bits,
                  size_t plane_bytes, void *block);

/*
 * A sum for each row of a block, with one plane for each binary digit. The digits are in static
 * memory, so a process can sum only one block at a time.
 */
typedef struct PlaneSums {
    uint32_t bits;
    uint32_t digits;
    uint32_t lines;
    const uint64_t *query;
    uint32_t query_weight;
    bool counts_ones; /* the chosen planes are the query's ones, not its zeroes */
    uint32_t chosen_count;
    uint32_t added;   /* of the chosen planes, to this block */
    uint32_t *chosen; /* the planes to add for this query */
} PlaneSums;

PlaneSums *plane_sums_create(uint32_t bits);

/* The query must outlast the sums' use. */
void plane_sums_set_query(PlaneSums *sums, const uint64_t *query);

/*
 * For each block: start, load its weight planes, add the chosen ones, then filter. Loading and
 * adding also prefetch PLANES_AT_ONCE upcoming planes, of which any may be NULL.
 */
void plane_sums_start(PlaneSums *sums, uint32_t lines);
void plane_sums_load(PlaneSums *sums, uint32_t first_weight_plane, const char *const *planes,
                     uint32_t count, const char *const *upcoming);
void plane_sums_add(PlaneSums *sums, const char *const *planes, uint32_t count,
                    const char *const *upcoming);

/* Marks the rows of a line that may end within `limit`, whatever the planes still to add hold. */
void plane_sums_mark(const PlaneSums *sums, uint32_t line, uint32_t limit,
                     uint64_t marks[PLANE_LINE_WORDS]);

/* As hamming_filter, for the rows of one line that are set in `among`, or all if that is NULL. */
uint32_t plane_sums_filter(const PlaneSums *sums, uint32_t line, uint32_t limit,
                           const uint64_t *among, NearCode *near);

#endif
