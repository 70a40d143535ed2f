/*
 * width.c: a column such as bytea declares no width, so the rows fix it while any of them lives.
 *
 * The metapage's width lets an insert skip the search for such rows. It is marked as in doubt
 * before a search, and stays so until every row of another width is dead for good: the transaction
 * that deleted them may yet roll back.
 */
#include "am/width.h"

#include "access/tableam.h"
#include "utils/snapmgr.h"

#include "storage/locks.h"

void report_other_width(Relation index, uint32 width, uint32 expected) {
    const char *unit = operator_class_of(index)->method->width_unit;

    ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
            errmsg("index \"%s\" holds values of %u %s, not %u", RelationGetRelationName(index),
                   expected, unit, width),
            errdetail("Values of different lengths have no distance."),
            errhint("Give every value the same length, or make a partial index for each length."));
    pg_unreachable();
}

typedef struct WidthSearch {
    Relation index;
    Relation heap;
    uint32 new_width;
    bool others_are_gone;
} WidthSearch;

static bool refuse_if_alive(void *context, const Part *part, ItemPointer tid, const void *entry) {
    WidthSearch *search = context;
    SnapshotData committed_or_pending;
    bool dead_for_good = false;

    InitDirtySnapshot(committed_or_pending);
    if (table_index_fetch_tuple_check(search->heap, tid, &committed_or_pending, &dead_for_good))
        report_other_width(search->index, search->new_width, part->width);
    search->others_are_gone &= dead_for_good;
    return true;
}

/* Our transaction id keeps the view's pages from reuse, as a snapshot would. */
static void search_other_widths(WidthSearch *search, const SegmentFormat *format) {
    const View *view = view_open(search->index, format);

    for (int i = 0; i < view->part_count; i++) {
        const Part *part = &view->parts[i];

        if (part->width != NULL_WIDTH && part->width != search->new_width)
            part_visit_rows(view, part, false, refuse_if_alive, search);
    }
}

static void store_width(Relation index, uint32 width) {
    MetaEdit edit = meta_edit(index);

    edit.meta->width = width;
    meta_commit(edit);
}

/* A search holds for its whole transaction, whose first row keeps other widths out. */
typedef struct PassedSearch {
    TransactionId inserter;
    uint32 width;
} PassedSearch;

static bool has_passed(Relation index, uint32 width) {
    const PassedSearch *passed = index->rd_amcache;

    return passed != NULL && passed->width == width &&
           TransactionIdIsCurrentTransactionId(passed->inserter);
}

static void remember_pass(Relation index, uint32 width) {
    if (index->rd_amcache == NULL)
        index->rd_amcache = MemoryContextAlloc(index->rd_indexcxt, sizeof(PassedSearch));
    *(PassedSearch *)index->rd_amcache = (PassedSearch){GetCurrentTransactionId(), width};
}

static TailGrowth append_after_search(Relation index, Relation heap, const SegmentFormat *format,
                                      const NewEntry *entry) {
    WidthSearch search = {index, heap, entry->width, true};
    TailGrowth growth;

    store_width(index, entry->width | WIDTH_IN_DOUBT);
    search_other_widths(&search, format);
    growth = tail_append(index, format, entry, true);
    if (search.others_are_gone)
        store_width(index, entry->width);
    else
        remember_pass(index, entry->width);
    return growth;
}

TailGrowth append_of_one_width(Relation index, Relation heap, const SegmentFormat *format,
                               const NewEntry *entry) {
    TailGrowth growth = tail_append(index, format, entry, has_passed(index, entry->width));

    if (growth.after > growth.before)
        return growth;

    lock_index_part(index, WIDTH_LOCK, true);
    growth = tail_append(index, format, entry, false); /* whoever held it may have done the work */
    if (growth.after == growth.before)
        growth = append_after_search(index, heap, format, entry);
    unlock_index_part(index, WIDTH_LOCK);
    return growth;
}
