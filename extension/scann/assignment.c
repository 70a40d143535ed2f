/*
 * assignment.c: rounds of assignment for a crew.
 *
 * Shared memory holds the codewords, the model, and two windows of rows with room for their
 * results. The leader empties and refills one window while the crew works on the other.
 */
#include "scann/assignment.h"

#include "portability/instr_time.h"
#include "port/atomics.h"
#include "storage/dsm.h"

#include "am/crew.h"

#define TASK_ROWS 96
#define MOST_WINDOW_BYTES ((size_t)2 * 1024 * 1024)

/* Starting workers takes as long as assigning about this many bytes of entries. */
#define LEAST_PARALLEL_BYTES ((size_t)2 * 1024 * 1024)

/* The start of the shared memory. The sizes are offsets from it. */
typedef struct Board {
    uint32 version;      /* of the codewords */
    Codewords codewords; /* without its pointers */
    bool encodes;
    int window;
    uint32 rows; /* in that window */
    size_t origin, words, directions, model, inputs[2], outputs[2];
    pg_atomic_uint64 evaluations;
    pg_atomic_uint64 microseconds;
} Board;

/* What each process keeps. */
typedef struct Hand {
    uint32 version;
    Codewords codewords;
    Assigner *assigner;
} Hand;

struct Assignment {
    const SegmentBuild *build;
    Crew *crew;
    Board *board;
    uint32 window_rows;
    uint64 pairs;
};

static void *at(const Board *board, size_t offset) {
    return (char *)board + offset;
}

static void catch_up(Hand *hand, const Board *board) {
    if (hand->assigner != NULL)
        assigner_destroy(hand->assigner);
    hand->version = board->version;
    hand->codewords = board->codewords;
    hand->codewords.origin = at(board, board->origin);
    hand->codewords.words = at(board, board->words);
    hand->codewords.directions = at(board, board->directions);
    hand->assigner = assigner_create(&hand->codewords);
}

static void run_task(char *shared, void **own, uint32 number) {
    Board *board = (Board *)shared;
    Hand *hand = *own ? *own : (*own = palloc0(sizeof(Hand)));
    uint32 dimensions = board->codewords.dimensions;
    uint32 first = number * TASK_ROWS, count = Min(board->rows - first, TASK_ROWS);
    const ByteVector *rows =
        byte_vector_at(at(board, board->inputs[board->window]), dimensions, first);
    void *outputs = at(board, board->outputs[board->window]);
    LeafModel model = board->encodes ? leaf_model_open(at(board, board->model)) : (LeafModel){0};
    Choice choices[TASK_ROWS * SPILL_CHOICES];
    instr_time start, taken;

    INSTR_TIME_SET_CURRENT(start);
    if (hand->version != board->version)
        catch_up(hand, board);
    pg_atomic_fetch_add_u64(&board->evaluations,
                            (int64)assign_rows(hand->assigner, rows, count,
                                               board->encodes ? choices_needed(model.header) : 1,
                                               NULL, choices));
    INSTR_TIME_SET_CURRENT(taken);
    INSTR_TIME_SUBTRACT(taken, start);
    pg_atomic_fetch_add_u64(&board->microseconds, (int64)INSTR_TIME_GET_MICROSEC(taken));

    if (board->encodes)
        encode_rows(&model, &hand->codewords, rows, choices, count,
                    coded_row_at(outputs, dimensions, (size_t)first * model.header->copies));
    else
        memcpy((Choice *)outputs + first, choices, count * sizeof(Choice));
}

PGDLLEXPORT void scann_build_worker(dsm_segment *segment, shm_toc *contents);
void scann_build_worker(dsm_segment *segment, shm_toc *contents) {
    crew_work(contents, run_task);
}

static size_t reserve(size_t *end, size_t bytes) {
    size_t start = CACHELINEALIGN(*end);

    *end = start + bytes;
    return start;
}

Assignment *assignment_start(const SegmentBuild *build, const TrainingPlan *plan) {
    Assignment *assignment = palloc0(sizeof(Assignment));
    size_t float_bytes = padded_length(plan->dimensions) * sizeof(float);
    size_t row_bytes = byte_vector_size(plan->dimensions), end = sizeof(Board);
    size_t rows = spool_count(build->entries);
    int workers = rows * row_bytes >= LEAST_PARALLEL_BYTES ? crew_size(build) : 0;
    size_t window_bytes = Min(MOST_WINDOW_BYTES * (workers + 1), build->memory_bytes / 16);
    size_t window_rows = Min(Max(window_bytes / row_bytes, TASK_ROWS * (workers + 1UL)), rows);
    Board layout = {0};

    layout.origin = reserve(&end, float_bytes);
    layout.words = reserve(&end, plan->leaf_count * float_bytes);
    layout.directions = reserve(&end, Min(MOST_DIRECTIONS, plan->leaf_count / 8) * float_bytes);
    layout.model = reserve(&end, leaf_model_size(plan->dimensions, plan->leaf_count));
    for (int window = 0; window < 2; window++) {
        layout.inputs[window] = reserve(&end, window_rows * row_bytes);
        layout.outputs[window] = reserve(&end, window_rows * 2 * coded_row_size(plan->dimensions));
    }
    assignment->build = build;
    assignment->window_rows = window_rows;
    assignment->crew = crew_start(workers, end, "scann_build_worker", run_task);
    assignment->board = memcpy(crew_memory(assignment->crew), &layout, sizeof(Board));
    pg_atomic_init_u64(&assignment->board->evaluations, 0);
    pg_atomic_init_u64(&assignment->board->microseconds, 0);
    return assignment;
}

