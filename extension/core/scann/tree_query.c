/*
 * tree_query.c: measuring and ranking nodes where they lie on their pages. scann/README.md derives
 * the bounds.
 */
#include "core/scann/tree_query.h"

#include <string.h>

#define PIECE_NODES 64

/* The best of a leaf's rows lies about so many standard deviations nearer than their mean. */
#define BEST_ROW_DEVIATIONS 2.3F

/* A loose cluster's centroid is nearer to most queries than its rows are. */
#define LOOSENESS_WEIGHT 0.5F

TreeQuery tree_query_of(const Model *model, PartReader reader, const float *centered) {
    TreeQuery query = {model, reader, sq16_create(model->fine.length), .scale = 1,
                       host_alloc(model->counts[GROUPS] * sizeof(MeasuredGroup))};

    sq16_encode(centered, &query.copy);
    query.error = query.copy.error;
    return query;
}

TreeQuery tree_query_make(const Model *model, PartReader reader, const QueryVector *vector) {
    float *centered = floats_alloc(vector->length), scale = 1;
    TreeQuery query;

    if (vector->metric == METRIC_INNER_PRODUCT && vector->norm > 0)
        scale = model->typical_norm / vector->norm;
    floats_add_scaled(centered, scale, vector->values, vector->length);
    floats_add_scaled(centered, -1, model->origin, vector->length);
    query = tree_query_of(model, reader, centered);
    query.scale = scale;
    query.error += scale * vector->error + 0x1p-23F * floats_norm(centered, vector->length);
    host_free(centered);
    return query;
}

void tree_query_destroy(TreeQuery *query) {
    for (uint32_t group = 0; group < query->model->counts[GROUPS]; group++)
        if (query->groups[group].leaf_products != NULL)
            host_free(query->groups[group].leaf_products);
    host_free(query->groups);
    host_free(query->copy.codes);
}

double score_of_distance(const TreeQuery *query, double distance) {
    const Model *model = query->model;

    if (model->metric == METRIC_INNER_PRODUCT)
        return 2 * ((double)model->typical_norm * model->typical_norm + query->scale * distance);
    return model->metric == METRIC_L2 ? distance * fabs(distance) : 2 * distance;
}

ALWAYS_INLINE float squared_distance(const TreeQuery *query, const TreeNode *node, double product) {
    return (float)(query->copy.squared_norm + node->squared_norm - 2 * product);
}

NodeDistance node_distance(const TreeQuery *query, const TreeNode *node, double product) {
    const Model *model = query->model;
    float squared = squared_distance(query, node, product), positive = GREATER(squared, 0);
    float magnitude = 2 * sqrtf((float)query->copy.squared_norm) + sqrtf(positive) + node->radius;
    float cancelled = (float)dot_rounding(model->fine.length) * magnitude * magnitude, slack = 0;

    if (model->metric != METRIC_L2) {
        magnitude += model->typical_norm + node->largest_norm;
        slack = 2 * query->error * magnitude;
    }
    slack += 2 * (float)sum_rounding(model->fine.length) * magnitude * magnitude + 1e-30F;
    return (NodeDistance){squared, sqrtf(GREATER(squared - cancelled, 0)) - query->error,
                          sqrtf(positive + cancelled) + query->error, slack};
}

/* Inside the ball this goes below zero, so that the nodes around the query still have an order. */
float least_score(const TreeQuery *query, const TreeNode *node, double product) {
    NodeDistance distance = node_distance(query, node, product);
    float to_centroid = GREATER(distance.nearest, 0), to_ball = to_centroid - node->radius;
    float by_distance = to_ball * fabsf(to_ball), norm = query->model->typical_norm, by_product;

    if (query->model->metric != METRIC_INNER_PRODUCT)
        return by_distance - distance.slack;
    by_distance -= node->largest_norm * node->largest_norm;
    by_product = to_centroid * to_centroid - node->norm * node->norm - 2 * norm * node->radius;
    return GREATER(by_distance, by_product) + norm * norm - distance.slack;
}

/* Where norms matter, the score of a row as long as the node's longest, a little off its centroid.
 */
static float long_row_score(const TreeQuery *query, const TreeNode *node, double product) {
    double norm = query->model->typical_norm;
    double with_centroid =
        (norm * norm + (double)node->norm * node->norm - squared_distance(query, node, product)) /
        2;
    double stretch = node->largest_norm / (fmax(node->norm, node->largest_norm / 4) + 1e-30);

    return (float)(2 * (norm * norm - stretch * with_centroid -
                        BEST_ROW_DEVIATIONS * norm * node->radius / sqrt(query->copy.length)));
}

