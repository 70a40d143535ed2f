/*
 * write.c: from pairs of a value and a row to a column's arrays.
 *
 * An array's length must be known before it is written, so the sorted pairs are read twice.
 */
#include "storage/columns/write.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "utils/tuplesort.h"

#include "core/common/host.h"
#include "storage/columns/keyed_sort.h"

/* So many bitmaps take as much room as the lists. Each more would save less. */
#define BITMAPS_IN_COLUMN 32

/* A shorter stretch of the lists is read about as fast as a page of a bitmap. */
#define LEAST_BITMAP_SPACING 1024

/* A long list gets a bitmap at its start too, unless one lies within this share of the spacing. */
#define NEAR_SHARE 8

struct ColumnWriter {
    const FilterColumn *column;
    uint32 rows;
    uint32 entry_bytes;
    uint64 pairs;
    Tuplesortstate *sort;
    TupleTableSlot *in;
    TupleTableSlot *out;

    /* The pair last read. */
    uint64 position;
    uint32 row;
    bool is_null;
    bool begins_list;
    StringInfoData image; /* of its value */
};

ColumnWriter *column_writer_begin(const FilterColumn *column, uint32 rows, uint32 entry_bytes,
                                  size_t sort_bytes) {
    ColumnWriter *writer = palloc0(sizeof(ColumnWriter));
    TupleDesc pair = CreateTemplateTupleDesc(entry_bytes > 0 ? 3 : 2);

    TupleDescInitEntry(pair, 1, "value", column->type->type_id, -1, 0);
    TupleDescInitEntry(pair, 2, "row", INT4OID, -1, 0);
    if (entry_bytes > 0)
        TupleDescInitEntry(pair, 3, "entry", BYTEAOID, -1, 0);
    writer->entry_bytes = entry_bytes;
    writer->column = column;
    writer->rows = rows;
    writer->sort = tuplesort_begin_heap(
        pair, 2, (AttrNumber[]){1, 2}, (Oid[]){column->type->lt_opr, Int4LessOperator},
        (Oid[]){column->collation, InvalidOid}, (bool[]){false, false}, sort_kilobytes(sort_bytes),
        NULL, TUPLESORT_RANDOMACCESS);
    writer->in = MakeSingleTupleTableSlot(pair, &TTSOpsVirtual);
    writer->out = MakeSingleTupleTableSlot(pair, &TTSOpsMinimalTuple);
    initStringInfo(&writer->image);
    return writer;
}

void column_writer_add(ColumnWriter *writer, const ListedRow *row, NullableDatum value) {
    TupleTableSlot *pair = ExecClearTuple(writer->in);

    pair->tts_values[0] = value.value;
    pair->tts_isnull[0] = value.isnull;
    pair->tts_values[1] = UInt32GetDatum(row->number);
    pair->tts_isnull[1] = false;
    if (writer->entry_bytes > 0) {
        pair->tts_values[2] = PointerGetDatum(&row->entry);
        pair->tts_isnull[2] = false;
    }
    tuplesort_puttupleslot(writer->sort, ExecStoreVirtualTuple(pair));
    writer->pairs++;
}

/* Keeps the value's image, and returns true, unless it equals the one kept. */
static bool take_if_new(ColumnWriter *writer, Datum value) {
    const FilterColumn *column = writer->column;
    StringInfo kept = &writer->image;
    Datum room;
    Bytes image = value_image(column, value, &room);
    bool is_new = writer->position == 0;

    if (!is_new &&
        !(image.size == (uint32)kept->len && !memcmp(image.data, kept->data, image.size)))
        is_new = compare_values(column, image_value(column, kept->data), value) != 0;
    if (is_new) {
        resetStringInfo(kept);
        appendBinaryStringInfo(kept, image.data, (int)image.size);
    }
    if (!column->type->typbyval && image.data != DatumGetPointer(value))
        pfree((void *)image.data);
    return is_new;
}

