/*
 * verify.c: encodes every line of a segment again and compares it with what is stored.
 */
#include "rbv/layout.h"

static void require_same(const Segment *segment, const void *stored, const void *expected,
                         size_t bytes, const char *what) {
    if (memcmp(stored, expected, bytes) != 0)
        report_damage(segment->index, psprintf("A segment's %s do not match its spheres.", what));
}

static void verify_columns(const Segment *segment, const Columns *columns, uint32 line,
                           const void *expected, const char *what) {
    Stripe stripe = stripe_of(layout_of(segment), line);
    uint32 count = columns->count * columns->items_per_line;
    uint32 *items = palloc(count * sizeof(uint32));
    void *stored = palloc(bytes_per_line(columns));

    for (uint32 i = 0; i < count; i++)
        items[i] = column_item(columns, stripe, i / columns->items_per_line, line) +
                   i % columns->items_per_line;
    segment_gather(segment, &columns->array, items, (int)count, stored);
    require_same(segment, stored, expected, bytes_per_line(columns), what);
    pfree(items);
    pfree(stored);
}

void rbv_verify(const Segment *segment) {
    const Layout *layout = layout_of(segment);
    EncodedLine expected = encoded_line_create(layout);
    void *spheres = palloc(packed_sphere_bytes(layout->dimensions) * rows_in_line(layout, 0));

    for (uint32 line = 0; line < line_count(layout); line++) {
        uint32 rows = rows_in_line(layout, line);

        rbv_read_entries(segment, line * LINE_ROWS, rows, spheres);
        encode_line(layout, (PackedSpheres){layout->dimensions, rows, spheres}, &expected);
        require_same(segment, &layout->shells[line], &expected.shell, sizeof(Shell), "shells");
        if (layout->extents != NULL)
            require_same(segment, &layout->extents[line], &expected.extent, sizeof(Extent),
                         "extents");
        verify_columns(segment, &layout->vectors, line, expected.vectors, "bit vectors");
        verify_columns(segment, &layout->cells, line, expected.cells, "cell numbers");
    }
    pfree(spheres);
}
