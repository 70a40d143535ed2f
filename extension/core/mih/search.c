/*
 * search.c: multi-index hashing (Norouzi, Punjani and Fleet), one batch of hits at a time.
 *
 * No code that a part has yet to offer is nearer than its bound. A hit is returned once no bound is
 * below its distance. Until then the part with the lowest bound probes or scans.
 */
#include "core/mih/search.h"

#include "core/common/host.h"
#include "core/mih/schedule.h"
#include "core/common/simd.h"

/* A round ends only by an exact search, so an approximate query's first round keeps many hits. */
#define APPROXIMATE_HITS 1280

/* Steps with few keys are taken together, so that their buckets can be prefetched. */
#define KEYS_WORTH_A_BATCH 64

/* Three standard deviations below the mean distance of random abbreviated codes, which is 64. */
#define ABBREV_CUTOFF 47

/*
 * The shares of a flat scan's cost that go on probes first, in the hope of a near hit: one before
 * giving up on the next row, the other before giving up on a whole LIMIT.
 */
#define PROBE_BUDGET_FOR_NEXT_ROW (1.0F / 48)
#define PROBE_BUDGET_FOR_LIMIT (1.0F / 8)

typedef struct MihPartState {
    const MihPart *part;
    uint32_t bound;  /* NO_DISTANCE once it has offered every code */
    uint32_t cutoff; /* its probes ignore farther codes, which only a flat scan finds */
    bool scanned;    /* in this or an earlier round */
    float spent_ns;
    uint64_t query_entry[ABBREV_WORDS];
    Schedule schedule;
} MihPartState;

/* A candidate whose whole code must be fetched, for its distance or for is_duplicate. */
typedef struct Unchecked {
    uint32_t position;
    uint32_t step;
} Unchecked;

struct MihSearch {
    uint32_t bits;
    uint32_t words;
    Work *work;
    int part_count;
    uint32_t most_rows; /* of any part */
    MihPartState *parts;
    MihPartState *current;

    MihQuery query;
    bool stopped;
    uint64_t candidates;
    uint64_t handed_out;
    HitQueue queue;
    HitList ready;

    Unchecked *unchecked;
    size_t unchecked_count;
    size_t unchecked_capacity;
    uint64_t *fetched;
    uint32_t fetched_capacity;
};

MihSearch *mih_search_create(uint32_t bits, const MihPart *parts, int part_count, Work *work) {
    MihSearch *search = host_alloc(sizeof(MihSearch));

    search->bits = bits;
    search->words = code_words(bits);
    search->work = work;
    search->part_count = part_count;
    search->parts = host_alloc(part_count * sizeof(MihPartState));
    for (int i = 0; i < part_count; i++) {
        search->parts[i].part = &parts[i];
        search->most_rows = GREATER(search->most_rows, parts[i].rows);
    }
    hit_queue_create(&search->queue, bits);
    hit_list_create(&search->ready);

    search->unchecked_capacity = MAX_FETCHED_CODES;
    search->unchecked = host_alloc(search->unchecked_capacity * sizeof(Unchecked));
    search->fetched_capacity = LESSER(MAX_FETCHED_CODES, 1024 / search->words);
    search->fetched = host_alloc(sizeof(uint64_t) * search->fetched_capacity * search->words);
    return search;
}

static void start_round(MihSearch *search, uint32_t floor, uint64_t wanted) {
    const MihQuery *query = &search->query;

    hit_queue_start(&search->queue, floor, query->radius, wanted);
    for (int i = 0; i < search->part_count; i++) {
        MihPartState *state = &search->parts[i];
        const MihLayout *layout = state->part->layout;

        state->bound = 0;
        state->spent_ns = 0;
        state->schedule.steps = 0;
        if (layout == NULL || state->scanned)
            continue;
        state->cutoff = query->ordered && is_abbreviated(layout) ? ABBREV_CUTOFF : search->bits;
        mih_bucket_entry(layout, query->code, state->query_entry);
        schedule_start(&state->schedule, layout, state->part->rows, query->code);
    }
}

