/*
 * sieve.h: three ways to narrow a window's rows, from the cheapest to the sharpest. None of them
 * ever drops a row that contains one of the probe's points.
 */
#ifndef PGSIEVE_RBV_SIEVE_H
#define PGSIEVE_RBV_SIEVE_H

#include "rbv/probe.h"
#include "rbv/window.h"

/* Checking this many spheres costs about as much as one more round of columns. */
#define FEW_ROWS 8

/* Starts `survivors` from those of the parent probe, or from all rows if `before` is NULL. */
void sieve_lines(const Window *window, const Probe *probe, const Survivors *before,
                 Survivors *survivors);

/* Takes and returns about how many rows survive. `parent` may be NULL. */
uint32 sieve_by_boxes(const Window *window, Probe *probe, const Probe *parent, uint32 rows,
                      Survivors *survivors);

#define OWN_RADIUS (-1.0F)

/* Keeps the rows whose packed center may be within that radius of a point. Needs probe_measure. */
void sieve_by_cells(const Window *window, Probe *probe, float given_radius, Survivors *survivors);

#endif
