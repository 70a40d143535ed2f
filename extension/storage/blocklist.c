/*
 * blocklist.c: lists of block numbers on chained pages.
 */
#include "storage/blocklist.h"

#include "core/common/host.h"

#define NUMBERS_PER_PAGE ((uint32)(PAYLOAD_BYTES / sizeof(BlockNumber)))

/* A segment's list shares its id, so its ordinals lie above any of the segment's pages. */
#define FIRST_ORDINAL (UINT64CONST(1) << 32)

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
