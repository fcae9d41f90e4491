/* What the lanes recorded, in words. */
#include <stdio.h>

#include "backends/group.h"

enum { NAMED_RANKS = 64 }; /* in a message; the counters have them all */

const char *const ub_step_names[UB_STEPS] = {"dispatch send", "dispatch receive", "combine send",
                                             "combine receive"};

/* A lane that gave up on its own rank was only waiting for a lane that gave up on a peer. */
static int gravity(const ub_rank *rank, ub_fault fault)
{
    bool on_itself = fault.kind == UB_FAULT_TIMEOUT && fault.first == rank->index;
    return 2 * (int)fault.kind - on_itself;
}

static const char *name_step(int step)
{
    return step == UB_IN_QUEUE     ? "a call that uses the queue"
           : step == UB_IN_REGROUP ? "ubep_regroup"
                                   : ub_step_names[step];
}

/* The least, over a peer's lanes, of the number at this offset in their states. */
static uint64_t least_at(const ubep_group *group, int peer, size_t offset)
{
    const char *states = group->all_states + peer * group->states_stride;
    uint64_t least = UINT64_MAX;
    for (int lane = 0; lane < group->rank.layout.shape.lanes; lane++) {
        uint64_t number = __atomic_load_n(
            (const uint64_t *)(states + lane * sizeof(ub_lane_state) + offset), __ATOMIC_RELAXED);
        least = number < least ? number : least;
    }
    return least;
}

/* The rounds that all of a peer's lanes have taken through a step, or their visits to the queue. */
static uint64_t progress_of(const ubep_group *group, int peer, int step)
{
    return least_at(group, peer,
                    step == UB_IN_QUEUE
                        ? offsetof(ub_lane_state, visits)
                        : offsetof(ub_lane_state, epochs) + step * sizeof(uint64_t));
}

static bool is_peer(const ubep_group *group, int peer)
{
    return peer != group->rank.index && group->rank.membership[peer] == UB_MEMBER;
}

/* In the queue all ranks wait for each other. So the late ones are those that have not come to the
 * call, or if all have, those that have not finished it. */
static uint64_t visits_due(const ubep_group *group, uint64_t own_visits)
{
    for (int peer = 0; peer < group->rank.layout.shape.ranks; peer++)
        if (is_peer(group, peer) && progress_of(group, peer, UB_IN_QUEUE) < own_visits)
            return own_visits;
    return own_visits + 1;
}

/* Whether a peer has yet to do what our `step` needs of it. `due` is our round, or visits_due. */
static bool is_late(const ubep_group *group, int peer, int step, uint64_t due)
{
    if (step == UB_IN_REGROUP)
        return false;
    if (step == UB_IN_QUEUE)
        return progress_of(group, peer, step) < due;
    if (step != UB_DISPATCH_SEND)
        return progress_of(group, peer, step - 1) <= due;
    return progress_of(group, peer, UB_DISPATCH_SEND) < due ||
           progress_of(group, peer, UB_COMBINE_SEND) + 1 < due;
}

/* Ranks take their steps in one order, and wait only for earlier ones. So where late ranks are held
 * up by others, the cause is the one that has taken the fewest. -1 if all have taken as many. */
static int furthest_behind(const ubep_group *group)
{
    uint64_t fewest = UINT64_MAX, most = 0;
    int found = -1;
    for (int peer = 0; peer < group->rank.layout.shape.ranks; peer++) {
        if (!group->missing[peer])
            continue;
        uint64_t steps = 0;
        for (int step = 0; step <= UB_IN_QUEUE; step++)
            steps += progress_of(group, peer, step);
        found = steps < fewest ? peer : found;
        fewest = steps < fewest ? steps : fewest;
        most = steps > most ? steps : most;
    }
    return fewest < most ? found : -1;
}

static bool name_the_missing(ubep_group *group, const ub_lane_state *state, ub_error *error)
{
    int self = group->rank.index, step = (int)state->fault.second, count = 0, used = 0;
    char names[NAMED_RANKS * 12] = "";
    uint64_t due = step < UB_STEPS ? state->epochs[step] : visits_due(group, state->visits);
    for (int peer = 0; peer < group->rank.layout.shape.ranks; peer++) {
        group->missing[peer] =
            is_peer(group, peer) &&
            (peer == state->fault.first || is_late(group, peer, step, due) ||
             (step != UB_IN_REGROUP &&
              least_at(group, peer, offsetof(ub_lane_state, choices)) < state->choices));
        if (group->missing[peer] && count++ < NAMED_RANKS)
            used +=
                snprintf(names + used, sizeof names - (size_t)used, "%s%d", used ? ", " : "", peer);
    }
    if (count == 0)
        return ub_error_is(error, UB_TIMEOUT, "rank %d gave up waiting for its own lanes", self);
    char cause[64] = "";
    int laggard = furthest_behind(group);
    if (laggard >= 0)
        snprintf(cause, sizeof cause, "; none is further behind than rank %d", laggard);
    return ub_error_is(error, UB_TIMEOUT, "rank %d gave up waiting for rank%s %s%s in %s%s", self,
                       count > 1 ? "s" : "", names, count > NAMED_RANKS ? " and more" : "",
                       name_step(step), cause);
}

