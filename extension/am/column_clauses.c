/*
 * column_clauses.c: matching clauses to filter columns, by the B-tree operators of their types.
 *
 * This runs as a path is costed. That is the one step which every path of ours takes, whoever made
 * it, before add_path can discard it for looking dearer than it is.
 */
#include "am/column_clauses.h"

#include "catalog/pg_operator.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "utils/lsyscache.h"

#include "am/column_keys.h"
#include "am/query.h"

/* So that one may divide by it. */
#define LEAST_SELECTIVITY 1e-10

/* A clause as `operand <test> argument`. */
typedef struct Match {
    Expr *operand;
    ColumnTest test; /* NO_TEST if the clause does not match */
    Expr *argument;
    Oid collation;
} Match;

typedef struct Candidate {
    PlannerInfo *root;
    IndexOptInfo *index;
    int place; /* among all the index's columns */
} Candidate;

static bool is_column(const Candidate *candidate, Expr *operand) {
    return match_index_to_operand((Node *)operand, candidate->place, candidate->index);
}

static FilterColumn describe(const Candidate *candidate) {
    const TargetEntry *entry = list_nth(candidate->index->indextlist, candidate->place);
    FilterColumn column;

    describe_filter_column(exprType((Node *)entry->expr),
                           candidate->index->indexcollations[candidate->place], &column);
    return column;
}

/* The test that an operator makes of the column's values, its left side. */
static ColumnTest comparison_test(const FilterColumn *column, Oid operator, Oid argument_type) {
    Oid family = column->type->btree_opf;
    int strategy = get_op_opfamily_strategy(operator, family);
    Oid left, right;

    if (strategy == InvalidStrategy &&
        get_op_opfamily_strategy(get_negator(operator), family) != BTEqualStrategyNumber)
        return NO_TEST;

    /* A cast such as citext's to text changes no bytes, but it changes the order. */
    op_input_types(operator, &left, &right);
    if (left != column->type->btree_opintype ||
        right != lookup_type_cache(getBaseType(argument_type), TYPECACHE_BTREE_OPFAMILY)
                     ->btree_opintype ||
        !OidIsValid(comparison_with(column, argument_type)))
        return NO_TEST;
    return strategy == InvalidStrategy ? TEST_UNEQUAL : (ColumnTest)strategy;
}

static Match match_operator(const Candidate *candidate, const OpExpr *clause) {
    Match match = {.collation = clause->inputcollid};

    for (int side = 0; side < 2 && list_length(clause->args) == 2 && match.test == NO_TEST;
         side++) {
        FilterColumn column;
        Oid operator;

        match.operand = list_nth(clause->args, side);
        match.argument = list_nth(clause->args, 1 - side);
        if (!is_column(candidate, match.operand))
            continue;
        column = describe(candidate);
        operator = side == 0 ? clause->opno : get_commutator(clause->opno);
        if (!column.is_array)
            match.test = comparison_test(&column, operator, exprType((Node *)match.argument));
        else if (operator == OID_ARRAY_OVERLAP_OP || operator == OID_ARRAY_CONTAINS_OP)
            match.test = operator == OID_ARRAY_OVERLAP_OP ? TEST_OVERLAPS : TEST_CONTAINS;
    }
    return match;
}

/* `column = ANY (array)`, or `value = ANY (column)`. */
static Match match_any(const Candidate *candidate, const ScalarArrayOpExpr *clause) {
    Expr *scalar = linitial(clause->args), *array = lsecond(clause->args);
    FilterColumn column, elements;

    if (!clause->useOr || (!is_column(candidate, scalar) && !is_column(candidate, array)))
        return (Match){0};
    column = describe(candidate);
    if (column.is_array && is_column(candidate, array) &&
        comparison_test(&column, get_commutator(clause->opno), exprType((Node *)scalar)) ==
            TEST_EQUAL)
        return (Match){array, TEST_HAS, scalar, clause->inputcollid};
    if (!column.is_array &&
        describe_filter_column(exprType((Node *)array), InvalidOid, &elements) &&
        comparison_test(&column, clause->opno, elements.type->type_id) == TEST_EQUAL)
        return (Match){scalar, TEST_AMONG, array, clause->inputcollid};
    return (Match){0};
}

static Match match_operand(const Candidate *candidate, Expr *operand, ColumnTest test,
                           Node *argument) {
    return is_column(candidate, operand) ? (Match){operand, test, (Expr *)argument} : (Match){0};
}

