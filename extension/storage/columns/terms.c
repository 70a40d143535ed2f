/*
 * terms.c: looking a query's arguments up in a segment's dictionaries.
 *
 * All conditions on one scalar column become one term, so that BETWEEN is one range.
 */
#include "storage/columns/terms.h"

typedef struct Lookup {
    StoredColumn stored;
    const ColumnCondition *condition;
    StringInfo buffer;
} Lookup;

static int compare_ordinal(const Lookup *lookup, uint32 ordinal, int which) {
    const StoredColumn *stored = &lookup->stored;
    Datum value = image_value(stored->column, read_value(stored, ordinal, lookup->buffer).data);

    return compare_with_argument(lookup->condition, value, which);
}

/* Where a time zone has skipped a day, two dates equal one timestamptz. */
static OrdinalRange equal_ordinals(const Lookup *lookup, int which, uint32 found) {
    const StoredColumn *stored = &lookup->stored;
    OrdinalRange equal = {found, found + 1};

    if (lookup->condition->compare == &stored->column->type->cmp_proc_finfo)
        return equal;
    while (equal.first > 0 && compare_ordinal(lookup, equal.first - 1, which) == 0)
        equal.first--;
    while (equal.end < stored->root->value_count && compare_ordinal(lookup, equal.end, which) == 0)
        equal.end++;
    return equal;
}

/* The ordinals of an argument, or an empty range where it would be. It is not before `low`. */
static OrdinalRange find_argument(const Lookup *lookup, int which, uint32 low) {
    const StoredColumn *stored = &lookup->stored;
    uint32 high = stored->root->value_count;

    while (low < high) {
        uint32 middle = low + (high - low) / 2;
        int order = compare_ordinal(lookup, middle, which);

        if (order == 0)
            return equal_ordinals(lookup, which, middle);
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return (OrdinalRange){low, low};
}

static Term *new_term(const StoredColumn *stored, int most_ranges) {
    Term *term = palloc(sizeof(Term));

    *term =
        (Term){*stored, 0, palloc_extended(most_ranges * sizeof(OrdinalRange), MCXT_ALLOC_HUGE)};
    return term;
}

static void add_range(Term *term, uint32 first, uint32 end) {
    if (first >= end)
        return;
    if (term->count > 0 && term->ranges[term->count - 1].end == first &&
        !term->stored.column->is_array)
        term->ranges[term->count - 1].end = end;
    else
        term->ranges[term->count++] = (OrdinalRange){first, end};
}

static Term *term_for_arguments(const Lookup *lookup, int first, int count) {
    Term *term = new_term(&lookup->stored, count);
    OrdinalRange found = {0};

    for (int i = first; i < first + count; i++) {
        found = find_argument(lookup, i, found.end);
        add_range(term, found.first, found.end);
    }
    return term;
}

static Term *term_for_condition(const Lookup *lookup) {
    ColumnTest test = lookup->condition->test;
    uint32 null = lookup->stored.root->value_count;
    OrdinalRange equal;
    Term *term;

    if (test == TEST_AMONG)
        return term_for_arguments(lookup, 0, lookup->condition->count);
    term = new_term(&lookup->stored, 2);
    if (test == TEST_NULL || test == TEST_NOT_NULL) {
        /* An empty array is in no list. */
        term->is_negated = test == TEST_NOT_NULL && lookup->stored.column->is_array;
        if (test == TEST_NULL || term->is_negated)
            add_range(term, null, null + 1);
        else
            add_range(term, 0, null);
        return term;
    }
    equal = find_argument(lookup, 0, 0);
    if (test == TEST_LESS || test == TEST_AT_MOST || test == TEST_UNEQUAL)
        add_range(term, 0, test == TEST_AT_MOST ? equal.end : equal.first);
    if (test == TEST_GREATER || test == TEST_AT_LEAST || test == TEST_UNEQUAL)
        add_range(term, test == TEST_AT_LEAST ? equal.first : equal.end, null);
    return term;
}

static Term *intersect(const Term *a, const Term *b) {
    Term *both = new_term(&a->stored, a->count + b->count);

    for (int i = 0, j = 0; i < a->count && j < b->count;) {
        const OrdinalRange *left = &a->ranges[i], *right = &b->ranges[j];

        add_range(both, Max(left->first, right->first), Min(left->end, right->end));
        if (left->end < right->end)
            i++;
        else
            j++;
    }
    return both;
}

static List *add_term(List *terms, Term *term) {
    ListCell *cell;

    foreach (cell, term->stored.column->is_array ? NIL : terms)
        if (((Term *)lfirst(cell))->stored.root == term->stored.root) {
            lfirst(cell) = intersect(lfirst(cell), term);
            return terms;
        }
    return lappend(terms, term);
}

static void find_lists(Term *term) {
    for (OrdinalRange *range = term->ranges; range < term->ranges + term->count; range++) {
        range->lists = lists_of(&term->stored, range->first, range->end);
        term->listed += range->lists.end - range->lists.start;
    }
}

static int fewest_rows_first(const ListCell *a, const ListCell *b) {
    uint32 left = term_most_rows(lfirst(a)), right = term_most_rows(lfirst(b));

    return (left > right) - (left < right);
}

List *find_terms(const ColumnConditions *conditions, const Segment *segment) {
    StringInfo buffer = makeStringInfo();
    List *terms = NIL;
    ListCell *cell;

    for (int i = 0; i < conditions->count; i++) {
        const ColumnCondition *condition = &conditions->of[i];
        Lookup lookup = {stored_column(segment, conditions->columns, condition->column), condition,
                         buffer};

        if (condition->test != TEST_CONTAINS)
            terms = add_term(terms, term_for_condition(&lookup));
        else
            for (int element = 0; element < condition->count; element++)
                terms = add_term(terms, term_for_arguments(&lookup, element, 1));
    }
    foreach (cell, terms)
        find_lists(lfirst(cell));
    list_sort(terms, fewest_rows_first);
    return terms;
}
