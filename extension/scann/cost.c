/*
 * cost.c: what the planner is told about a scann search. The constants are measured times.
 */
#include "scann/choose.h"

#include "core/scann/calibration.h"

#define SETUP_NS 3000.0

/* The share of the rows that we expect within a radius that we know nothing about. */
#define UNKNOWN_SHARE 0.002

/* An exact search reads this share of the fine codes before its first row, in many dimensions. */
#define EXACT_RESCORED_SHARE 0.3

/* Each further row of an ordered scan takes as long as rescoring this many. */
#define ORDERED_ROW_RESCORES 8

/* Fetching and sorting fewer rows is faster than ranking them, unless their vectors are toasted. */
#define FEWEST_LISTED_ROWS 90

/* An approximate search of the tree takes about so many times as long under a selective filter. */
#define FILTERED_FACTOR 3

/* An approximate search opens about so many times the nodes in which its rows usually lie. */
#define OPENED_FACTOR 10

static double entry_ns(uint32 dimensions) {
    return 15 + 0.06 * dimensions;
}

static double node_ns(uint32 dimensions) {
    return 4 + 0.015 * dimensions;
}

static double sign_code_ns(uint32 dimensions) {
    return 2 + 0.008 * dimensions;
}

static double fine_code_ns(uint32 dimensions) {
    return 8 + 0.025 * dimensions;
}

static double rescoring_ns(uint32 dimensions) {
    return 100 + 0.1 * dimensions;
}

double scann_listed_ns(uint32 dimensions, double rows) {
    if (rows < FEWEST_LISTED_ROWS && dimensions < TOASTED_DIMENSIONS)
        return INFINITY;
    return rows * (70 + 0.06 * dimensions);
}

double scann_work_ns(const Work *work, uint32 dimensions) {
    return (double)work->candidates * sign_code_ns(dimensions) +
           (double)work->scanned * entry_ns(dimensions) +
           (double)work->rechecked * 2 * rescoring_ns(dimensions) +
           (double)work->returned * ORDERED_ROW_RESCORES * rescoring_ns(dimensions);
}

static double matching_rows(const Part *part, const Calibration *calibration,
                            const PlannedSearch *search) {
    if (search->strategy != STRATEGY_BALL)
        return part->rows;
    if (!search->radius_known || calibration == NULL || !calibration->is_valid)
        return UNKNOWN_SHARE * part->rows;
    return Min(rows_within(calibration, search->radius), part->rows);
}

static double opened_share(const Model *model, Level level) {
    return Min(OPENED_FACTOR * exp(model->calibration.depths[level]) / model->counts[level], 1);
}

static SearchEstimate estimate_unfiltered(const Part *part, const PlannedSearch *search) {
    const Model *model = part->segment ? contents_of(part->segment).model : NULL;
    double rows = matching_rows(part, model ? &model->calibration : NULL, search);
    double rows_ns =
        rows * (search->ordered ? ORDERED_ROW_RESCORES : 1) * rescoring_ns(part->width);
    double first_ns = part->rows * entry_ns(part->width);
    double signs_ns = part->rows * sign_code_ns(part->width), leaves_ns, exact_ns;

    if (model == NULL)
        return (SearchEstimate){rows, first_ns, first_ns + rows * rescoring_ns(0)};
    first_ns = SETUP_NS + 2 * model->counts[GROUPS] * node_ns(part->width);
    leaves_ns = model->counts[LEAVES] * node_ns(part->width);
    exact_ns = leaves_ns + signs_ns + EXACT_RESCORED_SHARE * part->rows * fine_code_ns(part->width);
    if (search->relaxed && model->calibration.is_valid)
        return (SearchEstimate){rows,
                                first_ns + opened_share(model, GROUPS) * leaves_ns +
                                    opened_share(model, LEAVES) * model->leaves_per_row * signs_ns,
                                first_ns + model->leaves_per_row * exact_ns + rows_ns};
    return (SearchEstimate){rows, first_ns + exact_ns, first_ns + exact_ns + rows_ns};
}

SearchEstimate scann_estimate(const OperatorClass *operator_class, const Part *part,
                              const PlannedSearch *search) {
    SearchEstimate estimate = estimate_unfiltered(part, search);
    double chosen = part->rows * search->passing;
    double listed_ns = SETUP_NS + chosen * rescoring_ns(part->width);
    double later_ns = (estimate.total_ns - estimate.startup_ns) * search->passing;

    if (search->passing == 1)
        return estimate;
    if (search->relaxed)
        estimate.startup_ns *= Min(1 / sqrt(search->passing), FILTERED_FACTOR);
    if (chosen <= most_listed_rows(part->rows) || listed_ns < estimate.startup_ns)
        estimate.startup_ns = Min(listed_ns, FILTERED_FACTOR * estimate.startup_ns);
    estimate.total_ns = estimate.startup_ns + later_ns;
    return estimate;
}
