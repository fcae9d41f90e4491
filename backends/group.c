#include "backends/group.h"

#include <string.h>
#include <time.h>
#include <unistd.h>

#include "core/placing.h"
#include "scheduler/placement.h"
#include "support/hash.h"

#define UB_LANE static inline
#include "core/refusal.h"

static uint64_t lay_out(ubep_group *group, const ub_group_layout *layout, char *memory)
{
    const uint64_t ranks = (uint64_t)layout->shape.ranks, experts = (uint64_t)layout->shape.experts;
    const uint64_t slots = (uint64_t)layout->shape.slots_per_rank, entry = sizeof(int32_t);
    const uint64_t layers = (uint64_t)layout->shape.layers;
    ub_rank *rank = &group->rank;
    uint64_t used = 0;
    rank->order.peers = ub_carve(memory, &used, ranks * entry);
    rank->order.places = ub_carve(memory, &used, ranks * entry);
    rank->order.class_first = ub_carve(memory, &used, (ranks + 1) * entry);
    group->tables = ub_carve(memory, &used, layers * layout->table.entries * entry);
    rank->membership = ub_carve(memory, &used, ranks);
    rank->totals = ub_carve(memory, &used, UB_TOTALS * sizeof(uint64_t));
    rank->expert_rows = ub_carve(memory, &used, layers * experts * sizeof(uint64_t));
    group->peer_wait_ns = ub_carve(memory, &used, ranks * sizeof(uint64_t));
    rank->silent = ub_carve(memory, &used, ranks);
    group->missing = ub_carve(memory, &used, ranks);
    group->is_absent = ub_carve(memory, &used, ranks);
    group->window_names = ub_carve(memory, &used, ranks * sizeof(uint64_t));
    rank->spare_slots = ub_carve(memory, &used, ranks * slots * entry);
    rank->routing = ub_carve(memory, &used, UB_BUFFERS * layout->routing.bytes);
    return used;
}

uint64_t ub_group_bytes(const ub_group_layout *layout)
{
    ubep_group unused;
    return lay_out(&unused, layout, NULL);
}

uint64_t ub_group_table_bytes(const ubep_group *group)
{
    return (uint64_t)((char *)group->rank.totals - group->memory.base);
}

uint64_t ub_group_counter_bytes(const ubep_group *group)
{
    return (uint64_t)((char *)group->missing - (char *)group->rank.totals);
}

/* No two groups have the same address in the same process at the same time. */
static uint64_t new_identity(const ubep_group *group)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    const uint64_t parts[] = {(uintptr_t)group, (uint64_t)group->process, (uint64_t)now.tv_sec,
                              (uint64_t)now.tv_nsec};
    return ub_fnv64(UB_FNV64_START, parts, sizeof parts) | 1;
}

static int32_t *table_of(const ubep_group *group, int layer)
{
    return group->tables + (size_t)layer * group->rank.layout.table.entries;
}

bool ub_group_open(ubep_group *group, const ub_design *design, int index, const ub_group_ops *ops,
                   ub_error *error)
{
    const ub_group_layout *layout = &design->layout;
    *group =
        (ubep_group){.rank = {.layout = *layout, .index = index}, .ops = ops, .process = getpid()};
    if (!ub_map(&group->memory, 1, ub_group_bytes(layout), UB_PRIVATE, "a rank's tables", error))
        return false;
    lay_out(group, layout, group->memory.base);
    group->lane_tables = group->tables;
    group->has_routes = design->config.routes;
    group->identity = new_identity(group);

    const uint8_t *hop_classes =
        design->hop_classes ? design->hop_classes + (size_t)index * layout->shape.ranks : NULL;
    ub_peer_order_fill(&group->rank.order, index, layout->shape.ranks,
                       layout->switches.schedule == UB_SCHEDULE_HIERARCHICAL ? hop_classes : NULL);
    if (layout->switches.replicas == UB_REPLICAS_NEAREST)
        for (int layer = 0; layer < layout->shape.layers; layer++)
            ub_distances_fill(table_of(group, layer) + layout->table.by_rank, index,
                              layout->shape.ranks, hop_classes);
    return ub_group_place(group, design->config.placement, error);
}

