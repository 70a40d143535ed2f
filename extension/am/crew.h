/*
 * crew.h: spreading the computing of a build over PostgreSQL's parallel workers.
 *
 * The leader fills some shared memory and has a round of numbered tasks run on it. Tasks touch
 * nothing else, so the result does not depend on who ran them, or on there being any workers.
 */
#ifndef PGSIEVE_AM_CREW_H
#define PGSIEVE_AM_CREW_H

#include "storage/format.h"

#include "storage/shm_toc.h"

typedef struct Crew Crew;

/* `own` starts as NULL in each process, which may keep something there between tasks. */
typedef void (*CrewTask)(char *shared, void **own, uint32 number);

/* How many workers CREATE INDEX may ask for; none in a merge. */
int crew_size(const SegmentBuild *build);

/* `entry_point` names an exported parallel_worker_main_type that calls crew_work with `task`. */
Crew *crew_start(int workers, size_t shared_bytes, const char *entry_point, CrewTask task);
char *crew_memory(const Crew *crew);

/* The leader is free between these two, and joins in the tasks in the second. */
void crew_begin_round(Crew *crew, uint32 tasks);
void crew_finish_round(Crew *crew);

/* Returns how many workers there were. */
int crew_end(Crew *crew);

void crew_work(shm_toc *contents, CrewTask task);

#endif
