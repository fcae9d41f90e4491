/* The core's entry points. A back end includes this after its lane header. */
#ifndef UB_CORE_PROTOCOL_H
#define UB_CORE_PROTOCOL_H

#include "core/combine.h"
#include "core/dispatch.h"
#include "core/refusal.h"
#include "core/regroup.h"
#include "core/stream.h"
#include "core/token_combine.h"
#include "core/token_receive.h"
#include "core/token_send.h"

/* What a call is compiled for. A back end that passes constants here compiles only that path. */
typedef struct {
    bool by_token, by_pick;
    bool levels; /* it chooses replicas by the batch's counts */
} ub_path;

UB_LANE bool ub_take_step(ub_round *round, bool by_token)
{
    switch (round->step) {
    case UB_DISPATCH_SEND:
        return by_token ? ub_token_dispatch_send(round) : ub_dispatch_send(round);
    case UB_DISPATCH_RECEIVE:
        return by_token ? ub_token_dispatch_receive(round) : ub_dispatch_receive(round);
    case UB_COMBINE_SEND:
        return by_token ? ub_token_combine_send(round) : ub_combine_send(round);
    default:
        return by_token ? ub_token_combine_receive(round) : ub_combine_receive(round);
    }
}

UB_LANE void ub_forget_fault(ub_lane *lane)
{
    if (lane_thread(lane) == 0)
        lane_state(lane)->fault.kind = UB_FAULT_NONE;
    lane_sync(lane);
}

UB_LANE bool ub_try_step(ub_lane *lane, const ub_call *call, int step, ub_path path)
{
    ub_round round = ub_round_begin(lane, call, step);
    round.by_pick = path.by_pick;
    round.is_levelled = path.levels;
    ub_fault refusal = ub_refusal(round.state, &round.layout->shape, call, step);
    if (refusal.kind != UB_FAULT_NONE)
        return ub_give_up(&round, refusal.kind, refusal.first, refusal.second);
    if (step == UB_COMBINE_SEND && lane_index(lane) == round.layout->shape.lanes - 1 &&
        !ub_has_streamed(&round))
        ub_add_combine(&round);
    if (path.levels && step == UB_DISPATCH_SEND) {
        if (!ub_choose_replicas(&round))
            return false;
        if (!path.by_token) /* the token schedules meet anyway, once they have staged */
            workgroup_meet(lane, true);
    }
    return ub_take_step(&round, path.by_token);
}

UB_LANE bool ub_uses_queue(const ub_round *round)
{
    return round->call->kind != UB_CALL_ROUND || ub_has_streamed(round);
}

/* What a receive may have left to do, in a group that has a queue or is elastic. */
UB_LANE bool ub_run_epilogue(ub_lane *lane, const ub_call *call, int step, ub_path path)
{
    lane_sync(lane);
    ub_round round = ub_round_begin(lane, call, step);
    if (ub_uses_queue(&round) &&
        !ub_run_in_queue(lane, call, step == UB_DISPATCH_RECEIVE, path.levels))
        return false;
    round = ub_round_begin(lane, call, step);
    ub_span all = {0, round.layout->shape.ranks};
    if (round.layout->shape.is_elastic && !ub_is_still_member(&round, all))
        return false;
    if (ub_uses_queue(&round))
        ub_count_visit(&round);
    return true;
}

UB_LANE void ub_end_step(ub_lane *lane, int step, bool counts)
{
    lane_sync(lane);
    if (counts && lane_thread(lane) == 0)
        lane_state(lane)->epochs[step]++;
    lane_keep_state(lane);
}

/* The paper's schedules and a route keep a batch's ids in one place, but share them out among the
 * lanes in different ways. So no lane starts on the route while another may still be sending. */
UB_LANE bool ub_leave_paper_round(ub_lane *lane, const ub_call *call)
{
    ub_round round = ub_round_begin(lane, call, UB_DISPATCH_RECEIVE);
    return !ub_has_streamed(&round) || ub_workgroups_meet(&round);
}

/* A call that is a dispatch or a combine. */
UB_LANE bool ub_run_path(ub_lane *lane, const ub_call *call, int send_step, ub_path path)
{
    int receive_step = send_step + 1;
    bool ok = true;
    ub_forget_fault(lane);
    if (call->kind == UB_CALL_ROUND && call->first_step == send_step) {
        ok = ub_try_step(lane, call, send_step, path);
        if (ok)
            ub_end_step(lane, send_step, true);
    }
    if (call->last_step != receive_step)
        return ok;
    ok = ok && (call->kind != UB_CALL_ROUND || ub_try_step(lane, call, receive_step, path));
    /* In the paper's schedules a lane fails by itself, but the queue needs the whole workgroup. */
    if (!path.by_token && lane_layout(lane)->shape.queue_tokens)
        ok = workgroup_meet(lane, ok);
    if (!path.by_token && ok && send_step == UB_DISPATCH_SEND && call->kind == UB_CALL_ROUND)
        ok = ub_leave_paper_round(lane, call);
    if (!ok ||
        (lane_layout(lane)->has_epilogue && !ub_run_epilogue(lane, call, receive_step, path)))
        return false;
    ub_end_step(lane, receive_step, call->kind == UB_CALL_ROUND);
    return true;
}

/* For one thread. A bad placement changes nothing. */
UB_LANE void ub_take_placement(const ub_round *round)
{
    const ub_shape *shape = &round->layout->shape;
    const ub_call *call = round->call;
    int flaw = ub_placement_flaw(call->placement, shape->ranks * shape->slots_per_rank,
                                 shape->experts, round->rank->spare_slots);
    if (flaw)
        ub_thread_gives_up(round, UB_FAULT_BAD_PLACEMENT, call->layer, flaw);
    else
        ub_fill_table(round->rank, round->layout, call->table, call->placement);
}

/* A call that changes the group, and moves no rows. */
UB_LANE bool ub_run_change(ub_lane *lane, const ub_call *call)
{
    ub_round round = ub_round_begin(lane, call, UB_DISPATCH_SEND);
    bool is_first = lane_index(lane) == 0;
    round.step = UB_IN_REGROUP;
    ub_forget_fault(lane);
    if (call->kind == UB_CALL_PLACE && is_first && lane_thread(lane) == 0)
        ub_take_placement(&round);
    if (call->kind == UB_CALL_ROLL && is_first)
        ub_call_roll(&round);
    return call->kind != UB_CALL_REGROUP || ub_regroup(&round);
}

UB_LANE bool ub_run_rows(ub_lane *lane, const ub_call *call, bool by_token)
{
    const ub_switches *switches = &lane_layout(lane)->switches;
    ub_path path = {by_token, by_token && switches->schedule == UB_SCHEDULE_PICK,
                    ub_is_levelling(switches->replicas)};
    return call->first_step < UB_COMBINE_SEND ? ub_run_path(lane, call, UB_DISPATCH_SEND, path)
                                              : ub_run_path(lane, call, UB_COMBINE_SEND, path);
}

/* Runs on every thread of every lane of a rank; `by_token` is the layout's, as a constant if the
 * back end has one. If the result is false, some lane's state has the cause. */
UB_LANE bool ub_run(ub_lane *lane, const ub_call *call, bool by_token)
{
    return call->kind >= UB_CALL_PLACE ? ub_run_change(lane, call)
                                       : ub_run_rows(lane, call, by_token);
}

#endif
