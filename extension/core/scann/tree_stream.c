/*
 * tree_stream.c: opening groups and leaves, no further than a horizon demands.
 *
 * Closed groups, closed leaves and the rows of open leaves wait in three queues. In an exact stream
 * all priorities are lower bounds, so nothing that is still queued can precede the horizon.
 */
#include "core/scann/tree_stream.h"

#include "core/common/row_set.h"
#include "core/scann/leaf_scan.h"
#include "core/scann/node_order.h"
#include "core/scann/stopping_rule.h"

/* Least batch sizes. Each grows with what has been taken so far. */
#define FIRST_CANDIDATES 24
#define NEXT_NODES 16

/* If one row in so many passes its bound, reading all of a leaf's rows is faster than picking. */
#define WHOLE_LEAF_ONE_IN 3

/* After so many such leaves in a row, the sign codes are tried for only one leaf in so many. */
#define WHOLE_LEAVES_TO_GUESS 16

/* Rescoring up to so many chosen rows of a leaf is faster than scanning its sign codes. */
#define FEW_CHOSEN_ROWS 4

/* Under a filter, rows are missed in their second leaves, and stray further from their first. */
static const float filter_margins[LEVELS] = {0.3F, 0.7F};

/* Rows that come late are lost, so a later round must be as thorough at its far end as the first.
 */
#define LATER_ROUND_MARGIN 0.3F

/* Among sketches no leaf is missed, so a row's code may mislead so many times as often. */
#define SKETCH_MISSES 3

/* Rows without sign codes. */
typedef struct BareRows {
    Run rows; /* that are left */
    uint32_t given;
    float least_score;
    bool are_equal;
} BareRows;

/* A row that an approximate stream has listed, or a chunk of its queue of rows. */
typedef struct Finding {
    float score;
    float depths[LEVELS];
} Finding;

typedef struct Findings {
    uint32_t count;
    uint32_t room;
    Finding *items;
} Findings;

struct TreeStream {
    TreeQuery *query;
    Work *work;
    double miss_rate;
    bool is_exact; /* also where there was too little to calibrate on */
    bool has_rule; /* or else it is exact, or has scanned sketches */
    float deviations;
    double chosen_share;
    LeafScan scan;
    NodeOrder orders[LEVELS];
    BatchQueue rows;
    uint32_t rows_taken;
    uint32_t bare_count;
    BareRows *bare;
    RunList *candidates;
    uint32_t whole_in_a_row; /* of the leaves that an exact stream has scanned */

    /* For an approximate stream. */
    float *group_depths;
    Findings chunks;
    Findings listed;
    uint32_t reported; /* of the listed rows */
    RowSet seen;

    /* The leaves being scanned. */
    Run primary_rows[NODES_AT_ONCE];
    Finding sources[NODES_AT_ONCE];
};

/* Infinite distances become FLT_MAX, which is still below the priority of an empty place. */
static float score_limit(const TreeStream *stream, double distance) {
    return priority_limit(score_of_distance(stream->query, distance));
}

static Ranking ranking_of(TreeStream *stream, Level level) {
    return (Ranking){stream->is_exact, stream->scan.radius, &stream->orders[level].unsorted};
}

static void add_finding(Findings *findings, Finding finding) {
    if (findings->count == findings->room) {
        findings->room = GREATER(2 * findings->room, 256);
        findings->items = host_resize(findings->items, findings->room * sizeof(Finding));
    }
    findings->items[findings->count++] = finding;
}

static void add_bare_rows(TreeStream *stream, BareRows rows) {
    if (rows.rows.count == 0)
        return;
    stream->bare = host_resize(stream->bare, (stream->bare_count + 1) * sizeof(BareRows));
    stream->bare[stream->bare_count++] = rows;
}

static void finish_approximately(void *context, int leaf, ScannedLeaf scanned) {
    TreeStream *stream = context;

    while (stream->chunks.count < stream->rows.used)
        add_finding(&stream->chunks, stream->sources[leaf]);
}

static void list_whole(TreeStream *stream, Run rows) {
    take_chosen(stream->query->chosen, &rows, UINT32_MAX, stream->candidates);
}

