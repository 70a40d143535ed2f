/*
 * kept.c: copying a tree's codes into a new segment, under new row numbers.
 *
 * A kept row is neither read from the table nor assigned nor coded again. Its leaf's bounds stay as
 * they were, which still holds them. So does the calibration, which is why most rows must be the
 * ones that it measured, and the others like them.
 */
#include "scann/kept.h"

#include "port/pg_bitutils.h"
#include "utils/memutils.h"

/* A smaller segment is soon built anew. */
#define LEAST_KEPT_ROWS 16384

/* Of the rows that a tree was trained on, this share may have been added since, or have gone. */
#define MOST_CHANGED_SHARE 0.5

/* New rows fit if their residuals are at most this much larger, and few are outliers. */
#define SAMPLED_ROWS 512
#define MOST_RESIDUAL_GROWTH 1.1
#define MOST_OUTLIER_SHARE 0.01

#define ROWS_AT_ONCE 256

struct KeptRows {
    const Segment *segment;
    uint32 length;
    uint32 leaf_count;
    uint64 *dead;        /* a bit for each old row */
    uint32 *dead_before; /* each of those words */

    /* By leaf, and then for the undefined rows. */
    Run *rows;
    Run *slots;
    uint32 *shifts; /* from a row's rank among those kept to its new number */
};

DraftPlan plan_kept_tree(const Segment *base, uint32 added) {
    const Model *model = contents_of(base).model;

    return (DraftPlan){
        model->fine.length,       model->metric, scann_loss(), added, model->counts[GROUPS] - 1,
        model->counts[LEAVES] - 1};
}

static void load_nodes(const Segment *base, Draft *draft) {
    const Model *model = contents_of(base).model;

    memcpy(draft->model, model, model_size(draft->length));
    for (Level level = GROUPS; level < LEVELS; level++)
        segment_copy(base, tree_array(base, (PartArray)level), 0, model->counts[level],
                     draft->nodes[level]);
    draft_resume(draft);
}

/* Whether the rows lie as near to their leaves as the tree's own did, and crowd into none. */
static bool sample_fits(const Draft *draft, const CodedRow *coded, uint32 count, uint32 added) {
    const Model *model = draft->model;
    uint32 *hits = host_alloc(model->counts[LEAVES] * sizeof(uint32)), routed = 0;
    double residuals = 0, pairs = 0;

    for (uint32 i = 0; i < count; i++) {
        const CodedRow *row = coded_row_at(model, coded, i);

        if (row->slots > 0) {
            routed++;
            residuals += (double)row->distance * row->distance;
            pairs += 2 * hits[leaf_number(draft, row->leaves[0])]++;
        }
    }
    return routed >= count * (1 - MOST_OUTLIER_SHARE) &&
           residuals <= routed * MOST_RESIDUAL_GROWTH * model->history.squared_residual &&
           pairs / count / count * added <=
               2.0 * model->history.trained_rows / model->counts[LEAVES];
}

