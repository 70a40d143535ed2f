/*
 * encode.c: a row's best groups, then its best leaves among theirs, then its codes.
 *
 * The bounds for the leaves are computed a group at a time, for all the rows of a batch that chose
 * that group, so that they are matrix products too.
 */
#include "core/scann/encode.h"

#include <string.h>

/* A row's second leaf is one of those that follow its first among this many. */
#define SPILL_CHOICES 5

/* SOAR's weight (Sun et al.) against a second residual that repeats the direction of the first. */
#define SPILL_PENALTY 1.0F

/* A row between the two levels. */
typedef struct Route {
    Int8Row rounded;
    float squared_norm;
    uint32_t group_count; /* 0 for a row of an untrained group */
    uint32_t groups[GROUPS_TRIED];
    double products[GROUPS_TRIED];
    size_t first_bound;
} Route;

struct Encoder {
    Draft draft;
    Assigner *assigner;
    const Entry *rows;
    Route *routes;
    uint8_t *rounded_codes;
    Pairing *pairings; /* by group */
    uint32_t *group_ends;
    float *bounds;
    size_t bound_room;
    float *row, *centroid, *residual;
};

static uint32_t untrained_group(const Draft *draft, const Entry *entry, const LoadedRow *row) {
    return draft_untrained_group(draft, entry, (float)sqrt(row->copy.squared_norm));
}

typedef struct GroupSearch {
    const Draft *draft;
    const Entry *rows;
    uint16_t *groups;
} GroupSearch;

static void note_group(void *context, uint32_t number, const LoadedRow *row, const Choice *best,
                       uint32_t count) {
    const GroupSearch *search = context;
    const Entry *entry = entry_at(search->rows, search->draft->length, number);

    search->groups[number] =
        untrained_group(search->draft, entry, row) == NO_GROUP ? best->place : NO_GROUP;
}

void find_groups(const Draft *draft, Assigner *assigner, const Entry *rows, uint32_t count,
                 uint16_t *groups) {
    Siblings siblings = draft_groups(draft);

    assign_rows(assigner, NULL, &siblings, rows, count, 1, note_group,
                &(GroupSearch){draft, rows, groups});
}

size_t encoder_row_size(const DraftPlan *plan) {
    size_t leaves = (size_t)2 * plan->most_leaves / plan->most_groups + PANEL_WIDTH;

    return sizeof(Route) + plan->length + GROUPS_TRIED * (sizeof(Pairing) + leaves * sizeof(float));
}

Encoder *encoder_create(const Draft *draft, Assigner *assigner, uint32_t most_rows) {
    Encoder *encoder = host_alloc(sizeof(Encoder));
    size_t length = draft->length;

    *encoder = (Encoder){
        .draft = *draft,
        .assigner = assigner,
        .routes = host_alloc(most_rows * sizeof(Route)),
        .rounded_codes = host_alloc_aligned(most_rows * length),
        .pairings = host_alloc((size_t)most_rows * GROUPS_TRIED * sizeof(Pairing)),
        .group_ends = host_alloc((draft->header->trained_groups + 1) * sizeof(uint32_t)),
        .row = floats_alloc(length),
        .centroid = floats_alloc(length),
        .residual = floats_alloc(length),
    };
    return encoder;
}

static void start_route(void *context, uint32_t number, const LoadedRow *row, const Choice *best,
                        uint32_t count) {
    Encoder *encoder = context;
    size_t length = encoder->draft.length;
    Route *route = &encoder->routes[number];

    route->groups[0] =
        untrained_group(&encoder->draft, entry_at(encoder->rows, length, number), row);
    route->group_count = route->groups[0] == NO_GROUP ? count : 0;
    route->squared_norm = (float)row->copy.squared_norm;
    route->rounded = row->rounded;
    route->rounded.codes =
        memcpy(encoder->rounded_codes + number * length, row->rounded.codes, length);
    for (uint32_t i = 0; i < route->group_count; i++) {
        route->groups[i] = best[i].place;
        route->products[i] = best[i].product;
    }
}