static bool is_left_out(const TreeQuery *query, const TreeNode *node) {
    if (query->chosen != NULL &&
        (uint64_t)node->rows.first + node->rows.count > tree_rows(query->model))
        query->reader.report_damage(query->reader.part, "A leaf has rows that do not exist.");
    return !has_chosen(query->chosen, node->rows);
}

static float priority_of(const TreeQuery *query, const Ranking *ranking, const TreeNode *node,
                         double product) {
    if (is_left_out(query, node))
        return INFINITY;
    if (ranking->by_bounds)
        return node->rows.count > 0 ? least_score(query, node, product) : INFINITY;
    if ((node->rows.count == 0 && node->children.count == 0) ||
        (ranking->limit < FLT_MAX && least_score(query, node, product) > ranking->limit))
        return INFINITY;
    return query->model->norms_matter
               ? long_row_score(query, node, product)
               : squared_distance(query, node, product) + LOOSENESS_WEIGHT * node->looseness;
}

typedef struct NodeVisit {
    const TreeQuery *query;
    const Ranking *ranking;
    const uint32_t *ids; /* of the runs: groups, or leaves */
    TreeNode *nodes;
    double *products;
} NodeVisit;

/* For up to PIECE_NODES nodes with consecutive ids. */
static void queue_nodes(const NodeVisit *visit, CodeShape shape, const TreeNode *nodes, Run ids,
                        const double *products) {
    const Ranking *ranking = visit->ranking;
    float priorities[PIECE_NODES];
    uint32_t listed[PIECE_NODES];

    for (uint32_t i = 0; i < ids.count; i++) {
        priorities[i] = priority_of(visit->query, ranking, node_at(nodes, shape, i), products[i]);
        listed[i] = ids.first + i;
    }
    batch_queue_add(ranking->queue, priorities, listed, ids.count,
                    ranking->by_bounds ? ranking->limit : FLT_MAX);
}

static void visit_groups(void *context, int run, uint32_t first, uint32_t count,
                         const void *items) {
    const NodeVisit *visit = context;
    const TreeQuery *query = visit->query;
    CodeShape shape = node_shape(GROUPS, query->copy.length);

    for (uint32_t done = 0; done < count; done += PIECE_NODES) {
        Run piece = {first + done, LESSER(count - done, PIECE_NODES)};
        const TreeNode *nodes = node_at(items, shape, done);
        double products[PIECE_NODES];

        node_products(&query->copy, shape, nodes, piece.count, products);
        for (uint32_t i = 0; i < piece.count; i++)
            query->groups[piece.first + i] =
                (MeasuredGroup){products[i], node_at(nodes, shape, i)->children};
        piece.count -= piece.first + piece.count == query->model->counts[GROUPS];
        if (visit->ranking != NULL)
            queue_nodes(visit, shape, nodes, piece, products);
    }
}

void measure_groups(TreeQuery *query, const Ranking *ranking) {
    query->reader.read(query->reader.part, ARRAY_GROUPS, &(Run){0, query->model->counts[GROUPS]}, 1,
                       visit_groups, &(NodeVisit){query, ranking});
}

/* No row that is rescored needs the product of a leaf that is left out. */
static void measure_leaves(const TreeQuery *query, CodeShape shape, const TreeNode *nodes,
                           uint32_t count, double *products) {
    if (query->chosen == NULL) {
        node_products(&query->copy, shape, nodes, count, products);
        return;
    }
    for (uint32_t i = 0; i < count; i++)
        __builtin_prefetch(&node_at(nodes, shape, i)->rows);
    for (uint32_t first = 0, end; first < count; first = end + 1) {
        for (end = first; end < count && !is_left_out(query, node_at(nodes, shape, end));)
            end++;
        if (end > first)
            node_products(&query->copy, shape, node_at(nodes, shape, first), end - first,
                          products + first);
    }
}

