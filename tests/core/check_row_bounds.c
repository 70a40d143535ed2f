/*
 * check_row_bounds.c: what is certain about a row holds, from its group down to its fine code.
 *
 * Each bound meets the true distance and the one that float32 gives. Some queries lie on the line
 * through a row and its centroid, or along its sign code's error, where the bounds are tightest.
 */
#include "memory_part.h"

#include "core/scann/leaf_scan.h"

#define MOST_ROWS 96

typedef struct Probe {
    const MemoryPart *segment;
    QueryVector vector;
    TreeQuery tree;
    double least[MOST_ROWS]; /* the lesser of each row's two distances */
} Probe;

static void check_score(const Probe *probe, const char *source, float bound, uint32_t row) {
    double score = score_of_distance(&probe->tree, probe->least[row]);

    CHECK(bound <= score, "%s: %g > %g, length %u, metric %d", source, bound, score,
          probe->vector.length, probe->vector.metric);
}

static void check_node(const Probe *probe, const TreeNode *node, double product) {
    for (uint32_t i = 0; i < node->rows.count; i++)
        check_score(probe, "node", least_score(&probe->tree, node, product), node->rows.first + i);
}

static void keep_rows(void *context, int leaf, ScannedLeaf scanned) {
}

static void check_sign_codes(const Probe *probe, SignTables tables, const TreeNode *leaf,
                             double product) {
    BatchQueue rows = EMPTY_BATCH_QUEUE;
    LeafScan scan = {
        probe->tree.reader, ARRAY_LINES, probe->vector.length, tables, &rows, FLT_MAX, 0,
        keep_rows};
    OpenLeaf open = {leaf->children.first, leaf->rows.count,
                     leaf_terms(&probe->tree, &tables, leaf, product, INFINITY)};

    scan_leaves(&scan, &open, 1);
    batch_queue_pop(&rows, FLT_MAX, MOST_ROWS);
    CHECK(rows.popped_count == leaf->rows.count, "only %u rows are queued", rows.popped_count);
    for (uint32_t i = 0; i < rows.popped_count; i++)
        check_score(probe, "sign code", rows.popped_priorities[i], rows.popped[i]);
    batch_queue_destroy(&rows);
}

/* The last group has no bounds. */
static void check_tree(const Probe *probe) {
    const Draft *draft = &probe->segment->draft;
    SignTables tables = sign_tables_make(&probe->tree.copy);

    for (uint32_t number = 0; number + 1 < draft->model->counts[GROUPS]; number++) {
        const TreeNode *group = draft_node(draft, GROUPS, number);

        check_node(probe, group, probe->tree.groups[number].product);
        for (uint32_t place = 0; place < group->children.count; place++) {
            const TreeNode *leaf = draft_node(draft, LEAVES, group->children.first + place);
            double product;

            leaf_products(&probe->tree, &(LeafId){leaf_id(number, place)}, 1, &product);
            check_node(probe, leaf, product);
            if (leaf->children.count > 0 && leaf->rows.count > 0)
                check_sign_codes(probe, tables, leaf, product);
        }
    }
}

static void check_ranges(Probe *probe, const MemoryPart *memory, const float *center) {
    const QueryVector *query = &probe->vector;
    const VectorPart *part = &memory->part;
    const TreeQuery *tree = part->form == ROWS_FINE ? &probe->tree : NULL;
    Ranges ranges;

    estimate_ranges(&(Estimator){query, query->length, part->form, part->reader, tree, 1, INFINITY},
                    &(Run){0, part->rows}, 1, &ranges);
    for (uint32_t row = 0; row < part->rows; row++) {
        const float *original = memory->originals[row];
        double exact = true_distance(center, original, query->length, query->metric);
        double rounded = operator_distance(center, original, query->length, query->metric);

        probe->least[row] = fmin(exact, rounded);
        CHECK(ranges.lower[row] <= probe->least[row] && fmax(exact, rounded) <= ranges.upper[row],
              "%g or %g is outside [%g, %g]: form %d, length %u, metric %d", exact, rounded,
              ranges.lower[row], ranges.upper[row], part->form, query->length, query->metric);
    }
}