static size_t bound_count(const Draft *draft, uint32_t group) {
    return (size_t)(draft->first_panels[group + 1] - draft->first_panels[group]) * PANEL_WIDTH;
}

/* Gives each route its place among the bounds, and each group the start of its pairings. */
static void make_room(Encoder *encoder, uint32_t count) {
    uint32_t groups = encoder->draft.header->trained_groups, *starts = encoder->group_ends;
    size_t bounds = 0;

    memset(starts, 0, (groups + 1) * sizeof(uint32_t));
    for (Route *route = encoder->routes; route < encoder->routes + count; route++) {
        route->first_bound = bounds;
        for (uint32_t i = 0; i < route->group_count; i++) {
            starts[route->groups[i] + 1]++;
            bounds += bound_count(&encoder->draft, route->groups[i]);
        }
    }
    for (uint32_t group = 0; group < groups; group++)
        starts[group + 1] += starts[group];
    if (bounds > encoder->bound_room) {
        if (encoder->bounds != NULL)
            host_free(encoder->bounds);
        encoder->bound_room = bounds + bounds / 8;
        encoder->bounds = floats_alloc(encoder->bound_room);
    }
}

static void bound_leaves(Encoder *encoder, uint32_t count) {
    const Draft *draft = &encoder->draft;

    make_room(encoder, count);
    for (const Route *route = encoder->routes; route < encoder->routes + count; route++) {
        size_t at = route->first_bound;

        for (uint32_t i = 0; i < route->group_count; at += bound_count(draft, route->groups[i++]))
            encoder->pairings[encoder->group_ends[route->groups[i]]++] =
                (Pairing){&route->rounded, route->squared_norm, (float)route->products[i],
                          encoder->bounds + at};
    }
    for (uint32_t group = 0, start = 0; group < draft->header->trained_groups;
         start = encoder->group_ends[group++]) {
        Siblings leaves = draft_leaves(draft, group);

        bound_losses(encoder->assigner->loss, &leaves, encoder->pairings + start,
                     encoder->group_ends[group] - start);
    }
}

static LeafId chosen_leaf(const Route *route, Choice choice) {
    return leaf_id(route->groups[choice.family], choice.place);
}

/* SOAR's choice among the next best leaves. */
static LeafId choose_second_leaf(Encoder *encoder, const Route *route, LoadedRow *row,
                                 const Choice *choices, uint32_t count) {
    const Draft *draft = &encoder->draft;
    uint32_t length = draft->length;
    float *residual = encoder->residual;
    Choice best = choices[1];
    double least = INFINITY, with_row;

    draft_centroid(draft, chosen_leaf(route, choices[0]), residual);
    floats_add_scaled(residual, -1, row->values, length);
    with_row = floats_dot(residual, row->values, length);
    sq16_encode(residual, &row->copy);
    for (uint32_t i = 1; i < count && choices[i].loss < least; i++) {
        LeafId leaf = chosen_leaf(route, choices[i]);
        double with_group, with_leaf, along, loss;

        node_products(&row->copy, node_shape(GROUPS, length),
                      draft_node(draft, GROUPS, group_of(leaf)), 1, &with_group);
        node_products(&row->copy, node_shape(LEAVES, length),
                      draft_node(draft, LEAVES, leaf_number(draft, leaf)), 1, &with_leaf);
        along = with_row - with_group - with_leaf;
        loss = choices[i].loss + SPILL_PENALTY * along * along / (row->copy.squared_norm + 1e-60);
        if (loss < least) {
            least = loss;
            best = choices[i];
        }
    }
    return chosen_leaf(route, best);
}

