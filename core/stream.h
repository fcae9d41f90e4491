/* Rows and results along a route (core/route.h), through the queue (core/queue.h). Both ends know
 * what travels, so there are no counts and no metadata.
 *
 *                 fills a place                        drains it
 *     dispatch    the tokens' rank stages its tile     the experts' ranks load their rows
 *     combine     the experts' ranks store results     the tokens' rank sums them
 *
 * The moves and the sums are those of the token schedules, so the bits are those of a round.
 */
#ifndef UB_CORE_STREAM_H
#define UB_CORE_STREAM_H

#include "core/replica_choice.h"
#include "core/route.h"
#include "core/token_combine.h"
#include "support/hash.h"

/* A channel drains a place so many steps after it has filled its own. Ranks may thus drift apart by
 * as many steps either way before one waits. */
enum { UB_QUEUE_LAG = UB_QUEUE_DEPTH / 2 };

/* A GPU has no registers to keep anything in through the moves. So the step is in the lane's state,
 * and each part works its round out afresh. */

/* A round that streams has its route in its routing state. */
UB_LANE ub_round ub_round_along(ub_lane *lane, const ub_call *call, bool is_dispatch)
{
    ub_round round =
        ub_round_begin(lane, call, is_dispatch ? UB_DISPATCH_RECEIVE : UB_COMBINE_RECEIVE);
    round.along = true;
    round.routing = call->kind == UB_CALL_ROUND ? round.routing : call->along.memory;
    return round;
}

UB_LANE void ub_set_step(ub_lane *lane, int step)
{
    lane_sync(lane);
    if (lane_thread(lane) == 0)
        lane_state(lane)->step = step;
    lane_sync(lane);
}

/* Turns to the step that the channel now fills or, `lag` before that, drains; and returns it. */
UB_LANE int ub_enter_step(ub_round *round, int lag)
{
    const ub_group_layout *layout = round->layout;
    *round = ub_round_along(round->lane, round->call, round->step == UB_DISPATCH_RECEIVE);
    int step = round->state->step - lag;
    round->first_token = ub_tokens_of_step(round, ub_header_of(round)->tokens, step).first;
    uint64_t first = ub_place_start(round, step) * layout->queue.cell_bytes;
    round->place_at =
        round->step == UB_DISPATCH_RECEIVE
            ? layout->queue.staged + first
            : layout->queue.places + first * (uint64_t)layout->queue.results_per_token;
    return step;
}

/* ---- the rows that a step brings this rank ---- */

/* Sums them by source, where ub_source_of looks. */
UB_LANE void ub_count_step(const ub_round *round, int step, bool skips_own)
{
    ub_lane *lane = round->lane;
    int ranks = round->layout->shape.ranks;
    uint32_t *firsts = ub_count_column(round, 0);
    workgroup_meet(lane, true); /* no lane still reads the last step's */
    if (ub_leads_workgroup(round)) {
        UB_FOR_THREADS (lane, source, ranks)
            firsts[source] = skips_own && source == round->rank->index
                                 ? 0
                                 : ub_links_of(round, step)[source].rows;
        uint32_t total = lane_scan(lane, firsts, ranks);
        if (lane_thread(lane) == 0)
            firsts[ranks] = total;
    }
    workgroup_meet(lane, true);
}

UB_LANE int ub_step_rows(const ub_round *round)
{
    return (int)ub_count_column(round, 0)[round->layout->shape.ranks];
}

typedef struct {
    const ub_pick *picks;
    int count, source, token, first_token;
} ub_step_row;

