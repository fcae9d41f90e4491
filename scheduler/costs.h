/* What the scheduler knows of a machine: plain numbers, which a system file exports. */
#ifndef UB_SCHEDULER_COSTS_H
#define UB_SCHEDULER_COSTS_H

#include <stdint.h>

typedef struct {
    double lane_gb_per_s;
    double latency_ns; /* to the average peer */
    int in_flight;     /* transfers that a lane overlaps; 0 for any number */
    double poll_ns, entry_ns;
    int rank_in_flight; /* as in_flight, for all of a rank's lanes together */
} ub_costs;

/* The paper's model of the lane split. With c of n lanes counting, E slots and k * B picks:
 *
 *     counting takes  slot_ns * E / c + count_fixed_ns            (beta, b1)
 *     sending takes   row_ns * k * B / (n - c) + send_fixed_ns    (alpha, b2)
 */
typedef struct {
    float slot_ns, count_fixed_ns;
    float row_ns, send_fixed_ns;
} ub_split_model;

ub_split_model ub_split_model_make(const ub_costs *costs, uint32_t wire_bytes, int slots_per_rank,
                                   int max_picks);

#endif
