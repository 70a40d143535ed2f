/*
 * link.c: running calls through libpq's pipeline mode, so that each takes one round trip.
 *
 * Silence alone cannot tell a frozen shard from a long query or a wait for a lock. So after half
 * the timeout we ask, over a new connection, whether our session there is at work.
 */
#include "rdma/wrapper/link.h"

#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "libpq/libpq-be-fe-helpers.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "rdma/placement.h"
#include "rdma/settings.h"
#include "rdma/wrapper/options.h"
#include "rdma/wrapper/waiting.h"

#define MOST_PREPARED 200

/* How long the other calls get to end once one has failed, which spares their connections. */
#define SETTLING_MS 300

/* client_connection_check_interval ends a statement when we hang up: we need send no cancel. */
#define SESSION_SETTINGS                                                                           \
    "-c datestyle=ISO -c intervalstyle=postgres -c extra_float_digits=3 -c bytea_output=hex "      \
    "-c default_transaction_isolation=read\\ committed -c jit=off "                                \
    "-c client_connection_check_interval=500 -c client_min_messages=error "                        \
    "-c pgsieve.candidate_factor=0 -c pgsieve_rdma.via_wrapper=on"

const char *const find_extension_sql =
    "SELECT pg_catalog.set_config('search_path', pg_catalog.concat('pg_catalog, ',"
    " pg_catalog.string_agg(extnamespace::pg_catalog.regnamespace::pg_catalog.text, ', '),"
    " ', pg_temp'), false) FROM pg_catalog.pg_extension"
    " WHERE extname IN ('vector', 'pgsieve', 'pgsieve_rdma') HAVING pg_catalog.count(*) = 3";

typedef struct Prepared {
    char name[24];
    size_t key_length;
    char key[FLEXIBLE_ARRAY_MEMBER]; /* the SQL, then the argument types */
} Prepared;

typedef enum Stage {
    CONNECTING,
    SENT,
    ENDED
} Stage;

/* A call under way. */
typedef struct Flight {
    Call *call;
    Stage stage;
    short awaits;
    bool may_repeat;
    bool was_checked;
    int64 heard; /* when the shard last showed life */
    Prepared *preparing;
    int results_until_prepared;
} Flight;

static void hang_up(Link *link) {
    libpqsrv_disconnect(link->connection);
    link->connection = NULL;
    link->syncs_due = 0;
    link->in_transaction = false;
    list_free_deep(link->prepared);
    link->prepared = NIL;
}

static void clear_preamble(Link *link) {
    list_free_deep(link->preamble);
    link->preamble = NIL;
}

void link_close(Link *link) {
    hang_up(link);
    clear_preamble(link);
    link->lost = link->first_level > 0;
}

static void close_with_memory(void *link) {
    libpqsrv_disconnect(((Link *)link)->connection);
}

Link *link_create(int number, List *options, bool needs_password) {
    Link *link = palloc0(sizeof(Link));
    MemoryContextCallback *release = palloc(sizeof(MemoryContextCallback));
    const char *host = option_value(options, "host"), *port = option_value(options, "port");
    const char *database = option_value(options, "dbname");

    host = host ? host : option_value(options, "hostaddr");
    link->number = number;
    link->address = psprintf("%s%s%s%s%s", host ? host : "", port ? ":" : "", port ? port : "",
                             database ? "/" : "", database ? database : "");
    link->options = options;
    link->needs_password = needs_password;
    link->memory = CurrentMemoryContext;
    *release = (MemoryContextCallback){close_with_memory, link};
    MemoryContextRegisterResetCallback(CurrentMemoryContext, release);
    return link;
}

void link_prepend(Link *link, const char *statement) {
    MemoryContext outer = MemoryContextSwitchTo(link->memory);

    link->preamble = lappend(link->preamble, pstrdup(statement));
    MemoryContextSwitchTo(outer);
}

