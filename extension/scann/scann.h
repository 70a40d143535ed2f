/*
 * scann.h: the scann index method; README.md describes it. An entry is an Entry.
 */
#ifndef PGSIEVE_SCANN_SCANN_H
#define PGSIEVE_SCANN_SCANN_H

#include "am/method.h"
#include "am/vectors.h"
#include "core/scann/assign.h"
#include "scann/tid_map.h"

typedef struct ScannRoot {
    SegmentArray arrays[PART_ARRAYS]; /* a small segment has only rows, which are entries */
    TidMap tid_map;
    char model[FLEXIBLE_ARRAY_MEMBER];
} ScannRoot;

/* What a segment holds, whatever its layout. */
typedef struct Contents {
    RowForm form;
    const Model *model; /* NULL unless the rows are fine codes */
    const SegmentArray *rows;
    const TidMap *tid_map;
} Contents;

Contents contents_of(const Segment *segment);
PartReader part_reader(const Part *part);

static inline const SegmentArray *tree_array(const Segment *segment, PartArray array) {
    if (array >= ARRAY_SKETCHES)
        return sketch_array(segment, (int)(array - ARRAY_SKETCHES));
    return &((const ScannRoot *)segment->cache->root)->arrays[array];
}

static inline Metric metric_of(const OperatorClass *operator_class) {
    return (Metric)operator_class->variant;
}

/* A padded copy of the elements of a `vector` or `halfvec`. */
static inline float *read_padded(Datum value, uint32 *dimensions) {
    const VectorValue *vector = vector_value(value);
    float *padded = floats_alloc(padded_length(vector->dimensions));

    *dimensions = vector->dimensions;
    return memcpy(padded, vector_floats(vector), vector->dimensions * sizeof(float));
}

/* The vector that the search goes by. */
static inline const Argument *scann_query_center(const SearchQuery *query) {
    return query->ordered ? &query->order_by : &query->conditions[0].argument;
}

void check_ball_center(const Argument *center, Oid key_type);

void scann_build(const SegmentBuild *build);
SegmentArray scann_write_sketches(SegmentWriter *writer, uint32 dimensions, uint32 rows,
                                  Permutation *sketches);
void scann_verify(const Segment *segment);
void scann_read_entries(const Segment *segment, uint32 first, uint32 count, void *entries);
bool scann_can_extend(const Segment *base, Spool *entries, size_t memory_bytes);
void scann_upgrade_entry(const void *old_entry, uint32 dimensions, void *entry);
bool scann_reread(const Segment *segment, Relation heap, EntryVisitor visit, void *context);

void *scann_open_searcher(const SearchScope *scope);
void scann_start_search(void *searcher, const SearchQuery *query);
void scann_next_matches(void *searcher, Matches *matches);

double scann_work_ns(const Work *work, uint32 width);
SearchEstimate scann_estimate(const OperatorClass *operator_class, const Part *part,
                              const PlannedSearch *search);
double scann_listed_ns(uint32 dimensions, double rows);

/* As the settings for comparing builds have it. */
Loss scann_loss(void);

bytea *parse_scann_options(Datum options, bool validate);

/* pgsieve.recall where it has been set, and otherwise the index's option or the default. */
double wanted_recall(Relation index);

#endif
