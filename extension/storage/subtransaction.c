/*
 * subtransaction.c: catching an error. Only a rollback frees whatever the failed code held.
 */
#include "storage/subtransaction.h"

#include "utils/resowner.h"

bool depends_on_input(const ErrorData *error) {
    int code = error->sqlerrcode, category = ERRCODE_TO_CATEGORY(code);

    return category != ERRCODE_OPERATOR_INTERVENTION && category != ERRCODE_TRANSACTION_ROLLBACK &&
           category != ERRCODE_INSUFFICIENT_RESOURCES && code != ERRCODE_LOCK_NOT_AVAILABLE;
}

/* `on_success` ends the subtransaction. */
static ErrorData *run_in_subtransaction(void (*work)(void *argument), void *argument,
                                        ErrorFilter expected, void (*on_success)(void)) {
    MemoryContext memory = CurrentMemoryContext;
    ResourceOwner owner = CurrentResourceOwner;
    ErrorData *volatile error = NULL;

    BeginInternalSubTransaction(NULL);
    MemoryContextSwitchTo(memory);
    PG_TRY();
    work(argument);
    on_success();
    PG_CATCH();
    MemoryContextSwitchTo(memory);
    error = CopyErrorData();
    FlushErrorState();
    RollbackAndReleaseCurrentSubTransaction();
    PG_END_TRY();

    MemoryContextSwitchTo(memory);
    CurrentResourceOwner = owner;
    if (error != NULL && !expected(error))
        ReThrowError(error);
    return error;
}

/* A rollback would end vacuum's progress report. */
ErrorData *catch_error(void (*work)(void *argument), void *argument, ErrorFilter expected) {
    if (can_catch_errors())
        return run_in_subtransaction(work, argument, expected, ReleaseCurrentSubTransaction);
    work(argument);
    return NULL;
}

/* A commit would start a new command, which parallel mode may forbid. */
bool raises_error(void (*compute)(void *argument), void *argument) {
    return run_in_subtransaction(compute, argument, depends_on_input,
                                 RollbackAndReleaseCurrentSubTransaction) != NULL;
}
