/*
 * plane_scan.c: adding up a block's planes, a group at a time.
 *
 * A partial sum bounds a row's distance from below. Once it has ruled out nearly the whole block,
 * the codes of the rows that are left are cheaper to read than the other planes.
 */
#include "mih/plane_scan.h"

#include "core/common/host.h"

StaticAssertDecl(PLANES_AT_ONCE == MAX_LOCKSTEP_RUNS, "planes are read in lockstep");

#define PLANES_BETWEEN_CHECKS 16
#define MOST_SURVIVORS 512

/* Rough costs in nanoseconds: of a plane and of each of its lines, and of one row's code. */
#define PLANE_NS 25
#define PLANE_LINE_NS 3
#define CODE_NS 150

typedef struct PlaneGroup {
    int count;
    uint32 positions[PLANES_AT_ONCE];
} PlaneGroup;

/* Consecutive lines of one block. */
typedef struct PlaneBlock {
    const Segment *segment;
    PlaneSums *sums;
    const PlaneVisitor *visitor;
    ItemRun rows;
    uint32 first_plane; /* its position among the segment's planes */
    bool next_follows;
    uint32 planes_read;
    PlaneGroup group; /* being read */
    PlaneGroup next;
    uint32 limits[MOST_LINES]; /* by line, as they were before the block */
} PlaneBlock;

static uint32 lines_to_scan(const PlaneBlock *block) {
    return DIVIDE_UP(block->rows.count, PLANE_LINE_ROWS);
}

static ItemRun line_rows(const PlaneBlock *block, uint32 line) {
    return (ItemRun){block->rows.first + line * PLANE_LINE_ROWS,
                     Min(block->rows.count - line * PLANE_LINE_ROWS, PLANE_LINE_ROWS)};
}

/*
 * The next planes to read, after `first` of them: the block's weight planes, then the chosen ones,
 * then the next block's weight planes.
 */
static PlaneGroup group_from(const PlaneBlock *block, uint32 first) {
    uint32 bits = block->segment->info.width, weights = weight_planes(bits);
    const uint32 *chosen = block->sums->chosen;
    uint32 end = weights + block->sums->chosen_count;
    uint32 base = block->first_plane;
    PlaneGroup group = {0};

    if (first == end && block->next_follows) {
        base += planes_in_block(bits);
        first = 0;
    }
    group.count = (int)Min((first < weights ? weights : end) - first, PLANES_AT_ONCE);
    for (uint32 i = 0; i < (uint32)group.count; i++)
        group.positions[i] =
            base + (first < weights ? bit_planes(bits) + first + i : chosen[first - weights + i]);
    return group;
}

static void use_group(void *context, uint32 offset, uint32 length, const void *const *items) {
    const PlaneBlock *block = context;
    const StoredCodes *stored = stored_codes(block->segment);
    size_t skipped = block->rows.first % block_rows(stored) / 8;
    const char *planes[PLANES_AT_ONCE], *upcoming[PLANES_AT_ONCE] = {0};
    int count = block->group.count;

    for (int i = 0; i < count; i++)
        planes[i] = (const char *)items[i] + skipped;
    for (int i = 0; i < block->next.count; i++) {
        upcoming[i] =
            segment_likely_item(block->segment, &stored->planes, block->next.positions[i]);
        upcoming[i] = upcoming[i] ? upcoming[i] + skipped : NULL;
    }
    if (block->planes_read < weight_planes(block->segment->info.width))
        plane_sums_load(block->sums, block->planes_read, planes, count, upcoming);
    else
        plane_sums_add(block->sums, planes, count, upcoming);
}

static const uint64 *line_mask(const PlaneBlock *block, ItemRun line) {
    return block->visitor->among != NULL ? block->visitor->among + line.first / 64 : NULL;
}

/* Lists the rows that are not yet ruled out. Returns their number, or -1 if it is above `most`. */
static int list_survivors(const PlaneBlock *block, uint32 most, ItemRun *survivors) {
    uint32 count = 0;

    for (uint32 line = 0; line < lines_to_scan(block); line++) {
        ItemRun rows = line_rows(block, line);
        const uint64 *among = line_mask(block, rows);
        uint64 marks[PLANE_LINE_WORDS];

        plane_sums_mark(block->sums, line, block->limits[line], marks);
        for (uint32 word = 0; word < PLANE_LINE_WORDS && among != NULL; word++)
            marks[word] &= among[word];
        for (uint32 word = 0; word < PLANE_LINE_WORDS; word++)
            for (; marks[word] != 0; marks[word] &= marks[word] - 1) {
                uint32 row = word * 64 + __builtin_ctzll(marks[word]);

                if (row >= rows.count)
                    break;
                if (count == most)
                    return -1;
                survivors[count++] = (ItemRun){rows.first + row, 1};
            }
    }
    return (int)count;
}

