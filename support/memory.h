/* Large, lazily backed memory, and how much of it the machine has. */
#ifndef UB_SUPPORT_MEMORY_H
#define UB_SUPPORT_MEMORY_H

#include <stddef.h>
#include <stdint.h>

#include "support/error.h"

/* Zeroed address space that costs memory only where it is touched. Starts zeroed itself. */
typedef struct {
    char *base;
    uint64_t bytes;
} ub_mapping;

typedef enum {
    UB_PRIVATE,
    UB_SHARED, /* with the children forked later */
    UB_DENSE,  /* private, and touched all over: huge pages are worth their waste */
} ub_sharing;

/* `what` names the memory in the error. */
bool ub_map(ub_mapping *mapping, uint64_t count, uint64_t bytes_each, ub_sharing sharing,
            const char *what, ub_error *error);
void ub_unmap(ub_mapping *mapping);

/* Makes a dense mapping, which may be empty, hold at least so many bytes. It keeps its contents and
 * may move. False when out of memory. */
bool ub_map_grow(ub_mapping *mapping, uint64_t bytes);

/* Gives the next `bytes` of `memory`, on a cache line of their own. With no memory, it only adds up
 * the sizes. */
static inline void *ub_carve(char *memory, uint64_t *used, uint64_t bytes)
{
    uint64_t at = *used;
    *used += (bytes + 63) / 64 * 64;
    return memory ? memory + at : NULL;
}

/* What this process could still use: the least of the kernel's estimate and its cgroup's limit. */
double ub_available_bytes(void);

/* The most address space that this process may reserve. */
double ub_address_space_bytes(void);

/* The processors that this process may run on. */
int ub_core_count(void);

#endif
