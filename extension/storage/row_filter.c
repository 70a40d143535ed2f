/*
 * row_filter.c: combining a part's terms, by whichever way the costs favour.
 *
 * The tail has no terms. Its rows are tested one by one, which reads no page.
 */
#include "storage/row_filter.h"

#include <math.h>

#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "storage/columns/term_rows.h"
#include "storage/gather.h"

#define DIGIT_BITS 9
#define SORTED_ROW_NS 6.0
#define ENTRY_WORDS_AT_ONCE 2032

struct RowFilter {
    MemoryContext memory;
    const ColumnConditions *conditions;
    const Part *part;
    double testing_ns; /* spent so far */
    double bitmap_ns;  /* 0 until it is needed */

    /* NULL until they are needed. */
    List *terms;
    RowFilter *rest; /* all terms but the one whose entries are read */
    uint64 *bitmap;
    uint32 *list;
    uint32 count;
};

RowFilter *row_filter_create(const ColumnConditions *conditions, const Part *part) {
    RowFilter *filter = palloc(sizeof(RowFilter));

    *filter = (RowFilter){CurrentMemoryContext, conditions, part};
    return filter;
}

static List *terms_of(RowFilter *filter) {
    MemoryContext outer = MemoryContextSwitchTo(filter->memory);

    if (filter->terms == NIL)
        filter->terms = find_terms(filter->conditions, filter->part->segment);
    MemoryContextSwitchTo(outer);
    return filter->terms;
}

static bool tail_row_passes(const RowFilter *filter, uint32 row) {
    CHECK_FOR_INTERRUPTS();
    return values_pass(filter->conditions, tail_values(filter->part->tail, row));
}

static uint32 *new_list(uint64 count) {
    return palloc_extended(count * sizeof(uint32), MCXT_ALLOC_HUGE);
}

static void list_from_tail(RowFilter *filter) {
    uint32 *rows = new_list(filter->part->rows), count = 0;

    for (uint32 row = 0; row < filter->part->rows; row++)
        if (tail_row_passes(filter, row))
            rows[count++] = row;
    filter->list = rows;
    filter->count = count;
}

/* A radix sort that also drops repeats, and returns how many rows are left. */
static uint32 sort_rows(uint32 **rows, uint32 count, uint32 row_limit) {
    uint32 *from = *rows, *to = new_list(count), *swapped, kept = 0;

    for (int shift = 0; shift < 32 && row_limit >> shift > 0; shift += DIGIT_BITS) {
        uint32 starts[(1 << DIGIT_BITS) + 1] = {0}, mask = (1 << DIGIT_BITS) - 1;

        for (uint32 i = 0; i < count; i++)
            starts[(from[i] >> shift & mask) + 1]++;
        for (uint32 digit = 0; digit < mask; digit++)
            starts[digit + 1] += starts[digit];
        for (uint32 i = 0; i < count; i++)
            to[starts[from[i] >> shift & mask]++] = from[i];
        swapped = from;
        from = to;
        to = swapped;
    }
    for (uint32 i = 0; i < count; i++)
        if (kept == 0 || from[i] != from[kept - 1])
            from[kept++] = from[i];
    pfree(to);
    *rows = from;
    return kept;
}

static bool is_one_list(const Term *term) {
    return term->count == 1 && term->ranges->end == term->ranges->first + 1;
}

static double narrowing_ns(const Term *term, uint32 count) {
    return term_bitmap_ns(term) + count * LISTED_ROW_NS;
}

/* Keeps the rows that pass a further term, and returns their number. */
static uint32 narrow_list(const Term *term, uint32 *rows, uint32 count) {
    uint32 kept = 0;

    if (term_test_ns(term, count, true) < narrowing_ns(term, count)) {
        bool *passes = memset(palloc(count), true, count);

        term_test(term, rows, count, passes);
        for (uint32 i = 0; i < count; i++) {
            rows[kept] = rows[i];
            kept += passes[i];
        }
        pfree(passes);
    } else {
        uint64 *bitmap = term_bitmap(term);

        for (uint32 i = 0; i < count; i++) {
            rows[kept] = rows[i];
            kept += bitmap_has(bitmap, rows[i]);
        }
        pfree(bitmap);
    }
    return kept;
}

/* Methods rely on it to stay within their own arrays. */
static bool is_ascending(const uint32 *rows, uint32 count) {
    uint32 falls = 0;

    for (size_t i = 1; i < count; i++)
        falls |= rows[i] <= rows[i - 1];
    return !falls;
}

