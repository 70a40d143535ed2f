/*
 * assign.c: bound-pruned assignment under ScaNN's loss; scann/README.md derives the bounds.
 *
 * For a row x and a centroid c with p = <x, c>, the loss is
 *
 *     |x|^2 + |c|^2 - 2p + (h - 1) (|x|^2 - p)^2 / |x|^2.
 *
 * loss_of decides, from exact sums of integers, so pruning and the CPU never change a choice.
 */
#include "core/scann/assign.h"

#include <float.h>
#include <string.h>

#define LOSS_ROUNDING 0x1p-17F /* taken off a bound, relative to the size of its terms */

/* A row nearer to the origin has no direction to weigh. */
#define LEAST_SQUARED_NORM 1e-30F

void siblings_pack(const Siblings *siblings) {
    CodeShape shape = siblings->shape;
    float *values = floats_alloc(shape.length);

    panels_clear(siblings->panels, shape.length, siblings->count);
    for (uint32_t i = 0; i < siblings->count; i++) {
        const TreeNode *node = node_at(siblings->nodes, shape, i);

        memset(values, 0, shape.length * sizeof(float));
        code_add(node->code, shape, node->step, values);
        panels_set(siblings->panels, shape.length, i, values, shape.bits == 4 ? node->step / 2 : 0,
                   node->squared_norm * (1 - LOSS_ROUNDING));
    }
    host_free(values);
}

/* The loss is convex in the product: least at its vertex, or else at the nearer end of the range.
 */
static SIMD_CLONES(avx512, void, bound_panel,
                   (float weight, const Pairing *pairing, const Panel *restrict panel,
                    const float *restrict sums, float *restrict bounds),
                   (weight, pairing, panel, sums, bounds)) {
    Int8Row row = *pairing->row;
    float squared = pairing->squared_norm, parent = pairing->parent_product;
    bool is_curved = weight > 1 && squared > LEAST_SQUARED_NORM;
    float root = is_curved ? sqrtf((weight - 1) / squared) : 0;
    int32_t vertex = float_to_ordered(is_curved ? squared * weight / (weight - 1) : FLT_MAX);
    float constant = squared * (1 - LOSS_ROUNDING);

    for (int i = 0; i < PANEL_WIDTH; i++) {
        float estimate = parent + row.scale * panel->scales[i] * sums[i];
        float slack = row.error * panel->norms[i] + row.norm * panel->errors[i];
        int32_t lowest = float_to_ordered(estimate - slack);
        int32_t highest = float_to_ordered(estimate + slack);
        float product = float_from_ordered(LESSER(highest, GREATER(lowest, vertex)));
        float along = (squared - product) * root;

        bounds[i] = constant + panel->constants[i] - 2 * product + along * along;
    }
}

void bound_losses(Loss loss, const Siblings *siblings, const Pairing *pairings, uint32_t count) {
    const PanelKernels *kernels = panel_kernels();
    uint32_t length = siblings->shape.length;

    for (uint32_t first = 0; first < count && loss.prune; first += TILE_ROWS) {
        const uint8_t *rows[TILE_ROWS];

        for (uint32_t i = 0; i < TILE_ROWS; i++)
            rows[i] = pairings[LESSER(first + i, count - 1)].row->codes;
        for (size_t number = 0; number < panel_count(siblings->count); number++) {
            const Panel *panel = panel_at(siblings->panels, length, number);
            _Alignas(64) float sums[TILE_ROWS][PANEL_WIDTH];

            kernels->multiply(rows, panel, length, sums);
            for (uint32_t i = first; i < LESSER(first + TILE_ROWS, count); i++)
                bound_panel(loss.parallel_weight, &pairings[i], panel, sums[i - first],
                            pairings[i].bounds + number * PANEL_WIDTH);
        }
    }
}

Assigner assigner_create(Loss loss, const float *origin, uint32_t length) {
    Assigner assigner = {loss, length, origin};

    for (int i = 0; i < TILE_ROWS; i++)
        assigner.tile[i] =
            (LoadedRow){floats_alloc(length), sq16_create(length), {host_alloc(length)}};
    return assigner;
}

