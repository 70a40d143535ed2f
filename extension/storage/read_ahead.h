/*
 * read_ahead.h: asking for the pages of a step together, so that their reads overlap.
 *
 *     if (read_ahead_begin(&ahead, relation, ring)) {
 *         ... read_ahead_add(&ahead, ...) for each page, in the order of use ...
 *         read_ahead_finish(&ahead);
 *     }
 *
 * This only brings pages nearer. The caller then pins and checks each as it always would.
 * It may hold pins meanwhile, but no buffer lock.
 */
#ifndef PGSIEVE_STORAGE_READ_AHEAD_H
#define PGSIEVE_STORAGE_READ_AHEAD_H

#include "postgres.h"

#include "storage/bufmgr.h"
#include "utils/rel.h"

#define MOST_PAGES_AHEAD 512

typedef struct MissingPage {
    BlockNumber block;
    Buffer *note;
} MissingPage;

typedef struct ReadAhead {
    Relation relation;
    BufferAccessStrategy ring;
    int depth; /* the most reads in progress */
    int room;
    int count;
    MissingPage missing[MOST_PAGES_AHEAD];
} ReadAhead;

/* False if naming pages would not pay: above all, unless this backend lately waited for a disk. */
bool read_ahead_begin(ReadAhead *ahead, Relation relation, BufferAccessStrategy ring);

/*
 * Names a page, or returns false if there is no room left. Unless `note` is NULL, it is set to
 * the page's buffer if it has one, and later to minus its buffer if read_ahead_finish fills one.
 */
bool read_ahead_add(ReadAhead *ahead, BlockNumber block, Buffer *note);

/* Leaves no pin, and no read into a buffer in progress. */
void read_ahead_finish(ReadAhead *ahead);

/* As ReadBufferExtended, and tells read_ahead_begin if the page took as long as a disk does. */
Buffer read_buffer_timed(Relation relation, BlockNumber block, BufferAccessStrategy ring);

/* The same lesson from a page that the executor is about to read, if pages are being missed. */
void read_ahead_sample(Relation relation, BlockNumber block);

#endif
