/*
 * tid_map.c: a segment's TIDs in order, and an interpolation search in them.
 */
#include "scann/tid_map.h"

#include "catalog/pg_operator_d.h"
#include "catalog/pg_type_d.h"
#include "executor/tuptable.h"
#include "port/pg_bitutils.h"
#include "utils/tuplesort.h"

#include "core/common/random.h"

#define GUESSES 4 /* interpolations, before a search falls back on bisection */
#define TAIL_BITS_PER_TID 64

static uint64 tid_number(const ItemPointerData *tid) {
    return (uint64)ItemPointerGetBlockNumberNoCheck(tid) << 16 |
           ItemPointerGetOffsetNumberNoCheck(tid);
}

bool tids_rise(ItemPointerData *last, const ItemPointerData *tids, uint32 count) {
    for (uint32 i = 0; i < count; *last = tids[i++])
        if (tid_number(&tids[i]) < tid_number(last))
            return false;
    return true;
}

struct TidMapWriter {
    TidMap map;
    ArrayWriter *tids;
    ArrayWriter *rows;
    Tuplesortstate *sort; /* NULL if the TIDs come in order */
    TupleTableSlot *slot;
};

TidMapWriter *tid_map_begin(const SegmentBuild *build, bool in_order, size_t memory_bytes) {
    TidMapWriter *writer = palloc0(sizeof(TidMapWriter));
    uint32 count = build->rows;
    TupleDesc columns;

    writer->tids = array_begin(build->writer, sizeof(ItemPointerData), count, &writer->map.tids);
    writer->rows = array_begin(build->writer, sizeof(uint32), count, &writer->map.rows);
    if (in_order)
        return writer;
    columns = CreateTemplateTupleDesc(2);
    TupleDescInitBuiltinEntry(columns, 1, "tid", INT8OID, -1, 0);
    TupleDescInitBuiltinEntry(columns, 2, "row", INT4OID, -1, 0);
    writer->sort = tuplesort_begin_heap(
        columns, 1, &(AttrNumber){1}, &(Oid){Int8LessOperator}, &(Oid){InvalidOid}, &(bool){false},
        (int)Min(memory_bytes / 1024, INT_MAX), NULL, TUPLESORT_NONE);
    writer->slot = MakeSingleTupleTableSlot(columns, &TTSOpsVirtual);
    return writer;
}

static void write_pair(TidMapWriter *writer, const ItemPointerData *tid, uint32 row) {
    array_add(writer->tids, tid, 1);
    array_add(writer->rows, &row, 1);
}

void tid_map_add(TidMapWriter *writer, const ItemPointerData *tid, uint32 row) {
    TupleTableSlot *slot = writer->slot;

    if (writer->sort == NULL) {
        write_pair(writer, tid, row);
        return;
    }
    ExecClearTuple(slot);
    slot->tts_values[0] = Int64GetDatum((int64)tid_number(tid));
    slot->tts_values[1] = UInt32GetDatum(row);
    slot->tts_isnull[0] = slot->tts_isnull[1] = false;
    tuplesort_puttupleslot(writer->sort, ExecStoreVirtualTuple(slot));
}

static void write_sorted(TidMapWriter *writer) {
    TupleTableSlot *slot =
        MakeSingleTupleTableSlot(writer->slot->tts_tupleDescriptor, &TTSOpsMinimalTuple);

    tuplesort_performsort(writer->sort);
    while (tuplesort_gettupleslot(writer->sort, true, false, slot, NULL)) {
        ItemPointerData tid;
        uint64 number;

        slot_getallattrs(slot);
        number = DatumGetInt64(slot->tts_values[0]);
        ItemPointerSet(&tid, (BlockNumber)(number >> 16), (OffsetNumber)number);
        write_pair(writer, &tid, DatumGetUInt32(slot->tts_values[1]));
    }
    tuplesort_end(writer->sort);
}

TidMap tid_map_end(TidMapWriter *writer) {
    if (writer->sort != NULL)
        write_sorted(writer);
    array_end(writer->tids);
    array_end(writer->rows);
    return writer->map;
}

void tid_map_read(const Segment *segment, const TidMap *map, uint32 first, uint32 count,
                  ItemPointerData *tids, uint32 *rows) {
    SegmentArray own = tid_array(segment->info.rows);

    segment_copy(segment, map->tids.count > 0 ? &map->tids : &own, first, count, tids);
    if (map->rows.count > 0)
        segment_copy(segment, &map->rows, first, count, rows);
    for (uint32 i = 0; i < count && map->rows.count == 0; i++)
        rows[i] = first + i;
}

