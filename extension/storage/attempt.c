/*
 * attempt.c: catching a refused write or a passed deadline. The rollback removes temporary files.
 */
#include "storage/attempt.h"

#include "commands/vacuum.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "core/common/host.h"
#include "storage/subtransaction.h"

/* Of the time that a statement has left. The rest is for its own rows, and for the rollback. */
#define SHARE_OF_TIMEOUT 0.6

static TimestampTz deadline;

void pace_vacuum(void) {
#if PG_VERSION_NUM >= 180000
    vacuum_delay_point(false);
#else
    vacuum_delay_point();
#endif
}

static void keep_to_deadline(void) {
    if (GetCurrentTimestamp() > deadline)
        ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
                errmsg("upkeep of an index would outlast the statement's timeout"));
}

static TimestampTz time_of(TimeoutId timeout) {
    return get_timeout_active(timeout) ? get_timeout_finish_time(timeout) : DT_NOEND;
}

Pacer pacer_for_timeout(void) {
    TimestampTz timeout = time_of(STATEMENT_TIMEOUT), now;

#if PG_VERSION_NUM >= 170000
    timeout = Min(timeout, time_of(TRANSACTION_TIMEOUT));
#endif
    if (timeout == DT_NOEND || !can_catch_errors())
        return NULL;
    now = GetCurrentTimestamp();
    deadline = now + (int64)((double)(timeout - now) * SHARE_OF_TIMEOUT);
    return keep_to_deadline;
}

/* A configured limit is temp_file_limit, or our deadline. */
static bool is_lack_of_means(const ErrorData *error) {
    /* PostgreSQL has no SQLSTATE for these two. */
    if (error->sqlerrcode == ERRCODE_INTERNAL_ERROR)
        return error->saved_errno == EDQUOT || error->saved_errno == EFBIG;
    return error->sqlerrcode == ERRCODE_DISK_FULL ||
           error->sqlerrcode == ERRCODE_CONFIGURATION_LIMIT_EXCEEDED;
}

bool attempt(void (*work)(void *argument), void *argument, Pacer pacer) {
    ErrorData *volatile error = NULL;

    host_pacer = pacer;
    PG_TRY();
    error = catch_error(work, argument, is_lack_of_means);
    PG_FINALLY();
    host_pacer = NULL;
    PG_END_TRY();
    return error == NULL;
}
