/*
 * keyed_sort.h: sorting strings of bytes by a number, in bounded memory.
 */
#ifndef PGSIEVE_STORAGE_COLUMNS_KEYED_SORT_H
#define PGSIEVE_STORAGE_COLUMNS_KEYED_SORT_H

#include "storage/columns/values.h"

typedef struct KeyedSort KeyedSort;

typedef struct Keyed {
    uint64 key;
    Bytes bytes;
} Keyed;

/* Follows every key that is added. */
#define END_OF_KEYS PG_UINT64_MAX

KeyedSort *keyed_sort_begin(size_t memory_bytes);
void keyed_sort_add(KeyedSort *sort, uint64 key, Bytes bytes);

/* The first call sorts, and the bytes last until the next. Checks for interrupts. */
Keyed keyed_sort_next(KeyedSort *sort);
void keyed_sort_end(KeyedSort *sort);

/* A tuplesort's share of memory, in the kilobytes that it takes. */
static inline int sort_kilobytes(size_t bytes) {
    return (int)Min(Max(bytes / 1024, 64), INT_MAX);
}

/* For a long loop of cheap steps. */
void check_interrupts_at_times(uint64 step);

#endif
