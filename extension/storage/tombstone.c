/*
 * tombstone.c: marking dead rows.
 *
 * Scans look at tombstones only where the metapage counts some, so the counts are stored before
 * vacuum may free a heap slot. They are counted afresh each time, in case a crash came in between.
 */
#include "storage/merge.h"

#include "port/pg_bitutils.h"

#define ROWS_PER_PAGE ((uint32)PAYLOAD_BYTES * 8)

static void store_page(const Segment *segment, uint32 page, const uint8 *bits, size_t bytes) {
    GenericXLogState *record = GenericXLogStart(segment->index);
    Buffer buffer = segment_lock_page(segment, page, BUFFER_LOCK_EXCLUSIVE);

    memcpy(page_payload(GenericXLogRegisterBuffer(record, buffer, 0)), bits, bytes);
    GenericXLogFinish(record);
    UnlockReleaseBuffer(buffer);
}

/* Returns how many tombstones the segment has afterwards. */
static uint32 mark_segment(const Segment *segment, IndexBulkDeleteCallback is_dead, void *context) {
    uint32 rows = segment->info.rows;
    SegmentArray all_tids = tid_array(rows);
    SegmentArray tombstones = tombstone_array(rows);
    ItemPointerData *tids = palloc(ROWS_PER_PAGE * sizeof(ItemPointerData));
    uint8 bits[PAYLOAD_BYTES];
    uint32 dead = 0;

    for (uint32 first = 0; first < rows; first += ROWS_PER_PAGE) {
        uint32 count = Min(rows - first, ROWS_PER_PAGE);
        uint32 bytes = (count + 7) / 8;
        bool changed = false;

        pace_vacuum();
        segment_copy(segment, &all_tids, first, count, tids);
        segment_copy(segment, &tombstones, first / 8, bytes, bits);
        for (uint32 i = 0; i < count; i++)
            if (!(bits[i / 8] & (1 << i % 8)) && is_dead(&tids[i], context)) {
                bits[i / 8] |= 1 << i % 8;
                changed = true;
            }
        if (changed)
            store_page(segment, tombstones.first_page + first / ROWS_PER_PAGE, bits, bytes);
        dead += (uint32)pg_popcount((const char *)bits, (int)bytes);
    }
    pfree(tids);
    return dead;
}

void set_tombstones(Maintenance *job, IndexBulkDeleteCallback is_dead, void *context) {
    const View *view = maintenance_view(job);

    maintenance_admit_inserts(job, view);
    for (uint32 i = 0; i < view->meta.segment_count; i++) {
        uint32 dead = mark_segment(view->parts[i].segment, is_dead, context);

        if (dead != view->meta.segments[i].dead) {
            MetaEdit edit = meta_edit(job->index);

            edit.meta->segments[i].dead = dead;
            meta_commit(edit);
        }
    }
    maintenance_exclude_inserts(job);
}
