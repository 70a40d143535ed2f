/*
 * verify_columns.h: the part of pgsieve_verify that concerns filter columns.
 */
#ifndef PGSIEVE_AM_VERIFY_COLUMNS_H
#define PGSIEVE_AM_VERIFY_COLUMNS_H

#include "am/method.h"

/* The view must be younger than the snapshot. */
void verify_filter_columns(Relation heap, const View *view, Snapshot snapshot);

#endif
