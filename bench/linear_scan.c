/*
 * linear_scan.c: the baseline of bench/rbv.py. It tries every sphere, and leaves each as soon as
 * the point is known to be outside, which is nearly always after the first 16 coordinates.
 *
 * LANES is the number of floats in one of the registers that the extension's kernels use.
 */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define STEP 16
#define ROWS_AHEAD 24

typedef float Floats __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t Lanes __attribute__((vector_size(LANES * sizeof(float))));

static inline Floats load(const float *from) {
    Floats loaded;

    memcpy(&loaded, from, sizeof(loaded));
    return loaded;
}

static inline float sum_lanes(Floats values) {
    Lanes numbers;

    for (int lane = 0; lane < LANES; lane++)
        numbers[lane] = lane;
#pragma GCC unroll 4
    for (int half = LANES / 2; half > 0; half /= 2)
        values += __builtin_shuffle(values, numbers ^ half);
    return values[0];
}

/* A gap beyond the reach sets every bit of its square. That NaN fails the test of the sum. */
static inline int contains(const float *center, float radius, float reach, const float *point,
                           size_t dimensions) {
    Floats sums = {0};

    for (size_t step = 0; step < dimensions; step += STEP) {
#pragma GCC unroll 4
        for (size_t lane = 0; lane < STEP; lane += LANES) {
            Floats gaps = load(center + step + lane) - load(point + step + lane);
            Floats squares = gaps * gaps;

            sums += (Floats)((Lanes)squares | (squares > reach * reach));
        }
        if (!(sum_lanes(sums) <= radius * radius))
            return 0;
    }
    return 1;
}

/* Lists and counts the rows that contain the point. `dimensions` is a multiple of STEP. */
size_t linear_scan(const float *centers, const float *radii, const float *reaches, size_t rows,
                   size_t dimensions, const float *point, int64_t *found) {
    size_t count = 0;

    for (size_t row = 0; row < rows; row++) {
        if (row + ROWS_AHEAD < rows)
            __builtin_prefetch(centers + (row + ROWS_AHEAD) * dimensions);
        if (contains(centers + row * dimensions, radii[row], reaches[row], point, dimensions))
            found[count++] = (int64_t)row;
    }
    return count;
}
