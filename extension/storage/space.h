/*
 * space.h: free pages. A block is free exactly when the metapage does not lead to it, so nothing
 * has to record the pages that an error or a crash left behind.
 *
 * Surveys and retirements need the tail lock. A survey is valid while the maintenance lock is held.
 */
#ifndef PGSIEVE_STORAGE_SPACE_H
#define PGSIEVE_STORAGE_SPACE_H

#include "storage/blocklist.h"

typedef struct FreeSpace FreeSpace;

/* Lists the tail's blocks from `start_block` on, up to but not including page `ordinal`. */
BlockNumber *tail_blocks(Relation index, const TailInfo *tail, uint64 ordinal, uint32 *count);

/* Forgets the retired lists that no view can need any more. Returns how many blocks stay retired.
 */
uint64 space_release_retired(Relation index);

/* Finds the free blocks. Reports damage if a block has two owners. */
FreeSpace *space_survey(Relation index);

/*
 * Releases retired lists, and offers only their blocks and new ones. No earlier survey has found
 * those free, so this is safe while a merge takes the blocks of its own.
 */
FreeSpace *space_recycle(Relation index);

uint32 space_free_blocks(const FreeSpace *space);

/* The block after the last that was found in use. */
BlockNumber space_used_end(const FreeSpace *space);

/* The block after the next `count` free ones, or InvalidBlockNumber if the file has too few. */
BlockNumber space_reach(const FreeSpace *space, uint64 count);

/* Makes it an error, as on a full disk, to extend the file once so many blocks have been taken. */
void space_limit(FreeSpace *space, uint64 blocks);

/* Has the pages that follow written through a ring of buffers. */
void space_use_ring(FreeSpace *space, BufferAccessStrategy ring);

/* Writes a page on the lowest free block, or at the file's end. Checks for interrupts. */
BlockNumber space_write_page(FreeSpace *space, PageStamp stamp, const void *payload, size_t bytes);

/* The same with the payload of a locked page, which it releases. */
BlockNumber space_copy_page(FreeSpace *space, Buffer source, PageStamp stamp);

/* Writes a list of blocks onto pages taken from `space`. */
BlockList space_write_list(FreeSpace *space, uint64 id, const BlockNumber *blocks, uint32 count);

/* Sets blocks aside, so that the retirement of `count` blocks will not extend the file. */
void space_reserve_retirement(FreeSpace *space, uint32 count);

/* Writes the list that space_retire will link, for blocks about to be unlinked. */
BlockList space_prepare_retirement(FreeSpace *space, const BlockNumber *blocks, uint32 count);

/* Part of the metapage edit that unlinks those blocks. Also tops up the tail's spare blocks. */
void space_retire(FreeSpace *space, Meta *meta, BlockList retirement);

#endif
