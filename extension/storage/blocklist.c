/*
 * blocklist.c: lists of block numbers on chained pages.
 */
#include "storage/blocklist.h"

#include "miscadmin.h"

#include "core/common/host.h"

#define NUMBERS_PER_PAGE ((uint32)(PAYLOAD_BYTES / sizeof(BlockNumber)))

/* A segment's list shares its id, so its ordinals lie above any of the segment's pages. */
#define FIRST_ORDINAL (UINT64CONST(1) << 32)

/* A backend keeps copies of slices of the pages that list scattered blocks. */
#define SLICE_NUMBERS 128
#define SLICES_KEPT 512

typedef struct ListSlice {
    uint64 id;
    uint32 end; /* the position after its last number, so 0 in an unused slice */
    BlockNumber blocks[SLICE_NUMBERS];
} ListSlice;

static ListSlice slices[SLICES_KEPT];

uint32 block_list_pages(uint32 count) {
    return DIVIDE_UP(count, NUMBERS_PER_PAGE);
}

static size_t bytes_on_page(uint32 count, uint32 page) {
    return Min(count - page * NUMBERS_PER_PAGE, NUMBERS_PER_PAGE) * sizeof(BlockNumber);
}

BlockList block_list_write(Relation index, uint64 id, const BlockNumber *blocks, uint32 count) {
    const BlockNumber *chain = blocks + count;
    uint32 pages = block_list_pages(count);

    for (uint32 page = 0; page < pages; page++) {
        BlockNumber next = page + 1 < pages ? chain[page + 1] : InvalidBlockNumber;

        page_write(index, page_claim(index, chain[page], NULL),
                   (PageStamp){id, FIRST_ORDINAL + page, next},
                   blocks + (size_t)page * NUMBERS_PER_PAGE, bytes_on_page(count, page));
    }
    return (BlockList){id, chain[0], count};
}

BlockNumber *block_list_read(Relation index, const BlockList *list, uint32 *length) {
    uint32 pages = block_list_pages(list->count);
    BlockNumber *blocks = host_alloc(((size_t)list->count + pages) * sizeof(BlockNumber));
    BlockNumber block = list->head;

    for (uint32 page = 0; page < pages; page++) {
        Buffer buffer = page_read(index, block, BUFFER_LOCK_SHARE, list->id, FIRST_ORDINAL + page);

        memcpy(blocks + (size_t)page * NUMBERS_PER_PAGE, page_payload(BufferGetPage(buffer)),
               bytes_on_page(list->count, page));
        blocks[list->count + page] = block;
        block = page_stamp(BufferGetPage(buffer))->next;
        UnlockReleaseBuffer(buffer);
    }
    *length = list->count + pages;
    return blocks;
}

/* A chain is usually consecutive too, which spares the walk to a far page. */
static bool is_chain_page(Relation index, const BlockList *list, uint32 page, BlockNumber guess) {
    const PageStamp *stamp;
    Buffer buffer;
    bool is_it;

    if (guess >= RelationGetNumberOfBlocks(index))
        return false;
    buffer = ReadBuffer(index, guess);
    LockBuffer(buffer, BUFFER_LOCK_SHARE);
    stamp = page_stamp(BufferGetPage(buffer));
    is_it = stamp->owner == list->id && stamp->ordinal == FIRST_ORDINAL + page;
    UnlockReleaseBuffer(buffer);
    return is_it;
}

/* Returns a page of the chain locked, and notes where the next is. Its own block must be known. */
static Buffer lock_chain_page(Relation index, const BlockList *list, ChainPage *chain,
                              uint32 page) {
    Buffer buffer =
        page_read(index, chain[page].block, BUFFER_LOCK_SHARE, list->id, FIRST_ORDINAL + page);

    if (page + 1 < block_list_pages(list->count))
        chain[page + 1].block = page_stamp(BufferGetPage(buffer))->next;
    return buffer;
}

static void find_chain_page(Relation index, const BlockList *list, ChainPage *chain, uint32 page) {
    uint32 known = page;

    chain[0].block = list->head;
    while (known > 0 && chain[known].block == 0)
        known--;
    if (page - known > 1 && is_chain_page(index, list, page, chain[known].block + (page - known))) {
        chain[page].block = chain[known].block + (page - known);
        return;
    }
    for (; known < page; known++) {
        CHECK_FOR_INTERRUPTS();
        UnlockReleaseBuffer(lock_chain_page(index, list, chain, known));
    }
}

static bool is_extent(const BlockNumber *blocks, uint32 count) {
    if (blocks[count - 1] - blocks[0] != count - 1)
        return false;
    for (uint32 i = 1; i < count; i++)
        if (blocks[i] != blocks[0] + i)
            return false;
    return true;
}

BlockNumber block_list_get(Relation index, const BlockList *list, ChainPage *chain,
                           uint32 position) {
    uint32 page = position / NUMBERS_PER_PAGE, place = position % NUMBERS_PER_PAGE;
    uint32 on_page = bytes_on_page(list->count, page) / sizeof(BlockNumber);
    uint32 first = place - place % SLICE_NUMBERS, count = Min(on_page - first, SLICE_NUMBERS);
    uint32 end = page * NUMBERS_PER_PAGE + first + count;
    uint32 number = page * DIVIDE_UP(NUMBERS_PER_PAGE, SLICE_NUMBERS) + place / SLICE_NUMBERS;
    ListSlice *slice = &slices[(list->id + number) % SLICES_KEPT];
    const BlockNumber *blocks;
    BlockNumber block;
    Buffer buffer;

    if (chain[page].extent != 0)
        return chain[page].extent + place;
    if (slice->id == list->id && slice->end == end)
        return slice->blocks[place - first];

    find_chain_page(index, list, chain, page);
    buffer = lock_chain_page(index, list, chain, page);
    blocks = (const BlockNumber *)page_payload(BufferGetPage(buffer));
    block = blocks[place];
    if (is_extent(blocks, on_page)) {
        chain[page].extent = blocks[0];
    } else {
        slice->id = list->id;
        slice->end = end;
        memcpy(slice->blocks, blocks + first, count * sizeof(BlockNumber));
    }
    UnlockReleaseBuffer(buffer);
    return block;
}
