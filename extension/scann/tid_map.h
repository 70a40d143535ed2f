/*
 * tid_map.h: finding a part's rows by their heap TIDs.
 */
#ifndef PGSIEVE_SCANN_TID_MAP_H
#define PGSIEVE_SCANN_TID_MAP_H

#include "am/method.h"
#include "core/scann/vector_search.h"

/* The TIDs in order, and the row of each. Both are empty if the rows are in that order anyway. */
typedef struct TidMap {
    SegmentArray tids;
    SegmentArray rows;
} TidMap;

/* Whether the TIDs are in order, from `last` on, which becomes the last of them if so. */
bool tids_rise(ItemPointerData *last, const ItemPointerData *tids, uint32 count);

typedef struct TidMapWriter TidMapWriter;

/* Add each of the build's rows once: in any order, unless that is promised to be the TIDs'. */
TidMapWriter *tid_map_begin(const SegmentBuild *build, bool in_order, size_t memory_bytes);
void tid_map_add(TidMapWriter *writer, const ItemPointerData *tid, uint32 row);
TidMap tid_map_end(TidMapWriter *writer);

/* Copies consecutive pairs, in the order of the TIDs. */
void tid_map_read(const Segment *segment, const TidMap *map, uint32 first, uint32 count,
                  ItemPointerData *tids, uint32 *rows);

typedef struct RowList {
    uint32 count;
    uint32 *rows;
} RowList;

/* The rows that have a listed TID, each once. In the tail, a few others may come too. */
RowList listed_segment_rows(const Segment *segment, const TidMap *map, const TidList *listed);
RowList listed_tail_rows(const Part *part, const TidList *listed);

void tid_map_verify(const Segment *segment, const TidMap *map);

#endif
