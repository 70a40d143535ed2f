/*
 * switch.h: what the files of the switch share. README.md explains it under "The switch".
 */
#ifndef PGSIEVE_PLANNER_SWITCH_H
#define PGSIEVE_PLANNER_SWITCH_H

#include "planner/planner.h"

/* Fetching a row by its TID from a page in memory. */
#define FETCH_ROW_NS 600.0

/* Starting another plan is not worth less. */
#define LEAST_BUDGET_NS 200000.0

/* What a search of no filter and no join always returns without switching. */
#define UNFILTERED_ROWS 200

/* The last two columns of both plans. A row of a join is known by its row of the searched table. */
#define ROW_ID_COLUMNS 2

/* What the planner tells the node. None of it may depend on the LIMIT or the OFFSET. */
typedef struct SwitchTerms {
    double plain_ns;     /* of the plain plan, without the distances of the rows that pass */
    double row_ns;       /* of fetching, filtering and joining a row that the index returns */
    double index_rows;   /* all that the index would return */
    double processes;    /* that share the plain plan */
    double least_rows;   /* to return before any switch */
    int sort_keys;       /* of the query; the plain plan has more, to break ties */
    bool can_end_early;  /* the plain plan may take far less than its estimate */
    bool is_under_limit; /* the ordered plan would be told the LIMIT, were it not for the node */
    bool is_volatile;    /* the filter is, and there is no join */
} SwitchTerms;

/* The members of the node's custom_private. The last two are NULL if there is no such clause. */
enum {
    PRIVATE_TERMS,
    PRIVATE_SCANS,
    PRIVATE_LIMIT,
    PRIVATE_OFFSET
};

/* paths.c */
typedef Path *PathLink; /* a field of one path that points at another */

List *path_inputs(Path *path);
Path *first_input(Path *path);
List *filters_of(const IndexPath *scan);
bool is_listed_kind(const Path *path);
Path *copy_path(const Path *path);
bool is_prefilter(const Path *path);

/* plain_path.c: each gives NULL where it cannot be done. */
Path *with_row_ids(PlannerInfo *root, Path *path, RelOptInfo *table, PathTarget *columns);
Path *sorted_plain_path(PlannerInfo *root, RelOptInfo *rel, RelOptInfo *table, PathTarget *columns,
                        List *pathkeys, bool may_use_workers);

/* switch_cost.c */
double table_scan_ns(double pages, double rows);
double distance_ns(const ScanKeyData *center);
Selectivity guessed_share(PlannerInfo *root, const IndexPath *scan);
SwitchTerms estimate_terms(Path *ordered, List *scans, Path *plain);

/* search_nodes.c */
typedef struct SearchNodes {
    List *indexes; /* the OIDs to look for */
    List *scans;   /* IndexScanStates */
    List *joined;  /* MaterialStates, in each of which a row of the scans must find a match */
} SearchNodes;

void find_search_nodes(SearchNodes *found, PlanState *node);
bool joins_nothing(const SearchNodes *nodes);

/* returned_rows.c */
typedef struct ReturnedRows ReturnedRows;

typedef enum RowPlace {
    ROW_RETURNED,
    ROW_MISSED, /* nearer than a row that was returned */
    ROW_AHEAD
} RowPlace;

ReturnedRows *returned_rows_create(Plan *plain);
void returned_rows_clear(ReturnedRows *rows);
Size returned_rows_bytes(const ReturnedRows *rows);

/* False if a join made the row before it from the same one. */
bool returned_rows_add(ReturnedRows *rows, TupleTableSlot *row);
RowPlace returned_rows_place(ReturnedRows *rows, TupleTableSlot *row);

/* verdicts.c */
typedef struct Verdicts Verdicts;

Verdicts *verdicts_create(void);
void verdicts_clear(Verdicts *verdicts);
Size verdicts_bytes(const Verdicts *verdicts);
void note_verdicts(PlanState *scan, Verdicts *verdicts);
void reuse_verdicts(PlanState *plan, Verdicts *verdicts);

/* trial.c */
typedef struct Trial Trial;

typedef struct TrialWork {
    double allowed_ns;
    double spent_ns;
    double needed_ns; /* at least, if it gave up */
} TrialWork;

Trial *trial_create(PlanState *plan);

/* False if the plan gave up before its first row. */
bool trial_run(Trial *trial, TrialWork *work, TupleTableSlot **first);

/* plain_rows.c: the plain plan's rows, in order. */
typedef struct PlainRun {
    PlanState *plan; /* NULL until it is needed */
    int64 bound;     /* its sort keeps so many rows; -1 for all */
} PlainRun;

typedef struct PlainRows {
    CustomScanState *node;
    int flags; /* for ExecInitNode */
    int sort_keys;
    Verdicts *verdicts; /* of a volatile filter, or NULL */
    PlainRun full;
    PlainRun tried;
    Trial *trial;
    PlainRun *current;
    TupleTableSlot *pending;
    int64 rows_read;
    bool is_done;
} PlainRows;

void plain_rows_prepare(PlainRows *rows);
void plain_rows_start(PlainRows *rows, int64 wanted);
bool plain_rows_try(PlainRows *rows, int64 wanted, TrialWork *work);
TupleTableSlot *plain_rows_next(PlainRows *rows);

#endif
