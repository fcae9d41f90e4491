/* The rule that places experts again. It needs no group. */
#include "scheduler/rebalance.h"

#include <math.h>

#include "api/calls.h"

enum { MOST_SLOTS = 1 << 24 };

static bool check_traffic(const ubep_traffic *given, ub_error *error)
{
    if (!ub_check_range("ranks", given->ranks, 1, MOST_SLOTS, error) ||
        !ub_check_range("slots_per_rank", given->slots_per_rank, 1, MOST_SLOTS / given->ranks,
                        error) ||
        !ub_check_range("shared_expert", given->shared_expert, 0, 1, error) ||
        !ub_check_range("experts", given->experts, 1,
                        given->ranks * given->slots_per_rank - given->shared_expert, error) ||
        !ub_need(true, given->placement, sizeof(int32_t), "traffic.placement", error) ||
        !ub_need(true, given->recent_rows, sizeof(uint64_t), "traffic.recent_rows", error))
        return false;
    if (!isfinite(given->row_ns) || !isfinite(given->move_ns) || given->row_ns <= 0 ||
        given->move_ns < 0)
        return ub_bad_input(error,
                            "row_ns must be above 0 and move_ns at least 0, but they are %g and %g",
                            given->row_ns, given->move_ns);
    int slots = (int)(given->ranks * given->slots_per_rank);
    size_t needed = ub_rebalance_bytes((size_t)slots);
    if (given->scratch_bytes < needed)
        return ub_bad_input(error, "traffic.scratch_bytes must be at least %zu, but it is %zu",
                            needed, (size_t)given->scratch_bytes);
    return ub_need(true, given->scratch, sizeof(double), "traffic.scratch", error) &&
           ub_placement_check(given->placement, slots, (int)(given->experts + given->shared_expert),
                              given->scratch, error);
}

static bool rebalance(const ubep_traffic *theirs, int32_t *placement, ubep_rebalancing *outcome,
                      ub_error *error)
{
    ubep_traffic given;
    ubep_rebalancing unused;
    if (!UB_READ(ubep_traffic, &given, theirs, error) || !check_traffic(&given, error) ||
        !ub_need(true, placement, sizeof *placement, "the new placement", error) ||
        (outcome && !UB_READ(ubep_rebalancing, &unused, outcome, error)))
        return false;
    ub_traffic traffic = {(int)given.ranks,
                          (int)given.slots_per_rank,
                          (int)(given.experts + given.shared_expert),
                          given.placement,
                          given.recent_rows,
                          given.earlier_rows,
                          given.row_ns,
                          given.move_ns,
                          given.shared_expert,
                          given.scratch};
    ub_rebalancing made;
    ub_rebalance(&traffic, placement, &made);
    if (outcome)
        *outcome = (ubep_rebalancing){outcome->size,        made.moves,     made.imbalance_before,
                                      made.imbalance_after, made.saving_ns, made.copying_ns};
    return true;
}

size_t ubep_rebalance_bytes(size_t slots)
{
    return ub_rebalance_bytes(slots);
}

ubep_status ubep_rebalance(const ubep_traffic *traffic, int32_t *placement,
                           ubep_rebalancing *outcome, ubep_error *error)
{
    ub_error cause;
    return ub_answer(rebalance(traffic, placement, outcome, &cause), &cause, error);
}
