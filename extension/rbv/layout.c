/*
 * layout.c: a segment's root, and the encoding of its lines that building and verifying share.
 */
#include "rbv/layout.h"

#include "lib/stringinfo.h"

typedef struct RootArray {
    void **pointer;
    size_t bytes;
} RootArray;

#define ROOT_ARRAYS 6

/* Bytes come last, which keeps the others aligned. */
static void list_arrays(Layout *layout, RootArray *arrays) {
    BoxBins *boxes = &layout->boxes;
    const RootArray listed[ROOT_ARRAYS] = {
        {(void **)&layout->pivot, layout->dimensions * sizeof(float)},
        {(void **)&layout->shells, line_count(layout) * sizeof(Shell)},
        {(void **)&layout->cell_columns, layout->cells.count * sizeof(CellColumn)},
        {(void **)&boxes->axes, boxes->columns * sizeof(uint32)},
        {(void **)&boxes->edges, box_edge_count(boxes) * sizeof(float)},
        {(void **)&boxes->density, box_vector_count(boxes)},
    };

    memcpy(arrays, listed, sizeof(listed));
}

void layout_write(const Layout *layout, SegmentWriter *writer) {
    RootArray arrays[ROOT_ARRAYS];
    Layout header = *layout;
    StringInfoData root;

    initStringInfo(&root);
    appendStringInfoSpaces(&root, sizeof(header));
    list_arrays(&header, arrays);
    for (int i = 0; i < ROOT_ARRAYS; i++) {
        appendBinaryStringInfo(&root, *arrays[i].pointer, (int)arrays[i].bytes);
        *arrays[i].pointer = NULL;
    }
    memcpy(root.data, &header, sizeof(header));
    segment_set_root(writer, root.data, root.len);
}

static bool is_plausible(const Layout *layout, const SegmentInfo *info) {
    bool fits = layout->dimensions == info->width && layout->rows == info->rows &&
                layout->stripe_lines > 0 && layout->stripe_lines <= MAX_STRIPE_LINES &&
                layout->boxes.columns <= MAX_BOX_COLUMNS &&
                layout->vectors.count == box_vector_count(&layout->boxes) &&
                layout->cells.count == cell_column_count(info->width) &&
                layout->spheres.item_bytes == packed_sphere_bytes(info->width) &&
                layout->vectors.array.item_bytes == LINE_BYTES &&
                layout->cells.array.item_bytes == LINE_BYTES;

    for (uint32 column = 0; fits && column < layout->boxes.columns; column++)
        fits = layout->boxes.axes[column] < info->width;
    for (uint32 column = 0; fits && column < layout->cells.count; column++)
        fits = layout->cell_columns[column].axis < info->width;
    return fits;
}

static Layout *layout_read(const Segment *segment) {
    Layout *layout = MemoryContextAllocZero(segment->cache->memory, sizeof(Layout));
    RootArray arrays[ROOT_ARRAYS];
    size_t offset = sizeof(Layout);

    memcpy(layout, segment->cache->root, Min(sizeof(Layout), segment->info.root_bytes));
    list_arrays(layout, arrays);
    for (int i = 0; i < ROOT_ARRAYS; i++) {
        *arrays[i].pointer = (char *)segment->cache->root + offset;
        offset += arrays[i].bytes;
    }
    if (offset != segment->info.root_bytes || !is_plausible(layout, &segment->info))
        report_damage(segment->index, "A segment's description does not fit the segment.");
    return layout;
}

const Layout *layout_of(const Segment *segment) {
    if (segment->cache->derived == NULL)
        segment->cache->derived = layout_read(segment);
    return segment->cache->derived;
}

EncodedLine encoded_line_create(const Layout *layout) {
    return (EncodedLine){
        .vectors = palloc(bytes_per_line(&layout->vectors)),
        .cells = palloc(bytes_per_line(&layout->cells)),
        .scratch = palloc(layout->dimensions * sizeof(float)),
    };
}

void encode_line(const Layout *layout, PackedSpheres spheres, EncodedLine *line) {
    line->shell = shell_around(layout->pivot, spheres, line->scratch);
    box_bins_encode(&layout->boxes, spheres, line->vectors);
    cell_columns_encode(layout->cell_columns, spheres, line->cells);
}

void rbv_read_entries(const Segment *segment, uint32 first, uint32 count, void *entries) {
    segment_copy(segment, &layout_of(segment)->spheres, first, count, entries);
}
