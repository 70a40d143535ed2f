/*
 * tail.h: the append-only log of entries that are in no segment yet.
 */
#ifndef PGSIEVE_STORAGE_TAIL_H
#define PGSIEVE_STORAGE_TAIL_H

#include "storage/columns/values.h"
#include "storage/format.h"

typedef struct EntryHeader {
    ItemPointerData tid;
    uint16 width;
} EntryHeader;

/* Set in the header's offset number if the entry's size follows, in 32 bits. Not in format 1. */
#define SIZED_ENTRY 0x8000

/* The tail's entries of one width, in backend memory. */
typedef struct TailRows {
    uint32 width;
    uint32 count;
    uint32 capacity;
    ItemPointerData *tids;
    char *entries; /* packed, from an 8-byte boundary */

    /* In an index with filter columns. Each row's values start on an 8-byte boundary. */
    char *values;
    size_t *value_ends; /* by row */
    size_t value_capacity;
} TailRows;

static inline size_t tail_values_start(const TailRows *rows, uint32 row) {
    return row > 0 ? MAXALIGN(rows->value_ends[row - 1]) : 0;
}

static inline Bytes tail_values(const TailRows *rows, uint32 row) {
    size_t start = tail_values_start(rows, row);

    return (Bytes){rows->values + start, (uint32)(rows->value_ends[row] - start)};
}

/* A backend's copy of the tail. Entries never change, so it only has to catch up. */
typedef struct TailCopy {
    MemoryContext memory;
    uint64 end;
    BlockNumber end_block;
    List *by_width; /* of TailRows */
} TailCopy;

typedef struct NewEntry {
    ItemPointerData tid;
    uint32 width;
    const void *bytes;
    Bytes values; /* of the filter columns; of size 0 if they are not given */
} NewEntry;

/* The tail's length in bytes. */
typedef struct TailGrowth {
    uint64 before;
    uint64 after;
} TailGrowth;

/*
 * Appends nothing if the metapage has another width than the entry's, or is in doubt about it and
 * `despite_doubt` is not set.
 */
TailGrowth tail_append(Relation index, const SegmentFormat *format, const NewEntry *entry,
                       bool despite_doubt);

/*
 * Copies the tail onto free blocks of `space`, if it has enough, and describes the copy in *tail.
 * Nobody else may be using the index.
 */
void tail_move(Relation index, FreeSpace *space, TailInfo *tail);

TailCopy *tail_copy_create(const TailInfo *tail, MemoryContext memory);
void tail_copy_catch_up(TailCopy *copy, Relation index, const SegmentFormat *format,
                        const TailInfo *tail);

static inline uint32 entry_bytes(const SegmentFormat *format, uint32 width) {
    return width == NULL_WIDTH ? 0 : format->entry_bytes(width);
}

static inline uint32 tail_row_bytes(const SegmentFormat *format, uint32 width) {
    return sizeof(EntryHeader) + (current_layout(format, width) > 0 ? sizeof(uint32) : 0) +
           entry_bytes(format, width);
}

static inline bool tail_is_full(const TailInfo *tail, const SegmentFormat *format) {
    return tail->end - tail->start >= format->tail_bytes;
}

#endif
