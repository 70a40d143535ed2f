/*
 * read.c: walking a column's lists from end to end.
 *
 * Looking up each row's value would read the dictionary at random, which a merge cannot afford once
 * that is larger than its ring of buffers. So the lists are read in order, and sorted by row.
 */
#include "storage/columns/read.h"

#include "core/common/host.h"
#include "core/common/random.h"
#include "storage/columns/keyed_sort.h"

#define ROWS_AT_ONCE 1024

/* A sort key is a row, a column and an ordinal. */
#define ORDINAL_BITS 32
#define COLUMN_BITS 5

StaticAssertDecl(INDEX_MAX_KEYS <= (1 << COLUMN_BITS) + 1, "too many columns for a sort key");

typedef struct ListCursor {
    StoredColumn stored;
    StringInfoData buffer;
    uint32 lists_begun;
    Extent list;
    uint64 position; /* of the next pair */
    uint32 rows[ROWS_AT_ONCE];

    /* The pair last read. The image of NULL has no bytes. */
    uint32 row;
    uint32 ordinal;
    Bytes image;
} ListCursor;

static ListCursor *open_lists(const FilterColumns *columns, const Segment *segment, int column) {
    ListCursor *cursor = palloc0(sizeof(ListCursor));

    cursor->stored = stored_column(segment, columns, column);
    initStringInfo(&cursor->buffer);
    return cursor;
}

static void close_lists(ListCursor *cursor) {
    pfree(cursor->buffer.data);
    pfree(cursor);
}

static bool next_pair(ListCursor *cursor) {
    const StoredColumn *stored = &cursor->stored;
    uint64 position = cursor->position, total = stored->root->lists.count;

    if (position == total)
        return false;
    if (position % ROWS_AT_ONCE == 0) {
        host_check_interrupts();
        read_lists(stored, (Extent){position, Min(position + ROWS_AT_ONCE, total)}, cursor->rows);
    }
    if (position == cursor->list.end) {
        cursor->ordinal = cursor->lists_begun++;
        cursor->list = lists_of(stored, cursor->ordinal, cursor->ordinal + 1);
        if (cursor->list.start != position || cursor->list.end == position)
            report_broken_column(stored);
        cursor->image = cursor->ordinal < stored->root->value_count
                            ? read_value(stored, cursor->ordinal, &cursor->buffer)
                            : (Bytes){"", 0};
    }
    cursor->row = cursor->rows[cursor->position++ % ROWS_AT_ONCE];
    return true;
}

static uint64 cell_key(uint32 row, int column) {
    return (uint64)row << COLUMN_BITS | column;
}

static KeyedSort *sort_by_row(const FilterColumns *columns, const Segment *segment,
                              size_t memory_bytes) {
    KeyedSort *sort = keyed_sort_begin(memory_bytes);

    for (int i = 0; i < columns->count; i++) {
        ListCursor *cursor = open_lists(columns, segment, i);

        while (next_pair(cursor))
            keyed_sort_add(sort, cell_key(cursor->row, i) << ORDINAL_BITS | cursor->ordinal,
                           cursor->image);
        close_lists(cursor);
    }
    return sort;
}

/* Takes a row's values from the sort, of which `next` is the first item not yet used. */
static Bytes take_row(const FilterColumns *columns, KeyedSort *sort, Keyed *next, uint32 row,
                      StringInfo buffer) {
    resetStringInfo(buffer);
    for (int i = 0; i < columns->count; i++) {
        int place = begin_cell(buffer);

        for (; next->key >> ORDINAL_BITS == cell_key(row, i); *next = keyed_sort_next(sort))
            if (next->bytes.size == 0)
                make_cell_null(buffer, place);
            else
                add_to_cell(buffer, place, &columns->of[i], next->bytes);
    }
    if (!is_well_formed(columns, (Bytes){buffer->data, buffer->len}))
        report_damage(columns->index, "A filter column lists a row twice, or not at all.");
    return (Bytes){buffer->data, buffer->len};
}

static void visit_segment_values(const FilterColumns *columns, const Part *part,
                                 size_t memory_bytes, ValuesVisitor visit, void *context) {
    KeyedSort *sort = sort_by_row(columns, part->segment, memory_bytes);
    Keyed next = keyed_sort_next(sort);
    ItemPointerData tids[ROWS_AT_ONCE];
    StringInfoData buffer;

    initStringInfo(&buffer);
    for (uint32 row = 0; row < part->rows; row++) {
        Bytes values = take_row(columns, sort, &next, row, &buffer);

        if (row % ROWS_AT_ONCE == 0)
            part_tid_range(part, row, Min(part->rows - row, ROWS_AT_ONCE), tids);
        if (ItemPointerIsValid(&tids[row % ROWS_AT_ONCE]))
            visit(context, part, &tids[row % ROWS_AT_ONCE], values);
    }
    pfree(buffer.data);
    keyed_sort_end(sort);
}

