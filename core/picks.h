/* A token's picks as the caller gave them: their experts, slots and weights. A pick is numbered
 * token * topk + k. */
#ifndef UB_CORE_PICKS_H
#define UB_CORE_PICKS_H

#include "core/placing.h"
#include "core/round.h"

UB_LANE int ub_batch_tokens(const ub_call *call)
{
    return call->tokens.tokens + call->queued_tokens;
}

/* A pick's place among the caller's ids and weights, or -1 for that of the shared expert. */
UB_LANE int ub_given_at(const ub_group_layout *layout, int pick)
{
    if (!layout->shape.shared_expert)
        return pick;
    int token = ub_divide(pick, layout->by.topk);
    return pick + 1 == (token + 1) * layout->shape.topk ? -1 : pick - token;
}

/* A wide id saturates, so that one out of range stays so. */
UB_LANE int32_t ub_id_at(const ub_tokens *tokens, int given)
{
    if (tokens->ids)
        return tokens->ids[given];
    int64_t id = tokens->wide_ids[given];
    return id < INT32_MIN ? INT32_MIN : id > INT32_MAX ? INT32_MAX : (int32_t)id;
}

UB_LANE int32_t ub_expert_of(const ub_group_layout *layout, const ub_tokens *tokens, int pick)
{
    int given = ub_given_at(layout, pick);
    return given < 0 ? layout->shape.experts - 1 : ub_id_at(tokens, given);
}

/* What the rank's own slots hold in the call's layer; -1 for nothing. */
UB_LANE const int32_t *ub_slot_experts(const ub_round *round)
{
    return ub_own_experts_in(round->layout, round->call->table, round->rank->index);
}

/* The slot that a pick goes to, among those of all ranks; or one of the negative ones. */
UB_LANE int32_t ub_slot_of(const ub_round *round, const ub_tokens *tokens, int token, int pick)
{
    const ub_rank *rank = round->rank;
    const ub_shape *shape = &round->layout->shape;
    ub_replicas replicas = ub_replicas_in(round->layout, round->call->table);
    uint32_t routed = (uint32_t)(shape->experts - shape->shared_expert);
    int given = ub_given_at(round->layout, pick), each = shape->topk - 1;
    if (given >= 0) {
        int32_t id = ub_id_at(tokens, given);
        if (round->is_levelled && (uint32_t)id < routed)
            return ub_levelled_slot(&replicas, UB_CHOICE(round, int32_t, ends), id, token);
        return (uint32_t)id < routed ? ub_replica_slot(&replicas, id, rank->index, token)
               : id == -1            ? UB_NO_SLOT
                                     : UB_BAD_SLOT;
    }
    bool is_padding = true; /* a token that picks nothing skips the shared expert too */
    UB_ROLLED
    for (given = token * each; given < (token + 1) * each && is_padding; given++)
        is_padding = (uint32_t)ub_id_at(tokens, given) >= routed;
    int32_t own_slot = round->call->table[round->layout->table.own_shared_slot];
    return is_padding      ? UB_NO_SLOT
           : own_slot >= 0 ? own_slot
                           : ub_replica_slot(&replicas, (int32_t)routed, rank->index, token);
}

/* The round goes on without that pick, so that peers are not left waiting. */
UB_LANE void ub_report_bad_id(const ub_round *round, int pick)
{
    ub_give_up(round, UB_FAULT_BAD_ID, ub_divide(pick, round->layout->by.topk),
               ub_expert_of(round->layout, &round->call->tokens, pick));
}

UB_LANE float ub_given_weight(const ub_group_layout *layout, const ub_tokens *tokens, int pick)
{
    int given = ub_given_at(layout, pick);
    if (given < 0)
        return tokens->shared_weights ? tokens->shared_weights[ub_divide(pick, layout->by.topk)]
                                      : 1;
    return 0.0f + (tokens->weights ? tokens->weights[given] : 1);
}

/* The end of the picks of the same token, but for that of the shared expert. */
UB_LANE int ub_given_end(const ub_group_layout *layout, int pick)
{
    return (ub_divide(pick, layout->by.topk) + 1) * layout->shape.topk -
           layout->shape.shared_expert;
}

/* The weight of a pick and of its later repeats. */
UB_LANE float ub_weight_of(const ub_group_layout *layout, const ub_tokens *tokens, int pick)
{
    float weight = ub_given_weight(layout, tokens, pick);
    int32_t expert = ub_expert_of(layout, tokens, pick);
    UB_ROLLED
    for (int later = pick + 1, end = ub_given_end(layout, pick); later < end; later++)
        if (ub_expert_of(layout, tokens, later) == expert)
            weight += ub_given_weight(layout, tokens, later);
    return weight;
}

/* The combine goes on, and that token's sum is NaN. */
UB_LANE void ub_report_lost(const ub_round *round, int token)
{
    if (round->state->fault.kind == UB_FAULT_NONE)
        ub_thread_gives_up(round, UB_FAULT_LOST, token, 0);
}

/* ---- weights and ids that come with the combine ---- */

UB_LANE bool ub_has_late_ids(const ub_round *round)
{
    return round->call->tokens.ids || round->call->tokens.wide_ids;
}

UB_LANE const char *ub_row_of_zeros(const ub_round *round)
{
    return round->rank->routing + round->layout->routing.zeros;
}

/* Gives a pick's term the weights of all entries that now name its expert. If none does, its result
 * is left out, as a weight of 0 would let a NaN through. The shared expert's term stays as it is.
 */
UB_LANE void ub_weigh_late(const ub_round *round, int pick, ub_term *term)
{
    const ub_group_layout *layout = round->layout;
    const int32_t *ids = UB_ROUTING(round, int32_t, ids);
    int given = ub_given_at(layout, pick), end = ub_given_end(layout, pick);
    if (given < 0)
        return;
    bool is_named = false;
    term->weight = 0;
    UB_ROLLED
    for (int other = end + layout->shape.shared_expert - layout->shape.topk; other < end; other++) {
        int32_t id =
            ub_has_late_ids(round) ? ub_expert_of(layout, &round->call->tokens, other) : ids[other];
        if (id != ids[pick])
            continue;
        term->weight += round->call->sum_weights[given + (other - pick)];
        is_named = true;
    }
    if (!is_named)
        term->row = ub_row_of_zeros(round);
}

/* Whether a token's late ids ask for the result of an expert that it was not sent to. */
UB_LANE bool ub_lacks_a_result(const ub_round *round, int token)
{
    const ub_group_layout *layout = round->layout;
    const int32_t *ids = UB_ROUTING(round, int32_t, ids);
    uint32_t routed = (uint32_t)(layout->shape.experts - layout->shape.shared_expert);
    int first = token * layout->shape.topk, end = ub_given_end(layout, first);
    UB_ROLLED
    for (int pick = first; ub_has_late_ids(round) && pick < end; pick++) {
        int32_t id = ub_expert_of(layout, &round->call->tokens, pick);
        bool was_sent = false;
        UB_ROLLED
        for (int other = first; other < end; other++)
            was_sent |= ids[other] == id;
        if (id != -1 && !(was_sent && (uint32_t)id < routed))
            return true;
    }
    return false;
}

/* The sum of such a token, or of one that has lost an expert, is this term alone. */
UB_LANE ub_term ub_nan_term(const ub_round *round)
{
    ub_term term = {ub_row_of_zeros(round), __builtin_nanf(""), false};
    return term;
}

#endif
