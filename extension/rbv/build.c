/*
 * build.c: training on a sample, then writing a segment one line at a time.
 *
 * Memory holds one stretch of the sorted rows and one stripe of the columns, however many rows
 * there are.
 */
#include "rbv/layout.h"

#include "access/htup_details.h"
#include "miscadmin.h"

#include "rbv/hypersphere.h"
#include "rbv/line_source.h"
#include "rbv/order.h"
#include "storage/rewrite.h"

#define SAMPLE_SEED 1
#define FEWEST_SAMPLED 128
#define MOST_SAMPLED 4096
#define MOST_PAIRED 256
#define MOST_VECTORS 2048

StaticAssertDecl((uint64)MAX_SEGMENT_ROWS / LINE_ROWS * MOST_VECTORS <= PG_UINT32_MAX,
                 "the items of a segment's columns are numbered in 32 bits");

static PackedSpheres draw_sample(const SegmentBuild *build) {
    uint32 rows = spool_count(build->entries);
    size_t sphere_bytes = packed_sphere_bytes(build->width);
    size_t wanted = Min(Max(rows / 8, FEWEST_SAMPLED), MOST_SAMPLED);
    uint32 count = (uint32)Min(Min(wanted, rows), Max(build->memory_bytes / 2 / sphere_bytes, 1));
    void *spheres = palloc(count * sphere_bytes);

    spool_sample(build->entries, count, SAMPLE_SEED, spheres);
    return (PackedSpheres){build->width, count, spheres};
}

/* The bit vectors get the room by which the rest of a row's index data is below its heap tuple. */
static uint32 most_vectors(uint32 dimensions) {
    size_t in_heap =
        sizeof(ItemIdData) + MAXALIGN(SizeofHeapTupleHeader) + HYPERSPHERE_BYTES(dimensions);
    size_t in_index =
        ordered_record_bytes(dimensions) + DIVIDE_UP(cell_column_count(dimensions), 2);
    size_t page_overhead = in_heap / 64;

    return (uint32)Min((in_heap - in_index - page_overhead) * BITS_PER_BYTE, MOST_VECTORS);
}

static double match_share(PackedSpheres sample) {
    uint32 count = Min(sample.count, MOST_PAIRED);
    uint32 stride = sample.count / Max(count, 1);
    float *point = palloc(sample.dimensions * sizeof(float));
    double matches = 0;

    for (uint32 i = 0; i < count; i++) {
        unpack_center(packed_sphere_at(sample, i * stride), sample.dimensions, point);
        for (uint32 j = 0; j < count; j++)
            matches += i != j && judge_point(packed_sphere_at(sample, j * stride), point,
                                             sample.dimensions) != POINT_OUTSIDE;
        CHECK_FOR_INTERRUPTS();
    }
    return matches / Max(count * (count - 1), 1);
}

/* The centers stand for the points that will be searched for. */
static Extents extents_of_centers(const Layout *layout, PackedSpheres sample) {
    Extent *extents = palloc(sample.count * sizeof(Extent));
    float *center = palloc(sample.dimensions * sizeof(float));

    for (uint32 i = 0; i < sample.count; i++) {
        float distance = (float)packed_distance(packed_sphere_at(sample, i), layout->pivot,
                                                sample.dimensions, center);

        extent_of_ball(layout->grid, center, (Shell){distance, distance}, &extents[i]);
    }
    return (Extents){extents, sample.count};
}

static ShellOrder train(const SegmentBuild *build, Layout *layout, Extents *points) {
    PackedSpheres sample = draw_sample(build);
    ShellOrder order = shell_order_train(sample);

    layout->pivot = order.pivot;
    layout->boxes = box_bins_train(sample, layout->rows, most_vectors(build->width));
    layout->vectors = (Columns){.count = box_vector_count(&layout->boxes), .items_per_line = 1};
    layout->cell_columns = cell_columns_train(sample);
    layout->cells =
        (Columns){.count = cell_column_count(build->width), .items_per_line = CELL_LINES_PER_LINE};
    layout->grid = extent_grid_train(sample, layout->cell_columns, layout->pivot);
    *points = extents_of_centers(layout, sample);
    layout->match_share = match_share(sample);
    pfree((void *)sample.bytes);
    return order;
}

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
    ShellOrder order;
    Extents points;
    size_t line_bytes, room;
    uint32 first_tier_rows;
    Shuffle *ordered;

    build_progress(build, PHASE_TRAINING, 0, layout.rows);
    order = train(build, &layout, &points);

    line_bytes = bytes_per_line(&layout.vectors) + bytes_per_line(&layout.cells);
    layout.stripe_lines = Max(Min(build->memory_bytes / 2 / line_bytes, MAX_STRIPE_LINES), 1);

    ordered = order_rows(build, &order, build->memory_bytes / 4, &first_tier_rows);
    layout.first_tier_lines = DIVIDE_UP(first_tier_rows, LINE_ROWS);
    room = build->memory_bytes * 3 / 4 -
           Min(line_bytes * layout.stripe_lines, build->memory_bytes / 2);
    write_rows(build, &layout, line_source_create(&layout, ordered, points, room));
    shuffle_destroy(ordered);
    layout_write(&layout, build->writer);
}
