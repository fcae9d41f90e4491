/* One MoE layer of a deployment: its exchange as the library lays it out (exchange.c), and its time
 * in closed form (estimate.c) or on the simulator (simulate.c). */
#ifndef UB_EXPERIMENTS_PLAN_LAYER_H
#define UB_EXPERIMENTS_PLAN_LAYER_H

#include "experiments/plan/step.h"
#include "scheduler/slot_rows.h"

/* What the estimate and the simulation both start from. */
typedef struct {
    const ub_layer_placement *placement;
    ub_faults faults;
    double slowest_factor;  /* 1 without a slow rank */
    ub_group_layout layout; /* for whole rows */
} ub_exchange;

bool ub_exchange_open(ub_exchange *exchange, const ub_deployment *what, ub_error *error);

/* Every protocol delivers the layout that the engine's own does, since the engine's overheads have
 * the work that this leaves to it. */
int ub_engine_layout(const ub_deployment *what);

/* Across network cards, prefill sends a token to each node once, and the node passes it on. The
 * library has no such protocol, so that is only ever estimated. */
bool ub_forwards_in_nodes(const ub_deployment *what);

/* Gives a replay that has a machine the deployment's shape and protocol. */
bool ub_exchange_design(ub_replay *replay, const ub_deployment *what, ub_error *error);

/* The simulation checks every row and sum, and needs a process of its own. */
ub_layer ub_layer_estimate(const ub_deployment *what, const ub_exchange *exchange);
bool ub_layer_simulate(const ub_deployment *what, ub_layer *layer, ub_error *error);

/* Simulates one given batch, and gives only its dispatch and combine. */
bool ub_layer_play(const ub_deployment *what, const ub_placed_batch *batch, ub_layer *layer,
                   ub_error *error);
/* It has no hop classes. */
ub_placed_batch ub_placed_batch_of(const ub_deployment *what, const int32_t *slot_expert,
                                   const int32_t *ids);

/* By the roofline, for a healthy rank whose slots have so many rows. */
double ub_rank_experts_us(const ub_deployment *what, const uint32_t *slot_rows);

/* About the memory that a simulation touches; and how many such may run at once, of `jobs` as in
 * ub_predictor. Bad input if none fits. */
double ub_layer_bytes(const ub_deployment *what);
bool ub_layers_at_once(int jobs, double bytes_each, int *width, ub_error *error);

#endif
