/* Placing a layer's experts again as its traffic drifts (docs/design/balancing.md). It runs on the
 * host, and its result depends on its arguments alone. */
#ifndef UB_SCHEDULER_REBALANCE_H
#define UB_SCHEDULER_REBALANCE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* As ubep_traffic, but that `experts` counts a shared one. The placement is sound. */
typedef struct {
    int ranks, slots_per_rank, experts;
    const int32_t *slot_expert;
    const uint64_t *recent_rows, *earlier_rows; /* the second may be NULL */
    double row_ns, move_ns;
    bool shared_expert;
    void *scratch; /* of ub_rebalance_bytes */
} ub_traffic;

/* As ubep_rebalancing. */
typedef struct {
    int moves;
    double imbalance_before, imbalance_after;
    double saving_ns, copying_ns;
} ub_rebalancing;

size_t ub_rebalance_bytes(size_t slots);

/* Fills slot_expert[ranks][slots_per_rank], which may be the traffic's own. */
void ub_rebalance(const ub_traffic *traffic, int32_t *slot_expert, ub_rebalancing *outcome);

#endif
