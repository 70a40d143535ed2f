/*
 * handler.c: the IndexAmRoutine of a method.
 */
#include "am/callbacks.h"

#include "access/reloptions.h"
#include "commands/vacuum.h"

void refuse_pgvector_options(Datum options) {
    ListCell *cell;

    foreach (cell, untransformRelOptions(options)) {
        const char *name = lfirst_node(DefElem, cell)->defname;

        if (strcmp(name, "m") == 0 || strcmp(name, "ef_construction") == 0 ||
            strcmp(name, "lists") == 0)
            ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                    errmsg("option \"%s\" belongs to pgvector's index methods", name),
                    errhint("Drop it from the WITH clause: pgsieve chooses its own parameters."));
    }
}

static bytea *parse_no_options(Datum options, bool validate) {
    List *given = validate ? untransformRelOptions(options) : NIL;

    if (given != NIL) {
        refuse_pgvector_options(options);
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("unrecognized parameter \"%s\"", linitial_node(DefElem, given)->defname),
                errhint("Drop the WITH clause: this index method has no options."));
    }
    return NULL;
}

IndexAmRoutine *make_am_routine(const Method *method) {
    IndexAmRoutine *routine = makeNode(IndexAmRoutine);

    routine->amstrategies = STRATEGY_COUNT;
    routine->amsupport = OPERATOR_CLASS_PROC;
    routine->amcanorderbyop = true;
    routine->amcanmulticol = true;
    routine->amoptionalkey = true;
    routine->amsearcharray = method->searches_arrays;
    routine->amusemaintenanceworkmem = true;
    routine->amparallelvacuumoptions = VACUUM_OPTION_NO_PARALLEL;

    routine->ambuild = am_build;
    routine->ambuildempty = am_build_empty;
    routine->ambuildphasename = am_build_phase_name;
    routine->aminsert = am_insert;
#if PG_VERSION_NUM >= 170000
    routine->aminsertcleanup = am_insert_cleanup;
#endif
    routine->ambulkdelete = am_bulk_delete;
    routine->amvacuumcleanup = am_vacuum_cleanup;
    routine->amcostestimate = am_estimate_cost;
    routine->amoptions = method->parse_options ? method->parse_options : parse_no_options;
    routine->amvalidate = validate_operator_class;
    routine->ambeginscan = am_begin_scan;
    routine->amrescan = am_rescan;
    routine->amgettuple = am_get_tuple;
    routine->amgetbitmap = am_get_bitmap;
    routine->amendscan = am_end_scan;
    return routine;
}
