/*
 * column_keys.h: conditions on filter columns, as the planner writes them into an index path and as
 * a scan reads them from its keys. Each has the form `column ~@ ROW(test, argument)`.
 */
#ifndef PGSIEVE_AM_COLUMN_KEYS_H
#define PGSIEVE_AM_COLUMN_KEYS_H

#include "am/method.h"

/* An index clause's right side. The argument is NULL if the test takes none. */
Expr *make_column_key(ColumnTest test, Expr *argument);

/*
 * Sets *conditions, to NULL if no key is on a filter column. Returns false if no row can pass. A
 * key that could not be computed is left to the executor.
 */
bool read_column_keys(IndexScanDesc descriptor, const FilterColumns *columns,
                      const ColumnConditions **conditions);

/* Raises an error unless the index's later columns can all be filter columns. */
const FilterColumns *check_filter_columns(Relation index);

#endif
