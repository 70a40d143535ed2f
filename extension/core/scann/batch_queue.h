/*
 * batch_queue.h: a priority queue that is filled in chunks of 32 and emptied in unsorted batches.
 * It orders nothing but the chunks' minima, so an item that is never popped costs next to nothing.
 */
#ifndef PGSIEVE_CORE_SCANN_BATCH_QUEUE_H
#define PGSIEVE_CORE_SCANN_BATCH_QUEUE_H

#include <float.h>
#include <math.h>

#include "core/common/floats.h"

#define CHUNK_ITEMS 32
#define SLAB_CHUNKS 30

/* An infinite priority marks an empty place. */
typedef struct QueueChunk {
    float priorities[CHUNK_ITEMS];
    uint32_t ids[CHUNK_ITEMS];
} QueueChunk;

typedef struct BatchQueue {
    float least;
    uint32_t used;      /* chunks */
    uint32_t room;      /* places that batch_queue_add left at the end of the last chunk */
    uint32_t allocated; /* chunks in slabs */
    uint32_t capacity;  /* of the arrays that follow */
    QueueChunk **slabs;
    float *minima;    /* of each chunk */
    uint32_t *listed; /* scratch: the chunks that a pop looks into */

    /* The batch last popped, in no order. */
    uint32_t popped_count;
    uint32_t popped_capacity;
    float *popped_priorities;
    uint32_t *popped;
    uint32_t *popped_chunks; /* where each was, counted as `used` is */
} BatchQueue;

#define EMPTY_BATCH_QUEUE ((BatchQueue){.least = INFINITY})

void batch_queue_grow(BatchQueue *queue);

ALWAYS_INLINE QueueChunk *batch_queue_chunk(const BatchQueue *queue, uint32_t number) {
    return &queue->slabs[number / SLAB_CHUNKS][number % SLAB_CHUNKS];
}

/* Fill in the next chunk, then add it. */
ALWAYS_INLINE QueueChunk *batch_queue_next_chunk(BatchQueue *queue) {
    if (queue->used == queue->allocated)
        batch_queue_grow(queue);
    return batch_queue_chunk(queue, queue->used);
}

ALWAYS_INLINE float least_priority(const float *priorities, size_t count) {
    int32_t least = float_to_ordered(INFINITY);

    for (size_t i = 0; i < count; i++)
        least = LESSER(least, float_to_ordered(priorities[i]));
    return float_from_ordered(least);
}

/* The chunk is dropped if all its priorities exceed `limit`, which is finite. */
ALWAYS_INLINE void batch_queue_add_chunk(BatchQueue *queue, const QueueChunk *chunk, float limit) {
    float least = least_priority(chunk->priorities, CHUNK_ITEMS);

    if (least <= limit) {
        queue->minima[queue->used++] = least;
        queue->least = LESSER(queue->least, least);
    }
}

/* The same for any number of items. They first fill up the chunk that the last call began. */
void batch_queue_add(BatchQueue *queue, const float *priorities, const uint32_t *ids,
                     uint32_t count, float limit);

/* A state to which the queue can return, until the next pop. */
typedef struct QueueMark {
    float least;
    uint32_t used;
} QueueMark;

static inline QueueMark batch_queue_mark(const BatchQueue *queue) {
    return (QueueMark){queue->least, queue->used};
}

/* Of the chunks added since the mark; infinite if there are none. */
void batch_queue_drop_since(BatchQueue *queue, QueueMark mark);

/* `value` as a finite float, rounded up. */
static inline float priority_limit(double value) {
    value = GREATER(-FLT_MAX, value);
    return (float)LESSER(value + fabs(value) * 0x1p-22, FLT_MAX);
}

/*
 * Moves the items of least priority to `popped`: all up to `limit`, which is finite, but only about
 * `most` of them unless they tie. At least one must be within the limit.
 */
void batch_queue_pop(BatchQueue *queue, float limit, uint32_t most);

void batch_queue_destroy(BatchQueue *queue);

#endif