static void list_from_terms(RowFilter *filter) {
    const Term *first = linitial(filter->terms);
    uint32 *rows = new_list(first->listed), count = 0;
    ListCell *cell;

    for (const OrdinalRange *range = first->ranges; range < first->ranges + first->count; range++) {
        read_lists(&first->stored, range->lists, rows + count);
        count += range->lists.end - range->lists.start;
    }
    if (count > 1 && !is_one_list(first))
        count = sort_rows(&rows, count, filter->part->rows);
    else if (!is_ascending(rows, count))
        report_broken_column(&first->stored);
    for_each_from (cell, filter->terms, 1) {
        if (count > 0)
            count = narrow_list(lfirst(cell), rows, count);
    }
    filter->list = rows;
    filter->count = count;
}

static double bitmap_ns(RowFilter *filter) {
    ListCell *cell;

    foreach (cell, filter->bitmap_ns == 0 ? terms_of(filter) : NIL)
        filter->bitmap_ns += term_bitmap_ns(lfirst(cell));
    return filter->bitmap_ns;
}

/* Whether list_from_terms beats making the bitmap, given what must follow either. */
static bool prefers_list(RowFilter *filter, double after_list_ns, double after_bitmap_ns) {
    const Term *first = linitial(terms_of(filter));
    uint32 count = term_most_rows(first);
    double ns = after_list_ns + count * (is_one_list(first) ? BITMAP_WORD_NS : SORTED_ROW_NS);
    ListCell *cell;

    if (first->is_negated || first->listed > filter->part->rows)
        return false;
    for_each_from (cell, filter->terms, 1) {
        ns += Min(term_test_ns(lfirst(cell), count, true), narrowing_ns(lfirst(cell), count));
    }
    return ns < bitmap_ns(filter) + after_bitmap_ns;
}

static void bitmap_from_terms(RowFilter *filter) {
    uint32 words = bitmap_words(filter->part->rows);
    uint64 *bitmap = term_bitmap(linitial(filter->terms));
    ListCell *cell;

    for_each_from (cell, filter->terms, 1) {
        uint64 *further = term_bitmap(lfirst(cell));

        for (size_t word = 0; word < words; word++)
            bitmap[word] &= further[word];
        pfree(further);
    }
    filter->bitmap = bitmap;
}

static void bitmap_from_list(RowFilter *filter) {
    uint64 *bitmap = new_bitmap(filter->part->rows);

    for (const uint32 *row = filter->list; row < filter->list + filter->count; row++)
        bitmap[*row / 64] |= (uint64)1 << *row % 64;
    filter->bitmap = bitmap;
}

static void list_from_bitmap(RowFilter *filter) {
    uint32 most = row_filter_most_rows(filter), words = bitmap_words(filter->part->rows), count = 0;
    uint32 *rows = new_list(most + 64);

    for (uint32 word = 0; word < words && count <= most; word++)
        for (uint64 bits = filter->bitmap[word]; bits != 0; bits &= bits - 1)
            rows[count++] = word * 64 + pg_rightmost_one_pos64(bits);
    if (count > most)
        report_broken_column(&((Term *)linitial(filter->terms))->stored);
    filter->list = rows;
    filter->count = count;
}

uint32 row_filter_most_rows(RowFilter *filter) {
    if (filter->part->segment != NULL)
        return term_most_rows(linitial(terms_of(filter)));
    row_filter_list(filter, &filter->count);
    return filter->count;
}

const ItemRun *row_filter_sketches(RowFilter *filter, int *column, int *count) {
    ListCell *cell;

    *count = 0;
    foreach (cell, filter->part->segment != NULL ? terms_of(filter) : NIL) {
        const Term *term = lfirst(cell);
        ItemRun *runs;

        if (term->stored.root->sketches.count == 0)
            continue;
        *column = (int)(term->stored.column - filter->conditions->columns->of);
        runs = MemoryContextAlloc(filter->memory, term->count * sizeof(ItemRun));
        for (; *count < term->count; ++*count) {
            Extent lists = term->ranges[*count].lists;

            runs[*count] = (ItemRun){(uint32)lists.start, (uint32)(lists.end - lists.start)};
        }
        return runs;
    }
    return NULL;
}

/* Finding the set bits mispredicts a branch for most words that have any. */
static double extraction_ns(RowFilter *filter) {
    uint32 words = bitmap_words(filter->part->rows), most = row_filter_most_rows(filter);

    return words * BITMAP_WORD_NS + Min(most, words) * SORTED_ROW_NS + most * LISTED_ROW_NS;
}

const uint32 *row_filter_list(RowFilter *filter, uint32 *count) {
    MemoryContext outer = MemoryContextSwitchTo(filter->memory);

    if (filter->list == NULL && filter->part->segment == NULL)
        list_from_tail(filter);
    if (filter->list == NULL && prefers_list(filter, 0, extraction_ns(filter)))
        list_from_terms(filter);
    if (filter->list == NULL) {
        if (filter->bitmap == NULL)
            bitmap_from_terms(filter);
        list_from_bitmap(filter);
    }
    MemoryContextSwitchTo(outer);
    *count = filter->count;
    return filter->list;
}

