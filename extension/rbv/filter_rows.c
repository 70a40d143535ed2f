/*
 * filter_rows.c: starting from the rows that pass the conditions on filter columns.
 */
#include "rbv/filter.h"

/* A list is faster than a bitmap for one row in this many, or fewer. */
#define SPARSE 64

static uint32 take_listed(const ZoneRange *range, CandidateRows *candidates) {
    uint32 count, first_row = range->first_zone * ZONE_ROWS;
    const uint32 *rows = row_filter_list(range->filter, &count);
    uint32 first = rows_before(rows, count, first_row), at = first;

    for (; at < count && rows[at] - first_row < range->zones * ZONE_ROWS; at++) {
        uint8 zone = (uint8)((rows[at] - first_row) / ZONE_ROWS);

        if (candidates->live_count == 0 || candidates->live[candidates->live_count - 1] != zone) {
            candidates->live[candidates->live_count++] = zone;
            candidates->rows[zone] = (ZoneBits){0};
        }
        *row_word(candidates->rows, rows[at] - first_row) |= (uint64)1 << rows[at] % 64;
    }
    return at - first;
}

static uint32 take_bitmap(const ZoneRange *range, CandidateRows *candidates) {
    const uint64 *bitmap = row_filter_bitmap(range->filter);

    for (uint32 zone = 0; zone < range->zones; zone++) {
        memcpy(&candidates->rows[zone], bitmap + (size_t)(range->first_zone + zone) * ZONE_WORDS,
               sizeof(ZoneBits));
        if (zone_has_rows(&candidates->rows[zone]))
            candidates->live[candidates->live_count++] = (uint8)zone;
    }
    return count_set_rows(candidates->rows, candidates->live, candidates->live_count);
}

uint32 filter_by_columns(const ZoneRange *range, CandidateRows *candidates) {
    candidates->live_count = 0;
    if (row_filter_most_rows(range->filter) <= range->part->rows / SPARSE)
        return take_listed(range, candidates);
    return take_bitmap(range, candidates);
}
