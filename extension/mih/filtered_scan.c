/*
 * filtered_scan.c: choosing between a part's planes and the codes of its passing rows.
 *
 * An ordered search must not queue rows that fail, or they would crowd out those that pass. A
 * search within a radius has no such limit, and testing its few hits costs less than any bitmap.
 */
#include "mih/filtered_scan.h"

#include "core/mih/schedule.h"
#include "mih/stored_codes.h"
#include "storage/gather.h"

#define WORDS_AT_ONCE 2048

StaticAssertDecl(WORDS_AT_ONCE * 64 >= MAX_CODE_BITS, "a batch must hold the widest code");

double listed_scan_ns(const Part *part, double rows) {
    double comparing = flat_scan_ns(part->width, (uint32)rows, false);

    return comparing + (part->segment ? gather_ns(&stored_codes(part->segment)->codes, rows) : 0);
}

FlatScan choose_flat_scan(const SearchScope *scope, const SearchQuery *query, int part) {
    const Part *own = &scope->parts[part];
    FlatScan scan = {SCAN_ALL, query->filters != NULL ? query->filters[part] : NULL,
                     flat_scan_ns(own->width, own->rows, has_planes(own))};
    float listed_ns, copies_ns;
    uint32 most_rows;

    if (scan.filter == NULL || (!query->ordered && !has_planes(own)))
        return scan;
    most_rows = row_filter_most_rows(scan.filter);
    listed_ns = (float)listed_scan_ns(own, most_rows);
    copies_ns =
        (float)row_filter_entries_ns(scan.filter) + flat_scan_ns(own->width, most_rows, false);
    if (copies_ns < Min(listed_ns, scan.ns))
        return (FlatScan){SCAN_COPIES, scan.filter, copies_ns};
    if (listed_ns < scan.ns || !has_planes(own))
        return (FlatScan){SCAN_LISTED, scan.filter, listed_ns};
    scan.kind = query->ordered ? SCAN_MASKED : SCAN_ALL;
    return scan;
}

void visit_listed_codes(const Part *part, RowFilter *filter, ItemRun among, ListedVisitor visit,
                        void *context) {
    size_t bytes = code_entry_bytes(part->width);
    uint64 codes[WORDS_AT_ONCE];
    uint32 listed;
    const uint32 *rows = row_filter_list(filter, &listed);
    uint32 end = rows_before(rows, listed, among.first + among.count);

    for (uint32 at = rows_before(rows, listed, among.first), count; at < end; at += count) {
        count = Min(end - at, sizeof(codes) / bytes);
        if (part->segment != NULL)
            segment_gather_nearby(part->segment, &stored_codes(part->segment)->codes, rows + at,
                                  count, codes);
        else
            for (uint32 i = 0; i < count; i++)
                memcpy((char *)codes + i * bytes, part->tail->entries + rows[at + i] * bytes,
                       bytes);
        visit(context, rows + at, count, codes);
    }
}
