/*
 * view.h: an index as it was at one moment, as a list of parts.
 *
 * A view holds every row that is visible to a snapshot taken before it, each once, whatever is
 * sealed or merged later. Its pages are not reused while it is open and that snapshot lasts.
 */
#ifndef PGSIEVE_STORAGE_VIEW_H
#define PGSIEVE_STORAGE_VIEW_H

#include "storage/format.h"
#include "storage/tail.h"

/* Rows of one width, numbered from 0: either a sealed segment or a share of the tail. */
typedef struct Part {
    uint32 width;
    uint32 rows; /* at least one, tombstones included */
    Segment *segment;
    const TailRows *tail; /* another scan may move its arrays: read the pointers afresh */
} Part;

typedef struct View {
    Relation index;
    const SegmentFormat *format;
    Work work;
    int part_count;
    Part *parts; /* meta.segments in order, then the tail */
    Meta meta;
} View;

/* The view lasts as long as the current memory context. */
View *view_open(Relation index, const SegmentFormat *format);

/* For a holder of the tail lock, whose locks keep the pages from reuse: see maintenance.h. */
View *view_open_locked(Relation index, const SegmentFormat *format);

/* The heap TIDs of the listed rows, or of consecutive ones; invalid where a row is dead. */
void part_tids(const Part *part, const uint32 *rows, int count, ItemPointerData *tids);
void part_tid_range(const Part *part, uint32 first, uint32 count, ItemPointerData *tids);

/* Makes the TIDs of those of the listed rows invalid that have a tombstone. */
void segment_hide_dead(const Segment *segment, const uint32 *rows, int count,
                       ItemPointerData *tids);

/* Shows `visit` each row that has no tombstone, until it returns false. Entries are optional. */
typedef bool (*RowVisitor)(void *context, const Part *part, ItemPointer tid, const void *entry);
void part_visit_rows(const View *view, const Part *part, bool with_entries, RowVisitor visit,
                     void *context);

#endif
