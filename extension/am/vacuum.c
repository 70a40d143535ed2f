/*
 * vacuum.c: VACUUM's two calls.
 */
#include "am/callbacks.h"

#include "storage/merge.h"
#include "storage/shrink.h"

typedef struct VacuumState {
    IndexBulkDeleteCallback is_dead;
    void *context;
    IndexBulkDeleteResult *stats;
} VacuumState;

static bool count_if_dead(ItemPointer tid, void *context) {
    VacuumState *state = context;
    bool dead = state->is_dead(tid, state->context);

    state->stats->tuples_removed += dead;
    return dead;
}

static void begin_vacuum(Maintenance *job, const IndexVacuumInfo *info) {
    maintenance_begin(job, info->index, info->heaprel,
                      &operator_class_of(info->index)->method->format, true);
    job->is_vacuum = true;
    job->ring = info->strategy;
    job->blocks_before = RelationGetNumberOfBlocks(info->index);
}

IndexBulkDeleteResult *am_bulk_delete(IndexVacuumInfo *info, IndexBulkDeleteResult *stats,
                                      IndexBulkDeleteCallback is_dead, void *context) {
    VacuumState state = {is_dead, context, stats ? stats : palloc0(sizeof(IndexBulkDeleteResult))};
    Maintenance job;

    /* Backends keep copies of the tail, so its dead rows go by sealing it, not by editing it. */
    begin_vacuum(&job, info);
    state.stats->tuples_removed += drop_dead_tail_rows(&job, is_dead, context);
    set_tombstones(&job, count_if_dead, &state); /* second, since inserts may seal meanwhile */
    maintenance_end(&job);
    return state.stats;
}

IndexBulkDeleteResult *am_vacuum_cleanup(IndexVacuumInfo *info, IndexBulkDeleteResult *stats) {
    Maintenance job;
    Meta meta;

    if (info->analyze_only)
        return stats;
    if (stats == NULL)
        stats = palloc0(sizeof(IndexBulkDeleteResult));

    begin_vacuum(&job, info);
    if (merge_after_vacuum(&job) || job.gave_up)
        shrink_after_vacuum(&job);
    stats->pages_free = space_free_blocks(maintenance_space(&job));
    stats->pages_deleted = stats->pages_free;
    meta_read(info->index, &meta);
    maintenance_end(&job);

    stats->num_pages = RelationGetNumberOfBlocks(info->index);
    stats->num_index_tuples = (double)meta_live_rows(&meta);
    return stats;
}
