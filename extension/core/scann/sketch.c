/*
 * sketch.c: sketches are made from fine codes, which a merge that keeps its tree has for every row.
 */
#include "core/scann/sketch.h"

#include <float.h>
#include <string.h>

Sketcher sketcher_create(const Draft *draft, Model *model) {
    Sketcher sketcher = {{draft->length, .model = model},
                         UINT32_MAX,
                         floats_alloc(draft->length),
                         floats_alloc(draft->length)};

    model->sketches = (SketchBounds){.clumps = draft->header->clumps};
    for (Level level = GROUPS; level < LEVELS; level++) {
        size_t bytes = draft->model->counts[level] * node_size(node_shape(level, draft->length));

        sketcher.tree.nodes[level] = memcpy(host_alloc(bytes), draft->nodes[level], bytes);
    }
    return sketcher;
}

void sketch_row(Sketcher *sketcher, uint32_t row, const FineCode *fine, SignCode *sketch) {
    Model *model = sketcher->tree.model;
    SketchBounds *bounds = &model->sketches;
    uint32_t length = model->fine.length;
    float *values = sketcher->values, squared_norm;
    static const float origin[MOST_LENGTH];

    memset(sketch, 0, sign_code_size(length));
    sketch->row = row;
    sketch->bias = FLT_MAX / 4; /* an infinite one would make its priority NaN */
    if (group_of(fine->leaf) + bounds->clumps + 1 >= model->counts[GROUPS])
        return;
    bounds->rows = row + 1;
    if (fine->leaf != sketcher->leaf)
        draft_centroid(&sketcher->tree, sketcher->leaf = fine->leaf, sketcher->centroid);
    memcpy(values, sketcher->centroid, length * sizeof(float));
    code_add(fine->code, model->fine, fine->step, values);
    sign_encode(values, origin, length, sketch);

    floats_add_scaled(values, 1, model->origin, length);
    squared_norm = floats_dot(values, values, length);
    if (model->metric == METRIC_INNER_PRODUCT)
        sketch->bias += model->typical_norm * model->typical_norm - squared_norm;
    bounds->largest_norm = fmaxf(bounds->largest_norm, sqrtf(squared_norm));
    bounds->largest_error = fmaxf(bounds->largest_error, bf16_value(fine->error));
    bounds->largest_tilt = fmaxf(bounds->largest_tilt, bf16_value(sketch->tilt));
}
