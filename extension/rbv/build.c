/*
 * build.c: writing a segment one line at a time.
 *
 * However many rows there are, memory holds one stretch of the sorted rows, one window of them
 * being grouped into lines, and one stripe of the columns.
 */
#include "rbv/layout.h"

#include "rbv/line_source.h"
#include "rbv/order.h"
#include "rbv/training.h"

/* Gathers a stripe line by line, to write it column by column. */
typedef struct ColumnWriter {
    const Columns *columns;
    ArrayWriter *array;
    char *stripe;
} ColumnWriter;

static ColumnWriter begin_columns(const Layout *layout, Columns *columns, SegmentWriter *segment) {
    uint64 items = (uint64)columns->count * columns->items_per_line * line_count(layout);

    return (ColumnWriter){columns, array_begin(segment, LINE_BYTES, items, &columns->array),
                          palloc(bytes_per_line(columns) * stripe_of(layout, 0).lines)};
}

static void add_to_columns(ColumnWriter *writer, Stripe stripe, uint32 line, const void *encoded) {
    const Columns *columns = writer->columns;
    size_t bytes = (size_t)columns->items_per_line * LINE_BYTES;

    line -= stripe.first_line;
    for (size_t column = 0; column < columns->count; column++)
        memcpy(writer->stripe + (column * stripe.lines + line) * bytes,
               (const char *)encoded + column * bytes, bytes);
    if (line + 1 == stripe.lines)
        array_add(writer->array, writer->stripe,
                  bytes_per_line(columns) / LINE_BYTES * stripe.lines);
}

typedef struct LineWriter {
    Layout *layout;
    EncodedLine encoded;
    ArrayWriter *spheres;
    ColumnWriter vectors;
    ColumnWriter cells;
} LineWriter;

static LineWriter begin_lines(Layout *layout, SegmentWriter *segment) {
    LineWriter writer = {.layout = layout, .encoded = encoded_line_create(layout)};

    layout->shells = palloc(line_count(layout) * sizeof(Shell));
    layout->extents = palloc(line_count(layout) * sizeof(Extent));
    writer.spheres = array_begin(segment, packed_sphere_bytes(layout->dimensions), layout->rows,
                                 &layout->spheres);
    writer.vectors = begin_columns(layout, &layout->vectors, segment);
    writer.cells = begin_columns(layout, &layout->cells, segment);
    return writer;
}

static void write_line(LineWriter *writer, uint32 line, PackedSpheres spheres) {
    Stripe stripe = stripe_of(writer->layout, line);

    encode_line(writer->layout, spheres, &writer->encoded);
    writer->layout->shells[line] = writer->encoded.shell;
    writer->layout->extents[line] = writer->encoded.extent;
    for (uint32 i = 0; i < spheres.count; i++)
        writer->layout->largest_error =
            Max(writer->layout->largest_error,
                packing_error(packed_sphere_at(spheres, i), spheres.dimensions));
    array_add(writer->spheres, spheres.bytes, spheres.count);
    add_to_columns(&writer->vectors, stripe, line, writer->encoded.vectors);
    add_to_columns(&writer->cells, stripe, line, writer->encoded.cells);
}

static void end_lines(LineWriter *writer) {
    array_end(writer->spheres);
    array_end(writer->vectors.array);
    array_end(writer->cells.array);
}

static void write_rows(const SegmentBuild *build, Layout *layout, LineSource *source) {
    char *spheres = palloc((size_t)packed_sphere_bytes(build->width) * rows_in_line(layout, 0));
    ItemPointerData tids[LINE_ROWS];
    LineWriter writer = begin_lines(layout, build->writer);

    for (uint32 line = 0; line < line_count(layout); line++) {
        uint32 rows = rows_in_line(layout, line);

        build_progress(build, PHASE_WRITING, line * LINE_ROWS, layout->rows);
        read_line(source, line, spheres, tids);
        segment_add_tids(build->writer, tids, rows);
        write_line(&writer, line, (PackedSpheres){build->width, rows, spheres});
    }
    end_lines(&writer);
}

void rbv_build(const SegmentBuild *build) {
    Layout layout = {.dimensions = build->width, .rows = spool_count(build->entries)};
    size_t for_sorting = build->memory_bytes / 4, for_columns = build->memory_bytes / 2;
    size_t line_bytes, for_grouping;
    uint32 first_tier_rows;
    Training training;
    Shuffle *ordered;

    build_progress(build, PHASE_TRAINING, 0, layout.rows);
    training = train_layout(build, &layout);

    line_bytes = bytes_per_line(&layout.vectors) + bytes_per_line(&layout.cells);
    layout.stripe_lines = Max(Min(for_columns / line_bytes, MAX_STRIPE_LINES), 1);
    for_columns = Min(for_columns, line_bytes * layout.stripe_lines);
    for_grouping = build->memory_bytes - for_sorting - for_columns;

    ordered = order_rows(build, &training.order, for_sorting, &first_tier_rows);
    layout.first_tier_lines = DIVIDE_UP(first_tier_rows, LINE_ROWS);
    write_rows(build, &layout, line_source_create(&layout, ordered, training.points, for_grouping));
    shuffle_destroy(ordered);
    layout_write(&layout, build->writer);
}