void ub_group_attach(ubep_group *group, char *windows, uint64_t window_stride)
{
    group->window = windows + (uint64_t)group->rank.index * window_stride;
    group->windows = windows;
    group->window_stride = group->states_stride = window_stride;
    group->all_states = windows + group->rank.layout.states_at;
    group->rank.states = (ub_lane_state *)(group->window + group->rank.layout.states_at);
}

void ub_group_close(ubep_group *group)
{
    ub_unmap(&group->memory);
}

ub_fault ub_count_call(ub_lane_state *state, const ub_shape *shape, const ub_call *call)
{
    /* Only the order of the epochs counts, and their buffers: regrouping starts with the first. */
    ub_lane_state after = call->kind == UB_CALL_REGROUP ? (ub_lane_state){0} : *state;
    after.fault = (ub_fault){UB_FAULT_NONE, 0, 0};
    for (int step = call->first_step; call->kind == UB_CALL_ROUND && step <= call->last_step;
         step++) {
        ub_fault refusal = ub_refusal(&after, shape, call, step);
        if (refusal.kind != UB_FAULT_NONE)
            return refusal;
        uint64_t buffer = after.epochs[step]++ % UB_BUFFERS;
        if (step == UB_DISPATCH_SEND) {
            after.tokens[buffer] = call->tokens.tokens + call->queued_tokens;
            after.streams[buffer] = call->queued_tokens > 0;
        }
        if (step == UB_DISPATCH_RECEIVE)
            after.got_rows[buffer] = call->arrivals.capacity > 0; /* for all that the host knows */
    }
    *state = after;
    return after.fault;
}

/* Where there is room, each rank's last slot has the shared expert. */
static void place_in_order(const ub_shape *shape, int32_t *slot_expert)
{
    int each = shape->slots_per_rank - 1, routed = shape->experts - 1;
    if (!shape->shared_expert || shape->ranks * each < routed) {
        ub_place_contiguous(shape->experts, shape->ranks, shape->slots_per_rank, slot_expert);
        return;
    }
    ub_place_contiguous(routed, shape->ranks, each, slot_expert);
    for (size_t rank = (size_t)shape->ranks; rank-- > 0;) {
        int32_t *own = slot_expert + rank * shape->slots_per_rank;
        memmove(own, slot_expert + rank * each, (size_t)each * sizeof *own);
        own[each] = routed;
    }
}

bool ub_group_place(ubep_group *group, const int32_t *slot_expert, ub_error *error)
{
    ub_rank *rank = &group->rank;
    const ub_shape *shape = &rank->layout.shape;
    int slots = shape->ranks * shape->slots_per_rank;
    if (!slot_expert) {
        place_in_order(shape, rank->spare_slots);
        slot_expert = rank->spare_slots;
    } else if (!ub_placement_check(slot_expert, slots, shape->experts, rank->spare_slots, error)) {
        return false;
    }
    for (int layer = 0; layer < shape->layers; layer++)
        ub_fill_table(rank, &rank->layout, table_of(group, layer), slot_expert);
    group->placement_hash =
        ub_fnv64(UB_FNV64_START, slot_expert, (size_t)slots * sizeof *slot_expert);
    return true;
}

const int32_t *ub_group_placement(const ubep_group *group, int layer)
{
    return table_of(group, layer) + group->rank.layout.table.slot_experts;
}

bool ub_group_fetch_tables(ubep_group *group, ub_error *error)
{
    const ub_queue_ops *queue = group->ops->queue;
    return !queue || (queue->drain(group, error) &&
                      (!group->lanes_have_placed || queue->transfer(group, UB_READ_TABLES, error)));
}

void ub_group_refill_tables(ubep_group *group)
{
    for (int layer = 0; layer < group->rank.layout.shape.layers; layer++)
        ub_fill_table(&group->rank, &group->rank.layout, table_of(group, layer),
                      ub_group_placement(group, layer));
}
