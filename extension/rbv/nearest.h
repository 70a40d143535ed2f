/*
 * nearest.h: rows in the exact order of their centers' distance from a point.
 */
#ifndef PGSIEVE_RBV_NEAREST_H
#define PGSIEVE_RBV_NEAREST_H

#include "rbv/containment.h"

typedef struct Nearest Nearest;

Nearest *nearest_open(const SearchScope *scope);

/*
 * Orders the rows that a started containment search finds, or all rows if `among` is NULL. Those
 * beyond the radius may be left out.
 */
void nearest_start(Nearest *search, const SearchQuery *query, Containment *among, double radius);

/* Adds one row, if any is left. Its containment may still need the executor's recheck. */
void nearest_next(Nearest *search, Matches *matches);

#endif
