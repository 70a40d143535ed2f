/*
 * lease_row.h: the columns of the row in which a shard grants or refuses a lease.
 */
#ifndef PGSIEVE_RDMA_LEASE_ROW_H
#define PGSIEVE_RDMA_LEASE_ROW_H

enum {
    REFUSAL,
    TICKET,
    PROVIDER,
    ADDRESS,
    PORT,
    MILLISECONDS,
    LAYOUT_ID,
    LEASE_COLUMNS
};

#endif
