/*
 * cutoff.c: ending an ordered scan at the first row beyond a bound on its distance.
 *
 * This is for a bound that cannot be a ball, as under row security. It stays where it is in the
 * filter, as `bound OR pgsieve_end_scan(distance)`, and so sees no row that it would not have seen.
 */
#include "planner/planner.h"

#include <math.h>

#include "catalog/pg_proc.h"
#include "executor/execExpr.h"
#include "optimizer/cost.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "am/query.h"

PG_FUNCTION_INFO_V1(pgsieve_end_scan);

/* Only a scan's own filter has a context. NaN may come first, and says nothing of later rows. */
Datum pgsieve_end_scan(PG_FUNCTION_ARGS) {
    if (fcinfo->context != NULL && IsA(fcinfo->context, IndexScanState) &&
        !isnan(PG_GETARG_FLOAT8(0)))
        ((IndexScanState *)fcinfo->context)->iss_ReachedEnd = true;
    PG_RETURN_BOOL(false);
}

void connect_cutoffs(IndexScanState *scan) {
    ExprState *filter = scan->ss.ps.qual;

    for (int i = 0; filter != NULL && i < filter->steps_len; i++) {
        ExprEvalStep *step = &filter->steps[i];
        ExprEvalOp kind = ExecEvalStepOp(filter, step);

        if (kind >= EEOP_FUNCEXPR && kind <= EEOP_FUNCEXPR_STRICT_FUSAGE &&
            step->d.func.finfo->fn_addr == pgsieve_end_scan)
            step->d.func.fcinfo_data->context = (Node *)scan;
    }
}

/* Invalid until the extension has been updated. */
static Oid end_scan_function(const IndexOptInfo *index) {
    const Oid argument = FLOAT8OID;

    return GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum("pgsieve_end_scan"),
                           PointerGetDatum(buildoidvector(&argument, 1)),
                           ObjectIdGetDatum(extension_schema(index)));
}

/* A NaN passes `1 - distance > bound`, so an exact scan must read on if NaNs are still to come. */
static bool ends_scan(PlannerInfo *root, const IndexPath *scan, RestrictInfo *clause,
                      bool approximate) {
    const OpExpr *ordering = linitial(scan->indexorderbys);
    Bound bound;

    return !is_index_clause(scan, clause) &&
           match_bound(root, scan->indexinfo, clause, lsecond(ordering->args), &bound) &&
           !bound.is_equality &&
           (approximate || bound.affine.factor > 0 || (ordering->inputcollid & ORDER_NAN_FIRST) ||
            has_exact_balls(scan->indexinfo));
}

static List *with_cutoffs(PlannerInfo *root, const IndexPath *scan, List *clauses, bool approximate,
                          bool *changed) {
    List *result = NIL;

    foreach_ptr (RestrictInfo, clause, clauses) {
        Oid function = ends_scan(root, scan, clause, approximate)
                           ? end_scan_function(scan->indexinfo)
                           : InvalidOid;

        if (OidIsValid(function)) {
            OpExpr *distance = copyObject(linitial_node(OpExpr, scan->indexorderbys));
            QualCost cost;

            distance->opresulttype = FLOAT8OID;
            distance->inputcollid = InvalidOid;

            /* The copy keeps the cached cost, and with it the clause's place in the filter. */
            cost_qual_eval_node(&cost, (Node *)clause, root);
            clause = FLAT_COPY(RestrictInfo, clause);
            clause->clause = make_orclause(list_make2(
                clause->clause, makeFuncExpr(function, BOOLOID, list_make1(distance), InvalidOid,
                                             InvalidOid, COERCE_EXPLICIT_CALL)));
            *changed = true;
        }
        result = lappend(result, clause);
    }
    return result;
}

bool add_cutoffs(PlannerInfo *root, IndexPath *scan, bool approximate) {
    bool changed = false;
    List *clauses =
        with_cutoffs(root, scan, scan->indexinfo->indrestrictinfo, approximate, &changed);

    if (changed) {
        scan->indexinfo = FLAT_COPY(IndexOptInfo, scan->indexinfo);
        scan->indexinfo->indrestrictinfo = clauses;
    }
    if (scan->path.param_info != NULL) {
        scan->path.param_info = FLAT_COPY(ParamPathInfo, scan->path.param_info);
        scan->path.param_info->ppi_clauses =
            with_cutoffs(root, scan, scan->path.param_info->ppi_clauses, approximate, &changed);
    }
    return changed;
}
