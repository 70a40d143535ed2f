/*
 * rewrite.h: turning entries into segments and swapping them in. Builds, seals and merges are all
 * this one operation. It needs the maintenance lock, or an index that nobody else can see.
 */
#ifndef PGSIEVE_STORAGE_REWRITE_H
#define PGSIEVE_STORAGE_REWRITE_H

#include "storage/view.h"

/* Leaves a method room to number 32 items for each row in 32 bits. */
#define MAX_SEGMENT_ROWS 125000000

typedef struct Rewrite Rewrite;

/* `building` marks CREATE INDEX and REINDEX. Everything lives in the current memory context. */
Rewrite *rewrite_begin(Relation index, Relation heap, const SegmentFormat *format, bool building);
void rewrite_add(Rewrite *rewrite, const NewEntry *entry);

/* Has rewrite_publish unlink a segment, or the tail as the view saw it. */
void rewrite_replace_segment(Rewrite *rewrite, const Segment *segment);
void rewrite_replace_tail(Rewrite *rewrite, const TailInfo *tail);

/* Builds the segments and swaps them in with one write of the metapage. */
void rewrite_publish(Rewrite *rewrite);

#endif
