/*
 * space.c: finding, taking and retiring blocks.
 */
#include "storage/space.h"

#include "miscadmin.h"

#include "core/common/host.h"
#include "storage/horizon.h"

#define MAX_EXTENSION 64

/* A retired list begins with the RetiredList of the one before it. */
#define LINK_WORDS ((uint32)(sizeof(RetiredList) / sizeof(BlockNumber)))

struct FreeSpace {
    Relation index;
    BufferAccessStrategy ring;

    uint8 *used; /* a bit for each surveyed block */
    BlockNumber surveyed;
    BlockNumber highest_used;
    BlockNumber cursor; /* no surveyed block before this one is free */
    uint32 free_blocks;

    BlockNumber extension_next;
    BlockNumber extension_end;
    uint32 taken;
    uint64 most_taken; /* or 0 for no limit */

    BlockNumber *reserved; /* taken, and to be given out again */
    uint32 reserved_count;
};

BlockNumber *tail_blocks(Relation index, const TailInfo *tail, uint64 ordinal, uint32 *count) {
    uint64 first = tail->start / PAYLOAD_BYTES;
    BlockNumber *blocks = host_alloc((ordinal - first) * sizeof(BlockNumber));
    BlockNumber block = tail->start_block;

    *count = (uint32)(ordinal - first);
    for (uint32 i = 0; i < *count; i++) {
        Buffer buffer = page_read(index, block, BUFFER_LOCK_SHARE, tail->id, first + i);

        blocks[i] = block;
        block = page_stamp(BufferGetPage(buffer))->next;
        UnlockReleaseBuffer(buffer);
    }
    return blocks;
}

static bool is_used(const FreeSpace *space, BlockNumber block) {
    return space->used[block / 8] & (1 << block % 8);
}

/* Changes a block from free to used, or back. */
static void flip(FreeSpace *space, BlockNumber block, bool was_used) {
    if (block >= space->surveyed)
        report_damage(space->index, psprintf("Block %u is past the end of the file.", block));
    if (is_used(space, block) != was_used)
        report_damage(space->index, psprintf("Block %u has two owners.", block));
    space->used[block / 8] ^= 1 << block % 8;
}

static void mark_used(FreeSpace *space, const BlockNumber *blocks, uint32 count) {
    for (uint32 i = 0; i < count; i++) {
        flip(space, blocks[i], false);
        space->highest_used = Max(space->highest_used, blocks[i]);
    }
    space->free_blocks -= count;
}

static void mark_free(FreeSpace *space, const BlockNumber *blocks, uint32 count) {
    for (uint32 i = 0; i < count; i++)
        flip(space, blocks[i], true);
    space->free_blocks += count;
}

/* Moves *list on to the list before it, and marks its blocks if there is a `space`. */
static void pass_retired_list(Relation index, RetiredList *list, FreeSpace *space,
                              void (*mark)(FreeSpace *, const BlockNumber *, uint32)) {
    uint32 length;
    BlockNumber *words = block_list_read(index, &list->blocks, &length);

    memcpy(list, words, sizeof(RetiredList));
    if (space != NULL)
        mark(space, words + LINK_WORDS, length - LINK_WORDS);
    pfree(words);
    CHECK_FOR_INTERRUPTS();
}

/* Marks the released blocks as free if there is a `space`. Returns how many stay retired. */
static uint64 release_retired(Relation index, FreeSpace *space) {
    FullTransactionId horizon = horizon_of_views(index);
    uint64 held_back = 0;
    uint32 needed = 0;
    MetaEdit edit;
    Meta meta;

    meta_read(index, &meta);
    for (; needed < meta.retired_lists; needed++) {
        if (FullTransactionIdPrecedes(meta.retired.horizon, horizon))
            break;
        held_back += meta.retired.blocks.count - LINK_WORDS;
        pass_retired_list(index, &meta.retired, NULL, NULL);
    }
    if (needed == meta.retired_lists)
        return held_back;
    for (uint32 i = needed; i < meta.retired_lists && space != NULL; i++)
        pass_retired_list(index, &meta.retired, space, mark_free);

    /* Logged before any reuse, since the lists' own pages are among the blocks. */
    edit = meta_edit(index);
    edit.meta->retired_lists = needed;
    meta_commit(edit);
    return held_back;
}

