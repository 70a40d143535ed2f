/*
 * filtered_scan.h: how a flat scan keeps to the rows that pass a row filter, for either distance.
 */
#ifndef PGSIEVE_MIH_FILTERED_SCAN_H
#define PGSIEVE_MIH_FILTERED_SCAN_H

#include "am/method.h"

typedef enum ScanKind {
    SCAN_ALL,    /* am/scan.c drops the hits that fail */
    SCAN_MASKED, /* the planes, under the filter's bitmap */
    SCAN_LISTED, /* only the codes of the rows that pass */
    SCAN_COPIES  /* the same, from their copies in a filter column */
} ScanKind;

typedef struct FlatScan {
    ScanKind kind;
    RowFilter *filter;
    float ns;
} FlatScan;

FlatScan choose_flat_scan(const SearchScope *scope, const SearchQuery *query, int part);

/* The cost of SCAN_LISTED. */
double listed_scan_ns(const Part *part, double rows);

/* For PlaneVisitor.among. */
static inline const uint64 *mask_of(const FlatScan *scan) {
    return scan->kind == SCAN_MASKED ? row_filter_bitmap(scan->filter) : NULL;
}

/* Shows `visit` the codes of those of some consecutive rows that pass, a batch at a time. */
typedef void (*ListedVisitor)(void *context, const uint32 *rows, uint32 count, const uint64 *codes);
void visit_listed_codes(const Part *part, RowFilter *filter, ItemRun among, ListedVisitor visit,
                        void *context);

#endif