static double marking_ns(const RowFilter *filter, uint32 count) {
    return bitmap_words(filter->part->rows) * BITMAP_WORD_NS + count * LISTED_ROW_NS;
}

static void make_bitmap(RowFilter *filter) {
    if (filter->part->segment == NULL ||
        (filter->list != NULL && marking_ns(filter, filter->count) < bitmap_ns(filter)) ||
        prefers_list(filter, marking_ns(filter, row_filter_most_rows(filter)), 0)) {
        row_filter_list(filter, &filter->count);
        bitmap_from_list(filter);
    } else {
        bitmap_from_terms(filter);
    }
}

const uint64 *row_filter_bitmap(RowFilter *filter) {
    MemoryContext outer = MemoryContextSwitchTo(filter->memory);

    if (filter->bitmap == NULL)
        make_bitmap(filter);
    MemoryContextSwitchTo(outer);
    return filter->bitmap;
}

static bool is_listed(const RowFilter *filter, uint32 row) {
    uint32 place = rows_before(filter->list, filter->count, row);

    return place < filter->count && filter->list[place] == row;
}

/* Counts the cost of testing so many more rows one by one. */
static bool has_paid_for_bitmap(RowFilter *filter, int count) {
    ListCell *cell;

    if (filter->list != NULL) {
        filter->testing_ns += (double)count * pg_ceil_log2_32(filter->count + 1) * LISTED_ROW_NS;
        return filter->testing_ns > marking_ns(filter, filter->count);
    }
    if (filter->part->segment == NULL)
        return false;
    foreach (cell, terms_of(filter))
        filter->testing_ns += term_test_ns(lfirst(cell), count, false);
    return filter->testing_ns > bitmap_ns(filter);
}

void row_filter_test(RowFilter *filter, const uint32 *rows, int count, bool *passes) {
    ListCell *cell;

    if (filter->bitmap != NULL || has_paid_for_bitmap(filter, count)) {
        const uint64 *bitmap = row_filter_bitmap(filter);

        for (int i = 0; i < count; i++)
            passes[i] = rows[i] < filter->part->rows && bitmap_has(bitmap, rows[i]);
    } else if (filter->list != NULL) {
        for (int i = 0; i < count; i++)
            passes[i] = is_listed(filter, rows[i]);
    } else if (filter->part->segment == NULL) {
        for (int i = 0; i < count; i++)
            passes[i] = tail_row_passes(filter, rows[i]);
    } else {
        memset(passes, true, count);
        foreach (cell, filter->terms)
            term_test(lfirst(cell), rows, count, passes);
    }
}

/* The term with the shortest lists that name each of its rows once, if it has their entries. */
static const Term *term_with_entries(RowFilter *filter) {
    ListCell *cell;

    foreach (cell, filter->part->segment != NULL ? terms_of(filter) : NIL) {
        const Term *term = lfirst(cell);

        if (term->stored.root->entries.count > 0 && !term->is_negated &&
            (!term->stored.column->is_array || term->count <= 1))
            return term;
    }
    return NULL;
}

double row_filter_entries_ns(RowFilter *filter) {
    const Term *term = term_with_entries(filter);
    size_t row_bytes;

    if (term == NULL)
        return INFINITY;
    row_bytes = term->stored.root->entries.item_bytes + sizeof(uint32);
    return term->count * 2 * PIN_NS + (double)(term->listed * row_bytes) * COPIED_BYTE_NS;
}

static RowFilter *without_term(const RowFilter *filter, const Term *term) {
    MemoryContext outer = MemoryContextSwitchTo(filter->memory);
    RowFilter *rest = row_filter_create(filter->conditions, filter->part);

    rest->terms = list_delete_ptr(list_copy(filter->terms), (void *)term);
    MemoryContextSwitchTo(outer);
    return rest;
}

void row_filter_visit_entries(RowFilter *filter, uint32 entry_bytes, ListedEntryVisitor visit,
                              void *context) {
    const Term *term = term_with_entries(filter);
    const StoredColumn *stored = &term->stored;
    uint64 entries[ENTRY_WORDS_AT_ONCE];
    uint32 rows[ENTRY_WORDS_AT_ONCE];

    if (stored->root->entries.item_bytes != entry_bytes)
        report_broken_column(stored);
    if (filter->rest == NULL && list_length(filter->terms) > 1)
        filter->rest = without_term(filter, term);
    for (const OrdinalRange *range = term->ranges; range < term->ranges + term->count; range++)
        for (uint64 at = range->lists.start, count; at < range->lists.end; at += count) {
            count = Min(range->lists.end - at, sizeof(entries) / entry_bytes);
            read_lists(stored, (Extent){at, at + count}, rows);
            segment_copy(stored->segment, &stored->root->entries, at, count, entries);
            visit(context, rows, (uint32)count, entries, filter->rest);
        }
}