void mih_search_start(MihSearch *search, const MihQuery *query) {
    uint64_t usual = query->candidate_factor ? APPROXIMATE_HITS : FIRST_ROUND_ROWS;

    search->query = *query;
    search->query.sparsity = GREATER(query->sparsity, 1);
    usual *= search->query.sparsity;
    search->stopped = false;
    search->candidates = search->handed_out = 0;
    search->unchecked_count = 0;
    for (int i = 0; i < search->part_count; i++)
        search->parts[i].scanned = false;
    start_round(search, 0, query->ordered ? usual + 2 * (uint64_t)query->expected_hits : 0);
}

ALWAYS_INLINE uint32_t substring_distance(const Substring *substring, const uint64_t *query,
                                          const uint64_t *code, uint32_t words) {
    uint32_t count = words <= ABBREV_WORDS ? words : substring->word_count;
    uint32_t distance = 0;

#pragma GCC unroll 2
    for (uint32_t i = 0; i < count; i++) {
        uint32_t word = words <= ABBREV_WORDS ? i : substring->words[i];

        distance += __builtin_popcountll((code[word] ^ query[word]) & substring->masks[i]);
    }
    return distance;
}

ALWAYS_INLINE bool in_probed_bucket(const Schedule *schedule, const uint64_t *query,
                                    const uint64_t *code, uint32_t words, uint32_t step) {
    bool found = false;

    for (uint32_t table = 0; table < schedule->layout->table_count; table++) {
        const TableProgress *progress = &schedule->tables[table];

        found |= substring_distance(&schedule->layout->tables[table], query, code, words) +
                     (progress->last_step >= step) <
                 progress->key_radius;
    }
    return found;
}

/*
 * Whether a step before `step` found this code, which needs no set of the codes seen: it did if the
 * code's key in some table is nearer than that table's key radius. A table takes at most one step
 * in a batch, so last_step tells whether its radius was one less at the time.
 */
static SIMD_CLONES(avx2, bool, is_duplicate,
                   (const MihSearch *search, const uint64_t *code, uint32_t step),
                   (search, code, step)) {
    const Schedule *schedule = &search->current->schedule;

    switch (search->words) {
    case 1:
        return in_probed_bucket(schedule, search->query.code, code, 1, step);
    case 2:
        return in_probed_bucket(schedule, search->query.code, code, 2, step);
    default:
        return in_probed_bucket(schedule, search->query.code, code, ABBREV_WORDS + 1, step);
    }
}

/* Queues a hit unless an earlier step has. `code` may be NULL if `step` is 0. */
static void enqueue_if_new(MihSearch *search, const uint64_t *code, uint32_t step, MihHit hit) {
    const MihPartState *state = search->current;

    if (!hit_queue_accepts(&search->queue, hit.distance))
        return;
    if (step > 0 && hit.distance <= state->cutoff && is_duplicate(search, code, step))
        return;
    hit.part = (uint8_t)(state - search->parts);
    hit_queue_add(&search->queue, hit);
}

/* The rows are those in `rows`, or if that is NULL, consecutive from `first_row`. */
static void offer_codes(MihSearch *search, const uint32_t *rows, uint32_t first_row, uint32_t count,
                        const uint64_t *codes) {
    NearCode near[MAX_FILTERED_CODES];

    search->work->scanned += count;
    for (uint32_t done = 0; done < count; done += MAX_FILTERED_CODES) {
        const uint64_t *batch = codes + (size_t)done * search->words;
        uint32_t found =
            hamming_filter(batch, LESSER(count - done, MAX_FILTERED_CODES), search->words,
                           search->query.code, search->queue.ceiling, near);

        for (uint32_t i = 0; i < found; i++) {
            uint32_t place = done + near[i].index;

            enqueue_if_new(
                search, codes + (size_t)place * search->words, search->current->schedule.steps,
                (MihHit){rows ? rows[place] : first_row + place, near[i].distance, 0, true});
        }
    }
}

