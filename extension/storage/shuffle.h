/*
 * shuffle.h: the second half of a counting sort, in bounded memory and linear time. Records are
 * put at known places in any order and read back by place.
 */
#ifndef PGSIEVE_STORAGE_SHUFFLE_H
#define PGSIEVE_STORAGE_SHUFFLE_H

#include "postgres.h"

typedef struct Shuffle Shuffle;

Shuffle *shuffle_create(uint32 record_bytes, uint32 count, size_t memory_bytes);

/* Stores packed records. Over all calls, each place below `count` must be used exactly once. */
void shuffle_put(Shuffle *shuffle, const uint32 *places, const void *records, uint32 count);

/*
 * Points at the next stretch of packed records and returns its length. After the last it returns
 * 0, and the shuffle can be filled again.
 */
uint32 shuffle_next(Shuffle *shuffle, const char **records);

void shuffle_destroy(Shuffle *shuffle);

#endif
