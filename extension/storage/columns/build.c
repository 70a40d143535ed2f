/*
 * build.c: joining the rows' values to their numbers by TID, and sorting each column by value.
 */
#include "storage/columns/build.h"

#include "catalog/index.h"

#include "storage/columns/keyed_sort.h"
#include "storage/columns/write.h"

/* What a sort adds to each of its records in a temporary file. */
#define RECORD_BYTES 24

struct ColumnBuild {
    const FilterColumns *columns;
    uint32 entry_bytes;
    size_t memory_bytes;
    KeyedSort *values;  /* by TID, each row's after its entry */
    KeyedSort *numbers; /* of the rows, by TID */
    uint32 rows;
};

ColumnBuild *column_build_begin(Relation index, uint32 entry_bytes, size_t memory_bytes) {
    ColumnBuild *build = palloc(sizeof(ColumnBuild));
    size_t each = memory_bytes / COLUMN_SHARE_OF_MEMORY / 2;

    *build = (ColumnBuild){filter_columns_of(index), entry_bytes, memory_bytes,
                           keyed_sort_begin(each), keyed_sort_begin(each)};
    return build;
}

static uint64 entry_key(const ItemPointerData *tid) {
    return (uint64)itemptr_encode((ItemPointer)tid) * 2;
}

void column_build_add_entry(ColumnBuild *build, const ItemPointerData *tid, const void *entry) {
    if (build->entry_bytes > 0)
        keyed_sort_add(build->values, entry_key(tid), (Bytes){entry, build->entry_bytes});
}

void column_build_add(ColumnBuild *build, const ItemPointerData *tid, Bytes values) {
    keyed_sort_add(build->values, entry_key(tid) + 1, values);
}

static void number_rows(void *context, const ItemPointerData *tids, uint32 count) {
    ColumnBuild *build = context;

    for (uint32 i = 0; i < count; i++, build->rows++)
        keyed_sort_add(build->numbers, entry_key(&tids[i]),
                       (Bytes){(const char *)&build->rows, sizeof(uint32)});
}

void column_build_watch(ColumnBuild *build, SegmentBuild *segment, const SketchFormat *sketch) {
    segment_watch_tids(segment->writer, number_rows, build);
    if (sketch == NULL || segment->width == NULL_WIDTH)
        return;
    for (int i = 0; i < build->columns->count && segment->sketches == NULL; i++)
        if (!build->columns->of[i].is_array)
            segment->sketches =
                spool_create(sketch->bytes(segment->width), build->memory_bytes / 32);
}

static void add_row(const FilterColumns *columns, ColumnWriter *const *writers,
                    const ListedRow *row, Bytes values) {
    for (int i = 0; i < columns->count; i++) {
        Cell cell = find_cell(columns, values, i);

        if (cell.count == NULL_CELL)
            column_writer_add(writers[i], row, (NullableDatum){.isnull = true});
        for (int j = 0; j < cell.count; j++)
            column_writer_add(writers[i], row,
                              (NullableDatum){next_in_cell(&columns->of[i], &cell), false});
    }
}

/* Moves on to a key, of which `next` is the first not yet passed. */
static Bytes find_key(const ColumnBuild *build, uint64 key, Keyed *next) {
    while (next->key < key)
        *next = keyed_sort_next(build->values);
    if (next->key != key)
        report_damage(build->columns->index, "A row has no values for the filter columns.");
    return next->bytes;
}

static SegmentArray write_sketches(const SegmentBuild *segment, const SketchFormat *format,
                                   Permutation *positions, size_t memory_bytes) {
    size_t bytes = format->bytes(segment->width);
    Permutation *ordered = permutation_create(bytes, segment->rows, memory_bytes);
    const char *places = NULL;
    uint32 places_left = 0;
    SegmentArray array;
    EntryBatch batch;

    for (uint32 number = 0; spool_read(segment->sketches, number, &batch); number++)
        for (uint32 done = 0, count; done < batch.count; done += count) {
            if (places_left == 0)
                places_left = permutation_next(positions, &places);
            count = Min(places_left, batch.count - done);
            permutation_put(ordered, (const uint32 *)places, batch.entries + done * bytes, count);
            places += count * sizeof(uint32);
            places_left -= count;
        }
    array = format->write(segment->writer, segment->width, segment->rows, ordered);
    permutation_destroy(ordered);
    permutation_destroy(positions);
    return array;
}

void column_build_write(ColumnBuild *build, const SegmentBuild *segment,
                        const SketchFormat *sketch) {
    SegmentWriter *writer = segment->writer;
    bool has_sketches = segment->sketches != NULL && spool_count(segment->sketches) > 0;
    const FilterColumns *columns = build->columns;
    ColumnRoot *roots = palloc0(columns->count * sizeof(ColumnRoot));
    ColumnWriter *writers[INDEX_MAX_KEYS];
    Keyed next = keyed_sort_next(build->values);

    for (int i = 0; i < columns->count; i++)
        writers[i] = column_writer_begin(&columns->of[i], build->rows, build->entry_bytes,
                                         build->memory_bytes / 2 / columns->count);
    for (uint32 done = 0; done < build->rows; done++) {
        Keyed number = keyed_sort_next(build->numbers);
        ListedRow row = {*(const uint32 *)number.bytes.data};

        SET_VARSIZE(&row.entry, VARHDRSZ + build->entry_bytes);
        if (build->entry_bytes > 0)
            memcpy(row.entry.bytes, find_key(build, number.key, &next).data, build->entry_bytes);
        add_row(columns, writers, &row, find_key(build, number.key + 1, &next));
    }
    for (int i = 0; i < columns->count; i++) {
        Permutation *positions =
            has_sketches && !columns->of[i].is_array
                ? permutation_create(sizeof(uint32), build->rows, build->memory_bytes / 16)
                : NULL;

        column_writer_end(writers[i], writer, build->memory_bytes / 4, &roots[i], positions);
        if (positions != NULL)
            roots[i].sketches = write_sketches(segment, sketch, positions, build->memory_bytes / 4);
    }
    if (segment->sketches != NULL)
        spool_destroy(segment->sketches);
    array_write(writer, sizeof(ColumnRoot), columns->count, roots);
}

void column_build_end(ColumnBuild *build) {
    keyed_sort_end(build->values);
    keyed_sort_end(build->numbers);
    pfree(build);
}

/*
 * A segment has each value once, but two sorts at a time hold it for every row that has it. The one
 * that reads the segment holds the dead rows too.
 */
double column_sort_bytes(const Segment *segment) {
    const SegmentInfo *info = &segment->info;
    const FilterColumns *columns = filter_columns_of(segment->index);
    double live = info->rows - info->dead, bytes = 0, entry_bytes = 0;

    if (columns->count == 0)
        return 0;
    for (int i = 0; i < columns->count; i++) {
        StoredColumn stored = stored_column(segment, columns, i);
        double values = mean_listed_value_bytes(&stored) * (1 + live / info->rows);

        entry_bytes = stored.root->entries.item_bytes;
        bytes += (double)stored.root->lists.count * (RECORD_BYTES + entry_bytes + values);
    }
    return bytes + live * ((entry_bytes > 0 ? 3 : 2) * RECORD_BYTES + entry_bytes +
                           (double)columns->count * sizeof(int32));
}
