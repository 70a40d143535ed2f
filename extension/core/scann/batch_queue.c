/*
 * batch_queue.c: passes over flat arrays, whose cache misses overlap where those of a tree would
 * not.
 */
#include "core/scann/batch_queue.h"

#include <string.h>

#include "core/scann/panels.h"

_Static_assert(CHUNK_ITEMS == PANEL_WIDTH, "find_at_most works on whole panels");

void batch_queue_grow(BatchQueue *queue) {
    if (queue->allocated + SLAB_CHUNKS > queue->capacity) {
        size_t wider = GREATER((size_t)4 * queue->capacity, 256);

        queue->slabs =
            host_resize((void *)queue->slabs, wider / SLAB_CHUNKS * sizeof(QueueChunk *));
        queue->minima = host_resize(queue->minima, wider * sizeof(float));
        queue->listed = host_resize(queue->listed, wider * sizeof(uint32_t));
        for (size_t i = queue->capacity; i < wider; i++)
            queue->minima[i] = INFINITY;
        queue->capacity = wider;
    }
    queue->slabs[queue->allocated / SLAB_CHUNKS] =
        host_alloc_aligned(SLAB_CHUNKS * sizeof(QueueChunk));
    queue->allocated += SLAB_CHUNKS;
}

SIMD_CLONES(avx512, void, batch_queue_add,
            (BatchQueue * queue, const float *priorities, const uint32_t *ids, uint32_t count,
             float limit),
            (queue, priorities, ids, count, limit)) {
    for (uint32_t done = 0, taken; done < count; done += taken) {
        uint32_t at = queue->room > 0 ? CHUNK_ITEMS - queue->room : 0;
        uint32_t earlier = queue->used -= queue->room > 0;
        QueueChunk *chunk = batch_queue_next_chunk(queue);

        taken = LESSER(count - done, CHUNK_ITEMS - at);
        if (at == 0)
            for (int i = 0; i < CHUNK_ITEMS; i++)
                chunk->priorities[i] = INFINITY;
        memcpy(chunk->priorities + at, priorities + done, taken * sizeof(float));
        memcpy(chunk->ids + at, ids + done, taken * sizeof(uint32_t));
        batch_queue_add_chunk(queue, chunk, limit);
        queue->room = queue->used > earlier ? CHUNK_ITEMS - at - taken : 0;
    }
}

void batch_queue_drop_since(BatchQueue *queue, QueueMark mark) {
    while (queue->used > mark.used)
        queue->minima[--queue->used] = INFINITY;
    queue->least = mark.least;
}

ALWAYS_INLINE uint32_t in_whole_chunks(uint32_t count) {
    return DIVIDE_UP(count, CHUNK_ITEMS) * CHUNK_ITEMS;
}

/* Bisects `limit` down until about `most` priorities are within it. `least` is their minimum. */
ALWAYS_INLINE float tighten(const float *priorities, size_t count, float least, float limit,
                            uint32_t most) {
    int64_t low = float_to_ordered(least), high = float_to_ordered(limit);

    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        float value = float_from_ordered((int32_t)middle);
        uint32_t within = 0;

        for (size_t i = 0; i < count; i++)
            within += priorities[i] <= value;
        if (within > most)
            high = middle;
        else if (within >= most - most / 4)
            return value;
        else
            low = middle + 1;
    }
    return float_from_ordered((int32_t)high);
}

/*
 * Lists the items within `limit`. Until remove_items, `popped` holds their places, not their ids.
 */
static void list_items(BatchQueue *queue, uint32_t chunks, float limit) {
    const PanelKernels *kernels = panel_kernels();
    uint32_t count = 0;

    for (uint32_t i = 0; i < chunks; i++) {
        const QueueChunk *chunk = batch_queue_chunk(queue, queue->listed[i]);
        uint32_t end;

        if (count + 2 * CHUNK_ITEMS > queue->popped_capacity) {
            queue->popped_capacity = GREATER(2 * queue->popped_capacity, 256);
            queue->popped_priorities =
                host_resize(queue->popped_priorities, queue->popped_capacity * sizeof(float));
            queue->popped = host_resize(queue->popped, queue->popped_capacity * sizeof(uint32_t));
            queue->popped_chunks =
                host_resize(queue->popped_chunks, queue->popped_capacity * sizeof(uint32_t));
        }
        end = count +
              kernels->find_at_most(chunk->priorities, CHUNK_ITEMS, limit, queue->popped + count);
        for (; count < end; count++) {
            queue->popped_priorities[count] = chunk->priorities[queue->popped[count]];
            queue->popped[count] += queue->listed[i] * CHUNK_ITEMS;
        }
    }
    for (uint32_t i = count; i < in_whole_chunks(count); i++)
        queue->popped_priorities[i] = INFINITY;
    queue->popped_count = count;
}

static void remove_items(BatchQueue *queue, float limit) {
    uint32_t count = 0;

    for (uint32_t i = 0; i < queue->popped_count; i++) {
        queue->popped_priorities[count] = queue->popped_priorities[i];
        queue->popped[count] = queue->popped[i];
        count += queue->popped_priorities[i] <= limit;
    }
    for (uint32_t i = 0; i < count; i++) {
        uint32_t place = queue->popped[i];
        QueueChunk *chunk = batch_queue_chunk(queue, place / CHUNK_ITEMS);

        chunk->priorities[place % CHUNK_ITEMS] = INFINITY;
        queue->popped[i] = chunk->ids[place % CHUNK_ITEMS];
        queue->popped_chunks[i] = place / CHUNK_ITEMS;
    }
    queue->popped_count = count;
}

SIMD_CLONES(avx512, void, batch_queue_pop, (BatchQueue * queue, float limit, uint32_t most),
            (queue, limit, most)) {
    const PanelKernels *kernels = panel_kernels();
    uint32_t span = in_whole_chunks(queue->used);
    uint32_t chunks = kernels->find_at_most(queue->minima, span, limit, queue->listed);

    if (chunks > most) {
        limit = tighten(queue->minima, span, queue->least, limit, most);
        chunks = kernels->find_at_most(queue->minima, span, limit, queue->listed);
    }
    for (uint32_t i = 0; i < LESSER(chunks, 64); i++)
        for (size_t at = 0; at < sizeof(QueueChunk); at += 64)
            __builtin_prefetch((const char *)batch_queue_chunk(queue, queue->listed[i]) + at);
    list_items(queue, chunks, limit);
    if (queue->popped_count > most)
        limit = tighten(queue->popped_priorities, in_whole_chunks(queue->popped_count),
                        queue->least, limit, most);
    remove_items(queue, limit);
    for (uint32_t i = 0; i < chunks; i++)
        queue->minima[queue->listed[i]] =
            least_priority(batch_queue_chunk(queue, queue->listed[i])->priorities, CHUNK_ITEMS);
    queue->least = least_priority(queue->minima, span);
}

void batch_queue_destroy(BatchQueue *queue) {
    void *arrays[] = {(void *)queue->slabs,     queue->minima, queue->listed,
                      queue->popped_priorities, queue->popped, queue->popped_chunks};

    for (uint32_t slab = 0; slab < queue->allocated / SLAB_CHUNKS; slab++)
        host_free(queue->slabs[slab]);
    for (size_t i = 0; i < sizeof(arrays) / sizeof(arrays[0]); i++)
        if (arrays[i] != NULL)
            host_free(arrays[i]);
}
