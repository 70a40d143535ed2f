/*
 * key_pool.h: a priority queue that takes items 32 at a time, and spends next to nothing on those
 * that are never taken out.
 */
#ifndef PGSIEVE_CORE_KEY_POOL_H
#define PGSIEVE_CORE_KEY_POOL_H

#include <math.h>

#include "core/host.h"
#include "core/simd.h"

#define GROUP_KEYS 32

/* An infinite key marks a place without an item. */
typedef struct KeyGroup {
    float keys[GROUP_KEYS];
    uint32_t values[GROUP_KEYS];
} KeyGroup;

#define POOL_LEVELS 7

/* A tournament: each value of a level is the least of GROUP_KEYS below it. Starts as all zeros. */
typedef struct KeyPool {
    KeyGroup **slabs;
    uint32_t slab_count;
    uint32_t used;
    uint32_t level_count; /* the last has one value */
    uint32_t capacities[POOL_LEVELS];
    float *minima[POOL_LEVELS];
} KeyPool;

/* Fill in the next group, then add it. It is dropped if all its keys exceed `limit`. */
KeyGroup *key_pool_next_group(KeyPool *pool);
void key_pool_add_group(KeyPool *pool, float limit);

static inline float key_pool_least(const KeyPool *pool) {
    return pool->used > 0 ? pool->minima[pool->level_count - 1][0] : INFINITY;
}

static inline bool key_pool_is_empty(const KeyPool *pool) {
    return pool->used == 0;
}

/* Takes out the item with the least key, and returns its value. */
uint32_t key_pool_pop(KeyPool *pool);

/* Takes out the items up to `limit` in the group with the least key, and returns their number. */
uint32_t key_pool_pop_group(KeyPool *pool, float limit, uint32_t *values);

void key_pool_destroy(KeyPool *pool);

#endif
