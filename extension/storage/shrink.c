/*
 * shrink.c: truncating the file under an AccessExclusiveLock, as vacuum does with a table.
 *
 * A view exists only while its backend has a lock on the index, and replay takes the same lock.
 * So under it no view exists anywhere, and only the segments and the tail's rows need their blocks.
 */
#include "storage/shrink.h"

#include "access/xact.h"
#include "catalog/storage.h"
#include "commands/defrem.h"
#include "commands/vacuum.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/pquery.h"
#include "utils/memutils.h"

#include "storage/horizon.h"
#include "storage/merge.h"

/* The lock may cancel a standby's queries, so it is taken only for a gain of this size. */
#define LEAST_GAIN_BLOCKS 64
#define LEAST_GAIN_SHARE 0.125

/* Copying a page is worth this many blocks given back. */
#define COST_OF_A_COPY 0.5

#define LOCK_ATTEMPTS 20
#define LOCK_RETRY_MICROSECONDS 5000

static List *to_truncate; /* indexes' OIDs, in TopTransactionContext */

/* An index method is not told VACUUM's options. Autovacuum has no portal. */
static DefElem *truncate_option(void) {
    Node *statement = NULL;
    DefElem *found = NULL;
    ListCell *cell;

    if (ActivePortal != NULL && ActivePortal->stmts != NIL)
        statement = linitial_node(PlannedStmt, ActivePortal->stmts)->utilityStmt;
    if (statement != NULL && IsA(statement, VacuumStmt))
        foreach (cell, ((VacuumStmt *)statement)->options)
            if (strcmp(lfirst_node(DefElem, cell)->defname, "truncate") == 0)
                found = lfirst(cell);
    return found;
}

static bool may_truncate(Relation heap) {
    const StdRdOptions *options = (const StdRdOptions *)heap->rd_options;
    DefElem *option = truncate_option();

    if (option != NULL)
        return defGetBoolean(option);
#if PG_VERSION_NUM >= 180000
    return options != NULL && options->vacuum_truncate_set ? options->vacuum_truncate
                                                           : vacuum_truncate;
#else
    return options == NULL || options->vacuum_truncate;
#endif
}

/* Spare blocks may lie anywhere. Without them the tail extends the file, until the next seal. */
static void forget_spare_blocks(Relation index, bool and_retired) {
    MetaEdit edit = meta_edit(index);

    edit.meta->spare_count = 0;
    if (and_retired)
        edit.meta->retired_lists = 0;
    meta_commit(edit);
}

static void move_tail_to_front(Relation index) {
    MetaEdit edit;
    Meta meta;

    meta_read(index, &meta);
    tail_move(index, space_survey(index), &meta.tail);
    edit = meta_edit(index);
    edit.meta->tail = meta.tail;
    meta_commit(edit);
}

static void truncate_file(Relation index) {
    BlockNumber end;

    forget_spare_blocks(index, true);
    move_tail_to_front(index);

    /* This flushes its own record, and so those above, before it touches the file. */
    end = space_used_end(space_survey(index));
    if (end < RelationGetNumberOfBlocks(index))
        RelationTruncate(index, end);
}

/* Polls, since a place in the lock's queue would hold up every query behind it. */
static bool succeeds_soon(bool (*try_once)(Relation index), Relation index) {
    for (int tries = 0; tries < LOCK_ATTEMPTS; tries++) {
        if (try_once(index))
            return true;
        CHECK_FOR_INTERRUPTS();
        pg_usleep(LOCK_RETRY_MICROSECONDS);
    }
    return false;
}

static bool try_lock(Relation index) {
    return ConditionalLockRelation(index, AccessExclusiveLock);
}

/*
 * A standby keeps the lock until the commit, so it must not be taken before other indexes' merges.
 * It also needs a transaction id, which a parallel vacuum cannot get.
 */
