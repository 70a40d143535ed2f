/*
 * writer.c: laying a segment's arrays out on free pages.
 */
#include "storage/writer.h"

#include "core/common/host.h"

struct SegmentWriter {
    FreeSpace *space;
    SegmentInfo info;
    BlockNumber *blocks; /* by page; info.pages.count of them are reserved */
    uint32 pages_written;
    ArrayWriter *tids;
    TidWatcher watch; /* or NULL */
    void *watch_context;
};

struct ArrayWriter {
    SegmentWriter *segment;
    uint32 item_bytes;
    uint32 page;
    uint64 items_left;
    size_t page_bytes; /* of a full page */
    size_t filled;
    char payload[PAYLOAD_BYTES];
};

ArrayWriter *array_begin(SegmentWriter *writer, uint32 item_bytes, uint64 count,
                         SegmentArray *array) {
    ArrayWriter *array_writer = palloc0(sizeof(ArrayWriter));
    BlockList *pages = &writer->info.pages;

    *array = (SegmentArray){pages->count, item_bytes, count};
    pages->count += array_page_count(array);
    writer->blocks = host_realloc(writer->blocks, pages->count * sizeof(BlockNumber));

    array_writer->segment = writer;
    array_writer->item_bytes = item_bytes;
    array_writer->page = array->first_page;
    array_writer->items_left = count;
    array_writer->page_bytes =
        item_bytes > PAYLOAD_BYTES ? PAYLOAD_BYTES : PAYLOAD_BYTES / item_bytes * item_bytes;
    return array_writer;
}

static void write_page(ArrayWriter *writer, const char *payload, size_t bytes) {
    SegmentWriter *segment = writer->segment;
    PageStamp stamp = {segment->info.pages.id, writer->page, InvalidBlockNumber};

    segment->blocks[writer->page++] = space_write_page(segment->space, stamp, payload, bytes);
    segment->pages_written++;
}

void array_add(ArrayWriter *writer, const void *items, uint64 count) {
    const char *bytes = items;
    size_t left = count * writer->item_bytes;

    if (count > writer->items_left)
        elog(ERROR, "more items were written than an array has room for");
    writer->items_left -= count;

    while (left > 0) {
        size_t piece = Min(left, writer->page_bytes - writer->filled);

        if (piece == writer->page_bytes) {
            write_page(writer, bytes, piece);
        } else {
            memcpy(writer->payload + writer->filled, bytes, piece);
            writer->filled = (writer->filled + piece) % writer->page_bytes;
            if (writer->filled == 0)
                write_page(writer, writer->payload, writer->page_bytes);
        }
        bytes += piece;
        left -= piece;
    }
}

void array_end(ArrayWriter *writer) {
    if (writer->items_left > 0)
        elog(ERROR, "an array was ended before it was full");
    if (writer->filled > 0)
        write_page(writer, writer->payload, writer->filled);
    pfree(writer);
}

SegmentArray array_write(SegmentWriter *writer, uint32 item_bytes, uint64 count,
                         const void *items) {
    SegmentArray array;
    ArrayWriter *array_writer = array_begin(writer, item_bytes, count, &array);

    array_add(array_writer, items, count);
    array_end(array_writer);
    return array;
}

void segment_add_tids(SegmentWriter *writer, const ItemPointerData *tids, uint32 count) {
    array_add(writer->tids, tids, count);
    if (writer->watch != NULL)
        writer->watch(writer->watch_context, tids, count);
}

void segment_watch_tids(SegmentWriter *writer, TidWatcher watch, void *context) {
    writer->watch = watch;
    writer->watch_context = context;
}

void segment_set_root(SegmentWriter *writer, const void *root, size_t bytes) {
    writer->info.root_page = array_write(writer, 1, bytes, root).first_page;
    writer->info.root_bytes = (uint32)bytes;
}

static void write_zeroes(SegmentWriter *writer, uint64 bytes) {
    static const char zeroes[PAYLOAD_BYTES];
    SegmentArray array;
    ArrayWriter *array_writer = array_begin(writer, 1, bytes, &array);

    while (array_writer->items_left > 0)
        array_add(array_writer, zeroes, Min(array_writer->items_left, sizeof(zeroes)));
    array_end(array_writer);
}

SegmentWriter *segment_begin(FreeSpace *space, uint32 width, uint32 rows) {
    SegmentWriter *writer = palloc0(sizeof(SegmentWriter));
    SegmentArray tids;

    writer->space = space;
    writer->info.pages.id = new_owner_id();
    writer->info.rows = rows;
    writer->info.width = width;
    writer->blocks = palloc(sizeof(BlockNumber));

    /* In the places that tid_array and tombstone_array expect. */
    writer->tids = array_begin(writer, sizeof(ItemPointerData), rows, &tids);
    write_zeroes(writer, tombstone_array(rows).count);
    return writer;
}

SegmentInfo segment_end(SegmentWriter *writer) {
    BlockList *pages = &writer->info.pages;

    array_end(writer->tids);
    if (writer->pages_written != pages->count)
        elog(ERROR, "a segment was ended with an array still open");
    *pages = space_write_list(writer->space, pages->id, writer->blocks, pages->count);
    return writer->info;
}

SegmentInfo segment_duplicate(const Segment *segment, FreeSpace *space) {
    SegmentInfo info = segment->info;
    uint64 id = new_owner_id();
    BlockNumber *blocks = host_alloc(info.pages.count * sizeof(BlockNumber));

    for (uint32 page = 0; page < info.pages.count; page++)
        blocks[page] = space_copy_page(space, segment_lock_page(segment, page, BUFFER_LOCK_SHARE),
                                       (PageStamp){id, page, InvalidBlockNumber});
    info.pages = space_write_list(space, id, blocks, info.pages.count);
    pfree(blocks);
    return info;
}
