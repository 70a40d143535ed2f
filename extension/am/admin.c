/*
 * admin.c: the SQL functions that inspect and maintain an index, and their privilege checks.
 */
#include "am/method.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/xlog.h"
#include "catalog/index.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "parser/parse_func.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rls.h"

#include "am/scan.h"
#include "am/callbacks.h"
#include "storage/merge.h"

typedef void (*IndexAction)(Relation heap, Relation index);

static Oid table_of(Oid index) {
    Oid table = IndexGetRelation(index, true);
    const char *name = get_rel_name(index);

    if (name == NULL)
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
                errmsg("index with OID %u does not exist", index));
    if (!OidIsValid(table))
        ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE), errmsg("\"%s\" is not an index", name));
    return table;
}

static void check_may_maintain(Oid table) {
#if PG_VERSION_NUM >= 170000
    if (pg_class_aclcheck(table, GetUserId(), ACL_MAINTAIN) == ACLCHECK_OK)
        return;
#endif
    if (!object_ownercheck(RelationRelationId, table, GetUserId()))
        aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, get_rel_name(table));
}

static void check_is_usable(Relation index) {
    const char *name = RelationGetRelationName(index);

    if (!is_pgsieve_index(index))
        ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
                errmsg("\"%s\" is not a pgsieve index", name));
    if (RELATION_IS_OTHER_TEMP(index))
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("cannot access temporary index \"%s\" of another session", name));
    if (!RelationIsPermanent(index) && RecoveryInProgress())
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("cannot access unlogged index \"%s\" during recovery", name));
    if (!index->rd_index->indisvalid)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("index \"%s\" is not valid", name),
                errhint("Wait for its build to finish, or rebuild it with REINDEX."));
}

typedef struct Caller {
    Oid user;
    int security;
    int settings_level;
} Caller;

/* Index expressions are the owner's code, so they must not run with the caller's rights. */
static Caller become_owner(Relation heap) {
    Caller caller = {.settings_level = NewGUCNestLevel()};

    GetUserIdAndSecContext(&caller.user, &caller.security);
    SetUserIdAndSecContext(heap->rd_rel->relowner, caller.security | SECURITY_RESTRICTED_OPERATION);
#if PG_VERSION_NUM >= 170000
    RestrictSearchPath();
#endif
    return caller;
}

static void become_caller(Caller caller) {
    AtEOXact_GUC(false, caller.settings_level);
    SetUserIdAndSecContext(caller.user, caller.security);
}

