/*
 * jaccard_search.c: reading blocks in the order of their bounds.
 *
 * The queue takes integers, so it gets distances scaled by JACCARD_SCALE and rounded down. Hits of
 * one scaled distance leave together, once no unread block can add to them, and are sorted exactly.
 */
#include "core/mih/jaccard_search.h"

#include <stdlib.h>

#include "core/common/host.h"

#define JACCARD_SCALE 1024
#define FIRST_EXACT_HITS 128

typedef struct ExactHit {
    double distance;
    MihHit hit;
} ExactHit;

typedef struct ExactHits {
    ExactHit *hits;
    size_t count;
    size_t capacity;
} ExactHits;

struct JaccardSearch {
    uint32_t words;
    JaccardBlock *blocks;
    size_t block_count;
    JaccardBlockReader read;
    void *context;

    const uint64_t *code;
    uint32_t weight;
    double radius;
    size_t blocks_read;
    HitQueue queue; /* its hits' positions are places in `offered` */
    ExactHits offered;
    ExactHits sorting;
    HitList ready;
};

static uint16_t scaled(double distance) {
    return (uint16_t)(distance * JACCARD_SCALE);
}

static ExactHits create_hits(void) {
    return (ExactHits){host_alloc(FIRST_EXACT_HITS * sizeof(ExactHit)), 0, FIRST_EXACT_HITS};
}

static void append_hit(ExactHits *list, ExactHit hit) {
    list->hits = reserve_hits(list->hits, &list->capacity, list->count + 1, sizeof(hit));
    list->hits[list->count++] = hit;
}

JaccardSearch *jaccard_search_create(uint32_t bits, JaccardBlock *blocks, size_t block_count,
                                     JaccardBlockReader read, void *context) {
    JaccardSearch *search = host_alloc(sizeof(JaccardSearch));

    *search = (JaccardSearch){code_words(bits), blocks, block_count, read, context};
    search->offered = create_hits();
    search->sorting = create_hits();
    hit_queue_create(&search->queue, JACCARD_SCALE);
    hit_list_create(&search->ready);
    return search;
}

static int compare_places(uint32_t a_part, uint32_t a_row, uint32_t b_part, uint32_t b_row) {
    return a_part != b_part ? (a_part < b_part ? -1 : 1) : (a_row > b_row) - (a_row < b_row);
}

static int lowest_bound_first(const void *left, const void *right) {
    const JaccardBlock *a = left, *b = right;

    return a->bound != b->bound ? a->bound - b->bound
                                : compare_places(a->part, a->first_row, b->part, b->first_row);
}

static int nearest_first(const void *left, const void *right) {
    const ExactHit *a = left, *b = right;

    if (a->distance != b->distance)
        return a->distance < b->distance ? -1 : 1;
    return compare_places(a->hit.part, a->hit.position, b->hit.part, b->hit.position);
}

static void start_jaccard_round(JaccardSearch *search, uint32_t floor, uint64_t wanted) {
    hit_queue_start(&search->queue, floor, scaled(search->radius), wanted);
    search->blocks_read = search->offered.count = 0;
}

void jaccard_search_start(JaccardSearch *search, const uint64_t *code, double radius,
                          bool ordered) {
    uint32_t weight = code_weight(code, search->words);

    search->code = code;
    search->weight = weight;
    search->radius = radius;
    for (size_t i = 0; i < search->block_count; i++) {
        JaccardBlock *block = &search->blocks[i];
        uint32_t closest = LESSER(GREATER(weight, block->lightest), block->heaviest);

        block->bound = scaled(jaccard_distance(abs((int)closest - (int)weight), closest + weight));
    }
    qsort(search->blocks, search->block_count, sizeof(JaccardBlock), lowest_bound_first);
    start_jaccard_round(search, 0, ordered ? FIRST_ROUND_ROWS : 0);
}

static double farthest_of_interest(const JaccardSearch *search) {
    return LESSER(search->radius, (search->queue.ceiling + 1.0) / JACCARD_SCALE);
}