/* Reads the pair at writer->position; false past the last. */
static bool read_pair(ColumnWriter *writer) {
    TupleTableSlot *pair = writer->out;
    bool was_null = writer->position > 0 && writer->is_null;

    check_interrupts_at_times(writer->position);
    if (!tuplesort_gettupleslot(writer->sort, true, false, pair, NULL))
        return false;
    slot_getallattrs(pair);
    writer->row = DatumGetUInt32(pair->tts_values[1]);
    writer->is_null = pair->tts_isnull[0];
    writer->begins_list = writer->is_null ? !was_null : take_if_new(writer, pair->tts_values[0]);
    return true;
}

/* Each call that adds a bitmap moves the last one on by the spacing, and adds at most two. */
static void place_bitmaps(const ColumnWriter *writer, Extent list, ColumnRoot *root) {
    uint64 spacing = Max(Max(writer->rows / BITMAPS_IN_COLUMN, LEAST_BITMAP_SPACING),
                         DIVIDE_UP(writer->pairs, MAX_PREFIX_BITMAPS / 2));
    uint64 last = root->bitmap_count > 0 ? root->bitmaps[root->bitmap_count - 1].position : 0;

    if (list.end - list.start >= spacing && list.start - last >= spacing / NEAR_SHARE)
        root->bitmaps[root->bitmap_count++].position = list.start;

    /* At the end of a scalar column's lists, every bit is set. */
    if (list.end - last >= spacing && (list.end < writer->pairs || writer->column->is_array))
        root->bitmaps[root->bitmap_count++].position = list.end;
}

/* Counts the values and places the bitmaps. Returns the bytes of the values. */
static uint64 measure(ColumnWriter *writer, ColumnRoot *root) {
    uint64 value_bytes = 0, list_start = 0;

    for (writer->position = 0; read_pair(writer); writer->position++) {
        if (!writer->begins_list)
            continue;
        place_bitmaps(writer, (Extent){list_start, writer->position}, root);
        list_start = writer->position;
        if (writer->is_null)
            continue;
        value_bytes += writer->image.len;
        if (++root->value_count > PG_INT32_MAX)
            ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
                    errmsg("a filter column has too many distinct values"));
    }
    place_bitmaps(writer, (Extent){list_start, writer->pairs}, root);
    return value_bytes;
}

typedef union Number {
    uint8 one;
    uint16 two;
    uint32 four;
    uint64 eight;
} Number;

static Number narrow(uint64 number, uint32 bytes) {
    switch (bytes) {
    case 1:
        return (Number){.one = (uint8)number};
    case 2:
        return (Number){.two = (uint16)number};
    case 4:
        return (Number){.four = (uint32)number};
    default:
        return (Number){.eight = number};
    }
}

static void add_number(ArrayWriter *writer, const SegmentArray *array, uint64 number) {
    Number item = narrow(number, array->item_bytes);

    array_add(writer, &item, 1);
}

typedef struct Dictionary {
    ColumnRoot *root;
    ArrayWriter *values;
    ArrayWriter *value_starts; /* NULL for a type of fixed length */
    ArrayWriter *list_starts;
    uint64 value_bytes;
    uint32 lists_begun;
} Dictionary;

static Dictionary begin_dictionary(const ColumnWriter *writer, SegmentWriter *segment,
                                   uint64 value_bytes, ColumnRoot *root) {
    int length = writer->column->type->typlen;
    uint32 item_bytes = Max(length, 1);
    uint64 count = root->value_count;
    Dictionary dictionary = {root};

    dictionary.values = array_begin(segment, item_bytes, value_bytes / item_bytes, &root->values);
    if (length < 0) {
        dictionary.value_starts =
            array_begin(segment, number_bytes(value_bytes), count + 1, &root->value_starts);
        add_number(dictionary.value_starts, &root->value_starts, 0);
    }
    dictionary.list_starts =
        array_begin(segment, number_bytes(writer->pairs), count + 2, &root->list_starts);
    return dictionary;
}