static bool entries_fit(const Segment *base, const DraftPlan *plan, Spool *entries) {
    MemoryContext scratch =
        AllocSetContextCreate(CurrentMemoryContext, "scann fitting", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(scratch);
    uint32 count = Min(plan->rows, SAMPLED_ROWS);
    Draft draft = draft_create(host_alloc_aligned(draft_size(plan)), plan);
    Assigner assigner = assigner_create(plan->loss, draft.model->origin, plan->length);
    Entry *sample = host_alloc(count * entry_size(plan->length));
    CodedRow *coded;
    Encoder *encoder;
    bool fits;

    load_nodes(base, &draft);
    spool_sample(entries, count, 1, sample);
    coded = host_alloc(count * coded_row_size(draft.model->fine, draft.model->leaves_per_row));
    encoder = encoder_create(&draft, &assigner, count);
    route_rows(encoder, sample, count, coded);
    encode_rows(encoder, sample, count, coded);
    fits = sample_fits(&draft, coded, count, plan->rows);
    MemoryContextSwitchTo(outer);
    MemoryContextDelete(scratch);
    return fits;
}

static bool is_dead(const KeptRows *kept, uint32 row) {
    if (row >= kept->segment->info.rows)
        report_damage(kept->segment->index, "A leaf refers to a row that does not exist.");
    return kept->dead[row / 64] >> row % 64 & 1;
}

static uint32 kept_before(const KeptRows *kept, uint32 row) {
    return row - kept->dead_before[row / 64] -
           (uint32)pg_popcount64(kept->dead[row / 64] & ((UINT64CONST(1) << row % 64) - 1));
}

static uint32 kept_among(const KeptRows *kept, Run rows) {
    return kept_before(kept, rows.first + rows.count) - kept_before(kept, rows.first);
}

/* Returns their number, which after a crash may be ahead of the metapage's. */
static uint32 load_tombstones(KeptRows *kept) {
    const Segment *base = kept->segment;
    SegmentArray tombstones = tombstone_array(base->info.rows);
    size_t words = base->info.rows / 64 + 1;
    uint32 dead = 0;

    kept->dead = host_alloc(words * sizeof(uint64));
    kept->dead_before = host_alloc(words * sizeof(uint32));
    segment_copy(base, &tombstones, 0, tombstones.count, kept->dead);
    for (size_t word = 0; word < words; dead += pg_popcount64(kept->dead[word++]))
        kept->dead_before[word] = dead;
    return dead;
}

bool scann_can_extend(const Segment *base, Spool *entries, size_t memory_bytes) {
    const Model *model = contents_of(base).model;
    uint32 added = spool_count(entries), live = base->info.rows - base->info.dead;
    double most_changed;
    DraftPlan plan;

    if (model == NULL || model->history.trained_rows < LEAST_KEPT_ROWS)
        return false;
    most_changed = MOST_CHANGED_SHARE * model->history.trained_rows;
    plan = plan_kept_tree(base, added);
    return (double)model->history.added_rows + added <= most_changed &&
           (double)model->history.trained_rows + model->history.added_rows - live <= most_changed &&
           draft_size(&plan) <= memory_bytes &&
           load_tombstones(&(KeptRows){base}) == base->info.dead &&
           (added == 0 || entries_fit(base, &plan, entries));
}

static uint32 new_number(const KeptRows *kept, uint32 row) {
    uint32 low = 0, high = kept->leaf_count;

    while (low < high) {
        uint32 middle = (low + high + 1) / 2;

        if (kept->rows[middle].first <= row)
            low = middle;
        else
            high = middle - 1;
    }
    return kept_before(kept, row) + kept->shifts[low];
}

/* Returns how many of the leaf's slots are kept, and places them if there is a `placement`. */
static uint32 pass_slots(const KeptRows *kept, uint32 leaf, Placement *placement,
                         const SortedCodes *sorted) {
    uint32 lines = block_lines(kept->length), count = 0;
    uint8 *block = palloc((size_t)lines * LINE_BYTES);
    const BlockTrailer *trailer = block_trailer(block, kept->length);
    SignCode *code = palloc0(sign_code_size(kept->length));

    host_check_interrupts();
    for (uint32 slot = 0; slot < kept->slots[leaf].count; slot++) {
        if (slot % BLOCK_ROWS == 0)
            segment_copy(kept->segment, tree_array(kept->segment, ARRAY_LINES),
                         (uint64)(kept->slots[leaf].first + slot / BLOCK_ROWS) * lines, lines,
                         block);
        if (is_dead(kept, trailer->rows[slot % BLOCK_ROWS]))
            continue;
        count++;
        if (placement == NULL)
            continue;
        unpack_slot(block, kept->length, slot % BLOCK_ROWS, code);
        code->leaf = leaf;
        code->row = new_number(kept, code->row);
        permutation_put(sorted->signs,
                        &(uint32){placement->next[leaf].slots[slot >= kept->rows[leaf].count]++},
                        code, 1);
    }
    pfree(block);
    pfree(code);
    return count;
}

/* The runs must cover the rows in turn, or the new numbers would leave their arrays. */
static Run next_run(const KeptRows *kept, Run rows, uint32 *covered, bool is_last) {
    uint32 left = kept->segment->info.rows - *covered;

    if (rows.first != *covered || (is_last ? rows.count != left : rows.count > left))
        report_damage(kept->segment->index, "The leaves do not hold each row once.");
    *covered += rows.count;
    return rows;
}

KeptRows *load_kept_tree(const Segment *base, Draft *draft) {
    uint32 leaves = contents_of(base).model->counts[LEAVES], covered = 0;
    KeptRows *kept = palloc(sizeof(KeptRows));

    *kept = (KeptRows){base,
                       draft->length,
                       leaves,
                       .rows = host_alloc((leaves + 1) * sizeof(Run)),
                       host_alloc(leaves * sizeof(Run)),
                       host_alloc((leaves + 1) * sizeof(uint32))};
    load_tombstones(kept);
    load_nodes(base, draft);
    for (uint32 number = 0; number < leaves; number++) {
        TreeNode *leaf = draft_node(draft, LEAVES, number);

        kept->rows[number] = next_run(kept, leaf->rows, &covered, false);
        kept->slots[number] = leaf->children;
        leaf->rows.count = kept_among(kept, leaf->rows);
        leaf->children.count = pass_slots(kept, number, NULL, NULL);
    }
    kept->rows[leaves] = next_run(kept, draft->model->undefined, &covered, true);
    draft->model->undefined.count = kept_among(kept, draft->model->undefined);
    draft->model->history.added_rows += draft->header->plan.rows;
    return kept;
}

static void place_rows(const KeptRows *kept, const SortedCodes *sorted) {
    const Segment *base = kept->segment;
    Contents contents = contents_of(base);
    SegmentArray own_tids = tid_array(base->info.rows);
    size_t bytes = contents.rows->item_bytes;
    char *codes = palloc(ROWS_AT_ONCE * bytes);

    for (uint32 first = 0; first < base->info.rows; first += ROWS_AT_ONCE) {
        uint32 count = Min(base->info.rows - first, ROWS_AT_ONCE), mapped_rows[ROWS_AT_ONCE];
        ItemPointerData tids[ROWS_AT_ONCE], mapped_tids[ROWS_AT_ONCE];

        host_check_interrupts();
        segment_copy(base, contents.rows, first, count, codes);
        segment_copy(base, &own_tids, first, count, tids);
        tid_map_read(base, contents.tid_map, first, count, mapped_tids, mapped_rows);
        for (uint32 i = 0; i < count; i++) {
            if (!is_dead(kept, first + i)) {
                uint32 row = new_number(kept, first + i);

                permutation_put(sorted->tids, &row, &tids[i], 1);
                permutation_put(sorted->fine, &row, codes + i * bytes, 1);
            }
            if (!is_dead(kept, mapped_rows[i]))
                tid_map_add(sorted->tid_map, &mapped_tids[i], new_number(kept, mapped_rows[i]));
        }
    }
    pfree(codes);
}

void place_kept_rows(KeptRows *kept, Placement *placement, const SortedCodes *sorted) {
    for (uint32 leaf = 0; leaf <= kept->leaf_count; leaf++) {
        kept->shifts[leaf] = placement->next[leaf].row - kept_before(kept, kept->rows[leaf].first);
        placement->next[leaf].row += kept_among(kept, kept->rows[leaf]);
    }
    for (uint32 leaf = 0; leaf < kept->leaf_count; leaf++)
        pass_slots(kept, leaf, placement, sorted);
    place_rows(kept, sorted);
}