/* For a row that may be met again in its other leaf. */
static void list_row(TreeStream *stream, uint32_t row, const Finding *source) {
    if (!stream->has_rule) {
        run_list_add(stream->candidates, (Run){row, 1});
    } else if (stream->query->model->leaves_per_row == 1 || row_set_add(&stream->seen, row)) {
        run_list_add(stream->candidates, (Run){row, 1});
        add_finding(&stream->listed, *source);
    }
}

/* Lists a leaf's chosen rows if they are few. */
static bool list_few_chosen(TreeStream *stream, Run rows, const Finding *source) {
    uint32_t found[FEW_CHOSEN_ROWS], count = 0, end = rows.first + rows.count;
    const uint64_t *chosen = stream->query->chosen;

    for (uint32_t row = rows.first; (row = next_chosen(chosen, row, end)) < end; row++) {
        if (count == FEW_CHOSEN_ROWS)
            return false;
        found[count++] = row;
    }
    for (uint32_t i = 0; i < count; i++)
        list_row(stream, found[i], source);
    return true;
}

static void finish_exactly(void *context, int leaf, ScannedLeaf scanned) {
    TreeStream *stream = context;

    if (scanned.within * WHOLE_LEAF_ONE_IN >= stream->primary_rows[leaf].count) {
        batch_queue_drop_since(&stream->rows, scanned.before);
        list_whole(stream, stream->primary_rows[leaf]);
        stream->whole_in_a_row++;
        return;
    }
    stream->whole_in_a_row = 0;
}

/* For up to NODES_AT_ONCE leaves, of which the first has this rank. */
static void open_leaves(TreeStream *stream, const LeafId *ids, uint32_t count, uint32_t rank) {
    const TreeQuery *query = stream->query;
    TreeNode *nodes = host_alloc(count * sizeof(TreeNode));
    OpenLeaf leaves[NODES_AT_ONCE];
    int scanned = 0;

    read_leaves(query, ids, count, nodes);
    for (uint32_t i = 0; i < count; i++) {
        const TreeNode *node = &nodes[i];
        double product = query->groups[group_of(ids[i])].leaf_products[place_of(ids[i])];
        uint32_t slots = stream->is_exact ? node->rows.count : node->children.count;
        Finding source = {.depths = {stream->group_depths[group_of(ids[i])],
                                     stream->is_exact ? 0 : depth_of(rank + i)}};

        stream->work->probes++;
        if (node->children.count == 0) {
            add_bare_rows(stream,
                          (BareRows){node->rows, 0, least_score(query, node, product), true});
            continue;
        }
        if (stream->whole_in_a_row >= WHOLE_LEAVES_TO_GUESS &&
            (rank + i) % WHOLE_LEAVES_TO_GUESS != 0) {
            list_whole(stream, node->rows);
            continue;
        }
        if (query->chosen != NULL && list_few_chosen(stream, node->rows, &source))
            continue;
        stream->work->candidates += slots;
        stream->primary_rows[scanned] = node->rows;
        stream->sources[scanned] = source;
        leaves[scanned++] =
            (OpenLeaf){node->children.first, slots,
                       leaf_terms(query, &stream->scan.tables, node, product, stream->deviations)};
    }
    scan_leaves(&stream->scan, leaves, scanned);
    host_free(nodes);
}

static void open_nodes(TreeStream *stream, Level level, const uint32_t *ids, uint32_t count) {
    uint32_t rank = stream->orders[level].taken - count;
    Ranking ranking = ranking_of(stream, LEAVES);

    for (uint32_t i = 0; i < count && level == GROUPS && !stream->is_exact; i++)
        stream->group_depths[ids[i]] = depth_of(rank + i);
    if (level == GROUPS)
        open_groups(stream->query, ids, count, &ranking);
    for (uint32_t done = 0; done < count && level == LEAVES; done += NODES_AT_ONCE)
        open_leaves(stream, ids + done, LESSER(count - done, NODES_AT_ONCE), rank + done);
}

static bool open_by_bounds(TreeStream *stream, Level level) {
    NodeOrder *order = &stream->orders[level];
    float horizon = stream->scan.horizon;

    if (order->unsorted.least > horizon)
        return false;
    batch_queue_pop(&order->unsorted, horizon,
                    horizon == FLT_MAX ? FIRST_NODES + order->taken / 2
                                       : NEXT_NODES + order->taken);
    order->taken += order->unsorted.popped_count;
    open_nodes(stream, level, order->unsorted.popped, order->unsorted.popped_count);
    return true;
}

