/*
 * check_search.c: a search of several parts gives each visible row once, and an exact one gives
 * them in order, whatever the radius and however many rows are gone. An approximate one gives
 * rising distances, and then those that it missed.
 */
#include "memory_part.h"

#include "core/scann/vector_search.h"

#define LENGTH 32
#define PARTS 3
#define SEGMENT 1
#define MOST_ROWS 980

/* An exact round first reads the table after 1,000 rows, and so when it is done with one part. */
static const uint32_t part_rows[PARTS] = {MOST_ROWS, 360, 40};

typedef struct Table {
    MemoryPart *parts[PARTS];
    double distances[PARTS][MOST_ROWS];
    bool is_visible[PARTS][MOST_ROWS];
} Table;

static void expect_nothing(void *context, const QueuedRow *rows, int count) {
}

static bool read_table(void *context, uint32_t part, uint32_t row, double *distance) {
    const Table *table = context;

    *distance = table->distances[part][row] < INFINITY ? table->distances[part][row] : NAN;
    return table->is_visible[part][row];
}

static void check_search(Table *table, const VectorRequest *request, uint32_t spacing) {
    VectorPart parts[PARTS];
    VectorSource source = {PARTS, parts, &(Work){0}, expect_nothing, read_table, table};
    VectorSearch *search;
    bool is_found[PARTS][MOST_ROWS] = {0};
    double last = -INFINITY;
    int falls = 0;
    Outcome outcome = OUTCOME_PAUSE;
    QueuedRow found;

    for (int part = 0; part < PARTS; part++)
        parts[part] = table->parts[part]->part;
    search = vector_search_start(&source, request);
    while ((outcome = vector_search_next(search, outcome != OUTCOME_PAUSE, &found)) !=
           OUTCOME_END) {
        double distance;

        if (outcome != OUTCOME_ROW)
            continue;
        distance = table->distances[found.part][found.row];
        distance = distance == INFINITY ? nan_key(request) : distance;
        CHECK(!is_found[found.part][found.row], "row %u comes twice", found.row);
        is_found[found.part][found.row] = true;
        if (request->ordered && table->is_visible[found.part][found.row]) {
            falls += distance < last;
            CHECK(falls <= (request->miss_rate > 0), "%g comes after %g", distance, last);
            last = distance;
        }
    }
    for (int part = 0; part < PARTS; part++)
        for (uint32_t row = 0; row < part_rows[part]; row++) {
            double distance = table->distances[part][row];
            bool is_listed = request->choices == NULL || row % spacing == 0;
            bool may_miss = request->miss_rate > 0 && request->radius < INFINITY;

            if (is_listed && !may_miss && table->is_visible[part][row] &&
                may_be_wanted(request, distance, distance))
                CHECK(is_found[part][row], "row %u of part %d is lost, at %g", row, part, distance);
            CHECK(is_listed || !is_found[part][row], "row %u is not listed", row);
        }
}

static void check_query(Table *table, const float *center, Metric metric, uint32_t visible_one_in) {
    VectorRequest request = {query_vector_make(copy_vector(center, LENGTH), LENGTH, metric),
                             LENGTH};
    uint32_t spacing = 2 + random_below(&seed, 2) * 9, listed[MOST_ROWS];
    uint64_t bitmap[MOST_ROWS / 64 + 1] = {0};
    RowChoice choices[PARTS];

    for (uint32_t row = 0; row < MOST_ROWS; row += spacing) {
        listed[row / spacing] = row;
        bitmap[row / 64] |= 1ULL << row % 64;
    }
    for (int part = 0; part < PARTS; part++) {
        uint32_t count = DIVIDE_UP(part_rows[part], spacing);

        choices[part] = random_below(&seed, 3) == 0 ? (RowChoice){count, listed}
                                                    : (RowChoice){count, .bitmap = bitmap};
        for (uint32_t row = 0; row < part_rows[part]; row++) {
            table->is_visible[part][row] = random_below(&seed, visible_one_in) == 0;
            table->distances[part][row] =
                operator_distance(center, table->parts[part]->originals[row], LENGTH, metric);
        }
    }
    for (int way = 0; way < 3; way++) {
        bool has_radius = random_below(&seed, 2);

        request.ordered = way < 2;
        request.miss_rate = way == 1 ? 0.1 : 0;
        request.radius =
            has_radius ? table->distances[0][random_below(&seed, MOST_ROWS)] : INFINITY;
        request.choices = random_below(&seed, 3) == 0 ? choices : NULL;
        request.nan_first = random_below(&seed, 4) == 0;
        check_search(table, &request, spacing);
    }
}

/* All rows but a few, or none, are one vector, so a build has next to nothing to learn from. */
static void check_equal_rows(Table *table, Metric metric, float value, uint32_t others) {
    uint32_t rows = part_rows[SEGMENT];
    float *vectors = random_vectors(SHAPE_ROUND, rows, LENGTH);

    for (size_t i = (size_t)others * LENGTH; i < (size_t)rows * LENGTH; i++)
        vectors[i] = value;
    table->parts[SEGMENT] = segment_of(vectors, rows, LENGTH, metric);
    check_query(table, vectors, metric, 2);
}

void check_level(SimdLevel level) {
    static const float equal_values[] = {0, 1, 1e30F};
    static Table table;

    simd_level = level;
    for (Shape shape = 0; shape < SHAPES; shape++)
        for (Metric metric = METRIC_L2; metric <= METRIC_COSINE; metric++) {
            for (uint32_t part = 0; part < PARTS; part++)
                table.parts[part] = (part == SEGMENT ? segment_of : tail_of)(
                    random_vectors(shape, part_rows[part], LENGTH), part_rows[part], LENGTH,
                    metric);
            check_query(&table, table.parts[SEGMENT]->originals[0], metric, 1);
            check_query(&table, random_vectors(shape, 1, LENGTH), metric, 20);
            check_query(&table,
                        shape % 3 == metric
                            ? floats_alloc(LENGTH)
                            : random_vectors(random_below(&seed, SHAPES), 1, LENGTH),
                        metric, 2);
            if (shape < COUNT_OF(equal_values))
                check_equal_rows(&table, metric, equal_values[shape], (shape + metric) % 3 * 2);
        }
}
