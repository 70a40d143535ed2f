/*
 * cache.c: reference-counted memory for each segment and tail that this backend has read.
 */
#include "storage/cache.h"

#include "lib/ilist.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/memutils.h"

typedef struct Cached {
    dlist_node link;
    uint64 id;
    uint64 tail_start; /* 0 for a segment */
    MemoryContext memory;
    void *value;
    int references; /* its users, plus one while it is listed */
} Cached;

typedef struct IndexCache {
    Oid index;
    dlist_head items;
} IndexCache;

static HTAB *index_caches;

static void release(void *argument) {
    Cached *item = argument;

    if (--item->references == 0)
        MemoryContextDelete(item->memory);
}

static bool is_listed(const Cached *item, const Meta *meta) {
    for (uint32 i = 0; i < meta->segment_count; i++)
        if (item->id == meta->segments[i].pages.id)
            return true;
    return item->id == meta->tail.id && item->tail_start == meta->tail.start;
}

static void prune(Oid index, const Meta *meta) {
    IndexCache *cache = index_caches ? hash_search(index_caches, &index, HASH_FIND, NULL) : NULL;
    dlist_mutable_iter position;

    if (cache == NULL)
        return;
    dlist_foreach_modify (position, &cache->items) {
        Cached *item = dlist_container(Cached, link, position.cur);

        if (meta == NULL || !is_listed(item, meta)) {
            dlist_delete(&item->link);
            release(item);
        }
    }
    if (dlist_is_empty(&cache->items))
        hash_search(index_caches, &index, HASH_REMOVE, NULL);
}

void cache_prune(Relation index, const Meta *meta) {
    prune(RelationGetRelid(index), meta);
}

/* This is how we learn that an index was dropped. */
static void on_invalidation(Datum unused, Oid index) {
    HASH_SEQ_STATUS status;
    IndexCache *cache;

    if (OidIsValid(index)) {
        prune(index, NULL);
        return;
    }
    hash_seq_init(&status, index_caches);
    while ((cache = hash_seq_search(&status)) != NULL)
        prune(cache->index, NULL);
}

static IndexCache *index_cache(Relation index) {
    Oid oid = RelationGetRelid(index);
    IndexCache *cache;
    bool found;

    if (index_caches == NULL) {
        HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(IndexCache)};

        index_caches = hash_create("pgsieve indexes", 16, &control, HASH_ELEM | HASH_BLOBS);
        CacheRegisterRelcacheCallback(on_invalidation, 0);
    }
    cache = hash_search(index_caches, &oid, HASH_ENTER, &found);
    if (!found)
        dlist_init(&cache->items);
    return cache;
}

static Cached *find(Relation index, uint64 id, uint64 tail_start) {
    IndexCache *cache = index_cache(index);
    dlist_iter position;

    dlist_foreach (position, &cache->items) {
        Cached *item = dlist_container(Cached, link, position.cur);

        if (item->id == id && item->tail_start == tail_start)
            return item;
    }
    return NULL;
}

/* Until it is kept, the item belongs to the current context, which frees it after an error. */
static Cached *create(uint64 id, uint64 tail_start) {
    MemoryContext memory =
        AllocSetContextCreate(CurrentMemoryContext, "pgsieve cache", ALLOCSET_START_SMALL_SIZES);
    Cached *item = MemoryContextAlloc(memory, sizeof(Cached));

    *item = (Cached){.id = id, .tail_start = tail_start, .memory = memory, .references = 1};
    return item;
}

static void keep(Relation index, Cached *item) {
    dlist_push_head(&index_cache(index)->items, &item->link);
    MemoryContextSetParent(item->memory, TopMemoryContext);
}

/* A scan that fails is never ended, but its memory is always reset. */
static void *hold(Cached *item) {
    MemoryContextCallback *on_reset = palloc(sizeof(MemoryContextCallback));

    *on_reset = (MemoryContextCallback){.func = release, .arg = item};
    MemoryContextRegisterResetCallback(CurrentMemoryContext, on_reset);
    item->references++;
    return item->value;
}

SegmentCache *cache_segment(Segment *segment) {
    Cached *item = find(segment->index, segment->info.pages.id, 0);

    if (item == NULL) {
        item = create(segment->info.pages.id, 0);
        item->value = segment_cache_load(segment, item->memory);
        keep(segment->index, item);
    }
    return hold(item);
}

TailCopy *cache_tail(Relation index, const TailInfo *tail) {
    Cached *item = find(index, tail->id, tail->start);

    if (item == NULL) {
        item = create(tail->id, tail->start);
        item->value = tail_copy_create(tail, item->memory);
        keep(index, item);
    }
    return hold(item);
}
