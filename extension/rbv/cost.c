/*
 * cost.c: the time of a search, and the share of rows that contain a point.
 *
 * PostgreSQL's usual guess for containment is a thousandth of the rows. In a large table that
 * promises a match soon enough for a sequential scan to win under LIMIT 1, so we ask the index.
 */
#include "rbv/callbacks.h"

#include "access/genam.h"
#include "optimizer/paths.h"
#include "utils/memutils.h"
#include "utils/selfuncs.h"

#include "rbv/layout.h"
#include "rbv/sort.h"

#define SEGMENT_NS 1500.0
#define VECTOR_ROW_NS 0.06
#define CELL_ROW_NS 0.3
#define CHECK_NS 10.0
#define MATCH_NS 50.0
#define NEAREST_ROW_NS 3.0
#define ORDERED_ROW_NS 400.0

/* With no rbv index to ask, a point is taken to match a few rows, and at most the usual share. */
#define USUAL_MATCHES 3.0
#define MOST_USUAL_SHARE 0.001

static double matching_rows(const Part *part) {
    return part->segment == NULL ? 0 : layout_of(part->segment)->match_share * part->rows;
}

double rbv_work_ns(const Work *work, uint32 width) {
    return (double)work->scanned * CELL_ROW_NS +
           (double)work->candidates * (MATCH_NS + 0.5 * width) +
           (double)work->rechecked * 2 * ORDERED_ROW_NS + (double)work->returned * ORDERED_ROW_NS;
}

SearchEstimate rbv_estimate(const OperatorClass *operator_class, const Part *part,
                            const PlannedSearch *search) {
    double matches = Min(matching_rows(part) * search->arguments, part->rows);
    double passing = part->rows * search->passing;
    double first_ns = passing * CHECK_NS, all_ns = first_ns;

    if (search->strategy == InvalidStrategy) {
        first_ns = part->rows * NEAREST_ROW_NS + Min(part->rows, FIRST_TIER_ROWS) * MATCH_NS;
        first_ns = Min(first_ns, passing * MATCH_NS);
        return (SearchEstimate){part->rows, first_ns, first_ns + passing * ORDERED_ROW_NS};
    }
    if (part->segment != NULL && search->strategy == STRATEGY_BALL) {
        first_ns = all_ns = SEGMENT_NS + part->rows * NEAREST_ROW_NS;
    } else if (part->segment != NULL) {
        const RbvLayout *layout = layout_of(part->segment);
        double row_ns = layout->bins.lanes > 0 ? VECTOR_ROW_NS : CELL_ROW_NS;

        all_ns = SEGMENT_NS + Min(part->rows * row_ns, passing * MATCH_NS);
        first_ns = Min(SEGMENT_NS + layout->first_tier_zones * ZONE_ROWS * row_ns, all_ns);
    }
    all_ns = all_ns * search->arguments +
             matches * search->passing * (search->ordered ? ORDERED_ROW_NS : MATCH_NS);
    return (SearchEstimate){matches, search->ordered ? all_ns : first_ns * search->arguments,
                            all_ns};
}

/* Adds one row to each side: a query is usually a distorted copy of some row. */
static Selectivity share_in_index(Relation index) {
    MemoryContext scratch =
        AllocSetContextCreate(CurrentMemoryContext, "pgsieve estimate", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(scratch);
    const View *view = view_open(index, &operator_class_of(index)->method->format);
    double matches = 1, rows = 1;

    for (int i = 0; i < view->part_count; i++) {
        rows += view->parts[i].rows;
        if (view->parts[i].width != NULL_WIDTH)
            matches += matching_rows(&view->parts[i]);
    }
    MemoryContextSwitchTo(outer);
    MemoryContextDelete(scratch);
    return matches / rows;
}

static bool ask_index(RelOptInfo *table, Node *operand, Selectivity *share) {
    ListCell *cell;

    foreach (cell, table->indexlist) {
        IndexOptInfo *info = lfirst(cell);
        Relation index;
        bool is_rbv;

        if (info->hypothetical || info->indpred != NIL || !match_index_to_operand(operand, 0, info))
            continue;
        index = index_open(info->indexoid, NoLock);
        is_rbv = index->rd_rel->relkind == RELKIND_INDEX && is_pgsieve_index(index) &&
                 operator_class_of(index)->method->estimate == rbv_estimate;
        if (is_rbv)
            *share = share_in_index(index);
        index_close(index, NoLock);
        if (is_rbv)
            return true;
    }
    return false;
}

static Selectivity containment_share(PlannerInfo *root, List *operands, int table_number) {
    Selectivity share = MOST_USUAL_SHARE;
    ListCell *cell;

    foreach (cell, operands) {
        VariableStatData variable;

        examine_variable(root, lfirst(cell), table_number, &variable);
        ReleaseVariableStats(variable);
        if (variable.rel == NULL)
            continue;
        if (ask_index(variable.rel, lfirst(cell), &share))
            break;
        share = Min(share, USUAL_MATCHES / Max(variable.rel->tuples, 1));
    }
    return share;
}

PG_FUNCTION_INFO_V1(hypersphere_contains_selectivity);
Datum hypersphere_contains_selectivity(PG_FUNCTION_ARGS) {
    PG_RETURN_FLOAT8(containment_share((PlannerInfo *)PG_GETARG_POINTER(0),
                                       (List *)PG_GETARG_POINTER(2), PG_GETARG_INT32(3)));
}

PG_FUNCTION_INFO_V1(hypersphere_contains_join_selectivity);
Datum hypersphere_contains_join_selectivity(PG_FUNCTION_ARGS) {
    PG_RETURN_FLOAT8(
        containment_share((PlannerInfo *)PG_GETARG_POINTER(0), (List *)PG_GETARG_POINTER(2), 0));
}