uint64 space_release_retired(Relation index) {
    return release_retired(index, NULL);
}

FreeSpace *space_survey(Relation index) {
    FreeSpace *space = palloc0(sizeof(FreeSpace));
    Buffer buffer;
    Meta meta;
    BlockNumber *blocks;
    uint32 count;

    /* An insert extends the file and links the new page under the metapage's lock. */
    buffer = meta_lock(index, BUFFER_LOCK_SHARE);
    meta = *page_meta(BufferGetPage(buffer));
    space->surveyed = RelationGetNumberOfBlocks(index);
    UnlockReleaseBuffer(buffer);

    space->index = index;
    space->free_blocks = space->surveyed;
    space->used = host_alloc(space->surveyed / 8 + 1);

    mark_used(space, &(BlockNumber){META_BLOCK}, 1);
    mark_used(space, meta.spare, meta.spare_count);
    blocks = tail_blocks(index, &meta.tail, meta.tail.last_ordinal + 1, &count);
    mark_used(space, blocks, count);
    pfree(blocks);
    for (uint32 i = 0; i < meta.segment_count; i++) {
        blocks = block_list_read(index, &meta.segments[i].pages, &count);
        mark_used(space, blocks, count);
        pfree(blocks);
    }
    for (uint32 i = 0; i < meta.retired_lists; i++)
        pass_retired_list(index, &meta.retired, space, mark_used);
    return space;
}

FreeSpace *space_recycle(Relation index) {
    FreeSpace *space = palloc0(sizeof(FreeSpace));

    space->index = index;
    space->surveyed = RelationGetNumberOfBlocks(index);
    space->used = memset(host_alloc(space->surveyed / 8 + 1), 0xFF, space->surveyed / 8 + 1);
    space->highest_used = space->surveyed; /* a retired block has been logged, so it may be spare */
    release_retired(index, space);
    return space;
}

uint32 space_free_blocks(const FreeSpace *space) {
    return space->free_blocks;
}

BlockNumber space_used_end(const FreeSpace *space) {
    return space->highest_used + 1;
}

BlockNumber space_reach(const FreeSpace *space, uint64 count) {
    BlockNumber block = space->cursor;

    if (count > space->free_blocks)
        return InvalidBlockNumber;
    for (; count > 0; block++)
        count -= !is_used(space, block);
    return block;
}

void space_use_ring(FreeSpace *space, BufferAccessStrategy ring) {
    space->ring = ring;
}

void space_limit(FreeSpace *space, uint64 blocks) {
    space->most_taken = Max(blocks, 1);
}

static BlockNumber take_surveyed(FreeSpace *space, BlockNumber limit) {
    for (; space->cursor < limit; space->cursor++)
        if (!is_used(space, space->cursor)) {
            space->free_blocks--;
            return space->cursor++;
        }
    return InvalidBlockNumber;
}

/* Grows by an eighth of what has been taken so far, so that few blocks are left unused. */
static void extend_file(FreeSpace *space) {
    Buffer buffers[MAX_EXTENSION];
    uint32 wanted = Min(space->taken / 8 + 1, MAX_EXTENSION);
    uint32 added;

    if (space->most_taken > 0 && space->taken > space->most_taken)
        ereport(ERROR, errcode(ERRCODE_DISK_FULL),
                errmsg("a merge of index \"%s\" would fill the disk",
                       RelationGetRelationName(space->index)));

    /* They are pinned together, and a ring replaces a pinned buffer with one from the pool. */
    if (space->ring != NULL)
        wanted = Min(wanted, (uint32)GetAccessStrategyBufferCount(space->ring) / 2 + 1);
    space->extension_next = ExtendBufferedRelBy(BMR_REL(space->index), MAIN_FORKNUM, space->ring, 0,
                                                wanted, buffers, &added);
    space->extension_end = space->extension_next + added;
    for (uint32 i = 0; i < added; i++)
        ReleaseBuffer(buffers[i]);
}