/* They are taken from the next rank's on, so that no two ranks start at the same peer. */
UB_LANE ub_step_row ub_row_of_step(const ub_round *round, int step, int index)
{
    const ub_group_layout *layout = round->layout;
    const uint32_t *firsts = ub_count_column(round, 0);
    uint32_t i = firsts[round->rank->index + 1] + (uint32_t)index;
    i -= i < firsts[layout->shape.ranks] ? 0 : firsts[layout->shape.ranks];
    int source = ub_source_of(round, i), count = 1;
    ub_tile_link link = ub_links_of(round, step)[source];
    const ub_pick *picks = ub_picks_of(round, link.first + (i - firsts[source]));
    UB_ROLLED
    while (count < layout->picks_per_peer && picks[count].slot != UB_NO_SLOT)
        count++;
    ub_step_row row = {picks, count, source, ub_divide((int)picks->cell, layout->by.topk),
                       link.first_token};
    return row;
}

/* Where a row's weight lies, among those that the caller gets or gives back. */
UB_LANE size_t ub_weight_index(const ub_round *round, uint32_t row, uint32_t pick)
{
    uint32_t topk = (uint32_t)round->layout->shape.topk;
    return round->layout->switches.output_layout == UB_LAYOUT_RANK
               ? (size_t)row * topk + pick % topk
               : row;
}

/* ---- dispatch ---- */

UB_LANE bool ub_stage_step(ub_round *round)
{
    const ub_group_layout *layout = round->layout;
    int step = ub_enter_step(round, 0);
    ub_partners last_readers = {step - UB_QUEUE_DEPTH, false};
    ub_span own = ub_tokens_of_step(round, ub_header_of(round)->tokens, step), all = {0, own.count};
    ub_tile tile = {own.first, own.count, all};
    if (step >= UB_QUEUE_DEPTH && !ub_await_step(round, layout->queue.credits, last_readers, step))
        return false;
    ub_move_tokens(round, tile, false);
    ub_partners readers = {ub_enter_step(round, 0), false};
    ub_signal_step(round, layout->queue.flags, readers, readers.step);
    return true;
}

UB_LANE void ub_aim_step_row(const ub_round *round, ub_step_row row, int index)
{
    const ub_group_layout *layout = round->layout;
    const ub_arrivals *arrivals = &round->call->arrivals;
    bool by_rank = layout->switches.output_layout == UB_LAYOUT_RANK;
    uint32_t topk = (uint32_t)layout->shape.topk;
    ub_origin origin = {row.source, row.token};
    ub_tile_row listed = {
        ub_row_source(round, row.source, (uint32_t)(row.token - row.first_token), row.token),
        row.source, row.token, row.count};
    UB_SHARED(round, ub_tile_row, rows)[index] = listed;
    UB_ROLLED
    for (uint32_t k = 0; by_rank && arrivals->slots && k < topk; k++)
        ub_clear_pick(round, row.picks->index, k);
    UB_ROLLED
    for (int entry = 0; entry < row.count; entry++) {
        ub_pick pick = row.picks[entry];
        if (by_rank && arrivals->slots)
            ub_list_pick(round, pick.index, pick.cell % topk, pick.slot, pick.weight);
        if (!by_rank && arrivals->weights && round->call->kind != UB_CALL_ROUND)
            arrivals->weights[pick.index] = pick.weight;
        if (!by_rank || entry == 0)
            ub_aim_copy(round, origin, pick.index, index * layout->picks_per_peer + entry);
    }
}

UB_LANE bool ub_load_step(ub_round *round)
{
    const ub_group_layout *layout = round->layout;
    ub_partners sources = {ub_enter_step(round, UB_QUEUE_LAG), true};
    ub_count_step(round, sources.step, false);
    if (!ub_await_step(round, layout->queue.flags, sources, sources.step))
        return false;
    UB_ROLLED
    for (int first = 0; first < ub_step_rows(round); first += layout->tile_rows) {
        int step = ub_enter_step(round, UB_QUEUE_LAG);
        int count = ub_least(layout->tile_rows, ub_step_rows(round) - first);
        if (first > 0)
            workgroup_meet(round->lane, true); /* no lane still reads the last rows' tables */
        UB_FOR_WORKGROUP (round->lane, i, count)
            ub_aim_step_row(round, ub_row_of_step(round, step, first + i), i);
        workgroup_work(round->lane, (uint32_t)(count * layout->picks_per_peer));
        workgroup_meet(round->lane, true);
        ub_deliver_rows(round, count);
    }
    sources.step = ub_enter_step(round, UB_QUEUE_LAG);
    if (sources.step + UB_QUEUE_DEPTH < ub_header_of(round)->steps)
        ub_signal_step(round, layout->queue.credits, sources, sources.step + UB_QUEUE_DEPTH);
    return true;
}

