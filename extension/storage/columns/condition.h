/*
 * condition.h: a condition on a filter column, and testing a row's values against it.
 */
#ifndef PGSIEVE_STORAGE_COLUMNS_CONDITION_H
#define PGSIEVE_STORAGE_COLUMNS_CONDITION_H

#include "storage/columns/values.h"

#include "access/stratnum.h"

typedef enum ColumnTest {
    NO_TEST,
    TEST_LESS = BTLessStrategyNumber,
    TEST_AT_MOST = BTLessEqualStrategyNumber,
    TEST_EQUAL = BTEqualStrategyNumber,
    TEST_AT_LEAST = BTGreaterEqualStrategyNumber,
    TEST_GREATER = BTGreaterStrategyNumber,
    TEST_UNEQUAL,
    TEST_NULL,
    TEST_NOT_NULL,
    TEST_HAS, /* the column is an array, and the argument equals an element */

    /* The argument of these is an array. */
    TEST_AMONG,
    TEST_OVERLAPS,
    TEST_CONTAINS
} ColumnTest;

/* Every test for one of some values is stated as TEST_AMONG, which any element may pass. */
typedef struct ColumnCondition {
    int column;
    ColumnTest test;
    int count;
    const Datum *arguments; /* distinct, ascending */
    FmgrInfo *compare;      /* a value of the column with an argument */
    Oid collation;
} ColumnCondition;

/* All must hold. */
typedef struct ColumnConditions {
    const FilterColumns *columns;
    int count;
    ColumnCondition *of;
} ColumnConditions;

/* The B-tree function that compares the column's values with those of a type, or InvalidOid. */
Oid comparison_with(const FilterColumn *column, Oid type);

/* Returns false if no row can pass. The argument may be toasted. */
bool make_condition(const FilterColumns *columns, int column, ColumnTest test,
                    NullableDatum argument, Oid argument_type, ColumnCondition *condition);

static inline int compare_with_argument(const ColumnCondition *condition, Datum value, int which) {
    return DatumGetInt32(FunctionCall2Coll(condition->compare, condition->collation, value,
                                           condition->arguments[which]));
}

bool values_pass(const ColumnConditions *conditions, Bytes values);

#endif
