/*
 * packed_sphere.c: packing a sphere, and testing a point on it at each SIMD level.
 *
 * The test works in the sphere's units, where an underflow is far below the slack for packing, and
 * an overflow cannot give a wrong answer, only POINT_MAYBE. Every level adds in the same order.
 */
#include "core/rbv/packed_sphere.h"

#include <string.h>

#include "core/common/floats.h"
#include "core/common/intrinsics.h"

#define STEP 16
#define ROUNDING_MARGIN 1e-4F /* covers a float32 sum of 16,000 squares, STEP at a time */

SIMD_CLONES(avx2, void, pack_sphere, (const Sphere *sphere, PackedSphere *restrict packed),
            (sphere, packed)) {
    float largest = floats_largest_magnitude(sphere->center, sphere->dimensions);
    int exponent;

    if (isfinite(sphere->reach))
        largest = GREATER(largest, sphere->reach);
    frexpf(GREATER(largest, 0x1p-110F), &exponent);

    memset(packed, 0, packed_sphere_bytes(sphere->dimensions));
    packed->radius = sphere->radius;
    packed->reach = sphere->reach;
    packed->scale = ldexpf(1, 15 - exponent);
    for (size_t axis = 0; axis < sphere->dimensions; axis++) {
        int32_t units = (int32_t)round_float(sphere->center[axis] * packed->scale);

        packed->center[axis] = (int16_t)GREATER(-INT16_MAX, LESSER(units, INT16_MAX));
    }
}

SIMD_CLONES(avx2, void, unpack_center,
            (const PackedSphere *sphere, uint32_t dimensions, float *restrict center),
            (sphere, dimensions, center)) {
    for (size_t axis = 0; axis < dimensions; axis++)
        center[axis] = packed_coordinate(sphere, axis);
}

void unpack_axis(PackedSpheres spheres, uint32_t axis, float *coordinates) {
    host_check_interrupts();
    for (uint32_t i = 0; i < spheres.count; i++)
        coordinates[i] = packed_coordinate(packed_sphere_at(spheres, i), axis);
}

double packed_distance(const PackedSphere *sphere, const float *point, uint32_t dimensions,
                       float *scratch) {
    unpack_center(sphere, dimensions, scratch);
    return euclidean_distance(scratch, point, dimensions);
}

float *packed_distances(PackedSpheres spheres, const float *point) {
    float *distances = host_alloc(spheres.count * sizeof(float));
    float *scratch = host_alloc(spheres.dimensions * sizeof(float));

    for (uint32_t i = 0; i < spheres.count; i++)
        distances[i] = (float)packed_distance(packed_sphere_at(spheres, i), point,
                                              spheres.dimensions, scratch);
    host_free(scratch);
    return distances;
}

double packed_radius(const PackedSphere *sphere, uint32_t dimensions) {
    double radius = LESSER(sphere->radius, sphere->reach * sqrt(dimensions));

    return (radius + packing_error(sphere, dimensions)) * (1 + 1e-6);
}

typedef struct Gaps {
    float squares;
    float widest;
} Gaps;

/* Compares STEP coordinates. Squares are added by folding the upper half onto the lower. */
typedef Gaps (*StepKernel)(const int16_t *center, const float *point, float scale);

ALWAYS_INLINE PointTest test_packed(StepKernel kernel, const PackedSphere *sphere,
                                    const float *point, float spread, uint32_t dimensions) {
    float slack = sqrtf((float)dimensions);
    float radius = (sphere->radius + spread) * sphere->scale;
    float reach = (sphere->reach + spread) * sphere->scale;
    float outer = (radius + slack) * (1 + ROUNDING_MARGIN);
    float inner = radius * (1 - ROUNDING_MARGIN) - slack;
    Gaps total = {0, 0};

    for (uint32_t at = 0; at < dimensions;) {
        Gaps gaps;

        if (at + STEP <= dimensions) {
            gaps = kernel(sphere->center + at, point + at, sphere->scale);
            at += STEP;
        } else {
            gaps.widest = fabsf(point[at] * sphere->scale - sphere->center[at]);
            gaps.squares = gaps.widest * gaps.widest;
            at++;
        }
        total.squares += gaps.squares;
        total.widest = GREATER(total.widest, gaps.widest);
        if (total.squares > outer * outer || total.widest > reach + 2)
            return POINT_OUTSIDE;
    }
    return inner > 0 && total.squares < inner * inner && total.widest < reach - 2 ? POINT_INSIDE
                                                                                  : POINT_MAYBE;
}

