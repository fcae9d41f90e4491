/* Work that may abort, or that can be done only once a process, done in a forked child. */
#ifndef UB_SUPPORT_CHILD_H
#define UB_SUPPORT_CHILD_H

#include <stddef.h>

#include "support/error.h"

typedef bool ub_child_work(void *context, ub_error *error);

/* Runs `work` in a child and brings back its result and error. A crash, an early exit, or a run of
 * more than `limit_s` seconds (0 for no limit) is a failure whose text begins with `what`. The
 * child dies with the calling thread. What it writes is lost, except in ub_shared_alloc memory. */
bool ub_run_in_child(const char *what, ub_child_work *work, void *context, unsigned limit_s,
                     ub_error *error);

/* Zeroed memory that stays shared across a fork. NULL when out of memory. */
void *ub_shared_alloc(size_t bytes);
void ub_shared_free(void *memory, size_t bytes);

#endif
