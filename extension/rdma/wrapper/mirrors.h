/*
 * mirrors.h: looking up buckets in the mirrors of all of a table's shards.
 *
 * A session holds a lease on each mirror, its occupancy bitmap, and the slots that it has needed.
 * So an empty bucket costs no read, and any other costs one once its slot is known.
 */
#ifndef PGSIEVE_RDMA_WRAPPER_MIRRORS_H
#define PGSIEVE_RDMA_WRAPPER_MIRRORS_H

#include "rdma/wrapper/reader.h"
#include "rdma/wrapper/roster.h"

#include "core/mih_search.h"

/* What EXPLAIN ANALYZE shows. */
typedef struct ScanWork {
    int64 bucket_searches;
    int64 home_searches;
    int64 lookups;
    int64 skipped_lookups;
    int64 empty_lookups; /* that reached the network */
    int64 repeated_reads;
    int64 candidates;
    int64 rows_fetched;
    int64 sql_round_trips;
    Traffic traffic;
    bits32 providers;
} ScanWork;

typedef void (*BucketVisitor)(void *context, const Probe *probe, const uint64 *entries,
                              uint32 count);

/* One statement's use of a table's mirrors. */
typedef struct Lookups {
    Roster *roster;
    const Placement *placement;
    ScanWork *work;
    BucketVisitor visit;
    void *context;
    bool is_current; /* the mirrors have been checked since the statement began */
    float budget_ns; /* is spent by each read */
} Lookups;

/*
 * Shows each bucket that has entries to the visitor. Returns false, perhaps half way, if the budget
 * runs out or a shard has no mirror to offer.
 */
bool look_up_buckets(Lookups *lookups, const Probe *probes, size_t count);

/* How many times dearer it is to read a bucket from these shards than from a local index. */
float remoteness(const Roster *roster);

#endif
