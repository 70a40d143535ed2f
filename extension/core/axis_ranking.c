/*
 * axis_ranking.c: an exact sort for training and a rough one for searching.
 */
#include "core/axis_ranking.h"

#include <stdlib.h>

#include "core/half.h"
#include "core/host.h"
#include "core/simd.h"

#define GRADES 32
#define GRADE_SHIFT 21 /* leaves two bits of the mantissa: four grades for each halving */

static int compare_axes(const void *left, const void *right) {
    const ScoredAxis *a = left, *b = right;

    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return (a->axis > b->axis) - (a->axis < b->axis);
}

void sort_axes(ScoredAxis *axes, uint32_t count) {
    qsort(axes, count, sizeof(ScoredAxis), compare_axes);
}

CLONED_FOR_CPU uint32_t rank_roughly(const float *scores, uint32_t count, float least,
                                     uint8_t *positions) {
    uint8_t kept[MAX_RANKED] = {0};
    uint32_t bits[MAX_RANKED] = {0};
    uint16_t places[GRADES + 1] = {0};
    uint32_t kept_count = 0, highest = 0;

    /* Positive floats are ordered as their bits are. */
    for (uint32_t i = 0; i < count; i++) {
        kept[kept_count] = (uint8_t)i;
        bits[kept_count] = (FloatBits){.value = scores[i]}.bits;
        highest = GREATER(highest, scores[i] > least ? bits[kept_count] : 0);
        kept_count += scores[i] > least;
    }
    if (kept_count == 0)
        return 0;
    for (uint32_t i = 0; i < kept_count; i++)
        bits[i] = LESSER((highest - bits[i]) >> GRADE_SHIFT, GRADES - 1);

    for (uint32_t i = 0; i < kept_count; i++)
        places[bits[i] + 1]++;
    for (uint32_t grade = 1, sum = 0; grade <= GRADES; grade++)
        places[grade] = (uint16_t)(sum += places[grade]);
    for (uint32_t i = 0; i < kept_count; i++)
        positions[places[bits[i]]++] = kept[i];
    return kept_count;
}