void add_binary(Arguments *arguments, Oid type, const void *bytes, size_t length) {
    int count = arguments->count++;

    if (count % 8 == 0) {
        Arguments larger = {count + 1, palloc(sizeof(Oid) * (count + 8)),
                            palloc(sizeof(char *) * (count + 8)), palloc(sizeof(int) * (count + 8)),
                            palloc(sizeof(int) * (count + 8))};

        for (int i = 0; i < count; i++) {
            larger.types[i] = arguments->types[i];
            larger.values[i] = arguments->values[i];
            larger.lengths[i] = arguments->lengths[i];
            larger.formats[i] = arguments->formats[i];
        }
        *arguments = larger;
    }
    arguments->types[count] = type;
    arguments->values[count] = bytes;
    arguments->lengths[count] = (int)length;
    arguments->formats[count] = 1;
}

void add_text(Arguments *arguments, Oid type, const char *value) {
    add_binary(arguments, type, value, 0);
    arguments->formats[arguments->count - 1] = 0;
}

Arguments copy_arguments(const Arguments *arguments) {
    Arguments copy = {0};

    for (int i = 0; i < arguments->count; i++) {
        add_binary(&copy, arguments->types[i], arguments->values[i], arguments->lengths[i]);
        copy.formats[i] = arguments->formats[i];
    }
    return copy;
}

void reply_free(Reply *reply) {
    if (reply != NULL) {
        PQclear(reply->rows);
        reply->rows = NULL;
    }
}

static void free_with_memory(void *reply) {
    reply_free(reply);
}

char *reply_text(const Reply *reply, int row, int field) {
    if (row >= PQntuples(reply->rows) || field >= PQnfields(reply->rows))
        ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION), errmsg("a shard's reply is incomplete"),
                errhint("Check that every shard has the same release of pgsieve_rdma."));
    return PQgetvalue(reply->rows, row, field);
}

int64 reply_number(const Reply *reply, int row, int field) {
    return strtoi64(reply_text(reply, row, field), NULL, 10);
}

bool reply_truth(const Reply *reply, int field) {
    return *reply_text(reply, 0, field) == 't';
}

bytea *reply_bytes(const Reply *reply, int field) {
    return DatumGetByteaP(
        DirectFunctionCall1(byteain, CStringGetDatum(reply_text(reply, 0, field))));
}

static bool is_failure(const PGresult *result) {
    return result != NULL && PQresultStatus(result) == PGRES_FATAL_ERROR;
}

static void give_up(Flight *flight, const char *reason) {
    flight->call->failure = reason;
    flight->stage = ENDED;
    link_close(flight->call->link);
}

static void start_connecting(Flight *flight) {
    Link *link = flight->call->link;
    const char **keywords = palloc0(sizeof(char *) * (list_length(link->options) + 4));
    const char **values = palloc0(sizeof(char *) * (list_length(link->options) + 4));
    const char *password = option_value(link->options, "password");
    int count = 3;
    ListCell *cell;

    /* Or libpq would look for the server's own password, in its files and environment. */
    if (link->needs_password && (password == NULL || *password == '\0')) {
        give_up(flight, "a user who is not a superuser needs a password in the user mapping");
        return;
    }
    keywords[0] = "options", values[0] = SESSION_SETTINGS;
    keywords[1] = "client_encoding", values[1] = GetDatabaseEncodingName();
    keywords[2] = "application_name", values[2] = "pgsieve_rdma";
    foreach (cell, link->options) {
        keywords[count] = lfirst_node(DefElem, cell)->defname;
        values[count++] = defGetString(lfirst(cell));
    }
    libpqsrv_connect_prepare();
    link->connection = PQconnectStartParams(keywords, values, false);
    flight->stage = CONNECTING;
    flight->awaits = POLLOUT;
    if (link->connection == NULL)
        ReleaseExternalFD();
    if (PQstatus(link->connection) == CONNECTION_BAD)
        give_up(flight, pchomp(PQerrorMessage(link->connection)));
}

/* An idle connection may have died long ago, with nothing lost: that earns one more try. */
static void connection_failed(Flight *flight) {
    Call *call = flight->call;
    const char *farewell = PQresultErrorField(call->reply->rows, PG_DIAG_MESSAGE_PRIMARY);

    if (flight->may_repeat) {
        flight->may_repeat = false;
        reply_free(call->reply);
        hang_up(call->link);
        start_connecting(flight);
    } else {
        give_up(flight, pchomp(farewell ? farewell : PQerrorMessage(call->link->connection)));
    }
}

