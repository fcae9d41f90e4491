/* Puts experts in slots. Runs at set-up, on the host.
 *
 * Both policies fill slot_expert[ranks][slots_per_rank] and need ranks * slots_per_rank >= experts.
 * Every expert gets a slot. No rank holds two copies of an expert, so a rank with more slots than
 * there are experts leaves the rest empty (-1). */
#ifndef UB_SCHEDULER_PLACEMENT_H
#define UB_SCHEDULER_PLACEMENT_H

#include <stdbool.h>
#include <stdint.h>

/* Experts in order; spare slots start over from expert 0. */
void ub_place_contiguous(int experts, int ranks, int slots_per_rank, int32_t *slot_expert);

/* Gives each spare slot to the expert with the most load per copy, then packs the copies, heaviest
 * first, on the lightest rank with room. `load` has an entry per expert. False if out of memory. */
bool ub_place_balanced(const uint64_t *load, int experts, int ranks, int slots_per_rank,
                       int32_t *slot_expert);

#endif
