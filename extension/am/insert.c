/*
 * insert.c: adding one row, and sealing the tail when that fills it.
 */
#include "am/callbacks.h"

#include "utils/memutils.h"

#include "am/width.h"
#include "storage/merge.h"

/*
 * What one statement remembers. A bulk load lets the tail grow longer each time, and so skips the
 * small segments and their merges.
 */
typedef struct InsertState {
    MemoryContext row_memory;
    Relation heap;
    const FilterColumns *columns;
    uint32 tails_at_once;
    bool left_full_tail;
} InsertState;

#define TAIL_GROWTH 8
#define MOST_TAILS_AT_ONCE 64
#define ATTEMPTS_IN_A_TAIL 4

/* Each reader copies the tail, and beside a long merge has the least time to spare. */
#define LONGEST_TAIL_BYTES ((uint64)16 << 20)
#define LONGEST_TAIL_BYTES_BESIDE_MERGE ((uint64)1 << 20)

static InsertState *insert_state(IndexInfo *info, Relation heap, Relation index) {
    if (info->ii_AmCache == NULL) {
        MemoryContext outer = MemoryContextSwitchTo(info->ii_Context);
        InsertState *state = palloc(sizeof(InsertState));

        *state = (InsertState){
            AllocSetContextCreate(info->ii_Context, "pgsieve insert", ALLOCSET_DEFAULT_SIZES), heap,
            filter_columns_of(index), 1};
        info->ii_AmCache = state;
        MemoryContextSwitchTo(outer);
    }
    return info->ii_AmCache;
}

/*
 * A full tail is tried once for each quarter that it grows. If every insert tried, a seal that
 * outlasts statement_timeout would fail them all.
 */
static bool should_try_seal(TailGrowth growth, const SegmentFormat *format) {
    uint32 spacing = format->tail_bytes / ATTEMPTS_IN_A_TAIL;

    return growth.after >= format->tail_bytes && growth.after / spacing > growth.before / spacing;
}

static bool lets_tail_grow(const InsertState *state, Relation index, const SegmentFormat *format,
                           uint64 bytes) {
    return bytes < Min((uint64)format->tail_bytes * state->tails_at_once, LONGEST_TAIL_BYTES) &&
           (bytes < LONGEST_TAIL_BYTES_BESIDE_MERGE || !maintenance_is_running(index));
}

bool am_insert(Relation index, Datum *values, bool *is_null, ItemPointer tid, Relation heap,
               IndexUniqueCheck unique_check, bool unchanged, IndexInfo *info) {
    const OperatorClass *operator_class = operator_class_of(index);
    const SegmentFormat *format = &operator_class->method->format;
    InsertState *state = insert_state(info, heap, index);
    MemoryContext outer = MemoryContextSwitchTo(state->row_memory);
    NewEntry entry = entry_for_row(operator_class, state->columns, tid, values, is_null);
    TailGrowth growth = append_of_one_width(index, heap, format, &entry);

    if (should_try_seal(growth, format)) {
        state->left_full_tail = lets_tail_grow(state, index, format, growth.after);
        if (!state->left_full_tail) {
            merge_after_insert(index, heap, format);
            state->tails_at_once = Min(state->tails_at_once * TAIL_GROWTH, MOST_TAILS_AT_ONCE);
        }
    }

    MemoryContextSwitchTo(outer);
    MemoryContextReset(state->row_memory);
    return false;
}

void am_insert_cleanup(Relation index, IndexInfo *info) {
    InsertState *state = info->ii_AmCache;

    if (state != NULL && state->left_full_tail) {
        state->left_full_tail = false;
        merge_after_insert(index, state->heap, &operator_class_of(index)->method->format);
    }
}
