/*
 * method.c: the scann access method and its operator classes.
 */
#include "scann/scann.h"

#include "core/scann/format1.h"

static uint32 vector_entry_bytes(uint32 dimensions) {
    return entry_size(padded_length(dimensions));
}

static uint32 format1_entry_bytes(uint32 dimensions) {
    return format1_size(dimensions);
}

static uint32 entry_checksum(const void *entry) {
    return ((const Entry *)entry)->checksum;
}

static uint32 sketch_bytes(uint32 dimensions) {
    return sign_code_size(padded_length(dimensions));
}

static const SketchFormat sketch = {sketch_bytes, scann_write_sketches};
static const LossyFormat lossy = {entry_checksum, scann_reread, scann_can_extend};
static const FormatUpgrade upgrade = {format1_entry_bytes, scann_upgrade_entry};

static bool approximates(Relation index) {
    return wanted_recall(index) < 1;
}

static const Method scann = {
    .format = {.entry_bytes = vector_entry_bytes,
               .tail_bytes = 512 * 1024,
               .build = scann_build,
               .read_entries = scann_read_entries,
               .verify = scann_verify,
               .lossy = &lossy,
               .upgrade = &upgrade,
               .sketch = &sketch},
    .width_unit = "dimensions",
    .parse_options = parse_scann_options,
    .approximates = approximates,
    .open_searcher = scann_open_searcher,
    .start_search = scann_start_search,
    .next_matches = scann_next_matches,
    .estimate = scann_estimate,
    .work_ns = scann_work_ns,
    .listed_ns = scann_listed_ns,
};

static const void *make_entry(const OperatorClass *operator_class, Datum key, uint32 *width) {
    float *values = read_padded(key, width);
    Entry *entry = palloc(vector_entry_bytes(*width));

    entry_encode(values, padded_length(*width), metric_of(operator_class), entry);
    return entry;
}

static int query_width(const OperatorClass *operator_class, const SearchQuery *query) {
    for (int i = 0; i < query->condition_count; i++)
        check_ball_center(&query->conditions[i].argument, query->key_type);
    return vector_value(scann_query_center(query)->value)->dimensions;
}

PG_FUNCTION_INFO_V1(scann_handler);
Datum scann_handler(PG_FUNCTION_ARGS) {
    PG_RETURN_POINTER(make_am_routine(&scann));
}

static const OperatorClass classes[] = {
    [METRIC_L2] = {&scann, METRIC_L2, make_entry, query_width},
    [METRIC_INNER_PRODUCT] = {&scann, METRIC_INNER_PRODUCT, make_entry, query_width},
    [METRIC_COSINE] = {&scann, METRIC_COSINE, make_entry, query_width},
};

PG_FUNCTION_INFO_V1(scann_l2_class);
Datum scann_l2_class(PG_FUNCTION_ARGS) {
    PG_RETURN_POINTER(&classes[METRIC_L2]);
}

PG_FUNCTION_INFO_V1(scann_ip_class);
Datum scann_ip_class(PG_FUNCTION_ARGS) {
    PG_RETURN_POINTER(&classes[METRIC_INNER_PRODUCT]);
}

PG_FUNCTION_INFO_V1(scann_cosine_class);
Datum scann_cosine_class(PG_FUNCTION_ARGS) {
    PG_RETURN_POINTER(&classes[METRIC_COSINE]);
}
