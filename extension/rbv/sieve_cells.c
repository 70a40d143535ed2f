/*
 * sieve_cells.c: ruling out rows whose cells are farther from the point than their radius.
 *
 * Each row gets its line's squared radius as a budget of one byte, and pays for one column after
 * another. A chunk of rows shares the unit of those bytes, and one page of each column.
 */
#include "rbv/sieve.h"

#define CHUNK_LINES MAX_STRIPE_LINES

/* A larger ratio of radii within a chunk would leave the smallest too coarse a budget. */
#define MOST_RADIUS_RATIO 8

/* Cell lines are numbered from `first`, which counts from the start of the stripe. */
typedef struct Chunk {
    Budgets budgets[CHUNK_LINES];
    CellCosts costs[COLUMNS_ABREAST];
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

static void spend(void *context, const Stretch *cells, bool *has_rows) {
    Chunk *chunk = context;

    row_sieve()->spend(cells, chunk->costs, chunk->budgets, has_rows);
}

static void pay_round(const Window *window, const Probe *probe, uint32 done, float scale,
                      Chunk *chunk) {
    const Layout *layout = window->layout;
    Round round = {(int)Min(probe->cell_column_count - done, COLUMNS_ABREAST), {0}, spend, chunk};

    memset(chunk->costs, 0, sizeof(chunk->costs));
    for (int i = 0; i < round.count; i++) {
        uint32 column = probe->cell_columns[done + i];

        cell_costs(&layout->cell_columns[column], probe->middle, scale, chunk->costs[i].of_cell);
        round.starts[i] = chunk->first + column_item(&layout->cells, window->stripe, column,
                                                     window->stripe.first_line);
    }
    chunk->live_count = sieve_round(window, &layout->cells, &round, chunk->live, chunk->live_count);
}

/* Rows that have outlasted many columns are likely to outlast more, and are cheaper to check. */
static bool has_few_rows(const Chunk *chunk, uint32 columns_done) {
    uint32 few = FEW_ROWS + columns_done / 2;
    uint32 rows = 0;

    if (chunk->live_count > few)
        return false;
    for (uint32 i = 0; i < chunk->live_count; i++)
        for (size_t first = 0; first < CELL_LINE_ROWS; first += 64)
            rows += __builtin_popcountll(
                row_sieve()->unspent(&chunk->budgets[chunk->live[i]].rows[first]));
    return rows <= few;
}

static void sieve_chunk(const Window *window, const Probe *probe, Chunk *chunk,
                        Survivors *survivors) {
    float scale = cell_scale(chunk->largest_radius);

    for (uint32 i = 0; i < chunk->count; i++)
        grant_budgets(rows_of(window, survivors, chunk->first + chunk->lines[i]),
                      cell_budget(chunk->radii[i], scale), &chunk->budgets[chunk->lines[i]]);
    memcpy(chunk->live, chunk->lines, chunk->count);
    chunk->live_count = chunk->count;
    for (uint32 done = 0; done < probe->cell_column_count && !has_few_rows(chunk, done);
         done += COLUMNS_ABREAST)
        pay_round(window, probe, done, scale, chunk);

    for (uint32 i = 0, next_live = 0; i < chunk->count; i++) {
        uint8 line = chunk->lines[i];
        uint64 *rows = rows_of(window, survivors, chunk->first + line);
        bool is_live = next_live < chunk->live_count && chunk->live[next_live] == line;

        for (size_t word = 0; word < CELL_LINE_ROWS / 64; word++)
            rows[word] = is_live ? row_sieve()->unspent(&chunk->budgets[line].rows[word * 64]) : 0;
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
    bool has_rows[MAX_STRIPE_LINES];
    Chunk chunk;

    if (!probe->has_cell_plan)
        probe->cell_column_count = cell_columns_rank(layout->cell_columns, layout->dimensions,
                                                     probe->middle, probe->cell_columns);
    probe->has_cell_plan = true;

    chunk.count = 0;
    for (uint32 i = 0; i < survivors->live_count; i++) {
        uint32 first = first_cell_line(window) + survivors->live[i] * CELL_LINES_PER_LINE;
        float radius =
            given_radius != OWN_RADIUS
                ? given_radius
                : layout->shells[window->first_line + survivors->live[i]].radius + probe->spread;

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
    for (uint32 i = 0; i < survivors->live_count; i++)
        has_rows[survivors->live[i]] = line_has_rows(&survivors->rows[survivors->live[i]]);
    survivors->live_count = drop_empty(has_rows, survivors->live, survivors->live_count);
}
