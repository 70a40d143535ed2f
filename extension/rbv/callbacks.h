/*
 * callbacks.h: what method.c puts in its Method, as am/method.h and storage/format.h describe.
 */
#ifndef PGSIEVE_RBV_CALLBACKS_H
#define PGSIEVE_RBV_CALLBACKS_H

#include "am/method.h"

void rbv_build(const SegmentBuild *build);
void rbv_verify(const Segment *segment);
double rbv_work_ns(const Work *work, uint32 width);
SearchEstimate rbv_estimate(const OperatorClass *operator_class, const Part *part,
                            const PlannedSearch *search);
int rbv_query_width(const OperatorClass *operator_class, const SearchQuery *query);
void *rbv_open_searcher(const SearchScope *scope);
void rbv_start_search(void *searcher, const SearchQuery *query);
void rbv_next_matches(void *searcher, Matches *matches);

#endif