static void offer_code(void *context, int run, uint32 row, uint32 count, const void *code) {
    const PlaneBlock *block = context;
    uint32 limit = block->limits[(row - block->rows.first) / PLANE_LINE_ROWS];
    NearCode near[MAX_FILTERED_CODES];

    if (hamming_filter(code, 1, code_words(block->segment->info.width), block->sums->query, limit,
                       near) > 0)
        block->visitor->take(block->visitor->context, row, near, 1);
}

/* A plane adds 1 to a typical row's bound, so few rows are ruled out before `limit` planes. */
static bool may_finish_early(const PlaneBlock *block, uint32 added) {
    return added % PLANES_BETWEEN_CHECKS == 0 && added > block->limits[0] * 5 / 4;
}

/* Compares the survivors' codes, or returns false if the planes left are cheaper. */
static bool finish_by_codes(PlaneBlock *block, uint32 planes_left) {
    uint32 affordable = planes_left * (PLANE_NS + PLANE_LINE_NS * lines_to_scan(block)) / CODE_NS;
    ItemRun survivors[MOST_SURVIVORS];
    int count = list_survivors(block, Min(affordable, MOST_SURVIVORS), survivors);

    if (count < 0)
        return false;
    segment_visit(block->segment, &stored_codes(block->segment)->codes, survivors, count,
                  offer_code, block);
    block->segment->work->rechecked += count;
    return true;
}

static void offer_lines(const PlaneBlock *block) {
    const PlaneVisitor *visitor = block->visitor;
    NearCode near[PLANE_LINE_ROWS];

    for (uint32 line = 0; line < lines_to_scan(block); line++) {
        ItemRun rows = line_rows(block, line);
        uint32 found = plane_sums_filter(block->sums, line, visitor->limit(visitor->context, rows),
                                         line_mask(block, rows), near);

        while (found > 0 && near[found - 1].index >= rows.count)
            found--;
        if (found > 0)
            visitor->take(visitor->context, rows.first, near, found);
    }
}

static void scan_block(PlaneBlock *block) {
    const StoredCodes *stored = stored_codes(block->segment);
    uint32 weights = weight_planes(block->segment->info.width);
    uint32 end = weights + block->sums->chosen_count;

    block->next = group_from(block, 0);
    for (uint32 line = 0; line < lines_to_scan(block); line++)
        block->limits[line] =
            block->visitor->limit(block->visitor->context, line_rows(block, line));
    plane_sums_start(block->sums, lines_to_scan(block));
    while (block->planes_read < end) {
        if (block->planes_read > weights && may_finish_early(block, block->planes_read - weights) &&
            finish_by_codes(block, end - block->planes_read))
            return;

        /* The scan is bound by memory, so the next group is prefetched while this one is added. */
        block->group = block->next;
        block->next = group_from(block, block->planes_read + block->group.count);
        segment_prefetch_headers(block->segment, &stored->planes, block->next.positions,
                                 block->next.count);
        segment_visit_lockstep(block->segment, &stored->planes, block->group.positions,
                               block->group.count, 1, use_group, block);
        block->planes_read += block->group.count;
    }
    offer_lines(block);
}

void scan_planes(const Segment *segment, ItemRun rows, PlaneSums *sums,
                 const PlaneVisitor *visitor) {
    uint32 per_block = block_rows(stored_codes(segment)), end = rows.first + rows.count;

    for (uint32 first = rows.first, stop; first < end; first = stop) {
        stop = Min(first - first % per_block + per_block, end);
        scan_block(
            &(PlaneBlock){.segment = segment,
                          .sums = sums,
                          .visitor = visitor,
                          .rows = {first, stop - first},
                          .first_plane = first / per_block * planes_in_block(segment->info.width),
                          .next_follows = stop < end});
    }
    segment->work->scanned += rows.count;
}
