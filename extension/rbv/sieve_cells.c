/*
 * sieve_cells.c: ruling out rows whose cells are farther from the point than their radius.
 *
 * Each row gets its line's squared radius as a budget of one byte, and pays for one column after
 * another. A chunk of rows shares the unit of those bytes, and one page of each column.
 */
#include "rbv/sieve.h"

#define COLUMNS_IN_ROUND 4
#define CHUNK_LINES MAX_STRIPE_LINES

/* A larger ratio of radii within a chunk would leave the smallest too coarse a budget. */
#define MOST_RADIUS_RATIO 8

/* Cell lines are numbered from `first`, which counts from the start of the stripe. */
typedef struct Chunk {
    Budgets budgets[CHUNK_LINES];
    uint8 costs[COLUMNS_IN_ROUND][CELLS];
    uint32 first;
    float smallest_radius;
    float largest_radius;
    uint32 count;
    uint8 lines[CHUNK_LINES];
    float radii[CHUNK_LINES];
    uint32 live_count;
    uint8 live[CHUNK_LINES];
} pg_attribute_aligned(LINE_BYTES) Chunk;

static uint32 first_cell_line(const Window *window) {
    return (window->first_line - window->stripe.first_line) * CELL_LINES_PER_LINE;
}

/* Two words. */
static uint64 *rows_of(const Window *window, Survivors *survivors, uint32 cell_line) {
    uint32 word = (cell_line - first_cell_line(window)) * (CELL_LINE_ROWS / 64);

    return &survivors->rows[word / LINE_WORDS].words[word % LINE_WORDS];
}

static void pay_column(void *context, int place, const void *cells, LiveLines live) {
    Chunk *chunk = context;

    row_sieve()->spend(chunk->costs[place], chunk->budgets, cells, live);
}

static void pay_round(const Window *window, const Probe *probe, uint32 done, float scale,
                      Chunk *chunk) {
    const Layout *layout = window->layout;
    uint32 count = Min(probe->cell_column_count - done, COLUMNS_IN_ROUND);
    uint32 starts[COLUMNS_IN_ROUND];

    for (uint32 i = 0; i < count; i++) {
        uint32 column = probe->cell_columns[done + i];

        cell_costs(&layout->cell_columns[column], *probe->points, scale, chunk->costs[i]);
        starts[i] = chunk->first +
                    column_item(&layout->cells, window->stripe, column, window->stripe.first_line);
    }
    read_columns(window, &layout->cells, starts, (int)count, chunk->live, chunk->live_count,
                 pay_column, chunk);
    chunk->live_count = row_sieve()->drop_spent(chunk->budgets, chunk->live, chunk->live_count);
}

static bool has_few_rows(const Chunk *chunk) {
    uint32 rows = 0;

    if (chunk->live_count > FEW_ROWS)
        return false;
    for (uint32 i = 0; i < chunk->live_count; i++)
        for (size_t first = 0; first < CELL_LINE_ROWS; first += 64)
            rows += __builtin_popcountll(
                row_sieve()->unspent(&chunk->budgets[chunk->live[i]].rows[first]));
    return rows <= FEW_ROWS;
}

static void sieve_chunk(const Window *window, const Probe *probe, Chunk *chunk,
                        Survivors *survivors) {
    float scale = cell_scale(chunk->largest_radius);

    for (uint32 i = 0; i < chunk->count; i++)
        memset(&chunk->budgets[chunk->lines[i]], cell_budget(chunk->radii[i], scale),
               sizeof(Budgets));
    memcpy(chunk->live, chunk->lines, chunk->count);
    chunk->live_count = chunk->count;
    for (uint32 done = 0; done < probe->cell_column_count && !has_few_rows(chunk);
         done += COLUMNS_IN_ROUND)
        pay_round(window, probe, done, scale, chunk);

    for (uint32 i = 0, next_live = 0; i < chunk->count; i++) {
        uint8 line = chunk->lines[i];
        uint64 *rows = rows_of(window, survivors, chunk->first + line);
        bool is_live = next_live < chunk->live_count && chunk->live[next_live] == line;

        for (size_t word = 0; word < CELL_LINE_ROWS / 64; word++)
            rows[word] &= is_live ? row_sieve()->unspent(&chunk->budgets[line].rows[word * 64]) : 0;
        next_live += is_live;
    }
    window->work->scanned += (int64)chunk->count * CELL_LINE_ROWS;
    chunk->count = 0;
}

static bool fits_chunk(const Chunk *chunk, uint32 cell_line, float radius) {
    return cell_line < chunk->first + CHUNK_LINES &&
           radius <= chunk->smallest_radius * MOST_RADIUS_RATIO &&
           chunk->largest_radius <= radius * MOST_RADIUS_RATIO;
}

static void add_to_chunk(Chunk *chunk, uint32 cell_line, float radius) {
    if (chunk->count == 0) {
        chunk->first = cell_line - cell_line % CHUNK_LINES;
        chunk->smallest_radius = chunk->largest_radius = radius;
    }
    chunk->smallest_radius = Min(chunk->smallest_radius, radius);
    chunk->largest_radius = Max(chunk->largest_radius, radius);
    chunk->radii[chunk->count] = radius;
    chunk->lines[chunk->count++] = (uint8)(cell_line - chunk->first);
}

void sieve_by_cells(const Window *window, Probe *probe, float given_radius, Survivors *survivors) {
    const Layout *layout = window->layout;
    Chunk chunk;

    if (!probe->has_cell_plan)
        probe->cell_column_count = cell_columns_rank(layout->cell_columns, layout->dimensions,
                                                     *probe->points, probe->cell_columns);
    probe->has_cell_plan = true;

    chunk.count = 0;
    for (uint32 i = 0; i < survivors->live_count; i++) {
        uint32 first = first_cell_line(window) + survivors->live[i] * CELL_LINES_PER_LINE;
        float radius = given_radius != OWN_RADIUS
                           ? given_radius
                           : layout->shells[window->first_line + survivors->live[i]].radius;

        for (uint32 line = first; line < first + CELL_LINES_PER_LINE; line++) {
            const uint64 *rows = rows_of(window, survivors, line);

            if ((rows[0] | rows[1]) == 0 || radius > LARGEST_BOUNDED_RADIUS)
                continue;
            if (chunk.count > 0 && !fits_chunk(&chunk, line, radius))
                sieve_chunk(window, probe, &chunk, survivors);
            add_to_chunk(&chunk, line, radius);
        }
    }
    if (chunk.count > 0)
        sieve_chunk(window, probe, &chunk, survivors);
    survivors->live_count =
        row_sieve()->drop_empty(survivors->rows, survivors->live, survivors->live_count);
}
