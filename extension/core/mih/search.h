/*
 * search.h: Hamming search over several parts, nearest first.
 *
 * The search decides what to read. A part reads it and passes it to the mih_offer functions.
 */
#ifndef PGSIEVE_CORE_MIH_SEARCH_H
#define PGSIEVE_CORE_MIH_SEARCH_H

#include "core/mih/layout.h"
#include "core/mih/hit_queue.h"
#include "core/common/work.h"

#define MAX_PROBES 1024
#define MAX_FETCHED_CODES 256

typedef struct MihSearch MihSearch;

typedef struct Probe {
    uint32_t key;
    uint16_t table;
    uint16_t step;
} Probe;

typedef struct MihPart {
    const MihLayout *layout; /* NULL if it can only be scanned */
    uint32_t rows;
    float scan_ns; /* the cost of a flat scan */
    void *context;

    /* Passes every code to mih_offer_rows, or those within mih_limit to mih_offer_distances. */
    void (*scan)(void *context, MihSearch *search);

    /* Passes the entries of up to MAX_PROBES buckets to mih_offer_bucket. */
    void (*probe)(void *context, MihSearch *search, const Probe *probes, int count);

    /* Copies out the whole codes of up to MAX_FETCHED_CODES bucket entries or rows. */
    void (*fetch)(void *context, const uint32_t *positions, bool are_rows, int count,
                  uint64_t *codes);

    /* The rest is for a remote part, and is 0 for any other. */
    uint32_t batch_keys; /* steps are taken together until they have this many keys */

    /* Ends a batch of steps. Until then, `probe` need only note what was asked for. */
    void (*finish_probes)(void *context, MihSearch *search);
} MihPart;

typedef struct MihQuery {
    const uint64_t *code;
    uint32_t radius; /* inclusive; at most the code's length */
    bool ordered;

    /* If not 0, the nth hit may come out of order after n times this many candidates. */
    uint32_t candidate_factor;

    /*
     * If not 0, the search heads straight for that many hits, and not just for the next one. An
     * exact search then hands out all the hits of one distance together.
     */
    uint32_t expected_hits;

    /* If above 1, the caller drops all but one in so many of the probes' hits, and no scan's. */
    uint32_t sparsity;
} MihQuery;

/* For at most 256 parts, which must outlast the search. */
MihSearch *mih_search_create(uint32_t bits, const MihPart *parts, int part_count, Work *work);
void mih_search_start(MihSearch *search, const MihQuery *query);

/* For a part that cannot go on: ends the search, with no more hits. */
void mih_search_stop(MihSearch *search);

/* Points at the next hits, valid until the next call. Returns their number, 0 at the end. */
size_t mih_search_next(MihSearch *search, const MihHit **hits);

/* The queue's ceiling: no farther code need be offered. It falls as hits come in. */
uint32_t mih_limit(const MihSearch *search);

void mih_offer_rows(MihSearch *search, uint32_t first_row, uint32_t count, const uint64_t *codes);
void mih_offer_listed(MihSearch *search, const uint32_t *rows, uint32_t count,
                      const uint64_t *codes);
void mih_offer_distances(MihSearch *search, uint32_t first_row, const NearCode *near,
                         uint32_t count);
void mih_offer_bucket(MihSearch *search, const Probe *probe, uint32_t first_position,
                      uint32_t count, const uint64_t *entries);

/* Counts the work on a bucket's entries that the part itself found to lie beyond mih_limit. */
void mih_count_rejected(MihSearch *search, const Probe *probe, uint32_t count);

#endif