static void on_transaction_end(XactEvent event, void *unused) {
    List *indexes = to_truncate;
    ListCell *cell;

    to_truncate = NIL;
    if (event != XACT_EVENT_PRE_COMMIT)
        return;
    foreach (cell, indexes) {
        Relation index = index_open(lfirst_oid(cell), RowExclusiveLock);

        if (succeeds_soon(try_lock, index)) {
            truncate_file(index);
            UnlockRelation(index, AccessExclusiveLock);
        }
        index_close(index, RowExclusiveLock);
    }
}

static void truncate_at_commit(Relation index) {
    static bool is_registered;
    MemoryContext outer = MemoryContextSwitchTo(TopTransactionContext);

    if (!is_registered)
        RegisterXactCallback(on_transaction_end, NULL);
    is_registered = true;
    to_truncate = lappend_oid(to_truncate, RelationGetRelid(index));
    MemoryContextSwitchTo(outer);
}

typedef struct Extent {
    int segment;
    uint32 blocks;   /* its list's included */
    BlockNumber end; /* the block after its last */
} Extent;

static int compare_ends(const void *a, const void *b) {
    BlockNumber first = ((const Extent *)a)->end, second = ((const Extent *)b)->end;

    return (first < second) - (first > second);
}

/* One for each segment, the farthest first, and then one for the metapage. */
static Extent *list_extents(Relation index, const Meta *meta) {
    Extent *extents = palloc0((meta->segment_count + 1) * sizeof(Extent));

    for (uint32 i = 0; i < meta->segment_count; i++) {
        BlockNumber *blocks = block_list_read(index, &meta->segments[i].pages, &extents[i].blocks);

        extents[i].segment = (int)i;
        for (uint32 page = 0; page < extents[i].blocks; page++)
            extents[i].end = Max(extents[i].end, blocks[page] + 1);
        pfree(blocks);
    }
    extents[meta->segment_count].end = META_BLOCK + 1;
    qsort(extents, meta->segment_count, sizeof(Extent), compare_ends);
    return extents;
}

/* Whether to cut the file at `end`. When the disk is full, every block counts. */
static bool gains_enough(const Maintenance *job, uint64 end) {
    double blocks = RelationGetNumberOfBlocks(job->index);

    return blocks - (double)end >=
           Max(LEAST_GAIN_BLOCKS, job->gave_up ? 0 : blocks * LEAST_GAIN_SHARE);
}

/* Copies as many of the farthest segments as gains the most, for what their copies cost. */
static void move_segments_to_front(Maintenance *job) {
    const View *view = maintenance_view(job);
    FreeSpace *space = space_survey(job->index);
    const Extent *extents = list_extents(job->index, &view->meta);
    bool chosen[MAX_SEGMENTS] = {0};
    double least_cost = extents[0].end;
    uint32 best = 0;
    uint64 copied = 0;

    for (uint32 count = 1; count <= view->meta.segment_count; count++) {
        BlockNumber end;

        copied += extents[count - 1].blocks;
        end = space_reach(space, copied);
        if (end == InvalidBlockNumber)
            break;
        end = Max(end, extents[count].end);
        if (end + (double)copied * COST_OF_A_COPY < least_cost && gains_enough(job, end)) {
            least_cost = end + (double)copied * COST_OF_A_COPY;
            best = count;
        }
    }
    for (uint32 i = 0; i < best; i++)
        chosen[extents[i].segment] = true;
    if (best > 0)
        copy_segments(job, view, chosen, space);
}

void shrink_after_vacuum(Maintenance *job) {
    Meta meta;

    /* The copies would be wasted on an index that is too busy for the lock. */
    meta_read(job->index, &meta);
    if (!may_truncate(job->heap) || !gains_enough(job, meta_segment_pages(&meta, NULL)) ||
        !succeeds_soon(index_is_idle, job->index))
        return;
    space_release_retired(job->index);
    forget_spare_blocks(job->index, false);
    move_segments_to_front(job);

    meta_read(job->index, &meta);
    if (gains_enough(job, list_extents(job->index, &meta)[0].end))
        truncate_at_commit(job->index);
}