static BlockNumber space_take(FreeSpace *space) {
    BlockNumber block;

    if (space->reserved_count > 0)
        return space->reserved[--space->reserved_count];
    block = take_surveyed(space, space->surveyed);
    space->taken++;
    if (block != InvalidBlockNumber)
        return block;
    if (space->extension_next == space->extension_end)
        extend_file(space);
    return space->extension_next++;
}

BlockNumber space_write_page(FreeSpace *space, PageStamp stamp, const void *payload, size_t bytes) {
    BlockNumber block = space_take(space);

    page_write(space->index, page_claim(space->index, block, space->ring), stamp, payload, bytes);
    host_check_interrupts();
    return block;
}

BlockNumber space_copy_page(FreeSpace *space, Buffer source, PageStamp stamp) {
    PGAlignedBlock copy;
    size_t used = ((PageHeader)BufferGetPage(source))->pd_lower;

    memcpy(copy.data, BufferGetPage(source), BLCKSZ);
    UnlockReleaseBuffer(source);
    if (used < PAYLOAD_OFFSET || used > BLCKSZ)
        report_damage(space->index, "A page has an impossible length.");
    return space_write_page(space, stamp, page_payload(copy.data), used - PAYLOAD_OFFSET);
}

BlockList space_write_list(FreeSpace *space, uint64 id, const BlockNumber *blocks, uint32 count) {
    size_t length = (size_t)count + block_list_pages(count);
    BlockNumber *with_chain = host_alloc(length * sizeof(BlockNumber));
    BlockList list;

    memcpy(with_chain, blocks, count * sizeof(BlockNumber));
    for (size_t i = count; i < length; i++)
        with_chain[i] = space_take(space);
    list = block_list_write(space->index, id, with_chain, count);
    pfree(with_chain);
    return list;
}

void space_reserve_retirement(FreeSpace *space, uint32 count) {
    uint32 pages = count > 0 ? block_list_pages(LINK_WORDS + count) : 0;

    space->reserved = host_alloc(pages * sizeof(BlockNumber));
    for (uint32 i = 0; i < pages; i++)
        space->reserved[i] = space_take(space);
    space->reserved_count = pages;
}

BlockList space_prepare_retirement(FreeSpace *space, const BlockNumber *blocks, uint32 count) {
    BlockNumber *words;
    Meta meta;

    if (count == 0)
        return (BlockList){0};
    words = host_alloc(((size_t)LINK_WORDS + count) * sizeof(BlockNumber));
    meta_read(space->index, &meta);
    memcpy(words, &meta.retired, sizeof(RetiredList));
    memcpy(words + LINK_WORDS, blocks, count * sizeof(BlockNumber));
    return space_write_list(space, new_owner_id(), words, LINK_WORDS + count);
}

void space_retire(FreeSpace *space, Meta *meta, BlockList retirement) {
    if (retirement.count > 0) {
        /* Whoever saw the old metapage took their snapshot before this moment. */
        meta->retired = (RetiredList){retirement, ReadNextFullTransactionId()};
        meta->retired_lists++;
    }

    /* Extending the file is not logged, so after a crash it reaches only the last used block. */
    while (meta->spare_count < MAX_SPARE_BLOCKS) {
        BlockNumber block = take_surveyed(space, space->highest_used);

        if (block == InvalidBlockNumber)
            break;
        meta->spare[meta->spare_count++] = block;
    }
}
