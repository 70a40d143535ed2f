/*
 * blocklist.h: an immutable list of block numbers, stored on a chain of pages of its own.
 */
#ifndef PGSIEVE_STORAGE_BLOCKLIST_H
#define PGSIEVE_STORAGE_BLOCKLIST_H

#include "storage/stamp.h"

/* The length of the chain that stores `count` numbers. */
uint32 block_list_pages(uint32 count);

/* Stores blocks[0 .. count) on the free pages that follow them in the array. */
BlockList block_list_write(Relation index, uint64 id, const BlockNumber *blocks, uint32 count);

/* Returns the listed blocks followed by the chain's own, and their total in *length. */
BlockNumber *block_list_read(Relation index, const BlockList *list, uint32 *length);

/* What a backend has learnt of one page of a list's chain. 0 is the metapage, so means unknown. */
typedef struct ChainPage {
    BlockNumber block;
    BlockNumber extent; /* the first block that it lists, if all of them are consecutive */
} ChainPage;

/*
 * Returns the block at `position`, reading only as much of the list as it must. `chain` starts as
 * block_list_pages zeroed items, and is kept between calls. The caller holds no buffer lock.
 */
BlockNumber block_list_get(Relation index, const BlockList *list, ChainPage *chain,
                           uint32 position);

#endif
