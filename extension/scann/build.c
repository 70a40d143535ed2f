/*
 * build.c: writing a scann segment: train a tree or keep one, encode every row, then sort the codes
 * by leaf.
 */
#include "scann/scann.h"

#include "utils/memutils.h"

#include "core/scann/calibration.h"
#include "core/scann/sketch.h"
#include "scann/kept.h"
#include "scann/train.h"

/* Comparing the query with so few entries is about as fast as finding the right leaves. */
#define LEAST_ROWS_FOR_TREE 1024

static void write_entries(const SegmentBuild *build) {
    ScannRoot root = {0};
    ArrayWriter *rows = array_begin(build->writer, entry_size(padded_length(build->width)),
                                    spool_count(build->entries), &root.arrays[ARRAY_ROWS]);
    ItemPointerData last = {0};
    bool in_order = true;
    EntryBatch batch;

    for (uint32 number = 0; spool_read(build->entries, number, &batch); number++) {
        segment_add_tids(build->writer, batch.tids, batch.count);
        array_add(rows, batch.entries, batch.count);
        in_order = in_order && tids_rise(&last, batch.tids, batch.count);
    }
    array_end(rows);
    if (!in_order) {
        TidMapWriter *map = tid_map_begin(build, false, build->memory_bytes / 2);

        for (uint32 number = 0; spool_read(build->entries, number, &batch); number++)
            for (uint32 i = 0; i < batch.count; i++)
                tid_map_add(map, &batch.tids[i], batch.first + i);
        root.tid_map = tid_map_end(map);
    }
    segment_set_root(build->writer, &root, sizeof(root));
}

typedef struct TreeBuild {
    const SegmentBuild *build;
    ScannRoot *root;
    Draft draft;
    GroundTruth *truth; /* for a new tree */
    KeptRows *kept;     /* or for one that is kept */
    Spool *coded;
    Placement placement;
    Sketcher sketcher; /* has no model if no sketches are made */
    bool tids_in_order;
    ItemPointerData last_tid;
} TreeBuild;

static const Model *model_of(const TreeBuild *tree) {
    return (const Model *)tree->root->model;
}

static void take_codes(void *context, const AssignedRows *rows) {
    TreeBuild *tree = context;
    const Draft *draft = &tree->draft;

    for (uint32 i = 0; i < rows->count; i++) {
        const CodedRow *coded = coded_row_at(draft->model, rows->results, i);

        count_row(draft, coded);
        if (tree->truth != NULL)
            ground_truth_observe(tree->truth, rows->numbers[i],
                                 entry_at(rows->entries, draft->length, i), coded);
        spool_add(tree->coded, &rows->tids[i], coded);
    }
    tree->tids_in_order =
        tree->tids_in_order && tids_rise(&tree->last_tid, rows->tids, rows->count);
    build_progress(tree->build, PHASE_WRITING, spool_count(tree->coded), draft->header->plan.rows);
}

/* A later merge may keep a tree whose rows are precise and ordinary, and whose recall is known. */
static void finish_new_tree(const TreeBuild *tree) {
    Model *model = tree->draft.model;

    calibrate(&tree->draft, tree->truth);
    if (!tree->build->has_losses && tree->draft.header->clumps == 0 && model->calibration.is_valid)
        model->history.trained_rows = tree->build->rows;
}

static DraftPlan plan_tree(const SegmentBuild *build) {
    if (build->base != NULL)
        return plan_kept_tree(build->base, spool_count(build->entries));
    return plan_draft(padded_length(build->width), metric_of(operator_class_of(build->index)),
                      scann_loss(), build->rows, build->memory_bytes);
}

/* Writes the nodes, and leaves the model, the coded and kept rows and their places. Frees all else.
 */
