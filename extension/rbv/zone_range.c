/*
 * zone_range.c: stepping through the ranges of a scan, and reading only what is live in one.
 */
#include "rbv/zone_range.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "am/vectors.h"

#define TAIL_RANGE_ZONES 2
#define MAX_CANDIDATES 64

bool next_zone_range(const SearchScope *scope, ZoneRange *range) {
    const Part *part = range->part != NULL ? range->part : scope->parts;
    uint32 first = range->first_zone + range->zones;

    if (first * ZONE_ROWS >= part->rows) {
        if (++part == scope->parts + scope->part_count)
            return false;
        first = 0;
    }
    *range = (ZoneRange){part,
                         scope->work,
                         .first_zone = first,
                         .zones = TAIL_RANGE_ZONES,
                         .reads_all = range->reads_all,
                         .filters = range->filters};
    range->filter = range->filters != NULL ? range->filters[part - scope->parts] : NULL;
    if (part->segment == NULL)
        return true;

    range->layout = layout_of(part->segment);
    range->stripe = stripe_of(range->layout, first);
    range->zones =
        range->reads_all ? range->stripe.zones : zone_range_end(range->layout, first) - first;
    return true;
}

void visit_tail(const ZoneRange *range, SphereVisitor visitor) {
    const Part *part = range->part;
    const uint64 *passing = range->filter != NULL ? row_filter_bitmap(range->filter) : NULL;
    uint32 end = Min(part->rows, (range->first_zone + range->zones) * ZONE_ROWS);

    for (uint32 row = range->first_zone * ZONE_ROWS; row < end; row++) {
        PackedSpheres spheres = {part->width, part->rows, part->tail->entries};

        CHECK_FOR_INTERRUPTS();
        if (passing != NULL && !bitmap_has(passing, row))
            continue;
        visitor.visit(visitor.context, row, packed_sphere_at(spheres, row));
        range->work->scanned++;
    }
}

/* Room for the widest sphere, or for many narrow ones. */
typedef float SphereBuffer[sizeof(PackedSphere) / sizeof(float) + MAX_DIMENSIONS / 2];

static void fetch_and_visit(const ZoneRange *range, const uint32 *rows, uint32 count,
                            SphereVisitor visitor) {
    SphereBuffer buffer;
    PackedSpheres spheres = {range->layout->dimensions, count, buffer};

    segment_gather(range->part->segment, &range->layout->spheres, rows, (int)count, buffer);
    for (uint32 i = 0; i < count; i++)
        visitor.visit(visitor.context, rows[i], packed_sphere_at(spheres, i));
    range->work->candidates += count;
}

void visit_candidates(const ZoneRange *range, const CandidateRows *candidates,
                      const ZoneBits *skipped, SphereVisitor visitor) {
    uint32 most = Min(sizeof(SphereBuffer) / range->layout->spheres.item_bytes, MAX_CANDIDATES);
    uint32 rows[MAX_CANDIDATES];
    uint32 count = 0;

    for (uint32 i = 0; i < candidates->live_count; i++) {
        uint32 zone = candidates->live[i];
        uint32 words = 0;

        /* Most words are empty, and a branch on each would often be mispredicted. */
        for (uint32 word = 0; word < ZONE_WORDS; word++)
            words |= (uint32)(candidates->rows[zone].words[word] != 0) << word;
        for (; words != 0; words &= words - 1) {
            uint32 word = pg_rightmost_one_pos32(words);
            uint64 bits = candidates->rows[zone].words[word];

            if (skipped != NULL)
                bits &= ~skipped[zone].words[word];
            for (; bits != 0; bits &= bits - 1) {
                rows[count++] = (range->first_zone + zone) * ZONE_ROWS + word * 64 +
                                pg_rightmost_one_pos64(bits);
                if (count == most) {
                    fetch_and_visit(range, rows, count, visitor);
                    count = 0;
                }
            }
        }
    }
    if (count > 0)
        fetch_and_visit(range, rows, count, visitor);
}

static void prefetch_live_items(const Segment *segment, const SegmentArray *array, uint32 start,
                                const uint8 *live, uint32 live_count) {
    const uint32 per_page = PAYLOAD_BYTES / COLUMN_ITEM_BYTES;

    for (uint32 i = 0; i < live_count;) {
        uint32 first = live[i], end = first + per_page - (start + first) % per_page;
        const char *items = segment_likely_item(segment, array, start + first);

        if (items == NULL)
            return;
        for (; i < live_count && live[i] < end; i++)
            __builtin_prefetch(items + (size_t)(live[i] - first) * COLUMN_ITEM_BYTES);
    }
}

void prefetch_round(const ZoneRange *range, const Columns *columns, const ColumnRound *round,
                    const uint8 *live, uint32 live_count) {
    const Segment *segment = range->part->segment;
    uint32 firsts[COLUMNS_PER_ROUND];

    for (int column = 0; column < round->count; column++)
        firsts[column] = round->starts[column] + live[0];
    segment_prefetch_headers(segment, &columns->array, firsts, round->count);
    for (int column = 0; column < round->count; column++)
        prefetch_live_items(segment, &columns->array, round->starts[column], live, live_count);
}

typedef struct RoundCursor {
    const ColumnRound *round;
    const uint8 *live;
    const uint8 *end;
    uint32 first_item;
    bool has_rows[MAX_STRIPE_ZONES];
} RoundCursor;

static void apply_to_pinned(void *context, uint32 offset, uint32 count, const void *const *items) {
    RoundCursor *cursor = context;
    const ColumnRound *round = cursor->round;
    PinnedColumns pinned = {.first_item = cursor->first_item + offset, .live = cursor->live};

    if (cursor->end[-1] < pinned.first_item + count)
        cursor->live = cursor->end;
    else
        while (*cursor->live < pinned.first_item + count)
            cursor->live++;
    pinned.count = (uint32)(cursor->live - pinned.live);
    for (int column = 0; column < COLUMNS_PER_ROUND; column++)
        pinned.columns[column] = items[Min(column, round->count - 1)];
    round->apply(round->context, &pinned, cursor->has_rows);
}

uint32 apply_round(const ZoneRange *range, const Columns *columns, const ColumnRound *round,
                   uint8 *live, uint32 live_count) {
    RoundCursor cursor = {round, live, live + live_count, live[0]};
    uint32 firsts[COLUMNS_PER_ROUND];

    Assert(round->count > 0 && live_count > 0);
    for (int column = 0; column < round->count; column++)
        firsts[column] = round->starts[column] + live[0];
    segment_visit_lockstep(range->part->segment, &columns->array, firsts, round->count,
                           live[live_count - 1] - live[0] + 1, apply_to_pinned, &cursor);
    return drop_empty(cursor.has_rows, live, live_count);
}
