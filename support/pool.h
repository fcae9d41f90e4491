/* Tasks that each run in a forked child, several at a time. */
#ifndef UB_SUPPORT_POOL_H
#define UB_SUPPORT_POOL_H

#include "support/error.h"

typedef bool ub_task(void *context, int task, ub_error *error);

typedef struct {
    const char *noun; /* with the task's number, if there are several, it names one that crashed */
    int tasks;
    int width;         /* the most children at once */
    ub_task *work;     /* in the child. What it writes is lost, except in UB_SHARED memory */
    ub_task *finished; /* in the parent, in the order of the tasks; may be NULL */
    void *context;
    unsigned limit_s; /* on each task; 0 for none */
} ub_pool;

/* The first failure, crash or early exit ends all children and is the result. Children also die
 * with the calling thread, which must have no others. */
bool ub_pool_run(const ub_pool *pool, ub_error *error);

typedef bool ub_child_work(void *context, ub_error *error);

/* A pool of one, for work that may abort or that can be done only once a process. */
bool ub_run_in_child(const char *what, ub_child_work *work, void *context, unsigned limit_s,
                     ub_error *error);

#endif
