/*
 * early_filter.h: testing an index scan's filter before a search computes a row's true distance.
 *
 * A relaxed scan reads the key of each row that it returns, which may mean reading TOAST. Under a
 * selective filter nearly all of that would be wasted.
 */
#ifndef PGSIEVE_AM_EARLY_FILTER_H
#define PGSIEVE_AM_EARLY_FILTER_H

#include "postgres.h"

#include "access/genam.h"
#include "nodes/execnodes.h"

#include "am/heap_key.h"

/* Lets a relaxed scan find the executor's node, before its first row. */
void offer_filter(IndexScanState *node);

/*
 * Has `keys` pass over the rows that fail the node's filter, if it is safe to run twice. Every row
 * that `keys` is asked for must meet the conditions on filter columns: a policy may be among them.
 */
void use_early_filter(IndexScanDesc scan, HeapKeys *keys);

#endif