static bool send_plain(PGconn *connection, const char *sql) {
    return PQsendQueryParams(connection, sql, 0, NULL, NULL, NULL, NULL, 0);
}

static bool send_statement(Flight *flight) {
    static uint64 serial;
    const Call *call = flight->call;
    const Arguments *given = &call->arguments;
    PGconn *connection = call->link->connection;
    size_t sql_bytes = strlen(call->sql) + 1, key_length = sql_bytes + given->count * sizeof(Oid);
    Prepared *statement = NULL;
    ListCell *cell;

    foreach (cell, call->link->prepared) {
        Prepared *known = lfirst(cell);

        if (known->key_length == key_length && strcmp(known->key, call->sql) == 0 &&
            (given->count == 0 ||
             memcmp(known->key + sql_bytes, given->types, key_length - sql_bytes) == 0))
            statement = known;
    }
    if (statement == NULL && (!call->prepare || list_length(call->link->prepared) >= MOST_PREPARED))
        return PQsendQueryParams(connection, call->sql, given->count, given->types, given->values,
                                 given->lengths, given->formats, 0);
    if (statement == NULL) {
        flight->preparing = statement = palloc(offsetof(Prepared, key) + key_length);
        snprintf(statement->name, sizeof(statement->name), "s" UINT64_FORMAT, ++serial);
        statement->key_length = key_length;
        memcpy(statement->key, call->sql, sql_bytes);
        if (given->count > 0)
            memcpy(statement->key + sql_bytes, given->types, key_length - sql_bytes);
        if (!PQsendPrepare(connection, statement->name, call->sql, given->count, given->types))
            return false;
    }
    return PQsendQueryPrepared(connection, statement->name, given->count, given->values,
                               given->lengths, given->formats, 0);
}

static void send_call(Flight *flight, bool is_first) {
    Link *link = flight->call->link;
    PGconn *connection = link->connection;
    bool sent = true;
    int unsent;
    ListCell *cell;

    flight->stage = SENT;
    flight->preparing = NULL;
    flight->results_until_prepared = is_first + list_length(link->preamble) + 1;
    link->syncs_due = is_first + 1;
    if (is_first)
        sent = PQsetnonblocking(connection, 1) == 0 && PQenterPipelineMode(connection) &&
               send_plain(connection, find_extension_sql) && PQpipelineSync(connection);
    foreach (cell, link->preamble)
        sent = sent && send_plain(connection, lfirst(cell));
    sent = sent && send_statement(flight) && PQpipelineSync(connection);
    if (!sent || (unsent = PQflush(connection)) < 0)
        connection_failed(flight);
    else
        flight->awaits = unsent ? POLLIN | POLLOUT : POLLIN;
}

static void continue_connecting(Flight *flight) {
    Link *link = flight->call->link;

    switch (PQconnectPoll(link->connection)) {
    case PGRES_POLLING_READING:
        flight->awaits = POLLIN;
        break;
    case PGRES_POLLING_WRITING:
        flight->awaits = POLLOUT;
        break;
    case PGRES_POLLING_OK:
        if (link->needs_password && !PQconnectionUsedPassword(link->connection))
            give_up(flight, "it asks for no password, and only a superuser may connect so");
        else
            send_call(flight, true);
        break;
    default:
        give_up(flight, pchomp(PQerrorMessage(link->connection)));
    }
}

/* Keeps the first error, or else the last result. */
static void take_result(Flight *flight, PGresult *result) {
    Link *link = flight->call->link;
    Reply *reply = flight->call->reply;
    bool is_prepared = --flight->results_until_prepared == 0 && flight->preparing != NULL &&
                       PQresultStatus(result) == PGRES_COMMAND_OK;

    if (is_failure(reply->rows)) {
        PQclear(result);
    } else {
        PQclear(reply->rows);
        reply->rows = result;
    }
    if (is_prepared) {
        MemoryContext outer = MemoryContextSwitchTo(link->memory);
        size_t bytes = offsetof(Prepared, key) + flight->preparing->key_length;

        link->prepared = lappend(link->prepared, memcpy(palloc(bytes), flight->preparing, bytes));
        MemoryContextSwitchTo(outer);
    }
}

