/*
 * placement.c: a counting sort by leaf. A leaf's primary rows come first in its blocks.
 */
#include "core/scann/placement.h"

static bool is_undefined(const CodedRow *row) {
    return kind_by_error(row->error) == VECTOR_UNDEFINED;
}

void count_row(const Draft *draft, const CodedRow *row) {
    TreeNode *primary = draft_node(draft, LEAVES, coded_signs(draft->model, row, 0)->leaf);

    draft->model->undefined.count += is_undefined(row);
    primary->rows.count += !is_undefined(row);
    if (kind_by_error(row->error) != VECTOR_REGULAR)
        return;
    primary->radius = GREATER(primary->radius, row->distance);
    primary->largest_norm = GREATER(primary->largest_norm, row->norm);
    for (uint32_t slot = 0; slot < row->slots; slot++) {
        const SignCode *code = coded_signs(draft->model, row, slot);
        TreeNode *leaf = draft_node(draft, LEAVES, code->leaf);

        leaf->children.count++;
        leaf->largest_norm = GREATER(leaf->largest_norm, row->norm);
        leaf->largest_error = GREATER(leaf->largest_error, row->error);
        leaf->largest_tilt = GREATER(leaf->largest_tilt, bf16_value(code->tilt));
    }
}

static void cover_leaves(const Draft *draft, TreeNode *group, float *scratch) {
    CodeShape shape = node_shape(LEAVES, draft->length);

    group->rows = (Run){draft_node(draft, LEAVES, group->children.first)->rows.first};
    for (uint32_t i = 0; i < group->children.count; i++) {
        const TreeNode *leaf = draft_node(draft, LEAVES, group->children.first + i);

        floats_scale(scratch, 0, shape.length);
        code_add(leaf->code, shape, leaf->step, scratch);
        group->rows.count += leaf->rows.count;
        group->largest_norm = GREATER(group->largest_norm, leaf->largest_norm);
        if (leaf->rows.count > 0)
            group->radius = fmaxf(group->radius, norm_bound(scratch, shape.length) + leaf->radius);
    }
}

Placement plan_places(const Draft *draft) {
    Model *model = draft->model;
    uint32_t leaves = model->counts[LEAVES], rows = 0;
    Placement placement = {.next = host_alloc((leaves + 1) * sizeof(NextPlaces))};
    float *scratch = floats_alloc(draft->length);

    for (uint32_t number = 0; number < leaves; number++) {
        TreeNode *leaf = draft_node(draft, LEAVES, number);

        placement.next[number] =
            (NextPlaces){rows, {placement.slots, placement.slots + leaf->rows.count}};
        leaf->rows.first = rows;
        leaf->children.first = (uint32_t)placement.blocks;
        rows += leaf->rows.count;
        placement.slots += leaf->children.count;
        placement.blocks += DIVIDE_UP(leaf->children.count, BLOCK_ROWS);
    }
    model->outliers = draft_node(draft, LEAVES, leaves - 1)->rows;
    model->undefined.first = placement.next[leaves].row = rows;
    for (uint32_t group = 0; group < model->counts[GROUPS]; group++)
        cover_leaves(draft, draft_node(draft, GROUPS, group), scratch);
    host_free(scratch);
    return placement;
}

uint32_t place_row(Placement *placement, const Model *model, CodedRow *row, uint32_t *slots) {
    uint32_t number = placement->next[coded_signs(model, row, 0)->leaf + is_undefined(row)].row++;

    for (uint32_t slot = 0; slot < row->slots; slot++) {
        SignCode *code = coded_signs(model, row, slot);

        code->row = number;
        slots[slot] = placement->next[code->leaf].slots[slot]++;
    }
    return number;
}
