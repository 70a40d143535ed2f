/*
 * cutoff.c: ending an ordered scan at the first row beyond a bound on its distance.
 */
#include "planner/planner.h"

PG_FUNCTION_INFO_V1(pgsieve_end_scan);
Datum pgsieve_end_scan(PG_FUNCTION_ARGS) {
    PG_RETURN_BOOL(false);
}
