/*
 * verdicts.c: keeping a volatile filter from seeing a row twice, once in each plan of a switch.
 *
 * The ordered scan notes what its filter said of each row, and the plain plan's scan takes its
 * word.
 */
#include "planner/switch.h"

#include "executor/executor.h"

typedef struct Verdict {
    ItemPointerData tid;
    bool passes;
} Verdict;

struct Verdicts {
    MemoryContext memory;
    HTAB *by_tid; /* NULL while there are none */
};

typedef struct StandIn {
    ExprState state; /* what the scan evaluates in place of `filter` */
    ExprState *filter;
    Verdicts *verdicts;
} StandIn;

Verdicts *verdicts_create(void) {
    return FLAT_COPY(Verdicts, &(Verdicts){CurrentMemoryContext});
}

void verdicts_clear(Verdicts *verdicts) {
    hash_destroy(verdicts->by_tid);
    verdicts->by_tid = NULL;
}

Size verdicts_bytes(const Verdicts *verdicts) {
    Size entry_bytes = sizeof(HASHELEMENT) + sizeof(Verdict) + sizeof(void *);

    return verdicts->by_tid ? hash_get_num_entries(verdicts->by_tid) * entry_bytes : 0;
}

static Datum judge_and_note(ExprState *state, ExprContext *context, bool *is_null) {
    const StandIn *stand_in = (StandIn *)state;
    Verdicts *verdicts = stand_in->verdicts;
    Datum passes = ExecEvalExpr(stand_in->filter, context, is_null);
    HASHCTL shape = {
        .keysize = sizeof(ItemPointerData), .entrysize = sizeof(Verdict), .hcxt = verdicts->memory};
    Verdict *verdict;

    if (verdicts->by_tid == NULL)
        verdicts->by_tid =
            hash_create("pgsieve verdicts", 64, &shape, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
    verdict = hash_search(verdicts->by_tid, &context->ecxt_scantuple->tts_tid, HASH_ENTER, NULL);
    verdict->passes = DatumGetBool(passes);
    return passes;
}

static Datum recall_or_judge(ExprState *state, ExprContext *context, bool *is_null) {
    const StandIn *stand_in = (StandIn *)state;
    HTAB *by_tid = stand_in->verdicts->by_tid;
    const Verdict *verdict =
        by_tid ? hash_search(by_tid, &context->ecxt_scantuple->tts_tid, HASH_FIND, NULL) : NULL;

    *is_null = false;
    return verdict ? BoolGetDatum(verdict->passes)
                   : ExecEvalExpr(stand_in->filter, context, is_null);
}

static void stand_in_for_filter(PlanState *scan, Verdicts *verdicts, ExprStateEvalFunc evaluate) {
    StandIn stand_in = {
        {T_ExprState, .flags = EEO_FLAG_IS_QUAL, .evalfunc = evaluate}, scan->qual, verdicts};

    if (scan->qual != NULL)
        scan->qual = &FLAT_COPY(StandIn, &stand_in)->state;
}

void note_verdicts(PlanState *scan, Verdicts *verdicts) {
    stand_in_for_filter(scan, verdicts, judge_and_note);
}

/* The plan is a chain of nodes down to one scan of the table, which alone has a filter. */
void reuse_verdicts(PlanState *plan, Verdicts *verdicts) {
    while (plan->qual == NULL && outerPlanState(plan) != NULL)
        plan = outerPlanState(plan);
    stand_in_for_filter(plan, verdicts, recall_or_judge);
}
