/*
 * jaccard_search.c: feeding the core Jaccard search from an index's parts.
 */
#include "mih/jaccard.h"

#include "core/common/host.h"
#include "mih/filtered_scan.h"
#include "mih/plane_scan.h"
#include "mih/stream.h"

/* In a segment that has no planes. */
#define BLOCK_ROWS_WITHOUT_PLANES 256

typedef struct JaccardSearcher {
    HitStream stream;
    JaccardSearch *search;
    FlatScan *scans; /* by part */
    const Segment *reading;
} JaccardSearcher;

static uint32 jaccard_line_limit(void *context, ItemRun line) {
    const JaccardSearcher *searcher = context;

    return jaccard_hamming_limit(searcher->search,
                                 weight_of_row(searcher->reading, line.first + line.count - 1));
}

static void jaccard_offer_line(void *context, uint32 first_row, const NearCode *near,
                               uint32 count) {
    const JaccardSearcher *searcher = context;
    const JaccardRoot *root = searcher->reading->cache->root;
    uint32 weight = weight_of_row(searcher->reading, first_row);

    for (uint32 i = 0; i < count; i++) {
        uint32 row = first_row + near[i].index;

        while (weight < searcher->reading->info.width && root->rows_up_to[weight] <= row)
            weight++;
        jaccard_offer(searcher->search, row, weight, near[i].distance);
    }
}

static void offer_codes(void *context, int run, uint32 first, uint32 count, const void *codes) {
    const JaccardSearcher *searcher = context;

    searcher->stream.scope->work->scanned += count;
    jaccard_offer_codes(searcher->search, NULL, first, count, codes);
}

static void offer_listed_codes(void *context, const uint32 *rows, uint32 count,
                               const uint64 *codes) {
    const JaccardSearcher *searcher = context;

    searcher->stream.scope->work->scanned += count;
    jaccard_offer_codes(searcher->search, rows, 0, count, codes);
}

/* A block's weights may span more than the search still needs. */
static ItemRun lines_of_interest(const JaccardSearcher *searcher, ItemRun rows) {
    const JaccardRoot *root = searcher->reading->cache->root;
    uint32 lightest, heaviest, first, end;

    jaccard_weight_range(searcher->search, &lightest, &heaviest);
    first =
        Max(rows.first,
            lightest > 0 ? root->rows_up_to[lightest - 1] / PLANE_LINE_ROWS * PLANE_LINE_ROWS : 0);
    end = Min(rows.first + rows.count,
              root->rows_up_to[Min(heaviest, searcher->reading->info.width)]);
    return (ItemRun){first, Max(end, first) - first};
}

static void read_jaccard_block(void *context, const JaccardBlock *block) {
    JaccardSearcher *searcher = context;
    const Part *part = &searcher->stream.scope->parts[block->part];
    const FlatScan *scan = &searcher->scans[block->part];
    ItemRun rows = {block->first_row, block->rows};

    searcher->reading = part->segment;
    if (scan->kind == SCAN_LISTED)
        visit_listed_codes(part, scan->filter, rows, offer_listed_codes, searcher);
    else if (has_planes(part))
        scan_planes(
            part->segment, lines_of_interest(searcher, rows), stream_plane_sums(&searcher->stream),
            &(PlaneVisitor){jaccard_line_limit, jaccard_offer_line, searcher, mask_of(scan)});
    else
        visit_codes(part, rows, offer_codes, searcher);
}

static uint32 jaccard_block_rows(const Part *part) {
    if (part->segment == NULL)
        return part->rows;
    return has_planes(part) ? block_rows(stored_codes(part->segment)) : BLOCK_ROWS_WITHOUT_PLANES;
}

static size_t jaccard_next_hits(HitStream *stream, const MihHit **hits) {
    return jaccard_search_next(((JaccardSearcher *)stream)->search, hits);
}

void *jaccard_open_searcher(const SearchScope *scope) {
    JaccardSearcher *searcher = palloc0(sizeof(JaccardSearcher));
    size_t count = 0;
    JaccardBlock *blocks, *block;

    for (int i = 0; i < scope->part_count; i++)
        count += DIVIDE_UP(scope->parts[i].rows, jaccard_block_rows(&scope->parts[i]));
    block = blocks = host_alloc(count * sizeof(JaccardBlock));
    for (int i = 0; i < scope->part_count; i++) {
        const Part *part = &scope->parts[i];

        for (uint32 first = 0; first < part->rows; first += jaccard_block_rows(part), block++) {
            *block = (JaccardBlock){first, Min(part->rows - first, jaccard_block_rows(part)), 0,
                                    part->width, i};
            if (part->segment != NULL) {
                block->lightest = weight_of_row(part->segment, first);
                block->heaviest = weight_of_row(part->segment, first + block->rows - 1);
            }
        }
    }
    searcher->scans = palloc(scope->part_count * sizeof(FlatScan));
    searcher->stream = (HitStream){scope, CurrentMemoryContext, jaccard_next_hits};
    searcher->search =
        jaccard_search_create(scope->width, blocks, count, read_jaccard_block, searcher);
    return searcher;
}

void jaccard_start_search(void *context, const SearchQuery *query) {
    JaccardSearcher *searcher = context;
    HitStream *stream = &searcher->stream;

    for (int i = 0; i < stream->scope->part_count; i++)
        searcher->scans[i] = choose_flat_scan(stream->scope, query, i);
    if (stream_start(stream, query, 1))
        jaccard_search_start(searcher->search, stream->code, stream->radius, query->ordered);
}