/* For one lane. */
UB_LANE void ub_report_route(const ub_round *round)
{
    const ub_arrivals *arrivals = &round->call->arrivals;
    const uint32_t *counts = UB_ROUTING(round, uint32_t, counts);
    int ranks = round->layout->shape.ranks, slots = round->layout->shape.slots_per_rank;
    UB_FOR_THREADS (round->lane, slot, arrivals->slot_rows ? slots : 0)
        arrivals->slot_rows[slot] = counts[slot];
    UB_FOR_THREADS (round->lane, source, arrivals->source_rows ? ranks : 0)
        arrivals->source_rows[source] = counts[slots + source];
    ub_add_dispatch(round, ub_header_of(round)->tokens);
}

/* ---- combine ---- */

/* A weight travels with its step's number, so that one that was not sent is not taken for new. */
UB_LANE uint64_t ub_weight_word_at(const ub_round *round, int step, int pick, int peer, int entry)
{
    const ub_group_layout *layout = round->layout;
    uint64_t first = ub_place_start(round, step) * (uint64_t)layout->queue.weights_per_token;
    return layout->queue.weights +
           sizeof(uint64_t) * (first + ub_return_cell(layout, pick, peer, entry, true));
}

UB_LANE void ub_aim_step_results(const ub_round *round, int step, ub_step_row row, int index)
{
    const ub_group_layout *layout = round->layout;
    const ub_along *along = &round->call->along;
    char **targets = UB_SHARED(round, char *, targets);
    int self = round->rank->index;
    UB_SHARED(round, ub_tile_row, rows)[index].picks = row.count;
    UB_ROLLED
    for (int entry = 0; entry < row.count; entry++) {
        ub_pick served = row.picks[entry];
        int at = index * layout->picks_per_peer + entry;
        int pick = (int)served.cell - row.first_token * layout->shape.topk;
        ub_term term = {ub_result_at(round, served.index), along->unweighted ? 1 : served.weight,
                        false};
        UB_SHARED(round, ub_term, terms)[at] = term;
        if (entry == 0 || !ub_sums_first(layout))
            targets[at] =
                ub_queue_cell(round, row.source, ub_return_cell(layout, pick, self, entry, false));
        if (!along->row_weights)
            continue;
        uint32_t bits;
        memcpy(&bits, along->row_weights + ub_weight_index(round, served.index, served.cell),
               sizeof bits);
        uint64_t word = ub_step_number(round, step) << 32 | bits;
        thread_store_words(round->lane, row.source,
                           ub_weight_word_at(round, step, pick, self, entry), &word, 1);
    }
}

UB_LANE bool ub_return_step(ub_round *round)
{
    const ub_group_layout *layout = round->layout;
    ub_partners sources = {ub_enter_step(round, 0), true};
    ub_count_step(round, sources.step, true);
    if (sources.step >= UB_QUEUE_DEPTH &&
        !ub_await_step(round, layout->queue.credits, sources, sources.step))
        return false;
    UB_ROLLED
    for (int first = 0; first < ub_step_rows(round); first += layout->tile_rows) {
        int step = ub_enter_step(round, 0);
        int count = ub_least(layout->tile_rows, ub_step_rows(round) - first);
        if (first > 0)
            workgroup_meet(round->lane, true); /* no lane still reads the last results' tables */
        UB_FOR_WORKGROUP (round->lane, i, count)
            ub_aim_step_results(round, step, ub_row_of_step(round, step, first + i), i);
        workgroup_work(round->lane, (uint32_t)(count * layout->picks_per_peer));
        workgroup_meet(round->lane, true);
        ub_move_results(round, count);
    }
    sources.step = ub_enter_step(round, 0);
    ub_signal_step(round, layout->queue.flags, sources, sources.step);
    return true;
}

