/*
 * tree_query.h: a query's products with a segment's centroids, and the priorities and bounds that
 * follow from them.
 */
#ifndef PGSIEVE_CORE_SCANN_TREE_QUERY_H
#define PGSIEVE_CORE_SCANN_TREE_QUERY_H

#include "core/scann/batch_queue.h"
#include "core/scann/row_choice.h"

typedef enum RootArray {
    ARRAY_GROUPS = GROUPS,
    ARRAY_LEAVES = LEAVES,
    ARRAY_LINES,
    ARRAY_ROWS,
    PART_ARRAYS
} RootArray;

/* One of those, or this plus the number of a filter column, for the lines of its sketches. */
typedef uint32_t PartArray;
#define ARRAY_SKETCHES PART_ARRAYS

/* Is shown `count` items of runs[run], from number `first` on. It must read nothing itself. */
typedef void (*RunVisitor)(void *context, int run, uint32_t first, uint32_t count,
                           const void *items);

typedef struct PartReader {
    const void *part;

    /* Shows `visit` the items of each run, in order and in pieces of any size. */
    void (*read)(const void *part, PartArray array, const Run *runs, int run_count,
                 RunVisitor visit, void *context);
    void (*prefetch)(const void *part, PartArray array, Run run);
    __attribute__((noreturn)) void (*report_damage)(const void *part, const char *detail);
} PartReader;

/* A node's priority is either a guess at its rows' scores, or a lower bound on them. */
typedef struct Ranking {
    bool by_bounds;
    float limit; /* a finite score: a node whose bound exceeds it is left out */
    BatchQueue *queue;
} Ranking;

typedef struct MeasuredGroup {
    double product;
    Run leaves;
    double *leaf_products; /* NULL until it is opened */
} MeasuredGroup;

typedef struct TreeQuery {
    const Model *model;
    PartReader reader;
    Sq16Vector copy; /* less the origin, and of the typical norm for an inner product */
    float error;     /* of that copy */
    double scale;    /* what the query was multiplied by */
    MeasuredGroup *groups;
    const uint64_t
        *chosen; /* if set, a node with none of these among its primary rows is left out */
} TreeQuery;

TreeQuery tree_query_make(const Model *model, PartReader reader, const QueryVector *vector);

/* For a query that is scaled and less the origin already. */
TreeQuery tree_query_of(const Model *model, PartReader reader, const float *centered);
void tree_query_destroy(TreeQuery *query);

/* The score of a row at this distance, as pgvector's operator gives it. */
double score_of_distance(const TreeQuery *query, double distance);

/* Comes before all that follow. Queues the groups by their numbers, unless `ranking` is NULL. */
void measure_groups(TreeQuery *query, const Ranking *ranking);

/* Queues the leaves of these groups by their ids. */
void open_groups(TreeQuery *query, const uint32_t *groups, uint32_t count, const Ranking *ranking);

/* In place of those two, where no node is to be ranked and so many rows will be rescored. */
void measure_for_rows(TreeQuery *query, uint32_t rows);

#define NODES_AT_ONCE 256

/* Copies all but the codes of up to NODES_AT_ONCE leaves, of open groups. */
void read_leaves(const TreeQuery *query, const LeafId *leaves, uint32_t count, TreeNode *nodes);

/* The products with the centroids of up to NODES_AT_ONCE leaves, of any groups. */
void leaf_products(const TreeQuery *query, const LeafId *leaves, uint32_t count, double *products);

/* What is certain about a node's centroid. */
typedef struct NodeDistance {
    float squared; /* from the query's copy */
    float nearest; /* the query's own distance is at least this */
    float farthest;
    float slack; /* in a score, for rounding, ours and pgvector's */
} NodeDistance;

NodeDistance node_distance(const TreeQuery *query, const TreeNode *node, double product);

/* A lower bound on the scores of a node's primary rows. */
float least_score(const TreeQuery *query, const TreeNode *node, double product);

#endif
