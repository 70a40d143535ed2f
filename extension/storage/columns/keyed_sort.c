/*
 * keyed_sort.c: a tuplesort of bytea values that begin with the key, most significant byte first.
 * Their abbreviated keys are then exactly our keys.
 */
#include "storage/columns/keyed_sort.h"

#include "catalog/pg_type.h"
#include "port/pg_bswap.h"
#include "utils/tuplesort.h"

#include "core/common/host.h"

/* The length word, the key, and padding. */
#define HEADER_BYTES 16

#define STEPS_BETWEEN_CHECKS 256

struct KeyedSort {
    Tuplesortstate *state;
    StringInfoData record;
    uint64 taken;
};

void check_interrupts_at_times(uint64 step) {
    if (step % STEPS_BETWEEN_CHECKS == 0)
        host_check_interrupts();
}

KeyedSort *keyed_sort_begin(size_t memory_bytes) {
    KeyedSort *sort = palloc0(sizeof(KeyedSort));

    sort->state = tuplesort_begin_datum(
        BYTEAOID, lookup_type_cache(BYTEAOID, TYPECACHE_LT_OPR)->lt_opr, InvalidOid, false,
        sort_kilobytes(memory_bytes), NULL, TUPLESORT_NONE);
    initStringInfo(&sort->record);
    appendStringInfoSpaces(&sort->record, HEADER_BYTES);
    return sort;
}

void keyed_sort_add(KeyedSort *sort, uint64 key, Bytes bytes) {
    StringInfo record = &sort->record;
    uint64 big_endian = pg_hton64(key);

    record->len = HEADER_BYTES;
    appendBinaryStringInfo(record, bytes.data, (int)bytes.size);
    SET_VARSIZE(record->data, record->len);
    memcpy(VARDATA(record->data), &big_endian, sizeof(big_endian));
    tuplesort_putdatum(sort->state, PointerGetDatum(record->data), false);
}

Keyed keyed_sort_next(KeyedSort *sort) {
    const char *record;
    uint64 big_endian;
    Datum datum;
    bool is_null;

    if (sort->taken == 0)
        tuplesort_performsort(sort->state);
    check_interrupts_at_times(sort->taken++);
    if (!tuplesort_getdatum(sort->state, true, false, &datum, &is_null, NULL))
        return (Keyed){END_OF_KEYS};
    record = DatumGetPointer(datum);
    memcpy(&big_endian, record + VARHDRSZ, sizeof(big_endian));
    return (Keyed){pg_ntoh64(big_endian), {record + HEADER_BYTES, VARSIZE(record) - HEADER_BYTES}};
}

void keyed_sort_end(KeyedSort *sort) {
    tuplesort_end(sort->state);
    pfree(sort->record.data);
    pfree(sort);
}
