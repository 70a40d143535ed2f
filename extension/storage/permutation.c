/*
 * permutation.c: records put in order by their known positions.
 *
 * The positions are cut into ranges that fit in memory. Records of the first range go straight
 * to their position; the others wait on a tape for each range, so each is written and read once.
 */
#include "storage/permutation.h"

#include <math.h>

#include "commands/tablespace.h"
#include "utils/logtape.h"

#include "core/common/host.h"

/* A tape's calls cost more than a small record does, so they move a chunk of records each. */
#define CHUNK_BYTES 2048

/* The positions are scattered over more memory than the CPU caches. */
#define POSITIONS_AHEAD 16

/* A chunk is the slots of `chunk_length` records within their range, then the records. */
typedef struct RangeSpill {
    LogicalTape *tape; /* the full chunks */
    uint32 *chunk;
    uint32 count; /* in that chunk */
} RangeSpill;

struct Permutation {
    MemoryContext memory;
    size_t record_bytes;
    uint32 count;
    uint32 range_length;
    uint32 range_count;
    uint32 ranges_read;
    uint32 chunk_length;
    size_t chunk_bytes;
    char *range;
    LogicalTapeSet *tape_set;
    RangeSpill *spill; /* by range */
};

Permutation *permutation_create(uint32 record_bytes, uint32 count, size_t memory_bytes) {
    Permutation *permutation = palloc0(sizeof(Permutation));
    size_t total = (size_t)count * record_bytes;

    /* Each tape has a buffer too. The sum is least where both take the same memory. */
    if (total > memory_bytes)
        memory_bytes = Max(memory_bytes / 2, (size_t)sqrt((double)total * BLCKSZ));

    permutation->memory = CurrentMemoryContext;
    permutation->record_bytes = record_bytes;
    permutation->count = count;
    permutation->range_length = (uint32)Max(Min(total, memory_bytes) / record_bytes, 1);
    permutation->range_count = DIVIDE_UP(count, permutation->range_length);
    permutation->range =
        palloc_extended((size_t)permutation->range_length * record_bytes, MCXT_ALLOC_HUGE);
    permutation->chunk_length = Max(CHUNK_BYTES / (sizeof(uint32) + record_bytes), 1);
    permutation->chunk_bytes = permutation->chunk_length * (sizeof(uint32) + record_bytes);
    permutation->spill = host_alloc(permutation->range_count * sizeof(RangeSpill));
    for (uint32 number = 0; number < permutation->range_count; number++)
        permutation->spill[number].chunk = palloc0(permutation->chunk_bytes);
    if (permutation->range_count > 1) {
        PrepareTempTablespaces();
        permutation->tape_set = LogicalTapeSetCreate(false, NULL, -1);
    }
    return permutation;
}

static char *chunk_records(const Permutation *permutation, const RangeSpill *spill) {
    return (char *)(spill->chunk + permutation->chunk_length);
}

static void write_chunk(Permutation *permutation, RangeSpill *spill) {
    MemoryContext outer = MemoryContextSwitchTo(permutation->memory);

    if (spill->tape == NULL)
        spill->tape = LogicalTapeCreate(permutation->tape_set);
    LogicalTapeWrite(spill->tape, spill->chunk, permutation->chunk_bytes);
    spill->count = 0;
    MemoryContextSwitchTo(outer);
}

static void scatter(Permutation *permutation, const uint32 *slots, const char *records,
                    uint32 count) {
    size_t bytes = permutation->record_bytes;

    for (uint32 i = 0; i < count + POSITIONS_AHEAD; i++) {
        if (i < count)
            __builtin_prefetch(permutation->range + slots[i] * bytes, 1);
        if (i >= POSITIONS_AHEAD)
            memcpy(permutation->range + slots[i - POSITIONS_AHEAD] * bytes,
                   records + (i - POSITIONS_AHEAD) * bytes, bytes);
    }
}

static void scatter_chunk(Permutation *permutation, RangeSpill *spill, uint32 count) {
    scatter(permutation, spill->chunk, chunk_records(permutation, spill), count);
    spill->count = 0;
}

void permutation_put(Permutation *permutation, const uint32 *positions, const void *records,
                     uint32 count) {
    size_t bytes = permutation->record_bytes;

    if (permutation->range_count == 1) {
        scatter(permutation, positions, records, count);
        return;
    }
    for (uint32 i = 0; i < count; i++) {
        RangeSpill *spill = &permutation->spill[positions[i] / permutation->range_length];

        spill->chunk[spill->count] = positions[i] % permutation->range_length;
        memcpy(chunk_records(permutation, spill) + spill->count * bytes,
               (const char *)records + i * bytes, bytes);
        if (++spill->count < permutation->chunk_length)
            continue;
        if (spill == permutation->spill)
            scatter_chunk(permutation, spill, spill->count);
        else
            write_chunk(permutation, spill);
    }
}

static void load_range(Permutation *permutation, RangeSpill *spill) {
    scatter_chunk(permutation, spill, spill->count);
    if (spill->tape == NULL)
        return;
    LogicalTapeRewindForRead(spill->tape, (size_t)8 * BLCKSZ);
    while (LogicalTapeRead(spill->tape, spill->chunk, permutation->chunk_bytes) > 0) {
        scatter_chunk(permutation, spill, permutation->chunk_length);
        host_check_interrupts();
    }
    LogicalTapeClose(spill->tape);
    spill->tape = NULL;
}

uint32 permutation_next(Permutation *permutation, const char **records) {
    uint32 number = permutation->ranges_read++;

    if (number == permutation->range_count) {
        permutation->ranges_read = 0;
        return 0;
    }
    load_range(permutation, &permutation->spill[number]);
    *records = permutation->range;
    return Min(permutation->range_length, permutation->count - number * permutation->range_length);
}

void permutation_destroy(Permutation *permutation) {
    if (permutation->tape_set != NULL)
        LogicalTapeSetClose(permutation->tape_set);
    for (uint32 number = 0; number < permutation->range_count; number++)
        pfree(permutation->spill[number].chunk);
    pfree(permutation->spill);
    pfree(permutation->range);
    pfree(permutation);
}
