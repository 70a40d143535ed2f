/*
 * shuffle.c: records put in order by their known places.
 *
 * The places are cut into stretches that fit in memory. Records of the first stretch go straight
 * to their place; the others wait on a tape for each stretch, so each is written and read once.
 */
#include "storage/shuffle.h"

#include <math.h>

#include "commands/tablespace.h"
#include "miscadmin.h"
#include "utils/logtape.h"

#include "core/host.h"

struct Shuffle {
    MemoryContext memory;
    size_t record_bytes;
    uint32 count;
    uint32 stretch_length;
    uint32 stretch_count;
    uint32 stretches_read;
    char *stretch;
    LogicalTapeSet *tape_set;
    LogicalTape **tapes; /* by stretch, made on first use */
};

Shuffle *shuffle_create(uint32 record_bytes, uint32 count, size_t memory_bytes) {
    Shuffle *shuffle = palloc0(sizeof(Shuffle));
    size_t total = (size_t)count * record_bytes;

    /* Each tape has a buffer too. The sum is least where both take the same memory. */
    if (total > memory_bytes)
        memory_bytes = Max(memory_bytes / 2, (size_t)sqrt((double)total * BLCKSZ));

    shuffle->memory = CurrentMemoryContext;
    shuffle->record_bytes = record_bytes;
    shuffle->count = count;
    shuffle->stretch_length = (uint32)Max(Min(total, memory_bytes) / record_bytes, 1);
    shuffle->stretch_count = DIVIDE_UP(count, shuffle->stretch_length);
    shuffle->stretch =
        palloc_extended((size_t)shuffle->stretch_length * record_bytes, MCXT_ALLOC_HUGE);
    shuffle->tapes = host_alloc(shuffle->stretch_count * sizeof(LogicalTape *));
    if (shuffle->stretch_count > 1) {
        PrepareTempTablespaces();
        shuffle->tape_set = LogicalTapeSetCreate(false, NULL, -1);
    }
    return shuffle;
}

static void put_on_tape(Shuffle *shuffle, uint32 place, const char *record) {
    MemoryContext outer = MemoryContextSwitchTo(shuffle->memory);
    LogicalTape **tape = &shuffle->tapes[place / shuffle->stretch_length];
    uint32 slot = place % shuffle->stretch_length;

    if (*tape == NULL)
        *tape = LogicalTapeCreate(shuffle->tape_set);
    LogicalTapeWrite(*tape, &slot, sizeof(slot));
    LogicalTapeWrite(*tape, record, shuffle->record_bytes);
    MemoryContextSwitchTo(outer);
}

void shuffle_put(Shuffle *shuffle, const uint32 *places, const void *records, uint32 count) {
    const char *record = records;

    for (uint32 i = 0; i < count; i++, record += shuffle->record_bytes) {
        if (places[i] < shuffle->stretch_length)
            memcpy(shuffle->stretch + places[i] * shuffle->record_bytes, record,
                   shuffle->record_bytes);
        else
            put_on_tape(shuffle, places[i], record);
    }
}

static void load_stretch(Shuffle *shuffle, LogicalTape *tape) {
    uint32 slot;

    LogicalTapeRewindForRead(tape, (size_t)8 * BLCKSZ);
    while (LogicalTapeRead(tape, &slot, sizeof(slot)) == sizeof(slot)) {
        LogicalTapeRead(tape, shuffle->stretch + slot * shuffle->record_bytes,
                        shuffle->record_bytes);
        CHECK_FOR_INTERRUPTS();
    }
    LogicalTapeClose(tape);
}

uint32 shuffle_next(Shuffle *shuffle, const char **records) {
    uint32 number = shuffle->stretches_read++;

    if (number == shuffle->stretch_count) {
        shuffle->stretches_read = 0;
        return 0;
    }
    if (number > 0) {
        load_stretch(shuffle, shuffle->tapes[number]);
        shuffle->tapes[number] = NULL;
    }
    *records = shuffle->stretch;
    return Min(shuffle->stretch_length, shuffle->count - number * shuffle->stretch_length);
}

void shuffle_destroy(Shuffle *shuffle) {
    if (shuffle->tape_set != NULL)
        LogicalTapeSetClose(shuffle->tape_set);
    pfree((void *)shuffle->tapes);
    pfree(shuffle->stretch);
    pfree(shuffle);
}
