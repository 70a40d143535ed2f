/*
 * prefilter.h: ordered scans that rank only the rows that a B-tree lists for the query's filter.
 */
#ifndef PGSIEVE_PLANNER_PREFILTER_H
#define PGSIEVE_PLANNER_PREFILTER_H

#include "postgres.h"

#include "nodes/extensible.h"

/* Its children are the ordered index scan and then the B-tree's. */
extern const CustomScanMethods prefilter_scan_methods;

bool is_prefilter_path(const Path *path);

void install_prefiltering(void);

#endif
