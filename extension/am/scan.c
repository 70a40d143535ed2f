/*
 * scan.c: ordered and bitmap scans over a method's searcher.
 *
 * A scan keeps one view, and so one snapshot's worth of rows, through all its rescans. It holds no
 * pin between rows, so vacuum may free a TID that it has queued: only an MVCC snapshot is sure not
 * to see the next row in that slot.
 */
#include "am/scan.h"
#include "am/callbacks.h"

#include "access/htup_details.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "am/column_keys.h"
#include "am/heap_prefetch.h"
#include "am/likely_rows.h"
#include "am/query.h"
#include "core/common/demand.h"

/* For ordered rows that are found already, looking up a few TIDs too many costs little. */
#define LEAST_ROOM 16

/* After so many searches of a join have run to their end, the next is expected to as well. */
#define FINISHED_WITHOUT_LIMIT 3

typedef enum ScanStage {
    STAGE_UNSTARTED,
    STAGE_OTHER_WIDTHS, /* rows that the operator will refuse, if they are visible */
    STAGE_FIRST_NULLS,
    STAGE_LIKELY_ROWS,
    STAGE_SEARCH,
    STAGE_NULLS,
    STAGE_DONE
} ScanStage;

typedef struct ScanOpaque {
    const OperatorClass *operator_class;
    MemoryContext memory;
    MemoryContext searcher_memory;
    MemoryContext query_memory;
    const FilterColumns *columns;
    View *view;
    SearchScope scope;
    void *searcher; /* NULL if no part has scope.width */

    const TidList *listed;
    const ColumnConditions *column_conditions; /* or NULL */
    RowFilter *listing_filter;                 /* of next_part, once its first rows are listed */
    SearchQuery query;
    int width;
    ScanStage stage;
    int next_part; /* where listing rows has got to */
    uint32 next_row;
    uint64 rows_found;        /* by this search */
    uint64 finished_in_a_row; /* of the searches before it */
    bool is_searching;
    uint64 rows_taken;    /* by the executor, since the rescan */
    uint64 rows_expected; /* as many as it took the time before */

    LikelyRows likely;
    Work before_search;

    const ScanWatcher *watcher;
    Work reported; /* to the watcher */
    int batches;   /* of this search */

    int next_match;
    int read_ahead_to; /* among the matches */
    Matches matches;
    ItemPointerData tids[MAX_MATCHES]; /* of the matches; invalid if dead or filtered out */
} ScanOpaque;

Work last_scan_work;
Oid last_scan_table;

IndexScanDesc am_begin_scan(Relation index, int key_count, int order_count) {
    IndexScanDesc descriptor = RelationGetIndexScan(index, key_count, order_count);
    MemoryContext memory =
        AllocSetContextCreate(CurrentMemoryContext, "pgsieve scan", ALLOCSET_DEFAULT_SIZES);
    ScanOpaque *scan = MemoryContextAllocZero(memory, sizeof(ScanOpaque));

    if (order_count > 1)
        elog(ERROR, "a pgsieve index orders by one distance only");

    scan->operator_class = operator_class_of(index);
    scan->memory = memory;
    scan->searcher_memory =
        AllocSetContextCreate(memory, "pgsieve searcher", ALLOCSET_DEFAULT_SIZES);
    scan->query_memory = AllocSetContextCreate(memory, "pgsieve query", ALLOCSET_DEFAULT_SIZES);
    if (last_scan_table == index->rd_index->indrelid && last_scan_work.searches > 0)
        scan->rows_expected = last_scan_work.returned / last_scan_work.searches;
    descriptor->opaque = scan;
    ItemPointerSetInvalid(&descriptor->xs_heaptid);

    /* The executor reads these only to reorder rows, which we never ask of it. */
    descriptor->xs_orderbyvals = MemoryContextAllocZero(memory, sizeof(Datum));
    descriptor->xs_orderbynulls = MemoryContextAllocZero(memory, sizeof(bool));
    return descriptor;
}

