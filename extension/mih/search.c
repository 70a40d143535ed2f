/*
 * search.c: feeding the core search from an index's parts, and turning its hits into TIDs.
 */
#include "mih/mih.h"

#include "mih/code.h"
#include "mih/settings.h"

/* Most streams are asked for only a few rows, so the batches of TIDs start small. */
#define FIRST_BATCH 16

typedef struct Searcher {
    const SearchScope *scope;
    MemoryContext memory;
    MihSearch *search;
    PlaneSums *plane_sums; /* made on first use */
    const uint64 *code;
    bool recheck;
    int batch_size;
    const MihHit *hits; /* found, and not yet turned into TIDs */
    size_t hit_count;
} Searcher;

typedef struct Source {
    Searcher *searcher;
    const Part *part;
} Source;

static void offer_rows(void *search, int run, uint32 first, uint32 count, const void *codes) {
    mih_offer_rows(search, first, count, codes);
}

static PlaneSums *plane_sums(Searcher *searcher) {
    MemoryContext outer = MemoryContextSwitchTo(searcher->memory);

    if (searcher->plane_sums == NULL)
        searcher->plane_sums = plane_sums_create(searcher->scope->width, MAX_PLANE_LINES);
    MemoryContextSwitchTo(outer);
    return searcher->plane_sums;
}

static void scan_part(void *context, MihSearch *search) {
    Searcher *searcher = ((Source *)context)->searcher;
    const Part *part = ((Source *)context)->part;

    if (has_planes(part))
        mih_scan_planes(part->segment, plane_sums(searcher), searcher->code, search);
    else if (part->segment == NULL)
        mih_offer_rows(search, 0, part->rows, (const uint64 *)part->tail->entries);
    else
        segment_visit(part->segment, &mih_root(part->segment)->codes, &(ItemRun){0, part->rows}, 1,
                      offer_rows, search);
}

typedef struct Probing {
    MihSearch *search;
    const Probe *probes;
} Probing;

static void offer_bucket(void *context, int run, uint32 first, uint32 count, const void *entries) {
    const Probing *probing = context;

    mih_offer_bucket(probing->search, &probing->probes[run], first, count, entries);
}

static void probe_segment(void *context, MihSearch *search, const Probe *probes, int count) {
    const Segment *segment = ((Source *)context)->part->segment;
    const MihRoot *root = mih_root(segment);
    ItemRun buckets[MAX_PROBES];

    segment->work->empty_probes += mih_find_buckets(segment, probes, count, buckets);
    segment_visit(segment, &root->bucket_entries, buckets, count, offer_bucket,
                  &(Probing){search, probes});
}

static void fetch_codes(void *context, const uint32 *positions, bool are_rows, int count,
                        uint64 *codes) {
    const Segment *segment = ((Source *)context)->part->segment;
    uint32 rows[MAX_FETCHED_CODES];

    if (!are_rows)
        segment_gather(segment, &mih_root(segment)->bucket_rows, positions, count, rows);
    segment_gather(segment, &mih_root(segment)->codes, are_rows ? positions : rows, count, codes);
}

void *mih_open_searcher(const SearchScope *scope) {
    Searcher *searcher = palloc0(sizeof(Searcher));
    MihSource *sources = palloc(scope->part_count * sizeof(MihSource));
    Source *contexts = palloc(scope->part_count * sizeof(Source));

    for (int i = 0; i < scope->part_count; i++) {
        const Part *part = &scope->parts[i];

        contexts[i] = (Source){searcher, part};
        sources[i] = (MihSource){.layout = part->segment ? &mih_root(part->segment)->layout : NULL,
                                 .rows = part->rows,
                                 .context = &contexts[i],
                                 .scans_planes = has_planes(part),
                                 .scan = scan_part,
                                 .probe = probe_segment,
                                 .fetch = fetch_codes};
    }
    searcher->memory = CurrentMemoryContext;
    searcher->scope = scope;
    searcher->search = mih_search_create(scope->width, sources, scope->part_count, scope->work);
    return searcher;
}

const Argument *mih_query_center(const SearchQuery *query) {
    const Condition *smallest = query->conditions;

    if (query->ordered)
        return &query->order_by;
    for (int i = 1; i < query->condition_count; i++)
        if (query->conditions[i].radius < smallest->radius)
            smallest = &query->conditions[i];
    return &smallest->argument;
}

static bool is_same_code(const Code *code, const Argument *argument) {
    Code other = read_code(argument->value, argument->type);

    return other.bits == code->bits &&
           memcmp(code_bytes(&other), code_bytes(code), (code->bits + 7) / 8) == 0;
}

void mih_start_search(void *context, const SearchQuery *query) {
    Searcher *searcher = context;
    const Argument *center = mih_query_center(query);
    Code code = read_code(center->value, center->type);
    double radius = (double)code.bits;

    /* Balls around any other center are left to the executor. */
    searcher->recheck = false;
    for (int i = 0; i < query->condition_count; i++) {
        const Condition *ball = &query->conditions[i];

        if (&ball->argument == center || is_same_code(&code, &ball->argument))
            radius = Min(radius, ball->radius);
        else
            searcher->recheck = true;
    }

    searcher->code = code_as_words(&code);
    searcher->hit_count = 0;
    searcher->batch_size = radius < 0 ? 0 : query->ordered ? FIRST_BATCH : MAX_MATCHES;
    if (radius >= 0)
        mih_search_start(searcher->search,
                         &(MihQuery){searcher->code, (uint32)radius, query->ordered,
                                     query->relaxed ? candidate_factor : 0});
}

/* Handles together all the hits that are like the first one without a TID. */
static void find_tids(const Part *parts, const MihHit *hits, int count, ItemPointerData *tids) {
    bool done[MAX_MATCHES] = {0};

    for (int first = 0; first < count; first++) {
        const Part *part = &parts[hits[first].source];
        uint32 positions[MAX_MATCHES], rows[MAX_MATCHES];
        ItemPointerData found[MAX_MATCHES];
        int places[MAX_MATCHES];
        int alike = 0;

        if (done[first])
            continue;
        for (int i = first; i < count; i++)
            if (hits[i].source == hits[first].source && hits[i].is_row == hits[first].is_row) {
                done[i] = true;
                places[alike] = i;
                positions[alike++] = hits[i].position;
            }
        if (!hits[first].is_row)
            segment_gather(part->segment, &mih_root(part->segment)->bucket_rows, positions, alike,
                           rows);
        part_tids(part, hits[first].is_row ? positions : rows, alike, found);
        for (int i = 0; i < alike; i++)
            tids[places[i]] = found[i];
    }
}

bool mih_next_matches(void *context, Matches *matches) {
    Searcher *searcher = context;

    if (searcher->hit_count == 0 && searcher->batch_size > 0)
        searcher->hit_count = mih_search_next(searcher->search, &searcher->hits);
    if (searcher->hit_count == 0)
        return false;

    matches->count = (int)Min(searcher->hit_count, (size_t)searcher->batch_size);
    matches->recheck = searcher->recheck;
    find_tids(searcher->scope->parts, searcher->hits, matches->count, matches->tids);
    searcher->hits += matches->count;
    searcher->hit_count -= matches->count;
    if (searcher->hit_count > 0)
        searcher->batch_size = Min(2 * searcher->batch_size, MAX_MATCHES);
    return true;
}
