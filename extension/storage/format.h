/*
 * format.h: what storage needs to know about an index method.
 *
 * An entry is the method's form of one key. Its size follows from the key's width, and it is what
 * the tail keeps and what a segment is built from.
 */
#ifndef PGSIEVE_STORAGE_FORMAT_H
#define PGSIEVE_STORAGE_FORMAT_H

#include "storage/permutation.h"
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
    Spool *entries;      /* roughly in heap order; at least one, unless there is a base */
    const Segment *base; /* if set, its rows without a tombstone are the new segment's too */
    uint32 rows;         /* of both */
    bool has_losses;     /* some entries were read back from a lossy format's segments */
    size_t memory_bytes; /* the share of maintenance_work_mem that the spool leaves */
    SegmentWriter *writer;
    Spool *sketches; /* if set, takes a sketch for each row in turn, or for none */
} SegmentBuild;

typedef void (*EntryVisitor)(void *context, ItemPointer tid, const void *entry);

/* For a method whose segments keep less than whole entries. */
typedef struct LossyFormat {
    /* What stays the same from an entry to the one read back; 0 if that is unknown. */
    uint32 (*checksum)(const void *entry);

    /*
     * Shows `visit` each row that has no tombstone, with an entry made from the table where it can
     * be, so that losses do not add up. Returns false at once if the table cannot be read now.
     */
    bool (*reread)(const Segment *segment, Relation heap, EntryVisitor visit, void *context);

    /* Whether `build` could add these entries to the segment, as its base, and do about as well. */
    bool (*can_extend)(const Segment *base, Spool *entries, size_t memory_bytes);
} LossyFormat;

/* For a method whose entries and segments differ from those of format 1. */
typedef struct FormatUpgrade {
    uint32 (*old_entry_bytes)(uint32 width);
    void (*upgrade_entry)(const void *old_entry, uint32 width, void *entry);
} FormatUpgrade;

/*
 * A sketch is a short code for a row, kept in the order of each scalar column's lists. The
 * rows of one value, which lie all over the method's own arrays, can then be scanned in one run.
 */
typedef struct SketchFormat {
    uint32 (*bytes)(uint32 width);

    /* Writes them, in any layout that keeps their order. */
    SegmentArray (*write)(SegmentWriter *writer, uint32 width, uint32 rows, Permutation *sketches);
} SketchFormat;

typedef struct SegmentFormat {
    uint32 (*entry_bytes)(uint32 width);

    /* The tail is sealed once it holds this much, or 64 times that in a bulk load. At most 1 MB. */
    uint32 tail_bytes;

    /*
     * Writes the arrays, every TID and the root, in a memory context that is deleted afterwards.
     * The same entries must give the same segment.
     */
    void (*build)(const SegmentBuild *build);

    /* Gives back the entries of consecutive rows: byte for byte, unless the format is lossy. */
    void (*read_entries)(const Segment *segment, uint32 first, uint32 count, void *entries);

    /* Calls report_damage unless the method's other arrays agree with those entries. */
    void (*verify)(const Segment *segment);

    const LossyFormat *lossy;     /* or NULL */
    const FormatUpgrade *upgrade; /* or NULL */
    const SketchFormat *sketch;   /* or NULL */

    /* Up to this width, filter columns keep each row's entry beside it in their lists. Such an
     * entry must be whole 64-bit words, and the format not lossy. */
    uint32 widest_listed;
} SegmentFormat;

#define MAX_LISTED_ENTRY_BYTES 64

static inline uint32 listed_entry_bytes(const SegmentFormat *format, uint32 width) {
    return width != NULL_WIDTH && width <= format->widest_listed ? format->entry_bytes(width) : 0;
}

/* The layout in which the method writes a segment of this width. */
static inline uint16 current_layout(const SegmentFormat *format, uint32 width) {
    return format->upgrade != NULL && width != NULL_WIDTH;
}

static inline bool is_outdated(const SegmentFormat *format, const SegmentInfo *segment) {
    return segment->layout < current_layout(format, segment->width);
}

/* Shows in pg_stat_progress_create_index; does nothing in a merge. */
void build_progress(const SegmentBuild *build, BuildPhase phase, int64 done, int64 total);

#endif
