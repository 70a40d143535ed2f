/*
 * check_assign.c: the panels' sums are exact, no bound exceeds its loss, the loss is ScaNN's, and
 * neither pruning nor the level changes a tree or a row's codes.
 */
#include "memory_part.h"

#define CENTROIDS 37
#define ROWS 7

/* Equal magnitudes make the 16-bit sums as large as they can be. */
static void check_panel(SimdLevel level, Shape shape, uint32_t length) {
    float *vectors = random_vectors(shape, PANEL_WIDTH, length);
    Panel *panel = fenced_random_bytes(panel_size(length));
    float sums[2][TILE_ROWS][PANEL_WIDTH];
    const uint8_t *rows[TILE_ROWS];

    panels_clear(panel, length, PANEL_WIDTH);
    for (size_t i = 0; i < PANEL_WIDTH; i++)
        panels_set(panel, length, i, vectors + i * length,
                   shape == SHAPE_SIGNS && i % 2 ? 1.0F / 15 : 0, 0);
    for (size_t i = 0; i < TILE_ROWS; i++) {
        Int8Row row = {fenced_random_bytes(length)};

        int8_row_set(&row, vectors + i * length, length);
        rows[i] = row.codes;
    }
    for (int pass = 0; pass < 2; pass++) {
        simd_level = pass == 0 ? SIMD_PLAIN : level;
        panel_kernels()->multiply(rows, panel, length, sums[pass]);
    }
    CHECK(memcmp(sums[0], sums[1], sizeof(sums[0])) == 0, "shape %d, length %u", shape, length);
}

static void check_loss(const Draft *draft, const LoadedRow *row, LeafId leaf, float loss) {
    float *centroid = floats_alloc(draft->length);
    double squared = 0, error = 0, along = 0, size = 0, expected;

    draft_centroid(draft, leaf, centroid);
    for (size_t i = 0; i < draft->length; i++) {
        double value = row->copy.scale * row->copy.codes[i];

        squared += value * value;
        error += (value - centroid[i]) * (value - centroid[i]);
        along += (value - centroid[i]) * value;
        size += value * value + (double)centroid[i] * centroid[i];
    }
    expected = error;
    if (squared > 1e-30)
        expected += (draft->header->plan.loss.parallel_weight - 1) * along * along / squared;
    CHECK(fabs(loss - expected) <= 1e-4 * size + 1e-38, "%g, not %g", loss, expected);
    host_free(centroid);
}

static void check_bounds(Training *training, const Entry *entry, uint32_t group) {
    const Draft *draft = &training->draft;
    Assigner *assigner = &training->assigner, exhaustive = *assigner;
    LoadedRow *row = &assigner->tile[0];
    Family family = {draft_leaves(draft, group)};
    float bounds[2 * PANEL_WIDTH];
    Choice all[CENTROIDS];

    load_row(assigner, entry, row);
    round_row(assigner, row);
    node_products(&row->copy, node_shape(GROUPS, draft->length), draft_node(draft, GROUPS, group),
                  1, &family.parent_product);
    bound_losses(assigner->loss, &family.siblings,
                 &(Pairing){&row->rounded, row->copy.squared_norm, family.parent_product, bounds},
                 1);
    exhaustive.loss.prune = false;
    choose_best(&exhaustive, &row->copy, &family, 1, NULL, CENTROIDS, all);
    for (const Choice *choice = all; choice < all + family.siblings.count; choice++)
        CHECK(bounds[choice->place] <= choice->loss, "%g > %g", bounds[choice->place],
              choice->loss);
    check_loss(draft, row, leaf_id(group, all->place), all->loss);
}

/* Rows that spill, so that their five best leaves count. */
static CodedRow *code_rows(Training *training, const Entry *entries, uint32_t rows, size_t *bytes) {
    Model *model = training->draft.model;
    Encoder *encoder = encoder_create(&training->draft, &training->assigner, rows);
    CodedRow *coded;

    model->leaves_per_row = 2;
    *bytes = rows * coded_row_size(model->fine, model->leaves_per_row);
    coded = host_alloc(*bytes);
    route_rows(encoder, entries, rows, coded);
    encode_rows(encoder, entries, rows, coded);
    return coded;
}

static void check_tree(SimdLevel level, Shape shape, uint32_t rows, uint32_t length, float weight) {
    const Entry *entries =
        encode_entries(random_vectors(shape, rows, length), rows, length, METRIC_L2);
    const Entry *others = encode_entries(random_vectors(random_below(&seed, SHAPES), ROWS, length),
                                         ROWS, length, METRIC_L2);
    Training training;
    CodedRow *coded[2];
    size_t bytes;

    for (int prune = 0; prune < 2; prune++) {
        simd_level = prune ? level : SIMD_PLAIN;
        training = train_draft(entries, rows, length, METRIC_L2, (Loss){weight, prune}, CENTROIDS);
        coded[prune] = code_rows(&training, entries, LESSER(rows, 64), &bytes);
    }
    CHECK(memcmp(coded[0], coded[1], bytes) == 0, "shape %d, length %u", shape, length);
    for (uint32_t group = 0; group < training.draft.header->trained_groups; group++)
        for (uint32_t i = 0; i < ROWS; i++) {
            check_bounds(&training, entry_at(entries, length, i), group);
            check_bounds(&training, entry_at(others, length, i), group);
        }
}

void check_level(SimdLevel level) {
    for (Shape shape = 0; shape < SHAPES; shape++) {
        check_panel(level, shape, 32 * (1 + shape));
        check_tree(level, shape, 400, 32, shape % 2 ? 1 : 4);
        check_tree(level, shape, 48, 160, shape % 2 ? 4 : 1);
    }
    check_panel(level, SHAPE_SIGNS, MOST_LENGTH);
}