/* A repeated id travelled as its first pick, and each repeat gets that one's weight. */
UB_LANE float ub_returned_weight(const ub_round *round, int step, int pick)
{
    const ub_outgoing *outgoing = UB_ROUTING(round, ub_outgoing, outgoing);
    const float *own = round->call->along.row_weights;
    int topk = round->layout->shape.topk, sent = ub_divide(pick, round->layout->by.topk) * topk;
    UB_ROLLED
    while (sent < pick &&
           (outgoing[sent].peer < 0 || outgoing[sent].pick.id != outgoing[pick].pick.id))
        sent++;
    int peer = outgoing[sent].peer;
    if (peer < 0)
        return 0;
    if (peer == round->rank->index)
        return own ? own[ub_weight_index(round, UB_ROUTING(round, uint32_t, own_rows)[sent],
                                         (uint32_t)sent)]
                   : __builtin_nanf("");
    uint64_t word =
        ub_thread_loads(round, ub_weight_word_at(round, step, sent - round->first_token * topk,
                                                 peer, outgoing[sent].pick.entry));
    uint32_t bits = word >> 32 == (uint32_t)ub_step_number(round, step)
                        ? (uint32_t)word
                        : (uint32_t)UB_FLOAT_NAN_BITS;
    float weight;
    memcpy(&weight, &bits, sizeof weight);
    return weight;
}

UB_LANE bool ub_sum_step(ub_round *round)
{
    const ub_group_layout *layout = round->layout;
    int step = ub_enter_step(round, UB_QUEUE_LAG);
    ub_partners reached = {step, false};
    ub_span own = ub_tokens_of_step(round, ub_header_of(round)->tokens, step);
    if (!ub_await_step(round, layout->queue.flags, reached, step))
        return false;
    float *weights = round->call->along.pick_weights;
    int first_pick = own.first * layout->shape.topk;
    UB_FOR_WORKGROUP (round->lane, i, weights ? own.count * layout->shape.topk : 0)
        weights[first_pick + i] = ub_returned_weight(round, step, first_pick + i);

    ub_cut cut = ub_cut_rows(layout, own.count, ub_body_size(round, &layout->combine),
                             workgroup_lanes(round->lane));
    ub_span items = {own.first << cut.shift, own.count << cut.shift};
    if (!ub_sum_items(round, cut, items))
        return false;
    ub_partners next_reached = {ub_enter_step(round, UB_QUEUE_LAG) + UB_QUEUE_DEPTH, false};
    if (next_reached.step < ub_header_of(round)->steps)
        ub_signal_step(round, layout->queue.credits, next_reached, next_reached.step);
    return true;
}

/* ---- either ---- */

/* What the ranks must agree on: the route, the direction and the form. */
UB_LANE uint64_t ub_name_call(const ub_round *round, bool is_dispatch)
{
    const ub_along *along = &round->call->along;
    const ub_format *format = is_dispatch ? &round->layout->dispatch : &round->layout->combine;
    uint64_t form = (uint64_t)ub_body_size(round, format).bytes << 3 |
                    (uint64_t)(is_dispatch && ub_scale_bytes(round)) << 2 |
                    (uint64_t)along->unweighted << 1 | is_dispatch;
    return ub_mix(ub_mix(ub_header_of(round)->handshake) + form) << 3 | UB_FOR_ROWS;
}

