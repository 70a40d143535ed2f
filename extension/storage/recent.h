/*
 * recent.h: pinning a page without a look-up in the buffer table, which misses the cache thrice.
 */
#ifndef PGSIEVE_STORAGE_RECENT_H
#define PGSIEVE_STORAGE_RECENT_H

#include "postgres.h"

#include "pgstat.h"
#include "storage/buf_internals.h"
#include "utils/rel.h"

/* ReadRecentBuffer does not raise a buffer's usage count; below this we let ReadBuffer do it. */
#define WARM_USAGE_COUNT 2

static inline bool is_warm(Buffer buffer) {
    return BufferIsLocal(buffer) ||
           BUF_STATE_GET_USAGECOUNT(pg_atomic_read_u32(&GetBufferDescriptor(buffer - 1)->state)) >=
               WARM_USAGE_COUNT;
}

/* As ReadBuffer. `guess` is where the page was last seen, or InvalidBuffer; it may be wrong. */
static inline Buffer read_buffer_near(Relation relation, BlockNumber block, Buffer guess) {
    if (guess == InvalidBuffer || !is_warm(guess) ||
        !ReadRecentBuffer(relation->rd_locator, MAIN_FORKNUM, block, guess))
        return ReadBuffer(relation, block);
    pgstat_count_buffer_read(relation);
    pgstat_count_buffer_hit(relation);
    return guess;
}

#endif
