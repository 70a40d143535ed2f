/*
 * width.h: keeping the live keys of an index to one width.
 */
#ifndef PGSIEVE_AM_WIDTH_H
#define PGSIEVE_AM_WIDTH_H

#include "am/method.h"

__attribute__((noreturn)) void report_other_width(Relation index, uint32 width, uint32 expected);

/* Like tail_append, but raises an error if a key of another width lives or is being inserted. */
TailGrowth append_of_one_width(Relation index, Relation heap, const SegmentFormat *format,
                               const NewEntry *entry);

#endif