UB_LANE bool ub_stream(ub_lane *lane, const ub_call *call, bool is_dispatch)
{
    ub_round round = ub_round_along(lane, call, is_dispatch);
    lane_phase(lane, UB_PHASE_COUNT);
    if (!ub_handshake(&round, ub_name_call(&round, is_dispatch)))
        return false;
    if (lane_index(lane) == 0)
        is_dispatch ? ub_report_route(&round) : ub_add_combine(&round);
    if (is_dispatch && ub_has_tiled_scales(&round))
        UB_FOR_LAST_TILES (&round, tile)
            ub_pad_tile(&round, tile,
                        UB_ROUTING(&round, uint32_t, slot_ends)[ub_slot_of_tile(&round, tile)]);
    lane_spare_registers(lane);
    UB_ROLLED
    for (ub_set_step(lane, 0); round.state->step < ub_header_of(&round)->steps + UB_QUEUE_LAG;
         ub_set_step(lane, round.state->step + 1)) {
        lane_phase(lane, UB_PHASE_SEND);
        if (round.state->step < ub_header_of(&round)->steps &&
            !(is_dispatch ? ub_stage_step(&round) : ub_return_step(&round)))
            return false;
        lane_phase(lane, UB_PHASE_RECEIVE);
        if (round.state->step >= UB_QUEUE_LAG &&
            !(is_dispatch ? ub_load_step(&round) : ub_sum_step(&round)))
            return false;
    }
    lane_sync(lane);
    if (lane_thread(lane) == 0)
        round.state->queue_steps += (uint64_t)ub_header_of(&round)->steps;
    return true;
}

/* Whether a call may follow the route that it was given. All lanes decide alike. */
UB_LANE bool ub_may_follow(const ub_round *round, bool is_dispatch)
{
    const ub_call *call = round->call;
    const ub_route_header *header = ub_header_of(round);
    if (header->serial != call->along.serial || header->ballot != round->state->ballot ||
        header->arrived > call->along.rows ||
        header->tokens != (is_dispatch ? call->queued_tokens : call->sum_tokens))
        return ub_give_up(round, UB_FAULT_ROUTE, UB_ROUTE_IS_STALE, 0);
    if (header->arrived > 0 &&
        (is_dispatch ? header->output_rows > call->arrivals.capacity : !call->results))
        return ub_give_up(round, UB_FAULT_ROUTE,
                          is_dispatch ? UB_ROUTE_OUTPUT_IS_SHORT : UB_ROUTE_LACKS_RESULTS,
                          (int32_t)header->output_rows);
    return true;
}

/* Lets a peer that times out see who has come to this call, and who has finished it. */
UB_LANE void ub_count_visit(const ub_round *round)
{
    lane_sync(round->lane);
    if (lane_thread(round->lane) == 0)
        round->state->visits++;
    lane_keep_state(round->lane);
}

/* A call that counts, makes a route or follows one; or the rest of a round that streams. */
UB_LANE bool ub_run_in_queue(ub_lane *lane, const ub_call *call, bool is_dispatch, bool levels)
{
    ub_round round = ub_round_along(lane, call, is_dispatch);
    round.is_levelled = levels;
    if (call->kind == UB_CALL_ALONG && !ub_may_follow(&round, is_dispatch))
        return false;
    if (call->first_step == call->last_step)
        return ub_give_up(&round, UB_FAULT_HALVES, 0, 0);

    ub_count_visit(&round);
    if (is_dispatch && call->kind != UB_CALL_ALONG) {
        if (levels && call->kind != UB_CALL_ROUND && !ub_choose_replicas(&round))
            return false;
        workgroup_meet(lane, true); /* no lane still reads the round's tables */
        if (!ub_exchange_counts(&round))
            return false;
        if (call->kind == UB_CALL_COUNT) {
            ub_give_counts(&round);
            return true;
        }
        if (!ub_make_route(&round))
            return false;
        if (call->kind == UB_CALL_ROUND && lane_thread(lane) == 0) {
            round.state->tokens[round.epoch % UB_BUFFERS] = ub_batch_tokens(call);
            round.state->got_rows[round.epoch % UB_BUFFERS] = ub_header_of(&round)->arrived > 0;
        }
    }
    return ub_stream(lane, call, is_dispatch);
}

#endif
