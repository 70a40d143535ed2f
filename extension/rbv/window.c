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

    if (first * LINE_ROWS >= part->rows) {
        if (++part == scope->parts + scope->part_count)
            return false;
        first = 0;
    }
    *window = (Window){part, scope->work, .first_line = first, .lines = TAIL_WINDOW_LINES,
                       .reads_all = window->reads_all};
    if (part->segment == NULL)
        return true;

    window->layout = layout_of(part->segment);
    window->stripe = stripe_of(window->layout, first);
    window->lines =
        window->reads_all ? window->stripe.lines : window_end(window->layout, first) - first;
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

static void expect_lines(const Segment *segment, const SegmentArray *array, uint32 start,
                         const uint8 *live, uint32 live_count) {
    const uint32 per_page = PAYLOAD_BYTES / LINE_BYTES;

    for (uint32 i = 0; i < live_count;) {
        uint32 first = live[i], end = first + per_page - (start + first) % per_page;
        const char *items = segment_likely_item(segment, array, start + first);

        if (items == NULL)
            return;
        for (; i < live_count && live[i] < end; i++)
            __builtin_prefetch(items + (size_t)(live[i] - first) * LINE_BYTES);
    }
}

void expect_round(const Window *window, const Columns *columns, const Round *round,
                  const uint8 *live, uint32 live_count) {
    const Segment *segment = window->part->segment;
    uint32 firsts[COLUMNS_ABREAST];

    for (int column = 0; column < round->count; column++)
        firsts[column] = round->starts[column] + live[0];
    segment_expect(segment, &columns->array, firsts, round->count);
    for (int column = 0; column < round->count; column++)
        expect_lines(segment, &columns->array, round->starts[column], live, live_count);
}

typedef struct Reading {
    const Round *round;
    const uint8 *live;
    const uint8 *end;
    uint32 first_line;
    bool has_rows[MAX_STRIPE_LINES];
} Reading;

static void apply_to_stretch(void *context, uint32 offset, uint32 count, const void *const *items) {
    Reading *reading = context;
    const Round *round = reading->round;
    Stretch stretch = {.first_line = reading->first_line + offset, .lines = reading->live};

    if (reading->end[-1] < stretch.first_line + count)
        reading->live = reading->end;
    else
        while (*reading->live < stretch.first_line + count)
            reading->live++;
    stretch.count = (uint32)(reading->live - stretch.lines);
    for (int column = 0; column < COLUMNS_ABREAST; column++)
        stretch.columns[column] = items[Min(column, round->count - 1)];
    round->apply(round->context, &stretch, reading->has_rows);
}

uint32 sieve_round(const Window *window, const Columns *columns, const Round *round, uint8 *live,
                   uint32 live_count) {
    Reading reading = {round, live, live + live_count, live[0]};
    uint32 firsts[COLUMNS_ABREAST];

    Assert(round->count > 0 && live_count > 0);
    for (int column = 0; column < round->count; column++)
        firsts[column] = round->starts[column] + live[0];
    segment_visit_abreast(window->part->segment, &columns->array, firsts, round->count,
                          live[live_count - 1] - live[0] + 1, apply_to_stretch, &reading);
    return drop_empty(reading.has_rows, live, live_count);
}
