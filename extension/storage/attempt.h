/*
 * attempt.h: work that may be slowed down, or given up without failing the statement.
 */
#ifndef PGSIEVE_STORAGE_ATTEMPT_H
#define PGSIEVE_STORAGE_ATTEMPT_H

#include "postgres.h"

/* Is called at each host_check_interrupts of an attempt, unless a buffer is locked. */
typedef void (*Pacer)(void);

/* Sleeps if vacuum has used up its cost limit. */
void pace_vacuum(void);

/* Gives attempts up well before the statement times out. NULL if it has no timeout. */
Pacer pacer_for_timeout(void);

/*
 * Returns false if `work` ran out of disk space or of time; any other error is raised. It runs in a
 * subtransaction, so it must not release a lock, or leave a file open. `pacer` may be NULL.
 */
bool attempt(void (*work)(void *argument), void *argument, Pacer pacer);

#endif
