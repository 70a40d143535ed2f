/*
 * relax.h: letting an ordered scan under a LIMIT be approximate.
 */
#ifndef PGSIEVE_PLANNER_RELAX_H
#define PGSIEVE_PLANNER_RELAX_H

void install_relaxing(void);

#endif
