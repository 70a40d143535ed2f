/*
 * kmeans.c: Lloyd's algorithm under ScaNN's loss, on batches of the rows that grow.
 */
#include "core/scann/kmeans.h"

#include <string.h>

#include "core/common/random.h"

/* The share of the rows that each round assigns. */
static const double round_shares[] = {0.25, 0.4, 0.6, 1};

/* Rows spill if there are so many leaves, and those explain less than this share of the variance.
 */
#define LEAST_LEAVES_TO_SPILL 128
#define SPILL_BELOW_EXPLAINED 0.7

/* A fine code takes the most bits that keep a row within a byte a dimension, or within this. */
#define SMALL_ROW_BYTES 384

/* For a row's TIDs, and for what pages and blocks leave empty. */
#define ROW_OVERHEAD_BYTES 16
#define BLOCK_OVERHEAD 0.25
#define PAGE_OVERHEAD 0.05
#define USUAL_PAGE_BYTES 8128

typedef struct Cluster {
    uint32_t rows;
    double squared_norms;
} Cluster;

/* The training of one parent's children. */
typedef struct Lloyd {
    const Model *model;
    Siblings siblings;
    float *parent;
    float *sums; /* of each cluster's rows */
    Cluster *clusters;
    double unexplained;
} Lloyd;

/* Overwrites `centroid`. */
static void set_node(TreeNode *node, CodeShape shape, const Model *model, const float *parent,
                     float *centroid) {
    *node = (TreeNode){0};
    floats_add_scaled(centroid, -1, parent, shape.length);
    node->step = code_encode(centroid, shape, node->code);
    memcpy(centroid, parent, shape.length * sizeof(float));
    code_add(node->code, shape, node->step, centroid);
    node->squared_norm = floats_dot(centroid, centroid, shape.length);
    floats_add_scaled(centroid, 1, model->origin, shape.length);
    node->norm = floats_norm(centroid, shape.length);
}

static void add_member(void *context, uint32_t number, const LoadedRow *row, const Choice *best,
                       uint32_t count) {
    Lloyd *lloyd = context;
    CodeShape shape = lloyd->siblings.shape;

    floats_add_scaled(lloyd->sums + (size_t)best->place * shape.length, 1, row->values,
                      shape.length);
    lloyd->clusters[best->place].rows++;
    lloyd->clusters[best->place].squared_norms += row->copy.squared_norm;
    lloyd->unexplained += row->copy.squared_norm - 2 * best->product +
                          node_at(lloyd->siblings.nodes, shape, best->place)->squared_norm;
}

/*
 * The loss is least at a multiple of the mean, farther out the looser the cluster is. Plain means
 * of loose clusters lie near the origin, where they are near every query and say little about it.
 */
static void to_centroid(float *sum, uint32_t length, Cluster cluster, double weight) {
    double tightness;

    floats_scale(sum, 1 / (float)cluster.rows, length);
    tightness = cluster.squared_norms > 0
                    ? floats_dot(sum, sum, length) / (cluster.squared_norms / cluster.rows)
                    : 1;
    floats_scale(sum, (float)(weight / (1 + (weight - 1) * fmin(tightness, 1))), length);
}

/* An empty cluster starts from a row: at first its own one, later a random one. */
static void move_centroids(Training *training, Lloyd *lloyd, const Entry *rows, uint32_t count,
                           bool is_first) {
    const Siblings *siblings = &lloyd->siblings;
    uint32_t length = siblings->shape.length;

    for (uint32_t i = 0; i < siblings->count; i++) {
        float *centroid = lloyd->sums + (size_t)i * length;
        TreeNode *node = node_at(siblings->nodes, siblings->shape, i);
        Cluster cluster = lloyd->clusters[i];

        if (cluster.rows > 0)
            to_centroid(centroid, length, cluster, training->assigner.loss.parallel_weight);
        else if (count > 0)
            entry_decode(
                entry_at(rows, length, is_first ? i : random_below(&training->seed, count)), length,
                lloyd->model->origin, centroid);
        else
            memcpy(centroid, lloyd->parent, length * sizeof(float));
        set_node(node, siblings->shape, lloyd->model, lloyd->parent, centroid);
        if (cluster.rows > 0)
            node->looseness = (float)(cluster.squared_norms / cluster.rows) - node->squared_norm;
    }
    siblings_pack(siblings);
}

