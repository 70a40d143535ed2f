/*
 * probe.c: making trees of probes, placing them in a segment, and trying them on spheres.
 */
#include "rbv/probe.h"

#include <float.h>

static void grow(Probe *probe, const float *const *points, uint32 count, Probe **unused) {
    probe->points = points;
    probe->point_count = count;
    probe->middle = count == 1 ? *points : NULL;
    probe->spread = 0;
    probe->halves = count == 1 ? NULL : *unused;
    if (count == 1)
        return;
    *unused += 2;
    grow(&probe->halves[0], points, count / 2, unused);
    grow(&probe->halves[1], points + count / 2, count - count / 2, unused);
}

Probe *probes_create(const float *const *points, uint32 point_count, uint32 *root_count) {
    uint32 roots = DIVIDE_UP(point_count, MAX_PROBE_POINTS);
    Probe *probes = palloc_extended((2 * point_count - roots) * sizeof(Probe), MCXT_ALLOC_HUGE);
    Probe *unused = probes + roots;

    for (uint32 root = 0; root < roots; root++) {
        uint32 first = root * MAX_PROBE_POINTS;

        grow(&probes[root], points + first, Min(point_count - first, MAX_PROBE_POINTS), &unused);
    }
    *root_count = roots;
    return probes;
}

void probe_measure(Probe *probe, uint32 dimensions) {
    float *middle;

    if (probe->middle != NULL)
        return;
    middle = palloc(dimensions * sizeof(float));
    probe->spread = ball_around(probe->points, probe->point_count, dimensions, middle);
    probe->middle = middle;
}

/* One test of the middle often rules out all the points. */
Verdict probe_judge_halves(const PackedSphere *sphere, Probe *probe, uint32 dimensions) {
    Verdict verdict;

    probe_measure(probe, dimensions);
    if (probe->spread < sphere->radius &&
        !may_contain_near(sphere, probe->middle, probe->spread, dimensions))
        return POINT_OUTSIDE;
    verdict = probe_judge(sphere, &probe->halves[0], dimensions);
    return verdict != POINT_OUTSIDE ? verdict : probe_judge(sphere, &probe->halves[1], dimensions);
}

void probe_locate(Probe *probe, const Layout *layout) {
    Probe *halves = probe->halves;

    probe->has_box_plan = probe->has_cell_plan = false;
    if (halves == NULL) {
        probe->nearest = probe->farthest =
            (float)euclidean_distance(layout->pivot, *probe->points, layout->dimensions);
        if (layout->grid != NULL)
            extent_of_ball(layout->grid, *probe->points, (Shell){probe->nearest, probe->farthest},
                           &probe->extent);
        box_bins_locate(&layout->boxes, *probe->points, &probe->bins);
        return;
    }
    probe_locate(&halves[0], layout);
    probe_locate(&halves[1], layout);
    probe->nearest = Min(halves[0].nearest, halves[1].nearest);
    probe->farthest = Max(halves[0].farthest, halves[1].farthest);
    extents_join(&halves[0].extent, &halves[1].extent, &probe->extent);
    bin_ranges_join(&halves[0].bins, &halves[1].bins, &probe->bins);
}

void probe_widen(Probe *probe, const Layout *layout, double radius) {
    double nearest = Min(probe->nearest, FLT_MAX) * (1 - 1e-6) - FLT_MIN;
    double farthest = probe->farthest * (1 + 1e-6) + FLT_MIN;

    probe->nearest = (float)(nearest - radius);
    probe->farthest = (float)(farthest + radius);
    if (layout->grid != NULL)
        extent_of_ball(
            layout->grid, *probe->points,
            (Shell){probe->nearest, probe->farthest, nextafterf((float)Max(radius, 0), INFINITY)},
            &probe->extent);
}
