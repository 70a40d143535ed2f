/*
 * calibration.c: replaying the stopping rule for held-out rows whose neighbours are known.
 *
 * For each of a query's USUAL_LIMIT nearest rows in a subsample, we find the least margin at which
 * the rule would have gone on as far as that row's group, and as far as its leaf. The segment keeps
 * quantiles of both.
 */
#include "core/scann/calibration.h"

#include <string.h>

#include "core/scann/node_order.h"
#include "core/scann/stopping_rule.h"
#include "core/scann/tree_query.h"

#define LEAST_PAIRS 256

/* Leaves are ranked among those of so many groups, and of the neighbours' own. */
#define GROUPS_OPENED 48

/* A leaf beyond this rank is taken to lie at it. */
#define DEEPEST_RANK 2048

/* What a node needs that is opened in any case. */
#define NO_MARGIN (-4.0F)

#define SIGHTINGS (SUBSAMPLES * NEIGHBOURS)

/* Where a search would first meet a neighbour, at each level. */
typedef struct Sighting {
    float score;
    uint32_t ranks[LEVELS];
    float priorities[LEVELS];
} Sighting;

typedef struct Replay {
    uint32_t counts[SUBSAMPLES];
    float best_priorities[LEVELS];
    Sighting sightings[SIGHTINGS]; /* NEIGHBOURS for each subsample, nearest first */
} Replay;

static void read_nodes(const void *part, PartArray array, const Run *runs, int run_count,
                       RunVisitor visit, void *context) {
    for (int run = 0; run < run_count; run++)
        visit(context, run, runs[run].first, runs[run].count,
              draft_node(part, (Level)array, runs[run].first));
}

/* Bit i is set where ids[i], shifted right, equals `wanted`. */
static SIMD_CLONES(avx512, uint64_t, places_of, (const LeafId *ids, int shift, uint32_t wanted),
                   (ids, shift, wanted)) {
    uint64_t places = 0;

    for (uint64_t i = 0; i < SIGHTINGS; i++)
        places |= (uint64_t)(ids[i] >> shift == wanted) << i;
    return places;
}

/* The search for the neighbours' nodes. A neighbour has a bit in `unseen` for each of its leaves.
 */
typedef struct Hunt {
    LeafId leaves[2][SIGHTINGS];
    Sighting copies[2][SIGHTINGS];
    uint64_t listed;
} Hunt;

/* Ranks the groups of all the neighbours' leaves, and opens those and the best others. */
static float rank_groups(TreeQuery *query, Hunt *hunt, NodeOrder *leaves) {
    NodeOrder groups = EMPTY_NODE_ORDER;
    uint64_t unseen[2] = {hunt->listed, hunt->listed};

    measure_groups(query, &(Ranking){false, FLT_MAX, &groups.unsorted});
    while (next_priority(&groups) < INFINITY &&
           ((unseen[0] | unseen[1]) != 0 || groups.taken < GROUPS_OPENED)) {
        float priority = next_priority(&groups);
        uint32_t group = take_next_node(&groups);
        bool opens = groups.taken <= GROUPS_OPENED;

        for (int copy = 0; copy < 2; copy++)
            for (uint64_t found = places_of(hunt->leaves[copy], 16, group) & unseen[copy];
                 found != 0; found &= found - 1) {
                Sighting *sighting = &hunt->copies[copy][__builtin_ctzll(found)];

                sighting->ranks[GROUPS] = groups.taken - 1;
                sighting->priorities[GROUPS] = priority;
                unseen[copy] &= ~(found & -found);
                opens = true;
            }
        if (opens)
            open_groups(query, &group, 1, &(Ranking){false, FLT_MAX, &leaves->unsorted});
    }
    node_order_destroy(&groups);
    return groups.best_priority;
}

/* A neighbour is sighted in the better of its leaves. */
static float rank_leaves(NodeOrder *leaves, const Hunt *hunt, Sighting *sightings) {
    for (uint64_t unseen = hunt->listed; unseen != 0;) {
        float priority = next_priority(leaves);
        bool is_last = leaves->taken == DEEPEST_RANK;
        LeafId leaf = take_next_node(leaves);

        for (int copy = 0; copy < 2; copy++)
            for (uint64_t found = is_last ? unseen
                                          : places_of(hunt->leaves[copy], 0, leaf) & unseen;
                 found != 0; found &= found - 1) {
                int place = __builtin_ctzll(found);

                sightings[place] = hunt->copies[copy][place];
                sightings[place].ranks[LEAVES] = leaves->taken - 1;
                sightings[place].priorities[LEAVES] = priority;
                unseen &= ~(found & -found);
            }
    }
    return leaves->best_priority;
}

static void find_neighbours(const Draft *draft, const GroundTruth *truth, uint32_t number,
                            Replay *replay) {
    TreeQuery query = tree_query_of(draft->model, (PartReader){draft, read_nodes},
                                    ground_truth_query(truth, number));
    NodeOrder leaves = EMPTY_NODE_ORDER;
    Hunt hunt = {0};

    for (Subsample subsample = DENSE; subsample < SUBSAMPLES; subsample++) {
        const Neighbour *list;

        replay->counts[subsample] = ground_truth_neighbours(truth, number, subsample, &list);
        for (uint32_t i = 0; i < replay->counts[subsample]; i++) {
            uint32_t place = subsample * NEIGHBOURS + i;

            hunt.listed |= 1ULL << place;
            for (int copy = 0; copy < 2; copy++) {
                hunt.leaves[copy][place] = list[i].leaves[copy];
                hunt.copies[copy][place].score = list[i].score;
            }
        }
    }
    replay->best_priorities[GROUPS] = rank_groups(&query, &hunt, &leaves);
    replay->best_priorities[LEAVES] = rank_leaves(&leaves, &hunt, replay->sightings);
    node_order_destroy(&leaves);
    tree_query_destroy(&query);
}

