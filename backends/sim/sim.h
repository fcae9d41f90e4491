/* The simulated back end: every lane of every rank is a coroutine in the calling thread. */
#ifndef UB_BACKENDS_SIM_SIM_H
#define UB_BACKENDS_SIM_SIM_H

#include "backends/group.h"
#include "simmodel/network.h"

typedef struct {
    const ub_system *system;
    const ub_fabric *fabric;
    ub_network_model network; /* `flow` works once a process */
} ub_sim_options;

/* What the scheduler is told of the first `ranks` ranks of a system. */
ub_costs ub_sim_costs(const ub_system *system, int ranks);
void ub_sim_hop_classes(const ub_system *system, int ranks, uint8_t *hop_classes);

/* The memory that the simulator itself needs, beyond the windows and the members. */
double ub_sim_memory_bytes(const ub_system *system, const ub_plan *plan);

/* Runs `program` for each rank, from time 0, and reports the first failure. A wait gives up when
 * nothing is left that could end it. */
bool ub_sim_run(const ub_sim_options *options, const ub_group *group, ub_program *program,
                void *context, ub_error *error);

#endif
