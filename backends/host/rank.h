/* One rank of the host back end: its lanes' threads, and the core compiled for them. */
#ifndef UB_BACKENDS_HOST_RANK_H
#define UB_BACKENDS_HOST_RANK_H

#include "backends/host/host.h"
#include "backends/host/wait.h"

/* What a rank is given of the group's shared memory. */
typedef struct {
    int rank;
    char *windows;
    uint64_t window_stride;
    ub_gate *gate;
    ub_patience patience;
    int64_t origin_ns; /* of the group's clock */
    const ub_vector *vector;
} ub_host_seat;

bool ub_host_rank_run(ub_host_seat *seat, const ub_group *group, ub_program *program, void *context,
                      ub_error *error);

#endif
