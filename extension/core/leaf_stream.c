/*
 * leaf_stream.c: opening leaves and scoring their 4-bit codes, no further than a distance demands.
 *
 * Leaves and rows wait in pools under optimistic scores. In an exact stream those are lower bounds.
 * In an approximate one a row's is a few standard errors below its estimate, and leaves are opened
 * in order of their centroids' scores until the rule in leaf_query.h says to stop.
 */
#include "core/leaf_stream.h"

#include <float.h>
#include <string.h>

#include "core/calibration.h"

/* How the permitted misses are shared out. A late row is often not a miss, so they exceed 1. */
#define LEAF_MISS_SHARE 0.8
#define CODE_MISS_SHARE 0.4

/* The first leaves are opened before any distance is known, and the best of their rows set one. */
#define FIRST_LEAVES 3
#define FIRST_CANDIDATES 8

/* A leaf that RULE_GAP has opened. */
typedef struct Opened {
    float score;
    uint32_t rows_so_far;
} Opened;

struct LeafStream {
    LeafQuery query;
    LineReader read;
    const void *segment;
    Work *work;
    StoppingRule rule;
    float rule_value;
    float deviations;
    float radius;
    KeyPool leaves;
    KeyPool rows;
    bool undefined_opened;

    Opened *opened;
    uint32_t opened_count;
    uint32_t anchor;
    uint32_t emitted;

    /* The leaves being read, and the block under way. */
    LineRun runs[LEAVES_AT_ONCE];
    KeyTerms terms[LEAVES_AT_ONCE];
    uint32_t slots_left[LEAVES_AT_ONCE];
    int run_count;
    uint32_t line;
    uint16_t sums[NIBBLE_BLOCK_ROWS];
    BlockTrailer trailer;
};

/* Infinite distances are cut to FLT_MAX, which is still below the key of an empty slot. */
static float score_limit(const LeafStream *stream, double distance) {
    double score = score_of_distance(&stream->query, distance);

    return (float)fmax(fmin(score + fabs(score) * 0x1p-22, FLT_MAX), -FLT_MAX);
}

CLONED_FOR_CPU static void make_keys(const uint16_t *restrict sums,
                                     const BlockTrailer *restrict trailer, KeyTerms terms,
                                     float table_step, KeyGroup *restrict group) {
    for (int i = 0; i < NIBBLE_BLOCK_ROWS; i++) {
        group->keys[i] = row_key(terms, table_step, sums[i], trailer->biases[i], trailer->scales[i],
                                 trailer->errors[i]);
        group->values[i] = trailer->rows[i];
    }
}

static void finish_block(LeafStream *stream, int run, const BlockTrailer *trailer) {
    KeyGroup *group = key_pool_next_group(&stream->rows);
    uint32_t slots = LESSER(stream->slots_left[run], NIBBLE_BLOCK_ROWS);

    make_keys(stream->sums, trailer, stream->terms[run], stream->query.table_step, group);
    for (uint32_t slot = slots; slot < NIBBLE_BLOCK_ROWS; slot++)
        group->keys[slot] = INFINITY;
    stream->slots_left[run] -= slots;
    key_pool_add_group(&stream->rows, stream->radius);
}

static void scan_lines(void *context, int run, uint32_t first, uint32_t count, const void *items) {
    LeafStream *stream = context;
    uint32_t lines_in_block = block_lines(stream->query.model->header->dimensions);
    uint32_t code_lines = lines_in_block - TRAILER_LINES;
    const uint8_t *lines = items;

    while (count > 0) {
        uint32_t at = stream->line;
        uint32_t taken = LESSER(count, (at < code_lines ? code_lines : lines_in_block) - at);

        if (at < code_lines) {
            NibbleScan scan = {stream->query.tables + (size_t)at * LINE_BYTES,
                               taken * NIBBLE_COLUMN_STEP, .resume = at > 0};
            uint32_t mask = 1;

            nibble_scan(&scan, lines, 1, stream->sums, &mask);
        } else if (taken == TRAILER_LINES) {
            finish_block(stream, run, (const BlockTrailer *)lines);
        } else {
            memcpy((char *)&stream->trailer + (size_t)(at - code_lines) * LINE_BYTES, lines,
                   (size_t)taken * LINE_BYTES);
            if (at + taken == lines_in_block)
                finish_block(stream, run, &stream->trailer);
        }
        stream->line = at + taken == lines_in_block ? 0 : at + taken;
        lines += (size_t)taken * LINE_BYTES;
        count -= taken;
    }
}

