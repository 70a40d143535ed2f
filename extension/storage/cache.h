/*
 * cache.h: what a backend keeps of its indexes between scans.
 *
 * A merge sends no invalidation, so cached things are found by ids from a metapage just read.
 * They are immutable or append-only, and so never stale.
 */
#ifndef PGSIEVE_STORAGE_CACHE_H
#define PGSIEVE_STORAGE_CACHE_H

#include "storage/tail.h"

/* Both results stay valid as long as the current memory context. */
SegmentCache *cache_segment(Segment *segment);
TailCopy *cache_tail(Relation index, const TailInfo *tail);

/* Drops what the metapage no longer lists, or everything if `meta` is NULL. */
void cache_prune(Relation index, const Meta *meta);

#endif
