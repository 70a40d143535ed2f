/*
 * build.h: adding the filter columns to a segment, in whatever order its method put the rows.
 */
#ifndef PGSIEVE_STORAGE_COLUMNS_BUILD_H
#define PGSIEVE_STORAGE_COLUMNS_BUILD_H

#include "storage/columns/values.h"
#include "storage/format.h"
#include "storage/segment.h"

typedef struct ColumnBuild ColumnBuild;

/* Until column_build_write it keeps to this share of `memory_bytes`, and then uses the rest too. */
#define COLUMN_SHARE_OF_MEMORY 8

/* `entry_bytes` is 0 unless the lists keep entries. */
ColumnBuild *column_build_begin(Relation index, uint32 entry_bytes, size_t memory_bytes);

/* Every row of the segment needs its values and its entry. Those of further rows are ignored. */
void column_build_add(ColumnBuild *build, const ItemPointerData *tid, Bytes values);
void column_build_add_entry(ColumnBuild *build, const ItemPointerData *tid, const void *entry);

/* To be called before the method's build, and after it. `sketch` may be NULL. */
void column_build_watch(ColumnBuild *build, SegmentBuild *segment, const SketchFormat *sketch);
void column_build_write(ColumnBuild *build, const SegmentBuild *segment,
                        const SketchFormat *sketch);

void column_build_end(ColumnBuild *build);

/* About how much a merge's sorts hold for the filter columns of this segment. */
double column_sort_bytes(const Segment *segment);

#endif
