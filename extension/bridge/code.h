/*
 * code.h: the SQL types that hold a binary code.
 */
#ifndef PGSIEVE_BRIDGE_CODE_H
#define PGSIEVE_BRIDGE_CODE_H

#include "postgres.h"

/* A code as it lies in its datum. */
typedef struct Code {
    uint64 bits;
    const uint8 *bytes; /* NULL for a number */
    int64 number;
} Code;

/* For bit, bytea, and the four types in which a driver may send a 64-bit number. */
Code read_code(Datum value, Oid type);

static inline const uint8 *code_bytes(const Code *code) {
    return code->bytes ? code->bytes : (const uint8 *)&code->number;
}

/* A palloc'd copy, padded to whole words. */
uint64 *code_as_words(const Code *code);

#endif
