/*
 * early_filter.c: the node travels in the key that marks a scan as relaxed, whose function is ours.
 */
#include "am/early_filter.h"

#include "executor/executor.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"

#include "am/method.h"

static bool is_marker(const ScanKeyData *key) {
    return key->sk_attno == 1 && key->sk_strategy == STRATEGY_RELAXED;
}

void offer_filter(IndexScanState *node) {
    for (int i = 0; i < node->iss_NumScanKeys && node->ss.ps.qual != NULL; i++)
        if (is_marker(&node->iss_ScanKeys[i]))
            node->iss_ScanKeys[i].sk_func.fn_extra = node;
}

/* The node is waiting for its next row, so nothing in its context is still needed. */
static bool passes_filter(void *state, TupleTableSlot *row) {
    PlanState *node = state;
    ExprContext *context = node->ps_ExprContext;
    TupleTableSlot *own = context->ecxt_scantuple;
    bool passes;

    context->ecxt_scantuple = row;
    passes = ExecQualAndReset(node->qual, context);
    context->ecxt_scantuple = own;

    /* A filter may end the scan at a row beyond its bound, but only once that row's turn comes. */
    passes |= ((IndexScanState *)node)->iss_ReachedEnd;
    ((IndexScanState *)node)->iss_ReachedEnd = false;
    if (!passes)
        InstrCountFiltered1(node, 1);
    return passes;
}

void use_early_filter(IndexScanDesc scan, HeapKeys *keys) {
    for (int i = 0; i < scan->numberOfKeys; i++) {
        PlanState *node = is_marker(&scan->keyData[i]) ? scan->keyData[i].sk_func.fn_extra : NULL;

        if (node != NULL && !contain_subplans((Node *)node->plan->qual) &&
            !contain_volatile_functions((Node *)node->plan->qual))
            heap_keys_use_test(keys, passes_filter, node);
    }
}
