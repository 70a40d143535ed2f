/*
 * disk.h: asking the file system how large a merge it has room for.
 */
#ifndef PGSIEVE_STORAGE_DISK_H
#define PGSIEVE_STORAGE_DISK_H

#include "storage/maintenance.h"

/* The most bytes of segments that vacuum may write, with so many of temporary files for each. */
uint64 disk_room(const Maintenance *job, const FreeSpace *space, double temporary_ratio);

#endif
