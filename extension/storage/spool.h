/*
 * spool.h: the entries that a segment is built from, readable many times. They stay in memory
 * while they fit and go to a temporary file beyond that.
 */
#ifndef PGSIEVE_STORAGE_SPOOL_H
#define PGSIEVE_STORAGE_SPOOL_H

#include "postgres.h"

#include "storage/itemptr.h"

typedef struct Spool Spool;

typedef struct EntryBatch {
    uint32 first; /* the place of its first entry in the spool */
    uint32 count;
    const ItemPointerData *tids;
    const char *entries; /* packed, from an 8-byte boundary */
} EntryBatch;

Spool *spool_create(uint32 entry_bytes, size_t memory_bytes);
void spool_add(Spool *spool, const ItemPointerData *tid, const void *entry);
uint32 spool_count(const Spool *spool);
size_t spool_memory(const Spool *spool);
void spool_destroy(Spool *spool);

/*
 * Reads batch `number`, which stays valid until the next read; false past the last. Nothing may
 * be added afterwards. Checks for interrupts.
 */
bool spool_read(Spool *spool, uint32 number, EntryBatch *batch);

/* Copies `count` distinct entries, chosen by `seed` from all over the spool, in spool order. */
void spool_sample(Spool *spool, uint32 count, uint64 seed, void *entries);

#endif