static void check_query(const MemoryPart *segment, const MemoryPart *tail, const float *center) {
    const Model *model = segment->part.model;
    uint32_t length = model->fine.length;
    Probe probe = {segment, query_vector_make(copy_vector(center, length), length, model->metric)};

    probe.tree = tree_query_make(model, segment->part.reader, &probe.vector);
    measure_groups(&probe.tree, NULL);
    check_ranges(&probe, tail, center);
    check_ranges(&probe, segment, center);
    if (probe.vector.kind == VECTOR_REGULAR &&
        (model->metric == METRIC_L2 || probe.vector.norm > 0))
        check_tree(&probe);
}

/* Row i is the rotation of axis i, so this matrix undoes the rotation. */
static float *rotated_axes(size_t length) {
    float *axes = floats_alloc(length * length);

    for (size_t i = 0; i < length; i++) {
        axes[i * length + i] = 1;
        rotate(axes + i * length, length);
    }
    return axes;
}

static void check_tight_queries(const MemoryPart *segment, const MemoryPart *tail,
                                const float *axes) {
    const Model *model = segment->part.model;
    uint32_t length = model->fine.length, row = random_below(&seed, segment->part.rows);
    const FineCode *fine = fine_at(segment->arrays[ARRAY_ROWS].items, model->fine, row);
    const Entry *entry = encode_entries(segment->originals[row], 1, length, model->metric);
    float *stored = floats_alloc(length), *centroid = floats_alloc(length);
    float *errors = floats_alloc(3 * length), *center = floats_alloc(length);
    SignCode *code = host_alloc(sign_code_size(length));

    entry_decode(entry, length, model->origin, stored);
    draft_centroid(&segment->draft, fine->leaf, centroid);
    sign_encode(stored, centroid, length, code);
    for (uint32_t i = 0; i < length; i++) {
        errors[i] = errors[length + i] = stored[i] - centroid[i];
        errors[2 * length + i] = errors[i] - copysignf(bf16_value(code->scale), errors[i]);
    }
    code_add(fine->code, model->fine, -fine->step, errors + length);
    entry_decode(entry, length, NULL, stored);
    for (int way = 0; way < 6; way++) {
        float *moved = copy_vector(stored, length);

        floats_add_scaled(moved, ldexpf(way % 2 ? 1 : -1, (int)(4 * random_signed())),
                          errors + way / 2 * length, length);
        for (size_t i = 0; i < length; i++)
            center[i] = floats_dot(axes + i * length, moved, length);
        check_query(segment, tail, center);
    }
}

static void check_rows(Shape shape, Metric metric, uint32_t rows, uint32_t length,
                       const float *axes) {
    float *vectors = random_vectors(shape, rows, length);
    const MemoryPart *segment = segment_of(vectors, rows, length, metric);
    const MemoryPart *tail = tail_of(vectors, rows, length, metric);

    check_query(segment, tail, vectors);
    check_query(segment, tail, random_vectors(shape, 1, length));
    check_query(segment, tail, random_vectors(random_below(&seed, SHAPES), 1, length));
    if (axes != NULL) {
        check_query(segment, tail, floats_alloc(length));
        check_tight_queries(segment, tail, axes);
    }
}

void check_level(SimdLevel level) {
    const float *short_axes, *long_axes;

    simd_level = level;
    short_axes = rotated_axes(32);
    long_axes = rotated_axes(96);
    for (Shape shape = 0; shape < SHAPES; shape++) {
        for (Metric metric = METRIC_L2; metric <= METRIC_COSINE; metric++) {
            check_rows(shape, metric, MOST_ROWS, 32, short_axes);
            check_rows(shape, metric, 32, 96, long_axes);
        }
        check_rows(shape, shape % 3, 6, shape % 4 == 3 ? MOST_LENGTH : 800, NULL);
    }
}
