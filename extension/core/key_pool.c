/*
 * key_pool.c: a binary heap, and a pool of groups ordered by such a heap.
 */
#include "core/key_pool.h"

#include "core/floats.h"

#define SLAB_GROUPS 32

void key_heap_push(KeyHeap *heap, HeapItem item) {
    size_t place = heap->count++;

    if (heap->capacity == 0) {
        heap->capacity = 128;
        heap->items = host_alloc(heap->capacity * sizeof(HeapItem));
    } else if (place == heap->capacity) {
        heap->capacity *= 2;
        heap->items = host_realloc(heap->items, heap->capacity * sizeof(HeapItem));
    }
    for (; place > 0 && item.key < heap->items[(place - 1) / 2].key; place = (place - 1) / 2)
        heap->items[place] = heap->items[(place - 1) / 2];
    heap->items[place] = item;
}

void key_heap_replace_least(KeyHeap *heap, HeapItem item) {
    HeapItem *items = heap->items;
    size_t place = 0;

    for (size_t child = 1; child < heap->count; child = 2 * place + 1) {
        if (child + 1 < heap->count)
            child += items[child + 1].key < items[child].key;
        if (item.key <= items[child].key)
            break;
        items[place] = items[child];
        place = child;
    }
    items[place] = item;
}

HeapItem key_heap_pop(KeyHeap *heap) {
    HeapItem least = heap->items[0];

    heap->count--;
    key_heap_replace_least(heap, heap->items[heap->count]);
    return least;
}

static size_t count_from(const KeyHeap *heap, size_t place, double limit, size_t most) {
    size_t count = 1;

    if (most == 0 || place >= heap->count || heap->items[place].key >= limit)
        return 0;
    count += count_from(heap, 2 * place + 1, limit, most - count);
    return count + count_from(heap, 2 * place + 2, limit, most - count);
}

size_t key_heap_count_below(const KeyHeap *heap, double limit, size_t most) {
    return count_from(heap, 0, limit, most);
}

static KeyGroup *group_at(const KeyPool *pool, uint32_t number) {
    return &pool->slabs[number / SLAB_GROUPS][number % SLAB_GROUPS];
}

ALWAYS_INLINE float least_key(const KeyGroup *group) {
    int32_t least = INT32_MAX;

    for (int i = 0; i < GROUP_KEYS; i++)
        least = LESSER(least, float_to_ordered(group->keys[i]));
    return float_from_ordered(least);
}

KeyGroup *key_pool_next_group(KeyPool *pool) {
    uint32_t slabs = pool->slab_count;

    if (pool->used == slabs * SLAB_GROUPS) {
        if (slabs == 0)
            pool->slabs = host_alloc(sizeof(KeyGroup *));
        else if ((slabs & (slabs - 1)) == 0)
            pool->slabs = host_realloc(pool->slabs, sizeof(KeyGroup *) * 2 * slabs);
        pool->slabs[pool->slab_count++] = host_alloc(SLAB_GROUPS * sizeof(KeyGroup));
    }
    return group_at(pool, pool->used);
}

CLONED_FOR_CPU void key_pool_add_group(KeyPool *pool, float limit) {
    float least = least_key(group_at(pool, pool->used));

    if (least <= limit && least < INFINITY)
        key_heap_push(&pool->heap, (HeapItem){.key = least, .number = pool->used++});
}

ALWAYS_INLINE uint32_t keys_at_most(const KeyGroup *group, float limit) {
    uint32_t mask = 0;

    for (int i = 0; i < GROUP_KEYS; i++)
        mask |= (uint32_t)(group->keys[i] <= limit) << i;
    return mask;
}

ALWAYS_INLINE uint32_t take(KeyPool *pool, uint32_t mask, uint32_t *values) {
    HeapItem top = pool->heap.items[0];
    KeyGroup *group = group_at(pool, top.number);
    uint32_t count = 0;

    for (; mask != 0; mask &= mask - 1) {
        values[count++] = group->values[__builtin_ctz(mask)];
        group->keys[__builtin_ctz(mask)] = INFINITY;
    }
    top.key = least_key(group);
    if (top.key < INFINITY)
        key_heap_replace_least(&pool->heap, top);
    else
        key_heap_pop(&pool->heap);
    if (pool->heap.count == 0)
        pool->used = 0;
    return count;
}

CLONED_FOR_CPU uint32_t key_pool_pop(KeyPool *pool) {
    uint32_t mask = keys_at_most(group_at(pool, pool->heap.items[0].number), key_pool_least(pool));
    uint32_t value = 0;

    take(pool, mask & -mask, &value);
    return value;
}

CLONED_FOR_CPU uint32_t key_pool_pop_group(KeyPool *pool, float limit, uint32_t *values) {
    return take(pool, keys_at_most(group_at(pool, pool->heap.items[0].number), limit), values);
}

void key_pool_destroy(KeyPool *pool) {
    if (pool->slab_count == 0)
        return;
    for (uint32_t slab = 0; slab < pool->slab_count; slab++)
        host_free(pool->slabs[slab]);
    host_free(pool->slabs);
    if (pool->heap.capacity > 0)
        host_free(pool->heap.items);
}
