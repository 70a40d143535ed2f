/*
 * layout.c: reading a column's arrays. What comes from a page is checked before it is followed.
 */
#include "storage/columns/layout.h"

#include "utils/memutils.h"

#define SAMPLED_VALUES 128

void report_broken_column(const StoredColumn *stored) {
    report_damage(stored->segment->index, "A filter column's arrays do not agree.");
}

static bool holds_numbers(const SegmentArray *array, uint64 count) {
    uint32 bytes = array->item_bytes;

    return array->count == count && (bytes == 1 || bytes == 2 || bytes == 4 || bytes == 8);
}

static bool fits_segment(const StoredColumn *stored) {
    const ColumnRoot *root = stored->root;
    uint64 values = root->value_count;
    uint32 rows = stored->segment->info.rows;
    int length = stored->column->type->typlen;

    return root->bitmap_count <= MAX_PREFIX_BITMAPS && root->lists.item_bytes == sizeof(uint32) &&
           (root->entries.count == 0 ||
            (root->entries.count == root->lists.count && root->entries.item_bytes > 0)) &&
           holds_numbers(&root->list_starts, values + 2) &&
           root->values.item_bytes == (uint32)Max(length, 1) &&
           (length > 0 || holds_numbers(&root->value_starts, values + 1)) &&
           (stored->column->is_array ||
            (holds_numbers(&root->ordinals, rows) && root->lists.count == rows));
}

/* The roots are the segment's last array. */
static const ColumnRoot *column_roots(const Segment *segment) {
    SegmentCache *cache = segment->cache;
    SegmentArray array = {0, sizeof(ColumnRoot), segment->info.columns};
    ColumnRoot *roots;

    if (cache->column_roots == NULL) {
        array.first_page = segment->info.pages.count - array_page_count(&array);
        roots = MemoryContextAlloc(cache->memory, array.count * sizeof(ColumnRoot));
        segment_copy(segment, &array, 0, array.count, roots);
        cache->column_roots = roots;
    }
    return cache->column_roots;
}

const SegmentArray *sketch_array(const Segment *segment, int column) {
    return &column_roots(segment)[column].sketches;
}

const SegmentArray *sketched_rows(const Segment *segment, int column) {
    return &column_roots(segment)[column].lists;
}

StoredColumn stored_column(const Segment *segment, const FilterColumns *columns, int column) {
    StoredColumn stored = {segment, &columns->of[column], &column_roots(segment)[column]};

    if (!fits_segment(&stored))
        report_broken_column(&stored);
    return stored;
}

static Extent read_extent(const StoredColumn *stored, const SegmentArray *starts, uint32 first,
                          uint32 end, uint64 limit) {
    uint32 places[] = {first, end};
    uint64 numbers[lengthof(places)];
    Extent extent;

    segment_gather(stored->segment, starts, places, lengthof(places), numbers);
    extent = (Extent){number_at(numbers, starts->item_bytes, 0),
                      number_at(numbers, starts->item_bytes, 1)};
    if (extent.start > extent.end || extent.end > limit)
        report_broken_column(stored);
    return extent;
}

Extent lists_of(const StoredColumn *stored, uint32 first, uint32 end) {
    return read_extent(stored, &stored->root->list_starts, first, end, stored->root->lists.count);
}

void read_lists(const StoredColumn *stored, Extent piece, uint32 *rows) {
    uint32 row_count = stored->segment->info.rows, beyond = 0;
    uint64 count = piece.end - piece.start;

    segment_copy(stored->segment, &stored->root->lists, piece.start, count, rows);
    for (uint64 i = 0; i < count; i++)
        beyond |= rows[i] >= row_count;
    if (beyond)
        report_broken_column(stored);
}

Bytes read_value(const StoredColumn *stored, uint32 ordinal, StringInfo buffer) {
    const ColumnRoot *root = stored->root;
    bool varies = stored->column->type->typlen < 0;
    Extent items = {ordinal, (uint64)ordinal + 1};
    uint64 size;

    if (varies)
        items = read_extent(stored, &root->value_starts, ordinal, ordinal + 1, root->values.count);
    size = (items.end - items.start) * root->values.item_bytes;
    if (size >= MaxAllocSize)
        report_broken_column(stored);
    enlargeStringInfo(buffer, (int)size);
    segment_copy(stored->segment, &root->values, items.start, items.end - items.start,
                 buffer->data);
    if (varies &&
        (size < VARHDRSZ || !VARATT_IS_4B_U(buffer->data) || VARSIZE(buffer->data) != size))
        report_broken_column(stored);
    return (Bytes){buffer->data, (uint32)size};
}

static uint32 ordinal_at(const StoredColumn *stored, uint64 position) {
    uint32 low = 0, high = stored->root->value_count;

    while (low < high) {
        uint32 middle = low + (high - low) / 2;

        if (lists_of(stored, middle, middle + 1).end <= position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

double mean_listed_value_bytes(const StoredColumn *stored) {
    const ColumnRoot *root = stored->root;
    uint64 bytes = 0;

    if (stored->column->type->typlen > 0)
        return stored->column->type->typlen;
    for (uint64 i = 0; i < SAMPLED_VALUES; i++) {
        uint32 ordinal = ordinal_at(stored, root->lists.count * (2 * i + 1) / SAMPLED_VALUES / 2);
        Extent value = {0};

        if (ordinal < root->value_count)
            value =
                read_extent(stored, &root->value_starts, ordinal, ordinal + 1, root->values.count);
        bytes += value.end - value.start;
    }
    return (double)bytes / SAMPLED_VALUES;
}
