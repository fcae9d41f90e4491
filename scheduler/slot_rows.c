#include "scheduler/slot_rows.h"

#include <stdlib.h>
#include <string.h>

#include "scheduler/levelling.h"

typedef struct {
    const ub_placed_batch *batch;
    int slots;
    ub_replicas replicas;
    ub_turns turns;
    int32_t *by_rank, *copy_ranks;
    uint32_t *totals, *copy_rows, *loads;
} counting;

static void list_replicas(const counting *self)
{
    ub_replicas_fill(&self->replicas, self->batch->slot_expert, self->slots, self->batch->experts);
}

static void keep_nearest(const counting *self, int rank)
{
    const ub_placed_batch *batch = self->batch;
    ub_distances_fill(self->by_rank, rank, batch->ranks,
                      batch->hop_classes ? batch->hop_classes + (size_t)rank * batch->ranks : NULL);
    list_replicas(self);
    ub_replicas_thin(&self->replicas, batch->experts, batch->slots_per_rank, self->by_rank);
}

static bool is_shared(const ub_placed_batch *batch, int32_t expert)
{
    return batch->shared_expert && expert == batch->experts - 1;
}

static int32_t slot_for(const counting *self, int32_t expert, int rank, int token)
{
    int each = self->batch->slots_per_rank;
    for (int slot = (rank + 1) * each - 1; is_shared(self->batch, expert) && slot >= rank * each;
         slot--)
        if (self->batch->slot_expert[slot] == expert)
            return slot;
    return ub_replica_slot(&self->replicas, expert, rank, token);
}

/* Levelling needs only each routed expert's total. */
static void count_picks(const counting *self, uint32_t *slot_rows)
{
    const ub_placed_batch *batch = self->batch;
    const int32_t *picks = batch->ids;
    for (int rank = 0; rank < batch->ranks; rank++) {
        if (batch->rule == UB_REPLICAS_NEAREST)
            keep_nearest(self, rank);
        for (int token = 0; token < batch->tokens; token++, picks += batch->topk)
            for (int k = 0; k < batch->topk; k++) {
                if (!ub_pick_travels(picks, k))
                    continue;
                if (ub_is_levelling(batch->rule) && !is_shared(batch, picks[k]))
                    self->totals[picks[k]]++;
                else
                    slot_rows[slot_for(self, picks[k], rank, token)]++;
            }
    }
}

static void level(const counting *self, uint32_t *slot_rows)
{
    const ub_placed_batch *batch = self->batch;
    const ub_replicas *replicas = &self->replicas;
    int routed = batch->experts - batch->shared_expert;
    for (int slot = 0; slot < self->slots; slot++)
        self->loads[slot / batch->slots_per_rank] += ub_load_of_rows(batch->rule, slot_rows[slot]);
    int levelled = ub_turns_fill(&self->turns, replicas, routed, batch->ranks,
                                 batch->slots_per_rank, self->by_rank);
    for (int expert = 0; expert < routed; expert++)
        for (int i = 0, copies = ub_copies_of(replicas, expert); i < copies; i++) {
            int copy = replicas->first[expert] + i;
            int rank = self->copy_ranks[copy] = replicas->slots[copy] / batch->slots_per_rank;
            self->copy_rows[copy] = ub_first_rows(batch->rule, self->totals[expert], i, copies);
            self->loads[rank] += ub_load_of_rows(batch->rule, self->copy_rows[copy]);
        }
    ub_levels levels = {batch->rule,      self->totals,    replicas->first,
                        self->copy_ranks, self->copy_rows, self->loads};
    for (int sweep = 0; sweep < ub_sweeps(batch->rule); sweep++)
        for (int i = 0; i < levelled; i++)
            ub_level_expert(&levels, self->turns.experts[i]);
    for (int copy = 0; copy < replicas->first[routed]; copy++)
        slot_rows[replicas->slots[copy]] = self->copy_rows[copy];
}

bool ub_count_slot_rows(const ub_placed_batch *batch, uint32_t *slot_rows)
{
    enum { ARRAYS = 9 };
    size_t slots = (size_t)batch->ranks * (size_t)batch->slots_per_rank;
    size_t each = slots + 2; /* there are no more ranks or experts than slots */
    int32_t *room = calloc(ARRAYS * each, sizeof *room);
    if (!room)
        return false;
    uint32_t *counts = (uint32_t *)room + 6 * each;
    counting self = {.batch = batch,
                     .slots = (int)slots,
                     .replicas = {room, room + each},
                     .turns = {room + 2 * each, room + 3 * each},
                     .by_rank = room + 4 * each,
                     .copy_ranks = room + 5 * each,
                     .totals = counts,
                     .copy_rows = counts + each,
                     .loads = counts + 2 * each};
    memset(slot_rows, 0, slots * sizeof *slot_rows);
    list_replicas(&self);
    if (ub_is_levelling(batch->rule))
        ub_replicas_thin(&self.replicas, batch->experts, batch->slots_per_rank, NULL);
    count_picks(&self, slot_rows);
    if (ub_is_levelling(batch->rule))
        level(&self, slot_rows);
    free(room);
    return true;
}
