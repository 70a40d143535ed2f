/*
 * method.c: the rbv index method, whose entries are packed spheres.
 */
#include "rbv/callbacks.h"
#include "rbv/hypersphere.h"
#include "rbv/layout.h"

static const Method rbv_method = {
    .format = {.entry_bytes = packed_sphere_bytes,
               .tail_bytes = 64 * 1024,
               .build = rbv_build,
               .read_entries = rbv_read_entries,
               .verify = rbv_verify},
    .width_unit = "dimensions",
    .searches_arrays = true,
    .open_searcher = rbv_open_searcher,
    .start_search = rbv_start_search,
    .next_matches = rbv_next_matches,
    .estimate = rbv_estimate,
    .work_ns = rbv_work_ns,
};

static const void *make_entry(const OperatorClass *operator_class, Datum key, uint32 *width) {
    Sphere sphere = sphere_from(key);
    PackedSphere *packed = palloc(packed_sphere_bytes(sphere.dimensions));

    pack_sphere(&sphere, packed);
    *width = sphere.dimensions;
    return packed;
}

PG_FUNCTION_INFO_V1(rbv_handler);
Datum rbv_handler(PG_FUNCTION_ARGS) {
    PG_RETURN_POINTER(make_am_routine(&rbv_method));
}

PG_FUNCTION_INFO_V1(rbv_hypersphere_class);
Datum rbv_hypersphere_class(PG_FUNCTION_ARGS) {
    static const OperatorClass operator_class = {
        .method = &rbv_method, .make_entry = make_entry, .query_width = rbv_query_width};

    PG_RETURN_POINTER(&operator_class);
}