void mih_offer_rows(MihSearch *search, uint32_t first_row, uint32_t count, const uint64_t *codes) {
    offer_codes(search, NULL, first_row, count, codes);
}

void mih_offer_listed(MihSearch *search, const uint32_t *rows, uint32_t count,
                      const uint64_t *codes) {
    offer_codes(search, rows, 0, count, codes);
}

static uint32_t probe_limit(const MihSearch *search) {
    return LESSER(search->queue.ceiling, search->current->cutoff);
}

static void await_whole_code(MihSearch *search, uint32_t position, uint32_t step) {
    search->unchecked = reserve_hits(search->unchecked, &search->unchecked_capacity,
                                     search->unchecked_count + 1, sizeof(Unchecked));
    search->unchecked[search->unchecked_count++] = (Unchecked){position, step};
}

uint32_t mih_limit(const MihSearch *search) {
    return search->queue.ceiling;
}

void mih_offer_distances(MihSearch *search, uint32_t first_row, const NearCode *near,
                         uint32_t count) {
    const MihPartState *state = search->current;

    for (uint32_t i = 0; i < count; i++) {
        MihHit hit = {first_row + near[i].index, near[i].distance, 0, true};

        /* Probes have found all codes below the bound, some up to the cutoff and none beyond. */
        if (state->schedule.steps == 0 || hit.distance > state->cutoff)
            enqueue_if_new(search, NULL, 0, hit);
        else if (hit.distance >= state->bound && hit_queue_accepts(&search->queue, hit.distance))
            await_whole_code(search, hit.position, state->schedule.steps);
    }
}

void mih_offer_bucket(MihSearch *search, const Probe *probe, uint32_t first_position,
                      uint32_t count, const uint64_t *entries) {
    MihPartState *state = search->current;
    uint32_t words = LESSER(search->words, ABBREV_WORDS);
    NearCode near[MAX_FILTERED_CODES];

    search->work->candidates += count;
    search->candidates += count;
    state->schedule.tables[probe->table].spent_ns +=
        BUCKET_NS + ENTRY_WORD_NS * (float)(words * count);

    for (uint32_t done = 0; done < count; done += MAX_FILTERED_CODES) {
        const uint64_t *batch = entries + (size_t)done * words;
        uint32_t found = hamming_filter(batch, LESSER(count - done, MAX_FILTERED_CODES), words,
                                        state->query_entry, probe_limit(search), near);

        if (words < search->words)
            state->schedule.tables[probe->table].spent_ns += FETCH_NS * (float)found;
        for (uint32_t i = 0; i < found; i++) {
            uint32_t position = first_position + done + near[i].index;

            if (words < search->words)
                await_whole_code(search, position, probe->step);
            else
                enqueue_if_new(search, batch + (size_t)near[i].index * words, probe->step,
                               (MihHit){position, near[i].distance, 0, false});
        }
    }
}

void mih_count_rejected(MihSearch *search, const Probe *probe, uint32_t count) {
    search->work->candidates += count;
    search->candidates += count;
    search->current->schedule.tables[probe->table].spent_ns +=
        ENTRY_WORD_NS * (float)(search->words * count);
}

static void check_whole_codes(MihSearch *search, bool are_rows) {
    const MihPart *part = search->current->part;
    uint32_t positions[MAX_FETCHED_CODES];
    NearCode near[MAX_FETCHED_CODES];

    for (size_t done = 0; done < search->unchecked_count; done += search->fetched_capacity) {
        const Unchecked *batch = search->unchecked + done;
        uint32_t count = (uint32_t)LESSER(search->unchecked_count - done, search->fetched_capacity);
        uint32_t found;

        for (uint32_t i = 0; i < count; i++)
            positions[i] = batch[i].position;
        part->fetch(part->context, positions, are_rows, (int)count, search->fetched);
        found = hamming_filter(search->fetched, count, search->words, search->query.code,
                               probe_limit(search), near);
        for (uint32_t i = 0; i < found; i++)
            enqueue_if_new(search, search->fetched + (size_t)near[i].index * search->words,
                           batch[near[i].index].step,
                           (MihHit){batch[near[i].index].position, near[i].distance, 0, are_rows});
    }
    search->work->rechecked += (int64_t)search->unchecked_count;
    search->unchecked_count = 0;
}

