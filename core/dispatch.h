/* Dispatch: each token's row goes to the slots of the experts that it picked. */
#ifndef UB_CORE_DISPATCH_H
#define UB_CORE_DISPATCH_H

#include "core/counts.h"
#include "core/wire.h"

/* Labels a row with the picks that it serves at `peer`. With dedup, `indices` holds how many
 * earlier tokens picked each of the peer's slots. */
UB_LANE void ub_write_label(const ub_round *round, const ub_routes *routes, const ub_cursor *row,
                            int peer, uint32_t *indices, ub_pick *label)
{
    const ub_plan *plan = round->plan;
    int topk = plan->shape.topk, slots = plan->shape.slots_per_rank, count = 0;
    int end = plan->switches.dedup ? (row->pick / topk + 1) * topk : row->pick + 1;
    for (int pick = row->pick; pick < end; pick++) {
        int slot = routes->slots[pick] - peer * slots;
        if (slot < 0 || slot >= slots)
            continue;
        uint32_t index = plan->switches.dedup ? indices[slot]++ : (uint32_t)row->index;
        int given = ub_given_at(&plan->shape, pick);
        int32_t expert = given < 0 ? plan->shape.experts - 1 : routes->tokens->ids[given];
        ub_pick served = {(uint32_t)pick, slot, (uint32_t)expert & UB_EXPERT_MASK, index,
                          ub_weight_of(&plan->shape, routes->tokens, pick)};
        label[count++] = served;
    }
    ub_pick none = {0, UB_NO_SLOT, 0, 0, 0};
    while (count < plan->picks_per_row)
        label[count++] = none;
}

UB_LANE ub_place ub_dispatch_place(const ub_round *round, int peer, uint32_t cell)
{
    const ub_plan *plan = round->plan;
    return ub_place_of(round, ub_stays_put(round, peer) ? &plan->label_alone : &plan->dispatch,
                       peer, plan->buffer.rows, cell);
}

/* The body of a token's row. Its scales go at the end of `label`. */
UB_LANE const void *ub_body_of(const ub_round *round, const ub_tokens *tokens, int token,
                               ub_pick *label)
{
    const ub_shape *shape = &round->plan->shape;
    float *scales = (float *)(label + round->plan->picks_per_row);
    if (shape->quantise != UB_AS_IT_IS) {
        const uint16_t *values =
            (const uint16_t *)tokens->rows + (size_t)token * shape->rows.hidden;
        lane_quantise(round->lane, ub_plain_row(round, 0), scales, values);
        return ub_plain_row(round, 0);
    }
    ub_size size = {shape->scale_bytes, shape->scale_bytes};
    if (size.bytes)
        lane_copy(round->lane, scales, (const char *)tokens->scales + (size_t)token * size.bytes,
                  size);
    return (const char *)tokens->rows + (size_t)token * shape->rows.row_bytes;
}

UB_LANE bool ub_send_slice(ub_round *round, const ub_routes *routes, ub_slice slice)
{
    ub_lane *lane = round->lane;
    const ub_plan *plan = round->plan;
    int topk = plan->shape.topk, slots = plan->shape.slots_per_rank;
    uint32_t *indices = UB_SCRATCH(round, uint32_t, counts);
    ub_pick *label = UB_SCRATCH(round, ub_pick, label);
    int open_peer = -1, first_position = 0;

    for (ub_cursor row = ub_cursor_at(slice);
         ub_next_row(lane, routes->keys, routes->picks, &row);) {
        int32_t slot = routes->slots[row.pick];
        int peer = slot / slots, token = row.pick / topk;
        if (peer != open_peer && !ub_await_buffer(round, peer))
            return false;
        open_peer = peer;

        /* A peer gets this rank's rows packed, by slot and token (with dedup, by token). */
        if (row.fresh && plan->switches.dedup)
            lane_histogram(lane, routes->slots, token * topk, peer * slots, slots, indices);
        else if (row.fresh)
            first_position = slot == peer * slots ? 0
                                                  : lane_count(lane, routes->slots, routes->picks,
                                                               peer * slots, slot);
        uint32_t position = (uint32_t)(first_position + row.index);
        if (lane_thread(lane) == 0) {
            ub_write_label(round, routes, &row, peer, indices, label);
            UB_LEDGER(round, ub_sent, sent)[row.pick].position = position;
        }
        lane_work(lane, (uint32_t)topk);

        ub_place place =
            ub_dispatch_place(round, peer, ub_row_cell(round, round->rank->index, position));
        ub_send_row(round, &place, ub_body_of(round, routes->tokens, token, label), label);
    }
    return true;
}