static Evidence gather_evidence(const TreeStream *stream, Level level) {
    Evidence evidence = {stream->scan.horizon, stream->orders[level].best_priority};

    for (const Finding *row = stream->listed.items;
         row < stream->listed.items + stream->listed.count; row++)
        if (row->score <= evidence.horizon) {
            evidence.rows++;
            evidence.depths += row->depths[level];
        }
    return evidence;
}

static float allowed_margin(const TreeStream *stream, Level level, uint64_t rows_wanted) {
    float margin = calibrated_margin(stream->query->model, level, stream->miss_rate,
                                     (uint64_t)((double)rows_wanted / stream->chosen_share));

    if (stream->query->chosen != NULL)
        margin += filter_margins[level] * (float)(1 - stream->chosen_share);
    return margin + (rows_wanted > USUAL_LIMIT ? LATER_ROUND_MARGIN : 0);
}

static bool open_by_rule(TreeStream *stream, Level level, uint64_t rows_wanted) {
    const Model *model = stream->query->model;
    NodeOrder *order = &stream->orders[level];
    bool is_blind = stream->scan.horizon == FLT_MAX;
    uint32_t most = is_blind || order->taken == 0 ? FIRST_NODES + order->taken / 2
                                                  : NEXT_NODES + 3 * order->taken;
    Evidence evidence = gather_evidence(stream, level);
    float margin = allowed_margin(stream, level, rows_wanted);
    uint32_t ids[NODES_AT_ONCE], count = 0;

    while (count < LESSER(most, NODES_AT_ONCE) && next_priority(order) < INFINITY &&
           (is_blind || order->taken < FIRST_NODES ||
            margin_needed(model, level, evidence, next_priority(order), order->taken) <= margin))
        ids[count++] = take_next_node(order);
    open_nodes(stream, level, ids, count);
    return count > 0;
}

static void finish_sketches(void *context, int leaf, ScannedLeaf scanned) {
}

/* Each run is scanned as a leaf at the origin. Runs that share a block are joined. */
static void scan_sketches(TreeStream *stream, const RowChoice *choice) {
    const TreeQuery *query = stream->query;
    SketchBounds bounds = query->model->sketches;
    TreeNode origin = {
        .largest_norm = bounds.largest_norm, bounds.largest_error, bounds.largest_tilt};
    LeafTerms terms = leaf_terms(query, &stream->scan.tables, &origin, 0, stream->deviations);
    const Run *run = choice->sketches, *last = run + choice->sketch_runs - 1;

    stream->scan.array = choice->sketch_array;
    stream->scan.finish_leaf = finish_sketches;
    for (; run <= last; run++) {
        OpenLeaf leaf = {run->first / BLOCK_ROWS, .terms = terms};

        while (run < last && run[1].first / BLOCK_ROWS <= (run->first + run->count) / BLOCK_ROWS)
            run++;
        leaf.slots = run->first + run->count - leaf.first_block * BLOCK_ROWS;
        stream->work->candidates += leaf.slots;
        host_check_interrupts();
        if (leaf.slots > 0)
            scan_leaves(&stream->scan, &leaf, 1);
    }
    for (uint32_t clump = 0; clump < bounds.clumps; clump++) {
        uint32_t group = query->model->counts[GROUPS] - 2 - clump;
        LeafId leaf = leaf_id(group, 0);

        open_groups(stream->query, &group, 1, NULL);
        open_leaves(stream, &leaf, 1, 0);
    }
}

