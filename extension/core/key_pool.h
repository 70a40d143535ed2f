/*
 * key_pool.h: two priority queues. A heap orders single items. A pool takes items 32 at a time and
 * orders only the groups, which is far cheaper when few of the items are ever taken out.
 */
#ifndef PGSIEVE_CORE_KEY_POOL_H
#define PGSIEVE_CORE_KEY_POOL_H

#include <math.h>

#include "core/host.h"
#include "core/simd.h"

typedef struct HeapItem {
    double key;
    double upper; /* the rest is the user's */
    uint32_t number;
    uint32_t part;
} HeapItem;

/* Starts as all zeros. items[0] has the least key. */
typedef struct KeyHeap {
    HeapItem *items;
    size_t count;
    size_t capacity;
} KeyHeap;

void key_heap_push(KeyHeap *heap, HeapItem item);
void key_heap_replace_least(KeyHeap *heap, HeapItem item);
HeapItem key_heap_pop(KeyHeap *heap);

/* How many keys are below `limit`, counting no further than `most`. */
size_t key_heap_count_below(const KeyHeap *heap, double limit, size_t most);

#define GROUP_KEYS 32

/* An infinite key marks a place without an item. */
typedef struct KeyGroup {
    float keys[GROUP_KEYS];
    uint32_t values[GROUP_KEYS];
} KeyGroup;

/* Starts as all zeros. */
typedef struct KeyPool {
    KeyHeap heap;
    KeyGroup **slabs;
    uint32_t slab_count;
    uint32_t used;
} KeyPool;

/* Fill in the next group, then add it. It is dropped if all its keys exceed `limit`. */
KeyGroup *key_pool_next_group(KeyPool *pool);
void key_pool_add_group(KeyPool *pool, float limit);

static inline float key_pool_least(const KeyPool *pool) {
    return pool->heap.count > 0 ? (float)pool->heap.items[0].key : INFINITY;
}

/* Takes out the item with the least key, and returns its value. */
uint32_t key_pool_pop(KeyPool *pool);

/* Takes out the items up to `limit` in the group with the least key, and returns their number. */
uint32_t key_pool_pop_group(KeyPool *pool, float limit, uint32_t *values);

void key_pool_destroy(KeyPool *pool);

#endif
