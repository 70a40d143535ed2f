/*
 * settings.c: pgsieve.recall and the `recall` option, and two settings for comparing builds.
 */
#include "scann/scann.h"

#include "access/reloptions.h"
#include "utils/guc.h"
#include "utils/plancache.h"

#define DEFAULT_RECALL 0.95
#define LEAST_RECALL 0.1
#define RECALL_MEANING "The share of the true nearest rows that ORDER BY with LIMIT should find."

/* ScaNN's h. */
#define PARALLEL_WEIGHT 2

typedef struct ScannOptions {
    int32 varlena_header;
    double recall;
} ScannOptions;

static bool bound_pruning = true;
static bool anisotropic_loss = true;

static double recall_setting = DEFAULT_RECALL;
static bool recall_is_set;
static relopt_kind option_kind;

static bool check_recall(double *recall, void **extra, GucSource source) {
    bool *is_set = guc_malloc(LOG, sizeof(bool));

    if (is_set == NULL)
        return false;
    *is_set = source != PGC_S_DEFAULT;
    *extra = is_set;
    return true;
}

static void assign_recall(double recall, void *extra) {
    if ((recall == 1) != (recall_setting == 1))
        ResetPlanCache();
    recall_is_set = *(bool *)extra;
}

METHOD_SETTINGS(define_scann_settings) {
    DefineCustomRealVariable("pgsieve.recall", RECALL_MEANING,
                             "1 is exact. Once set, it overrides the recall option of an index.",
                             &recall_setting, DEFAULT_RECALL, LEAST_RECALL, 1, PGC_USERSET,
                             GUC_EXPLAIN, check_recall, assign_recall, NULL);
    DefineCustomBoolVariable("pgsieve.bound_pruning", "Skips hopeless leaves while building scann.",
                             "Off builds the same index more slowly, for comparison.",
                             &bound_pruning, true, PGC_USERSET, 0, NULL, NULL, NULL);
    DefineCustomBoolVariable("pgsieve.anisotropic_loss", "Trains scann with the anisotropic loss.",
                             "Off uses the plain squared error, for comparison.", &anisotropic_loss,
                             true, PGC_USERSET, 0, NULL, NULL, NULL);
    option_kind = add_reloption_kind();
    add_real_reloption(option_kind, "recall", RECALL_MEANING, DEFAULT_RECALL, LEAST_RECALL, 1,
                       ShareUpdateExclusiveLock);
}

bytea *parse_scann_options(Datum options, bool validate) {
    static const relopt_parse_elt fields[] = {
        {"recall", RELOPT_TYPE_REAL, offsetof(ScannOptions, recall)}};

    if (validate)
        refuse_pgvector_options(options);
    return build_reloptions(options, validate, option_kind, sizeof(ScannOptions), fields,
                            lengthof(fields));
}

Loss scann_loss(void) {
    return (Loss){anisotropic_loss ? PARALLEL_WEIGHT : 1, bound_pruning};
}

double wanted_recall(Relation index) {
    const ScannOptions *options = (ScannOptions *)index->rd_options;

    return recall_is_set || options == NULL ? recall_setting : options->recall;
}
