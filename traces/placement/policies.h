/* Placements fitted to a demand. Each fills slot_expert[ranks][slots_per_rank], needs a slot for
 * every expert, leaves none empty, and is false if out of memory. An expert's copies share its load
 * equally. */
#ifndef UB_TRACES_PLACEMENT_POLICIES_H
#define UB_TRACES_PLACEMENT_POLICIES_H

#include "traces/placement/demand.h"
#include "traces/placement/hops.h"

/* Loads closer than this share of them differ by rounding alone. */
#define UB_LOAD_ROUNDING 1e-12

/* The global policy of DeepSeek's EPLB. It may give a rank twins: two copies of one expert. */
bool ub_place_eplb(const ub_demand *demand, int slots_per_rank, int32_t *slot_expert);

/* Ours. Its busiest rank carries no more than under ub_place_eplb, and it has twins only where it
 * finds no other way to that. With `forbids_twins`, which needs slots_per_rank <= experts, the
 * bound gives way instead. */
bool ub_place_ubep(const ub_demand *demand, const ub_hops *hops, int slots_per_rank,
                   bool forbids_twins, int32_t *slot_expert);

#endif
