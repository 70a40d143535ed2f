/*
 * rotation.h: a fixed random rotation, after which any vector's coordinates look Gaussian.
 */
#ifndef PGSIEVE_CORE_SCANN_ROTATION_H
#define PGSIEVE_CORE_SCANN_ROTATION_H

#include "core/common/floats.h"

/* The greatest padded length of a vector. */
#define MOST_LENGTH 16000

/* Returns how far rounding may have moved the vector, relative to its norm. */
float rotate(float *values, uint32_t length);

#endif
