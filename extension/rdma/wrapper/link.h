/*
 * link.h: SQL connections to shards. Calls on several run at once, can be cancelled, and end in an
 * error that names the shard if it shows no sign of life for pgsieve_rdma.timeout.
 */
#ifndef PGSIEVE_RDMA_WRAPPER_LINK_H
#define PGSIEVE_RDMA_WRAPPER_LINK_H

#include "postgres.h"

#include "libpq-fe.h"
#include "nodes/pg_list.h"

/* Lives in the memory context that it was created in, and closes with it. */
typedef struct Link {
    int number;          /* from 1, for messages */
    const char *address; /* for messages */
    List *options;
    bool needs_password;
    MemoryContext memory;

    PGconn *connection; /* NULL until the next call */
    List *prepared;
    int syncs_due; /* not 0 while a call is under way */
    bool in_transaction;
    List *preamble; /* statements that go out before the next call */

    /* The remote transaction, in the local one's nesting levels. */
    int first_level; /* 0 if there is none */
    int level;
    int rollbacks;
    bool wrote;
    bool lost; /* with its connection */
} Link;

typedef struct Arguments {
    int count;
    Oid *types;
    const char **values;
    int *lengths;
    int *formats;
} Arguments;

/* Is freed with the memory context of its call, or before by reply_free. */
typedef struct Reply {
    PGresult *rows;
    MemoryContextCallback release;
} Reply;

typedef struct Call {
    Link *link;
    const char *sql;
    Arguments arguments;
    bool prepare; /* it will come again */

    Reply *reply;
    const char *failure; /* of the connection */
} Call;

Link *link_create(int number, List *options, bool needs_password);
void link_close(Link *link);
void link_prepend(Link *link, const char *statement);

/* Waits a moment for a call that an error left under way. Returns whether the link is usable. */
bool link_settle(Link *link);

/* Whether the shard has hung up, as far as can be told without waiting. */
bool link_is_broken(Link *link);

/* The statement that puts the extension on a session's search path, once it is installed. */
extern const char *const find_extension_sql;

void add_text(Arguments *arguments, Oid type, const char *value);
void add_binary(Arguments *arguments, Oid type, const void *bytes, size_t length);
Arguments copy_arguments(const Arguments *arguments);

/* At most one call for each link. Raises the first failure. */
void run_calls(Call *calls, int count);
void run_call(Call *call);

/* Raises no failure. If `patience_ms` is not 0, waits no longer, even for a shard at work. */
void try_calls(Call *calls, int count, int patience_ms);

/* NULL if the call succeeded. */
const char *call_failure(const Call *call);

void reply_free(Reply *reply);
/* These raise an error if the shard sent no such field. */
char *reply_text(const Reply *reply, int row, int field);
int64 reply_number(const Reply *reply, int row, int field);
bool reply_truth(const Reply *reply, int field);
bytea *reply_bytes(const Reply *reply, int field);

/* These raise an error that names the shard. */
_Noreturn void raise_unreachable(const Link *link, const char *reason);
void raise_failure(const Call *call);

#endif
