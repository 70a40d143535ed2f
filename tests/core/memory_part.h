/*
 * memory_part.h: a tail or a segment in memory, built by core/ as the extension has it do.
 */
#ifndef PGSIEVE_TESTS_MEMORY_PART_H
#define PGSIEVE_TESTS_MEMORY_PART_H

#include "vector_shapes.h"

#include "core/scann/calibration.h"
#include "core/scann/kmeans.h"
#include "core/scann/part_search.h"
#include "core/scann/placement.h"
#include "core/scann/sample.h"

#define PART_GROUPS 3

typedef struct MemoryPart {
    VectorPart part;
    Draft draft;
    const float **originals; /* by row number */
    struct {
        const void *items;
        size_t item_size;
    } arrays[PART_ARRAYS];
} MemoryPart;

/* In pieces of random sizes, as the ends of pages would cut them. */
static inline void read_memory(const void *context, PartArray array, const Run *runs, int run_count,
                               RunVisitor visit, void *visitor) {
    const MemoryPart *part = context;

    for (int run = 0; run < run_count; run++)
        for (uint32_t done = 0, taken; done < runs[run].count; done += taken) {
            uint32_t first = runs[run].first + done;

            taken = 1 + random_below(&seed, runs[run].count - done);
            visit(visitor, run, first, taken,
                  (const char *)part->arrays[array].items + first * part->arrays[array].item_size);
        }
}

static inline void prefetch_nothing(const void *part, PartArray array, Run run) {
}

static inline MemoryPart *tail_of(const float *vectors, uint32_t rows, uint32_t length,
                                  Metric metric) {
    MemoryPart *tail = host_alloc(sizeof(MemoryPart));

    tail->part = (VectorPart){{tail, read_memory, prefetch_nothing}, rows, ROWS_ENTRIES};
    tail->arrays[ARRAY_ROWS].items = encode_entries(vectors, rows, length, metric);
    tail->arrays[ARRAY_ROWS].item_size = entry_size(length);
    tail->originals = host_alloc(rows * sizeof(float *));
    for (size_t i = 0; i < rows; i++)
        tail->originals[i] = vectors + i * length;
    return tail;
}

/* Trains several groups of small leaves, however few the rows are. */
static inline Training train_draft(const Entry *entries, uint32_t rows, uint32_t length,
                                   Metric metric, Loss loss, uint32_t leaves_in_group) {
    DraftPlan plan = plan_draft(length, metric, loss, rows, 1 << 24);
    size_t size = entry_size(length);
    Entry *sample = fenced_copy(entries, rows * size), *members = host_alloc(rows * size);
    uint16_t *groups = host_alloc(rows * sizeof(uint16_t));
    Training training = {0};
    Draft *draft = &training.draft;

    plan.most_groups = PART_GROUPS;
    plan.most_leaves = PART_GROUPS * leaves_in_group;
    *draft = draft_create(host_alloc(draft_size(&plan)), &plan);
    training.assigner = assigner_create(loss, draft->model->origin, length);
    train_groups(&training, sample, describe_sample(draft, sample, rows));
    find_groups(draft, &training.assigner, entries, rows, groups);
    for (uint32_t group = 0; group < draft->header->trained_groups; group++) {
        uint32_t count = 0;

        for (uint32_t i = 0; i < rows; i++)
            if (groups[i] == group)
                memcpy(entry_at(members, length, count++), entry_at(entries, length, i), size);
        train_leaves(&training, group, leaves_in_group, members, count);
    }
    finish_training(&training);
    return training;
}

static inline void store_rows(MemoryPart *segment, CodedRow *coded) {
    const Draft *draft = &segment->draft;
    const Model *model = draft->model;
    uint32_t length = draft->length, rows = segment->part.rows;
    size_t block_size = (size_t)block_lines(length) * LINE_BYTES, size = sign_code_size(length);
    Placement placement = plan_places(draft);
    const float **originals = host_alloc(rows * sizeof(float *));
    char *fine = fenced_random_bytes(rows * fine_size(model->fine));
    char *signs = host_alloc(placement.slots * size);
    uint8_t *lines = fenced_random_bytes(placement.blocks * block_size);
    SignCode *block = host_alloc(BLOCK_ROWS * size);

    for (uint32_t i = 0; i < rows; i++) {
        CodedRow *row = coded_row_at(model, coded, i);
        uint32_t slots[2], number = place_row(&placement, model, row, slots);

        originals[number] = segment->originals[i];
        memcpy(fine_at(fine, model->fine, number), coded_fine(model, row), fine_size(model->fine));
        for (uint32_t slot = 0; slot < row->slots; slot++)
            memcpy(signs + slots[slot] * size, coded_signs(model, row, slot), size);
    }
    for (uint32_t leaf = 0; leaf < model->counts[LEAVES]; leaf++) {
        Run slots = draft_node(draft, LEAVES, leaf)->children;

        for (uint32_t done = 0, taken; done < slots.count; done += taken, signs += taken * size) {
            taken = LESSER(slots.count - done, BLOCK_ROWS);
            pack_block(memcpy(block, signs, taken * size), taken, length,
                       lines + (slots.first + done / BLOCK_ROWS) * block_size);
        }
    }
    segment->originals = originals;
    for (Level level = GROUPS; level < LEVELS; level++) {
        segment->arrays[level].item_size = node_size(node_shape(level, length));
        segment->arrays[level].items = fenced_copy(
            draft->nodes[level], model->counts[level] * segment->arrays[level].item_size);
    }
    segment->arrays[ARRAY_LINES].items = lines;
    segment->arrays[ARRAY_LINES].item_size = LINE_BYTES;
    segment->arrays[ARRAY_ROWS].items = fine;
    segment->arrays[ARRAY_ROWS].item_size = fine_size(model->fine);
}

/* The bits of its fine codes, and whether its rows spill, are drawn at random. */
static inline MemoryPart *segment_of(const float *vectors, uint32_t rows, uint32_t length,
                                     Metric metric) {
    static const uint32_t widths[] = {4, 5, 6, 8};
    MemoryPart *segment = tail_of(vectors, rows, length, metric);
    const Entry *entries = segment->arrays[ARRAY_ROWS].items;
    Training training = train_draft(entries, rows, length, metric, (Loss){2, true}, 4);
    Model *model = training.draft.model;
    GroundTruth *truth = ground_truth_create(&training.draft);
    Encoder *encoder = encoder_create(&training.draft, &training.assigner, rows);
    CodedRow *coded;

    model->fine.bits = widths[random_below(&seed, COUNT_OF(widths))];
    model->leaves_per_row = 1 + random_below(&seed, 2);
    coded = host_alloc(rows * coded_row_size(model->fine, model->leaves_per_row));
    route_rows(encoder, entries, rows, coded);
    encode_rows(encoder, entries, rows, coded);
    for (uint32_t i = 0; i < rows / 8; i++)
        ground_truth_add_query(truth, i, entry_at(entries, length, i));
    for (uint32_t i = 0; i < rows; i++) {
        count_row(&training.draft, coded_row_at(model, coded, i));
        ground_truth_observe(truth, i, entry_at(entries, length, i), coded_row_at(model, coded, i));
    }
    segment->draft = training.draft;
    segment->part.form = ROWS_FINE;
    segment->part.model = model;
    store_rows(segment, coded);
    calibrate(&segment->draft, truth);
    return segment;
}

#endif