TreeStream *tree_stream_create(TreeQuery *query, StreamRequest request, Work *work) {
    double miss_rate = request.miss_rate;
    bool by_sketches = miss_rate > 0 && request.choice->sketch_runs > 0;
    const Model *model = query->model;
    TreeStream *stream = host_alloc(sizeof(TreeStream));
    Ranking ranking;

    stream->query = query;
    stream->work = work;
    stream->miss_rate = miss_rate;
    stream->is_exact = !by_sketches && (miss_rate == 0 || !model->calibration.is_valid);
    stream->has_rule = !by_sketches && !stream->is_exact;
    stream->deviations =
        stream->is_exact
            ? INFINITY
            : sign_code_deviations(by_sketches ? fmin(SKETCH_MISSES * miss_rate, 0.9) : miss_rate);
    stream->chosen_share = request.chosen_share;
    stream->rows = EMPTY_BATCH_QUEUE;
    stream->orders[GROUPS] = stream->orders[LEAVES] = EMPTY_NODE_ORDER;
    stream->group_depths = floats_alloc(model->counts[GROUPS]);
    stream->scan =
        (LeafScan){query->reader,
                   ARRAY_LINES,
                   model->fine.length,
                   sign_tables_make(&query->copy),
                   &stream->rows,
                   score_limit(stream, request.radius),
                   .finish_leaf = stream->is_exact ? finish_exactly : finish_approximately,
                   stream};
    add_bare_rows(stream, (BareRows){model->outliers, .least_score = -INFINITY});

    /* Undefined distances come first or last, but are within every radius. */
    add_bare_rows(stream,
                  (BareRows){model->undefined,
                             .least_score = request.nan_first ? -INFINITY : stream->scan.radius});
    ranking = ranking_of(stream, GROUPS);
    measure_groups(query, by_sketches ? NULL : &ranking);
    if (by_sketches)
        scan_sketches(stream, request.choice);
    return stream;
}

static bool is_candidate(const TreeStream *stream, uint32_t row) {
    const Model *model = stream->query->model;

    /* Rescoring a row that does not exist reports the damage. */
    if (row >= tree_rows(model))
        return true;
    return (stream->scan.array == ARRAY_LINES || row < model->sketches.rows) &&
           is_chosen(stream->query->chosen, row);
}

static void list_queued_rows(TreeStream *stream) {
    BatchQueue *queue = &stream->rows;

    batch_queue_pop(queue, stream->scan.horizon, FIRST_CANDIDATES + 2 * stream->rows_taken);
    stream->rows_taken += queue->popped_count;
    for (uint32_t i = 0; i < queue->popped_count; i++)
        if (is_candidate(stream, queue->popped[i]))
            list_row(stream, queue->popped[i],
                     stream->has_rule ? &stream->chunks.items[queue->popped_chunks[i]] : NULL);
}

/*
 * Of rows that are equal, an approximate search needs no more than it wants in all. But if those
 * leave the horizon at the radius, no later round will come for the others.
 */
static bool list_bare_rows(TreeStream *stream, uint64_t rows_wanted, bool equal_only) {
    bool is_last_round = stream->scan.horizon >= stream->scan.radius;

    for (BareRows *bare = stream->bare; bare < stream->bare + stream->bare_count; bare++) {
        uint32_t due = UINT32_MAX;

        if (bare->are_equal && stream->miss_rate > 0 &&
            !(is_last_round && bare->given >= rows_wanted))
            due = (uint32_t)LESSER(due, rows_wanted);
        if (bare->rows.count > 0 && bare->given < due &&
            bare->least_score <= stream->scan.horizon && (bare->are_equal || !equal_only)) {
            bare->given += take_chosen(stream->query->chosen, &bare->rows, due - bare->given,
                                       stream->candidates);
            return true;
        }
    }
    return false;
}

static bool open_more(TreeStream *stream, uint64_t rows_wanted) {
    bool opened = false;

    for (Level level = GROUPS; level < LEVELS && stream->scan.array == ARRAY_LINES; level++)
        opened |= stream->is_exact ? open_by_bounds(stream, level)
                                   : open_by_rule(stream, level, rows_wanted);
    return opened;
}

void tree_stream_next(TreeStream *stream, Horizon horizon, RunList *candidates) {
    stream->scan.horizon = score_limit(stream, horizon.distance);
    stream->candidates = candidates;
    candidates->count = 0;

    /* Queued rows go first: rescoring them may bring the horizon nearer, and so spare some leaves.
     */
    while (candidates->count == 0) {
        host_check_interrupts();
        if (stream->rows.least <= stream->scan.horizon)
            list_queued_rows(stream);
        else if (!list_bare_rows(stream, horizon.rows, true) && !open_more(stream, horizon.rows) &&
                 !list_bare_rows(stream, horizon.rows, false))
            return;
    }
}

void tree_stream_report(TreeStream *stream, const double *distances, uint32_t count) {
    for (uint32_t i = 0; i < count && stream->reported < stream->listed.count; i++)
        stream->listed.items[stream->reported++].score = score_limit(stream, distances[i]);
}
