/*
 * train.c: the groups learn from a sample in memory. Most other rows are then sorted by group, and
 * train that group's leaves. So only one group's rows need be in memory at a time.
 */
#include "scann/train.h"

#include "portability/instr_time.h"

#include "core/common/random.h"
#include "core/scann/sample.h"
#include "storage/permutation.h"

#define SAMPLE_SEED 1

/* A prime above any count, so that its multiples visit each place once, out of order. */
#define SHUFFLE_STRIDE UINT64CONST(2654435761)

typedef struct TreeTraining {
    const SegmentBuild *build;
    const DraftPlan *plan;
    Trained trained;
    uint32 selected;
    uint16 *groups; /* of the selected rows */
    uint32 *sizes;  /* of the groups */
} TreeTraining;

static double seconds_since(instr_time start) {
    instr_time now;

    INSTR_TIME_SET_CURRENT(now);
    INSTR_TIME_SUBTRACT(now, start);
    return INSTR_TIME_GET_DOUBLE(now);
}

/* Whether the row is the one drawn from its stretch, of `count` equal stretches. */
static bool is_drawn(uint32 number, uint32 rows, uint32 count) {
    uint64 stretch = (((uint64)number + 1) * count - 1) / rows;
    uint64 from = stretch * rows / count, to = (stretch + 1) * rows / count;

    return number == from + mix_bits(stretch + count) % (to - from);
}

static bool trains_leaves(const DraftPlan *plan, uint32 number) {
    return is_drawn(number, plan->rows, plan->training_rows) &&
           !is_drawn(number, plan->rows, plan->held_out_rows);
}

static bool select_or_hold_out(void *context, uint32 number, const Entry *row) {
    TreeTraining *state = context;

    if (is_drawn(number, state->plan->rows, state->plan->held_out_rows))
        ground_truth_add_query(state->trained.truth, number, row);
    return trains_leaves(state->plan, number);
}

static void note_groups(void *context, const AssignedRows *rows) {
    TreeTraining *state = context;
    const uint16 *groups = rows->results;

    for (uint32 i = 0; i < rows->count; i++) {
        state->groups[state->selected++] = groups[i];
        if (groups[i] != NO_GROUP)
            state->sizes[groups[i]]++;
    }
    build_progress(state->build, PHASE_TRAINING, state->selected, state->plan->training_rows);
}

static void train_on_sample(TreeTraining *state) {
    Training *training = &state->trained.training;
    uint32 count = state->plan->sample_rows;
    Entry *sample = host_alloc(count * entry_size(state->plan->length));
    instr_time start;

    spool_sample(state->build->entries, count, SAMPLE_SEED, sample);
    count = describe_sample(&training->draft, sample, count);
    INSTR_TIME_SET_CURRENT(start);
    train_groups(training, sample, count);
    state->trained.seconds += seconds_since(start);
    pfree(sample);
}

/* Within a group, the rows are shuffled. */
static Permutation *sort_by_group(const TreeTraining *state, uint32 groups) {
    uint32 length = state->plan->length, total = 0, selected = 0;
    Run *places = palloc(groups * sizeof(Run));
    Permutation *sorted;
    EntryBatch batch;

    for (uint32 group = 0; group < groups; total += state->sizes[group++])
        places[group] = (Run){total};
    sorted = permutation_create(entry_size(length), total,
                                Min(state->build->memory_bytes / 5, MOST_SORT_BYTES));
    for (uint32 number = 0; spool_read(state->build->entries, number, &batch); number++)
        for (uint32 i = 0; i < batch.count; i++) {
            uint32 group =
                trains_leaves(state->plan, batch.first + i) ? state->groups[selected++] : NO_GROUP;
            uint32 place;

            if (group == NO_GROUP)
                continue;
            place = places[group].first +
                    (uint32)(places[group].count++ * SHUFFLE_STRIDE % state->sizes[group]);
            permutation_put(sorted, &place, entry_at(batch.entries, length, i), 1);
        }
    return sorted;
}

static void train_each_group(TreeTraining *state, uint32 groups, Permutation *sorted) {
    const DraftPlan *plan = state->plan;
    size_t bytes = entry_size(plan->length), room = 0;
    const char *range = NULL;
    uint32 in_range = 0;
    char *rows;

    for (uint32 group = 0; group < groups; group++)
        room = Max(room, state->sizes[group]);
    room = Min(room, Max(state->build->memory_bytes / 6 / bytes, 64));
    rows = host_alloc(room * bytes);
    for (uint32 group = 0; group < groups; group++) {
        uint32 size = state->sizes[group];
        double share = (double)size / Max(state->selected, 1);
        instr_time start;

        for (size_t done = 0, taken; done < size; done += taken) {
            if (in_range == 0)
                in_range = permutation_next(sorted, &range);
            taken = Min(size - done, in_range);
            if (done < room)
                memcpy(rows + done * bytes, range, Min(taken, room - done) * bytes);
            range += taken * bytes;
            in_range -= taken;
        }
        INSTR_TIME_SET_CURRENT(start);
        train_leaves(&state->trained.training, group,
                     (uint32)(share * (plan->most_leaves - plan->most_groups) + 0.5),
                     (const Entry *)rows, Min(size, room));
        state->trained.seconds += seconds_since(start);
    }
    pfree(rows);
}

Trained train_tree(const SegmentBuild *build, ParallelAssign *assign) {
    Draft draft = shared_draft(assign);
    const DraftPlan *plan = &draft.header->plan;
    TreeTraining state = {
        build,
        plan,
        {{draft, assigner_create(plan->loss, draft.model->origin, draft.length)}},
        .groups = host_alloc(plan->training_rows * sizeof(uint16)),
        .sizes = host_alloc(plan->most_groups * sizeof(uint32)),
    };
    Permutation *sorted;

    build_progress(build, PHASE_TRAINING, 0, plan->training_rows);
    train_on_sample(&state);
    state.trained.truth = ground_truth_create(&draft);
    run_pass(assign, &(Pass){false, select_or_hold_out, note_groups, &state});
    sorted = sort_by_group(&state, draft.header->trained_groups);
    pfree(state.groups);
    train_each_group(&state, draft.header->trained_groups, sorted);
    permutation_destroy(sorted);
    finish_training(&state.trained.training);
    return state.trained;
}
