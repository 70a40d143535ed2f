/*
 * disk.c: a merge's needs for its segment, its temporary files and its WAL, which may share a disk.
 */
#include "storage/disk.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "catalog/pg_tablespace_d.h"
#include "commands/tablespace.h"
#include "miscadmin.h"
#include "storage/fd.h"

#include "storage/rewrite.h"

/* The rest is for other sessions, and for a segment that is larger than those it was made of. */
#define SHARE_OF_FREE_SPACE 0.75

typedef enum DiskUse {
    FOR_SEGMENT,
    FOR_TEMPORARY_FILES,
    FOR_WAL,
    DISK_USES
} DiskUse;

typedef struct Disk {
    dev_t device;
    double free_bytes;
} Disk;

static Disk disk_at(const char *path) {
    struct stat folder;
    struct statvfs disk;

    if (stat(path, &folder) != 0 || statvfs(path, &disk) != 0 || disk.f_blocks == 0)
        return (Disk){0, (double)PG_INT64_MAX};
    return (Disk){folder.st_dev, (double)disk.f_bavail * (double)disk.f_frsize};
}

static Disk disk_of_tablespace(Oid tablespace) {
    if (!OidIsValid(tablespace))
        tablespace = MyDatabaseTableSpace;
    return disk_at(tablespace == DEFAULTTABLESPACE_OID ? "base"
                                                       : psprintf("pg_tblspc/%u", tablespace));
}

/* `grown` is how much the vacuum has added to the file, which counts against the same share. */
static bool fits(const Disk *disks, const double *needs, double grown) {
    for (int use = 0; use < DISK_USES; use++) {
        double taken = disks[use].device == disks[FOR_SEGMENT].device ? grown : 0;
        double needed = 0;

        for (int other = 0; other < DISK_USES; other++)
            needed += disks[other].device == disks[use].device ? needs[other] : 0;
        if (needed > 0 && taken + needed > (taken + disks[use].free_bytes) * SHARE_OF_FREE_SPACE)
            return false;
    }
    return true;
}

uint64 disk_room(const Maintenance *job, const FreeSpace *space, double temporary_ratio) {
    Relation index = job->index;
    double grown = ((double)RelationGetNumberOfBlocks(index) - job->blocks_before) * BLCKSZ;
    Disk disks[DISK_USES];
    uint64 room = 0;

    PrepareTempTablespaces();
    disks[FOR_SEGMENT] = disk_of_tablespace(index->rd_rel->reltablespace);
    disks[FOR_TEMPORARY_FILES] = disk_of_tablespace(GetNextTempTableSpace());
    disks[FOR_WAL] = disk_at(XLOGDIR);
    for (uint64 step = (uint64)BLCKSZ << 32; step >= BLCKSZ; step /= 2) {
        double bytes = (double)(room + step), temporary = bytes * temporary_ratio;
        double needs[DISK_USES] = {
            [FOR_SEGMENT] = Max(bytes - (double)space_free_blocks(space) * BLCKSZ, 0),
            [FOR_TEMPORARY_FILES] = temporary > (double)maintenance_bytes() / 2 ? temporary : 0,
            [FOR_WAL] = RelationNeedsWAL(index) ? Min(bytes, max_wal_size_mb * 1048576.0) : 0,
        };

        if (fits(disks, needs, grown))
            room += step;
    }
    return room;
}
