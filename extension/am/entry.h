/*
 * entry.h: from a heap row's key to an index entry.
 */
#ifndef PGSIEVE_AM_ENTRY_H
#define PGSIEVE_AM_ENTRY_H

#include "am/method.h"

static inline NewEntry entry_for_key(const OperatorClass *operator_class, ItemPointer tid,
                                     Datum key, bool is_null) {
    NewEntry entry = {*tid, NULL_WIDTH, NULL};

    if (!is_null)
        entry.bytes = operator_class->make_entry(operator_class, key, &entry.width);
    return entry;
}

#endif
