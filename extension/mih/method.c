/*
 * method.c: the mih access method and its operator classes.
 */
#include "mih/mih.h"

#include "catalog/pg_type.h"

#include "bridge/code.h"
#include "mih/jaccard.h"
#include "mih/stream.h"

#define TAIL_BYTES (64 * 1024)

static bool approximates(Relation index) {
    return candidate_factor > 0;
}

static const Method mih = {
    .format = {.entry_bytes = code_entry_bytes,
               .tail_bytes = TAIL_BYTES,
               .widest_listed = WIDEST_LISTED_CODE,
               .build = mih_build,
               .read_entries = read_codes,
               .verify = mih_verify},
    .width_unit = "bits",
    .has_exact_balls = true,
    .approximates = approximates,
    .open_searcher = mih_open_searcher,
    .start_search = mih_start_search,
    .next_matches = stream_next_matches,
    .estimate = mih_estimate,
    .work_ns = mih_work_ns,
};

static const Method jaccard = {
    .format = {.entry_bytes = code_entry_bytes,
               .tail_bytes = TAIL_BYTES,
               .build = jaccard_build,
               .read_entries = read_codes,
               .verify = jaccard_verify},
    .width_unit = "bits",
    .has_exact_balls = true,
    .open_searcher = jaccard_open_searcher,
    .start_search = jaccard_start_search,
    .next_matches = stream_next_matches,
    .estimate = jaccard_estimate,
    .work_ns = mih_work_ns,
};

static const void *make_entry(const OperatorClass *operator_class, Datum key, uint32 *width) {
    Code code = read_code(key, operator_class->variant);

    if (code.bits == 0)
        ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION), errmsg("cannot index an empty code"),
                errhint("Store NULL where there is no code."));
    if (code.bits > MAX_CODE_BITS)
        ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
                errmsg("cannot index a code of %llu bits", (unsigned long long)code.bits),
                errdetail("A mih index holds codes of up to %d bits.", MAX_CODE_BITS));
    *width = (uint32)code.bits;
    return code_as_words(&code);
}

static int query_width(const OperatorClass *operator_class, const SearchQuery *query) {
    const Argument *center = query_center(query);
    uint64 bits = read_code(center->value, center->type).bits;

    return bits > MAX_CODE_BITS ? ANY_WIDTH : (int)bits;
}

PG_FUNCTION_INFO_V1(mih_handler);
Datum mih_handler(PG_FUNCTION_ARGS) {
    PG_RETURN_POINTER(make_am_routine(&mih));
}

#define DEFINE_OPERATOR_CLASS(name, method, key_type)                                              \
    PG_FUNCTION_INFO_V1(name);                                                                     \
    Datum name(PG_FUNCTION_ARGS) {                                                                 \
        static const OperatorClass operator_class = {&(method), key_type, make_entry,              \
                                                     query_width};                                 \
                                                                                                   \
        PG_RETURN_POINTER(&operator_class);                                                        \
    }

DEFINE_OPERATOR_CLASS(mih_bit_class, mih, BITOID)
DEFINE_OPERATOR_CLASS(mih_bytea_class, mih, BYTEAOID)
DEFINE_OPERATOR_CLASS(mih_int8_class, mih, INT8OID)
DEFINE_OPERATOR_CLASS(mih_jaccard_class, jaccard, BITOID)
