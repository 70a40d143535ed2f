/*
 * writer.h: writing a new segment. Nobody sees it until the metapage lists it.
 */
#ifndef PGSIEVE_STORAGE_WRITER_H
#define PGSIEVE_STORAGE_WRITER_H

#include "storage/segment.h"
#include "storage/space.h"

typedef struct SegmentWriter SegmentWriter;
typedef struct ArrayWriter ArrayWriter;

/* Reserves pages for exactly `count` items and describes them in *array. Several may be open. */
ArrayWriter *array_begin(SegmentWriter *writer, uint32 item_bytes, uint64 count,
                         SegmentArray *array);
void array_add(ArrayWriter *writer, const void *items, uint64 count);
void array_end(ArrayWriter *writer);

/* The three steps above in one. */
SegmentArray array_write(SegmentWriter *writer, uint32 item_bytes, uint64 count, const void *items);

/* Appends to the segment's rows. A row's number is its place in this order. */
void segment_add_tids(SegmentWriter *writer, const ItemPointerData *tids, uint32 count);

/* Has those TIDs shown to `watch` as well. */
typedef void (*TidWatcher)(void *context, const ItemPointerData *tids, uint32 count);
void segment_watch_tids(SegmentWriter *writer, TidWatcher watch, void *context);

/* Stores the method's description of its arrays, of any size. */
void segment_set_root(SegmentWriter *writer, const void *root, size_t bytes);

SegmentWriter *segment_begin(FreeSpace *space, uint32 width, uint32 rows);
SegmentInfo segment_end(SegmentWriter *writer);

/* Writes the same pages on other blocks. They get a new id, since backends cache blocks by id. */
SegmentInfo segment_duplicate(const Segment *segment, FreeSpace *space);

#endif
