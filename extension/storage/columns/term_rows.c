/*
 * term_rows.c: from ranges of ordinals to rows.
 *
 * A stretch of the lists that names no row twice is the XOR of the prefixes at its two ends. A
 * prefix is the nearest stored one, XOR the rows listed between them, on whichever side that lies.
 */
#include "storage/columns/term_rows.h"

#include <math.h>

#include "core/common/host.h"
#include "storage/gather.h"

#define ROWS_AT_ONCE (PAYLOAD_BYTES / sizeof(uint32))
#define SPARE_WORDS 8

uint64 *new_bitmap(uint32 rows) {
    return host_alloc((bitmap_words(rows) + SPARE_WORDS) * sizeof(uint64));
}

static uint32 rows_in_segment(const StoredColumn *stored) {
    return stored->segment->info.rows;
}

static double pass_ns(const StoredColumn *stored) {
    return bitmap_words(rows_in_segment(stored)) * BITMAP_WORD_NS;
}

static double listed_ns(Extent piece) {
    return (double)(piece.end - piece.start) * LISTED_ROW_NS;
}

/* Flips the bits of the rows in a piece of the lists, or sets them. */
static void mark_listed(const StoredColumn *stored, Extent piece, bool flips, uint64 *bitmap) {
    uint32 rows[ROWS_AT_ONCE];

    for (uint64 at = piece.start, count; at < piece.end; at += count) {
        count = Min(piece.end - at, ROWS_AT_ONCE);
        read_lists(stored, (Extent){at, at + count}, rows);
        if (flips)
            for (uint32 i = 0; i < count; i++)
                bitmap[rows[i] / 64] ^= (uint64)1 << rows[i] % 64;
        else
            for (uint32 i = 0; i < count; i++)
                bitmap[rows[i] / 64] |= (uint64)1 << rows[i] % 64;
    }
}

static void flip_all(uint64 *bitmap, uint32 rows) {
    for (uint32 word = 0; word < rows / 64; word++)
        bitmap[word] = ~bitmap[word];
    bitmap[rows / 64] ^= ((uint64)1 << rows % 64) - 1;
}

static void flip_words(void *bitmap, int run, uint32 first, uint32 count, const void *items) {
    uint64 *restrict words = (uint64 *)bitmap + first;
    const uint64 *restrict stored = items;

    for (size_t i = 0; i < count; i++)
        words[i] ^= stored[i];
}

/* The cheapest way to the prefix at some position. */
typedef struct Prefix {
    const PrefixBitmap *stored; /* or NULL */
    bool is_from_end;           /* of a scalar column, where all bits are set */
    Extent rest;
    double ns;
} Prefix;

static Prefix prefix_at(const StoredColumn *stored, uint64 position) {
    const ColumnRoot *root = stored->root;
    Prefix best = {.rest = {0, position}, .ns = listed_ns((Extent){0, position})};

    for (uint32 i = 0; i < root->bitmap_count + !stored->column->is_array; i++) {
        const PrefixBitmap *bitmap = i < root->bitmap_count ? &root->bitmaps[i] : NULL;
        uint64 from = bitmap != NULL ? bitmap->position : root->lists.count;
        Extent rest = {Min(from, position), Max(from, position)};
        double ns = pass_ns(stored) + listed_ns(rest);

        if (ns < best.ns)
            best = (Prefix){bitmap, bitmap == NULL, rest, ns};
    }
    return best;
}

static void flip_prefix(const StoredColumn *stored, uint64 position, uint64 *bitmap) {
    Prefix prefix = prefix_at(stored, position);

    if (prefix.stored != NULL) {
        SegmentArray array = bitmap_array(stored, prefix.stored);

        segment_visit(stored->segment, &array, &(ItemRun){0, (uint32)array.count}, 1, flip_words,
                      bitmap);
    }
    if (prefix.is_from_end)
        flip_all(bitmap, rows_in_segment(stored));
    mark_listed(stored, prefix.rest, true, bitmap);
}