static void train(Training *training, const TreeNode *parent, Siblings siblings, const Entry *rows,
                  uint32_t count) {
    size_t length = siblings.shape.length;
    Lloyd lloyd = {training->draft.model, siblings, floats_alloc(length),
                   floats_alloc(siblings.count * length),
                   host_alloc(siblings.count * sizeof(Cluster))};

    if (parent != NULL)
        code_add(parent->code, node_shape(GROUPS, length), parent->step, lloyd.parent);
    move_centroids(training, &lloyd, rows, count, true);
    for (size_t round = 0; round < sizeof(round_shares) / sizeof(round_shares[0]); round++) {
        uint32_t batch = (uint32_t)ceil(round_shares[round] * count);

        memset(lloyd.sums, 0, siblings.count * length * sizeof(float));
        memset(lloyd.clusters, 0, siblings.count * sizeof(Cluster));
        lloyd.unexplained = 0;
        assign_rows(&training->assigner, parent, &siblings,
                    entry_at(rows, length, round % 2 == 0 ? count - batch : 0), batch, 1,
                    add_member, &lloyd);
        move_centroids(training, &lloyd, rows, count, false);
    }
    for (uint32_t i = 0; i < siblings.count && parent != NULL; i++)
        training->variance += lloyd.clusters[i].squared_norms;
    training->unexplained += parent != NULL ? lloyd.unexplained : 0;
    host_free(lloyd.parent);
    host_free(lloyd.sums);
    host_free(lloyd.clusters);
}

void train_groups(Training *training, const Entry *rows, uint32_t count) {
    Draft *draft = &training->draft;

    draft->header->trained_groups = LESSER(draft->header->plan.most_groups, count / 8 + 1);
    train(training, NULL, draft_groups(draft), rows, count);
}

static void add_leaves(Draft *draft, uint32_t group, uint32_t leaves) {
    Model *model = draft->model;

    draft_node(draft, GROUPS, group)->children = (Run){model->counts[LEAVES], leaves};
    model->counts[GROUPS]++;
    model->counts[LEAVES] += leaves;
}

void train_leaves(Training *training, uint32_t group, uint32_t leaves, const Entry *rows,
                  uint32_t count) {
    Draft *draft = &training->draft;

    leaves = LESSER(LESSER(GREATER(leaves, 1), count / 4 + 1), MOST_CHILDREN);
    add_leaves(draft, group, leaves);
    draft->first_panels[group + 1] = draft->first_panels[group] + panel_count(leaves);
    train(training, draft_node(draft, GROUPS, group), draft_leaves(draft, group), rows, count);
}

/* A group with one leaf, both at `row`, or at the origin if that is NULL. */
static void add_untrained_group(Draft *draft, const Entry *row) {
    uint32_t length = draft->length, group = draft->model->counts[GROUPS];
    float *parent = floats_alloc(length), *centroid = floats_alloc(length);

    for (Level level = GROUPS; level < LEVELS; level++) {
        TreeNode *node = draft_node(draft, level, draft->model->counts[level]);

        memset(centroid, 0, length * sizeof(float));
        if (row != NULL)
            entry_decode(row, length, draft->model->origin, centroid);
        set_node(node, node_shape(level, length), draft->model, parent, centroid);
        code_add(node->code, node_shape(level, length), node->step, parent);
    }
    add_leaves(draft, group, 1);
    host_free(parent);
    host_free(centroid);
}

/* A fine code's share of its page. */
static double stored_size(CodeShape shape) {
    size_t bytes = fine_size(shape), on_page = USUAL_PAGE_BYTES / bytes;

    return fmax((double)bytes * (1 + PAGE_OVERHEAD),
                on_page > 0 ? USUAL_PAGE_BYTES / (double)on_page : 0);
}

static CodeShape choose_fine_shape(uint32_t length, uint32_t leaves_per_row) {
    double slot_bytes = (double)block_lines(length) * LINE_BYTES / BLOCK_ROWS;
    double others = ROW_OVERHEAD_BYTES + slot_bytes * (leaves_per_row + BLOCK_OVERHEAD) +
                    (double)node_size(node_shape(LEAVES, length)) / LEAF_ROWS;
    CodeShape shape = {length, 8};

    while (shape.bits > 4 && stored_size(shape) + others > GREATER(length, SMALL_ROW_BYTES))
        shape.bits -= shape.bits == 8 ? 2 : 1;
    return shape;
}

void finish_training(Training *training) {
    Draft *draft = &training->draft;
    Model *model = draft->model;
    bool spills = model->counts[LEAVES] >= LEAST_LEAVES_TO_SPILL &&
                  training->unexplained > (1 - SPILL_BELOW_EXPLAINED) * training->variance;

    for (uint32_t clump = 0; clump < draft->header->clumps; clump++)
        add_untrained_group(draft, entry_at(draft->clumps, draft->length, clump));
    add_untrained_group(draft, NULL);
    model->leaves_per_row = spills ? 2 : 1;
    model->fine = choose_fine_shape(draft->length, model->leaves_per_row);
}
