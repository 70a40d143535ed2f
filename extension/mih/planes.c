/*
 * planes.c: a segment's bit planes, which make its flat scans read half as much.
 */
#include "mih/mih.h"

#include "core/host.h"

/* Fewer rows fill too little of a page to repay its pin. */
#define FEWEST_ROWS 16384

/* A block is transposed in memory. */
#define MAX_BLOCK_BYTES ((size_t)4 * 1024 * 1024)

#define ROWS_AT_ONCE 64

StaticAssertDecl(PLANES_AT_ONCE <= MAX_ITEMS_TOGETHER, "planes are read together");

static size_t block_bytes(const MihRoot *root) {
    return (size_t)planes_in_block(root->layout.bits) * root->planes.item_bytes;
}

void mih_write_planes(const SegmentBuild *build, MihRoot *root) {
    uint32 rows = spool_count(build->entries);
    uint32 planes = planes_in_block(build->width);
    size_t code_bytes = code_words(build->width) * sizeof(uint64);
    uint32 lines = DIVIDE_UP(rows, LINE_ROWS);
    uint32 blocks = DIVIDE_UP(lines, Min(MAX_BLOCK_BYTES / planes / LINE_BYTES, MAX_PLANE_LINES));
    uint32 plane_bytes = DIVIDE_UP(lines, blocks) * LINE_BYTES;
    ArrayWriter *writer;
    EntryBatch batch;
    char *block, *codes;

    if (rows < FEWEST_ROWS)
        return;
    writer = array_begin(build->writer, plane_bytes,
                         (uint64)DIVIDE_UP(rows, plane_bytes * 8) * planes, &root->planes);
    block = palloc0(block_bytes(root));
    codes = palloc(ROWS_AT_ONCE * code_bytes);

    for (uint32 number = 0; spool_read(build->entries, number, &batch); number++)
        for (uint32 i = 0; i < batch.count; i++) {
            uint32 row = batch.first + i;
            uint32 slot = row % ROWS_AT_ONCE;

            memcpy(codes + slot * code_bytes, batch.entries + i * code_bytes, code_bytes);
            if (slot + 1 < ROWS_AT_ONCE && row + 1 < rows)
                continue;
            planes_store((uint64 *)codes, (row - slot) % block_rows(root), slot + 1, build->width,
                         plane_bytes, block);
            if ((row + 1) % block_rows(root) == 0 || row + 1 == rows) {
                array_add(writer, block, planes);
                memset(block, 0, block_bytes(root));
            }
        }
    array_end(writer);
    pfree(codes);
    pfree(block);
}

void mih_verify_planes(const Segment *segment) {
    const MihRoot *root = mih_root(segment);
    uint32 planes = planes_in_block(root->layout.bits);
    char *stored, *expected;
    uint64 *codes;

    if (root->planes.count == 0)
        return;
    stored = palloc(block_bytes(root));
    expected = palloc(block_bytes(root));
    codes = palloc((size_t)block_rows(root) * root->codes.item_bytes);
    for (uint32 first = 0; first < segment->info.rows; first += block_rows(root)) {
        uint32 count = Min(segment->info.rows - first, block_rows(root));

        memset(expected, 0, block_bytes(root));
        segment_copy(segment, &root->codes, first, count, codes);
        planes_store(codes, 0, count, root->layout.bits, root->planes.item_bytes, expected);
        segment_copy(segment, &root->planes, (uint64)first / block_rows(root) * planes, planes,
                     stored);
        if (memcmp(stored, expected, block_bytes(root)) != 0)
            report_damage(segment->index, "A segment's bit planes disagree with its codes.");
    }
    pfree(codes);
    pfree(expected);
    pfree(stored);
}

typedef struct PlaneBlock {
    PlaneSums *sums;
    uint32 lines;
    uint32 first_weight; /* its position among the planes */
} PlaneBlock;

static void load_weights(void *context, int run, uint32 first, uint32 count, const void *planes) {
    const PlaneBlock *block = context;

    for (uint32 i = 0; i < count; i++)
        plane_sums_load(block->sums, block->lines, first + i - block->first_weight,
                        (const char *)planes + (size_t)i * block->lines * LINE_BYTES);
}

static void add_planes(void *sums, const void *const *planes, int count) {
    plane_sums_add(sums, planes, count);
}

static void offer_block(const PlaneSums *sums, uint32 first_row, uint32 rows, MihSearch *search) {
    NearCode near[LINE_ROWS];

    for (uint32 done = 0; done < rows; done += LINE_ROWS) {
        uint32 found = plane_sums_filter(sums, done / LINE_ROWS, mih_limit(search), near);

        while (found > 0 && done + near[found - 1].index >= rows)
            found--;
        if (found > 0)
            mih_offer_distances(search, first_row + done, near, found);
    }
}

void mih_scan_planes(const Segment *segment, PlaneSums *sums, const uint64 *query,
                     MihSearch *search) {
    const MihRoot *root = mih_root(segment);
    uint32 bits = root->layout.bits;
    const uint32 *chosen;
    uint32 chosen_count = plane_sums_choose(sums, query, &chosen);
    uint32 first_plane = 0;

    for (uint32 first = 0; first < segment->info.rows; first += block_rows(root)) {
        PlaneBlock block = {sums, root->planes.item_bytes / LINE_BYTES,
                            first_plane + bit_planes(bits)};

        segment_visit(segment, &root->planes, &(ItemRun){block.first_weight, weight_planes(bits)},
                      1, load_weights, &block);
        for (uint32 done = 0; done < chosen_count; done += PLANES_AT_ONCE) {
            uint32 positions[PLANES_AT_ONCE];
            int count = (int)Min(chosen_count - done, PLANES_AT_ONCE);

            for (int i = 0; i < count; i++)
                positions[i] = first_plane + chosen[done + i];
            segment_visit_together(segment, &root->planes, positions, count, add_planes, sums);
        }
        offer_block(sums, first, Min(segment->info.rows - first, block_rows(root)), search);
        first_plane += planes_in_block(bits);
    }
    segment->work->scanned += segment->info.rows;
}
