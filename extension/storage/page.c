/*
 * page.c: writing single pages.
 */
#include "storage/page.h"

#include "access/xloginsert.h"
#include "miscadmin.h"

void report_damage(Relation index, const char *detail) {
    ereport(ERROR, errcode(ERRCODE_INDEX_CORRUPTED),
            errmsg("index \"%s\" is damaged", RelationGetRelationName(index)),
            errdetail_internal("%s", detail), errhint("Rebuild the index with REINDEX."));
    pg_unreachable();
}

uint64 new_owner_id(void) {
    uint64 id = 0;

    while (id == 0)
        if (!pg_strong_random(&id, sizeof(id)))
            ereport(ERROR, errcode(ERRCODE_INTERNAL_ERROR),
                    errmsg("could not generate a random segment id"));
    return id;
}

void page_init(Page page, PageStamp stamp) {
    PageInit(page, BLCKSZ, 0);
    page_stamp(page)->owner = stamp.owner;
    page_stamp(page)->ordinal = stamp.ordinal;
    page_stamp(page)->next = stamp.next;
    page_set_used(page, 0);
}

Buffer page_claim(Relation index, BlockNumber block, BufferAccessStrategy ring) {
    return ReadBufferExtended(index, MAIN_FORKNUM, block, RBM_ZERO_AND_LOCK, ring);
}

void page_write(Relation index, Buffer buffer, PageStamp stamp, const void *payload, size_t bytes) {
    Page page = BufferGetPage(buffer);
    RelFileLocator file;
    ForkNumber fork;
    BlockNumber block;

    BufferGetTag(buffer, &file, &fork, &block);

    START_CRIT_SECTION();
    page_init(page, stamp);
    memcpy(page_payload(page), payload, bytes);
    page_set_used(page, bytes);
    MarkBufferDirty(buffer);
    if (RelationNeedsWAL(index) || fork == INIT_FORKNUM)
        log_newpage_buffer(buffer, true);
    END_CRIT_SECTION();

    UnlockReleaseBuffer(buffer);
}