typedef struct TidLookup {
    const Segment *segment;
    SegmentArray tids, rows;
    uint64 first, last;
    double rows_per_block;
} TidLookup;

ALWAYS_INLINE uint64 tid_at(const TidLookup *lookup, uint32 place) {
    ItemPointerData tid;

    segment_cached_item(lookup->segment, &lookup->tids, place, sizeof(tid), &tid);
    return tid_number(&tid);
}

static TidLookup lookup_make(const Segment *segment, const TidMap *map) {
    uint32 rows = segment->info.rows;
    TidLookup lookup = {segment, map->tids.count > 0 ? map->tids : tid_array(rows), map->rows};
    uint64 last_block;

    lookup.first = tid_at(&lookup, 0);
    lookup.last = tid_at(&lookup, rows - 1);
    last_block = lookup.last >> 16;

    /* The last block is seldom full, so it is left out. */
    lookup.rows_per_block = Max((double)rows - (uint16)lookup.last, 1) /
                            (double)Max(last_block - (lookup.first >> 16), 1);
    return lookup;
}

ALWAYS_INLINE int64 rows_between(const TidLookup *lookup, uint64 from, uint64 to) {
    int64 blocks = (int64)(to >> 16) - (int64)(from >> 16);

    return (int64)((double)blocks * lookup->rows_per_block + 0.5) + (uint16)to - (uint16)from;
}

/* The row with this TID, or -1. */
ALWAYS_INLINE int64 find_row(const TidLookup *lookup, uint64 wanted) {
    const SegmentArray *rows = &lookup->rows;
    int64 low = 0, high = (int64)lookup->tids.count - 1, place = 0;
    uint64 found = lookup->first;
    uint32 row;

    if (wanted < lookup->first || wanted > lookup->last)
        return -1;
    for (int step = 0; found != wanted; step++) {
        if (found < wanted)
            low = place + 1;
        else
            high = place - 1;
        if (low > high)
            return -1;
        place = step < GUESSES ? place + rows_between(lookup, found, wanted) : (low + high) / 2;
        place = Min(Max(place, low), high);
        found = tid_at(lookup, (uint32)place);
    }
    if (rows->count == 0)
        return place;
    segment_cached_item(lookup->segment, rows, (uint32)place, sizeof(row), &row);
    return row;
}

RowList listed_segment_rows(const Segment *segment, const TidMap *map, const TidList *listed) {
    TidLookup lookup = lookup_make(segment, map);
    RowList list = {0, palloc(Min(listed->count, segment->info.rows) * sizeof(uint32))};

    for (uint32 i = 0; i < listed->count && list.count < segment->info.rows; i++) {
        int64 row = find_row(&lookup, tid_number(&listed->tids[i]));

        if (row >= 0)
            list.rows[list.count++] = (uint32)row;
    }
    return list;
}

/* The tail has no order, so its TIDs are tested against a bitmap of hashes. */
RowList listed_tail_rows(const Part *part, const TidList *listed) {
    uint64 mask = pg_nextpower2_64(((uint64)listed->count + 1) * TAIL_BITS_PER_TID) - 1;
    uint8 *bits = host_alloc(mask / 8 + 1);
    RowList list = {0, palloc(part->rows * sizeof(uint32))};

    for (uint32 i = 0; i < listed->count; i++) {
        uint64 bit = mix_bits(tid_number(&listed->tids[i])) & mask;

        bits[bit / 8] |= 1 << bit % 8;
    }
    for (uint32 row = 0; row < part->rows; row++) {
        uint64 bit = mix_bits(tid_number(&part->tail->tids[row])) & mask;

        if (bits[bit / 8] & 1 << bit % 8)
            list.rows[list.count++] = row;
    }
    return list;
}

void tid_map_verify(const Segment *segment, const TidMap *map) {
    SegmentArray tids = tid_array(segment->info.rows);
    TidLookup lookup = lookup_make(segment, map);

    for (uint32 row = 0; row < segment->info.rows; row++) {
        ItemPointerData tid;

        segment_cached_item(segment, &tids, row, sizeof(tid), &tid);
        if (find_row(&lookup, tid_number(&tid)) != row)
            report_damage(segment->index, "A row cannot be found by its TID.");
    }
}
