/* The time that a lane's moves take. backends/sim/world.h says why it comes after their bytes. */
#include <math.h>

#include "backends/sim/world.h"

static bool sleeps(struct ub_lane *lane, sim_state why, ub_phase phase)
{
    lane->task.state = why;
    lane->sleeps_in = phase;
    return false;
}

/* A lane lets the world reach its own time before it uses something that others compete for. */
static bool has_caught_up(struct ub_lane *lane, const sim_item *item)
{
    if (lane->task.now_ps <= lane->world->now_ps)
        return true;
    sim_wake_lane(lane, 0);
    return sleeps(lane, SIM_RUNS, item->phase);
}

/* Gives how long from now it is until a turn of `ps` is over, at something that serves lanes in
 * order of time. */
static int64_t take_turn(const struct ub_lane *lane, int64_t *free_ps, int64_t ps)
{
    *free_ps = sim_later(*free_ps, lane->task.now_ps) + ps;
    return *free_ps - lane->task.now_ps;
}

/* They take the longest of the lane's own time, and its turns at its workgroup's port and at the
 * rank's memory. */
static bool book_moves(struct ub_lane *lane, sim_item *item)
{
    const ub_system_costs *costs = &lane->home->costs;
    if (!has_caught_up(lane, item))
        return false;
    int64_t shared_ps = take_turn(lane, &lane->home->memory_free_ps,
                                  sim_ps(item->moves.memory / costs->memory_gb_per_s));
    if (costs->workgroup_gb_per_s != 0) {
        struct ub_lane *first = lane->home->lanes + lane->place.workgroup;
        shared_ps =
            sim_later(shared_ps, take_turn(lane, &first->port_free_ps,
                                           sim_ps(item->moves.port / costs->workgroup_gb_per_s)));
    }
    int64_t own_ps = sim_ps(item->moves.lane / (2 * costs->lane_gb_per_s));
    if (item->follows_loads) /* they have run since they were asked for */
        own_ps -= lane->task.now_ps - lane->loads_from_ps;
    if (lane->log && shared_ps > own_ps)
        lane->cause_kind = UB_CAUSE_MEMORY;
    sim_spend(lane, item->phase, sim_later(own_ps, shared_ps));
    item->has_moves = false;
    return true;
}

/* A row waits for one of the lane's `in_flight` places, and then for one of the rank's, which go to
 * its lanes in the order in which they ask. */
static bool take_places(struct ub_lane *lane, sim_item *item)
{
    sim_rank *home = lane->home;
    if (home->costs.in_flight != UB_UNLIMITED && lane->task.rows_in_flight >= home->costs.in_flight)
        return sleeps(lane, SIM_DRAINS, item->phase);
    bool is_limited = home->costs.rank_in_flight != UB_UNLIMITED;
    if (is_limited && !has_caught_up(lane, item))
        return false;
    item->action = SIM_START_ROW;
    if (!is_limited || home->rows_in_flight++ < home->costs.rank_in_flight)
        return true;
    lane->next_in_queue = NULL;
    *(home->first_in_queue ? &home->last_in_queue->next_in_queue : &home->first_in_queue) = lane;
    home->last_in_queue = lane;
    return sleeps(lane, SIM_QUEUES, item->phase);
}

/* A lane lists a large batch without a wait. So that its stores do not pile up in the simulator's
 * memory, it lets them land now and then, which takes none of its time. */
enum { MOST_LISTED = 64 };

static bool act(struct ub_lane *lane, sim_item *item)
{
    sim_task *task = &lane->task;
    switch (item->action) {
    case SIM_NOTHING:
        return true;
    case SIM_DRAIN:
        return task->rows_in_flight + task->words_in_flight == 0 ||
               sleeps(lane, SIM_DRAINS, item->waits_in);
    case SIM_STORE_WORDS:
        if (task->words_in_flight >= MOST_LISTED && lane->home->call->queued_tokens &&
            !has_caught_up(lane, item))
            return false;
        break;
    case SIM_MOVE_ROW:
        if (!take_places(lane, item))
            return false;
        break;
    default:
        break;
    }
    sim_transfer_start(lane, item, 0);
    return true;
}

/* A row that leaves while the lane is still moving it takes its places first. The moves may be
 * those of earlier rows too, which give it no start. */
static bool stream_row(struct ub_lane *lane, sim_item *item)
{
    const ub_system_costs *costs = &lane->home->costs;
    if (item->action == SIM_MOVE_ROW && !take_places(lane, item))
        return false;
    int64_t from_ps = lane->task.now_ps;
    if (!book_moves(lane, item))
        return false;
    double own_share = fmin(1, 2.0 * item->bytes / item->moves.lane);
    sim_transfer_start(
        lane, item,
        (int64_t)(costs->head_start * own_share * (double)(lane->task.now_ps - from_ps)));
    return true;
}

/* Each part of an item is struck off once it is done, so a lane that wakes starts the item again.
 */
bool sim_work_off(struct ub_lane *lane)
{
    for (; lane->done < lane->listed; lane->done++) {
        sim_item *item = lane->agenda + lane->done;
        if (item->spent_ps)
            sim_spend(lane, item->phase, item->spent_ps);
        item->spent_ps = 0;
        if (item->streams) {
            if (!stream_row(lane, item))
                return false;
            continue;
        }
        if (item->has_moves && !book_moves(lane, item))
            return false;
        if (item->starts_loads)
            lane->loads_from_ps = lane->task.now_ps;
        if (item->polls)
            sim_spend(lane, item->phase, lane->home->poll_ps);
        item->starts_loads = item->polls = false;
        if (!act(lane, item))
            return false;
    }
    lane->done = lane->listed = 0;
    return true;
}
