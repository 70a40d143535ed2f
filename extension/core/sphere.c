/*
 * sphere.c: exact distances and containment.
 */
#include "core/sphere.h"

#include <math.h>
#include <stddef.h>

#include "core/simd.h"

#define LANES 8

CLONED_FOR_CPU static double squared_distance(const float *a, const float *b, size_t dimensions) {
    double lanes[LANES] = {0};
    double sum = 0;
    size_t at = 0;

    for (; at + LANES <= dimensions; at += LANES)
#pragma GCC unroll 8
        for (size_t lane = 0; lane < LANES; lane++) {
            double gap = (double)a[at + lane] - b[at + lane];

            lanes[lane] += gap * gap;
        }
    for (; at < dimensions; at++)
        sum += ((double)a[at] - b[at]) * ((double)a[at] - b[at]);
    for (size_t lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    return sum;
}

double euclidean_distance(const float *a, const float *b, uint32_t dimensions) {
    return sqrt(squared_distance(a, b, dimensions));
}

bool sphere_contains(const Sphere *sphere, const float *point) {
    for (uint32_t axis = 0; axis < sphere->dimensions; axis++)
        if (fabs((double)sphere->center[axis] - point[axis]) > sphere->reach)
            return false;
    return euclidean_distance(sphere->center, point, sphere->dimensions) <= sphere->radius;
}