static void begin_list(Dictionary *dictionary, const ColumnWriter *writer) {
    const ColumnRoot *root = dictionary->root;

    add_number(dictionary->list_starts, &root->list_starts, writer->position);
    dictionary->lists_begun++;
    if (writer->is_null)
        return;
    array_add(dictionary->values, writer->image.data, writer->image.len / root->values.item_bytes);
    dictionary->value_bytes += writer->image.len;
    if (dictionary->value_starts != NULL)
        add_number(dictionary->value_starts, &root->value_starts, dictionary->value_bytes);
}

static void end_dictionary(Dictionary *dictionary) {
    const ColumnRoot *root = dictionary->root;

    for (uint64 done = dictionary->lists_begun; done < root->list_starts.count; done++)
        add_number(dictionary->list_starts, &root->list_starts, root->lists.count);
    array_end(dictionary->list_starts);
    array_end(dictionary->values);
    if (dictionary->value_starts != NULL)
        array_end(dictionary->value_starts);
}

static void write_ordinals(Permutation *ordinals, SegmentWriter *segment, uint32 rows,
                           ColumnRoot *root) {
    ArrayWriter *array =
        array_begin(segment, number_bytes(root->value_count), rows, &root->ordinals);
    const char *numbers;

    for (uint32 count; (count = permutation_next(ordinals, &numbers)) > 0;)
        array_add(array, numbers, count);
    array_end(array);
    permutation_destroy(ordinals);
}

static void write_arrays(ColumnWriter *writer, SegmentWriter *segment, size_t memory_bytes,
                         uint64 value_bytes, ColumnRoot *root, Permutation *positions) {
    Dictionary dictionary = begin_dictionary(writer, segment, value_bytes, root);
    ArrayWriter *lists = array_begin(segment, sizeof(uint32), writer->pairs, &root->lists);
    ArrayWriter *entries = writer->entry_bytes > 0 ? array_begin(segment, writer->entry_bytes,
                                                                 writer->pairs, &root->entries)
                                                   : NULL;
    uint32 words = bitmap_words(writer->rows), ordinal_bytes = number_bytes(root->value_count);
    uint64 *bits = host_alloc(words * sizeof(uint64));
    PrefixBitmap *next = root->bitmaps;
    Permutation *ordinals = writer->column->is_array
                                ? NULL
                                : permutation_create(ordinal_bytes, writer->rows, memory_bytes);

    for (writer->position = 0; read_pair(writer); writer->position++) {
        if (writer->begins_list)
            begin_list(&dictionary, writer);
        array_add(lists, &writer->row, 1);
        if (entries != NULL)
            array_add(entries, VARDATA_ANY(DatumGetPointer(writer->out->tts_values[2])), 1);
        bits[writer->row / 64] ^= (uint64)1 << writer->row % 64;
        if (next < root->bitmaps + root->bitmap_count && next->position == writer->position + 1)
            next++->first_page = array_write(segment, sizeof(uint64), words, bits).first_page;
        if (positions != NULL)
            permutation_put(positions, &writer->row, &(uint32){(uint32)writer->position}, 1);
        if (ordinals != NULL) {
            Number ordinal = narrow(dictionary.lists_begun - 1, ordinal_bytes);

            permutation_put(ordinals, &writer->row, &ordinal, 1);
        }
    }
    array_end(lists);
    if (entries != NULL)
        array_end(entries);
    end_dictionary(&dictionary);
    if (ordinals != NULL)
        write_ordinals(ordinals, segment, writer->rows, root);
    pfree(bits);
}

void column_writer_end(ColumnWriter *writer, SegmentWriter *segment, size_t memory_bytes,
                       ColumnRoot *root, Permutation *positions) {
    uint64 value_bytes;

    tuplesort_performsort(writer->sort);
    value_bytes = measure(writer, root);
    tuplesort_rescan(writer->sort);
    write_arrays(writer, segment, memory_bytes, value_bytes, root, positions);
    ExecDropSingleTupleTableSlot(writer->in);
    ExecDropSingleTupleTableSlot(writer->out);
    tuplesort_end(writer->sort);
}
