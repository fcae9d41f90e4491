/* A layer's table: its placement, and what follows from that for one rank. The host fills it when a
 * group is made or regrouped, and a lane when the placement comes with a call. */
#ifndef UB_CORE_PLACING_H
#define UB_CORE_PLACING_H

#include "core/call.h"
#include "scheduler/levelling.h"

UB_INLINE ub_replicas ub_replicas_in(const ub_group_layout *layout, int32_t *table)
{
    ub_replicas replicas = {table, table + layout->table.replica_slots};
    return replicas;
}

UB_INLINE ub_turns ub_turns_in(const ub_group_layout *layout, int32_t *table)
{
    ub_turns turns = {table + layout->table.turns, table + layout->table.turn_experts};
    return turns;
}

UB_INLINE const int32_t *ub_own_experts_in(const ub_group_layout *layout, const int32_t *table,
                                           int rank)
{
    return table + (layout->table.slot_experts + (uint32_t)(rank * layout->shape.slots_per_rank));
}

UB_INLINE void ub_prepare_levelling(const ub_group_layout *layout, int32_t *table)
{
    const ub_shape *shape = &layout->shape;
    ub_replicas replicas = ub_replicas_in(layout, table);
    int32_t *slot_copies = table + layout->table.slot_copies;
    ub_turns turns = ub_turns_in(layout, table);
    ub_replicas_thin(&replicas, shape->experts, shape->slots_per_rank, NULL);
    table[layout->table.levelled] =
        ub_turns_fill(&turns, &replicas, shape->experts - shape->shared_expert, shape->ranks,
                      shape->slots_per_rank, table + layout->table.by_rank);
    for (int slot = 0; slot < shape->ranks * shape->slots_per_rank; slot++)
        slot_copies[slot] = -1;
    for (int copy = 0; copy < replicas.first[shape->experts]; copy++)
        if (replicas.slots[copy] >= 0)
            slot_copies[replicas.slots[copy]] = copy;
}

/* From a sound placement, which may be the table's own. */
UB_INLINE void ub_fill_table(const ub_rank *rank, const ub_group_layout *layout, int32_t *table,
                             const int32_t *slot_expert)
{
    const ub_shape *shape = &layout->shape;
    int slots = shape->ranks * shape->slots_per_rank, first = rank->index * shape->slots_per_rank;
    ub_replicas replicas = ub_replicas_in(layout, table);
    ub_replicas_fill(&replicas, slot_expert, slots, shape->experts);
    if (shape->is_elastic)
        ub_replicas_drop(&replicas, shape->experts, shape->slots_per_rank, rank->membership);
    if (layout->switches.replicas == UB_REPLICAS_NEAREST)
        ub_replicas_thin(&replicas, shape->experts, shape->slots_per_rank,
                         table + layout->table.by_rank);
    if (ub_is_levelling(layout->switches.replicas))
        ub_prepare_levelling(layout, table);
    for (int slot = 0; slot < slots; slot++)
        table[layout->table.slot_experts + (uint32_t)slot] = slot_expert[slot];
    table[layout->table.own_shared_slot] = -1;
    for (int slot = first; slot < first + shape->slots_per_rank && shape->shared_expert; slot++)
        if (slot_expert[slot] == shape->experts - 1)
            table[layout->table.own_shared_slot] = slot;
}

#endif