static void run_as_owner(IndexAction action, Relation heap, Relation index) {
    MemoryContext scratch =
        AllocSetContextCreate(CurrentMemoryContext, "pgsieve admin", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(scratch);
    Caller caller = become_owner(heap);

    action(heap, index);
    become_caller(caller);
    MemoryContextSwitchTo(outer);
    MemoryContextDelete(scratch);
}

/* Acts on the index, or on each partition of a partitioned one. */
static void maintain(Oid index_oid, LOCKMODE lock_mode, IndexAction action) {
    Relation heap = table_open(table_of(index_oid), lock_mode);
    Relation index = index_open(index_oid, lock_mode);
    ListCell *cell;

    check_is_usable(index);
    if (index->rd_rel->relkind == RELKIND_PARTITIONED_INDEX) {
        foreach (cell, find_inheritance_children(index_oid, NoLock))
            maintain(lfirst_oid(cell), lock_mode, action);
    } else {
        run_as_owner(action, heap, index);
    }
    index_close(index, lock_mode);
    table_close(heap, lock_mode);
}

PG_FUNCTION_INFO_V1(pgsieve_verify);
Datum pgsieve_verify(PG_FUNCTION_ARGS) {
    check_may_maintain(table_of(PG_GETARG_OID(0)));
    maintain(PG_GETARG_OID(0), AccessShareLock, verify_index);
    PG_RETURN_VOID();
}

static void compact_index(Relation heap, Relation index) {
    Maintenance job;

    maintenance_begin(&job, index, heap, &operator_class_of(index)->method->format, true);
    merge_everything(&job);
    maintenance_end(&job);
}

PG_FUNCTION_INFO_V1(pgsieve_compact);
Datum pgsieve_compact(PG_FUNCTION_ARGS) {
    PreventCommandDuringRecovery("pgsieve_compact()");
    check_may_maintain(table_of(PG_GETARG_OID(0)));
    maintain(PG_GETARG_OID(0), RowExclusiveLock, compact_index);
    PG_RETURN_VOID();
}

/* Takes the arguments of pgsieve_recall, beside which it is installed. */
static Oid recall_measurer(Oid wrapper) {
    char *schema = get_namespace_name(get_func_namespace(wrapper));

    return LookupFuncName(list_make2(makeString(schema), makeString("pgsieve_measure_recall")), 3,
                          (Oid[]){REGCLASSOID, INT4OID, INT4OID}, false);
}

PG_FUNCTION_INFO_V1(pgsieve_recall);
Datum pgsieve_recall(PG_FUNCTION_ARGS) {
    Oid table = table_of(PG_GETARG_OID(0));
    FmgrInfo *wrapper = fcinfo->flinfo;
    FmgrInfo measurer;
    Relation heap;
    Relation index;
    Caller caller;
    Datum recall;

    check_may_maintain(table);
    heap = table_open(table, AccessShareLock);
    index = index_open(PG_GETARG_OID(0), AccessShareLock);
    check_is_usable(index);

    fmgr_info(recall_measurer(wrapper->fn_oid), &measurer);
    caller = become_owner(heap);
    fcinfo->flinfo = &measurer;
    recall = FunctionCallInvoke(fcinfo);
    fcinfo->flinfo = wrapper;
    become_caller(caller);

    index_close(index, AccessShareLock);
    table_close(heap, AccessShareLock);
    return recall;
}

static Datum row_of_counts(FunctionCallInfo fcinfo, const int64 *counts, int count) {
    Datum *values = palloc(count * sizeof(Datum));
    TupleDesc columns;

    if (get_call_result_type(fcinfo, NULL, &columns) != TYPEFUNC_COMPOSITE ||
        columns->natts != count)
        elog(ERROR, "pgsieve's SQL definitions do not match its library");
    for (int i = 0; i < count; i++)
        values[i] = Int64GetDatum(counts[i]);
    return HeapTupleGetDatum(heap_form_tuple(columns, values, palloc0(count * sizeof(bool))));
}

static bool may_read_every_row(Oid table) {
    bool is_dropped = false;

    return superuser() ||
           (pg_class_aclcheck_ext(table, GetUserId(), ACL_SELECT, &is_dropped) == ACLCHECK_OK &&
            check_enable_rls(table, InvalidOid, true) != RLS_ENABLED);
}

PG_FUNCTION_INFO_V1(pgsieve_last_scan);
Datum pgsieve_last_scan(PG_FUNCTION_ARGS) {
    if (OidIsValid(last_scan_table) && !may_read_every_row(last_scan_table))
        ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
                errmsg("permission denied for the counts of the last scan"),
                errdetail("They include rows of a table that this role cannot read in full."));
    return row_of_counts(fcinfo, (const int64 *)&last_scan_work, sizeof(Work) / sizeof(int64));
}

PG_FUNCTION_INFO_V1(pgsieve_index_state);
Datum pgsieve_index_state(PG_FUNCTION_ARGS) {
    Oid table = table_of(PG_GETARG_OID(0));
    Relation index;
    Meta meta;
    int64 dead = 0;

    if (pg_class_aclcheck(table, GetUserId(), ACL_SELECT) != ACLCHECK_OK &&
        !has_privs_of_role(GetUserId(), ROLE_PG_STAT_SCAN_TABLES))
        aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(table));
    index = index_open(PG_GETARG_OID(0), AccessShareLock);
    check_is_usable(index);
    if (index->rd_rel->relkind == RELKIND_PARTITIONED_INDEX)
        ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
                errmsg("partitioned index \"%s\" stores nothing", RelationGetRelationName(index)),
                errhint("Ask about its partitions."));
    meta_read(index, &meta);
    for (uint32 i = 0; i < meta.segment_count; i++) {
        dead += meta.segments[i].dead;
        if (is_outdated(&operator_class_of(index)->method->format, &meta.segments[i]))
            meta.version = OLDEST_FORMAT_VERSION;
    }
    index_close(index, AccessShareLock);
    return row_of_counts(
        fcinfo,
        (int64[]){meta_live_rows(&meta), meta.segment_count, meta.tail.rows, dead, meta.version},
        5);
}
