/*
 * catalog.h: what a shard stores for each of its tables: its place, and the entries that it owns.
 *
 * These functions check no privilege, and see all that is committed whatever the isolation level.
 */
#ifndef PGSIEVE_RDMA_SHARD_CATALOG_H
#define PGSIEVE_RDMA_SHARD_CATALOG_H

#include "rdma/placement.h"

typedef struct ShardTable {
    Oid oid;
    int64 table_id; /* the same on all of its shards */
    uint32 place;   /* from 0 */
    NameData key_column;
    NameData code_column;
    bytea *layout;
    int64 layout_rows; /* how many the layout was chosen for */
    bool complete;     /* false while entries are being dealt out for a new layout */
    Placement placement;
} ShardTable;

/* Raises an error if the table is not a shard. The placement is filled only on request. */
ShardTable *read_shard_table(Oid table, bool with_placement);
void write_shard_table(const ShardTable *table);

void store_chunk(Oid table, const ChunkHeader *header, const uint64 *entries, size_t bytes);

/* Deletes one home's chunks whose writers are older than `before`. */
void forget_chunks(Oid table, uint32 home, uint64 before);

typedef void (*ChunkVisitor)(void *context, const uint64 *entries, size_t words);

/* Shows all chunks to each visitor in turn. All see the same ones. */
void visit_chunks(Oid table, const ChunkVisitor *visitors, int count, void *context);

/* How many versions of this shard's own rows have been given entries. */
int64 rows_written(const ShardTable *table);

#endif
