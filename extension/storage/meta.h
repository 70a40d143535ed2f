/*
 * meta.h: the metapage, from which everything else in an index is reached.
 */
#ifndef PGSIEVE_STORAGE_META_H
#define PGSIEVE_STORAGE_META_H

#include "storage/page.h"

#include "access/transam.h"

#define META_BLOCK 0
#define FORMAT_VERSION 2
#define OLDEST_FORMAT_VERSION 1
#define MAX_SEGMENTS 160
#define MAX_SPARE_BLOCKS 136

/* A key's width is its number of bits or dimensions. NULL keys are entries of no width. */
#define NULL_WIDTH 0

/* Added to the metapage's width while rows of two widths may be alive. */
#define WIDTH_IN_DOUBT 0x80000000U

/* Where a list of block numbers is stored: see blocklist.h. */
typedef struct BlockList {
    uint64 id;
    BlockNumber head;
    uint32 count;
} BlockList;

/* Unlinked blocks that views with a snapshot older than `horizon` may still be reading. */
typedef struct RetiredList {
    BlockList blocks;
    FullTransactionId horizon;
} RetiredList;

typedef struct SegmentInfo {
    BlockList pages; /* its id is the segment's */
    uint32 rows;
    uint32 dead; /* tombstones among the rows */
    uint32 width;
    uint32 root_page;
    uint32 root_bytes;
    uint16 layout;  /* of the method's arrays: 0 for those of format 1 */
    uint16 columns; /* filter columns, whose arrays follow the root */
} SegmentInfo;

/* The tail is bytes [start, end) of a log that only grows, whose nth page has the ordinal n. */
typedef struct TailInfo {
    uint64 id;
    uint64 start;
    uint64 end;
    uint64 last_ordinal;     /* of the chain's last page, which may lie beyond `end` */
    BlockNumber start_block; /* the page that holds `start` */
    BlockNumber end_block;   /* the page that holds `end` */
    BlockNumber last_block;
    uint32 rows;
} TailInfo;

typedef struct Meta {
    uint32 magic;
    uint32 version; /* these two stay here in every format */
    uint32 width;   /* of the keys that inserts accept; NULL_WIDTH until the first */
    uint32 segment_count;
    TailInfo tail;
    RetiredList retired;  /* the newest, which leads to the older ones */
    uint32 retired_lists; /* how many of those lists still count */
    uint32 spare_count;
    BlockNumber spare[MAX_SPARE_BLOCKS]; /* free blocks set aside for the tail */
    SegmentInfo segments[MAX_SEGMENTS];  /* oldest rows first */
} Meta;

StaticAssertDecl(sizeof(Meta) <= PAYLOAD_BYTES, "the metapage is too large");

static inline Meta *page_meta(Page page) {
    return (Meta *)page_payload(page);
}

static inline uint32 meta_key_width(const Meta *meta) {
    return meta->width & ~WIDTH_IN_DOUBT;
}

/* Rows without a tombstone, in segments and in the tail. */
static inline int64 meta_live_rows(const Meta *meta) {
    int64 rows = meta->tail.rows;

    for (uint32 i = 0; i < meta->segment_count; i++)
        rows += meta->segments[i].rows - meta->segments[i].dead;
    return rows;
}

/* Of the chosen segments, or of all if `chosen` is NULL. */
static inline uint64 meta_segment_pages(const Meta *meta, const bool *chosen) {
    uint64 pages = 0;

    for (uint32 i = 0; i < meta->segment_count; i++)
        if (chosen == NULL || chosen[i])
            pages += meta->segments[i].pages.count;
    return pages;
}

/* Whether a page with this stamp is part of a segment or of the tail. */
static inline bool meta_leads_to(const Meta *meta, uint64 owner, uint64 ordinal) {
    for (uint32 i = 0; i < meta->segment_count; i++)
        if (owner == meta->segments[i].pages.id)
            return true;
    return owner == meta->tail.id && ordinal >= meta->tail.start / PAYLOAD_BYTES;
}

/* Writes an empty index into an empty fork. */
void meta_create(Relation index, ForkNumber fork);

/* Returns the metapage pinned, locked in `lock_mode` and checked. */
Buffer meta_lock(Relation index, int lock_mode);

/* Copies the metapage: the segments and the tail's extent as they were at one moment. */
void meta_read(Relation index, Meta *meta);

/* An edit of the metapage, locked exclusively from start to finish and logged as one record. */
typedef struct MetaEdit {
    Buffer buffer;
    GenericXLogState *record;
    Meta *meta;
} MetaEdit;

MetaEdit meta_edit(Relation index);
void meta_commit(MetaEdit edit);

#endif
