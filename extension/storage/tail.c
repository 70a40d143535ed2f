/*
 * tail.c: appending entries to the tail, and copying them into backend memory.
 *
 * An entry is an EntryHeader followed by the method's bytes and the values of any filter columns,
 * and may span pages. It exists once the metapage's `end` has moved past it; bytes beyond `end` are
 * leftovers of a failed insert.
 */
#include "storage/tail.h"

#include "miscadmin.h"

#include "core/common/host.h"

static const Meta *locked_meta(Buffer meta_buffer) {
    return page_meta(BufferGetPage(meta_buffer));
}

static void add_page(Relation index, Buffer meta_buffer) {
    GenericXLogState *record = GenericXLogStart(index);
    Meta *meta = page_meta(GenericXLogRegisterBuffer(record, meta_buffer, 0));
    TailInfo *tail = &meta->tail;
    Buffer last =
        page_read(index, tail->last_block, BUFFER_LOCK_EXCLUSIVE, tail->id, tail->last_ordinal);
    Buffer added = meta->spare_count > 0
                       ? page_claim(index, meta->spare[--meta->spare_count], NULL)
                       : ExtendBufferedRel(BMR_REL(index), MAIN_FORKNUM, NULL, EB_LOCK_FIRST);

    tail->last_block = BufferGetBlockNumber(added);
    tail->last_ordinal++;
    page_stamp(GenericXLogRegisterBuffer(record, last, 0))->next = tail->last_block;
    page_init(GenericXLogRegisterBuffer(record, added, GENERIC_XLOG_FULL_IMAGE),
              (PageStamp){tail->id, tail->last_ordinal, InvalidBlockNumber});
    GenericXLogFinish(record);

    UnlockReleaseBuffer(added);
    UnlockReleaseBuffer(last);
}

/* One record for each page touched; the last of them also moves the tail's end. */
static void write_entry(Relation index, Buffer meta_buffer, const char *bytes, size_t length,
                        uint32 width) {
    const TailInfo *tail = &locked_meta(meta_buffer)->tail;
    uint64 position = tail->end;
    BlockNumber block = tail->end_block;

    while (length > 0) {
        size_t offset = position % PAYLOAD_BYTES;
        size_t piece = Min(length, PAYLOAD_BYTES - offset);
        GenericXLogState *record = GenericXLogStart(index);
        Buffer buffer =
            page_read(index, block, BUFFER_LOCK_EXCLUSIVE, tail->id, position / PAYLOAD_BYTES);
        Meta *meta =
            piece == length ? page_meta(GenericXLogRegisterBuffer(record, meta_buffer, 0)) : NULL;
        Page page = GenericXLogRegisterBuffer(record, buffer, 0);

        memcpy(page_payload(page) + offset, bytes, piece);
        page_set_used(page, offset + piece);
        bytes += piece;
        length -= piece;
        position += piece;
        if (position % PAYLOAD_BYTES == 0)
            block = page_stamp(page)->next;

        if (meta != NULL) {
            meta->version = FORMAT_VERSION;
            meta->tail.end = position;
            meta->tail.end_block = block;
            meta->tail.rows++;
            if (meta->width == NULL_WIDTH)
                meta->width = width;
        }
        GenericXLogFinish(record);
        UnlockReleaseBuffer(buffer);
    }
}

TailGrowth tail_append(Relation index, const SegmentFormat *format, const NewEntry *entry,
                       bool despite_doubt) {
    uint32 bytes = entry_bytes(format, entry->width), stated = bytes + entry->values.size;
    bool is_sized = current_layout(format, entry->width) > 0 || entry->values.size > 0;
    size_t length = sizeof(EntryHeader) + (is_sized ? sizeof(stated) : 0) + stated;
    EntryHeader *header = palloc(length);
    char *content = (char *)header + length - stated;
    TailGrowth growth;
    Buffer meta_buffer;
    const Meta *meta;

    *header = (EntryHeader){entry->tid, (uint16)entry->width};
    if (is_sized) {
        header->tid.ip_posid |= SIZED_ENTRY;
        memcpy(header + 1, &stated, sizeof(stated));
    }
    if (entry->width != NULL_WIDTH)
        memcpy(content, entry->bytes, bytes);
    if (entry->values.size > 0)
        memcpy(content + bytes, entry->values.data, entry->values.size);

    meta_buffer = meta_lock(index, BUFFER_LOCK_EXCLUSIVE);
    meta = locked_meta(meta_buffer);
    growth.before = meta->tail.end - meta->tail.start;
    if (entry->width == meta->width || entry->width == NULL_WIDTH || meta->width == NULL_WIDTH ||
        (despite_doubt && (meta->width & WIDTH_IN_DOUBT))) {
        while (meta->tail.last_ordinal < (meta->tail.end + length) / PAYLOAD_BYTES)
            add_page(index, meta_buffer);
        write_entry(index, meta_buffer, (const char *)header, length, entry->width);
    }
    growth.after = meta->tail.end - meta->tail.start;
    UnlockReleaseBuffer(meta_buffer);
    pfree(header);
    return growth;
}

void tail_move(Relation index, FreeSpace *space, TailInfo *tail) {
    uint64 id = new_owner_id(), first = tail->start / PAYLOAD_BYTES;
    uint32 count;
    BlockNumber *blocks = tail_blocks(index, tail, tail->last_ordinal + 1, &count);
    BlockNumber next = InvalidBlockNumber;

    if (count > space_free_blocks(space))
        return;
    for (uint32 i = count; i-- > 0; next = blocks[i]) {
        Buffer buffer = page_read(index, blocks[i], BUFFER_LOCK_SHARE, tail->id, first + i);

        blocks[i] = space_copy_page(space, buffer, (PageStamp){id, first + i, next});
    }
    tail->id = id;
    tail->start_block = blocks[0];
    tail->end_block = blocks[tail->end / PAYLOAD_BYTES - first];
    tail->last_block = blocks[count - 1];
}

