/*
 * build.c: CREATE INDEX and REINDEX.
 */
#include "am/callbacks.h"

#include "access/tableam.h"
#include "commands/progress.h"
#include "utils/backend_progress.h"
#include "utils/memutils.h"

#include "am/column_keys.h"
#include "am/width.h"
#include "storage/rewrite.h"

typedef struct BuildState {
    const OperatorClass *operator_class;
    const FilterColumns *columns;
    Rewrite *rewrite;
    MemoryContext row_memory;
    uint32 live_width;
    double rows;
} BuildState;

static void add_row(Relation index, ItemPointer tid, Datum *values, bool *is_null, bool is_alive,
                    void *context) {
    BuildState *build = context;
    MemoryContext outer = MemoryContextSwitchTo(build->row_memory);
    NewEntry entry = entry_for_row(build->operator_class, build->columns, tid, values, is_null);

    MemoryContextSwitchTo(outer);

    /* Deleted rows are indexed for older snapshots, but have no say in the width. */
    if (is_alive && entry.width != NULL_WIDTH) {
        if (build->live_width != NULL_WIDTH && entry.width != build->live_width)
            report_other_width(index, entry.width, build->live_width);
        build->live_width = entry.width;
    }
    rewrite_add(build->rewrite, &entry);
    build->rows++;
    MemoryContextReset(build->row_memory);
}

IndexBuildResult *am_build(Relation heap, Relation index, IndexInfo *info) {
    IndexBuildResult *result = palloc(sizeof(IndexBuildResult));
    MemoryContext memory =
        AllocSetContextCreate(CurrentMemoryContext, "pgsieve build", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(memory);
    BuildState build = {.operator_class = operator_class_of(index), .live_width = NULL_WIDTH};
    MetaEdit edit;

    if (RelationGetNumberOfBlocks(index) != 0)
        elog(ERROR, "index \"%s\" already contains data", RelationGetRelationName(index));
    build.columns = check_filter_columns(index);
    meta_create(index, MAIN_FORKNUM);
    build.rewrite =
        rewrite_begin(index, heap, &build.operator_class->method->format, space_survey(index));
    build.row_memory = AllocSetContextCreate(memory, "pgsieve row", ALLOCSET_DEFAULT_SIZES);

    /* Not a synchronized scan: the same rows must give the same index. */
    pgstat_progress_update_param(PROGRESS_CREATEIDX_SUBPHASE, PHASE_READING);
    result->heap_tuples =
        table_index_build_scan(heap, index, info, false, true, add_row, &build, NULL);
    result->index_tuples = build.rows;
    rewrite_publish(build.rewrite);

    edit = meta_edit(index);
    edit.meta->width = build.live_width;
    meta_commit(edit);

    MemoryContextSwitchTo(outer);
    MemoryContextDelete(memory);
    return result;
}

void am_build_empty(Relation index) {
    meta_create(index, INIT_FORKNUM);
}

char *am_build_phase_name(int64 phase) {
    switch (phase) {
    case PROGRESS_CREATEIDX_SUBPHASE_INITIALIZE:
        return "initializing";
    case PHASE_READING:
        return "reading table";
    case PHASE_TRAINING:
        return "training";
    case PHASE_WRITING:
        return "writing segment";
    default:
        return NULL;
    }
}