/* The executor took no row after the one that it was last given. */
static void note_last_row(ScanOpaque *scan) {
    double (*work_ns)(const Work *, uint32) = scan->operator_class->method->work_ns;

    if (scan->stage == STAGE_LIKELY_ROWS)
        likely_rows_promote(&scan->likely, scan->next_match - 1);
    else if (scan->stage == STAGE_SEARCH)
        likely_rows_add(&scan->likely, scan->tids[scan->next_match - 1],
                        work_ns(&scan->view->work, scan->width) -
                            work_ns(&scan->before_search, scan->width));
}

void am_rescan(IndexScanDesc descriptor, ScanKey keys, int key_count, ScanKey orders,
               int order_count) {
    ScanOpaque *scan = descriptor->opaque;

    if (keys != NULL && descriptor->numberOfKeys > 0)
        memmove(descriptor->keyData, keys, descriptor->numberOfKeys * sizeof(ScanKeyData));
    if (orders != NULL && descriptor->numberOfOrderBys > 0)
        memmove(descriptor->orderByData, orders, sizeof(ScanKeyData));
    if (scan->rows_taken > 0 && scan->next_match > 0 && !scan->query.ordered)
        note_last_row(scan);
    MemoryContextReset(scan->query_memory);
    scan->stage = STAGE_UNSTARTED;
    scan->next_match = scan->matches.count = 0;
    scan->listed = NULL;
    if (scan->rows_taken > 0)
        scan->rows_expected = scan->rows_taken;
    scan->rows_taken = 0;
}

void am_restrict_scan(IndexScanDesc descriptor, const TidList *listed) {
    ((ScanOpaque *)descriptor->opaque)->listed = listed;
}

void am_watch_scan(IndexScanDesc descriptor, const ScanWatcher *watcher) {
    ((ScanOpaque *)descriptor->opaque)->watcher = watcher;
}

static bool changed_after(Snapshot snapshot, int catalog, Relation index) {
    HeapTuple row = SearchSysCache1(catalog, ObjectIdGetDatum(RelationGetRelid(index)));
    bool changed;

    if (!HeapTupleIsValid(row))
        elog(ERROR, "cache lookup failed for index %u", RelationGetRelid(index));
    changed = XidInMVCCSnapshot(HeapTupleHeaderGetXmin(row->t_data), snapshot);
    ReleaseSysCache(row);
    return changed;
}

/*
 * A build leaves out deleted rows, and waits only for the primary's snapshots that could see them.
 * Each kind of build ends by writing one of these two catalog rows.
 */
static void check_built_before(Snapshot snapshot, Relation index) {
    if (changed_after(snapshot, INDEXRELID, index) || changed_after(snapshot, RELOID, index))
        ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                errmsg("canceling statement due to conflict with recovery"),
                errdetail("Index \"%s\" was built or altered after the query took its snapshot.",
                          RelationGetRelationName(index)),
                errhint("Repeat the transaction."));
}

static void open_view(IndexScanDesc descriptor, ScanOpaque *scan) {
    MemoryContext outer = MemoryContextSwitchTo(scan->memory);

    if (!IsMVCCSnapshot(descriptor->xs_snapshot) || descriptor->xs_want_itup)
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("index \"%s\" cannot serve index-only scans or exclusion constraints",
                       RelationGetRelationName(descriptor->indexRelation)));
    if (descriptor->xs_snapshot->takenDuringRecovery)
        check_built_before(descriptor->xs_snapshot, descriptor->indexRelation);
    scan->columns = filter_columns_of(descriptor->indexRelation);
    scan->view = view_open(descriptor->indexRelation, &scan->operator_class->method->format);
    MemoryContextSwitchTo(outer);
}

