/* The core's one entry point. A back end includes this after its lane header. */
#ifndef UB_CORE_PROTOCOL_H
#define UB_CORE_PROTOCOL_H

#include "core/combine.h"
#include "core/dispatch.h"
#include "core/refusal.h"

UB_LANE bool ub_run_step(ub_lane *lane, const ub_call *call, int step)
{
    ub_round round = ub_round_begin(lane, call, step);
    ub_fault refusal = ub_refusal(round.state, &round.plan->shape, call, step);
    if (refusal.kind != UB_FAULT_NONE)
        return ub_give_up(&round, refusal.kind, refusal.first, refusal.second);

    bool done = step == UB_DISPATCH_SEND      ? ub_dispatch_send(&round)
                : step == UB_DISPATCH_RECEIVE ? ub_dispatch_receive(&round)
                : step == UB_COMBINE_SEND     ? ub_combine_send(&round)
                                              : ub_combine_receive(&round);
    lane_sync(lane);
    if (done && lane_thread(lane) == 0)
        round.state->epochs[step]++;
    lane_sync(lane);
    return done;
}

/* Runs on every thread of every lane of a rank. The outcome is in the lanes' states. */
UB_LANE void ub_run(ub_lane *lane, const ub_call *call)
{
    if (lane_thread(lane) == 0)
        lane_rank(lane)->states[lane_index(lane)].fault.kind = UB_FAULT_NONE;
    for (int step = call->first_step; step <= call->last_step; step++)
        if (!ub_run_step(lane, call, step))
            return;
}

#endif
