/*
 * probe.h: the points of a search, as one segment sees them.
 *
 * Shifted traces of one clip lie close together, so what rules a row out for one often does for
 * its neighbours in the array. Probes therefore form trees: a probe of several points reads the
 * vectors that serve them all, or the cells around their middle, and leaves the remaining rows to
 * its two halves.
 */
#ifndef PGSIEVE_RBV_PROBE_H
#define PGSIEVE_RBV_PROBE_H

#include "rbv/layout.h"

#define MAX_PROBE_POINTS 32
#define MOST_JUDGED_SINGLY 4

typedef struct Probe {
    const float *const *points;
    uint32 point_count;
    struct Probe *halves; /* NULL for one point */

    float nearest; /* the points' distances from the pivot */
    float farthest;
    Extent extent;
    BinRanges bins;

    /* Made on first use. */
    const float *middle;
    float spread; /* no point is farther than this from the middle */
    bool has_box_plan;
    bool has_cell_plan;
    BoxPlan box_plan;
    uint32 cell_column_count;
    uint8 cell_columns[MAX_CELL_COLUMNS];
} Probe;

/* Gives the roots of trees that together hold the points, which must stay where they are. */
Probe *probes_create(const float *const *points, uint32 point_count, uint32 *root_count);

/* Sets the middle and the spread, unless they are known. */
void probe_measure(Probe *probe, uint32 dimensions);

/* Readies a whole tree for another segment. */
void probe_locate(Probe *probe, const Layout *layout);

/* Lets a located probe meet the lines of all centers within `radius` of its points. */
void probe_widen(Probe *probe, const Layout *layout, double radius);

/* For probe_judge alone. */
Verdict probe_judge_halves(const PackedSphere *sphere, Probe *probe, uint32 dimensions);

/* As judge_point, for the first of the points that is not outside. */
static inline Verdict probe_judge(const PackedSphere *sphere, Probe *probe, uint32 dimensions) {
    Verdict verdict = POINT_OUTSIDE;

    if (probe->point_count > MOST_JUDGED_SINGLY)
        return probe_judge_halves(sphere, probe, dimensions);
    for (uint32 i = 0; i < probe->point_count && verdict == POINT_OUTSIDE; i++)
        verdict = judge_point(sphere, probe->points[i], dimensions);
    return verdict;
}

#endif
