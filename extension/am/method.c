/*
 * method.c: from an index to its method.
 */
#include "am/method.h"

#include "utils/builtins.h"
#include "utils/lsyscache.h"

SettingsHook *method_settings;

bool validate_operator_class(Oid operator_class) {
    Oid type = get_opclass_input_type(operator_class);

    return OidIsValid(
        get_opfamily_proc(get_opclass_family(operator_class), type, type, OPERATOR_CLASS_PROC));
}

bool is_pgsieve_index(Relation index) {
    return index->rd_indam != NULL && index->rd_indam->amvalidate == validate_operator_class;
}

const OperatorClass *operator_class_of(Relation index) {
    FmgrInfo *describe = index_getprocinfo(index, 1, OPERATOR_CLASS_PROC);
    const void *found = DatumGetPointer(FunctionCall1(describe, PointerGetDatum(NULL)));

    if (found == NULL)
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
                errmsg("the first column of index \"%s\" needs an operator class for searching",
                       RelationGetRelationName(index)),
                errdetail("It has filter_ops, which is for later columns. Type %s gets that one "
                          "if the method has no default operator class for searching it.",
                          format_type_be(TupleDescAttr(RelationGetDescr(index), 0)->atttypid)),
                errhint("Put the searched column first, and name its operator class."));
    return found;
}

bool index_approximates(Relation index) {
    const Method *method = operator_class_of(index)->method;

    return method->approximates != NULL && method->approximates(index);
}
