/*
 * shrink.h: giving an index's free blocks back to the file system.
 */
#ifndef PGSIEVE_STORAGE_SHRINK_H
#define PGSIEVE_STORAGE_SHRINK_H

#include "storage/maintenance.h"

/* Moves segments to the front of the file, and has the rest cut off when the vacuum commits. */
void shrink_after_vacuum(Maintenance *job);

#endif
