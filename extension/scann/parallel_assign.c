/*
 * parallel_assign.c: passes over a build's rows, shared by the leader and its workers.
 *
 * Shared memory holds the draft, and two buffers of rows with room for their results. The leader
 * empties and refills one buffer while the workers are busy with the other.
 */
#include "scann/parallel_assign.h"

#include "port/atomics.h"
#include "portability/instr_time.h"
#include "storage/dsm.h"

#include "am/parallel.h"

/* A task has about so many rows for each group that they try, if memory allows. */
#define TASK_ROWS_PER_GROUP 24
#define LEAST_TASK_ROWS 96

/* Starting workers takes as long as assigning about this many bytes of entries. */
#define LEAST_PARALLEL_BYTES ((size_t)4 * 1024 * 1024)

/* The start of the shared memory. The sizes are offsets from it. */
typedef struct AssignShared {
    uint32 task_rows;
    bool encodes;
    int buffer;
    uint32 rows; /* in that buffer */
    size_t draft, inputs[2], outputs[2];
    pg_atomic_uint64 pairs;
    pg_atomic_uint64 evaluations;
    pg_atomic_uint64 microseconds;
} AssignShared;

/* What each process, the leader too, keeps between tasks. */
typedef struct AssignWorker {
    Draft draft;
    Assigner assigner;
    Encoder *encoder;
} AssignWorker;

struct ParallelAssign {
    const SegmentBuild *build;
    ParallelBuild *parallel;
    AssignShared *shared;
    uint32 buffer_rows;
    uint32 *numbers[2];
    ItemPointerData *tids[2];
};

static void *at(const AssignShared *shared, size_t offset) {
    return (char *)shared + offset;
}

static AssignWorker *start_worker(const AssignShared *shared) {
    AssignWorker *worker = palloc0(sizeof(AssignWorker));
    const Draft *draft = &worker->draft;

    worker->draft = draft_open(at(shared, shared->draft));
    worker->assigner =
        assigner_create(draft->header->plan.loss, draft->model->origin, draft->length);
    worker->encoder = encoder_create(draft, &worker->assigner, shared->task_rows);
    return worker;
}

static void assign_task(char *memory, void **own, uint32 number) {
    AssignShared *shared = (AssignShared *)memory;
    AssignWorker *worker = *own ? *own : (*own = start_worker(shared));
    Assigner *assigner = &worker->assigner;
    uint32 first = number * shared->task_rows, count = Min(shared->rows - first, shared->task_rows);
    const Entry *rows =
        entry_at(at(shared, shared->inputs[shared->buffer]), worker->draft.length, first);
    void *outputs = at(shared, shared->outputs[shared->buffer]);
    CodedRow *coded = coded_row_at(worker->draft.model, outputs, first);
    instr_time start, taken;

    assigner->pairs = assigner->evaluations = 0;
    INSTR_TIME_SET_CURRENT(start);
    if (shared->encodes)
        route_rows(worker->encoder, rows, count, coded);
    else
        find_groups(&worker->draft, assigner, rows, count, (uint16 *)outputs + first);
    INSTR_TIME_SET_CURRENT(taken);
    INSTR_TIME_SUBTRACT(taken, start);
    pg_atomic_fetch_add_u64(&shared->microseconds, (int64)INSTR_TIME_GET_MICROSEC(taken));
    pg_atomic_fetch_add_u64(&shared->pairs, (int64)assigner->pairs);
    pg_atomic_fetch_add_u64(&shared->evaluations, (int64)assigner->evaluations);
    if (shared->encodes)
        encode_rows(worker->encoder, rows, count, coded);
}

PGDLLEXPORT void scann_build_worker(dsm_segment *segment, shm_toc *contents);
void scann_build_worker(dsm_segment *segment, shm_toc *contents) {
    parallel_worker_loop(contents, assign_task);
}

static size_t reserve(size_t *end, size_t bytes) {
    size_t start = CACHELINEALIGN(*end);

    *end = start + bytes;
    return start;
}