static void visit_leaves(void *context, int run, uint32_t first, uint32_t count,
                         const void *items) {
    const NodeVisit *visit = context;
    const MeasuredGroup *group = &visit->query->groups[visit->ids[run]];
    CodeShape shape = node_shape(LEAVES, visit->query->copy.length);

    for (uint32_t done = 0; done < count; done += PIECE_NODES) {
        uint32_t place = first + done - group->leaves.first;
        Run piece = {leaf_id(visit->ids[run], place), LESSER(count - done, PIECE_NODES)};
        const TreeNode *nodes = node_at(items, shape, done);
        double *products = group->leaf_products + place;

        measure_leaves(visit->query, shape, nodes, piece.count, products);
        for (uint32_t i = 0; i < piece.count; i++)
            products[i] += group->product;
        if (visit->ranking != NULL)
            queue_nodes(visit, shape, nodes, piece, products);
    }
}

void open_groups(TreeQuery *query, const uint32_t *groups, uint32_t count, const Ranking *ranking) {
    for (uint32_t done = 0; done < count; done += NODES_AT_ONCE) {
        uint32_t batch = LESSER(count - done, NODES_AT_ONCE);
        Run runs[NODES_AT_ONCE];

        for (uint32_t i = 0; i < batch; i++) {
            MeasuredGroup *group = &query->groups[groups[done + i]];

            group->leaf_products = host_alloc(group->leaves.count * sizeof(double));
            runs[i] = group->leaves;
        }
        query->reader.read(query->reader.part, ARRAY_LEAVES, runs, (int)batch, visit_leaves,
                           &(NodeVisit){query, ranking, groups + done});
    }
}

void measure_for_rows(TreeQuery *query, uint32_t rows) {
    const uint32_t *counts = query->model->counts;
    uint32_t *groups;

    measure_groups(query, NULL);

    /* A look-up costs as much as measuring a few leaves in a row, but serves a few rows too. */
    if (rows < counts[LEAVES])
        return;
    groups = host_alloc(counts[GROUPS] * sizeof(uint32_t));
    for (uint32_t group = 0; group < counts[GROUPS]; group++)
        groups[group] = group;
    open_groups(query, groups, counts[GROUPS], NULL);
}

static Run leaf_run(const TreeQuery *query, LeafId leaf) {
    return (Run){query->groups[group_of(leaf)].leaves.first + place_of(leaf), 1};
}

static void copy_node(void *context, int run, uint32_t first, uint32_t count, const void *items) {
    memcpy(&((const NodeVisit *)context)->nodes[run], items, sizeof(TreeNode));
}

void read_leaves(const TreeQuery *query, const LeafId *leaves, uint32_t count, TreeNode *nodes) {
    Run runs[NODES_AT_ONCE];

    for (uint32_t i = 0; i < count; i++)
        runs[i] = leaf_run(query, leaves[i]);
    query->reader.read(query->reader.part, ARRAY_LEAVES, runs, (int)count, copy_node,
                       &(NodeVisit){.nodes = nodes});
}

static void add_product(void *context, int run, uint32_t first, uint32_t count, const void *items) {
    const NodeVisit *visit = context;
    const Sq16Vector *copy = &visit->query->copy;
    double product;

    node_products(copy, node_shape(LEAVES, copy->length), items, 1, &product);
    visit->products[visit->ids[run]] += product;
}

void leaf_products(const TreeQuery *query, const LeafId *leaves, uint32_t count, double *products) {
    uint32_t places[NODES_AT_ONCE], unknown = 0;
    Run runs[NODES_AT_ONCE];

    for (uint32_t i = 0; i < count; i++) {
        const MeasuredGroup *group;

        if (i > 0 && leaves[i] == leaves[i - 1])
            continue;
        if (group_of(leaves[i]) >= query->model->counts[GROUPS] ||
            place_of(leaves[i]) >= query->groups[group_of(leaves[i])].leaves.count)
            query->reader.report_damage(query->reader.part,
                                        "A row refers to a leaf that does not exist.");
        group = &query->groups[group_of(leaves[i])];
        products[i] = group->leaf_products != NULL ? group->leaf_products[place_of(leaves[i])]
                                                   : group->product;
        if (group->leaf_products == NULL) {
            places[unknown] = i;
            runs[unknown++] = leaf_run(query, leaves[i]);
        }
    }
    if (unknown > 0)
        query->reader.read(query->reader.part, ARRAY_LEAVES, runs, (int)unknown, add_product,
                           &(NodeVisit){query, .ids = places, .products = products});
    for (uint32_t i = 1; i < count; i++)
        if (leaves[i] == leaves[i - 1])
            products[i] = products[i - 1];
}
