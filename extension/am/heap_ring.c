/*
 * heap_ring.c: pinning pages through a ring just before PostgreSQL reads them.
 *
 * Neither a fetch nor detoasting takes a ring. But a second pin by one backend does not count as a
 * use, so a page that we hold meanwhile stays in ours.
 */
#include "am/heap_ring.h"

#include "access/detoast.h"
#include "access/genam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/toast_internals.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

HeapRing heap_ring_make(Relation heap, Relation index, BufferAccessStrategy strategy) {
    HeapRing ring = {heap};
    AttrNumber column = index->rd_index->indkey.values[0];

    if (strategy == NULL || heap->rd_tableam != GetHeapamTableAmRoutine())
        return ring;
    ring.strategy = strategy;
    if (column != InvalidAttrNumber)
        ring.columns = bms_make_singleton(column - FirstLowInvalidHeapAttributeNumber);
    pull_varattnos((Node *)RelationGetIndexExpressions(index), 1, &ring.columns);
    return ring;
}

static void pin(HeapRing *ring, Relation table, const ItemPointerData *tid) {
    if (ring->strategy != NULL && ring->count < MOST_RING_PINS)
        ring->pins[ring->count++] = ReadBufferExtended(
            table, MAIN_FORKNUM, ItemPointerGetBlockNumber(tid), RBM_NORMAL, ring->strategy);
}

void heap_ring_pin_row(HeapRing *ring, const ItemPointerData *tid) {
    pin(ring, ring->heap, tid);
}

/* The TOAST table's index leads from a value's id to its chunks. */
static void pin_chunks(HeapRing *ring, Oid table, Oid value) {
    Relation toast = table_open(table, AccessShareLock), *indexes;
    int count, valid = toast_open_indexes(toast, AccessShareLock, &indexes, &count);
#if PG_VERSION_NUM >= 180000
    IndexScanDesc scan = index_beginscan(toast, indexes[valid], SnapshotAny, NULL, 1, 0);
#else
    IndexScanDesc scan = index_beginscan(toast, indexes[valid], SnapshotAny, 1, 0);
#endif
    BlockNumber last = InvalidBlockNumber;
    ScanKeyData key;

    ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(value));
    index_rescan(scan, &key, 1, NULL, 0);
    for (ItemPointer tid; (tid = index_getnext_tid(scan, ForwardScanDirection)) != NULL;) {
        if (ItemPointerGetBlockNumber(tid) != last)
            pin(ring, toast, tid);
        last = ItemPointerGetBlockNumber(tid);
    }
    index_endscan(scan);
    toast_close_indexes(indexes, count, AccessShareLock);
    table_close(toast, NoLock); /* the lock keeps its pinned pages from truncation */
}

void heap_ring_pin_toast(HeapRing *ring, TupleTableSlot *row) {
    for (int member = -1; (member = bms_next_member(ring->columns, member)) >= 0;) {
        int column = member + FirstLowInvalidHeapAttributeNumber;
        struct varatt_external pointer;
        bool is_null;
        Datum value;

        if (column <= 0 || TupleDescAttr(row->tts_tupleDescriptor, column - 1)->attlen != -1)
            continue;
        value = slot_getattr(row, column, &is_null);
        if (is_null || !VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(value)))
            continue;
        VARATT_EXTERNAL_GET_POINTER(pointer, DatumGetPointer(value));
        pin_chunks(ring, pointer.va_toastrelid, pointer.va_valueid);
    }
}

void heap_ring_unpin(HeapRing *ring) {
    while (ring->count > 0)
        ReleaseBuffer(ring->pins[--ring->count]);
}