static Match match_clause(const Candidate *candidate, Expr *clause) {
    if (is_column(candidate, clause))
        return (Match){clause, TEST_EQUAL, (Expr *)makeBoolConst(true, false)};
    if (is_notclause(clause))
        return match_operand(candidate, get_notclausearg(clause), TEST_EQUAL,
                             makeBoolConst(false, false));
    if (IsA(clause, OpExpr))
        return match_operator(candidate, (OpExpr *)clause);
    if (IsA(clause, ScalarArrayOpExpr))
        return match_any(candidate, (ScalarArrayOpExpr *)clause);
    if (IsA(clause, NullTest)) {
        const NullTest *test = (NullTest *)clause;

        return match_operand(candidate, test->arg,
                             test->nulltesttype == IS_NULL ? TEST_NULL : TEST_NOT_NULL, NULL);
    }
    if (IsA(clause, BooleanTest)) {
        const BooleanTest *test = (BooleanTest *)clause;

        if (test->booltesttype == IS_TRUE || test->booltesttype == IS_FALSE)
            return match_operand(candidate, test->arg, TEST_EQUAL,
                                 makeBoolConst(test->booltesttype == IS_TRUE, false));
    }
    return (Match){0};
}

/* All deterministic collations agree on what is equal. */
static bool has_usable_collation(const Candidate *candidate, const Match *match) {
    Oid own = candidate->index->indexcollations[candidate->place];
    bool is_range = match->test <= TEST_GREATER && match->test != TEST_EQUAL;

    if (!OidIsValid(own) || match->argument == NULL || own == match->collation)
        return true;
    return !is_range && OidIsValid(match->collation) && get_collation_isdeterministic(own) &&
           get_collation_isdeterministic(match->collation);
}

static bool is_fixed_in_scan(const Candidate *candidate, Node *argument) {
    return !bms_is_member((int)candidate->index->rel->relid,
                          pull_varnos(candidate->root, argument)) &&
           !contain_volatile_functions(argument) && !contain_subplans(argument);
}

static IndexClause *match_column(const Candidate *candidate, RestrictInfo *original) {
    Match match = match_clause(candidate, original->clause);
    IndexClause *clause;
    Oid operator;

    if (match.test == NO_TEST || !has_usable_collation(candidate, &match) ||
        !is_fixed_in_scan(candidate, (Node *)match.argument))
        return NULL;
    operator = get_opfamily_member(candidate->index->opfamily[candidate->place], ANYELEMENTOID,
                                   RECORDOID, STRATEGY_COLUMN);
    clause = makeNode(IndexClause);
    clause->rinfo = original;
    clause->indexquals = list_make1(make_simple_restrictinfo(
        candidate->root, make_opclause(operator, BOOLOID, false, match.operand,
                                       make_column_key(match.test, match.argument), InvalidOid,
                                       LOSSY_KEY_COLLATION)));
    clause->lossy = true;
    clause->indexcol = (AttrNumber)candidate->place;
    return clause;
}

static bool searches_key(const IndexOptInfo *index, const IndexClause *clause) {
    const Expr *qual = linitial_node(RestrictInfo, clause->indexquals)->clause;
    Oid operator = IsA(qual, OpExpr) ? ((const OpExpr *)qual)->opno
                                     : castNode(ScalarArrayOpExpr, (Expr *)qual)->opno;

    return clause->indexcol == 0 &&
           get_op_opfamily_strategy(operator, index->opfamily[0]) != STRATEGY_COLUMN;
}

/*
 * Some operator classes both search and filter, so PostgreSQL may have matched a distance to a
 * filter column. A user may also write ~@, which means nothing then.
 */
static void keep_search_only(IndexPath *path) {
    List *kept = NIL;
    ListCell *cell;

    foreach (cell, path->indexclauses)
        if (searches_key(path->indexinfo, lfirst(cell)))
            kept = lappend(kept, lfirst(cell));
    path->indexclauses = kept;
    foreach (cell, path->indexorderbycols)
        if (lfirst_int(cell) > 0) {
            path->indexorderbys = path->indexorderbycols = path->path.pathkeys = NIL;
            break;
        }
}

void match_columns(PlannerInfo *root, IndexPath *path) {
    IndexOptInfo *index = path->indexinfo;
    const ParamPathInfo *joined = path->path.param_info;
    ListCell *cell;

    keep_search_only(path);
    if (index->nkeycolumns == 1 || (path->indexclauses == NIL && path->indexorderbys == NIL))
        return;
    foreach (cell, list_concat_copy(index->indrestrictinfo, joined ? joined->ppi_clauses : NIL)) {
        RestrictInfo *original = lfirst(cell);
        IndexClause *clause = NULL;

        if (original->pseudoconstant || !restriction_is_securely_promotable(original, index->rel))
            continue;
        for (int place = 1; place < index->nkeycolumns && clause == NULL; place++)
            clause = match_column(&(Candidate){root, index, place}, original);
        if (clause != NULL)
            path->indexclauses = lappend(path->indexclauses, clause);
    }
}

Selectivity columns_selectivity(PlannerInfo *root, const IndexPath *path) {
    List *originals = NIL;
    ListCell *cell;

    foreach (cell, path->indexclauses)
        if (lfirst_node(IndexClause, cell)->indexcol > 0)
            originals = lappend(originals, lfirst_node(IndexClause, cell)->rinfo);
    return Max(
        clauselist_selectivity(root, originals, (int)path->indexinfo->rel->relid, JOIN_INNER, NULL),
        LEAST_SELECTIVITY);
}
