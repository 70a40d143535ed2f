/*
 * vacuum.c: VACUUM's two calls.
 */
#include "am/callbacks.h"

#include "storage/space.h"
#include "storage/tombstone.h"

typedef struct Counting {
    IndexBulkDeleteCallback is_dead;
    void *context;
    IndexBulkDeleteResult *stats;
} Counting;

static bool count_if_dead(ItemPointer tid, void *context) {
    Counting *counting = context;
    bool dead = counting->is_dead(tid, counting->context);

    counting->stats->tuples_removed += dead;
    return dead;
}

static void begin_vacuum(Maintenance *work, const IndexVacuumInfo *info) {
    maintenance_begin(work, info->index, info->heaprel,
                      &operator_class_of(info->index)->method->format, true);
}

IndexBulkDeleteResult *am_bulk_delete(IndexVacuumInfo *info, IndexBulkDeleteResult *stats,
                                      IndexBulkDeleteCallback is_dead, void *context) {
    Counting counting = {is_dead, context, stats ? stats : palloc0(sizeof(IndexBulkDeleteResult))};
    Maintenance work;

    /* Backends keep copies of the tail, so its dead rows go by sealing it, not by editing it. */
    begin_vacuum(&work, info);
    set_tombstones(&work, count_if_dead, &counting);
    seal_tail(&work, count_if_dead, &counting);
    maintenance_end(&work);
    return counting.stats;
}

IndexBulkDeleteResult *am_vacuum_cleanup(IndexVacuumInfo *info, IndexBulkDeleteResult *stats) {
    Maintenance work;
    Meta meta;

    if (info->analyze_only)
        return stats;
    if (stats == NULL)
        stats = palloc0(sizeof(IndexBulkDeleteResult));

    begin_vacuum(&work, info);
    merge_after_vacuum(&work);
    space_release_retired(info->index, info->heaprel);
    stats->pages_free = space_free_blocks(space_survey(info->index));
    stats->pages_deleted = stats->pages_free;
    meta_read(info->index, &meta);
    maintenance_end(&work);

    stats->num_pages = RelationGetNumberOfBlocks(info->index);
    stats->num_index_tuples = (double)meta_live_rows(&meta);
    return stats;
}
