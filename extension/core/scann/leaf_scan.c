/*
 * leaf_scan.c: fast scan over blocks as they lie on their pages, in pieces.
 */
#include "core/scann/leaf_scan.h"

#include <string.h>

#define LINES_AHEAD 128

LeafTerms leaf_terms(const TreeQuery *query, const SignTables *tables, const TreeNode *leaf,
                     double product, float deviations) {
    const Model *model = query->model;
    NodeDistance distance = node_distance(query, leaf, product);
    float subspaces = (float)subspace_count(model->fine.length), norm = model->typical_norm;
    float share = LESSER(deviations / sqrtf((float)model->fine.length), 1);
    float rounded_steps = LESSER(deviations * sqrtf(subspaces / 12), 0.51F * subspaces);
    LeafTerms terms = {distance.squared, tables->offset, share * leaf->largest_tilt,
                       .farthest = distance.farthest, .second_slack = INFINITY};

    /* Where rounding is only likely, its error adds to the code's as a variance. */
    if (deviations < INFINITY) {
        float rounding = tables->step * rounded_steps / (2 * distance.farthest + 1e-30F);

        terms.spread = sqrtf(terms.spread * terms.spread + rounding * rounding);
    } else {
        terms.offset -= tables->step * rounded_steps;
        terms.slack = distance.slack;
    }
    if (model->metric == METRIC_INNER_PRODUCT) {
        terms.norm_term = leaf->largest_norm * leaf->largest_norm - norm * norm;
        terms.slack += share * 2 * norm * leaf->largest_error;
        terms.second_slack = terms.slack + 0x1p-5F * leaf->radius * leaf->radius;
    } else {
        terms.shortfall = share * (leaf->largest_error + query->error);
    }
    return terms;
}

/* The leaves being read, and the block under way. */
typedef struct Progress {
    const LeafScan *scan;
    const OpenLeaf *leaves;
    Run runs[NODES_AT_ONCE];
    int run_count;
    int ahead_run; /* where prefetching has got to */
    uint32_t ahead_line;
    uint32_t slots_done; /* of this leaf */
    ScannedLeaf scanned;
    uint32_t line;
    uint16_t sums[BLOCK_ROWS];
    BlockTrailer trailer;
} Progress;

/* Returns how many priorities are within the horizon. */
ALWAYS_INLINE uint32_t rank_block(const uint16_t *restrict sums,
                                  const BlockTrailer *restrict trailer, LeafTerms terms,
                                  float table_step, float horizon, int slots,
                                  QueueChunk *restrict chunk) {
    uint32_t within = 0;

    for (int i = 0; i < BLOCK_ROWS; i++) {
        FloatBits priority = {.value = row_priority(terms, table_step, sums[i], trailer->biases[i],
                                                    trailer->scales[i])};
        FloatBits none = {.value = INFINITY};
        uint32_t kept = -(uint32_t)(i < slots);

        priority.bits = (priority.bits & kept) | (none.bits & ~kept);
        chunk->priorities[i] = priority.value;
        chunk->ids[i] = trailer->rows[i];
        within += priority.value <= horizon;
    }
    return within;
}

static SIMD_CLONES(avx512, void, finish_block,
                   (Progress * progress, int run, const BlockTrailer *trailer),
                   (progress, run, trailer)) {
    const LeafScan *scan = progress->scan;
    const OpenLeaf *leaf = &progress->leaves[run];
    QueueChunk *chunk = batch_queue_next_chunk(scan->rows);
    int slots = (int)LESSER(leaf->slots - progress->slots_done, BLOCK_ROWS);

    if (progress->slots_done == 0)
        progress->scanned = (ScannedLeaf){batch_queue_mark(scan->rows)};
    progress->scanned.within += rank_block(progress->sums, trailer, leaf->terms, scan->tables.step,
                                           scan->horizon, slots, chunk);
    batch_queue_add_chunk(scan->rows, chunk, scan->radius);
    progress->slots_done += slots;
    if (progress->slots_done == leaf->slots) {
        progress->slots_done = 0;
        scan->finish_leaf(scan->context, run, progress->scanned);
    }
}

/* The processor's own prefetching starts afresh every 4 kB, which halves the speed of a scan. */
static void prefetch_ahead(Progress *progress, uint32_t count) {
    PartReader reader = progress->scan->reader;

    while (count > 0 && progress->ahead_run < progress->run_count) {
        Run run = progress->runs[progress->ahead_run];
        uint32_t taken = LESSER(count, run.count - progress->ahead_line);

        reader.prefetch(reader.part, progress->scan->array,
                        (Run){run.first + progress->ahead_line, taken});
        count -= taken;
        progress->ahead_line += taken;
        if (progress->ahead_line == run.count) {
            progress->ahead_run++;
            progress->ahead_line = 0;
        }
    }
}

/* A block may arrive in pieces, so `line`, `sums` and `trailer` carry it over. */
static void scan_lines(void *context, int run, uint32_t first, uint32_t count, const void *items) {
    Progress *progress = context;
    uint32_t lines_in_block = block_lines(progress->scan->length);
    uint32_t code_lines = lines_in_block - TRAILER_LINES;
    const uint8_t *lines = items;

    while (count > 0) {
        uint32_t at = progress->line;
        uint32_t taken = LESSER(count, (at < code_lines ? code_lines : lines_in_block) - at);

        if (at < code_lines) {
            prefetch_ahead(progress, taken + (at == 0 ? TRAILER_LINES : 0));
            fast_scan(progress->scan->tables.entries + (size_t)at * LINE_BYTES, lines,
                      (size_t)taken * LINE_BYTES, at > 0, progress->sums);
        } else if (taken == TRAILER_LINES) {
            finish_block(progress, run, (const BlockTrailer *)lines);
        } else {
            memcpy((char *)&progress->trailer + (size_t)(at - code_lines) * LINE_BYTES, lines,
                   (size_t)taken * LINE_BYTES);
            if (at + taken == lines_in_block)
                finish_block(progress, run, &progress->trailer);
        }
        progress->line = at + taken == lines_in_block ? 0 : at + taken;
        lines += (size_t)taken * LINE_BYTES;
        count -= taken;
    }
}

void scan_leaves(const LeafScan *scan, const OpenLeaf *leaves, int count) {
    uint32_t lines = block_lines(scan->length);
    Progress progress = {scan, leaves, .run_count = count};

    for (int i = 0; i < count; i++)
        progress.runs[i] =
            (Run){leaves[i].first_block * lines, DIVIDE_UP(leaves[i].slots, BLOCK_ROWS) * lines};
    prefetch_ahead(&progress, LINES_AHEAD);
    scan->reader.read(scan->reader.part, scan->array, progress.runs, count, scan_lines, &progress);
}
