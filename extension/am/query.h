/*
 * query.h: from scan keys to a method's SearchQuery.
 */
#ifndef PGSIEVE_AM_QUERY_H
#define PGSIEVE_AM_QUERY_H

#include "am/method.h"

/* Returns false if a NULL argument leaves no row to match. A NULL to order by is no ordering. */
bool read_query(IndexScanDesc descriptor, SearchQuery *query);

#endif
