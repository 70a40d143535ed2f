/*
 * custom_scan.c: what our plan nodes share in running the scans below them.
 */
#include "planner/planner.h"

#include "executor/executor.h"

/* Opens the scan as the node would before its first row, so that it can be told more first. */
IndexScanDesc open_index_scan(IndexScanState *scan) {
    if (scan->iss_ScanDesc != NULL)
        return scan->iss_ScanDesc;
    scan->iss_ScanDesc = index_beginscan(scan->ss.ss_currentRelation, scan->iss_RelationDesc,
                                         scan->ss.ps.state->es_snapshot,
#if PG_VERSION_NUM >= 180000
                                         &scan->iss_Instrument,
#endif
                                         scan->iss_NumScanKeys, scan->iss_NumOrderByKeys);
    if (scan->iss_NumRuntimeKeys == 0 || scan->iss_RuntimeKeysReady)
        index_rescan(scan->iss_ScanDesc, scan->iss_ScanKeys, scan->iss_NumScanKeys,
                     scan->iss_OrderByKeys, scan->iss_NumOrderByKeys);
    return scan->iss_ScanDesc;
}

/* The node's output for a row of its child, which may be NULL. */
TupleTableSlot *pass_row_on(CustomScanState *node, TupleTableSlot *row) {
    TupleTableSlot *own = node->ss.ss_ScanTupleSlot;
    int columns = own->tts_tupleDescriptor->natts;

    ExecClearTuple(own);
    if (TupIsNull(row))
        return NULL;
    slot_getallattrs(row);
    memcpy(own->tts_values, row->tts_values, columns * sizeof(Datum));
    memcpy(own->tts_isnull, row->tts_isnull, columns * sizeof(bool));
    ExecStoreVirtualTuple(own);
    if (node->ss.ps.ps_ProjInfo == NULL)
        return own;
    ResetExprContext(node->ss.ps.ps_ExprContext);
    node->ss.ps.ps_ExprContext->ecxt_scantuple = own;
    return ExecProject(node->ss.ps.ps_ProjInfo);
}
