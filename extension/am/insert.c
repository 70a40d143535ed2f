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

/*
 * What one statement remembers. A transaction cannot reuse the pages that its own merges retire,
 * so a bulk load lets the tail grow longer each time, and skips the small segments altogether.
 */
typedef struct Inserting {
    MemoryContext row_memory;
    Relation heap;
    uint32 tails_at_once;
    bool left_full_tail;
} Inserting;

#define TAIL_GROWTH 8
#define MOST_TAILS_AT_ONCE 64

static Inserting *inserting(IndexInfo *info, Relation heap) {
    if (info->ii_AmCache == NULL) {
        Inserting *state = MemoryContextAlloc(info->ii_Context, sizeof(Inserting));

        *state = (Inserting){
            AllocSetContextCreate(info->ii_Context, "pgsieve insert", ALLOCSET_DEFAULT_SIZES), heap,
            1};
        info->ii_AmCache = state;
    }
    return info->ii_AmCache;
}

bool am_insert(Relation index, Datum *values, bool *is_null, ItemPointer tid, Relation heap,
               IndexUniqueCheck unique_check, bool unchanged, IndexInfo *info) {
    const OperatorClass *operator_class = operator_class_of(index);
    const SegmentFormat *format = &operator_class->method->format;
    Inserting *state = inserting(info, heap);
    MemoryContext outer = MemoryContextSwitchTo(state->row_memory);
    NewEntry entry = entry_for_key(operator_class, tid, values[0], is_null[0]);
    uint64 tail_length = tail_append(index, format, &entry, false);

    if (tail_length == REFUSED_OTHER_WIDTH) {
        check_no_other_width_lives(&(WidthCheck){index, heap, entry.width}, format);
        tail_length = tail_append(index, format, &entry, true);
    }
    if (tail_length >= (uint64)format->tail_bytes * state->tails_at_once) {
        merge_after_insert(index, heap, format);
        state->tails_at_once = Min(state->tails_at_once * TAIL_GROWTH, MOST_TAILS_AT_ONCE);
        tail_length = 0;
    }
    state->left_full_tail = tail_length >= format->tail_bytes;

    MemoryContextSwitchTo(outer);
    MemoryContextReset(state->row_memory);
    return false;
}

void am_insert_cleanup(Relation index, IndexInfo *info) {
    Inserting *state = info->ii_AmCache;

    if (state != NULL && state->left_full_tail) {
        state->left_full_tail = false;
        merge_after_insert(index, state->heap, &operator_class_of(index)->method->format);
    }
}