static void continue_call(Flight *flight) {
    Link *link = flight->call->link;
    int unsent = flight->awaits & POLLOUT ? PQflush(link->connection) : 0;

    if (unsent < 0 || !PQconsumeInput(link->connection)) {
        connection_failed(flight);
        return;
    }
    flight->awaits = unsent ? POLLIN | POLLOUT : POLLIN;
    while (link->syncs_due > 0 && !PQisBusy(link->connection)) {
        PGresult *result = PQgetResult(link->connection);

        if (PQstatus(link->connection) == CONNECTION_BAD) {
            PQclear(result);
            connection_failed(flight);
            return;
        }
        if (result != NULL && PQresultStatus(result) == PGRES_PIPELINE_SYNC) {
            PQclear(result);
            link->syncs_due--;
        } else if (result != NULL) {
            take_result(flight, result);
        }
    }
    if (link->syncs_due == 0) {
        link->in_transaction = PQtransactionStatus(link->connection) != PQTRANS_IDLE;
        clear_preamble(link);
        flight->stage = ENDED;
    }
}

static bool is_idle(const Link *link) {
    return link->syncs_due == 0 && PQstatus(link->connection) == CONNECTION_OK;
}

static void take_off(Flight *flight, Call *call) {
    Link *link = call->link;

    *flight = (Flight){.call = call, .heard = clock_ms()};
    call->failure = NULL;
    call->reply = palloc0(sizeof(Reply));
    call->reply->release = (MemoryContextCallback){free_with_memory, call->reply};
    MemoryContextRegisterResetCallback(CurrentMemoryContext, &call->reply->release);

    if (link->connection != NULL && !is_idle(link)) /* an error left it so */
        link_close(link);
    if (link->lost) {
        give_up(flight, "the connection was lost earlier in this transaction");
    } else if (link->connection == NULL) {
        start_connecting(flight);
    } else {
        flight->may_repeat = !link->in_transaction;
        send_call(flight, false);
    }
}

/* Asks about all the calls that have been silent for long, and credits those that are at work. */
static void check_silent(Flight *flights, int count) {
    MemoryContext memory, outer;
    Flight *silent[MAX_SHARDS];
    Call checks[MAX_SHARDS];
    int64 now = clock_ms();
    int found = 0;

    for (int i = 0; i < count; i++)
        if (flights[i].stage == SENT && !flights[i].was_checked &&
            now - flights[i].heard >= timeout_ms / 2)
            silent[found++] = &flights[i];
    if (found == 0)
        return;

    memory = AllocSetContextCreate(CurrentMemoryContext, "pgsieve checks", ALLOCSET_SMALL_SIZES);
    outer = MemoryContextSwitchTo(memory);
    for (int i = 0; i < found; i++) {
        const Link *link = silent[i]->call->link;

        checks[i] =
            (Call){link_create(link->number, link->options, link->needs_password),
                   psprintf("SELECT FROM pg_catalog.pg_stat_activity WHERE pid = %d AND state IN "
                            "('active', 'disabled') AND wait_event_type IS DISTINCT FROM 'Client'",
                            PQbackendPID(link->connection))};
    }
    try_calls(checks, found, timeout_ms / 2);
    for (int i = 0; i < found; i++)
        if (call_failure(&checks[i]) == NULL && PQntuples(checks[i].reply->rows) > 0)
            silent[i]->heard = clock_ms();
        else
            silent[i]->was_checked = true;
    MemoryContextSwitchTo(outer);
    MemoryContextDelete(memory);
}

