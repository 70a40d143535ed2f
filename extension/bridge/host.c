/*
 * host.c: the server's side of core/common/host.h.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "core/common/host.h"

void (*host_pacer)(void);

void *host_alloc(size_t bytes) {
    return palloc_extended(bytes, MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
}

void *host_alloc_aligned(size_t bytes) {
    return palloc_aligned(bytes, 64, MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
}

void *host_realloc(void *memory, size_t bytes) {
    return repalloc_huge(memory, bytes);
}

void host_free(void *memory) {
    pfree(memory);
}

void host_check_interrupts(void) {
    CHECK_FOR_INTERRUPTS();
    if (host_pacer != NULL && INTERRUPTS_CAN_BE_PROCESSED())
        host_pacer();
}
