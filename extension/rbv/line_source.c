/*
 * line_source.c: holds a window's rows, or as many as fit in memory, and groups them into lines.
 *
 * No row leaves its window, so a search still meets the start of the table first.
 */
#include "rbv/line_source.h"

#include "utils/memutils.h"

#include "rbv/order.h"

#define MOST_RADIUS_RATIO 2

struct LineSource {
    const Layout *layout;
    Extents points;
    uint32 most_lines;
    float *scratch;

    Shuffle *ordered;
    const char *unread;
    uint32 unread_count;

    /* The rows held. */
    uint32 first_line;
    uint32 end_line;
    char *spheres;
    ItemPointerData *tids;
    Extent *extents;
    uint32 *order;
};

LineSource *line_source_create(const Layout *layout, Shuffle *ordered, Extents points,
                               size_t memory_bytes) {
    LineSource *source = palloc(sizeof(LineSource));
    size_t row_bytes = ordered_record_bytes(layout->dimensions) + sizeof(Extent) + sizeof(uint32) +
                       GROUPING_ROW_BYTES;
    size_t fitting = Min(memory_bytes, MaxAllocSize) / row_bytes / LINE_ROWS;
    uint32 lines = (uint32)Max(Min(fitting, layout->stripe_lines), 1);
    size_t rows = Min(lines * LINE_ROWS, layout->rows);

    *source = (LineSource){
        .layout = layout,
        .points = points,
        .most_lines = lines,
        .scratch = palloc(layout->dimensions * sizeof(float)),
        .ordered = ordered,
        .spheres = palloc(rows * packed_sphere_bytes(layout->dimensions)),
        .tids = palloc(rows * sizeof(ItemPointerData)),
        .extents = palloc(rows * sizeof(Extent)),
        .order = palloc(rows * sizeof(uint32)),
    };
    return source;
}

static void hold_row(LineSource *source, uint32 row) {
    const Layout *layout = source->layout;
    size_t bytes = packed_sphere_bytes(layout->dimensions);
    PackedSpheres sphere = {layout->dimensions, 1, source->spheres + row * bytes};

    if (source->unread_count == 0)
        source->unread_count = shuffle_next(source->ordered, &source->unread);
    memcpy(source->spheres + row * bytes, source->unread, bytes);
    memcpy(&source->tids[row], source->unread + bytes, sizeof(ItemPointerData));
    source->unread += ordered_record_bytes(layout->dimensions);
    source->unread_count--;
    extent_of_spheres(layout->grid, sphere, shell_around(layout->pivot, sphere, source->scratch),
                      &source->extents[row]);
}

/* Plain spheres rely on the cell bounds, which give each row the largest radius of its line. */
static bool may_mix(const LineSource *source, uint32 rows) {
    PackedSpheres held = {source->layout->dimensions, rows, source->spheres};
    const PackedSphere *first = packed_sphere_at(held, 0), *last = packed_sphere_at(held, rows - 1);

    return last->reach < last->radius ||
           Max(first->radius, last->radius) <= Min(first->radius, last->radius) * MOST_RADIUS_RATIO;
}

static void hold_lines(LineSource *source, uint32 first) {
    uint32 limit = Min(window_end(source->layout, first), first + source->most_lines);
    uint32 end = first, rows = 0;

    do {
        for (uint32 left = rows_in_line(source->layout, end++); left > 0; left--)
            hold_row(source, rows++);
    } while (end < limit && may_mix(source, rows));
    group_into_lines((Extents){source->extents, rows}, source->points, source->order);
    source->first_line = first;
    source->end_line = end;
}

void read_line(LineSource *source, uint32 line, void *spheres, ItemPointerData *tids) {
    size_t bytes = packed_sphere_bytes(source->layout->dimensions);

    if (line == source->end_line)
        hold_lines(source, line);
    for (uint32 i = 0; i < rows_in_line(source->layout, line); i++) {
        uint32 row = source->order[(line - source->first_line) * LINE_ROWS + i];

        memcpy((char *)spheres + i * bytes, source->spheres + row * bytes, bytes);
        tids[i] = source->tids[row];
    }
}