static void open_searcher(IndexScanDesc descriptor, ScanOpaque *scan) {
    View *view = scan->view;
    MemoryContext outer = MemoryContextSwitchTo(scan->searcher_memory);
    Part *parts;
    int count = 0;

    MemoryContextReset(scan->searcher_memory);
    parts = palloc(view->part_count * sizeof(Part));
    for (int i = 0; i < view->part_count; i++)
        if (view->parts[i].width == (uint32)scan->width)
            parts[count++] = view->parts[i];
    scan->scope =
        (SearchScope){descriptor, scan->operator_class, scan->width, count, parts, &view->work};
    scan->searcher = count > 0 ? scan->operator_class->method->open_searcher(&scan->scope) : NULL;
    scan->likely = (LikelyRows){0};

    /* A bitmap scan, which has no heap, reads all its rows anyway. */
    if (count > 0 && !scan->query.ordered && scan->query.condition_count > 0 &&
        descriptor->heapRelation != NULL)
        likely_rows_sample(&scan->likely, &scan->scope, &scan->query);
    MemoryContextSwitchTo(outer);
}

static void enter_stage(ScanOpaque *scan, ScanStage stage) {
    scan->stage = stage;
    scan->next_part = 0;
    scan->next_row = 0;
}

static void start_query(IndexScanDesc descriptor, ScanOpaque *scan) {
    SearchQuery *query = &scan->query;

    if (scan->view == NULL)
        open_view(descriptor, scan);
    scan->view->work.searches++;
    pgstat_count_index_scan(descriptor->indexRelation);
#if PG_VERSION_NUM >= 180000
    if (descriptor->instrument)
        descriptor->instrument->nsearches++;
#endif

    scan->width = read_query(descriptor, scan->operator_class, query);
    if (scan->columns->count > 0 &&
        !read_column_keys(descriptor, scan->columns, &scan->column_conditions))
        scan->width = NO_MATCH;
    query->listed = scan->listed;
    enter_stage(scan, scan->width == NO_MATCH ? STAGE_DONE : STAGE_OTHER_WIDTHS);
}

/* Lists a part's next rows that pass the filter, by their place among those. */
static int list_passing_rows(ScanOpaque *scan, const Part *part) {
    const uint32 *rows;
    uint32 count;

    if (scan->next_row == 0)
        scan->listing_filter = row_filter_create(scan->column_conditions, part);
    rows = row_filter_list(scan->listing_filter, &count);
    count = Min(count - scan->next_row, MAX_MATCHES);
    part_tids(part, rows + scan->next_row, (int)count, scan->tids);
    return (int)count;
}

static int list_part_rows(ScanOpaque *scan, const Part *part) {
    uint32 count = Min(part->rows - scan->next_row, MAX_MATCHES);

    if (scan->column_conditions != NULL)
        return list_passing_rows(scan, part);
    part_tid_range(part, scan->next_row, count, scan->tids);
    return (int)count;
}

/* Lists the next rows of the parts that the current stage covers; false when none is left. */
static bool list_rows(ScanOpaque *scan) {
    for (; scan->next_part < scan->view->part_count; scan->next_part++, scan->next_row = 0) {
        const Part *part = &scan->view->parts[scan->next_part];
        bool is_null = part->width == NULL_WIDTH;
        bool wanted = scan->stage != STAGE_OTHER_WIDTHS
                          ? is_null
                          : !is_null && (int)part->width != scan->width;

        scan->matches.count = wanted ? list_part_rows(scan, part) : 0;
        if (scan->matches.count > 0) {
            scan->matches.recheck = true;
            scan->next_row += scan->matches.count;
            return true;
        }
    }
    return false;
}

static RowFilter **make_filters(const SearchScope *scope, const ColumnConditions *conditions) {
    RowFilter **filters = (RowFilter **)palloc(scope->part_count * sizeof(RowFilter *));

    for (int i = 0; i < scope->part_count; i++)
        filters[i] = row_filter_create(conditions, &scope->parts[i]);
    return filters;
}

/* False if there is nothing to search. */
static bool offer_likely_rows(IndexScanDesc descriptor, ScanOpaque *scan) {
    if (scan->width <= 0)
        return false;
    if (scan->scope.width != (uint32)scan->width)
        open_searcher(descriptor, scan);
    if (scan->searcher == NULL)
        return false;
    memcpy(scan->tids, scan->likely.tids, sizeof(scan->likely.tids));
    scan->matches.count = scan->likely.count;
    scan->matches.recheck = true;
    return true;
}