ALWAYS_INLINE Gaps step_plain(const int16_t *center, const float *point, float scale) {
    float squares[STEP];
    float widest = 0;

    for (int lane = 0; lane < STEP; lane++) {
        float gap = fabsf(point[lane] * scale - center[lane]);

        squares[lane] = gap * gap;
        widest = GREATER(widest, gap);
    }
    for (int half = STEP / 2; half > 0; half /= 2)
        for (int lane = 0; lane < half; lane++)
            squares[lane] += squares[lane + half];
    return (Gaps){squares[0], widest};
}

static PointTest test_point_plain(const PackedSphere *sphere, const float *point, float spread,
                                  uint32_t dimensions) {
    return test_packed(step_plain, sphere, point, spread, dimensions);
}

#ifdef SIMD_X86
TARGET_AVX2 ALWAYS_INLINE Gaps fold_x86(__m256 low, __m256 high) {
    __m256 sign = _mm256_set1_ps(-0.0F);
    __m256 squares8 = _mm256_add_ps(_mm256_mul_ps(low, low), _mm256_mul_ps(high, high));
    __m256 widest8 = _mm256_max_ps(_mm256_andnot_ps(sign, low), _mm256_andnot_ps(sign, high));
    __m128 squares =
        _mm_add_ps(_mm256_castps256_ps128(squares8), _mm256_extractf128_ps(squares8, 1));
    __m128 widest = _mm_max_ps(_mm256_castps256_ps128(widest8), _mm256_extractf128_ps(widest8, 1));

    squares = _mm_add_ps(squares, _mm_movehl_ps(squares, squares));
    widest = _mm_max_ps(widest, _mm_movehl_ps(widest, widest));
    return (Gaps){_mm_cvtss_f32(_mm_add_ss(squares, _mm_movehdup_ps(squares))),
                  _mm_cvtss_f32(_mm_max_ss(widest, _mm_movehdup_ps(widest)))};
}

TARGET_AVX2 ALWAYS_INLINE __m256 gaps_avx2(const int16_t *center, const float *point, float scale) {
    __m256i units = _mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i *)center));

    return _mm256_sub_ps(_mm256_mul_ps(_mm256_loadu_ps(point), _mm256_set1_ps(scale)),
                         _mm256_cvtepi32_ps(units));
}

TARGET_AVX2 ALWAYS_INLINE Gaps step_avx2(const int16_t *center, const float *point, float scale) {
    return fold_x86(gaps_avx2(center, point, scale), gaps_avx2(center + 8, point + 8, scale));
}

TARGET_AVX2 static PointTest test_point_avx2(const PackedSphere *sphere, const float *point,
                                             float spread, uint32_t dimensions) {
    return test_packed(step_avx2, sphere, point, spread, dimensions);
}
#endif

#ifdef SIMD_ARM
ALWAYS_INLINE Gaps step_neon(const int16_t *center, const float *point, float scale) {
    float32x4_t widest = vdupq_n_f32(0);
    float32x4_t squares[4], sums;

#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++) {
        float32x4_t gaps = vabdq_f32(vmulq_n_f32(vld1q_f32(point + 4 * i), scale),
                                     vcvtq_f32_s32(vmovl_s16(vld1_s16(center + 4 * i))));

        squares[i] = vmulq_f32(gaps, gaps);
        widest = vmaxq_f32(widest, gaps);
    }
    sums = vaddq_f32(vaddq_f32(squares[0], squares[2]), vaddq_f32(squares[1], squares[3]));
    return (Gaps){vaddv_f32(vadd_f32(vget_low_f32(sums), vget_high_f32(sums))), vmaxvq_f32(widest)};
}

static PointTest test_point_neon(const PackedSphere *sphere, const float *point, float spread,
                                 uint32_t dimensions) {
    return test_packed(step_neon, sphere, point, spread, dimensions);
}
#endif

/* AVX-512 would gain nothing: the folding, not the width, takes the time. */
static __typeof__(test_point_plain) *const point_tests[SIMD_LEVELS] =
    SIMD_TABLE(test_point_plain, test_point_neon, test_point_avx2, test_point_avx2);

PointTest test_point(const PackedSphere *sphere, const float *point, uint32_t dimensions) {
    return point_tests[simd_level](sphere, point, 0, dimensions);
}

/* The margin covers the rounding of a reach plus the spread, which may be very many units. */
bool may_contain_near(const PackedSphere *sphere, const float *point, float spread,
                      uint32_t dimensions) {
    return point_tests[simd_level](sphere, point, spread * (1 + ROUNDING_MARGIN), dimensions) !=
           POINT_OUTSIDE;
}
