/*
 * draft.c: the sizes and the layout of a tree that is being built.
 */
#include "core/scann/draft.h"

#include <string.h>

/* Leaves grow slowly beyond so many rows, or a row's assignment would take ever longer. */
#define ROWS_WITH_SMALL_LEAVES 1048576.0
#define LEAF_GROWTH 0.3

/* Fewer would leave much of their panels empty. */
#define LEAST_LEAVES_IN_GROUP 48

#define SAMPLE_ROWS_PER_GROUP 256
#define LEAST_SAMPLE_ROWS 2048
#define TRAINING_ROWS_PER_LEAF 48
#define MOST_HELD_OUT_ROWS 512

static uint32_t within(double value, double least, double most) {
    return (uint32_t)fmax(fmin(value, most), least);
}

DraftPlan plan_draft(uint32_t length, Metric metric, Loss loss, uint32_t rows,
                     size_t memory_bytes) {
    double memory = (double)memory_bytes, entries = memory / (double)entry_size(length);
    double leaf_bytes = (double)node_size(node_shape(LEAVES, length)) +
                        1.7 * (double)panel_size(length) / PANEL_WIDTH +
                        TRAINING_ROWS_PER_LEAF * sizeof(uint16_t);
    double leaf_rows = LEAF_ROWS * pow(fmax(rows / ROWS_WITH_SMALL_LEAVES, 1), LEAF_GROWTH);
    uint32_t leaves = within(rows / leaf_rows, 4, memory / 2 / leaf_bytes);
    uint32_t groups = within(sqrt(GROUPS_TRIED * (double)leaves), 1,
                             fmin((double)leaves / LEAST_LEAVES_IN_GROUP, MOST_CHILDREN));
    uint32_t held_out = within(entries / 48, 64, fmin(rows / 8.0, MOST_HELD_OUT_ROWS));

    return (DraftPlan){
        .length = length,
        .metric = metric,
        .loss = loss,
        .rows = rows,
        .most_groups = groups,
        .most_leaves = leaves + groups,
        .most_clumps = within(entries / 64, 4, MOST_CLUMPS),
        .sample_rows = within(fmax(groups * SAMPLE_ROWS_PER_GROUP, LEAST_SAMPLE_ROWS), 64,
                              fmin(entries / 3, rows)),
        .training_rows = within((double)leaves * TRAINING_ROWS_PER_LEAF, 1, rows),
        .held_out_rows = held_out,
    };
}

typedef struct Layout {
    size_t model, nodes[LEVELS], panels[LEVELS], first_panels, clumps, end;
} Layout;

static size_t reserve(Layout *layout, size_t bytes) {
    size_t start = DIVIDE_UP(layout->end, 64) * 64;

    layout->end = start + bytes;
    return start;
}

static Layout lay_out(const DraftPlan *plan) {
    size_t groups = plan->most_groups, leaves = plan->most_leaves, others = plan->most_clumps + 1;
    uint32_t length = plan->length;
    Layout at = {.end = sizeof(DraftHeader)};

    at.model = reserve(&at, model_size(length));
    at.first_panels = reserve(&at, (groups + 1) * sizeof(uint32_t));
    at.nodes[GROUPS] = reserve(&at, (groups + others) * node_size(node_shape(GROUPS, length)));
    at.nodes[LEAVES] = reserve(&at, (leaves + others) * node_size(node_shape(LEAVES, length)));
    at.panels[GROUPS] = reserve(&at, panel_count(groups) * panel_size(length));
    at.panels[LEAVES] = reserve(&at, (leaves / PANEL_WIDTH + groups) * panel_size(length));
    at.clumps = reserve(&at, plan->most_clumps * entry_size(length));
    return at;
}

size_t draft_size(const DraftPlan *plan) {
    return lay_out(plan).end;
}

Draft draft_create(void *memory, const DraftPlan *plan) {
    memset(memory, 0, lay_out(plan).nodes[GROUPS]);
    ((DraftHeader *)memory)->plan = *plan;
    return draft_open(memory);
}

Draft draft_open(void *memory) {
    DraftHeader *header = memory;
    Layout at = lay_out(&header->plan);
    char *start = memory;

    return (Draft){header->plan.length,
                   header,
                   (Model *)(start + at.model),
                   {(TreeNode *)(start + at.nodes[GROUPS]), (TreeNode *)(start + at.nodes[LEAVES])},
                   {(Panel *)(start + at.panels[GROUPS]), (Panel *)(start + at.panels[LEAVES])},
                   (uint32_t *)(start + at.first_panels),
                   (Entry *)(start + at.clumps)};
}

Siblings draft_groups(const Draft *draft) {
    return (Siblings){node_shape(GROUPS, draft->length), draft->header->trained_groups,
                      draft->nodes[GROUPS], draft->panels[GROUPS]};
}

Siblings draft_leaves(const Draft *draft, uint32_t group) {
    Run leaves = draft_node(draft, GROUPS, group)->children;

    return (Siblings){node_shape(LEAVES, draft->length), leaves.count,
                      draft_node(draft, LEAVES, leaves.first),
                      panel_at(draft->panels[LEAVES], draft->length, draft->first_panels[group])};
}

void draft_resume(Draft *draft) {
    uint32_t count = draft->header->trained_groups = draft->model->counts[GROUPS] - 1;
    Siblings groups = draft_groups(draft);

    siblings_pack(&groups);
    for (uint32_t group = 0; group < count; group++) {
        Siblings leaves = draft_leaves(draft, group);

        host_check_interrupts();
        draft->first_panels[group + 1] = draft->first_panels[group] + panel_count(leaves.count);
        siblings_pack(&leaves);
    }
}

void draft_centroid(const Draft *draft, LeafId leaf, float *centroid) {
    const TreeNode *nodes[LEVELS] = {draft_node(draft, GROUPS, group_of(leaf)),
                                     draft_node(draft, LEAVES, leaf_number(draft, leaf))};

    memset(centroid, 0, draft->length * sizeof(float));
    for (Level level = GROUPS; level < LEVELS; level++)
        code_add(nodes[level]->code, node_shape(level, draft->length), nodes[level]->step,
                 centroid);
}

uint32_t draft_untrained_group(const Draft *draft, const Entry *row, float spread) {
    const DraftHeader *header = draft->header;

    for (uint32_t clump = 0; clump < header->clumps; clump++)
        if (header->clump_checksums[clump] == row->checksum &&
            memcmp((const char *)row, entry_at(draft->clumps, draft->length, clump),
                   entry_size(draft->length)) == 0)
            return header->trained_groups + clump;
    if (kind_by_error(row->error) != VECTOR_REGULAR || spread > draft->model->outlier_distance)
        return header->trained_groups + header->clumps;
    return NO_GROUP;
}
