/*
 * layout.h: one filter column of a sealed segment, as drawn in the README. ColumnRoot is on disk.
 */
#ifndef PGSIEVE_STORAGE_COLUMNS_LAYOUT_H
#define PGSIEVE_STORAGE_COLUMNS_LAYOUT_H

#include "storage/columns/values.h"
#include "storage/segment.h"

#define MAX_PREFIX_BITMAPS 128

/* A bit for each row, set if the lists name that row an odd number of times before `position`. */
typedef struct PrefixBitmap {
    uint64 position;
    uint64 first_page;
} PrefixBitmap;

/* An array of numbers has items of 1, 2, 4 or 8 bytes, the least that hold its largest. */
typedef struct ColumnRoot {
    uint32 value_count; /* also the ordinal of NULL */
    uint32 bitmap_count;
    SegmentArray values;       /* ascending; single bytes if the type's length varies */
    SegmentArray value_starts; /* numbers: for such a type, each value's start, then the end */
    SegmentArray lists;        /* the rows of each ordinal in turn, ascending within it */
    SegmentArray entries;      /* of the rows in the lists, if the format asks for them */
    SegmentArray list_starts;  /* numbers: each ordinal's position in the lists, then the end */
    SegmentArray ordinals;     /* numbers: by row; none for a column of arrays */
    SegmentArray sketches;     /* the method's, in the order of the lists; often none */
    PrefixBitmap bitmaps[MAX_PREFIX_BITMAPS]; /* by position */
} ColumnRoot;

typedef struct StoredColumn {
    const Segment *segment;
    const FilterColumn *column;
    const ColumnRoot *root;
} StoredColumn;

StoredColumn stored_column(const Segment *segment, const FilterColumns *columns, int column);

/* A column's sketches, of which it may have none, and the row of each. */
const SegmentArray *sketch_array(const Segment *segment, int column);
const SegmentArray *sketched_rows(const Segment *segment, int column);

static inline uint32 bitmap_words(uint32 rows) {
    return (rows + 63) / 64;
}

static inline SegmentArray bitmap_array(const StoredColumn *stored, const PrefixBitmap *bitmap) {
    return (SegmentArray){(uint32)bitmap->first_page, sizeof(uint64),
                          bitmap_words(stored->segment->info.rows)};
}

static inline uint32 number_bytes(uint64 largest) {
    if (largest <= PG_UINT16_MAX)
        return largest <= PG_UINT8_MAX ? 1 : 2;
    return largest <= PG_UINT32_MAX ? 4 : 8;
}

static inline uint64 number_at(const void *numbers, uint32 item_bytes, size_t place) {
    switch (item_bytes) {
    case 1:
        return ((const uint8 *)numbers)[place];
    case 2:
        return ((const uint16 *)numbers)[place];
    case 4:
        return ((const uint32 *)numbers)[place];
    default:
        return ((const uint64 *)numbers)[place];
    }
}

/* Consecutive places in an array. */
typedef struct Extent {
    uint64 start;
    uint64 end;
} Extent;

/* Where the lists of the ordinals from `first` to before `end` lie. */
Extent lists_of(const StoredColumn *stored, uint32 first, uint32 end);

/* Copies a piece of the lists. */
void read_lists(const StoredColumn *stored, Extent piece, uint32 *rows);

/* The image of a value of the dictionary, in `buffer`. */
Bytes read_value(const StoredColumn *stored, uint32 ordinal, StringInfo buffer);

/* The size of a value, on average over a sample of the lists. */
double mean_listed_value_bytes(const StoredColumn *stored);

pg_attribute_cold __attribute__((noreturn)) void report_broken_column(const StoredColumn *stored);

#endif
