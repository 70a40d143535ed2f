/*
 * calibration.h: measuring the margins that a segment's stopping rule needs for each recall.
 */
#ifndef PGSIEVE_CORE_SCANN_CALIBRATION_H
#define PGSIEVE_CORE_SCANN_CALIBRATION_H

#include "core/scann/ground_truth.h"

/* Fills in the model's calibration, once the nodes are complete and `truth` has seen every row. */
void calibrate(const Draft *draft, GroundTruth *truth);

/* The planner's guess at the rows within a distance: exponential between the measured points. */
double rows_within(const Calibration *calibration, double distance);

#endif