static void run_probes(MihSearch *search, const Probe *probes, int count) {
    const MihPart *part = search->current->part;

    search->work->probes += count;
    part->probe(part->context, search, probes, count);
    check_whole_codes(search, false);
    host_check_interrupts();
}

/* The next larger number with as many ones (Gosper's hack), so that successive keys share pages. */
static uint32_t next_flips(uint32_t flips) {
    uint32_t carried = flips + (flips & -flips);

    return carried | ((flips ^ carried) >> 2 >> __builtin_ctz(flips | 1U << 31));
}

/* Takes a step, or a batch of small ones in different tables, until at most `steps` are done. */
static void take_steps(MihSearch *search, uint32_t steps) {
    MihPartState *state = search->current;
    Schedule *schedule = &state->schedule;
    Probe probes[MAX_PROBES];
    uint32_t keys_of[MAX_TABLES];
    uint32_t batch_keys = GREATER(state->part->batch_keys, KEYS_WORTH_A_BATCH);
    uint32_t tables = 0, keys = 0;
    int count = 0;

    while (schedule->steps < steps && keys < batch_keys && !schedule->exhausted) {
        uint32_t table = schedule_cheapest_table(schedule);
        const TableProgress *progress = &schedule->tables[table];
        uint32_t flips = (1U << progress->key_radius) - 1;
        uint32_t step;

        if (tables & 1U << table)
            break;
        tables |= 1U << table;
        keys += keys_of[table] = progress->step_keys;
        step = schedule_take_step(schedule, table);
        for (uint32_t i = 0; i < keys_of[table]; i++, flips = next_flips(flips)) {
            probes[count++] = (Probe){progress->key ^ flips, (uint16_t)table, (uint16_t)step};
            if (count == MAX_PROBES) {
                run_probes(search, probes, count);
                count = 0;
            }
        }
    }
    if (count > 0)
        run_probes(search, probes, count);
    if (state->part->finish_probes != NULL) {
        state->part->finish_probes(state->part->context, search);
        check_whole_codes(search, false);
    }

    for (; tables != 0; tables &= tables - 1) {
        uint32_t table = (uint32_t)__builtin_ctz(tables);

        state->spent_ns += schedule->tables[table].spent_ns;
        schedule_learn(schedule, table, keys_of[table]);
    }
    state->bound = LESSER(schedule->exhausted ? NO_DISTANCE : schedule->steps, state->cutoff + 1);
}

static bool costs_more_than_scan(const MihPartState *state, uint32_t bound) {
    return bound > state->cutoff + 1 ||
           schedule_ns_until(&state->schedule, bound, state->part->scan_ns) > state->part->scan_ns;
}

/* `goal` is the bound that would let the next hit out. */
static bool should_scan(const MihSearch *search, const MihPartState *state, uint32_t goal) {
    const HitQueue *queue = &search->queue;
    uint64_t for_limit = (uint64_t)USUAL_LIMIT * search->query.sparsity;
    float spent;

    if (state->part->layout == NULL || state->scanned || state->bound > state->cutoff)
        return true;

    /* Bounds the loss where buckets are far fuller than the estimates say. */
    if (state->spent_ns > 2 * state->part->scan_ns)
        return true;

    /* An approximate search returns hits as it counts candidates, so it need not reach the goal. */
    if (search->query.candidate_factor && queue->floor == 0 && queue->taken < APPROXIMATE_HITS)
        return false;

    spent = state->spent_ns + schedule_next_step_ns(&state->schedule);
    if (spent > PROBE_BUDGET_FOR_LIMIT * state->part->scan_ns && search->query.ordered)
        goal =
            GREATER(goal, hit_queue_distance_of(queue, GREATER(for_limit, queue->taken * 3 / 2)));
    return spent > PROBE_BUDGET_FOR_NEXT_ROW * state->part->scan_ns &&
           costs_more_than_scan(state, goal);
}