static double prefixes_ns(const StoredColumn *stored, Extent lists) {
    if (listed_ns(lists) <= pass_ns(stored))
        return INFINITY;
    return prefix_at(stored, lists.start).ns + prefix_at(stored, lists.end).ns;
}

/* In a column of arrays, the bitmap may have some of the rows already. */
static void add_lists(const StoredColumn *stored, Extent lists, bool may_repeat, uint64 *bitmap) {
    uint32 rows = rows_in_segment(stored);
    uint64 *own;

    if (listed_ns(lists) <= prefixes_ns(stored, lists)) {
        mark_listed(stored, lists, false, bitmap);
        return;
    }
    own = may_repeat ? new_bitmap(rows) : bitmap;
    flip_prefix(stored, lists.start, own);
    flip_prefix(stored, lists.end, own);
    if (own == bitmap)
        return;
    for (uint32 word = 0; word < bitmap_words(rows); word++)
        bitmap[word] |= own[word];
    pfree(own);
}

uint64 *term_bitmap(const Term *term) {
    const StoredColumn *stored = &term->stored;
    uint32 rows = rows_in_segment(stored);
    uint64 *bitmap = new_bitmap(rows);

    for (int i = 0; i < term->count; i++)
        add_lists(stored, term->ranges[i].lists, stored->column->is_array && i > 0, bitmap);
    if (term->is_negated)
        flip_all(bitmap, rows);

    /* A damaged page must not give a method rows past the end. */
    bitmap[rows / 64] &= ((uint64)1 << rows % 64) - 1;
    return bitmap;
}

double term_bitmap_ns(const Term *term) {
    double ns = pass_ns(&term->stored);

    for (const OrdinalRange *range = term->ranges; range < term->ranges + term->count; range++)
        ns += fmin(listed_ns(range->lists), prefixes_ns(&term->stored, range->lists));
    return ns;
}

static bool has_ordinal(const Term *term, uint64 ordinal) {
    const OrdinalRange *range = term->ranges;

    for (int left = term->count; left > 1; left -= left / 2)
        range += range[left / 2].first <= ordinal ? left / 2 : 0;
    return term->count > 0 && ordinal - range->first < range->end - range->first;
}

static void test_ordinals(const Term *term, const uint32 *rows, uint32 count, bool *passes) {
    const SegmentArray *ordinals = &term->stored.root->ordinals;
    uint64 numbers[ROWS_AT_ONCE];

    for (uint32 done = 0, batch; done < count; done += batch) {
        batch = Min(count - done, ROWS_AT_ONCE);
        segment_gather_nearby(term->stored.segment, ordinals, rows + done, batch, numbers);
        for (uint32 i = 0; i < batch; i++)
            passes[done + i] &= has_ordinal(term, number_at(numbers, ordinals->item_bytes, i));
    }
}

static bool is_in_list(const StoredColumn *stored, Extent list, uint32 row) {
    while (list.start < list.end) {
        uint64 middle = list.start + (list.end - list.start) / 2;
        uint32 listed;

        read_lists(stored, (Extent){middle, middle + 1}, &listed);
        if (listed == row)
            return true;
        if (listed < row)
            list.start = middle + 1;
        else
            list.end = middle;
    }
    return false;
}

static bool is_in_any_list(const Term *term, uint32 row) {
    for (int i = 0; i < term->count; i++)
        if (is_in_list(&term->stored, term->ranges[i].lists, row))
            return true;
    return false;
}

void term_test(const Term *term, const uint32 *rows, uint32 count, bool *passes) {
    if (!term->stored.column->is_array)
        test_ordinals(term, rows, count, passes);
    else
        for (uint32 i = 0; i < count; i++)
            passes[i] = passes[i] && is_in_any_list(term, rows[i]) != term->is_negated;
}

double term_test_ns(const Term *term, uint32 count, bool ascending) {
    double pages_for_each_row = 1;

    if (term->stored.column->is_array)
        pages_for_each_row = term->count * log2(2 + (double)term->listed / Max(term->count, 1));
    else if (ascending)
        return gather_ns(&term->stored.root->ordinals, count);
    return count * pages_for_each_row * PIN_NS;
}
