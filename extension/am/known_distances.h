/*
 * known_distances.h: sparing the executor the distances that a search has computed from the table.
 *
 * The executor computes the ordering's distance again for every row that a scan returns. If the
 * key is stored out of line, reading it back takes longer than the rest of that row's search.
 */
#ifndef PGSIEVE_AM_KNOWN_DISTANCES_H
#define PGSIEVE_AM_KNOWN_DISTANCES_H

#include "postgres.h"

#include "nodes/execnodes.h"

/* Forgets all distances, and returns a number for the search that is starting. */
uint64 begin_noting_distances(void);

/* Does nothing unless the key is a TOAST pointer. `query` is detoasted, and one for each search. */
void note_distance(uint64 search, Oid function, Datum key, Datum query, double distance);

/* Has the scan's projection look there before it calls the ordering's function. */
void use_known_distances(IndexScanState *scan);

#endif
