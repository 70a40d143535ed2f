/*
 * scan.h: what scans leave behind.
 */
#ifndef PGSIEVE_AM_SCAN_H
#define PGSIEVE_AM_SCAN_H

#include "core/work.h"

/* Of the last scan that this backend ended, among those that searched at all. */
extern Work last_scan_work;
extern Oid last_scan_table;

#endif
