/*
 * format.h: what storage needs to know about an index method.
 *
 * An entry is the method's form of one key. Its size follows from the key's width, and it is all
 * that the tail keeps and all that a merge has to work from.
 */
#ifndef PGSIEVE_STORAGE_FORMAT_H
#define PGSIEVE_STORAGE_FORMAT_H

#include "storage/spool.h"
#include "storage/writer.h"

typedef enum BuildPhase {
    PHASE_READING = 2,
    PHASE_TRAINING,
    PHASE_WRITING
} BuildPhase;

typedef struct SegmentBuild {
    Relation index;
    Relation heap; /* set in CREATE INDEX and REINDEX only, where parallel workers may be used */
    uint32 width;
    Spool *entries;      /* at least one; roughly in heap order */
    size_t memory_bytes; /* the share of maintenance_work_mem that the spool leaves */
    SegmentWriter *writer;
} SegmentBuild;

typedef struct SegmentFormat {
    uint32 (*entry_bytes)(uint32 width);

    /* The tail is sealed once it holds this much, or 64 times that in a bulk load. At most 1 MB. */
    uint32 tail_bytes;

    /*
     * Writes the arrays, every TID and the root, in a memory context that is deleted afterwards.
     * The same entries must give the same segment.
     */
    void (*build)(const SegmentBuild *build);

    /* Gives back the entries of consecutive rows, byte for byte as they were stored. */
    void (*read_entries)(const Segment *segment, uint32 first, uint32 count, void *entries);

    /* Calls report_damage unless the method's other arrays agree with those entries. */
    void (*verify)(const Segment *segment);
} SegmentFormat;

/* Shows in pg_stat_progress_create_index; does nothing in a merge. */
void build_progress(const SegmentBuild *build, BuildPhase phase, int64 done, int64 total);

#endif