ParallelAssign *parallel_assign_start(const SegmentBuild *build, const DraftPlan *plan) {
    ParallelAssign *assign = palloc0(sizeof(ParallelAssign));
    size_t row_bytes = entry_size(plan->length), end = sizeof(AssignShared);
    size_t coded_bytes = coded_row_size((CodeShape){plan->length, 8}, 2);
    int workers = plan->rows * row_bytes >= LEAST_PARALLEL_BYTES ? parallel_plan_workers(build) : 0;
    size_t tasks = workers == 0 ? 1 : 3 * (workers + 1UL);
    size_t task_bytes =
        2 * tasks * (row_bytes + coded_bytes) + (workers + 1) * encoder_row_size(plan);
    size_t task_rows = Max(plan->most_groups * TASK_ROWS_PER_GROUP / GROUPS_TRIED, LEAST_TASK_ROWS);
    AssignShared layout = {Max(Min(task_rows, build->memory_bytes / 6 / task_bytes), TILE_ROWS)};

    assign->build = build;
    assign->buffer_rows = Min(tasks * layout.task_rows, plan->rows);
    layout.draft = reserve(&end, draft_size(plan));
    for (int buffer = 0; buffer < 2; buffer++) {
        layout.inputs[buffer] = reserve(&end, assign->buffer_rows * row_bytes);
        layout.outputs[buffer] = reserve(&end, assign->buffer_rows * coded_bytes);
        assign->numbers[buffer] = palloc(assign->buffer_rows * sizeof(uint32));
        assign->tids[buffer] = palloc(assign->buffer_rows * sizeof(ItemPointerData));
    }
    assign->parallel = parallel_begin(workers, end, "scann_build_worker", assign_task);
    assign->shared =
        memcpy(parallel_shared_memory(assign->parallel), &layout, sizeof(AssignShared));
    pg_atomic_init_u64(&assign->shared->pairs, 0);
    pg_atomic_init_u64(&assign->shared->evaluations, 0);
    pg_atomic_init_u64(&assign->shared->microseconds, 0);
    draft_create(at(assign->shared, layout.draft), plan);
    return assign;
}

Draft shared_draft(const ParallelAssign *assign) {
    return draft_open(at(assign->shared, assign->shared->draft));
}

/* Reads a spool a row at a time. */
typedef struct SpoolCursor {
    uint32 next_batch;
    uint32 used;
    EntryBatch batch;
} SpoolCursor;

static uint32 fill_buffer(const ParallelAssign *assign, const Pass *pass, int buffer,
                          SpoolCursor *cursor) {
    uint32 length = padded_length(assign->build->width), count = 0;
    Entry *rows = at(assign->shared, assign->shared->inputs[buffer]);

    for (; count < assign->buffer_rows; cursor->used++) {
        const Entry *row;

        if (cursor->used == cursor->batch.count) {
            if (!spool_read(assign->build->entries, cursor->next_batch++, &cursor->batch))
                break;
            cursor->used = 0;
        }
        row = entry_at(cursor->batch.entries, length, cursor->used);
        assign->numbers[buffer][count] = cursor->batch.first + cursor->used;
        assign->tids[buffer][count] = cursor->batch.tids[cursor->used];
        if (pass->selects == NULL ||
            pass->selects(pass->context, assign->numbers[buffer][count], row))
            memcpy(entry_at(rows, length, count++), row, entry_size(length));
    }
    return count;
}

void run_pass(ParallelAssign *assign, const Pass *pass) {
    AssignShared *shared = assign->shared;
    SpoolCursor cursor = {0};
    uint32 counts[2] = {fill_buffer(assign, pass, 0, &cursor), 0};

    shared->encodes = pass->encodes;
    for (int busy = 0; counts[0] + counts[1] > 0; busy = !busy) {
        int idle = !busy;

        shared->buffer = busy;
        shared->rows = counts[busy];
        parallel_submit(assign->parallel, DIVIDE_UP(counts[busy], shared->task_rows));
        pass->visit(pass->context, &(AssignedRows){counts[idle], at(shared, shared->inputs[idle]),
                                                   assign->numbers[idle], assign->tids[idle],
                                                   at(shared, shared->outputs[idle])});
        counts[idle] = fill_buffer(assign, pass, idle, &cursor);
        parallel_wait(assign->parallel);
    }
}

void parallel_assign_end(ParallelAssign *assign, const Assigner *training,
                         double training_seconds) {
    AssignShared *shared = assign->shared;
    unsigned long long pairs = pg_atomic_read_u64(&shared->pairs) + training->pairs;
    unsigned long long evaluations =
        pg_atomic_read_u64(&shared->evaluations) + training->evaluations;
    double seconds = (double)pg_atomic_read_u64(&shared->microseconds) / 1e6 + training_seconds;
    int workers = parallel_end(assign->parallel);

    ereport(DEBUG1, errmsg("scann evaluated %llu of %llu losses in %.3f s with %d workers",
                           evaluations, pairs, seconds, workers));
}
