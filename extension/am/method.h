/*
 * method.h: the callbacks that make an index method. The glue in am/ does the rest: NULLs, keys
 * of another width, bitmap scans, inserts, vacuum, costing the heap, and verification.
 */
#ifndef PGSIEVE_AM_METHOD_H
#define PGSIEVE_AM_METHOD_H

#include "postgres.h"

#include "access/amapi.h"
#include "access/relscan.h"

#include "storage/row_filter.h"
#include "storage/view.h"

/* Strategy numbers. A method numbers its own conditions from STRATEGY_FIRST_OWN. */
#define STRATEGY_DISTANCE 1 /* key <op> query, FOR ORDER BY */
#define STRATEGY_BALL 2     /* key <op> ROW(query, radius), which the planner derives */
#define STRATEGY_RELAXED 3  /* key ~? 'approximate', the planner's permission to approximate */
#define STRATEGY_FIRST_OWN 4
#define STRATEGY_COLUMN 9 /* column ~@ ROW(test, argument), derived for a filter column */
#define STRATEGY_COUNT 9

/* The operator class's one support function, which returns its OperatorClass. */
#define OPERATOR_CLASS_PROC 1

/* The right side of an operator. Never NULL, and already detoasted. */
typedef struct Argument {
    Datum value;
    Oid type;
} Argument;

typedef struct Condition {
    StrategyNumber strategy;
    Argument argument; /* for a ball, its center */
    double radius;     /* for a ball: inclusive, and infinite where the query said NaN */
    bool is_array;     /* `op ANY (array)`; argument.type is that of the elements */
} Condition;

typedef struct TidList {
    uint32 count;
    ItemPointerData *tids; /* distinct, in no order */
} TidList;

/* An ordering, conditions that must all hold, or both. */
typedef struct SearchQuery {
    Oid key_type; /* of the operator class */
    bool ordered;
    bool relaxed;   /* a nearer row may come late; every row must still come once */
    bool nan_first; /* rows whose distance is NaN come before the nearest, not after the farthest */
    bool reads_all; /* a guess from the scan's earlier searches: no LIMIT will stop this one */
    Argument order_by;
    int condition_count;
    Condition *conditions;
    const TidList *listed; /* if set, the query has no use for any other row */

    /*
     * NULL if no condition is on a filter column; otherwise one for each part of the scope. The
     * scan drops the matches that do not pass, so a method heeds these only to be fast.
     */
    RowFilter *const *filters;
} SearchQuery;

typedef struct OperatorClass OperatorClass;

/* What a searcher works on: the parts of a view that have the query's width. */
typedef struct SearchScope {
    IndexScanDesc scan; /* its heapRelation is NULL in a bitmap scan */
    const OperatorClass *operator_class;
    uint32 width;
    int part_count; /* at least one */
    const Part *parts;
    Work *work;
} SearchScope;

#define MAX_MATCHES 256

/* One batch of a search's rows. The scan sizes it, and looks up the TIDs of the live rows. */
typedef struct Matches {
    int wanted;   /* so many rows are worth searching for */
    int room;     /* so many may be given, if they are found already; at least `wanted` */
    bool recheck; /* the executor must test the conditions on the heap row */
    int count;    /* starts at 0 */
    int rejected; /* rows that the search read from the table and dropped; starts at 0 */
    uint32 rows[MAX_MATCHES];
    uint8 parts[MAX_MATCHES]; /* of the scope */
} Matches;

static inline void add_match(Matches *matches, uint32 part, uint32 row) {
    matches->parts[matches->count] = (uint8)part;
    matches->rows[matches->count++] = row;
}

/* What the planner knows of a search. */
typedef struct PlannedSearch {
    bool ordered;
    bool relaxed;
    StrategyNumber strategy; /* of a condition, or InvalidStrategy for an ordering alone */
    bool radius_known;
    double radius;
    double arguments; /* the length of an ANY array, otherwise 1 */
    double passing;   /* the share of rows that pass the conditions on filter columns, or 1 */
} PlannedSearch;

/* A method's guess for one part; times are nanoseconds on a current server. */
typedef struct SearchEstimate {
    double matching_rows;
    double startup_ns; /* until the first few rows */
    double total_ns;
} SearchEstimate;

