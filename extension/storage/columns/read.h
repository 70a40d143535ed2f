/*
 * read.h: a part's filter columns as whole rows again, for a merge or a check.
 */
#ifndef PGSIEVE_STORAGE_COLUMNS_READ_H
#define PGSIEVE_STORAGE_COLUMNS_READ_H

#include "storage/columns/layout.h"
#include "storage/view.h"

/* Shows `visit` each row that has no tombstone. */
typedef void (*ValuesVisitor)(void *context, const Part *part, ItemPointer tid, Bytes values);
void part_visit_values(const FilterColumns *columns, const Part *part, size_t memory_bytes,
                       ValuesVisitor visit, void *context);

/* Reports damage unless each column's arrays are in order and agree with each other. */
void verify_stored_columns(const FilterColumns *columns, const SegmentFormat *format,
                           const Segment *segment);

#endif