void load_row(const Assigner *assigner, const Entry *entry, LoadedRow *row) {
    entry_decode(entry, assigner->length, assigner->origin, row->values);
    sq16_encode(row->values, &row->copy);
}

void round_row(const Assigner *assigner, LoadedRow *row) {
    Int8Row *rounded = &row->rounded;

    if (!assigner->loss.prune)
        return;
    int8_row_set(rounded, row->values, assigner->length);
    rounded->error += row->copy.error + (float)sum_rounding(assigner->length) * rounded->norm;
    rounded->norm += row->copy.error;
}

/* One row's search for its best centroids. */
typedef struct Contest {
    Assigner *assigner;
    const Sq16Vector *row;
    const Family *families;
    double curvature;
    uint32_t keep;
    uint32_t count;
    Choice *best;
} Contest;

static float loss_of(const Contest *contest, const TreeNode *node, double product) {
    double squared = contest->row->squared_norm, along = squared - product;

    return (float)(squared + node->squared_norm - 2 * product + contest->curvature * along * along);
}

static bool precedes(Choice a, Choice b) {
    return a.loss < b.loss ||
           (a.loss == b.loss && leaf_id(a.family, a.place) < leaf_id(b.family, b.place));
}

static void offer(Contest *contest, Choice choice) {
    Choice *best = contest->best;
    uint32_t place = contest->count;

    for (; place > 0 && precedes(choice, best[place - 1]); place--)
        if (place < contest->keep)
            best[place] = best[place - 1];
    if (place < contest->keep)
        best[place] = choice;
    contest->count = LESSER(contest->count + 1, contest->keep);
}

/* For up to PANEL_WIDTH consecutive siblings. */
static void evaluate(Contest *contest, uint32_t number, Run places) {
    const Family *family = &contest->families[number];
    CodeShape shape = family->siblings.shape;
    const TreeNode *nodes = node_at(family->siblings.nodes, shape, places.first);
    double products[PANEL_WIDTH];

    node_products(contest->row, shape, nodes, places.count, products);
    for (uint32_t i = 0; i < places.count; i++) {
        const TreeNode *node = node_at(nodes, shape, i);
        double product = family->parent_product + products[i];

        offer(contest,
              (Choice){number, places.first + i, loss_of(contest, node, product), product});
    }
    contest->assigner->evaluations += places.count;
}

/* A limit that at least `rank` bounds are within: that of the rank-th best lane. */
static SIMD_CLONES(avx512, float, first_limit, (const float *bounds, size_t count, uint32_t rank),
                   (bounds, count, rank)) {
    int32_t minima[PANEL_WIDTH], below[PANEL_WIDTH] = {0}, found = INT32_MIN;

    for (int i = 0; i < PANEL_WIDTH; i++)
        minima[i] = float_to_ordered(FLT_MAX);
    for (size_t at = 0; at < count; at += PANEL_WIDTH)
#pragma GCC unroll 4
        for (int i = 0; i < PANEL_WIDTH; i++)
            minima[i] = LESSER(minima[i], float_to_ordered(bounds[at + i]));
    if (rank == 1) {
        found = INT32_MAX;
#pragma GCC unroll 1
        for (int i = 0; i < PANEL_WIDTH; i++)
            found = LESSER(found, minima[i]);
        return float_from_ordered(found);
    }
    for (int other = 0; other < PANEL_WIDTH; other++)
#pragma GCC unroll 4
        for (int i = 0; i < PANEL_WIDTH; i++)
            below[i] += minima[other] < minima[i];
    for (int i = 0; i < PANEL_WIDTH; i++) {
        int32_t kept = -(int32_t)(below[i] < (int32_t)rank);

        found = GREATER(found, (minima[i] & kept) | (INT32_MIN & ~kept));
    }
    return float_from_ordered(found);
}

static float loss_to_beat(const Contest *contest) {
    /* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): `keep` is at least 1. */
    return contest->count < contest->keep ? FLT_MAX : contest->best[contest->keep - 1].loss;
}