static void start_search(ScanOpaque *scan) {
    likely_rows_fail(&scan->likely);
    scan->before_search = scan->view->work;
    if (scan->is_searching)
        scan->finished_in_a_row = 0;
    scan->is_searching = true;
    scan->rows_found = 0;
    scan->batches = 0;
    scan->query.reads_all = scan->finished_in_a_row >= FINISHED_WITHOUT_LIMIT;
    if (scan->column_conditions != NULL)
        scan->query.filters = make_filters(&scan->scope, scan->column_conditions);
    scan->operator_class->method->start_search(scan->searcher, &scan->query);
}

/* Drops the rows that fail, along with their places, and returns how many are left. */
static int keep_passing(RowFilter *filter, uint32 *rows, int *places, int count) {
    bool passes[MAX_MATCHES];
    int kept = 0;

    row_filter_test(filter, rows, count, passes);
    for (int i = 0; i < count; i++) {
        rows[kept] = rows[i];
        places[kept] = places[i];
        kept += passes[i];
    }
    return kept;
}

/* Reads the TIDs of one part at a time, so that their cache misses overlap. */
static void find_tids(const Part *parts, RowFilter *const *filters, const Matches *matches,
                      ItemPointerData *tids) {
    bool done[MAX_MATCHES] = {0};

    for (int first = 0; first < matches->count; first++) {
        uint32 rows[MAX_MATCHES];
        ItemPointerData found[MAX_MATCHES];
        int places[MAX_MATCHES], count = 0;

        if (done[first])
            continue;
        for (int i = first; i < matches->count; i++)
            if (matches->parts[i] == matches->parts[first]) {
                done[i] = true;
                ItemPointerSetInvalid(&tids[i]);
                places[count] = i;
                rows[count++] = matches->rows[i];
            }
        if (filters != NULL)
            count = keep_passing(filters[matches->parts[first]], rows, places, count);
        part_tids(&parts[matches->parts[first]], rows, count, found);
        for (int i = 0; i < count; i++)
            tids[places[i]] = found[i];
    }
}

/* Takes the searcher's next batch; false when no row is left. */
static bool search_rows(ScanOpaque *scan) {
    Matches *matches = &scan->matches;

    matches->wanted = next_batch_rows(scan->rows_found);
    matches->room = scan->query.ordered ? Max(matches->wanted, LEAST_ROOM) : MAX_MATCHES;
    matches->rejected = 0;
    scan->operator_class->method->next_matches(scan->searcher, matches);
    find_tids(scan->scope.parts, scan->query.filters, matches, scan->tids);
    likely_rows_remove_from(&scan->likely, scan->tids, matches->count);
    scan->rows_found += matches->count;
    scan->batches++;
    scan->view->work.returned += matches->rejected;
    scan->is_searching = matches->count + matches->rejected > 0;
    scan->finished_in_a_row += !scan->is_searching;
    return scan->is_searching;
}

/* Takes one step, which may leave scan->matches empty. */
static void advance(IndexScanDesc descriptor, ScanOpaque *scan) {
    bool has_nulls = scan->query.condition_count == 0;
    bool nulls_first = has_nulls && has_order_flag(descriptor, ORDER_NULLS_FIRST);
    ScanStage after_search = has_nulls && !nulls_first ? STAGE_NULLS : STAGE_DONE;

    switch (scan->stage) {
    case STAGE_UNSTARTED:
        start_query(descriptor, scan);
        break;
    case STAGE_OTHER_WIDTHS:
        if (!list_rows(scan))
            enter_stage(scan, STAGE_FIRST_NULLS);
        break;
    case STAGE_FIRST_NULLS:
        if (!nulls_first || !list_rows(scan))
            enter_stage(scan,
                        offer_likely_rows(descriptor, scan) ? STAGE_LIKELY_ROWS : after_search);
        break;
    case STAGE_LIKELY_ROWS:
        start_search(scan);
        enter_stage(scan, STAGE_SEARCH);
        break;
    case STAGE_SEARCH:
        if (!search_rows(scan))
            enter_stage(scan, after_search);
        break;
    default:
        if (!list_rows(scan))
            scan->stage = STAGE_DONE;
    }
}

