/*
 * containment.h: finding the rows that contain any of some points, a window at a time.
 */
#ifndef PGSIEVE_RBV_CONTAINMENT_H
#define PGSIEVE_RBV_CONTAINMENT_H

#include "am/method.h"
#include "rbv/window.h"

typedef struct Containment Containment;

/* The rows that one window gave. */
typedef struct Found {
    uint32 *rows;
    uint32 count;
    bool has_close_call; /* one that only the heap value can decide */
} Found;

Containment *containment_open(const SearchScope *scope);

/* The points must stay where they are until the next start. */
void containment_start(Containment *search, const float *const *points, uint32 point_count);

/* The result lasts until the next call. `also_show`, unless NULL, is shown each row that is found.
 */
const Found *containment_search(Containment *search, const Window *window,
                                const SphereVisitor *also_show);

#endif