static void queue_leaf(LeafStream *stream, uint32_t number) {
    const Leaf *leaf = &stream->query.model->leaves[number];
    uint32_t lines = block_lines(stream->query.model->header->dimensions);
    uint32_t slots = stream->rule == RULE_EXACT ? leaf->own_rows : leaf->rows;
    int run = stream->run_count;

    if (slots == 0)
        return;
    stream->runs[run] =
        (LineRun){leaf->first_block * lines, DIVIDE_UP(slots, NIBBLE_BLOCK_ROWS) * lines};
    stream->terms[run] = key_terms(&stream->query, number, stream->deviations);
    if (number == irregular_leaf(stream->query.model, VECTOR_UNDEFINED))
        stream->terms[run].base = stream->radius; /* last, but within every radius */
    stream->slots_left[run] = slots;
    stream->run_count++;
    stream->work->probes++;
    stream->work->candidates += slots;
}

static bool read_queued(LeafStream *stream) {
    if (stream->run_count == 0)
        return false;
    stream->read(stream->segment, stream->runs, stream->run_count, scan_lines, stream);
    stream->run_count = 0;
    return true;
}

static void queue_best_leaf(LeafStream *stream) {
    float score = key_pool_least(&stream->leaves);
    uint32_t leaf = key_pool_pop(&stream->leaves), count = stream->opened_count++;

    queue_leaf(stream, leaf);
    if (stream->rule != RULE_GAP)
        return;
    if (count >= LEAVES_AT_ONCE && (count & (count - 1)) == 0)
        stream->opened = host_realloc(stream->opened, sizeof(Opened) * 2 * count);
    stream->opened[count] =
        (Opened){score, stream->query.model->leaves[leaf].own_rows +
                            (count ? stream->opened[count - 1].rows_so_far : 0)};
}

/* The highest key of a leaf that must be open before a row of this score is emitted. */
static double leaf_limit(LeafStream *stream, float score) {
    const Opened *anchor;

    if (stream->rule != RULE_GAP || score == FLT_MAX)
        return score;
    while (stream->anchor < stream->opened_count &&
           stream->opened[stream->anchor].rows_so_far <= stream->emitted)
        stream->anchor++;
    if (stream->anchor == stream->opened_count)
        return FLT_MAX;
    anchor = &stream->opened[stream->anchor];
    return anchor->score + stream->rule_value * gap_unit(&stream->query, anchor->score, score);
}

static bool open_leaves(LeafStream *stream, float score) {
    double limit = leaf_limit(stream, score);
    int most = limit >= FLT_MAX ? FIRST_LEAVES : LEAVES_AT_ONCE;

    while (stream->run_count < most && !key_pool_is_empty(&stream->leaves) &&
           key_pool_least(&stream->leaves) <= limit)
        queue_best_leaf(stream);
    if (stream->run_count == 0 && score >= stream->radius && !stream->undefined_opened) {
        stream->undefined_opened = true;
        queue_leaf(stream, irregular_leaf(stream->query.model, VECTOR_UNDEFINED));
    }
    return read_queued(stream);
}

LeafStream *leaf_stream_create(const LeafModel *model, const QueryVector *query, double miss_rate,
                               double radius, LineReader read, const void *segment, Work *work) {
    const Calibration *calibration = &model->header->calibration;
    LeafStream *stream = host_alloc(sizeof(LeafStream));

    stream->query = leaf_query_make(model, query);
    stream->read = read;
    stream->segment = segment;
    stream->work = work;
    stream->rule = miss_rate > 0 ? calibration->rule : RULE_EXACT;
    stream->deviations = INFINITY;
    stream->radius = score_limit(stream, radius);
    if (stream->rule != RULE_EXACT) {
        stream->rule_value =
            value_for_miss_rate(calibration->rule_values, miss_rate * LEAF_MISS_SHARE);
        stream->deviations =
            value_for_miss_rate(calibration->code_errors, miss_rate * CODE_MISS_SHARE);
        stream->opened = host_alloc(LEAVES_AT_ONCE * sizeof(Opened));
    }
    pool_leaves(&stream->query, stream->rule, stream->rule_value, &stream->leaves);
    queue_leaf(stream, irregular_leaf(model, VECTOR_EXTREME));
    while (stream->rule != RULE_EXACT && stream->opened_count < FIRST_LEAVES &&
           !key_pool_is_empty(&stream->leaves))
        queue_best_leaf(stream);
    read_queued(stream);
    return stream;
}

uint32_t leaf_stream_next(LeafStream *stream, double distance, uint32_t *rows) {
    KeyPool *pool = &stream->rows;
    float score = score_limit(stream, distance);
    uint32_t count = 0;

    /* Rows before leaves: each may bring the distance down, and spare some leaves. */
    for (;;) {
        if (score == FLT_MAX)
            while (count < FIRST_CANDIDATES && !key_pool_is_empty(pool))
                rows[count++] = key_pool_pop(pool);
        else
            while (count < (stream->rule == RULE_EXACT ? 2 * GROUP_KEYS : 16) &&
                   key_pool_least(pool) <= score)
                count += key_pool_pop_group(pool, score, rows + count);
        if (count > 0 || !open_leaves(stream, score))
            return count;
    }
}

void leaf_stream_count_emitted(LeafStream *stream) {
    stream->emitted++;
}
