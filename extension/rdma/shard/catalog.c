/*
 * catalog.c: reading and writing pgsieve_shard_tables and pgsieve_shard_entries.
 */
#include "rdma/shard/catalog.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

/* The columns of the two tables. */
enum {
    OWN_TABLE,
    TABLE_ID,
    PLACE,
    SHARD_COUNT,
    KEY,
    CODE,
    LAYOUT,
    LAYOUT_ROWS,
    COMPLETE,
    COLUMNS
};
enum {
    CHUNK_TABLE,
    HOME,
    WRITER,
    WRITTEN,
    ENTRIES,
    CHUNK_COLUMNS
};

#define TABLES "pgsieve_shard_tables"
#define CHUNKS "pgsieve_shard_entries"
#define ANY_HOME (-1)

typedef struct Reading {
    Relation catalog;
    Snapshot snapshot;
    ScanKeyData keys[2];
    SysScanDesc scan;
    HeapTuple row;
    Datum values[COLUMNS];
} Reading;

static Relation open_catalog(const char *name, LOCKMODE lock) {
    Oid schema = get_extension_schema(get_extension_oid("pgsieve_rdma", false));

    return table_open(get_relname_relid(name, schema), lock);
}

static void start_reading(Reading *reading, const char *name, LOCKMODE lock, Oid table, int home) {
    reading->catalog = open_catalog(name, lock);
    reading->snapshot = RegisterSnapshot(GetLatestSnapshot());
    reading->scan = NULL;
    ScanKeyInit(&reading->keys[0], CHUNK_TABLE + 1, BTEqualStrategyNumber, F_OIDEQ, table);
    ScanKeyInit(&reading->keys[1], HOME + 1, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(home));
}

/* After the last row, the next call starts again. */
static bool read_row(Reading *reading) {
    bool nulls[COLUMNS];

    CHECK_FOR_INTERRUPTS();
    if (reading->scan == NULL)
        reading->scan = systable_beginscan(
            reading->catalog, linitial_oid(RelationGetIndexList(reading->catalog)), true,
            reading->snapshot, DatumGetInt32(reading->keys[1].sk_argument) == ANY_HOME ? 1 : 2,
            reading->keys);
    reading->row = systable_getnext(reading->scan);
    if (reading->row == NULL) {
        systable_endscan(reading->scan);
        reading->scan = NULL;
        return false;
    }
    heap_deform_tuple(reading->row, RelationGetDescr(reading->catalog), reading->values, nulls);
    return true;
}

static void end_reading(Reading *reading) {
    if (reading->scan != NULL)
        systable_endscan(reading->scan);
    UnregisterSnapshot(reading->snapshot);
    table_close(reading->catalog, NoLock);
}

ShardTable *read_shard_table(Oid oid, bool with_placement) {
    ShardTable *table = palloc(sizeof(ShardTable));
    Reading reading;

    start_reading(&reading, TABLES, AccessShareLock, oid, ANY_HOME);
    if (!read_row(&reading))
        ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
                errmsg("table \"%s\" is not a shard", get_rel_name(oid)),
                errhint("Shards are made by pgsieve_create_shards."));
    table->oid = oid;
    table->table_id = DatumGetInt64(reading.values[TABLE_ID]);
    table->place = DatumGetInt32(reading.values[PLACE]);
    table->placement.shard_count = DatumGetInt32(reading.values[SHARD_COUNT]);
    table->key_column = *DatumGetName(reading.values[KEY]);
    table->code_column = *DatumGetName(reading.values[CODE]);
    table->layout_rows = DatumGetInt64(reading.values[LAYOUT_ROWS]);
    table->complete = DatumGetBool(reading.values[COMPLETE]);
    if (with_placement) {
        table->layout = DatumGetByteaPCopy(reading.values[LAYOUT]);
        unpack_placement(table->layout, table->table_id, table->placement.shard_count,
                         &table->placement);
    }
    end_reading(&reading);
    return table;
}

void write_shard_table(const ShardTable *table) {
    Datum values[COLUMNS] = {[OWN_TABLE] = ObjectIdGetDatum(table->oid),
                             [TABLE_ID] = Int64GetDatum(table->table_id),
                             [PLACE] = UInt32GetDatum(table->place),
                             [SHARD_COUNT] = UInt32GetDatum(table->placement.shard_count),
                             [KEY] = NameGetDatum(&table->key_column),
                             [CODE] = NameGetDatum(&table->code_column),
                             [LAYOUT] = PointerGetDatum(table->layout),
                             [LAYOUT_ROWS] = Int64GetDatum(table->layout_rows),
                             [COMPLETE] = BoolGetDatum(table->complete)};
    bool nulls[COLUMNS] = {0};
    Reading reading;
    HeapTuple row;

    start_reading(&reading, TABLES, RowExclusiveLock, table->oid, ANY_HOME);
    row = heap_form_tuple(RelationGetDescr(reading.catalog), values, nulls);
    if (read_row(&reading))
        CatalogTupleUpdate(reading.catalog, &reading.row->t_self, row);
    else
        CatalogTupleInsert(reading.catalog, row);
    end_reading(&reading);
    CommandCounterIncrement();
}

void store_chunk(Oid table, const ChunkHeader *header, const uint64 *entries, size_t bytes) {
    Relation catalog = open_catalog(CHUNKS, RowExclusiveLock);
    Datum values[CHUNK_COLUMNS] = {
        [CHUNK_TABLE] = ObjectIdGetDatum(table),
        [HOME] = UInt32GetDatum(header->home),
        [WRITER] = UInt64GetDatum(header->writer),
        [WRITTEN] = UInt64GetDatum(header->written),
        [ENTRIES] = PointerGetDatum(cstring_to_text_with_len((const char *)entries, (int)bytes))};
    bool nulls[CHUNK_COLUMNS] = {0};

    CatalogTupleInsert(catalog, heap_form_tuple(RelationGetDescr(catalog), values, nulls));
    table_close(catalog, NoLock);
}

void forget_chunks(Oid table, uint32 home, uint64 before) {
    Reading reading;

    start_reading(&reading, CHUNKS, RowExclusiveLock, table, (int)home);
    while (read_row(&reading))
        if (DatumGetUInt64(reading.values[WRITER]) < before)
            CatalogTupleDelete(reading.catalog, &reading.row->t_self);
    end_reading(&reading);
}

void visit_chunks(Oid table, const ChunkVisitor *visitors, int count, void *context) {
    Reading reading;

    start_reading(&reading, CHUNKS, AccessShareLock, table, ANY_HOME);
    for (int i = 0; i < count; i++)
        while (read_row(&reading)) {
            bytea *stored = DatumGetByteaPCopy(reading.values[ENTRIES]);
            size_t bytes = VARSIZE(stored) - VARHDRSZ;

            /* Moving them over the length word aligns them. */
            visitors[i](context, memmove(stored, VARDATA(stored), bytes), bytes / sizeof(uint64));
            pfree(stored);
        }
    end_reading(&reading);
}

int64 rows_written(const ShardTable *table) {
    Reading reading;
    int64 written = 0;

    start_reading(&reading, CHUNKS, AccessShareLock, table->oid, (int)table->place);
    while (read_row(&reading))
        written += DatumGetInt64(reading.values[WRITTEN]);
    end_reading(&reading);
    return written;
}