static void finish_route(Encoder *encoder, const Route *route, const Entry *entry,
                         CodedRow *coded) {
    const Draft *draft = &encoder->draft;
    LoadedRow *row = &encoder->assigner->tile[0];
    Family families[GROUPS_TRIED];
    Choice choices[SPILL_CHOICES];
    uint32_t count;

    load_row(encoder->assigner, entry, row);
    for (uint32_t i = 0; i < route->group_count; i++)
        families[i] = (Family){draft_leaves(draft, route->groups[i]), route->products[i]};
    count = choose_best(encoder->assigner, &row->copy, families, route->group_count,
                        encoder->bounds + route->first_bound,
                        draft->model->leaves_per_row > 1 ? SPILL_CHOICES : 1, choices);
    coded->slots = LESSER(count, 2);
    coded->leaves[0] = coded->leaves[1] = chosen_leaf(route, choices[0]);
    if (count > 1)
        coded->leaves[1] = choose_second_leaf(encoder, route, row, choices, count);
}

void route_rows(Encoder *encoder, const Entry *rows, uint32_t count, CodedRow *coded) {
    const Draft *draft = &encoder->draft;
    Siblings groups = draft_groups(draft);

    encoder->rows = rows;
    assign_rows(encoder->assigner, NULL, &groups, rows, count, GROUPS_TRIED, start_route, encoder);
    bound_leaves(encoder, count);
    for (uint32_t i = 0; i < count; i++) {
        const Route *route = &encoder->routes[i];
        CodedRow *row = coded_row_at(draft->model, coded, i);

        *row = (CodedRow){0, {leaf_id(route->groups[0], 0)}};
        if (route->group_count > 0)
            finish_route(encoder, route, entry_at(rows, draft->length, i), row);
    }
}

/* The encoder holds the row and its primary leaf's centroid. */
static void make_fine_code(Encoder *encoder, const Entry *entry, CodedRow *coded) {
    const Model *model = encoder->draft.model;
    FineCode *fine = coded_fine(model, coded);
    uint32_t length = model->fine.length;
    float *decoded = encoder->row, *error = encoder->residual;
    float rounding =
        0x1p-20F * (floats_norm(decoded, length) + floats_norm(encoder->centroid, length));

    memcpy(error, decoded, length * sizeof(float));
    floats_add_scaled(error, -1, encoder->centroid, length);
    coded->error = entry->error + rounding;
    coded->distance = norm_bound(error, length) + coded->error;

    *fine = (FineCode){coded->leaves[0], code_encode(error, model->fine, fine->code),
                       .checksum = entry->checksum};
    floats_add_scaled(decoded, -1, error, length);
    fine->bias = floats_dot(
        decoded, model->metric == METRIC_INNER_PRODUCT ? model->origin : decoded, length);
    fine->norm = bf16_round_up(norm_bound(decoded, length));
    fine->error = bf16_round_up(norm_bound(error, length) + coded->error);
}

static void encode_row(Encoder *encoder, const Entry *entry, CodedRow *coded) {
    const Draft *draft = &encoder->draft;
    const Model *model = draft->model;
    uint32_t length = draft->length;
    float squared_norm, shift = 0;

    entry_decode(entry, length, NULL, encoder->row);
    squared_norm = floats_dot(encoder->row, encoder->row, length);
    coded->norm = sqrtf(squared_norm) * (1 + (float)dot_rounding(length)) + entry->error;
    floats_add_scaled(encoder->row, -1, model->origin, length);
    if (model->metric == METRIC_INNER_PRODUCT)
        shift = model->typical_norm * model->typical_norm - squared_norm;

    memset(coded_signs(model, coded, 0), 0, model->leaves_per_row * sign_code_size(length));
    for (uint32_t slot = GREATER(coded->slots, 1); slot-- > 0;) {
        SignCode *code = coded_signs(model, coded, slot);

        draft_centroid(draft, coded->leaves[slot], encoder->centroid);
        sign_encode(encoder->row, encoder->centroid, length, code);
        code->leaf = leaf_number(draft, coded->leaves[slot]);
        code->bias += shift;
    }
    make_fine_code(encoder, entry, coded);
}

void encode_rows(Encoder *encoder, const Entry *rows, uint32_t count, CodedRow *coded) {
    for (uint32_t i = 0; i < count; i++)
        encode_row(encoder, entry_at(rows, encoder->draft.length, i),
                   coded_row_at(encoder->draft.model, coded, i));
}
