/*
 * range.h: index paths for conditions such as `key <~> query <= radius`.
 */
#ifndef PGSIEVE_PLANNER_RANGE_H
#define PGSIEVE_PLANNER_RANGE_H

void install_range_planning(void);

#endif
