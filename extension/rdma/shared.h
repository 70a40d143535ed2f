/*
 * shared.h: a little memory that all of a server's processes share, made on first use.
 */
#ifndef PGSIEVE_RDMA_SHARED_H
#define PGSIEVE_RDMA_SHARED_H

#include "postgres.h"

#include "postmaster/bgworker.h"
#include "storage/lwlock.h"

/* Starts as zeros. Its first member must be an LWLock, which is made ready. */
void *attach_shared(const char *name, size_t bytes);

/* Returns false if max_worker_processes leaves no room. */
bool start_worker(const char *function, const char *name, int flags,
                  BackgroundWorkerHandle **handle);

#endif
