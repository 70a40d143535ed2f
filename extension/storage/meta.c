/*
 * meta.c: creating, checking and editing the metapage.
 */
#include "storage/meta.h"

#define META_MAGIC 0x53564950
#define META_OWNER 0x6174656D

static size_t meta_bytes(const Meta *meta) {
    return offsetof(Meta, segments) + meta->segment_count * sizeof(SegmentInfo);
}

static void append_page(Relation index, ForkNumber fork, uint64 owner, const void *payload,
                        size_t bytes) {
    Buffer buffer = ExtendBufferedRel(BMR_REL(index), fork, NULL, EB_LOCK_FIRST);

    page_write(index, buffer, (PageStamp){owner, 0, InvalidBlockNumber}, payload, bytes);
}

void meta_create(Relation index, ForkNumber fork) {
    Meta *meta = palloc0(sizeof(Meta));

    meta->magic = META_MAGIC;
    meta->version = FORMAT_VERSION;
    meta->tail.id = new_owner_id();
    meta->tail.start_block = meta->tail.end_block = meta->tail.last_block = META_BLOCK + 1;

    append_page(index, fork, META_OWNER, meta, meta_bytes(meta));
    append_page(index, fork, meta->tail.id, "", 0);
    pfree(meta);
}

Buffer meta_lock(Relation index, int lock_mode) {
    Buffer buffer = ReadBuffer(index, META_BLOCK);
    const Meta *meta;

    LockBuffer(buffer, lock_mode);
    meta = page_meta(BufferGetPage(buffer));
    if (meta->magic != META_MAGIC)
        report_damage(index, "Block 0 is not a pgsieve metapage.");
    if (meta->version < OLDEST_FORMAT_VERSION || meta->version > FORMAT_VERSION)
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("index \"%s\" has unknown format version %u", RelationGetRelationName(index),
                       meta->version),
                errdetail("This release of pgsieve reads versions %d to %d.", OLDEST_FORMAT_VERSION,
                          FORMAT_VERSION),
                errhint("Install the release that wrote the index, or rebuild it with REINDEX."));
    if (meta->segment_count > MAX_SEGMENTS || meta->spare_count > MAX_SPARE_BLOCKS ||
        meta->tail.start > meta->tail.end)
        report_damage(index, "The metapage holds impossible counts.");
    return buffer;
}

void meta_read(Relation index, Meta *meta) {
    Buffer buffer = meta_lock(index, BUFFER_LOCK_SHARE);
    const Meta *stored = page_meta(BufferGetPage(buffer));

    memcpy(meta, stored, meta_bytes(stored));
    UnlockReleaseBuffer(buffer);
}

MetaEdit meta_edit(Relation index) {
    MetaEdit edit;

    edit.record = GenericXLogStart(index);
    edit.buffer = meta_lock(index, BUFFER_LOCK_EXCLUSIVE);
    edit.meta = page_meta(GenericXLogRegisterBuffer(edit.record, edit.buffer, 0));
    edit.meta->version = FORMAT_VERSION;
    return edit;
}

void meta_commit(MetaEdit edit) {
    page_set_used((Page)((char *)edit.meta - PAYLOAD_OFFSET), meta_bytes(edit.meta));
    GenericXLogFinish(edit.record);
    UnlockReleaseBuffer(edit.buffer);
}
