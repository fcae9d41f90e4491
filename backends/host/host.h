/* The host back end: ranks are processes, lanes are threads, windows are shared memory. */
#ifndef UB_BACKENDS_HOST_HOST_H
#define UB_BACKENDS_HOST_HOST_H

#include "backends/cpu/vector.h"
#include "backends/group.h"

typedef struct {
    const ub_vector *vector; /* the plan's atomic width must not exceed its own */
    double timeout_s;        /* of each wait */
} ub_host_options;

/* Assumed costs of an ordinary server, for the lane split. */
extern const ub_costs ub_host_costs;

/* Forks a process for each rank, runs `program` in each, and reports the first failure. */
bool ub_host_run(const ub_host_options *options, const ub_group *group, ub_program *program,
                 void *context, ub_error *error);

#endif
