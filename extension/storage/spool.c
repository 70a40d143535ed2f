/*
 * spool.c: entries in fixed-size batches, in memory or in a temporary file.
 */
#include "storage/spool.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "commands/tablespace.h"
#include "nodes/pg_list.h"
#include "storage/buffile.h"

#include "core/common/host.h"
#include "core/common/random.h"

#define BATCH_BYTES ((size_t)96 * 1024)

/* A batch is its entries followed by its TIDs, each at full capacity. */
struct Spool {
    MemoryContext memory;
    size_t memory_bytes;
    size_t entry_bytes;
    size_t batch_bytes;
    uint32 batch_capacity;
    uint32 count;
    char *open;    /* the batch being filled */
    List *full;    /* until there is a file */
    BufFile *file; /* the full batches */
    char *from_file;
};

static ItemPointerData *batch_tids(const Spool *spool, char *batch) {
    return (ItemPointerData *)(batch + MAXALIGN(spool->batch_capacity * spool->entry_bytes));
}

Spool *spool_create(uint32 entry_bytes, size_t memory_bytes) {
    Spool *spool = palloc0(sizeof(Spool));

    spool->memory = CurrentMemoryContext;
    spool->memory_bytes = memory_bytes;
    spool->entry_bytes = entry_bytes;
    spool->batch_capacity = Max(BATCH_BYTES / (entry_bytes + sizeof(ItemPointerData)), 1);
    spool->batch_bytes = MAXALIGN(spool->batch_capacity * spool->entry_bytes) +
                         spool->batch_capacity * sizeof(ItemPointerData);
    spool->open = palloc0(spool->batch_bytes);
    return spool;
}

static void move_to_file(Spool *spool) {
    ListCell *cell;

    PrepareTempTablespaces();
    spool->file = BufFileCreateTemp(false);
    foreach (cell, spool->full)
        BufFileWrite(spool->file, lfirst(cell), spool->batch_bytes);
    list_free_deep(spool->full);
    spool->full = NIL;
#ifdef __GLIBC__
    malloc_trim(0); /* or the process would keep that memory, on top of what the build takes */
#endif
    spool->from_file = palloc(spool->batch_bytes);
}

static void close_batch(Spool *spool) {
    MemoryContext outer = MemoryContextSwitchTo(spool->memory);

    if (spool->file == NULL && spool_memory(spool) > spool->memory_bytes)
        move_to_file(spool);
    if (spool->file != NULL) {
        BufFileWrite(spool->file, spool->open, spool->batch_bytes);
    } else {
        spool->full = lappend(spool->full, spool->open);
        spool->open = palloc0(spool->batch_bytes);
    }
    MemoryContextSwitchTo(outer);
}

void spool_add(Spool *spool, const ItemPointerData *tid, const void *entry) {
    uint32 slot = spool->count++ % spool->batch_capacity;

    if (spool->entry_bytes > 0)
        memcpy(spool->open + slot * spool->entry_bytes, entry, spool->entry_bytes);
    batch_tids(spool, spool->open)[slot] = *tid;
    if (slot + 1 == spool->batch_capacity)
        close_batch(spool);
}

uint32 spool_count(const Spool *spool) {
    return spool->count;
}

size_t spool_memory(const Spool *spool) {
    return (list_length(spool->full) + 2) * spool->batch_bytes;
}

static char *read_from_file(Spool *spool, uint32 number) {
    uint64 position = (uint64)number * spool->batch_bytes;

    if (BufFileSeekBlock(spool->file, (int64)(position / BLCKSZ)) != 0 ||
        BufFileSeek(spool->file, 0, (off_t)(position % BLCKSZ), SEEK_CUR) != 0)
        ereport(ERROR, errcode_for_file_access(), errmsg("could not seek in a temporary file"));
    BufFileReadExact(spool->file, spool->from_file, spool->batch_bytes);
    return spool->from_file;
}

bool spool_read(Spool *spool, uint32 number, EntryBatch *batch) {
    uint64 first = (uint64)number * spool->batch_capacity;
    char *bytes = spool->open;

    host_check_interrupts();
    if (first >= spool->count)
        return false;
    if (first + spool->batch_capacity <= spool->count)
        bytes = spool->file ? read_from_file(spool, number) : list_nth(spool->full, (int)number);
    *batch = (EntryBatch){(uint32)first, Min(spool->count - (uint32)first, spool->batch_capacity),
                          batch_tids(spool, bytes), bytes};
    return true;
}

void spool_sample(Spool *spool, uint32 count, uint64 seed, void *entries) {
    EntryBatch batch = {0};

    Assert(count <= spool->count);

    /* One entry from each of `count` equal stretches. */
    for (uint64 i = 0; i < count; i++) {
        uint32 from = (uint32)(i * spool->count / count);
        uint32 to = (uint32)((i + 1) * spool->count / count);
        uint32 place = from + random_below(&seed, to - from);

        if (place >= batch.first + batch.count &&
            !spool_read(spool, place / spool->batch_capacity, &batch))
            elog(ERROR, "a sample is larger than its spool");
        memcpy((char *)entries + i * spool->entry_bytes,
               batch.entries + (place - batch.first) * spool->entry_bytes, spool->entry_bytes);
    }
}

void spool_destroy(Spool *spool) {
    if (spool->file != NULL) {
        BufFileClose(spool->file);
        pfree(spool->from_file);
    }
    list_free_deep(spool->full);
    pfree(spool->open);
    pfree(spool);
}
