/*
 * maintenance.c: the locks and the scratch memory of work on an index.
 */
#include "storage/maintenance.h"

#include "utils/memutils.h"

#include "storage/locks.h"

/* A fence is raised and removed under the tail lock, so it stays as we find it. */
static uint32 find_fence(Relation index) {
    Meta meta;

    meta_read(index, &meta);
    for (uint32 fence = meta.segment_count; fence > 0; fence--) {
        if (!acquire_index_lock(index, FENCE_LOCK + fence, false))
            return fence;
        release_index_lock(index, FENCE_LOCK + fence);
    }
    return 0;
}

bool maintenance_begin(Maintenance *job, Relation index, Relation heap, const SegmentFormat *format,
                       bool wait) {
    bool is_beside = !acquire_index_lock(index, MAINTENANCE_LOCK, wait);

    if (!acquire_index_lock(index, TAIL_LOCK, wait)) {
        if (!is_beside)
            release_index_lock(index, MAINTENANCE_LOCK);
        return false;
    }
    *job = (Maintenance){index,
                         heap,
                         format,
                         CurrentMemoryContext,
                         .is_beside = is_beside,
                         .fence = is_beside ? find_fence(index) : 0,
                         .most_bytes = PG_UINT64_MAX};
    job->scratch = AllocSetContextCreate(job->outer, "pgsieve maintenance", ALLOCSET_DEFAULT_SIZES);
    MemoryContextSwitchTo(job->scratch);
    return true;
}

void maintenance_end(Maintenance *job) {
    MemoryContextSwitchTo(job->outer);
    MemoryContextDelete(job->scratch);
    release_index_lock(job->index, TAIL_LOCK);
    if (!job->is_beside)
        release_index_lock(job->index, MAINTENANCE_LOCK);
}

bool maintenance_is_running(Relation index) {
    if (!acquire_index_lock(index, MAINTENANCE_LOCK, false))
        return true;
    release_index_lock(index, MAINTENANCE_LOCK);
    return false;
}

void maintenance_admit_inserts(Maintenance *job, const View *view) {
    if (job->is_beside)
        return;
    job->fence = view->meta.segment_count;
    acquire_index_lock(job->index, FENCE_LOCK + job->fence, true);
    release_index_lock(job->index, TAIL_LOCK);
}

void maintenance_exclude_inserts(Maintenance *job) {
    if (job->is_beside)
        return;
    acquire_index_lock(job->index, TAIL_LOCK, true);
    release_index_lock(job->index, FENCE_LOCK + job->fence);
    job->fence = 0;
}

FreeSpace *maintenance_space(const Maintenance *job) {
    if (job->is_beside)
        return space_recycle(job->index);
    space_release_retired(job->index);
    return space_survey(job->index);
}

View *maintenance_view(Maintenance *job) {
    View *view;

    MemoryContextReset(job->scratch);
    view = view_open_locked(job->index, job->format);
    for (uint32 i = 0; i < view->meta.segment_count; i++)
        view->parts[i].segment->ring = job->ring;
    return view;
}
