/*
 * merge.h: sealing the tail, setting tombstones and merging segments.
 */
#ifndef PGSIEVE_STORAGE_MERGE_H
#define PGSIEVE_STORAGE_MERGE_H

#include "storage/maintenance.h"

#include "access/genam.h"

/* Shows `is_dead` the tail's rows. If any is dead, seals the others. Returns how many were. */
uint32 drop_dead_tail_rows(Maintenance *job, IndexBulkDeleteCallback is_dead, void *context);

/* Shows `is_dead` every row of every segment that has no tombstone yet, and marks the dead ones. */
void set_tombstones(Maintenance *job, IndexBulkDeleteCallback is_dead, void *context);

/* What an insert does about a full tail. It waits for no vacuum and no other merge. */
void merge_after_insert(Relation index, Relation heap, const SegmentFormat *format);

/* Seals and merges as far as the disk allows. Returns false if an old snapshot made it hold back.
 */
bool merge_after_vacuum(Maintenance *job);

/* Leaves one segment for each width, with no dead rows. */
void merge_everything(Maintenance *job);

/* Replaces the view's chosen segments with copies of their pages, on the lowest blocks of `space`.
 */
void copy_segments(Maintenance *job, const View *view, const bool *chosen, FreeSpace *space);

#endif
