/* Where a rank's own tokens go: each pick's slot, each row's key, and the lanes' roles. */
#ifndef UB_CORE_ROUTES_H
#define UB_CORE_ROUTES_H

#include "core/round.h"
#include "scheduler/slices.h"
#include "scheduler/split.h"

enum { UB_NO_SLOT = -1, UB_BAD_SLOT = -2, UB_NO_ROW = -1 };

/* Lanes [0, counters) count, and lanes [first_sender, lanes) send. Without count lanes the two
 * overlap. */
typedef struct {
    int counters, first_sender;
    bool overlaps; /* the senders have rows enough to copy others out in between */
} ub_roles;

/* Rows for each lane, from which overlap pays; and how much sooner than the sending the counts must
 * then be done, for the copying to start. */
enum { UB_OVERLAP_FROM_ROWS = 4, UB_OVERLAP_HASTE = 2 };

UB_LANE ub_roles ub_roles_of(const ub_plan *plan, int tokens)
{
    const ub_shape *shape = &plan->shape;
    int count_lanes = plan->switches.count_lanes;
    bool overlaps =
        plan->switches.overlap && tokens * shape->topk >= UB_OVERLAP_FROM_ROWS * shape->lanes;
    if (count_lanes == UB_COUNT_LANES_AUTO) {
        ub_split_model split = plan->split;
        split.slot_ns *= overlaps ? UB_OVERLAP_HASTE : 1;
        int most = shape->ranks < shape->lanes ? shape->ranks : shape->lanes - 1;
        count_lanes = ub_best_count_lanes(
            split, shape->lanes, most, shape->ranks * shape->slots_per_rank, tokens * shape->topk);
    }
    int counters = count_lanes ? count_lanes : shape->lanes;
    ub_roles roles = {counters < shape->ranks ? counters : shape->ranks, count_lanes, overlaps};
    return roles;
}

typedef struct {
    const ub_tokens *tokens;
    ub_scheduler scheduler;
    int picks;      /* tokens * topk */
    int32_t *slots; /* [pick]; negative for -1, a bad id, or a repeat of an earlier pick */
    int32_t *keys;  /* [pick]; UB_NO_ROW unless a row travels for it */
} ub_routes;

/* A pick's place among the caller's ids and weights, or -1 for that of the shared expert. */
UB_LANE int ub_given_at(const ub_shape *shape, int pick)
{
    if (!shape->shared_expert)
        return pick;
    return (pick + 1) % shape->topk == 0 ? -1 : pick - pick / shape->topk;
}

/* A wide id saturates, so that one out of range stays so. */
UB_LANE int32_t ub_id_at(const ub_tokens *tokens, int given)
{
    if (tokens->ids)
        return tokens->ids[given];
    int64_t id = tokens->wide_ids[given];
    return id < INT32_MIN ? INT32_MIN : id > INT32_MAX ? INT32_MAX : (int32_t)id;
}

UB_LANE void ub_route_token(const ub_round *round, const ub_routes *routes, int token)
{
    const ub_shape *shape = &round->plan->shape;
    const ub_replicas *replicas = &round->rank->replicas;
    bool dedup = round->plan->switches.dedup;
    int first = token * shape->topk, routed = shape->experts - shape->shared_expert;
    int32_t own_shared_slot = round->rank->own_shared_slot;
    bool is_padding = true; /* a token that picks nothing skips the shared expert too */
    for (int pick = first; pick < first + shape->topk; pick++) {
        int given = ub_given_at(shape, pick);
        int32_t id = given >= 0 ? ub_id_at(routes->tokens, given) : is_padding ? -1 : routed;
        routes->keys[pick] = UB_NO_ROW;
        if (id < 0 || (given >= 0 && id >= routed)) {
            routes->slots[pick] = id == -1 ? UB_NO_SLOT : UB_BAD_SLOT;
            continue;
        }
        is_padding = false;
        int copies = replicas->first[id + 1] - replicas->first[id];
        int32_t slot = replicas->slots[replicas->first[id] + (round->rank->index + token) % copies];
        if (given < 0 && own_shared_slot >= 0)
            slot = own_shared_slot;
        int local_key = dedup ? 0 : slot % shape->slots_per_rank;
        int32_t key = ub_key(&routes->scheduler, slot / shape->slots_per_rank, local_key);
        bool repeated = false, carried = false;
        for (int earlier = first; earlier < pick; earlier++) {
            repeated |= routes->slots[earlier] == slot;
            carried |= routes->keys[earlier] == key;
        }
        routes->slots[pick] = repeated ? UB_NO_SLOT : slot;
        routes->keys[pick] = carried ? UB_NO_ROW : key;
    }
}

/* The weight of a pick and of its later repeats. */
UB_LANE float ub_weight_of(const ub_shape *shape, const ub_tokens *tokens, int pick)
{
    int given = ub_given_at(shape, pick), each = shape->topk - shape->shared_expert;
    if (given < 0)
        return tokens->shared_weights ? tokens->shared_weights[pick / shape->topk] : 1;
    float weight = 0;
    int32_t id = ub_id_at(tokens, given);
    for (int later = given, end = (given / each + 1) * each; later < end; later++)
        if (ub_id_at(tokens, later) == id)
            weight += tokens->weights ? tokens->weights[later] : 1;
    return weight;
}

/* Notes, for a share of the picks, what combine is to expect. */
UB_LANE void ub_note_sent(const ub_round *round, const ub_routes *routes)
{
    const ub_plan *plan = round->plan;
    ub_span mine = ub_share(routes->picks, plan->shape.lanes, lane_index(round->lane));
    UB_FOR_THREADS (round->lane, i, mine.count) {
        int pick = mine.first + i;
        ub_sent *sent = UB_LEDGER(round, ub_sent, sent) + pick;
        bool returns = (plan->sums_first ? routes->keys : routes->slots)[pick] >= 0;
        sent->peer = returns ? routes->slots[pick] / plan->shape.slots_per_rank : -1;
        sent->weight = plan->sums_first ? 1 : ub_weight_of(&plan->shape, routes->tokens, pick);
        int given = ub_given_at(&plan->shape, pick);
        sent->id = given < 0 ? -1 : ub_id_at(routes->tokens, given);
    }
    lane_work(round->lane, (uint32_t)mine.count);
}

/* Every lane needs all of this. It works it out for itself, or with the lanes next to it. */
UB_LANE ub_routes ub_route(const ub_round *round, const ub_tokens *tokens, ub_roles roles)
{
    ub_lane *lane = round->lane;
    const ub_plan *plan = round->plan;
    ub_table table = lane_table(lane);
    int picks = tokens->tokens * plan->shape.topk;
    ub_scheduler scheduler = {&round->rank->order, plan->switches.schedule,
                              plan->switches.dedup ? 1 : plan->shape.slots_per_rank,
                              plan->shape.lanes - roles.first_sender};
    ub_routes routes = {tokens, scheduler, picks, table.entries, table.entries + picks};
    for (int token = table.first; token < tokens->tokens; token += table.step)
        ub_route_token(round, &routes, token);
    lane_table_filled(lane);
    lane_work(lane, (uint32_t)picks);

    if (lane_index(lane) == 0) {
        int bad = lane_find(lane, routes.slots, 0, picks, UB_BAD_SLOT);
        if (bad < picks) /* the round goes on without it, so that peers are not left waiting */
            ub_give_up(round, UB_FAULT_BAD_ID, bad / plan->shape.topk,
                       ub_id_at(tokens, ub_given_at(&plan->shape, bad)));
    }
    ub_note_sent(round, &routes);
    return routes;
}

#endif