typedef struct TailReader {
    Relation index;
    const FilterColumns *columns; /* NULL if there are none */
    uint64 id;
    uint64 position;
    BlockNumber block; /* holds `position` */
    bool loaded;
    PGAlignedBlock page;
} TailReader;

static void read_bytes(TailReader *reader, char *bytes, size_t length) {
    while (length > 0) {
        size_t offset = reader->position % PAYLOAD_BYTES;
        size_t piece = Min(length, PAYLOAD_BYTES - offset);

        if (!reader->loaded) {
            Buffer buffer = page_read(reader->index, reader->block, BUFFER_LOCK_SHARE, reader->id,
                                      reader->position / PAYLOAD_BYTES);

            memcpy(reader->page.data, BufferGetPage(buffer), BLCKSZ);
            UnlockReleaseBuffer(buffer);
            reader->loaded = true;
            CHECK_FOR_INTERRUPTS();
        }
        memcpy(bytes, page_payload(reader->page.data) + offset, piece);
        bytes += piece;
        length -= piece;
        reader->position += piece;
        if (reader->position % PAYLOAD_BYTES == 0) {
            reader->block = page_stamp(reader->page.data)->next;
            reader->loaded = false;
        }
    }
}

/* The rows of this width, with room for one more. */
static TailRows *rows_with_room(TailCopy *copy, uint32 width, size_t bytes, uint32 value_bytes) {
    MemoryContext outer = MemoryContextSwitchTo(copy->memory);
    TailRows *rows = NULL;
    ListCell *cell;

    foreach (cell, copy->by_width)
        if (((TailRows *)lfirst(cell))->width == width)
            rows = lfirst(cell);
    if (rows == NULL) {
        rows = palloc(sizeof(TailRows));
        *rows = (TailRows){.width = width, .tids = palloc(1), .entries = palloc(1)};
        copy->by_width = lappend(copy->by_width, rows);
    }
    if (rows->count == rows->capacity) {
        uint32 capacity = Max(rows->capacity * 2, 16);

        rows->tids = host_realloc(rows->tids, capacity * sizeof(ItemPointerData));
        rows->entries = host_realloc(rows->entries, capacity * bytes);
        if (value_bytes > 0)
            rows->value_ends = host_resize(rows->value_ends, capacity * sizeof(size_t));
        rows->capacity = capacity;
    }
    if (value_bytes > 0) {
        size_t end = tail_values_start(rows, rows->count) + value_bytes;

        if (end > rows->value_capacity) {
            rows->values = host_resize(rows->values, 2 * end);
            rows->value_capacity = 2 * end;
        }
        rows->value_ends[rows->count] = end;
    }
    MemoryContextSwitchTo(outer);
    return rows;
}

TailCopy *tail_copy_create(const TailInfo *tail, MemoryContext memory) {
    TailCopy *copy = MemoryContextAlloc(memory, sizeof(TailCopy));

    *copy = (TailCopy){memory, tail->start, tail->start_block, NIL};
    return copy;
}

static void report_broken_entry(Relation index, const TailCopy *copy) {
    report_damage(index, psprintf("Block %u holds a broken entry.", copy->end_block));
}

static void read_entry(TailReader *reader, TailCopy *copy, const SegmentFormat *format,
                       uint64 end) {
    EntryHeader header;
    uint32 bytes, stored, stated;
    bool is_sized, is_old;
    TailRows *rows;
    char *entry;

    read_bytes(reader, (char *)&header, sizeof(header));
    is_sized = header.tid.ip_posid & SIZED_ENTRY;
    header.tid.ip_posid &= ~SIZED_ENTRY;
    is_old = !is_sized && current_layout(format, header.width) > 0;
    bytes = entry_bytes(format, header.width);
    stated = stored = is_old ? format->upgrade->old_entry_bytes(header.width) : bytes;
    if (is_sized)
        read_bytes(reader, (char *)&stated, sizeof(stated));
    if (!ItemPointerIsValid(&header.tid) || reader->position + stated > end ||
        (reader->columns != NULL ? stated <= stored : stated != stored))
        report_broken_entry(reader->index, copy);

    rows = rows_with_room(copy, header.width, bytes, stated - stored);
    entry = rows->entries + (size_t)rows->count * bytes;
    if (is_old) {
        char *old_entry = palloc(stored);

        read_bytes(reader, old_entry, stored);
        format->upgrade->upgrade_entry(old_entry, header.width, entry);
        pfree(old_entry);
    } else {
        read_bytes(reader, entry, stored);
    }
    if (reader->columns != NULL) {
        read_bytes(reader, rows->values + tail_values_start(rows, rows->count), stated - stored);
        if (!is_well_formed(reader->columns, tail_values(rows, rows->count)))
            report_broken_entry(reader->index, copy);
    }
    rows->tids[rows->count++] = header.tid;
}

void tail_copy_catch_up(TailCopy *copy, Relation index, const SegmentFormat *format,
                        const TailInfo *tail) {
    TailReader reader;

    if (copy->end >= tail->end)
        return;
    reader.index = index;
    reader.columns = filter_column_count(index) > 0 ? filter_columns_of(index) : NULL;
    reader.id = tail->id;
    reader.position = copy->end;
    reader.block = copy->end_block;
    reader.loaded = false;

    /* The copy moves on by whole entries, so an error leaves it usable. */
    while (copy->end < tail->end) {
        read_entry(&reader, copy, format, tail->end);
        copy->end = reader.position;
        copy->end_block = reader.block;
    }
}
