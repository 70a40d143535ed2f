/*
 * key_pool.c: a tournament with 32 entrants to a match, which vector code plays without a branch.
 */
#include "core/key_pool.h"

#include "core/floats.h"

#define SLAB_GROUPS 32

static KeyGroup *group_at(const KeyPool *pool, uint32_t number) {
    return &pool->slabs[number / SLAB_GROUPS][number % SLAB_GROUPS];
}

ALWAYS_INLINE float least_of(const float *keys) {
    int32_t least = INT32_MAX;

#pragma GCC unroll 4
    for (int i = 0; i < GROUP_KEYS; i++)
        least = LESSER(least, float_to_ordered(keys[i]));
    return float_from_ordered(least);
}

ALWAYS_INLINE uint32_t places_at_most(const float *keys, float limit) {
    static const uint32_t bits[GROUP_KEYS] = {
        0x1,       0x2,       0x4,       0x8,       0x10,       0x20,       0x40,       0x80,
        0x100,     0x200,     0x400,     0x800,     0x1000,     0x2000,     0x4000,     0x8000,
        0x10000,   0x20000,   0x40000,   0x80000,   0x100000,   0x200000,   0x400000,   0x800000,
        0x1000000, 0x2000000, 0x4000000, 0x8000000, 0x10000000, 0x20000000, 0x40000000, 0x80000000};
    uint32_t mask = 0;

#pragma GCC unroll 4
    for (int i = 0; i < GROUP_KEYS; i++)
        mask |= -(uint32_t)(keys[i] <= limit) & bits[i];
    return mask;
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

static void widen_level(KeyPool *pool, uint32_t level) {
    uint32_t old = pool->capacities[level], wider = GREATER(4 * old, GROUP_KEYS);

    pool->minima[level] =
        old > 0 ? host_realloc(pool->minima[level], wider * sizeof(float)) : floats_alloc(wider);
    for (uint32_t i = old; i < wider; i++)
        pool->minima[level][i] = INFINITY;
    pool->capacities[level] = wider;
}

CLONED_FOR_CPU void key_pool_add_group(KeyPool *pool, float limit) {
    float least = least_of(group_at(pool, pool->used)->keys), before = key_pool_least(pool);
    uint32_t level = 0;

    if (least > limit || least == INFINITY)
        return;
    for (uint32_t place = pool->used++;; place /= GROUP_KEYS) {
        if (place == pool->capacities[level])
            widen_level(pool, level);
        if (level == pool->level_count) {
            pool->minima[level][0] = before;
            pool->level_count++;
        }
        pool->minima[level][place] = LESSER(pool->minima[level][place], least);
        if (++level == pool->level_count && place == 0)
            return;
    }
}

ALWAYS_INLINE uint32_t take(KeyPool *pool, float limit, bool only_one, uint32_t *values) {
    float least = key_pool_least(pool);
    uint32_t place = 0, count = 0, mask;
    KeyGroup *group;

    for (uint32_t level = pool->level_count - 1; level-- > 0;) {
        place *= GROUP_KEYS;
        place += __builtin_ctz(places_at_most(pool->minima[level] + place, least));
    }
    group = group_at(pool, place);
    mask = places_at_most(group->keys, limit);
    for (mask = only_one ? mask & -mask : mask; mask != 0; mask &= mask - 1) {
        values[count++] = group->values[__builtin_ctz(mask)];
        group->keys[__builtin_ctz(mask)] = INFINITY;
    }

    pool->minima[0][place] = least_of(group->keys);
    for (uint32_t level = 1; level < pool->level_count; level++) {
        place /= GROUP_KEYS;
        pool->minima[level][place] = least_of(pool->minima[level - 1] + (size_t)place * GROUP_KEYS);
    }
    if (key_pool_least(pool) == INFINITY)
        pool->used = 0;
    return count;
}

CLONED_FOR_CPU uint32_t key_pool_pop(KeyPool *pool) {
    uint32_t value = 0;

    take(pool, key_pool_least(pool), true, &value);
    return value;
}

CLONED_FOR_CPU uint32_t key_pool_pop_group(KeyPool *pool, float limit, uint32_t *values) {
    return take(pool, limit, false, values);
}

void key_pool_destroy(KeyPool *pool) {
    for (uint32_t slab = 0; slab < pool->slab_count; slab++)
        host_free(pool->slabs[slab]);
    if (pool->slab_count > 0)
        host_free(pool->slabs);
    for (uint32_t level = 0; level < pool->level_count; level++)
        host_free(pool->minima[level]);
}