/* The search for the first batch is left out: the planner knew its cost, whatever the filter. */
static bool may_go_on(IndexScanDesc descriptor, ScanOpaque *scan) {
    double (*work_ns)(const Work *, uint32) = scan->operator_class->method->work_ns;
    Work before = scan->reported;
    double ns = 0;

    if (scan->view == NULL)
        return true;
    scan->reported = scan->view->work;
    if (scan->stage == STAGE_UNSTARTED)
        return true;
    if (scan->stage == STAGE_SEARCH && scan->batches > 1)
        ns = work_ns(&scan->reported, scan->width) - work_ns(&before, scan->width);
    return scan->watcher->may_go_on(scan->watcher->context, descriptor, ns,
                                    scan->reported.returned - before.returned);
}

static bool refill(IndexScanDesc descriptor, ScanOpaque *scan) {
    MemoryContext outer = MemoryContextSwitchTo(scan->query_memory);

    scan->next_match = scan->read_ahead_to = scan->matches.count = 0;
    while (scan->matches.count == 0 && scan->stage != STAGE_DONE) {
        CHECK_FOR_INTERRUPTS();
        if (scan->watcher == NULL || may_go_on(descriptor, scan))
            advance(descriptor, scan);
        else
            scan->stage = STAGE_DONE;
    }
    MemoryContextSwitchTo(outer);
    return scan->matches.count > 0;
}

static ItemPointer next_tid(IndexScanDesc descriptor, ScanOpaque *scan) {
    while (scan->next_match < scan->matches.count || refill(descriptor, scan)) {
        ItemPointer tid = &scan->tids[scan->next_match++];

        if (ItemPointerIsValid(tid)) {
            scan->view->work.returned++;
            return tid;
        }
    }
    return NULL;
}

/* Far more rows may be found than the LIMIT will take, so only the likely ones are read. */
static void read_rows_ahead(IndexScanDesc descriptor, ScanOpaque *scan, int first) {
    int likely =
        scan->rows_taken < scan->rows_expected
            ? (int)Min(scan->rows_expected - scan->rows_taken, Max(scan->rows_taken, LEAST_ROOM))
            : next_batch_rows(scan->rows_taken);
    int count = Min(scan->matches.count - first, likely);

    read_heap_ahead(descriptor->heapRelation, scan->tids + first, count);
    scan->read_ahead_to = first + count;
}

bool am_get_tuple(IndexScanDesc descriptor, ScanDirection direction) {
    ScanOpaque *scan = descriptor->opaque;
    ItemPointer tid;

    if (ItemPointerIsValid(&descriptor->xs_heaptid))
        note_heap_buffer(descriptor->heapRelation, &descriptor->xs_heaptid);
    tid = next_tid(descriptor, scan);
    if (tid == NULL)
        return false;
    if (scan->next_match > scan->read_ahead_to)
        read_rows_ahead(descriptor, scan, scan->next_match - 1);
    scan->rows_taken++;
    prefetch_heap_rows(descriptor, scan->tids, scan->matches.count, scan->next_match - 1);
    descriptor->xs_heaptid = *tid;
    descriptor->xs_recheck = scan->matches.recheck && !has_lossy_keys(descriptor);
    descriptor->xs_recheckorderby = false;
    return true;
}

int64 am_get_bitmap(IndexScanDesc descriptor, TIDBitmap *bitmap) {
    ScanOpaque *scan = descriptor->opaque;
    int64 count = 0;

    for (ItemPointer tid; (tid = next_tid(descriptor, scan)) != NULL; count++)
        tbm_add_tuples(bitmap, tid, 1, scan->matches.recheck);
    return count;
}

void am_end_scan(IndexScanDesc descriptor) {
    ScanOpaque *scan = descriptor->opaque;

    if (scan->view != NULL) {
        last_scan_work = scan->view->work;
        last_scan_table = descriptor->indexRelation->rd_index->indrelid;
    }
    MemoryContextDelete(scan->memory);
}