typedef struct Method {
    SegmentFormat format;
    const char *width_unit; /* "bits" or "dimensions", for messages */
    bool searches_arrays;
    bool has_exact_balls; /* a ball holds just where `distance <= radius` does, even for NaN */
    amoptions_function parse_options; /* NULL if it has no index options */

    /*
     * Whether the settings ask for approximate answers; NULL if they never do. Its operator classes
     * then need OPERATOR 3 ~? (anyelement, text). Plans depend on the answer, so a setting that
     * changes it should call ResetPlanCache.
     */
    bool (*approximates)(Relation index);

    /* Once for each scan and width, in memory that lasts as long as the scan. */
    void *(*open_searcher)(const SearchScope *scope);

    /* Once for each query. This and next_matches run in memory that the next query resets. */
    void (*start_search)(void *searcher, const SearchQuery *query);

    /* Adds rows, nearest first if ordered, each once. Adding or rejecting none ends the search. */
    void (*next_matches)(void *searcher, Matches *matches);

    SearchEstimate (*estimate)(const OperatorClass *operator_class, const Part *part,
                               const PlannedSearch *search);

    /* The time that searches took for this work, without the heap's rows. Ignores `pages`.
     */
    double (*work_ns)(const Work *work, uint32 width);

    /*
     * The time to rank so many of SearchQuery's listed rows, or infinity if a sort does it better.
     * NULL if the method ignores the list.
     */
    double (*listed_ns)(uint32 width, double rows);
} Method;

/* A method applied to one key type and distance. */
struct OperatorClass {
    const Method *method;
    int variant; /* the method's own label for the type and distance */

    /* Returns the entry for a key that may be toasted. Refuses widths of 0 or above 65,535. */
    const void *(*make_entry)(const OperatorClass *operator_class, Datum key, uint32 *width);

    /*
     * The width of the keys that the query applies to. Rows of any other width are returned first,
     * so that the operator raises its own error if one of them is visible. ANY_WIDTH returns
     * every row that way, and NO_MATCH none.
     */
    int (*query_width)(const OperatorClass *operator_class, const SearchQuery *query);
};

#define ANY_WIDTH (-1)
#define NO_MATCH (-2)

static inline NewEntry entry_for_key(const OperatorClass *operator_class, ItemPointer tid,
                                     Datum key, bool is_null) {
    NewEntry entry = {*tid, NULL_WIDTH, NULL};

    if (!is_null)
        entry.bytes = operator_class->make_entry(operator_class, key, &entry.width);
    return entry;
}

/* The same with the values of the filter columns, which follow the key. */
static inline NewEntry entry_for_row(const OperatorClass *operator_class,
                                     const FilterColumns *columns, ItemPointer tid,
                                     const Datum *values, const bool *is_null) {
    NewEntry entry = entry_for_key(operator_class, tid, values[0], is_null[0]);

    if (columns->count > 0)
        entry.values = pack_values(columns, values + 1, is_null + 1);
    return entry;
}

/* The body of a method's handler function. */
IndexAmRoutine *make_am_routine(const Method *method);

typedef struct SettingsHook {
    void (*define)(void);
    struct SettingsHook *next;
} SettingsHook;

extern SettingsHook *method_settings;

/* Heads a function that defines a method's settings. The loader lists it, and _PG_init runs it. */
#define METHOD_SETTINGS(name)                                                                      \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void list_##name(void) {                                   \
        static SettingsHook hook = {name};                                                         \
        hook.next = method_settings;                                                               \
        method_settings = &hook;                                                                   \
    }                                                                                              \
    static void name(void)

/* For parse_options: explains that hnsw's and ivfflat's options are not needed. */
void refuse_pgvector_options(Datum options);

bool validate_operator_class(Oid operator_class);
bool is_pgsieve_index(Relation index);
const OperatorClass *operator_class_of(Relation index);
bool index_approximates(Relation index);

/* Takes apart the right side of a STRATEGY_BALL operator; false if either field is NULL. */
bool unpack_ball(Datum record, Argument *center, double *radius);

#endif