/* What a search knows before it opens the node of this rank. */
static Evidence evidence_before(const Sighting *sightings, uint32_t count, Level level,
                                uint32_t rank) {
    Evidence evidence = {0};

    for (uint32_t i = 0; i < count && evidence.rows < USUAL_LIMIT; i++) {
        evidence.horizon = sightings[i].score;
        if (sightings[i].ranks[level] < rank) {
            evidence.rows++;
            evidence.depths += depth_of(sightings[i].ranks[level]);
        }
    }
    return evidence;
}

/* To get to a node, the search must also get past each one before it. */
static uint32_t add_margins(const Model *model, const Replay *replay, Level level,
                            Subsample subsample, float *margins) {
    const Sighting *sightings = replay->sightings + (size_t)subsample * NEIGHBOURS;
    uint32_t count = replay->counts[subsample], wanted = LESSER(count, USUAL_LIMIT);

    for (uint32_t i = 0; i < wanted; i++)
        margins[i] = NO_MARGIN;
    for (const Sighting *passed = sightings; passed < sightings + count; passed++) {
        uint32_t rank = passed->ranks[level];
        Evidence evidence;
        float needed;

        if (rank < FIRST_NODES)
            continue;
        evidence = evidence_before(sightings, count, level, rank);
        evidence.best_priority = replay->best_priorities[level];
        needed = margin_needed(model, level, evidence, passed->priorities[level], rank);
        for (uint32_t i = 0; i < wanted; i++)
            if (sightings[i].ranks[level] >= rank)
                margins[i] = fmaxf(margins[i], needed);
    }
    return wanted;
}

/*
 * quantiles[i] is the value that a share of 2^-(i + 1) of these exceed. To be safe, that count is
 * first lowered by its standard error.
 */
static void take_quantiles(float *values, uint32_t count, float *quantiles) {
    floats_sort(values, count);
    for (int level = 0; level < QUANTILES; level++) {
        double above = (double)count / (2 << level);

        quantiles[level] = values[count - 1 - (uint32_t)fmax(above - sqrt(above), 0)];
    }
}

static float median_distance(const Model *model, float *scores, uint32_t count) {
    float norm = model->typical_norm, score;

    floats_sort(scores, count);
    score = scores[count / 2];
    if (model->metric == METRIC_INNER_PRODUCT)
        return score / 2 - norm * norm;
    return model->metric == METRIC_L2 ? sqrtf(score) : score / 2;
}

/* Sets the ranks, distances and depths. False if a subsample has too few neighbours. */
static bool summarize(const Draft *draft, const GroundTruth *truth, const Replay *replays,
                      uint32_t queries, float *scratch) {
    Model *model = draft->model;
    Calibration *calibration = &model->calibration;

    if (queries * USUAL_LIMIT < LEAST_PAIRS)
        return false;
    for (Subsample subsample = DENSE; subsample < SUBSAMPLES; subsample++) {
        for (uint32_t i = 0; i < queries; i++) {
            if (replays[i].counts[subsample] < (subsample == DENSE ? USUAL_LIMIT : 1))
                return false;
            scratch[i] = replays[i]
                             .sightings[subsample * NEIGHBOURS +
                                        LESSER(replays[i].counts[subsample], USUAL_LIMIT) - 1]
                             .score;
        }
        calibration->ranks[subsample] = (float)(USUAL_LIMIT * subsample_spacing(model, subsample));
        calibration->distances[subsample] = median_distance(model, scratch, queries);
    }
    for (uint32_t i = 0; i < queries; i++) {
        scratch[i] = floats_squared_distance(ground_truth_query(truth, i),
                                             ground_truth_query(truth, (i + queries / 2) % queries),
                                             draft->length);
        for (Level level = GROUPS; level < LEVELS; level++)
            calibration->depths[level] +=
                evidence_before(replays[i].sightings, USUAL_LIMIT, level, UINT32_MAX).depths /
                (float)(USUAL_LIMIT * queries);
    }
    calibration->ranks[SUBSAMPLES] = (float)draft->header->plan.rows / 2;
    calibration->distances[SUBSAMPLES] = median_distance(model, scratch, queries);
    return true;
}

void calibrate(const Draft *draft, GroundTruth *truth) {
    Calibration *calibration = &draft->model->calibration;
    uint32_t queries = ground_truth_finish(truth);
    Replay *replays = host_alloc(queries * sizeof(Replay));
    float *margins = floats_alloc((size_t)queries * USUAL_LIMIT);

    for (uint32_t number = 0; number < queries; number++) {
        host_check_interrupts();
        find_neighbours(draft, truth, number, &replays[number]);
    }
    calibration->is_valid = summarize(draft, truth, replays, queries, margins);
    for (Level level = GROUPS; level < LEVELS && calibration->is_valid; level++)
        for (Subsample subsample = DENSE; subsample < SUBSAMPLES; subsample++) {
            uint32_t count = 0;

            for (uint32_t number = 0; number < queries; number++)
                count +=
                    add_margins(draft->model, &replays[number], level, subsample, margins + count);
            take_quantiles(margins, count, calibration->margins[level][subsample]);
        }
    host_free(margins);
    host_free(replays);
}

double rows_within(const Calibration *calibration, double distance) {
    const float *distances = calibration->distances, *rows = calibration->ranks;
    int near = distance > distances[1];
    double span = fmax(distances[near + 1] - distances[near], 1e-30);
    double steps = fmin((distance - distances[near]) / span, 20);

    return rows[near] * pow(fmax(rows[near + 1] / rows[near], 2), steps);
}