static void post_codewords(Board *board, const Codewords *codewords) {
    size_t float_bytes = padded_length(codewords->dimensions) * sizeof(float);

    board->version++;
    board->codewords = *codewords;
    memcpy(at(board, board->origin), codewords->origin, float_bytes);
    memcpy(at(board, board->words), codewords->words, codewords->count * float_bytes);
    if (codewords->direction_count > 0)
        memcpy(at(board, board->directions), codewords->directions,
               codewords->direction_count * float_bytes);
}

static void begin_round(Assignment *assignment, int window, uint32 rows) {
    assignment->board->window = window;
    assignment->board->rows = rows;
    assignment->pairs += (uint64)rows * assignment->board->codewords.count;
    crew_begin_round(assignment->crew, DIVIDE_UP(rows, TASK_ROWS));
}

void assign_for_training(void *context, const Codewords *codewords, const ByteVector *rows,
                         uint32_t count, Choice *choices) {
    Assignment *assignment = context;
    Board *board = assignment->board;

    post_codewords(board, codewords);
    for (uint32 first = 0; first < count; first += assignment->window_rows) {
        uint32 batch = Min(count - first, assignment->window_rows);

        build_progress(assignment->build, PHASE_TRAINING, first, count);
        memcpy(at(board, board->inputs[0]), byte_vector_at(rows, codewords->dimensions, first),
               batch * byte_vector_size(codewords->dimensions));
        begin_round(assignment, 0, batch);
        crew_finish_round(assignment->crew);
        memcpy(choices + first, at(board, board->outputs[0]), batch * sizeof(Choice));
    }
}

/* Reads a spool in pieces of any size. */
typedef struct SpoolCursor {
    uint32 next_batch;
    uint32 used;
    EntryBatch batch;
} SpoolCursor;

static uint32 fill_window(const Assignment *assignment, int window, SpoolCursor *cursor) {
    size_t row_bytes = byte_vector_size(assignment->build->width);
    char *rows = at(assignment->board, assignment->board->inputs[window]);
    uint32 count = 0;

    while (count < assignment->window_rows) {
        uint32 taken = Min(cursor->batch.count - cursor->used, assignment->window_rows - count);

        if (taken == 0) {
            if (!spool_read(assignment->build->entries, cursor->next_batch++, &cursor->batch))
                break;
            cursor->used = 0;
            continue;
        }
        memcpy(rows + count * row_bytes, cursor->batch.entries + cursor->used * row_bytes,
               taken * row_bytes);
        cursor->used += taken;
        count += taken;
    }
    return count;
}

void encode_all_rows(Assignment *assignment, const Trained *trained, CodedVisitor visit,
                     void *context) {
    const ModelHeader *header = trained->model.header;
    Board *board = assignment->board;
    SpoolCursor cursor = {0};
    uint32 counts[2] = {fill_window(assignment, 0, &cursor), 0};
    uint32 visited = 0;

    post_codewords(board, &trained->codewords);
    memcpy(at(board, board->model), header,
           leaf_model_size(header->dimensions, header->leaf_count));
    board->encodes = true;
    for (int busy = 0; counts[0] + counts[1] > 0; busy = !busy) {
        int idle = !busy;

        begin_round(assignment, busy, counts[busy]);
        visit(context, visited, at(board, board->inputs[idle]), at(board, board->outputs[idle]),
              counts[idle]);
        visited += counts[idle];
        counts[idle] = fill_window(assignment, idle, &cursor);
        crew_finish_round(assignment->crew);
    }
}

void assignment_end(Assignment *assignment) {
    unsigned long long evaluations = pg_atomic_read_u64(&assignment->board->evaluations);
    double seconds = (double)pg_atomic_read_u64(&assignment->board->microseconds) / 1e6;
    int workers = crew_end(assignment->crew);

    ereport(DEBUG1, errmsg("scann evaluated %llu of %llu losses in %.3f s with %d workers",
                           evaluations, (unsigned long long)assignment->pairs, seconds, workers));
    pfree(assignment);
}