/* Once the largest part is scanned, the caller drops few hits, so fewer need be kept. */
static void end_sparsity(MihSearch *search) {
    HitQueue *queue = &search->queue;

    queue->wanted =
        queue->taken + GREATER(queue->wanted / search->query.sparsity, FIRST_ROUND_ROWS);
    search->query.sparsity = 1;
}

static void run_flat_scan(MihSearch *search) {
    MihPartState *state = search->current;

    /* Letting the scan find waiting hits again is cheaper than testing its hits for duplicates. */
    if (search->query.ordered && state->schedule.steps > 0) {
        state->cutoff = LESSER(state->cutoff, search->queue.farthest_taken);
        hit_queue_forget(&search->queue, (uint32_t)(state - search->parts), state->cutoff);
    }
    if (search->query.ordered && search->query.sparsity > 1 &&
        state->part->rows >= search->most_rows)
        end_sparsity(search);
    state->part->scan(state->part->context, search);
    check_whole_codes(search, true);
    state->scanned = true;
    state->bound = NO_DISTANCE;
}

/* The bound to work towards: the one that releases the next hit, or all the expected hits. */
static uint32_t next_goal(const MihSearch *search, const MihPartState *state) {
    const HitQueue *queue = &search->queue;
    uint32_t goal = queue->nearest;

    if (search->query.ordered && search->query.expected_hits > 0) {
        uint64_t rank = GREATER(search->query.expected_hits, queue->taken * 3 / 2 + 1);

        goal = GREATER(hit_queue_distance_of(queue, rank), state->bound) + 1;
    }
    return LESSER(goal, queue->ceiling + 1);
}

static void advance_part(MihSearch *search, MihPartState *state) {
    uint32_t goal = next_goal(search, state);

    search->current = state;
    if (should_scan(search, state, goal))
        run_flat_scan(search);
    else
        take_steps(search, goal);
}

static MihPartState *lowest_bound(const MihSearch *search) {
    MihPartState *lowest = search->parts;

    for (int i = 1; i < search->part_count; i++)
        if (search->parts[i].bound < lowest->bound)
            lowest = &search->parts[i];
    return lowest;
}

static void take_ready_hits(MihSearch *search, uint32_t bound) {
    const MihQuery *query = &search->query;
    uint64_t earned = query->candidate_factor ? search->candidates / query->candidate_factor : 0;

    /* More codes may turn up at the bound itself, and expected_hits asks for ties together. */
    bool awaits_ties = query->ordered && query->expected_hits > 0;

    search->ready.count = 0;
    if (!awaits_ties || bound > 0)
        hit_queue_take(&search->queue, query->ordered ? bound - awaits_ties : NO_DISTANCE,
                       UINT64_MAX, &search->ready);

    /* The approximate stop. It waits until every part has been read from, so that no bound is 0. */
    if (search->ready.count == 0 && earned > search->handed_out && bound > 0)
        hit_queue_take(&search->queue, NO_DISTANCE, earned - search->handed_out, &search->ready);
    search->handed_out += search->ready.count;
}

void mih_search_stop(MihSearch *search) {
    search->stopped = true;
}

size_t mih_search_next(MihSearch *search, const MihHit **hits) {
    const HitQueue *queue = &search->queue;

    while (!search->stopped) {
        MihPartState *lowest = lowest_bound(search);

        take_ready_hits(search, lowest->bound);
        *hits = search->ready.hits;
        if (search->ready.count > 0)
            return search->ready.count;

        if (lowest->bound <= queue->ceiling)
            advance_part(search, lowest);
        else if (queue->ceiling < search->query.radius)
            start_round(search, queue->ceiling + 1, hit_queue_next_wanted(queue));
        else
            break;
    }
    return 0;
}
