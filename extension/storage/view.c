/*
 * view.c: opening a view, and turning its rows into heap TIDs.
 */
#include "storage/view.h"

#include "core/common/host.h"
#include "storage/cache.h"
#include "storage/horizon.h"

#define ROWS_AT_ONCE 1024
#define ENTRY_BYTES_AT_ONCE ((size_t)128 * 1024)

static void check_layout(Relation index, const SegmentFormat *format, const SegmentInfo *segment) {
    if (segment->layout > current_layout(format, segment->width) ||
        segment->columns != filter_column_count(index))
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("index \"%s\" has a segment in an unknown layout",
                       RelationGetRelationName(index)),
                errhint("Install the release that wrote the index, or rebuild it with REINDEX."));
}

View *view_open(Relation index, const SegmentFormat *format) {
    horizon_hold(index);
    return view_open_locked(index, format);
}

View *view_open_locked(Relation index, const SegmentFormat *format) {
    View *view = palloc(sizeof(View));
    const Meta *meta = &view->meta;
    List *tail_rows = NIL;
    ListCell *cell;

    view->index = index;
    view->format = format;
    view->work = (Work){0};
    view->part_count = 0;
    meta_read(index, &view->meta);
    cache_prune(index, meta);

    if (meta->tail.end > meta->tail.start) {
        TailCopy *copy = cache_tail(index, &meta->tail);

        tail_copy_catch_up(copy, index, format, &meta->tail);
        tail_rows = copy->by_width;
    }
    view->parts = palloc((meta->segment_count + list_length(tail_rows)) * sizeof(Part));

    for (uint32 i = 0; i < meta->segment_count; i++) {
        Segment *segment = palloc(sizeof(Segment));

        check_layout(index, format, &meta->segments[i]);
        *segment = (Segment){.index = index, .info = meta->segments[i], .work = &view->work};
        segment->cache = cache_segment(segment);
        view->parts[view->part_count++] =
            (Part){segment->info.width, segment->info.rows, segment, NULL};
    }
    foreach (cell, tail_rows) {
        const TailRows *rows = lfirst(cell);

        if (rows->count > 0)
            view->parts[view->part_count++] = (Part){rows->width, rows->count, NULL, rows};
    }
    return view;
}

/*
 * A tombstone set after the view was opened may be missed. Its heap slot can then only hold a row
 * that is too new for our snapshot.
 */
void segment_hide_dead(const Segment *segment, const uint32 *rows, int count,
                       ItemPointerData *tids) {
    SegmentArray tombstones = tombstone_array(segment->info.rows);
    uint32 places[ROWS_AT_ONCE];
    uint8 bytes[ROWS_AT_ONCE];

    for (int done = 0; done < count && segment->info.dead > 0; done += ROWS_AT_ONCE) {
        int batch = Min(count - done, ROWS_AT_ONCE);

        for (int i = 0; i < batch; i++)
            places[i] = rows[done + i] / 8;
        segment_gather(segment, &tombstones, places, batch, bytes);
        for (int i = 0; i < batch; i++)
            if (bytes[i] & (1 << rows[done + i] % 8))
                ItemPointerSetInvalid(&tids[done + i]);
    }
}

void part_tids(const Part *part, const uint32 *rows, int count, ItemPointerData *tids) {
    SegmentArray array = tid_array(part->rows);

    if (part->segment == NULL) {
        for (int i = 0; i < count; i++)
            tids[i] = part->tail->tids[rows[i]];
        return;
    }
    segment_gather(part->segment, &array, rows, count, tids);
    segment_hide_dead(part->segment, rows, count, tids);
}

void part_tid_range(const Part *part, uint32 first, uint32 count, ItemPointerData *tids) {
    SegmentArray array = tid_array(part->rows);
    uint32 rows[ROWS_AT_ONCE];

    if (part->segment == NULL) {
        memcpy(tids, part->tail->tids + first, count * sizeof(ItemPointerData));
        return;
    }
    segment_copy(part->segment, &array, first, count, tids);
    for (uint32 done = 0; done < count && part->segment->info.dead > 0; done += ROWS_AT_ONCE) {
        uint32 batch = Min(count - done, ROWS_AT_ONCE);

        for (uint32 i = 0; i < batch; i++)
            rows[i] = first + done + i;
        segment_hide_dead(part->segment, rows, (int)batch, tids + done);
    }
}

void part_visit_rows(const View *view, const Part *part, bool with_entries, RowVisitor visit,
                     void *context) {
    size_t bytes = with_entries ? entry_bytes(view->format, part->width) : 0;
    uint32 at_once = (uint32)Min(ENTRY_BYTES_AT_ONCE / (bytes + 1) + 1, ROWS_AT_ONCE);
    char *entries = palloc(at_once * bytes);
    ItemPointerData tids[ROWS_AT_ONCE];
    bool more = true;

    for (uint32 first = 0; first < part->rows && more; first += at_once) {
        uint32 count = Min(part->rows - first, at_once);

        host_check_interrupts();
        part_tid_range(part, first, count, tids);
        if (bytes > 0 && part->segment != NULL)
            view->format->read_entries(part->segment, first, count, entries);
        else if (bytes > 0)
            memcpy(entries, part->tail->entries + first * bytes, count * bytes);
        for (uint32 i = 0; i < count && more; i++)
            if (ItemPointerIsValid(&tids[i]))
                more = visit(context, part, &tids[i], entries + i * bytes);
    }
    pfree(entries);
}
