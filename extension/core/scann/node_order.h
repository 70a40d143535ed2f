/*
 * node_order.h: one level's closed nodes, in order of priority. Only the best few are ever sorted.
 */
#ifndef PGSIEVE_CORE_SCANN_NODE_ORDER_H
#define PGSIEVE_CORE_SCANN_NODE_ORDER_H

#include "core/common/row_queue.h"
#include "core/scann/batch_queue.h"

typedef struct NodeOrder {
    BatchQueue unsorted; /* may be added to at any time */
    RowQueue sorted;
    uint32_t taken;
    float best_priority; /* that of the first taken */
} NodeOrder;

#define EMPTY_NODE_ORDER ((NodeOrder){EMPTY_BATCH_QUEUE})

/* Infinite if none is left. */
static inline float next_priority(const NodeOrder *order) {
    float sorted = order->sorted.count > 0 ? (float)order->sorted.items[0].key : INFINITY;

    return LESSER(sorted, order->unsorted.least);
}

static inline uint32_t take_next_node(NodeOrder *order) {
    BatchQueue *queue = &order->unsorted;
    QueuedRow next;

    if (order->sorted.count == 0 || queue->least < order->sorted.items[0].key) {
        batch_queue_pop(queue, FLT_MAX, 24 + order->taken);
        for (uint32_t i = 0; i < queue->popped_count; i++)
            row_queue_push(&order->sorted, (QueuedRow){.key = queue->popped_priorities[i],
                                                       .row = queue->popped[i]});
    }
    next = row_queue_pop(&order->sorted);
    if (order->taken++ == 0)
        order->best_priority = (float)next.key;
    return next.row;
}

static inline void node_order_destroy(NodeOrder *order) {
    batch_queue_destroy(&order->unsorted);
    if (order->sorted.items != NULL)
        host_free(order->sorted.items);
}

#endif
