/*
 * jaccard_search.h: exact search by Jaccard (Tanimoto) distance, nearest first.
 *
 * Two codes' weights and Hamming distance give their Jaccard distance, so the Hamming kernels do
 * the filtering. The weights alone bound it (Swamidass and Baldi), so many blocks are never read.
 */
#ifndef PGSIEVE_CORE_MIH_JACCARD_SEARCH_H
#define PGSIEVE_CORE_MIH_JACCARD_SEARCH_H

#include "core/common/hamming.h"
#include "core/mih/hit_queue.h"

/* To the last bit as pgvector computes it. `weights` is the sum of the two codes'. */
static inline double jaccard_distance(uint32_t hamming, uint32_t weights) {
    uint32_t in_both = (weights - hamming) / 2;

    return in_both == 0 ? 1 : 1 - in_both / (double)(weights - in_both);
}

/* Consecutive rows that are read together, and the range of their weights. */
typedef struct JaccardBlock {
    uint32_t first_row;
    uint32_t rows;
    uint16_t lightest;
    uint16_t heaviest;
    uint8_t part;
    uint16_t bound; /* set by the search: the least scaled distance of any of its rows */
} JaccardBlock;

typedef struct JaccardSearch JaccardSearch;

/* Passes a block's rows to jaccard_offer or jaccard_offer_codes. */
typedef void (*JaccardBlockReader)(void *context, const JaccardBlock *block);

/* The search reorders the blocks, which must outlast it. */
JaccardSearch *jaccard_search_create(uint32_t bits, JaccardBlock *blocks, size_t block_count,
                                     JaccardBlockReader read, void *context);

/* The radius is inclusive, from 0 to 1. */
void jaccard_search_start(JaccardSearch *search, const uint64_t *code, double radius, bool ordered);

/* Points at the next hits, valid until the next call. Returns their number, 0 at the end. */
size_t jaccard_search_next(JaccardSearch *search, const MihHit **hits);

/* Codes lighter or heavier than these cannot be hits in this round. */
void jaccard_weight_range(const JaccardSearch *search, uint32_t *lightest, uint32_t *heaviest);

/* The greatest Hamming distance at which a code up to that weight can be a hit in this round. */
uint32_t jaccard_hamming_limit(const JaccardSearch *search, uint32_t heaviest);

void jaccard_offer(JaccardSearch *search, uint32_t row, uint32_t weight, uint32_t hamming);

/* The rows are those in `rows`, or if that is NULL, consecutive from `first_row`. */
void jaccard_offer_codes(JaccardSearch *search, const uint32_t *rows, uint32_t first_row,
                         uint32_t count, const uint64_t *codes);

#endif
