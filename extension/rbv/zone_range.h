/*
 * zone_range.h: the zones that a search filters at one time, and reading their spheres and columns.
 */
#ifndef PGSIEVE_RBV_ZONE_RANGE_H
#define PGSIEVE_RBV_ZONE_RANGE_H

#include "am/method.h"
#include "rbv/layout.h"

/* Consecutive zones of one stripe of a segment, or of the tail, which has no layout. */
typedef struct ZoneRange {
    const Part *part;
    Work *work;
    const RbvLayout *layout;
    Stripe stripe;
    uint32 first_zone;
    uint32 zones;
    bool reads_all; /* no early stop is expected, so the first tier needs no range of its own */
    RowFilter *const *filters; /* the query's */
    RowFilter *filter;         /* the part's, or NULL */
} ZoneRange;

/* Moves on from a range, or to the first from one with no part; false after the last. */
bool next_zone_range(const SearchScope *scope, ZoneRange *range);

/* Zones are numbered from the range's first. Only the live ones have meaningful rows. */
typedef struct CandidateRows {
    ZoneBits rows[MAX_STRIPE_ZONES];
    uint8 live[MAX_STRIPE_ZONES];
    uint32 live_count;
} pg_attribute_aligned(COLUMN_ITEM_BYTES) CandidateRows;

typedef struct SphereVisitor {
    void (*visit)(void *context, uint32 row, const PackedSphere *sphere);
    void *context;
} SphereVisitor;

/* Reads and visits the sphere of each candidate that is not in `skipped`, which may be NULL. */
void visit_candidates(const ZoneRange *range, const CandidateRows *candidates,
                      const ZoneBits *skipped, SphereVisitor visitor);

/* Visits the rows of a range of the tail, or those that pass its filter. */
void visit_tail(const ZoneRange *range, SphereVisitor visitor);

/* Columns that are read side by side. Item i of column c is at `starts[c] + i` in their array. */
typedef struct ColumnRound {
    int count;
    uint32 starts[COLUMNS_PER_ROUND];
    void (*apply)(void *context, const PinnedColumns *pinned, bool *has_rows);
    void *context;
} ColumnRound;

/* Starts to fetch what apply_round will read. */
void prefetch_round(const ZoneRange *range, const Columns *columns, const ColumnRound *round,
                    const uint8 *live, uint32 live_count);

/*
 * Applies a round to the live items, drops those that it empties and returns how many are left. A
 * short round is filled up by repeating its last column.
 */
uint32 apply_round(const ZoneRange *range, const Columns *columns, const ColumnRound *round,
                   uint8 *live, uint32 live_count);

#endif