static void encode_entries(TreeBuild *tree) {
    const SegmentBuild *build = tree->build;
    MemoryContext scratch =
        AllocSetContextCreate(CurrentMemoryContext, "scann training", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(scratch);
    DraftPlan plan = plan_tree(build);
    ParallelAssign *assign = parallel_assign_start(build, &plan);
    Trained trained = build->base == NULL ? train_tree(build, assign) : (Trained){0};
    const Model *model;

    tree->draft = shared_draft(assign);
    tree->truth = trained.truth;
    model = tree->draft.model;
    MemoryContextSwitchTo(outer);
    if (build->base != NULL)
        tree->kept = load_kept_tree(build->base, &tree->draft);
    tree->coded =
        spool_create(coded_row_size(model->fine, model->leaves_per_row), build->memory_bytes / 5);
    MemoryContextSwitchTo(scratch);
    run_pass(assign, &(Pass){true, NULL, take_codes, tree});

    MemoryContextSwitchTo(outer);
    tree->placement = plan_places(&tree->draft);
    for (Level level = GROUPS; level < LEVELS; level++)
        tree->root->arrays[level] =
            array_write(build->writer, node_size(node_shape(level, plan.length)),
                        model->counts[level], tree->draft.nodes[level]);
    MemoryContextSwitchTo(scratch);
    if (build->base == NULL)
        finish_new_tree(tree);
    memcpy(tree->root->model, model, model_size(plan.length));
    MemoryContextSwitchTo(outer);
    if (build->sketches != NULL)
        tree->sketcher = sketcher_create(&tree->draft, (Model *)tree->root->model);
    MemoryContextSwitchTo(scratch);
    parallel_assign_end(assign, &trained.training.assigner, trained.seconds);
    MemoryContextSwitchTo(outer);
    MemoryContextDelete(scratch);
}

/* The arrays are then written one at a time, so that each one's pages follow each other. */
static SortedCodes sort_by_leaf(TreeBuild *tree) {
    const SegmentBuild *build = tree->build;
    const Model *model = model_of(tree);
    size_t memory = build->memory_bytes;
    SortedCodes sorted = {
        permutation_create(sizeof(ItemPointerData), build->rows, memory / 32),
        permutation_create(fine_size(model->fine), build->rows, Min(memory / 4, MOST_SORT_BYTES)),
        permutation_create(sign_code_size(model->fine.length), tree->placement.slots,
                           Min(memory / 6, MOST_SORT_BYTES)),
        tid_map_begin(build, tree->tids_in_order && tree->kept == NULL, memory / 6)};
    EntryBatch batch;

    if (tree->kept != NULL)
        place_kept_rows(tree->kept, &tree->placement, &sorted);
    for (uint32 number = 0; spool_read(tree->coded, number, &batch); number++)
        for (uint32 i = 0; i < batch.count; i++) {
            CodedRow *coded = coded_row_at(model, batch.entries, i);
            uint32 slots[2], row = place_row(&tree->placement, model, coded, slots);

            permutation_put(sorted.tids, &row, &batch.tids[i], 1);
            permutation_put(sorted.fine, &row, coded_fine(model, coded), 1);
            permutation_put(sorted.signs, slots, coded_signs(model, coded, 0), coded->slots);
            tid_map_add(sorted.tid_map, &batch.tids[i], row);
        }
    spool_destroy(tree->coded);
    tree->root->tid_map = tid_map_end(sorted.tid_map);
    return sorted;
}

/* Each leaf starts a new block. */
static SegmentArray write_blocks(SegmentWriter *segment, uint32 length, uint64 blocks,
                                 Permutation *sorted) {
    uint32 lines = block_lines(length), filled = 0, count;
    SegmentArray array;
    ArrayWriter *writer = array_begin(segment, LINE_BYTES, blocks * lines, &array);
    SignCode *slots = palloc(BLOCK_ROWS * sign_code_size(length));
    uint8 *block = palloc((size_t)lines * LINE_BYTES);
    const char *codes;

    while ((count = permutation_next(sorted, &codes)) > 0)
        for (uint32 i = 0; i < count; i++) {
            const SignCode *code = sign_code_at(codes, length, i);

            if (filled == BLOCK_ROWS || (filled > 0 && code->leaf != slots->leaf)) {
                array_add(writer, pack_block(slots, filled, length, block), lines);
                filled = 0;
            }
            memcpy(sign_code_at(slots, length, filled++), code, sign_code_size(length));
        }
    if (filled > 0)
        array_add(writer, pack_block(slots, filled, length, block), lines);
    array_end(writer);
    return array;
}

SegmentArray scann_write_sketches(SegmentWriter *writer, uint32 dimensions, uint32 rows,
                                  Permutation *sketches) {
    return write_blocks(writer, padded_length(dimensions), DIVIDE_UP(rows, BLOCK_ROWS), sketches);
}

static void write_fine_codes(TreeBuild *tree, Permutation *sorted) {
    const SegmentBuild *build = tree->build;
    CodeShape shape = model_of(tree)->fine;
    ArrayWriter *rows =
        array_begin(build->writer, fine_size(shape), build->rows, &tree->root->arrays[ARRAY_ROWS]);
    SignCode *sketch = palloc(sign_code_size(shape.length));
    const char *codes;

    for (uint32 first = 0, count; (count = permutation_next(sorted, &codes)) > 0; first += count) {
        array_add(rows, codes, count);
        for (uint32 i = 0; i < count && tree->sketcher.tree.model != NULL; i++) {
            host_check_interrupts();
            sketch_row(&tree->sketcher, first + i, fine_at(codes, shape, i), sketch);
            spool_add(build->sketches, &(ItemPointerData){0}, sketch);
        }
    }
    array_end(rows);
}

static void write_tree(const SegmentBuild *build) {
    size_t root_bytes = sizeof(ScannRoot) + model_size(padded_length(build->width));
    TreeBuild tree = {build, palloc0(root_bytes), .tids_in_order = true};
    SortedCodes sorted;
    uint32 length = padded_length(build->width);
    const char *records;

    encode_entries(&tree);
    if (tree.placement.blocks * block_lines(length) > UINT32_MAX)
        ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
                errmsg("index \"%s\" would have more than 256 GB of sign codes in one segment",
                       RelationGetRelationName(build->index)),
                errhint("Partition the table."));
    sorted = sort_by_leaf(&tree);

    for (uint32 count; (count = permutation_next(sorted.tids, &records)) > 0;)
        segment_add_tids(build->writer, (const ItemPointerData *)records, count);
    permutation_destroy(sorted.tids);
    tree.root->arrays[ARRAY_LINES] =
        write_blocks(build->writer, length, tree.placement.blocks, sorted.signs);
    permutation_destroy(sorted.signs);
    write_fine_codes(&tree, sorted.fine);
    permutation_destroy(sorted.fine);
    segment_set_root(build->writer, tree.root, root_bytes);
}

void scann_build(const SegmentBuild *build) {
    (build->rows < LEAST_ROWS_FOR_TREE ? write_entries : write_tree)(build);
}
