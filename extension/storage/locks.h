/*
 * locks.h: an index's heavyweight locks, which README.md explains. Each borrows a page number.
 */
#ifndef PGSIEVE_STORAGE_LOCKS_H
#define PGSIEVE_STORAGE_LOCKS_H

#include "postgres.h"

#include "storage/lmgr.h"

typedef enum IndexLock {
    MAINTENANCE_LOCK,
    WIDTH_LOCK,
    TAIL_LOCK,
    FENCE_LOCK /* plus the number of segments behind the fence */
} IndexLock;

/* Returns false if the lock is taken and `wait` is not set. */
static inline bool acquire_index_lock(Relation index, IndexLock lock, bool wait) {
    if (!wait)
        return ConditionalLockPage(index, lock, ExclusiveLock);
    LockPage(index, lock, ExclusiveLock);
    return true;
}

static inline void release_index_lock(Relation index, IndexLock lock) {
    UnlockPage(index, lock, ExclusiveLock);
}

#endif
