/*
 * verify.h: checking an index against itself and against its table.
 */
#ifndef PGSIEVE_AM_VERIFY_H
#define PGSIEVE_AM_VERIFY_H

#include "am/method.h"

/* Raises an error on any damage. It evaluates the index's expressions as the current user. */
void verify_index(Relation heap, Relation index);

#endif
