/*
 * sample.c: clumps, the origin and the rows' sizes. All come from medians and quantiles, so that
 * a few odd rows change nothing.
 */
#include "core/scann/sample.h"

#include <string.h>

#include "core/common/random.h"

/* A clump has about so many equal rows, and shows at least so often in the sample. */
#define LEAST_CLUMP_ROWS 64
#define LEAST_CLUMP_HITS 4

#define MEASURED_ROWS 2048

/* A row this many times as long as the median has no say in the origin. */
#define LONG_ROW 8

/* An outlier is this many times as far from the origin as all but one row in 200. */
#define OUTLIER_FACTOR 4
#define USUAL_SHARE 0.995

/* Norms matter if their squares differ by this share of the rows' variance. */
#define UNEVEN_NORMS 0.05F

typedef struct Tally {
    uint32_t row; /* the first that has this value */
    uint32_t hits;
} Tally;

/* A hash table with room to spare, of the sample's distinct regular rows. */
static Tally *tally_rows(const Entry *sample, uint32_t length, uint32_t count, size_t room) {
    Tally *tallies = host_alloc(room * sizeof(Tally));

    for (uint32_t row = 0; row < count; row++) {
        const Entry *entry = entry_at(sample, length, row);
        uint64_t key;
        size_t at;

        if (kind_by_error(entry->error) != VECTOR_REGULAR)
            continue;
        memcpy(&key, entry->codes, sizeof(key));
        at = mix_bits(key + entry->checksum) % room;
        while (tallies[at].hits > 0 &&
               memcmp((const char *)entry, entry_at(sample, length, tallies[at].row),
                      entry_size(length)) != 0)
            at = (at + 1) % room;
        if (tallies[at].hits++ == 0)
            tallies[at].row = row;
    }
    return tallies;
}

static void find_clumps(Draft *draft, const Entry *sample, uint32_t count) {
    DraftHeader *header = draft->header;
    size_t room = (size_t)2 * count + 1;
    Tally *tallies = tally_rows(sample, draft->length, count, room);
    uint64_t least =
        GREATER((uint64_t)LEAST_CLUMP_ROWS * count / header->plan.rows, LEAST_CLUMP_HITS);

    for (uint32_t found = UINT32_MAX; found > header->plan.most_clumps; least *= 2) {
        found = header->clumps = 0;
        for (const Tally *tally = tallies; tally < tallies + room; tally++) {
            const Entry *row = entry_at(sample, draft->length, tally->row);

            if (tally->hits < least || ++found > header->plan.most_clumps)
                continue;
            header->clump_checksums[header->clumps] = row->checksum;
            memcpy(entry_at(draft->clumps, draft->length, header->clumps++), row,
                   entry_size(draft->length));
        }
    }
    host_free(tallies);
}

static float spread_of(const Draft *draft, const Entry *row, const float *origin, float *scratch) {
    entry_decode(row, draft->length, origin, scratch);
    return floats_norm(scratch, draft->length);
}

/* Drops the rows that belong to untrained groups, and shuffles the rest. */
static uint32_t keep_trainable(const Draft *draft, Entry *sample, uint32_t count, float *scratch) {
    uint32_t length = draft->length, kept = 0;
    Entry *moved = host_alloc(entry_size(length));
    uint64_t seed = 0;

    for (uint32_t number = 0; number < count; number++) {
        Entry *row = entry_at(sample, length, number), *other;

        if (draft_untrained_group(draft, row,
                                  spread_of(draft, row, draft->model->origin, scratch)) != NO_GROUP)
            continue;
        other = entry_at(sample, length, random_below(&seed, kept + 1));
        memcpy(moved, row, entry_size(length));
        memmove(entry_at(sample, length, kept++), other, entry_size(length));
        memcpy(other, moved, entry_size(length));
    }
    host_free(moved);
    if (kept == 0)
        memset(sample, 0, entry_size(length));
    return GREATER(kept, 1);
}

/* The rows' distances from `origin`, in order. */
static void sort_spreads(const Draft *draft, const Entry *sample, uint32_t count,
                         const float *origin, float *scratch, float *spreads) {
    for (uint32_t i = 0; i < count; i++)
        spreads[i] = spread_of(draft, entry_at(sample, draft->length, i), origin, scratch);
    floats_sort(spreads, count);
}

static void measure_rows(Draft *draft, const Entry *sample, uint32_t count, float *scratch) {
    Model *model = draft->model;
    float norms[MEASURED_ROWS] = {0}, spreads[MEASURED_ROWS] = {0}, shortest, longest;
    uint32_t usual = (uint32_t)(USUAL_SHARE * (count - 1)), summed = 0;

    sort_spreads(draft, sample, count, NULL, scratch, norms);
    for (uint32_t i = 0; i < count; i++)
        if (spread_of(draft, entry_at(sample, draft->length, i), NULL, scratch) <=
            LONG_ROW * norms[count / 2]) {
            floats_add_scaled(model->origin, 1, scratch, draft->length);
            summed++;
        }
    floats_scale(model->origin, 1 / (float)summed, draft->length);
    sort_spreads(draft, sample, count, model->origin, scratch, spreads);

    model->typical_norm = norms[count / 2] > 0 ? norms[count / 2] : 1;
    model->typical_spread = spreads[count / 2];
    shortest = norms[count / 4];
    longest = norms[usual];
    model->norms_matter = model->metric == METRIC_INNER_PRODUCT &&
                          longest * longest - shortest * shortest >
                              UNEVEN_NORMS * model->typical_spread * model->typical_spread;
    if (spreads[usual] > 0)
        model->outlier_distance = OUTLIER_FACTOR * spreads[usual];
}

uint32_t describe_sample(Draft *draft, Entry *sample, uint32_t count) {
    float *scratch = floats_alloc(draft->length);

    draft->model->metric = draft->header->plan.metric;
    draft->model->outlier_distance = INFINITY;
    find_clumps(draft, sample, count);
    count = keep_trainable(draft, sample, count, scratch);
    measure_rows(draft, sample, LESSER(count, MEASURED_ROWS), scratch);
    count = keep_trainable(draft, sample, count, scratch);
    host_free(scratch);
    return count;
}
