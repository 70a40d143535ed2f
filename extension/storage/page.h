/*
 * page.h: the layout that every page of an index shares.
 *
 * A page is stamped with its owner's random id and its place within that owner. The pair is never
 * used twice, so a reader can tell any zeroed, misplaced or reused page from the one it expects.
 */
#ifndef PGSIEVE_STORAGE_PAGE_H
#define PGSIEVE_STORAGE_PAGE_H

#include "postgres.h"

#include "access/generic_xlog.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"

typedef struct PageStamp {
    uint64 owner;
    uint64 ordinal;
    BlockNumber next; /* in a chain of pages */
} PageStamp;

/* The payload starts on a cache line. */
#define PAYLOAD_OFFSET 64
#define PAYLOAD_BYTES (BLCKSZ - PAYLOAD_OFFSET)

static inline PageStamp *page_stamp(Page page) {
    return (PageStamp *)PageGetContents(page);
}

static inline char *page_payload(Page page) {
    return (char *)page + PAYLOAD_OFFSET;
}

/* Generic WAL drops whatever lies past pd_lower. */
static inline void page_set_used(Page page, size_t payload_bytes) {
    ((PageHeader)page)->pd_lower = (LocationIndex)(PAYLOAD_OFFSET + payload_bytes);
}

__attribute__((noreturn)) void report_damage(Relation index, const char *detail);

uint64 new_owner_id(void);
void page_init(Page page, PageStamp stamp);

/* Pins and exclusively locks a free block without reading it. */
Buffer page_claim(Relation index, BlockNumber block, BufferAccessStrategy ring);

/* Fills and logs an exclusively locked page that nothing points to yet, and releases it. */
void page_write(Relation index, Buffer buffer, PageStamp stamp, const void *payload, size_t bytes);

#endif
