/*
 * host.h: what core/ needs from the program around it.
 *
 * The extension maps these to the current memory context and to query cancellation, so any of
 * them may leave by longjmp: core/ must own nothing but memory from host_alloc.
 */
#ifndef PGSIEVE_CORE_COMMON_HOST_H
#define PGSIEVE_CORE_COMMON_HOST_H

#include <stddef.h>

/* Zeroed, 8-byte aligned, never NULL. */
void *host_alloc(size_t bytes);
void *host_alloc_aligned(size_t bytes); /* the same on a cache line; not for host_realloc */
void *host_realloc(void *memory, size_t bytes);
void host_free(void *memory);
void host_check_interrupts(void);

/* If set, the extension's host_check_interrupts calls it too, unless a buffer is locked. */
extern void (*host_pacer)(void);

/* host_realloc for an array that starts as NULL. */
static inline void *host_resize(void *memory, size_t bytes) {
    return memory != NULL ? host_realloc(memory, bytes) : host_alloc(bytes);
}

#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define DIVIDE_UP(a, b) (((a) + (b) - 1) / (b))

#endif
