/*
 * decode.c: a segment's rows as entries, as good as its codes allow.
 */
#include "scann/decode.h"

#include "utils/memutils.h"

#include "core/scann/format1.h"

#define NO_LEAF UINT32_MAX

LeafDecoder leaf_decoder_create(const Segment *segment) {
    const Model *model = contents_of(segment).model;
    uint32 length = model->fine.length;

    return (LeafDecoder){segment,
                         model,
                         NO_LEAF,
                         {palloc(node_size(node_shape(GROUPS, length))),
                          palloc(node_size(node_shape(LEAVES, length)))},
                         floats_alloc(length)};
}

void decode_leaf(LeafDecoder *decoder, LeafId leaf) {
    const Segment *segment = decoder->segment;
    uint32 length = decoder->model->fine.length;

    if (leaf == decoder->leaf)
        return;
    segment_copy(segment, tree_array(segment, ARRAY_GROUPS), group_of(leaf), 1,
                 decoder->nodes[GROUPS]);
    segment_copy(segment, tree_array(segment, ARRAY_LEAVES),
                 (uint64)decoder->nodes[GROUPS]->children.first + place_of(leaf), 1,
                 decoder->nodes[LEAVES]);
    memset(decoder->centroid, 0, length * sizeof(float));
    for (Level level = GROUPS; level < LEVELS; level++)
        code_add(decoder->nodes[level]->code, node_shape(level, length),
                 decoder->nodes[level]->step, decoder->centroid);
    decoder->leaf = leaf;
}

void decode_row(LeafDecoder *decoder, const FineCode *row, float *values) {
    decode_leaf(decoder, row->leaf);
    memcpy(values, decoder->centroid, decoder->model->fine.length * sizeof(float));
    code_add(row->code, decoder->model->fine, row->step, values);
}

void scann_upgrade_entry(const void *old_entry, uint32 dimensions, void *entry) {
    const Format1Row *row = old_entry;
    uint32 length = padded_length(dimensions);
    float *values = floats_alloc(length), norm;

    format1_decode(row, dimensions, values);
    norm = floats_norm(values, length);
    entry_store(values, length, row->error + norm * rotate(values, length), 0, entry);
    host_free(values);
}

static void decode_fine_codes(const Segment *segment, const FineCode *rows, uint32 count,
                              Entry *entries) {
    LeafDecoder decoder = leaf_decoder_create(segment);
    CodeShape shape = decoder.model->fine;
    float *values = floats_alloc(shape.length);

    for (uint32 i = 0; i < count; i++) {
        const FineCode *row = fine_at(rows, shape, i);

        decode_row(&decoder, row, values);
        floats_add_scaled(values, 1, decoder.model->origin, shape.length);
        entry_store(values, shape.length,
                    bf16_value(row->error) + 0x1p-22F * floats_norm(values, shape.length),
                    row->checksum, entry_at(entries, shape.length, i));
    }
}

void scann_read_entries(const Segment *segment, uint32 first, uint32 count, void *entries) {
    Contents contents = contents_of(segment);
    uint32 dimensions = segment->info.width;
    MemoryContext scratch, outer;
    char *rows;

    if (contents.form == ROWS_ENTRIES) {
        segment_copy(segment, contents.rows, first, count, entries);
        return;
    }
    scratch = AllocSetContextCreate(CurrentMemoryContext, "scann decoding", ALLOCSET_DEFAULT_SIZES);
    outer = MemoryContextSwitchTo(scratch);
    rows = palloc((size_t)count * contents.rows->item_bytes);
    segment_copy(segment, contents.rows, first, count, rows);
    if (contents.form == ROWS_FINE)
        decode_fine_codes(segment, (const FineCode *)rows, count, entries);
    for (size_t i = 0; i < count && contents.form == ROWS_FORMAT1; i++)
        scann_upgrade_entry(rows + i * contents.rows->item_bytes, dimensions,
                            entry_at(entries, padded_length(dimensions), i));
    MemoryContextSwitchTo(outer);
    MemoryContextDelete(scratch);
}
