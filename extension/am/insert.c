/*
 * insert.c: adding one row.
 *
 * A column such as bytea declares no width, so the rows fix it, for as long as any of them lives.
 */
#include "am/callbacks.h"

#include "access/tableam.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "am/entry.h"
#include "storage/merge.h"

void report_other_width(Relation index, uint32 width, uint32 expected) {
    const char *unit = operator_class_of(index)->method->width_unit;

    ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
            errmsg("index \"%s\" holds values of %u %s, not %u", RelationGetRelationName(index),
                   expected, unit, width),
            errdetail("Values of different lengths have no distance."),
            errhint("Give every value the same length, or make a partial index for each length."));
    pg_unreachable();
}

typedef struct WidthCheck {
    Relation index;
    Relation heap;
    uint32 new_width;
} WidthCheck;

static bool refuse_if_alive(void *context, const Part *part, ItemPointer tid, const void *entry) {
    const WidthCheck *check = context;
    SnapshotData committed_or_pending;

    InitDirtySnapshot(committed_or_pending);
    if (table_index_fetch_tuple_check(check->heap, tid, &committed_or_pending, NULL))
        report_other_width(check->index, check->new_width, part->width);
    return true;
}

/* Our transaction id keeps the view's pages from reuse, as a snapshot would. */
static void check_no_other_width_lives(WidthCheck *check, const SegmentFormat *format) {
    const View *view = view_open(check->index, format);

    for (int i = 0; i < view->part_count; i++) {
        const Part *part = &view->parts[i];

        if (part->width != NULL_WIDTH && part->width != check->new_width)
            part_visit_rows(view, part, false, refuse_if_alive, check);
    }
}

bool am_insert(Relation index, Datum *values, bool *is_null, ItemPointer tid, Relation heap,
               IndexUniqueCheck unique_check, bool unchanged, IndexInfo *info) {
    const OperatorClass *operator_class = operator_class_of(index);
    const SegmentFormat *format = &operator_class->method->format;
    MemoryContext outer;
    NewEntry entry;
    AppendResult result;

    if (info->ii_AmCache == NULL)
        info->ii_AmCache =
            AllocSetContextCreate(info->ii_Context, "pgsieve insert", ALLOCSET_DEFAULT_SIZES);
    outer = MemoryContextSwitchTo(info->ii_AmCache);

    entry = entry_for_key(operator_class, tid, values[0], is_null[0]);
    result = tail_append(index, format, &entry, false);
    if (result == REFUSED_OTHER_WIDTH) {
        check_no_other_width_lives(&(WidthCheck){index, heap, entry.width}, format);
        result = tail_append(index, format, &entry, true);
    }
    if (result == APPENDED_TO_FULL_TAIL)
        merge_after_insert(index, heap, format);

    MemoryContextSwitchTo(outer);
    MemoryContextReset(info->ii_AmCache);
    return false;
}
