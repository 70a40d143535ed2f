/*
 * scan.h: what others may tell a scan, and what scans leave behind.
 */
#ifndef PGSIEVE_AM_SCAN_H
#define PGSIEVE_AM_SCAN_H

#include "am/method.h"

/* Of the last scan that this backend ended, among those that searched at all. */
extern Work last_scan_work;
extern Oid last_scan_table;

/* Lets the scan leave out rows that are not listed, until its next rescan. */
void am_restrict_scan(IndexScanDesc descriptor, const TidList *listed);

/* Is told of a scan's work before each batch. If it returns false, the search ends there. */
typedef struct ScanWatcher {
    bool (*may_go_on)(void *context, IndexScanDesc descriptor, double search_ns, int64 rows);
    void *context;
} ScanWatcher;

/* Lasts through rescans. */
void am_watch_scan(IndexScanDesc descriptor, const ScanWatcher *watcher);

#endif