void jaccard_weight_range(const JaccardSearch *search, uint32_t *lightest, uint32_t *heaviest) {
    double similarity = 1 - farthest_of_interest(search);

    *lightest = (uint32_t)(search->weight * similarity);
    *heaviest = similarity > 0 ? (uint32_t)LESSER(search->weight / similarity + 1, MAX_CODE_BITS)
                               : MAX_CODE_BITS;
}

uint32_t jaccard_hamming_limit(const JaccardSearch *search, uint32_t heaviest) {
    double farthest = farthest_of_interest(search);
    double limit = farthest * (heaviest + search->weight) / (2 - farthest);

    /* A code is heavier than the query by at most their distance. */
    if (farthest < 1)
        limit = LESSER(limit, farthest * search->weight / (1 - farthest));
    return (uint32_t)(limit + 1e-3); /* more than rounding can have taken off */
}

void jaccard_offer(JaccardSearch *search, uint32_t row, uint32_t weight, uint32_t hamming) {
    double distance = jaccard_distance(hamming, weight + search->weight);
    MihHit hit = {row, scaled(distance), search->blocks[search->blocks_read].part, true};

    if (distance > search->radius || !hit_queue_accepts(&search->queue, hit.distance))
        return;
    append_hit(&search->offered, (ExactHit){distance, hit});
    hit.position = (uint32_t)search->offered.count - 1;
    hit_queue_add(&search->queue, hit);
}

void jaccard_offer_codes(JaccardSearch *search, const uint32_t *rows, uint32_t first_row,
                         uint32_t count, const uint64_t *codes) {
    uint32_t heaviest = search->blocks[search->blocks_read].heaviest;
    size_t words = search->words;
    NearCode near[MAX_FILTERED_CODES];

    for (uint32_t done = 0; done < count; done += MAX_FILTERED_CODES) {
        uint32_t found =
            hamming_filter(codes + done * words, LESSER(count - done, MAX_FILTERED_CODES), words,
                           search->code, jaccard_hamming_limit(search, heaviest), near);

        for (uint32_t i = 0; i < found; i++) {
            uint32_t place = done + near[i].index;

            jaccard_offer(search, rows ? rows[place] : first_row + place,
                          code_weight(codes + place * words, words), near[i].distance);
        }
    }
}

static void put_in_exact_order(JaccardSearch *search) {
    ExactHits *sorting = &search->sorting;
    HitList *ready = &search->ready;

    sorting->count = 0;
    for (size_t i = 0; i < ready->count; i++)
        append_hit(sorting, search->offered.hits[ready->hits[i].position]);
    if (search->queue.wanted > 0)
        qsort(sorting->hits, sorting->count, sizeof(ExactHit), nearest_first);
    for (size_t i = 0; i < ready->count; i++)
        ready->hits[i] = sorting->hits[i].hit;
    if (search->queue.waiting.count == 0)
        search->offered.count = 0;
}

size_t jaccard_search_next(JaccardSearch *search, const MihHit **hits) {
    HitQueue *queue = &search->queue;

    for (;;) {
        const JaccardBlock *next = &search->blocks[search->blocks_read];
        uint32_t bound = search->blocks_read < search->block_count ? next->bound : NO_DISTANCE;

        if (queue->wanted == 0 || queue->nearest < bound) {
            hit_queue_take(queue, queue->wanted == 0 ? NO_DISTANCE : bound - 1, UINT64_MAX,
                           &search->ready);
            put_in_exact_order(search);
            *hits = search->ready.hits;
            if (search->ready.count > 0)
                return search->ready.count;
        }

        host_check_interrupts();
        if (bound <= queue->ceiling) {
            search->read(search->context, next);
            search->blocks_read++;
        } else if (queue->ceiling < scaled(search->radius)) {
            start_jaccard_round(search, queue->ceiling + 1, hit_queue_next_wanted(queue));
        } else {
            return 0;
        }
    }
}