void part_visit_values(const FilterColumns *columns, const Part *part, size_t memory_bytes,
                       ValuesVisitor visit, void *context) {
    if (part->segment != NULL)
        visit_segment_values(columns, part, memory_bytes, visit, context);
    else
        for (uint32 row = 0; row < part->rows; row++)
            visit(context, part, &part->tail->tids[row], tail_values(part->tail, row));
}

/* Sums of these are equal if two arrays hold the same pairs, in whatever order. */
static uint64 pair_hash(uint32 row, uint64 ordinal) {
    return mix_bits(ordinal << 32 | row);
}

static uint64 sum_ordinals(const StoredColumn *stored) {
    const SegmentArray *ordinals = &stored->root->ordinals;
    uint64 numbers[ROWS_AT_ONCE], sum = 0;

    for (uint32 row = 0; row < ordinals->count; row++) {
        if (row % ROWS_AT_ONCE == 0)
            segment_copy(stored->segment, ordinals, row, Min(ordinals->count - row, ROWS_AT_ONCE),
                         numbers);
        sum += pair_hash(row, number_at(numbers, ordinals->item_bytes, row % ROWS_AT_ONCE));
    }
    return sum;
}

static bool follows_previous_value(const ListCursor *cursor, StringInfo buffer) {
    const FilterColumn *column = cursor->stored.column;
    Bytes previous;

    if (cursor->ordinal == 0 || cursor->image.size == 0)
        return true;
    previous = read_value(&cursor->stored, cursor->ordinal - 1, buffer);
    return compare_values(column, image_value(column, previous.data),
                          image_value(column, cursor->image.data)) < 0;
}

static bool is_stored_bitmap(const StoredColumn *stored, const PrefixBitmap *bitmap,
                             const uint64 *bits) {
    SegmentArray array = bitmap_array(stored, bitmap);
    uint64 *copy = host_alloc(array.count * sizeof(uint64));
    bool is_same;

    segment_copy(stored->segment, &array, 0, array.count, copy);
    is_same = memcmp(copy, bits, array.count * sizeof(uint64)) == 0;
    pfree(copy);
    return is_same;
}

static bool has_own_entry(const ListCursor *cursor, const SegmentFormat *format) {
    const Segment *segment = cursor->stored.segment;
    const SegmentArray *entries = &cursor->stored.root->entries;
    uint32 bytes = listed_entry_bytes(format, segment->info.width);
    uint64 listed[MAX_LISTED_ENTRY_BYTES / sizeof(uint64)], own[lengthof(listed)];

    if (entries->item_bytes != bytes || bytes == 0)
        return entries->item_bytes == bytes;
    segment_copy(segment, entries, cursor->position - 1, 1, listed);
    format->read_entries(segment, cursor->row, 1, own);
    return memcmp(listed, own, bytes) == 0;
}

static void verify_column(ListCursor *cursor, const SegmentFormat *format) {
    const StoredColumn *stored = &cursor->stored;
    const ColumnRoot *root = stored->root;
    const PrefixBitmap *next = root->bitmaps, *end = next + root->bitmap_count;
    uint64 *bits = host_alloc(bitmap_words(stored->segment->info.rows) * sizeof(uint64));
    StringInfo buffer = makeStringInfo();
    uint64 sum = 0;

    for (uint32 previous = 0; next_pair(cursor); previous = cursor->row) {
        bool begins_list = cursor->position == cursor->list.start + 1;

        if (begins_list && !follows_previous_value(cursor, buffer))
            report_damage(stored->segment->index, "A filter column's values are out of order.");
        sum += pair_hash(cursor->row, cursor->ordinal);
        bits[cursor->row / 64] ^= (uint64)1 << cursor->row % 64;
        if (next < end && next->position == cursor->position &&
            is_stored_bitmap(stored, next, bits))
            next++;
        if ((!begins_list && cursor->row <= previous) || !has_own_entry(cursor, format))
            report_broken_column(stored);
    }
    if (next < end || cursor->lists_begun < root->value_count ||
        lists_of(stored, root->value_count, root->value_count + 1).end != root->lists.count ||
        (!stored->column->is_array && sum != sum_ordinals(stored)))
        report_broken_column(stored);
    pfree(bits);
}

void verify_stored_columns(const FilterColumns *columns, const SegmentFormat *format,
                           const Segment *segment) {
    for (int i = 0; i < columns->count; i++) {
        ListCursor *cursor = open_lists(columns, segment, i);

        verify_column(cursor, format);
        close_lists(cursor);
    }
}
