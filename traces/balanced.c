/* Balanced routing: each token takes one expert from each of the least loaded ranks, and goes round
 * again if it has choices left. A rank offers its slots in turn.
 *
 * The core picks an expert's copy by (source rank + token) mod copies, so a token can reach only
 * the slots that this rule gives it. */
#include <stdlib.h>

#include "traces/bounds.h"
#include "traces/random.h"
#include "traces/routing.h"

typedef struct {
    int expert; /* -1 if empty */
    int copy;   /* which of the expert's slots this is, in slot order */
} slot_info;

typedef struct {
    int copies;
    int taken_by; /* the last token to choose it, counted from 1 */
} expert_info;

typedef struct {
    const ub_workload *shape;
    slot_info *slots;
    expert_info *experts;
    int *next_slot; /* by rank */
    int32_t *queue; /* ranks, least loaded first */
    int *load;      /* by position in the queue */
    int token;      /* over the batch, counted from 1 */
    int replica_key;
} balancer;

/* Takes the next expert that this token can reach on `rank`, or returns -1. */
static int take_expert(balancer *b, int rank)
{
    int count = b->shape->slots_per_rank, at = b->next_slot[rank];
    for (int tried = 0; tried < count; tried++) {
        slot_info slot = b->slots[rank * count + at];
        at = at + 1 == count ? 0 : at + 1;
        if (slot.expert < 0)
            continue;
        expert_info *expert = &b->experts[slot.expert];
        if (expert->taken_by != b->token && b->replica_key % expert->copies == slot.copy) {
            expert->taken_by = b->token;
            b->next_slot[rank] = at;
            return slot.expert;
        }
    }
    return -1;
}

/* Adds a row to the rank at `position`, swapping it with the last of equal load to keep the order.
 */
static void add_load(balancer *b, int position)
{
    int last = position;
    for (int span = b->shape->ranks - position; span > 1; span -= span / 2)
        last += b->load[last + span / 2] == b->load[position] ? span / 2 : 0;
    int32_t rank = b->queue[position];
    b->queue[position] = b->queue[last];
    b->queue[last] = rank;
    b->load[last]++;
}

/* Every expert is reachable somewhere and topk <= experts, so each round takes at least one. */
static void route_token(balancer *b, int32_t *route)
{
    for (int left = b->shape->topk; left > 0;) {
        int positions[UB_WORKLOAD_MAX_TOPK], taken = 0;
        for (int position = 0; position < b->shape->ranks && taken < left; position++) {
            int expert = take_expert(b, b->queue[position]);
            if (expert >= 0) {
                *route++ = expert;
                positions[taken++] = position;
            }
        }
        left -= taken;
        /* Backwards, since a swap disturbs only later positions. */
        while (taken > 0)
            add_load(b, positions[--taken]);
    }
}

static void route_batch(balancer *b, const int32_t *slot_expert, ub_random *random, int32_t *ids)
{
    const ub_workload *shape = b->shape;
    for (int slot = 0; slot < shape->ranks * shape->slots_per_rank; slot++) {
        int expert = slot_expert[slot];
        b->slots[slot] = (slot_info){expert, expert < 0 ? 0 : b->experts[expert].copies++};
    }
    ub_random_order(random, b->queue, shape->ranks);
    for (int rank = 0; rank < shape->ranks; rank++)
        b->next_slot[rank] = ub_random_below(random, shape->slots_per_rank);

    for (int source = 0; source < shape->ranks; source++) {
        for (int token = 0; token < shape->tokens; token++, ids += shape->topk) {
            b->token++;
            b->replica_key = source + token;
            route_token(b, ids);
        }
    }
}

bool ub_routing_balance(const ub_routing *routing, const ub_workload *shape,
                        const int32_t *slot_expert, int layer, int step, int32_t *ids)
{
    size_t ranks = (size_t)shape->ranks;
    balancer b = {
        .shape = shape,
        .slots = calloc(ranks * shape->slots_per_rank, sizeof *b.slots),
        .experts = calloc((size_t)shape->experts, sizeof *b.experts),
        .next_slot = calloc(ranks, sizeof *b.next_slot),
        .queue = calloc(ranks, sizeof *b.queue),
        .load = calloc(ranks, sizeof *b.load),
    };
    ub_random *random = ub_random_open(routing->seed, UB_DRAW_ROUTES, layer, step);
    bool ok = b.slots && b.experts && b.next_slot && b.queue && b.load && random;
    if (ok)
        route_batch(&b, slot_expert, random, ids);
    ub_random_close(random);
    free(b.slots);
    free(b.experts);
    free(b.next_slot);
    free(b.queue);
    free(b.load);
    return ok;
}