static const char *why_out_of_order(ub_fault fault)
{
    if (fault.second == UB_ORDER_ROW_BUFFER)
        return "its rows are not where ubep_row_buffer said; with rows_in_window, a graph must "
               "hold an even number of rounds, and be an even number from the last";
    if (fault.second == UB_ORDER_STREAMS)
        return "its round streams, and so has no halves; use ubep_combine";
    if (fault.second == UB_ORDER_OVERTAKES)
        return "an earlier send has yet to be received";
    return fault.first == UB_DISPATCH_SEND ? "two rounds are in flight already"
                                           : "no round has passed the step before it";
}

static bool refuse_route(ub_fault fault, ub_error *error)
{
    if (fault.first == UB_ROUTE_OUTPUT_IS_SHORT)
        return ub_bad_input(error, "the route brings %d rows, which is more than arrivals.capacity",
                            fault.second);
    if (fault.first == UB_ROUTE_LACKS_RESULTS)
        return ub_bad_input(error, "the route brought %d rows, but results.rows is NULL",
                            fault.second);
    return ub_bad_input(error, "the route is stale: its memory has been used for something else, "
                               "or the group has regrouped");
}

static bool refuse_placement(ub_fault fault, ub_error *error)
{
    if (fault.second > 0)
        return ub_bad_input(
            error, "layer %d keeps its placement: slot %d of the new one holds no expert's id",
            fault.first, fault.second - 1);
    return ub_bad_input(error,
                        "layer %d keeps its placement: the new one has no slot for expert %d",
                        fault.first, -1 - fault.second);
}

bool ub_group_outcome(ubep_group *group, ub_error *error)
{
    const ub_rank *rank = &group->rank;
    const ub_shape *shape = &rank->layout.shape;
    const ub_lane_state *worst = rank->states;
    for (int lane = 1; lane < shape->lanes; lane++)
        if (gravity(rank, rank->states[lane].fault) > gravity(rank, worst->fault))
            worst = rank->states + lane;
    group->broken = worst->fault.kind >= UB_FAULT_BARRIER;

    long long first = worst->fault.first, second = worst->fault.second;
    switch (worst->fault.kind) {
    case UB_FAULT_NONE:
        return true;
    case UB_FAULT_BAD_ID:
        return ub_error_is(error, UB_BAD_ID,
                           "rank %d: token %lld picks expert %lld, but there are %d experts",
                           rank->index, first, second, shape->experts - shape->shared_expert);
    case UB_FAULT_LOST:
        return ub_error_is(error, UB_LOST_EXPERT,
                           "rank %d: token %lld picks an expert that is only on excluded ranks; "
                           "its sum is NaN, as is that of any other such token",
                           rank->index, first);
    case UB_FAULT_BAD_PLACEMENT:
        return refuse_placement(worst->fault, error);
    case UB_FAULT_ROUTE:
        return refuse_route(worst->fault, error);
    case UB_FAULT_ORDER:
        return ub_bad_input(error, "rank %d: %s is out of order: %s", rank->index,
                            ub_step_names[first], why_out_of_order(worst->fault));
    case UB_FAULT_BARRIER:
        return ub_error_is(error, UB_TIMEOUT, "rank %d gave up waiting for its own lanes",
                           rank->index);
    case UB_FAULT_TIMEOUT:
        return name_the_missing(group, worst, error);
    case UB_FAULT_CAPACITY:
        return ub_error_is(
            error, UB_OVERFLOW, "rank %d needs %lld rows, but its output%s has room for %lld",
            rank->index, first, shape->result_rows ? " or result buffer" : "", second);
    case UB_FAULT_PLACEMENT:
        return ub_error_is(error, UB_MISMATCH,
                           "ranks differ in placement: rank %lld takes slot %lld of rank %d for "
                           "another expert than it holds",
                           first, second, rank->index);
    case UB_FAULT_HALVES:
        return ub_error_is(error, UB_MISMATCH,
                           "rank %d dispatched in halves, but a peer's batch streams, as it has "
                           "more than %d tokens; use ubep_dispatch, or raise "
                           "config.max_window_bytes",
                           rank->index, shape->window_tokens);
    case UB_FAULT_OTHER_CALL:
        return ub_error_is(error, UB_MISMATCH,
                           "rank %d and rank %lld are in different calls, or follow different "
                           "routes, or move rows of different forms",
                           rank->index, first);
    case UB_FAULT_OTHER_MEMBERS:
        return ub_error_is(error, UB_MISMATCH,
                           second ? "rank %d has been excluded by rank %lld"
                                  : "rank %d and rank %lld disagree about which ranks are excluded",
                           rank->index, first);
    default:
        return ub_error_is(error, UB_OVERFLOW,
                           "rank %d: slot %lld is sent %lld rows, but its capacity is %u",
                           rank->index, second, first, worst->full_slot_capacity);
    }
}
