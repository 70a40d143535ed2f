/*
 * sample.h: what a build learns from a sample of its rows before it trains on them.
 */
#ifndef PGSIEVE_CORE_SCANN_SAMPLE_H
#define PGSIEVE_CORE_SCANN_SAMPLE_H

#include "core/scann/draft.h"

/*
 * Sets the draft's clumps, origin, typical sizes and outlier distance. Moves the rows that are fit
 * for training to the front, in random order, and returns their number, which is at least 1.
 */
uint32_t describe_sample(Draft *draft, Entry *sample, uint32_t count);

#endif
