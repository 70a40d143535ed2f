/*
 * search.c: feeding the core Hamming search from an index's parts.
 */
#include "mih/mih.h"

#include "mih/filtered_scan.h"
#include "mih/plane_scan.h"
#include "mih/stream.h"

/* The ceiling falls between batches, and the first has none. */
#define NEAR_BATCH 256

typedef struct HammingSearcher {
    HitStream stream;
    MihSearch *search;
    MihPart *parts;
} HammingSearcher;

typedef struct PartReader {
    HammingSearcher *searcher;
    const Part *part;
    FlatScan scan;
} PartReader;

static void offer_rows(void *search, int run, uint32 first, uint32 count, const void *codes) {
    mih_offer_rows(search, first, count, codes);
}

static void offer_listed(void *search, const uint32 *rows, uint32 count, const uint64 *codes) {
    mih_offer_listed(search, rows, count, codes);
}

/* Few codes are near enough to matter, so only their rows are tested. */
static void offer_near_copies(const HammingSearcher *searcher, const uint32 *rows, uint32 count,
                              const uint64 *codes, RowFilter *rest) {
    const HitStream *stream = &searcher->stream;
    size_t words = code_words(stream->scope->width);
    NearCode near[MAX_FILTERED_CODES];
    uint32 near_rows[NEAR_BATCH];
    bool passes[NEAR_BATCH];
    uint32 found =
        hamming_filter(codes, count, words, stream->code, mih_limit(searcher->search), near);
    uint32 offered = 0;

    for (uint32 i = 0; i < found; i++)
        near_rows[i] = rows[near[i].index];
    if (found > 0)
        row_filter_test(rest, near_rows, (int)found, passes);
    for (uint32 i = 0; i < found; offered += passes[i++])
        if (passes[i])
            mih_offer_listed(searcher->search, &near_rows[i], 1, codes + near[i].index * words);
    stream->scope->work->scanned += count - offered;
}

static void offer_copies(void *context, const uint32 *rows, uint32 count, const uint64 *codes,
                         RowFilter *rest) {
    const HammingSearcher *searcher = context;
    size_t words = code_words(searcher->stream.scope->width);

    if (rest == NULL)
        mih_offer_listed(searcher->search, rows, count, codes);
    else
        for (uint32 done = 0; done < count; done += NEAR_BATCH)
            offer_near_copies(searcher, rows + done, Min(count - done, NEAR_BATCH),
                              codes + done * words, rest);
}

static uint32 hamming_line_limit(void *search, ItemRun line) {
    return mih_limit(search);
}

static void hamming_offer_line(void *search, uint32 first_row, const NearCode *near, uint32 count) {
    mih_offer_distances(search, first_row, near, count);
}

static void scan_part(void *context, MihSearch *search) {
    const PartReader *reader = context;
    ItemRun rows = {0, reader->part->rows};

    if (reader->scan.kind == SCAN_COPIES)
        row_filter_visit_entries(reader->scan.filter, code_entry_bytes(reader->part->width),
                                 offer_copies, reader->searcher);
    else if (reader->scan.kind == SCAN_LISTED)
        visit_listed_codes(reader->part, reader->scan.filter, rows, offer_listed, search);
    else if (has_planes(reader->part))
        scan_planes(reader->part->segment, rows, stream_plane_sums(&reader->searcher->stream),
                    &(PlaneVisitor){hamming_line_limit, hamming_offer_line, search,
                                    mask_of(&reader->scan)});
    else
        visit_codes(reader->part, rows, offer_rows, search);
}

typedef struct BucketVisit {
    MihSearch *search;
    const Probe *probes;
} BucketVisit;

static void offer_bucket(void *context, int run, uint32 first, uint32 count, const void *entries) {
    const BucketVisit *visit = context;

    mih_offer_bucket(visit->search, &visit->probes[run], first, count, entries);
}

static void probe_segment(void *context, MihSearch *search, const Probe *probes, int count) {
    const Segment *segment = ((PartReader *)context)->part->segment;
    const MihRoot *root = mih_root(segment);
    ItemRun buckets[MAX_PROBES];

    segment->work->empty_probes += mih_find_buckets(segment, probes, count, buckets);
    segment_visit(segment, &root->bucket_entries, buckets, count, offer_bucket,
                  &(BucketVisit){search, probes});
}

static void fetch_codes(void *context, const uint32 *positions, bool are_rows, int count,
                        uint64 *codes) {
    const Segment *segment = ((PartReader *)context)->part->segment;
    uint32 rows[MAX_FETCHED_CODES];

    if (!are_rows)
        segment_gather(segment, &mih_root(segment)->bucket_rows, positions, count, rows);
    segment_gather(segment, &stored_codes(segment)->codes, are_rows ? positions : rows, count,
                   codes);
}

static size_t hamming_next_hits(HitStream *stream, const MihHit **hits) {
    return mih_search_next(((HammingSearcher *)stream)->search, hits);
}

void *mih_open_searcher(const SearchScope *scope) {
    HammingSearcher *searcher = palloc0(sizeof(HammingSearcher));
    MihPart *parts = palloc(scope->part_count * sizeof(MihPart));
    PartReader *readers = palloc(scope->part_count * sizeof(PartReader));

    for (int i = 0; i < scope->part_count; i++) {
        const Part *part = &scope->parts[i];

        readers[i] = (PartReader){searcher, part};
        parts[i] = (MihPart){.layout = hashed_layout(part),
                             .rows = part->rows,
                             .context = &readers[i],
                             .scan = scan_part,
                             .probe = probe_segment,
                             .fetch = fetch_codes};
    }
    searcher->parts = parts;
    searcher->stream = (HitStream){scope, CurrentMemoryContext, hamming_next_hits};
    searcher->search = mih_search_create(scope->width, parts, scope->part_count, scope->work);
    return searcher;
}

/* Returns the query's sparsity. */
static uint32 choose_scans(const HammingSearcher *searcher, const SearchQuery *query) {
    const SearchScope *scope = searcher->stream.scope;
    uint64 rows = 0, passing = 0;

    for (int i = 0; i < scope->part_count; i++) {
        PartReader *reader = searcher->parts[i].context;

        reader->scan = choose_flat_scan(scope, query, i);
        searcher->parts[i].scan_ns = reader->scan.ns;
        if (query->ordered && query->filters != NULL) {
            rows += reader->part->rows;
            passing += row_filter_most_rows(query->filters[i]);
        }
    }
    return (uint32)Min(rows / Max(passing, 1), PG_UINT32_MAX);
}

void mih_start_search(void *context, const SearchQuery *query) {
    HammingSearcher *searcher = context;
    HitStream *stream = &searcher->stream;

    if (stream_start(stream, query, stream->scope->width))
        mih_search_start(searcher->search,
                         &(MihQuery){stream->code, (uint32)stream->radius, query->ordered,
                                     query->relaxed ? candidate_factor : 0,
                                     .sparsity = choose_scans(searcher, query)});
}
