/*
 * layout.c: a segment's root, and the encoding of its lines that building and verifying share.
 */
#include "rbv/layout.h"

#include "lib/stringinfo.h"

typedef struct RootArray {
    void **pointer;
    size_t bytes;
} RootArray;

#define ROOT_ARRAYS 8
#define REQUIRED_ARRAYS 6
#define HEADER_BYTES offsetof(Layout, grid)

static void list_arrays(Layout *layout, RootArray *arrays) {
    BoxBins *boxes = &layout->boxes;
    const RootArray listed[ROOT_ARRAYS] = {
        {(void **)&layout->pivot, layout->dimensions * sizeof(float)},
        {(void **)&layout->shells, line_count(layout) * sizeof(Shell)},
        {(void **)&layout->cell_columns, layout->cells.count * sizeof(CellColumn)},
        {(void **)&boxes->axes, boxes->columns * sizeof(uint32)},
        {(void **)&boxes->edges, box_edge_count(boxes) * sizeof(float)},
        {(void **)&boxes->density, box_vector_count(boxes)},
        {(void **)&layout->grid, sizeof(ExtentGrid)},
        {(void **)&layout->extents, line_count(layout) * sizeof(Extent)},
    };

    memcpy(arrays, listed, sizeof(listed));
}

static size_t array_start(int array, size_t end_of_last) {
    return array < REQUIRED_ARRAYS ? end_of_last : TYPEALIGN(LINE_BYTES, end_of_last);
}

void layout_write(const Layout *layout, SegmentWriter *writer) {
    RootArray arrays[ROOT_ARRAYS];
    Layout header = *layout;
    StringInfoData root;

    initStringInfo(&root);
    appendStringInfoSpaces(&root, HEADER_BYTES);
    list_arrays(&header, arrays);
    for (int i = 0; i < ROOT_ARRAYS; i++) {
        appendStringInfoSpaces(&root, (int)array_start(i, root.len) - root.len);
        appendBinaryStringInfo(&root, *arrays[i].pointer, (int)arrays[i].bytes);
        *arrays[i].pointer = NULL;
    }
    memcpy(root.data, &header, HEADER_BYTES);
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
    for (uint32 lane = 0; fits && layout->grid != NULL && lane < EXTENT_LANES; lane++)
        fits = layout->grid->axes[lane] < info->width;
    return fits;
}

static Layout *layout_read(const Segment *segment) {
    Layout *layout = MemoryContextAllocZero(segment->cache->memory, sizeof(Layout));
    RootArray arrays[ROOT_ARRAYS];
    size_t offset = HEADER_BYTES;

    memcpy(layout, segment->cache->root, Min(HEADER_BYTES, segment->info.root_bytes));
    list_arrays(layout, arrays);
    for (int i = 0; i < ROOT_ARRAYS; i++) {
        if (i == REQUIRED_ARRAYS && offset == segment->info.root_bytes)
            break;
        offset = array_start(i, offset);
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
    if (layout->grid != NULL)
        extent_of_spheres(layout->grid, spheres, line->shell, &line->extent);
    box_bins_encode(&layout->boxes, spheres, line->vectors);
    cell_columns_encode(layout->cell_columns, spheres, line->cells);
}

void rbv_read_entries(const Segment *segment, uint32 first, uint32 count, void *entries) {
    segment_copy(segment, &layout_of(segment)->spheres, first, count, entries);
}
