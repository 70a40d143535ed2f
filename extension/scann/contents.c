/*
 * contents.c: finding a part's arrays, in either format, and reading them for the search.
 */
#include "scann/scann.h"

/* The start of a root in format 1. Its codes and its model are not used. */
typedef struct Format1Root {
    SegmentArray rows;
    SegmentArray codes;
    TidMap tid_map;
} Format1Root;

Contents contents_of(const Segment *segment) {
    const ScannRoot *root = segment->cache->root;
    const Format1Root *old = segment->cache->root;

    if (segment->info.layout == 0)
        return (Contents){ROWS_FORMAT1, NULL, &old->rows, &old->tid_map};
    if (root->arrays[ARRAY_GROUPS].count == 0)
        return (Contents){ROWS_ENTRIES, NULL, &root->arrays[ARRAY_ROWS], &root->tid_map};
    return (Contents){ROWS_FINE, (const Model *)root->model, &root->arrays[ARRAY_ROWS],
                      &root->tid_map};
}

StaticAssertDecl(sizeof(Run) == sizeof(ItemRun), "runs are passed to storage as they are");

static void read_tail(const void *handle, PartArray array, const Run *runs, int run_count,
                      RunVisitor visit, void *context) {
    const Part *part = handle;

    for (int run = 0; run < run_count; run++)
        visit(context, run, runs[run].first, runs[run].count,
              entry_at(part->tail->entries, padded_length(part->width), runs[run].first));
}

static void read_segment(const void *handle, PartArray name, const Run *runs, int run_count,
                         RunVisitor visit, void *context) {
    const Segment *segment = ((const Part *)handle)->segment;
    const SegmentArray *array =
        name == ARRAY_ROWS ? contents_of(segment).rows : tree_array(segment, name);
    void *copy;

    if (array->item_bytes <= PAYLOAD_BYTES) {
        segment_visit(segment, array, (const ItemRun *)runs, run_count, visit, context);
        return;
    }
    copy = palloc(array->item_bytes);
    for (int run = 0; run < run_count; run++)
        for (uint32 item = runs[run].first; item < runs[run].first + runs[run].count; item++) {
            segment_copy(segment, array, item, 1, copy);
            visit(context, run, item, 1, copy);
        }
    pfree(copy);
}

static void prefetch_segment(const void *handle, PartArray name, Run run) {
    const Segment *segment = ((const Part *)handle)->segment;

    segment_prefetch(segment, tree_array(segment, name), run.first, run.count);
}

__attribute__((noreturn)) static void report_part(const void *handle, const char *detail) {
    report_damage(((const Part *)handle)->segment->index, detail);
}

PartReader part_reader(const Part *part) {
    if (part->segment == NULL)
        return (PartReader){part, read_tail};
    return (PartReader){part, read_segment, prefetch_segment, report_part};
}