/* Returns how many calls have not ended. */
static int advance_flights(Flight *flights, int count, int patience_ms) {
    struct pollfd sockets[MAX_SHARDS];
    int flying = 0;
    int64 now;

    for (int i = 0; i < count; i++) {
        bool waits = flights[i].stage != ENDED;

        sockets[i] = (struct pollfd){waits ? PQsocket(flights[i].call->link->connection) : -1,
                                     flights[i].awaits};
        flying += waits;
    }
    if (flying == 0)
        return 0;
    wait_for_sockets(sockets, count);

    now = clock_ms();
    for (int i = 0; i < count; i++) {
        Flight *flight = &flights[i];

        if (flight->stage == ENDED)
            continue;
        if (sockets[i].revents != 0) {
            flight->heard = now;
            flight->was_checked = false;
            (flight->stage == CONNECTING ? continue_connecting : continue_call)(flight);
        } else if (now - flight->heard >= (patience_ms ? patience_ms : timeout_ms) &&
                   (patience_ms || flight->was_checked || flight->stage == CONNECTING)) {
            give_up(flight, psprintf("no answer within %d ms", timeout_ms));
        }
        flying -= flight->stage == ENDED;
    }
    if (flying > 0 && patience_ms == 0)
        check_silent(flights, count);
    return flying;
}

const char *call_failure(const Call *call) {
    const char *message = PQresultErrorField(call->reply->rows, PG_DIAG_MESSAGE_PRIMARY);

    if (call->failure != NULL || !is_failure(call->reply->rows))
        return call->failure;
    return pchomp(message ? message : PQresultErrorMessage(call->reply->rows));
}

void try_calls(Call *calls, int count, int patience_ms) {
    Flight flights[MAX_SHARDS];

    for (int i = 0; i < count; i++)
        take_off(&flights[i], &calls[i]);
    while (advance_flights(flights, count, patience_ms) > 0)
        continue;
}

void raise_unreachable(const Link *link, const char *reason) {
    ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
            errmsg("could not reach shard %d (%s): %s", link->number, link->address, reason));
    pg_unreachable();
}

void raise_failure(const Call *call) {
    const PGresult *result = call->reply->rows;
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *detail = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL);
    const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);
    int code;

    if (call->failure != NULL || state == NULL || strlen(state) != 5)
        raise_unreachable(call->link, call_failure(call));
    code = MAKE_SQLSTATE(state[0], state[1], state[2], state[3], state[4]);
    if (code == ERRCODE_UNDEFINED_TABLE || code == ERRCODE_UNDEFINED_SCHEMA ||
        (code == ERRCODE_UNDEFINED_FUNCTION && strstr(call_failure(call), "pgsieve_shard") != NULL))
        hint = "A foreign table's shards are made by pgsieve_create_shards.";
    ereport(
        ERROR, errcode(code),
        errmsg("shard %d (%s): %s", call->link->number, call->link->address, call_failure(call)),
        detail ? errdetail_internal("%s", detail) : 0, hint ? errhint("%s", hint) : 0);
}

void run_calls(Call *calls, int count) {
    Flight flights[MAX_SHARDS];
    const Call *failed = NULL;
    int64 failed_at = 0;
    int flying;

    for (int i = 0; i < count; i++)
        take_off(&flights[i], &calls[i]);
    do {
        flying = advance_flights(flights, count, 0);
        for (int i = 0; i < count && failed == NULL; i++)
            if (flights[i].stage == ENDED && call_failure(&calls[i]) != NULL) {
                failed = &calls[i];
                failed_at = clock_ms();
            }
    } while (flying > 0 && (failed == NULL || clock_ms() - failed_at < SETTLING_MS));
    if (failed != NULL)
        raise_failure(failed);
}

void run_call(Call *call) {
    run_calls(call, 1);
}

bool link_settle(Link *link) {
    Call call = {link, .reply = &(Reply){0}};
    Flight flight = {&call, SENT, POLLIN | POLLOUT, .heard = clock_ms()};

    if (link->syncs_due == 0)
        return link->connection == NULL ? !link->lost : is_idle(link);
#if PG_VERSION_NUM >= 170000
    if (libpqsrv_cancel(link->connection,
                        TimestampTzPlusMilliseconds(GetCurrentTimestamp(), SETTLING_MS)) != NULL)
        return false;
#endif
    while (advance_flights(&flight, 1, SETTLING_MS) > 0)
        continue;
    reply_free(call.reply);
    return call.failure == NULL;
}

bool link_is_broken(Link *link) {
    struct pollfd socket = {PQsocket(link->connection), POLLRDHUP};

    return link->lost || poll(&socket, 1, 0) > 0;
}
