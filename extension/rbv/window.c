/*
 * window.c: cutting parts into windows, and fetching what is live in one.
 */
#include "rbv/window.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "am/vectors.h"

#define TAIL_WINDOW_LINES 2
#define MAX_CANDIDATES 64

bool next_window(const SearchScope *scope, Window *window) {
    const Part *part = window->part != NULL ? window->part : scope->parts;
    uint32 first = window->first_line + window->lines;
    uint32 end;

    if (first * LINE_ROWS >= part->rows) {
        if (++part == scope->parts + scope->part_count)
            return false;
        first = 0;
    }
    *window = (Window){part, scope->work, .first_line = first, .lines = TAIL_WINDOW_LINES};
    if (part->segment == NULL)
        return true;

    window->layout = layout_of(part->segment);
    window->stripe = stripe_of(window->layout, first);
    end = window->stripe.first_line + window->stripe.lines;

    /* The first tier has windows of its own, so that a match there ends a LIMIT early. */
    if (first < window->layout->first_tier_lines)
        end = Min(end, window->layout->first_tier_lines);
    window->lines = end - first;
    return true;
}

void visit_tail(const Window *window, SphereVisitor visitor) {
    const Part *part = window->part;
    uint32 end = Min(part->rows, (window->first_line + window->lines) * LINE_ROWS);

    for (uint32 row = window->first_line * LINE_ROWS; row < end; row++) {
        PackedSpheres spheres = {part->width, part->rows, part->tail->entries};

        CHECK_FOR_INTERRUPTS();
        visitor.visit(visitor.context, row, packed_sphere_at(spheres, row));
        window->work->scanned++;
    }
}

/* Room for the widest sphere, or for many narrow ones. */
typedef float SphereBuffer[sizeof(PackedSphere) / sizeof(float) + MAX_DIMENSIONS / 2];

static void visit_candidates(const Window *window, const uint32 *rows, uint32 count,
                             SphereVisitor visitor) {
    SphereBuffer buffer;
    PackedSpheres spheres = {window->layout->dimensions, count, buffer};

    segment_gather(window->part->segment, &window->layout->spheres, rows, (int)count, buffer);
    for (uint32 i = 0; i < count; i++)
        visitor.visit(visitor.context, rows[i], packed_sphere_at(spheres, i));
    window->work->candidates += count;
}

void visit_survivors(const Window *window, const Survivors *survivors, const BitLine *skipped,
                     SphereVisitor visitor) {
    uint32 most = Min(sizeof(SphereBuffer) / window->layout->spheres.item_bytes, MAX_CANDIDATES);
    uint32 rows[MAX_CANDIDATES];
    uint32 count = 0;

    for (uint32 i = 0; i < survivors->live_count; i++) {
        uint32 line = survivors->live[i];
        uint32 words = 0;

        /* Most words are empty, and a branch on each would often be mispredicted. */
        for (uint32 word = 0; word < LINE_WORDS; word++)
            words |= (uint32)(survivors->rows[line].words[word] != 0) << word;
        for (; words != 0; words &= words - 1) {
            uint32 word = pg_rightmost_one_pos32(words);
            uint64 bits = survivors->rows[line].words[word];

            if (skipped != NULL)
                bits &= ~skipped[line].words[word];
            for (; bits != 0; bits &= bits - 1) {
                rows[count++] = (window->first_line + line) * LINE_ROWS + word * 64 +
                                pg_rightmost_one_pos64(bits);
                if (count == most) {
                    visit_candidates(window, rows, count, visitor);
                    count = 0;
                }
            }
        }
    }
    if (count > 0)
        visit_candidates(window, rows, count, visitor);
}

typedef struct Reading {
    const uint32 *starts;
    const uint8 *live;
    uint32 live_count;
    ColumnVisitor visit;
    void *context;
} Reading;

static void visit_piece(void *context, int run, uint32 first, uint32 count, const void *items) {
    const Reading *reading = context;
    LiveLines live = {reading->live, reading->live_count, first - reading->starts[run]};

    for (; live.count > 0 && live.lines[0] < live.column_start; live.count--)
        live.lines++;
    while (live.count > 0 && live.lines[live.count - 1] >= live.column_start + count)
        live.count--;
    reading->visit(reading->context, run, items, live);
}

void read_columns(const Window *window, const Columns *columns, const uint32 *starts, int count,
                  const uint8 *live, uint32 live_count, ColumnVisitor visit, void *context) {
    ItemRun runs[MAX_COLUMNS_AT_ONCE];

    Assert(count <= MAX_COLUMNS_AT_ONCE && live_count > 0);
    for (int i = 0; i < count; i++)
        runs[i] = (ItemRun){starts[i] + live[0], live[live_count - 1] - live[0] + 1};
    segment_visit(window->part->segment, &columns->array, runs, count, visit_piece,
                  &(Reading){starts, live, live_count, visit, context});
}
