/*
 * choose.c: few rows are all rescored. More are ranked by their sketches if those lie together, and
 * otherwise by the tree. Every row chosen passes the filter columns: see am/early_filter.h.
 */
#include "scann/choose.h"

#include "port/pg_bitutils.h"

/* Rescoring a row takes as long as scanning so many sketches. */
#define SKETCHES_PER_LISTED_ROW 16

/* A scan of sketches goes on to rescore about so many rows. */
#define RESCORED_AFTER_SKETCHES 600

static RowChoice choose_listed(const Part *part, const TidList *listed, RowFilter *filter) {
    const Segment *segment = part->segment;
    RowList list = segment ? listed_segment_rows(segment, contents_of(segment).tid_map, listed)
                           : listed_tail_rows(part, listed);
    uint64 *bitmap;

    if (filter != NULL) {
        bool *passes = palloc(list.count * sizeof(bool));
        uint32 tested = list.count;

        row_filter_test(filter, list.rows, (int)tested, passes);
        for (uint32 i = list.count = 0; i < tested; i++)
            if (passes[i])
                list.rows[list.count++] = list.rows[i];
    }

    /* In no order, they share fewer pages and leaves. */
    if (list.count <= most_listed_rows(part->rows) / 4)
        return (RowChoice){list.count, list.rows};
    bitmap = palloc0(bitmap_words(part->rows) * sizeof(uint64));
    for (uint32 i = 0; i < list.count; i++)
        bitmap[list.rows[i] / 64] |= UINT64CONST(1) << list.rows[i] % 64;
    if (list.count > most_listed_rows(part->rows))
        return (RowChoice){list.count, .bitmap = bitmap};
    for (uint32 i = 0, row = 0; i < list.count; i++, row++)
        list.rows[i] = row = next_chosen(bitmap, row, part->rows);
    return (RowChoice){list.count, list.rows};
}

/* Sets the runs, unless the tree is faster. Returns how many listed rows would cost as much. */
static double plan_sketches(const Part *part, RowFilter *filter, RowChoice *choice) {
    int count, column;
    const ItemRun *runs = row_filter_sketches(filter, &column, &count);
    double cost = RESCORED_AFTER_SKETCHES;

    for (int i = 0; i < count; i++)
        cost += (double)(runs[i].count + BLOCK_ROWS) / SKETCHES_PER_LISTED_ROW;
    if (count == 0 || cost > most_listed_rows(part->rows))
        return most_listed_rows(part->rows);
    choice->sketch_array = ARRAY_SKETCHES + column;
    choice->sketch_runs = count;
    choice->sketches = (const Run *)runs;
    return cost;
}

static RowChoice choose_passing(const Part *part, RowFilter *filter, bool is_approximate) {
    RowChoice choice = {row_filter_most_rows(filter)};
    double most_listed =
        is_approximate ? plan_sketches(part, filter, &choice) : most_listed_rows(part->rows);

    if (choice.count > most_listed) {
        choice.bitmap = row_filter_bitmap(filter);
        choice.count = (uint32)pg_popcount((const char *)choice.bitmap,
                                           (int)(bitmap_words(part->rows) * sizeof(uint64)));
    }
    if (choice.count > most_listed)
        return choice;
    choice = (RowChoice){0};
    choice.rows = row_filter_list(filter, &choice.count);
    return choice;
}

const RowChoice *choose_rows(const SearchScope *scope, const SearchQuery *query,
                             bool is_approximate) {
    RowChoice *choices = palloc(scope->part_count * sizeof(RowChoice));

    for (int i = 0; i < scope->part_count; i++) {
        const Part *part = &scope->parts[i];
        RowFilter *filter = query->filters ? query->filters[i] : NULL;

        choices[i] = query->listed ? choose_listed(part, query->listed, filter)
                                   : choose_passing(part, filter, is_approximate);
    }
    return choices;
}
