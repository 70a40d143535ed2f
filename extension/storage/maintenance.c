/*
 * maintenance.c: the locks and the scratch memory of work on an index.
 */
#include "storage/maintenance.h"

#include "utils/memutils.h"

#include "storage/locks.h"

bool tail_work_begin(Maintenance *work, Relation index, Relation heap, const SegmentFormat *format,
                     bool wait) {
    if (!lock_index_part(index, TAIL_LOCK, wait))
        return false;
    *work = (Maintenance){index, heap, format, CurrentMemoryContext};
    work->scratch =
        AllocSetContextCreate(work->outer, "pgsieve maintenance", ALLOCSET_DEFAULT_SIZES);
    MemoryContextSwitchTo(work->scratch);
    return true;
}

void tail_work_end(Maintenance *work) {
    MemoryContextSwitchTo(work->outer);
    MemoryContextDelete(work->scratch);
    unlock_index_part(work->index, TAIL_LOCK);
}

bool maintenance_begin(Maintenance *work, Relation index, Relation heap,
                       const SegmentFormat *format, bool wait) {
    if (!lock_index_part(index, MAINTENANCE_LOCK, wait))
        return false;
    if (tail_work_begin(work, index, heap, format, wait))
        return true;
    unlock_index_part(index, MAINTENANCE_LOCK);
    return false;
}

void maintenance_end(Maintenance *work) {
    tail_work_end(work);
    unlock_index_part(work->index, MAINTENANCE_LOCK);
}

View *maintenance_view(Maintenance *work) {
    MemoryContextReset(work->scratch);
    return view_open(work->index, work->format);
}
