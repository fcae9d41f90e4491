/* The core's one entry point. A back end includes this after its lane header. */
#ifndef UB_CORE_PROTOCOL_H
#define UB_CORE_PROTOCOL_H

#include "core/combine.h"
#include "core/dispatch.h"

/* A step needs a round that has passed the step before, and a new round needs a free buffer. */
UB_LANE bool ub_step_is_due(const ub_lane_state *state, int step)
{
    const uint64_t *epochs = state->epochs;
    return step == UB_DISPATCH_SEND ? epochs[step] < epochs[UB_COMBINE_RECEIVE] + UB_BUFFERS
                                    : epochs[step] < epochs[step - 1];
}

UB_LANE bool ub_run_step(ub_lane *lane, const ub_call *call, int step)
{
    ub_round round = ub_round_begin(lane, call, step);
    if (!ub_step_is_due(round.state, step))
        return ub_give_up(&round, UB_FAULT_ORDER, step, 0);
    if (step < call->last_step && round.state->epochs[step + 1] != round.epoch)
        return ub_give_up(&round, UB_FAULT_ORDER, step, 1); /* it would receive an older round */
    int tokens = call->tokens.tokens;
    if (step == UB_DISPATCH_SEND && (tokens < 0 || tokens > round.plan->shape.max_tokens))
        return ub_give_up(&round, UB_FAULT_TOKENS, tokens, 0);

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
