/*
 * subtransaction.h: catching the errors of a computation.
 */
#ifndef PGSIEVE_STORAGE_SUBTRANSACTION_H
#define PGSIEVE_STORAGE_SUBTRANSACTION_H

#include "postgres.h"

#include "access/xact.h"

/* PostgreSQL 16 starts no subtransaction during a parallel query or vacuum. */
static inline bool can_catch_errors(void) {
    return PG_VERSION_NUM >= 170000 || !IsInParallelMode();
}

typedef bool (*ErrorFilter)(const ErrorData *error);

/* Whether the input may have caused it, unlike a cancellation or a lack of memory. */
bool depends_on_input(const ErrorData *error);

/*
 * Returns the error of `work`, or NULL. One that is not `expected` is raised, as is any unless
 * can_catch_errors(). `work` must release no lock of its caller's, and keep no pin or open file.
 */
ErrorData *catch_error(void (*work)(void *argument), void *argument, ErrorFilter expected);

/* For a computation without side effects. Catches only what depends on its input. */
bool raises_error(void (*compute)(void *argument), void *argument);

#endif
