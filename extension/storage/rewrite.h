/*
 * rewrite.h: turning entries into segments and swapping them in. Builds, seals and merges are all
 * this one operation. It begins and is published under the tail lock, or in an index that nobody
 * else can see.
 */
#ifndef PGSIEVE_STORAGE_REWRITE_H
#define PGSIEVE_STORAGE_REWRITE_H

#include "storage/view.h"

/* Leaves a method room to number 32 items for each row in 32 bits. */
#define MAX_SEGMENT_ROWS 125000000

/* That limit, as a variable so that a test can reach it. */
extern uint32 max_segment_rows;

typedef struct Rewrite Rewrite;

/* maintenance_work_mem, or autovacuum's own setting. */
size_t maintenance_bytes(void);

/* Only CREATE INDEX and REINDEX give the heap. Everything lives in the current memory context. */
Rewrite *rewrite_begin(Relation index, Relation building_on, const SegmentFormat *format,
                       FreeSpace *space);
void rewrite_add(Rewrite *rewrite, const NewEntry *entry);

/*
 * For a row whose entry will come without its filter columns' values. They must come before it, and
 * all such rows of one width must fit one segment.
 */
void rewrite_add_values(Rewrite *rewrite, uint32 width, ItemPointer tid, Bytes values);

/* Adds a copy of a whole segment, tombstones included. */
void rewrite_add_segment(Rewrite *rewrite, const Segment *segment);

/* Says that some of those entries were read back from a lossy format's segments. */
void rewrite_note_losses(Rewrite *rewrite);

/*
 * After the last entry, offers a lossy format this segment to add them to. If it declines, the
 * segment's rows are still to be added.
 */
bool rewrite_extend(Rewrite *rewrite, const Segment *segment);

/* Has rewrite_publish unlink a segment, or the tail as the view saw it. */
void rewrite_replace_segment(Rewrite *rewrite, const Segment *segment);
void rewrite_replace_tail(Rewrite *rewrite, const TailInfo *tail);

/* Writes the segments, once all entries are added and all that they replace is named. */
void rewrite_build(Rewrite *rewrite);

/* Swaps them in with one write of the metapage. Only rewrite_build, if still due, takes blocks. */
void rewrite_publish(Rewrite *rewrite);

#endif
