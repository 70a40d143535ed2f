/*
 * window.h: the rows that a search works on at one time, and reading their spheres and columns.
 */
#ifndef PGSIEVE_RBV_WINDOW_H
#define PGSIEVE_RBV_WINDOW_H

#include "am/method.h"
#include "rbv/layout.h"

/* Consecutive lines of one stripe of a segment, or of the tail, which has no layout. */
typedef struct Window {
    const Part *part;
    Work *work;
    const Layout *layout;
    Stripe stripe;
    uint32 first_line;
    uint32 lines;
    bool reads_all; /* the search is not expected to stop early */
} Window;

/* Moves on from a window, or to the first from a zeroed one; false after the last. */
bool next_window(const SearchScope *scope, Window *window);

/* Lines are numbered from the window's first. Only the live ones have meaningful rows. */
typedef struct Survivors {
    BitLine rows[MAX_STRIPE_LINES];
    uint8 live[MAX_STRIPE_LINES];
    uint32 live_count;
} pg_attribute_aligned(LINE_BYTES) Survivors;

typedef struct SphereVisitor {
    void (*visit)(void *context, uint32 row, const PackedSphere *sphere);
    void *context;
} SphereVisitor;

/* Shows the surviving rows, but for those in `skipped`, which may be NULL. */
void visit_survivors(const Window *window, const Survivors *survivors, const BitLine *skipped,
                     SphereVisitor visitor);

/* Shows every row of a window of the tail. */
void visit_tail(const Window *window, SphereVisitor visitor);

/* Up to COLUMNS_ABREAST columns. Line i of column c is item `starts[c] + i` of their array. */
typedef struct Round {
    int count;
    uint32 starts[COLUMNS_ABREAST];
    void (*apply)(void *context, const Stretch *stretch, bool *has_rows);
    void *context;
} Round;

/* Starts to fetch what sieve_round will read. */
void expect_round(const Window *window, const Columns *columns, const Round *round,
                  const uint8 *live, uint32 live_count);

/*
 * Applies a round to the live lines, drops those that it empties and counts the rest. A short round
 * is filled up by repeating its last column.
 */
uint32 sieve_round(const Window *window, const Columns *columns, const Round *round, uint8 *live,
                   uint32 live_count);

#endif
