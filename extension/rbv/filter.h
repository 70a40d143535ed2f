/*
 * filter.h: the filters, in the order in which they are applied. None but the first ever drops a
 * row that contains one of the group's points.
 */
#ifndef PGSIEVE_RBV_FILTER_H
#define PGSIEVE_RBV_FILTER_H

#include "rbv/point_group.h"
#include "rbv/zone_range.h"

/* Refining this many rows is taken to cost as much as one more round. */
#define FEW_ROWS 8

/* Sets `candidates` to the rows that pass the range's row filter, and returns their number. */
uint32 filter_by_columns(const ZoneRange *range, CandidateRows *candidates);

/* Sets `candidates` to the parent group's, or all rows if `before` is NULL, less whole zones. */
void filter_by_zone_map(const ZoneRange *range, const PointGroup *group,
                        const CandidateRows *before, CandidateRows *candidates);

/* Takes and returns an estimate of the number of candidates. `parent` is NULL for a root. */
uint32 filter_by_bit_vectors(const ZoneRange *range, PointGroup *group, const PointGroup *parent,
                             uint32 rows, CandidateRows *candidates);

/* The cell filter costs the same however sparse a zone is. It needs this many candidates a zone. */
#define DENSE_FOR_ONE_POINT 2
#define DENSE_FOR_SEVERAL 64

static inline bool cells_pay_for_one_point(uint32 rows, const CandidateRows *candidates) {
    return rows > 4 * FEW_ROWS + candidates->live_count * DENSE_FOR_ONE_POINT;
}

#define OWN_RADIUS (-1.0F)

/*
 * Keeps the rows whose packed center may be within `given_radius` of the centroid. OWN_RADIUS means
 * the largest radius of the row's zone plus the spread. Needs group_measure.
 */
void filter_by_cells(const ZoneRange *range, PointGroup *group, float given_radius,
                     CandidateRows *candidates);

#endif
