/*
 * page.c: reading, checking and writing single pages.
 */
#include "storage/page.h"

#include "access/xloginsert.h"
#include "miscadmin.h"

#include "storage/meta.h"

void report_damage(Relation index, const char *detail) {
    ereport(ERROR, errcode(ERRCODE_INDEX_CORRUPTED),
            errmsg("index \"%s\" is damaged", RelationGetRelationName(index)),
            errdetail_internal("%s", detail), errhint("Rebuild the index with REINDEX."));
    pg_unreachable();
}

/* Replay unlinks a page before it reuses it. */
static bool was_unlinked(Relation index, uint64 owner, uint64 ordinal) {
    Meta meta;

    meta_read(index, &meta);
    return !meta_leads_to(&meta, owner, ordinal);
}

void report_wrong_page(Relation index, Buffer buffer, uint64 owner, uint64 ordinal) {
    Page page = BufferGetPage(buffer);
    BlockNumber block = BufferGetBlockNumber(buffer);
    PageStamp found = *page_stamp(page);

    if (PageIsNew(page))
        report_damage(index, psprintf("Block %u is all zeroes.", block));

    /* Generic WAL cannot cancel a standby's queries before it reuses their pages. */
    if (pages_may_be_reused() && XactReadOnly) {
        LockBuffer(buffer, BUFFER_LOCK_UNLOCK); /* the metapage's lock comes first */
        if (was_unlinked(index, owner, ordinal))
            ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                    errmsg("canceling statement due to conflict with recovery"),
                    errdetail("Block %u of index \"%s\" was reused while the query needed it.",
                              block, RelationGetRelationName(index)),
                    errhint("Repeat the query, or turn on hot_standby_feedback."));
    }

    report_damage(index,
                  psprintf("Block %u should be page %llu of %016llx, but is page %llu of "
                           "%016llx.",
                           block, (unsigned long long)ordinal, (unsigned long long)owner,
                           (unsigned long long)found.ordinal, (unsigned long long)found.owner));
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

Buffer page_read(Relation index, BlockNumber block, int lock_mode, uint64 owner, uint64 ordinal) {
    Buffer buffer;

    /* To ReadBuffer this number would mean "extend the file". */
    if (block == InvalidBlockNumber)
        report_damage(index, "A chain of pages ends too soon.");
    buffer = ReadBuffer(index, block);
    LockBuffer(buffer, lock_mode);
    page_check(index, buffer, owner, ordinal);
    return buffer;
}

Buffer page_claim(Relation index, BlockNumber block) {
    return ReadBufferExtended(index, MAIN_FORKNUM, block, RBM_ZERO_AND_LOCK, NULL);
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