/* Evaluates the candidates whose bounds are within `limit`, as long as they can still win. */
static void try_survivors(Contest *contest, float *bounds, size_t count, float limit) {
    uint32_t *survivors = contest->assigner->survivors;
    uint32_t found = panel_kernels()->find_at_most(bounds, count, limit, survivors);
    uint32_t family = 0, start = 0;

    for (uint32_t first = 0; first < found; first += PANEL_WIDTH) {
        uint32_t listed = LESSER(found - first, PANEL_WIDTH);
        LeafId ids[PANEL_WIDTH];

        for (uint32_t i = 0; i < listed; i++) {
            const Siblings *siblings = &contest->families[family].siblings;

            while (survivors[first + i] - start >= siblings->count) {
                start += panel_count(siblings->count) * PANEL_WIDTH;
                /* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): padding never survives. */
                siblings = &contest->families[++family].siblings;
            }
            ids[i] = leaf_id(family, survivors[first + i] - start);
            for (size_t at = 0; at < node_size(siblings->shape); at += 64)
                __builtin_prefetch(
                    (const char *)node_at(siblings->nodes, siblings->shape, place_of(ids[i])) + at);
        }
        for (uint32_t i = 0; i < listed; i++) {
            if (bounds[survivors[first + i]] <= loss_to_beat(contest))
                evaluate(contest, group_of(ids[i]), (Run){place_of(ids[i]), 1});
            bounds[survivors[first + i]] = INFINITY;
        }
    }
}

uint32_t choose_best(Assigner *assigner, const Sq16Vector *row, const Family *families,
                     uint32_t family_count, float *bounds, uint32_t keep, Choice *best) {
    double squared = row->squared_norm;
    double curvature =
        (float)squared > LEAST_SQUARED_NORM ? (assigner->loss.parallel_weight - 1) / squared : 0;
    Contest contest = {assigner, row, families, curvature, keep, .best = best};
    size_t count = 0;

    for (uint32_t family = 0; family < family_count; family++) {
        uint32_t siblings = families[family].siblings.count;

        assigner->pairs += siblings;
        count += panel_count(siblings) * PANEL_WIDTH;
        for (uint32_t first = 0; first < siblings && !assigner->loss.prune; first += PANEL_WIDTH)
            evaluate(&contest, family, (Run){first, LESSER(siblings - first, PANEL_WIDTH)});
    }
    if (!assigner->loss.prune)
        return contest.count;
    if (count > assigner->survivor_room) {
        assigner->survivors = host_resize(assigner->survivors, count * sizeof(uint32_t));
        assigner->survivor_room = count;
    }
    try_survivors(&contest, bounds, count, first_limit(bounds, count, keep));
    try_survivors(&contest, bounds, count, loss_to_beat(&contest));
    return contest.count;
}

void assign_rows(Assigner *assigner, const TreeNode *parent, const Siblings *siblings,
                 const Entry *rows, uint32_t count, uint32_t keep, ChoiceVisitor visit,
                 void *context) {
    uint32_t length = assigner->length;
    size_t bound_count = panel_count(siblings->count) * PANEL_WIDTH;
    float *bounds = floats_alloc(TILE_ROWS * bound_count);

    for (uint32_t first = 0; first < count; first += TILE_ROWS) {
        uint32_t tiled = LESSER(count - first, TILE_ROWS);
        double products[TILE_ROWS] = {0};
        Pairing pairings[TILE_ROWS];

        host_check_interrupts();
        for (uint32_t i = 0; i < tiled; i++) {
            LoadedRow *row = &assigner->tile[i];

            load_row(assigner, entry_at(rows, length, first + i), row);
            round_row(assigner, row);
            if (parent != NULL)
                node_products(&row->copy, node_shape(GROUPS, length), parent, 1, &products[i]);
            pairings[i] = (Pairing){&row->rounded, (float)row->copy.squared_norm,
                                    (float)products[i], bounds + i * bound_count};
        }
        bound_losses(assigner->loss, siblings, pairings, tiled);
        for (uint32_t i = 0; i < tiled; i++) {
            const LoadedRow *row = &assigner->tile[i];
            Family family = {*siblings, products[i]};
            Choice best[MOST_CHOICES];

            visit(context, first + i, row, best,
                  choose_best(assigner, &row->copy, &family, 1, pairings[i].bounds, keep, best));
        }
    }
    host_free(bounds);
}