/* A sending lane takes its slice of each hop class, farthest first. */
UB_LANE bool ub_send_rows(ub_round *round, const ub_routes *routes, ub_roles roles)
{
    int sender = lane_index(round->lane) - roles.first_sender, dealt = 0;
    if (sender < 0)
        return true;
    for (int hop_class = 0; hop_class < round->rank->order.classes; hop_class++) {
        lane_phase(round->lane, UB_PHASE_ROUTE);
        ub_slice slice = ub_take_slice(round->lane, &routes->scheduler, routes->keys, routes->picks,
                                       hop_class, sender, &dealt);
        lane_phase(round->lane, UB_PHASE_SEND);
        if (!ub_send_slice(round, routes, slice))
            return false;
    }
    ub_flush_signals(round);
    return true;
}

UB_LANE bool ub_dispatch_send(ub_round *round)
{
    const ub_tokens *tokens = &round->call->tokens;
    lane_phase(round->lane, UB_PHASE_ROUTE);
    if (lane_thread(round->lane) == 0)
        round->state->tokens[round->epoch % UB_BUFFERS] = tokens->tokens;
    ub_roles roles = ub_roles_of(round->plan, tokens->tokens);
    ub_routes routes = ub_route(round, tokens, roles);

    /* Stop and wait: the mail doubles as the flag for all rows, so it must follow them. */
    if (round->plan->switches.sync == UB_SYNC_BARRIER)
        return ub_send_rows(round, &routes, roles) && ub_barrier(round) &&
               ub_send_mail(round, &routes, roles);
    /* Rows announce themselves, so some lanes count while the others send. */
    return ub_send_mail(round, &routes, roles) && ub_send_rows(round, &routes, roles);
}

/* In the `rank` layout, a row comes with its token's slots and weights. */
UB_LANE void ub_list_picks(const ub_plan *plan, const ub_arrivals *arrivals, const ub_pick *label)
{
    size_t topk = (size_t)plan->shape.topk, first = label[0].index * topk;
    for (size_t k = 0; k < topk; k++) {
        arrivals->slots[first + k] = UB_NO_SLOT;
        arrivals->weights[first + k] = 0;
    }
    for (int i = 0; i < plan->picks_per_row && label[i].slot != UB_NO_SLOT; i++) {
        arrivals->slots[first + label[i].cell % topk] = label[i].slot;
        arrivals->weights[first + label[i].cell % topk] = label[i].weight;
    }
}

/* Copies a row to each output row that it serves. It is at `from`, or else in the window. */
UB_LANE void ub_deliver(const ub_round *round, const ub_place *place, const char *from,
                        const ub_pick *picks, const void *scales)
{
    const ub_plan *plan = round->plan;
    const ub_arrivals *arrivals = &round->call->arrivals;
    bool by_rank = plan->switches.layout == UB_LAYOUT_RANK, leads = lane_thread(round->lane) == 0;
    ub_size body = plan->dispatch.body, scale = {plan->shape.scale_bytes, plan->shape.scale_bytes};
    ub_origin origin = {place->peer, (int32_t)(picks[0].cell / (uint32_t)plan->shape.topk)};
    if (ub_stays_put(round, place->peer))
        from = (const char *)round->call->tokens.rows + (size_t)origin.token * body.bytes;

    void **to = UB_SCRATCH(round, void *, targets);
    int copies = 0;
    for (; copies < (by_rank ? 1 : plan->picks_per_row) && picks[copies].slot != UB_NO_SLOT;
         copies++) {
        size_t row = picks[copies].index;
        if (leads && !plan->shape.rows_in_window)
            to[copies] = (char *)arrivals->rows + row * body.bytes;
        if (leads && arrivals->origins)
            arrivals->origins[row] = origin;
        if (scale.bytes)
            lane_copy(round->lane, (char *)arrivals->scales + row * scale.bytes, scales, scale);
    }
    if (leads && by_rank)
        ub_list_picks(plan, arrivals, picks);
    if (!plan->shape.rows_in_window)
        lane_spread(round->lane, to, copies, from, place->at, body);
}

