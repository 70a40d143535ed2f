/*
 * ground_truth.c: an exhaustive search with the bounds of assignment. The queries act as centroids.
 */
#include "core/scann/ground_truth.h"

#include <float.h>
#include <string.h>

#include "core/common/random.h"

#define DENSE_SPACING 4
#define SPARSE_SPACING 64

/* One subsample's search. A query's constant in the panels is less the score to beat. */
typedef struct Search {
    Siblings queries;
    Neighbour *nearest; /* NEIGHBOURS for each query, in order */
    uint32_t *counts;

    /* Rows wait until they fill the assigner's tile. */
    Assigner assigner;
    uint32_t waiting;
    uint32_t numbers[TILE_ROWS];
    Neighbour rows[TILE_ROWS]; /* with what their scores add to squared distances */
} Search;

struct GroundTruth {
    Draft draft;
    uint32_t count;
    uint32_t observed; /* of the queries */
    uint32_t *numbers;
    float *queries;
    float *squared_norms;
    float *bounds;
    uint32_t *survivors;
    Search searches[SUBSAMPLES];
};

/* The few long rows that win most inner products must not be left out. */
uint32_t subsample_spacing(const Model *model, Subsample subsample) {
    if (subsample == SPARSE)
        return SPARSE_SPACING;
    return model->norms_matter ? 1 : DENSE_SPACING;
}

GroundTruth *ground_truth_create(const Draft *draft) {
    size_t most = draft->header->plan.held_out_rows, length = draft->length;
    size_t places = panel_count(most) * PANEL_WIDTH;
    GroundTruth *truth = host_alloc(sizeof(GroundTruth));

    *truth = (GroundTruth){*draft,
                           .numbers = host_alloc(most * sizeof(uint32_t)),
                           floats_alloc(most * length),
                           floats_alloc(most),
                           floats_alloc(TILE_ROWS * places),
                           host_alloc(places * sizeof(uint32_t))};
    for (Search *search = truth->searches; search < truth->searches + SUBSAMPLES; search++) {
        *search = (Search){
            {{length}, .panels = host_alloc_aligned(panel_count(most) * panel_size(length))},
            host_alloc(most * NEIGHBOURS * sizeof(Neighbour)),
            host_alloc(most * sizeof(uint32_t)),
            assigner_create((Loss){1, true}, draft->model->origin, length)};
        panels_clear(search->queries.panels, length, most);
    }
    return truth;
}

void ground_truth_add_query(GroundTruth *truth, uint32_t number, const Entry *row) {
    const Model *model = truth->draft.model;
    uint32_t length = truth->draft.length, place = truth->count;
    float *query = truth->queries + (size_t)place * length;

    entry_decode(row, length, model->origin, query);
    if (draft_untrained_group(&truth->draft, row, floats_norm(query, length)) != NO_GROUP)
        return;
    if (model->metric == METRIC_INNER_PRODUCT) {
        entry_decode(row, length, NULL, query);
        if (floats_norm(query, length) == 0)
            return;
        floats_scale(query, model->typical_norm / floats_norm(query, length), length);
        floats_add_scaled(query, -1, model->origin, length);
    }
    truth->numbers[place] = number;
    truth->squared_norms[truth->count++] = floats_dot(query, query, length);
    for (Search *search = truth->searches; search < truth->searches + SUBSAMPLES; search++)
        panels_set(search->queries.panels, length, search->queries.count++, query, 0, -FLT_MAX / 2);
}

static void keep_if_nearer(const GroundTruth *truth, Search *search, size_t query, Neighbour row) {
    Neighbour *list = search->nearest + query * NEIGHBOURS;
    uint32_t place = search->counts[query];

    if (place < NEIGHBOURS)
        search->counts[query]++;
    else if (row.score >= list[--place].score)
        return;
    for (; place > 0 && row.score < list[place - 1].score; place--)
        list[place] = list[place - 1];
    list[place] = row;
    if (search->counts[query] == NEIGHBOURS)
        panel_at(search->queries.panels, truth->draft.length, query / PANEL_WIDTH)
            ->constants[query % PANEL_WIDTH] =
            truth->squared_norms[query] - list[NEIGHBOURS - 1].score;
}

static void compare_waiting(GroundTruth *truth, Search *search) {
    size_t places = panel_count(truth->count) * PANEL_WIDTH;
    const LoadedRow *tile = search->assigner.tile;
    Pairing pairings[TILE_ROWS];

    for (uint32_t i = 0; i < search->waiting; i++)
        pairings[i] = (Pairing){&tile[i].rounded, (float)tile[i].copy.squared_norm, 0,
                                truth->bounds + i * places};
    bound_losses(search->assigner.loss, &search->queries, pairings, search->waiting);
    for (uint32_t i = 0; i < search->waiting; i++) {
        uint32_t found = panel_kernels()->find_at_most(pairings[i].bounds, places,
                                                       -search->rows[i].score, truth->survivors);

        for (const uint32_t *query = truth->survivors; query < truth->survivors + found; query++) {
            Neighbour row = search->rows[i];

            row.score += floats_squared_distance(tile[i].values, ground_truth_query(truth, *query),
                                                 truth->draft.length);
            if (truth->numbers[*query] != search->numbers[i])
                keep_if_nearer(truth, search, *query, row);
        }
    }
    search->waiting = 0;
}

void ground_truth_observe(GroundTruth *truth, uint32_t number, const Entry *row,
                          const CodedRow *coded) {
    Model *model = truth->draft.model;
    uint64_t lot = mix_bits(number + 1);
    float shift = 0;

    if (truth->observed < truth->count && truth->numbers[truth->observed] == number) {
        truth->observed++;
        model->history.squared_residual += coded->distance * coded->distance / (float)truth->count;
    }
    if (model->metric == METRIC_INNER_PRODUCT)
        shift = model->typical_norm * model->typical_norm - coded->norm * coded->norm;
    for (Subsample subsample = DENSE; subsample < SUBSAMPLES && coded->slots > 0; subsample++) {
        Search *search = &truth->searches[subsample];
        LoadedRow *loaded = &search->assigner.tile[search->waiting];

        if (lot % subsample_spacing(model, subsample) != 0)
            continue;
        load_row(&search->assigner, row, loaded);
        round_row(&search->assigner, loaded);
        search->numbers[search->waiting] = number;
        search->rows[search->waiting] = (Neighbour){shift, {coded->leaves[0], coded->leaves[1]}};
        if (++search->waiting == TILE_ROWS)
            compare_waiting(truth, search);
    }
}

uint32_t ground_truth_finish(GroundTruth *truth) {
    for (Subsample subsample = DENSE; subsample < SUBSAMPLES; subsample++)
        compare_waiting(truth, &truth->searches[subsample]);
    return truth->count;
}

const float *ground_truth_query(const GroundTruth *truth, uint32_t query) {
    return truth->queries + (size_t)query * truth->draft.length;
}

uint32_t ground_truth_neighbours(const GroundTruth *truth, uint32_t query, Subsample subsample,
                                 const Neighbour **list) {
    *list = truth->searches[subsample].nearest + (size_t)query * NEIGHBOURS;
    return truth->searches[subsample].counts[query];
}
