#include "backends/group.h"

static const char *const step_names[UB_STEPS] = {"dispatch send", "dispatch receive",
                                                 "combine send", "combine receive"};

bool ub_member_open(ub_member *member, const ub_group *group, int index, char *window,
                    const ub_member_ops *ops, ub_error *error)
{
    const ub_shape *shape = &group->plan.shape;
    size_t ranks = (size_t)shape->ranks, slots = ranks * (size_t)shape->slots_per_rank;
    size_t entries = 3 * ranks + 1 + (size_t)shape->experts + 1 + slots;
    size_t states_bytes = (size_t)shape->lanes * sizeof(ub_lane_state);
    *member =
        (ub_member){.rank = {.plan = group->plan, .index = index}, .ops = ops, .window = window};
    if (!ub_map(&member->tables, 1, states_bytes + entries * sizeof(int32_t), UB_PRIVATE,
                "a rank's tables", error) ||
        !ub_map(&member->ledgers, UB_BUFFERS, group->plan.ledger.bytes, UB_PRIVATE,
                "a rank's ledgers", error))
        return false;

    ub_rank *rank = &member->rank;
    rank->ledgers = member->ledgers.base;
    rank->states = (ub_lane_state *)member->tables.base;
    rank->order.peers = (int32_t *)(member->tables.base + states_bytes);
    rank->order.places = rank->order.peers + ranks;
    rank->order.class_first = rank->order.places + ranks;
    rank->replicas.first = rank->order.class_first + ranks + 1;
    rank->replicas.slots = rank->replicas.first + shape->experts + 1;
    bool by_class = group->hop_classes && group->plan.switches.schedule == UB_SCHEDULE_HIERARCHICAL;
    ub_peer_order_fill(&rank->order, index, shape->ranks,
                       by_class ? group->hop_classes + (size_t)index * ranks : NULL);
    return true;
}

void ub_member_close(ub_member *member)
{
    ub_unmap(&member->tables);
    ub_unmap(&member->ledgers);
}

bool ub_member_place(ub_member *member, const int32_t *slot_expert, ub_error *error)
{
    const ub_shape *shape = &member->rank.plan.shape;
    member->placed = ub_replicas_fill(&member->rank.replicas, slot_expert,
                                      shape->ranks * shape->slots_per_rank, shape->experts, error);
    return member->placed;
}

/* A lane that gave up on its own rank was only waiting for a lane that gave up on a peer. */
static int gravity(const ub_rank *rank, ub_fault fault)
{
    bool on_itself = fault.kind == UB_FAULT_TIMEOUT && fault.first == rank->index;
    return 2 * (int)fault.kind - on_itself;
}

static bool report_fault(ub_member *member, ub_error *error)
{
    const ub_rank *rank = &member->rank;
    const ub_shape *shape = &rank->plan.shape;
    ub_fault fault = {UB_FAULT_NONE, 0, 0};
    for (int lane = 0; lane < shape->lanes; lane++)
        if (gravity(rank, rank->states[lane].fault) > gravity(rank, fault))
            fault = rank->states[lane].fault;
    member->broken = fault.kind >= UB_FAULT_BARRIER;

    long long first = fault.first, second = fault.second;
    switch (fault.kind) {
    case UB_FAULT_NONE:
        return true;
    case UB_FAULT_BAD_ID:
        return ub_bad_input(error,
                            "rank %d: token %lld picks expert %lld, but there are %d experts",
                            rank->index, first, second, shape->experts);
    case UB_FAULT_TOKENS:
        return ub_bad_input(error, "rank %d has %lld tokens, but the group was made for at most %d",
                            rank->index, first, shape->max_tokens);
    case UB_FAULT_ORDER:
        return ub_bad_input(error, "rank %d: %s is out of order: %s", rank->index,
                            step_names[first],
                            second                      ? "an earlier send has yet to be received"
                            : first == UB_DISPATCH_SEND ? "two rounds are in flight already"
                                                        : "no round has passed the step before it");
    case UB_FAULT_BARRIER:
        return ub_failed(error, "rank %d gave up waiting for its own lanes", rank->index);
    case UB_FAULT_TIMEOUT:
        return ub_failed(error, "rank %d gave up waiting for rank %lld in %s", rank->index, first,
                         step_names[second]);
    default:
        return ub_bad_input(error, "rank %d is sent %lld rows, but its output has room for %lld",
                            rank->index, first, second);
    }
}

bool ub_member_call(ub_member *member, const ub_call *call, ub_timing *timing, ub_error *error)
{
    int index = member->rank.index, first = call->first_step;
    if (member->broken)
        return ub_failed(error, "rank %d failed in an earlier call; make a new group", index);
    if (!member->placed)
        return ub_bad_input(error, "rank %d has no placement of experts", index);
    bool sends = first == UB_DISPATCH_SEND || first == UB_COMBINE_SEND;
    if (first < 0 || first >= UB_STEPS || call->last_step < first ||
        call->last_step > first + sends)
        return ub_bad_input(error, "a call is one step, or a send and its receive");

    ub_timing unwanted;
    member->ops->launch(member, call, timing ? timing : &unwanted);
    return report_fault(member, error);
}

void *ub_member_results(const ub_member *member)
{
    const ub_plan *plan = &member->rank.plan;
    uint64_t buffer = member->rank.states->epochs[UB_COMBINE_SEND] % UB_BUFFERS;
    return member->window + buffer * plan->buffer.bytes + plan->buffer.offers.at;
}

bool ub_member_meet(ub_member *member, ub_error *error)
{
    return member->ops->meet(member) ||
           ub_failed(error, "rank %d gave up waiting for the other ranks to start a call",
                     member->rank.index);
}

void ub_member_pause(ub_member *member, int64_t ns)
{
    member->ops->pause(member, ns);
}