/* Waits for a row, keeps its label for combine, and delivers it. `arrival` is its number among all
 * rows, by source and position. */
UB_LANE bool ub_receive_row(const ub_round *round, const ub_offsets *offsets, const ub_walk *row,
                            int arrival)
{
    const ub_plan *plan = round->plan;
    uint32_t cell = ub_row_cell(round, row->source, row->position);
    ub_place place = ub_dispatch_place(round, row->source, cell);
    char *plain = ub_rows_are_plain(plan) ? NULL : ub_plain_row(round, 0);
    if (!ub_await_row(round, &place, plain))
        return false;

    ub_pick *label = UB_SCRATCH(round, ub_pick, label), *kept = ub_kept_label(round, cell);
    if (plain)
        lane_copy(round->lane, label, plain + place.format->label_at, place.format->label);
    else
        lane_get(round->lane, label, place.at + place.format->label_at, place.format->label);
    for (int i = 0; i < plan->picks_per_row && label[i].slot != UB_NO_SLOT; i++) {
        int32_t expert = round->rank->slot_experts[label[i].slot];
        if (expert < 0 || (expert & UB_EXPERT_MASK) != (int32_t)label[i].expert)
            return ub_give_up(round, UB_FAULT_PLACEMENT, row->source, label[i].slot);
    }
    UB_FOR_THREADS (round->lane, i, plan->picks_per_row) {
        kept[i] = label[i];
        if (label[i].slot != UB_NO_SLOT)
            kept[i].index = plan->switches.layout == UB_LAYOUT_RANK
                                ? (uint32_t)arrival
                                : ub_output_row(round, offsets, row->source, label[i]);
    }
    lane_sync(round->lane);
    ub_deliver(round, &place, plain, kept, label + plan->picks_per_row);
    return true;
}

UB_LANE bool ub_dispatch_receive(ub_round *round)
{
    const ub_arrivals *arrivals = &round->call->arrivals;
    ub_lane *lane = round->lane;
    const ub_plan *plan = round->plan;
    ub_roles roles = ub_roles_of(plan, round->state->tokens[round->epoch % UB_BUFFERS]);
    lane_phase(lane, UB_PHASE_COUNT);
    if (!ub_read_mail(round, roles) || !ub_share_counts(round, roles))
        return false;

    ub_offsets offsets = {0, 0, NULL, 0};
    int arrived = ub_rows_from(round, NULL, plan->shape.ranks);
    if (!ub_offsets_begin(round, roles, arrivals, &offsets))
        return false;
    uint32_t needed = plan->switches.layout == UB_LAYOUT_RANK ? (uint32_t)arrived : offsets.rows;
    uint32_t room = arrivals->capacity, result_rows = plan->shape.result_rows;
    room = result_rows && result_rows < room ? result_rows : room;
    if (needed > room && arrived > 0)
        return ub_give_up(round, UB_FAULT_CAPACITY, (int32_t)needed, (int32_t)room);
    if (lane_thread(lane) == 0)
        round->state->got_rows[round->epoch % UB_BUFFERS] = arrived > 0;

    /* All lanes copy equal shares out, each row as soon as it has landed. */
    lane_phase(lane, UB_PHASE_RECEIVE);
    ub_span mine = ub_share(arrived, plan->shape.lanes, lane_index(lane));
    int arrival = mine.first;
    for (ub_walk row = ub_walk_over(NULL, mine); ub_walk_on(round, &row); arrival++) {
        ub_offsets_seek(round, &offsets, row.source);
        if (!ub_receive_row(round, &offsets, &row, arrival))
            return false;
    }
    return true;
}

#endif
