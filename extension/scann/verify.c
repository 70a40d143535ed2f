/*
 * verify.c: checking that a tree's nodes, sign codes and fine codes agree.
 *
 * Each row must be primary in exactly one leaf, and within the bounds that exact searches rely on.
 */
#include "scann/decode.h"

/* Allowed, relatively, between two computations of one quantity. */
#define ROUNDING 0.01F

typedef struct TreeCheck {
    const Segment *segment;
    const Model *model;
    LeafDecoder leaf;  /* being checked */
    LeafDecoder other; /* for its rows */
    uint8 *block;
    FineCode *fine;
    float *values;
    uint32 next_row;
} TreeCheck;

static void require(const Segment *segment, bool holds, const char *damage) {
    if (!holds)
        report_damage(segment->index, damage);
}

/* Leaves the row's residual from the leaf being checked in `values`, and returns its error. */
static float read_residual(TreeCheck *check, uint32 row) {
    const Model *model = check->model;
    const FineCode *fine = check->fine;
    uint32 length = model->fine.length;
    const float *biased = model->metric == METRIC_INNER_PRODUCT ? model->origin : check->values;
    float scale;

    segment_copy(check->segment, tree_array(check->segment, ARRAY_ROWS), row, 1, check->fine);
    decode_row(&check->other, fine, check->values);
    scale = (norm_bound(check->values, length) + sqrtf(check->other.nodes[LEAVES]->squared_norm)) *
            (norm_bound(biased, length) + bf16_value(fine->error));
    require(check->segment,
            kind_by_error(bf16_value(fine->error)) != VECTOR_REGULAR ||
                fabsf(floats_dot(check->values, biased, length) - fine->bias) <=
                    4 * dot_rounding(length) * scale + 1e-30F,
            "A row's fine code does not match its stored norm.");
    floats_add_scaled(check->values, -1, check->leaf.centroid, length);
    return bf16_value(fine->error);
}

static void check_primary_rows(TreeCheck *check, Run rows, float radius) {
    require(check->segment, rows.first == check->next_row, "A row lies in no leaf, or in two.");
    for (; check->next_row < rows.first + rows.count; check->next_row++) {
        float error = read_residual(check, check->next_row);

        require(check->segment, check->fine->leaf == check->leaf.leaf,
                "A row lies outside its leaf.");
        require(check->segment,
                !(floats_norm(check->values, check->model->fine.length) > radius + error),
                "A row lies outside the radius of its leaf.");
    }
}

static void check_slot(TreeCheck *check, const BlockTrailer *trailer, uint32 slot) {
    uint32 length = check->model->fine.length, subspaces = subspace_count(length);
    float error = read_residual(check, trailer->rows[slot]);
    float scale = bf16_value(trailer->scales[slot]);

    for (uint32 i = 0; i < length; i++)
        check->values[i] -=
            fast_scan_code(check->block, slot, i % subspaces) >> i / subspaces & 1 ? scale : -scale;
    require(check->segment,
            floats_norm(check->values, length) <=
                (check->leaf.nodes[LEAVES]->largest_tilt * scale + error) * (1 + ROUNDING) + 1e-18F,
            "A row's sign code does not match its fine code.");
}

/* An exact search passes over a whole group by its bounds. */
static void check_within_group(TreeCheck *check) {
    const TreeNode *group = check->leaf.nodes[GROUPS], *leaf = check->leaf.nodes[LEAVES];
    CodeShape shape = node_shape(LEAVES, check->model->fine.length);

    memset(check->values, 0, shape.length * sizeof(float));
    code_add(leaf->code, shape, leaf->step, check->values);
    require(check->segment,
            leaf->rows.count == 0 || (floats_norm(check->values, shape.length) + leaf->radius <=
                                          group->radius * (1 + ROUNDING) &&
                                      leaf->largest_norm <= group->largest_norm),
            "A leaf lies outside the bounds of its group.");
}

static void check_leaf(TreeCheck *check, LeafId id) {
    const TreeNode *leaf = check->leaf.nodes[LEAVES];
    uint32 lines = block_lines(check->model->fine.length);
    const BlockTrailer *trailer = block_trailer(check->block, check->model->fine.length);

    host_check_interrupts();
    decode_leaf(&check->leaf, id);
    check_within_group(check);
    check_primary_rows(check, leaf->rows, leaf->radius);
    require(check->segment, leaf->children.count == 0 || leaf->children.count >= leaf->rows.count,
            "A leaf lacks some of its sign codes.");
    for (uint32 slot = 0; slot < leaf->children.count; slot++) {
        if (slot % BLOCK_ROWS == 0)
            segment_copy(check->segment, tree_array(check->segment, ARRAY_LINES),
                         (uint64)(leaf->children.first + slot / BLOCK_ROWS) * lines, lines,
                         check->block);
        require(check->segment,
                slot >= leaf->rows.count ||
                    trailer->rows[slot % BLOCK_ROWS] == leaf->rows.first + slot,
                "A leaf's sign codes are not those of its rows.");
        check_slot(check, trailer, slot % BLOCK_ROWS);
    }
}

static void check_tree(const Segment *segment, const Model *model) {
    uint32 length = padded_length(segment->info.width);
    TreeCheck check;

    require(segment,
            model->fine.length == length &&
                segment->info.root_bytes == sizeof(ScannRoot) + model_size(length),
            "A segment's model has the wrong size.");
    check = (TreeCheck){segment,
                        model,
                        leaf_decoder_create(segment),
                        leaf_decoder_create(segment),
                        palloc((size_t)block_lines(length) * LINE_BYTES),
                        palloc(fine_size(model->fine)),
                        floats_alloc(length)};
    for (uint32 group = 0; group < model->counts[GROUPS]; group++) {
        decode_leaf(&check.leaf, leaf_id(group, 0));
        for (uint32 place = 0; place < check.leaf.nodes[GROUPS]->children.count; place++)
            check_leaf(&check, leaf_id(group, place));
    }
    check_primary_rows(&check, model->undefined, INFINITY);
    require(segment, check.next_row == segment->info.rows, "A row lies in no leaf.");
}

/* No exact answer depends on their codes, but a row that lacked a sketch would be lost. */
static void check_sketches(const Segment *segment, int column) {
    uint32 length = padded_length(segment->info.width);
    uint32 lines = block_lines(length), rows[BLOCK_ROWS];
    uint8 *block = palloc((size_t)lines * LINE_BYTES);

    for (uint32 first = 0; first < segment->info.rows; first += BLOCK_ROWS) {
        uint32 count = Min(segment->info.rows - first, BLOCK_ROWS);

        host_check_interrupts();
        segment_copy(segment, sketch_array(segment, column), (uint64)(first / BLOCK_ROWS) * lines,
                     lines, block);
        segment_copy(segment, sketched_rows(segment, column), first, count, rows);
        require(segment,
                memcmp(block_trailer(block, length)->rows, rows, count * sizeof(uint32)) == 0,
                "A filter column's sketches are not those of its rows.");
    }
}

void scann_verify(const Segment *segment) {
    Contents contents = contents_of(segment);

    require(segment, contents.rows->count == segment->info.rows,
            "A segment does not have a code for each row.");
    tid_map_verify(segment, contents.tid_map);
    if (contents.model != NULL)
        check_tree(segment, contents.model);
    for (int column = 0; column < segment->info.columns; column++)
        if (sketch_array(segment, column)->count > 0)
            check_sketches(segment, column);
}
