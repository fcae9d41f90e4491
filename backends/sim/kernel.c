/* The core, compiled for simulated lanes. */
#include "backends/sim/lane.h"
#include "core/protocol.h"

static double fixed_ns(const ub_system_costs *costs, int first_step)
{
    return first_step == UB_DISPATCH_SEND  ? costs->dispatch_ns
           : first_step == UB_COMBINE_SEND ? costs->combine_ns
                                           : 0;
}

void sim_lane_main(void *argument)
{
    ub_lane *lane = argument;
    sim_world *world = lane->world;
    sim_rank *home = lane->home;
    for (;;) {
        memset(lane->phase_ps, 0, sizeof lane->phase_ps);
        lane->task.now_ps = world->now_ps;
        lane->phase = UB_PHASE_FIXED;
        lane->log = ub_log_begin(home->group.recording, lane->rank->index, lane->index,
                                 (uint64_t)world->now_ps);
        /* Peers that time out read how far it has come. And with overlap, as in a roll call, what a
         * lane does next depends on what has landed by now. */
        bool may_fail = world->timeout_ps || home->dies_ps != UB_NEVER_PS;
        lane->room = may_fail ? 1 : SIM_AGENDA_ITEMS;
        const ub_group_layout *layout = lane_layout(lane);
        lane->looks_in_time =
            may_fail || layout->shape.is_elastic ||
            (layout->switches.overlap && home->call->first_step == UB_DISPATCH_SEND);
        lane->owed_ps = sim_ps(fixed_ns(&home->costs, home->call->first_step));
        ub_run(lane, home->call, lane_layout(lane)->by_token);
        sim_drain(lane, UB_PHASE_WAIT);
        sim_catch_up(lane);

        if (!home->last || lane->task.now_ps > home->last->task.now_ps)
            home->last = lane;
        if (--home->running == 0)
            sim_wake_program(home, home->last->task.now_ps);
        sim_suspend(world, &lane->task, SIM_IDLE);
    }
}
