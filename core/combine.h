/* Combine, as in the paper: the experts' results go back to their tokens, and are summed by weight.
 *
 * Both ends know from their routing state which rows return, so there is nothing to count,
 * and all lanes have one role. Each returns an equal share of the rows of each hop class, in the
 * dispatch's wire format, and then waits for its own tokens' results and sums them. The baseline
 * has no barrier here: a fence and a flag follow each of its results.
 */
#ifndef UB_CORE_COMBINE_H
#define UB_CORE_COMBINE_H

#include "core/counts.h"
#include "core/picks.h"
#include "core/results.h"
#include "core/routing.h"
#include "core/wire.h"

/* Starts the terms in scratch with the results of a row's slots, and returns how many they are. */
UB_LANE int ub_list_slots(const ub_round *round, const ub_pick *metadata)
{
    ub_term *terms = UB_SCRATCH(round, ub_term, terms);
    int count = 1;
    while (count < round->layout->picks_per_row && metadata[count].slot != UB_NO_SLOT)
        count++;
    UB_FOR_THREADS (round->lane, i, count) {
        ub_term term = {ub_result_at(round, metadata[i].index), metadata[i].weight, i == count - 1};
        terms[i] = term;
    }
    return count;
}

/* Returns the result for one entry of a row's metadata or, where ranks sum first, for the whole
 * row.
 */
UB_LANE void ub_return_result(ub_round *round, int source, uint32_t row_cell, int entry)
{
    const ub_group_layout *layout = round->layout;
    const ub_pick *metadata = ub_kept_metadata(round, row_cell) + entry;
    ub_row_place place =
        ub_place_of(round, &layout->combine, source, layout->buffer.returns, metadata->cell);
    if (layout->paths.results == UB_RESULTS_IN_PLACE) {
        ub_queue_signal(round, &place, ub_result_pointer(round, metadata->index), 0);
        return;
    }
    const char *result = ub_result_at(round, metadata->index);
    const ub_term *terms = UB_SCRATCH(round, ub_term, terms);
    int count = layout->paths.returns == UB_RETURN_SUM ? ub_list_slots(round, metadata) : 0;
    if (!ub_rows_are_plain(&layout->combine)) {
        if (count)
            lane_sum(round->lane, ub_plain_row(round, 0), terms, count,
                     ub_whole(layout->combine.body));
        ub_send_row(round, &place, count ? ub_plain_row(round, 0) : result, NULL);
        return;
    }
    bool is_offered = layout->paths.results == UB_RESULTS_OFFERED;
    int holder = is_offered ? round->rank->index : source;
    uint32_t offer = row_cell * (uint32_t)layout->results_per_row + (uint32_t)entry;
    uint64_t at = is_offered ? ub_cell_at(round, layout->buffer.offers, offer) : place.at;
    if (count)
        lane_sum(round->lane, lane_address(round->lane, holder, at), terms, count,
                 ub_whole(layout->combine.body));
    else
        lane_put(round->lane, holder, at, &layout->combine, result, NULL);
    if (layout->combine.sync == UB_SYNC_FLAG)
        ub_queue_signal(round, &place, offer, 0);
}

UB_LANE void ub_return_row(ub_round *round, const ub_walk *row)
{
    uint32_t cell = ub_row_cell(round, row->source, row->position);
    for (int entry = 0; ub_has_result(round->layout, ub_kept_metadata(round, cell), entry); entry++)
        ub_return_result(round, row->source, cell, entry);
}

/* Opens this round's dispatch cells to a share of the peers again (core/round.h). */
UB_LANE void ub_free_buffer(const ub_round *round, ub_span places)
{
    const ub_group_layout *layout = round->layout;
    const int32_t *peers = round->rank->order.peers + places.first;
    if (ub_ends_period(round)) {
        for (int i = 0; i < places.count; i++)
            for (uint32_t position = 0; position < layout->rows_per_peer; position++) {
                ub_row_place place =
                    ub_place_of(round, &layout->dispatch, peers[i], layout->buffer.rows,
                                ub_row_cell(round, peers[i], position));
                ub_wipe(round, &place);
            }
        /* A lane counts in some rounds and not in others, so its flag may lie idle too. */
        lane_store(round->lane, round->rank->index,
                   ub_word_at(round->buffer_at + layout->buffer.counted, lane_index(round->lane)),
                   0);
        lane_release(round->lane); /* pairs with the acquire in ub_await_credit */
    }
    ub_send_late_credit(round, places);
}

/* Each lane takes an equal share of each hop class. Only `hierarchical` has more than one. */
UB_LANE void ub_return_rows(ub_round *round)
{
    const ub_peer_order *order = &round->rank->order;
    for (int hop_class = 0, dealt = 0; hop_class < order->classes; hop_class++) {
        int first = order->class_first[hop_class];
        first += ub_is_direct(round, order->peers[first]);
        int rows =
            ub_rows_from(round, order->peers + first, order->class_first[hop_class + 1] - first);
        ub_span mine = ub_deal(rows, dealt, round->layout->shape.lanes, lane_index(round->lane));
        dealt += rows;
        for (ub_walk row = ub_walk_over(order->peers + first, mine, 1); ub_walk_on(round, &row);)
            if (!ub_is_direct(round, row.source))
                ub_return_row(round, &row);
    }
    ub_flush_signals(round);
}

UB_LANE bool ub_combine_send(ub_round *round)
{
    ub_lane *lane = round->lane;
    const ub_group_layout *layout = round->layout;
    bool stops = layout->combine.sync == UB_SYNC_BARRIER;
    bool in_place = layout->paths.results == UB_RESULTS_IN_PLACE;
    ub_span places = ub_share(layout->shape.ranks, layout->shape.lanes, lane_index(lane));
    lane_phase(lane, UB_PHASE_SEND);

    if (!stops || !in_place) { /* else the flags below are all there is to send */
        if (!ub_has_streamed(round))
            ub_return_rows(round);
        if (stops && !ub_barrier(round))
            return false;
    }
    if (stops && places.count)
        in_place ? lane_release(lane) : lane_release_settled(lane);
    /* One flag for each peer. It carries the output row of the peer's first row. */
    uint64_t at = ub_returned_at(round, round->rank->index);
    for (int place = places.first; stops && place < places.first + places.count; place++) {
        int peer = round->rank->order.peers[place];
        uint32_t first_row = ub_kept_metadata(round, ub_row_cell(round, peer, 0))->index;
        if (!ub_is_excluded(round, peer))
            lane_store(lane, peer, at, ub_stamped(round, ub_result_pointer(round, first_row)));
    }
    ub_free_buffer(round, places);
    return true;
}

/* Stop and wait: each lane polls a share of the peers' flags, and then all meet. */
UB_LANE bool ub_await_all_returns(const ub_round *round)
{
    const ub_group_layout *layout = round->layout;
    ub_span peers = ub_share(layout->shape.ranks, layout->shape.lanes, lane_index(round->lane));
    for (int peer = peers.first; peer < peers.first + peers.count; peer++) {
        uint32_t first_row = 0;
        if (!ub_is_excluded(round, peer) &&
            !ub_await_word(round, peer, ub_returned_at(round, peer), &first_row))
            return false;
        if (lane_thread(round->lane) == 0)
            UB_ROUTING(round, uint32_t, first_result)[peer] = first_row;
    }
    lane_acquire(round->lane); /* pairs with the release before the flags */
    return ub_barrier(round);
}

/* Where a peer has one of its results for this rank: its row's cell, and its entry there. */
UB_LANE uint32_t ub_result_cell(const ub_round *round, ub_sent sent, uint32_t *entry)
{
    uint32_t each = (uint32_t)round->layout->results_per_row;
    *entry = sent.position % each;
    return ub_row_cell(round, round->rank->index, sent.position / each);
}

/* Waits until a result may be pulled, and finds it among its rank's offers. */
UB_LANE bool ub_await_offer(const ub_round *round, const ub_row_place *place, ub_sent sent,
                            ub_term *term)
{
    const ub_group_layout *layout = round->layout;
    uint32_t cell;
    if (layout->combine.sync == UB_SYNC_FLAG) {
        if (!ub_await_flag(round, place, &cell))
            return false;
    } else if (layout->paths.results == UB_RESULTS_IN_PLACE) {
        cell = UB_ROUTING(round, uint32_t, first_result)[sent.peer] + sent.position;
    } else {
        uint32_t entry, row_cell = ub_result_cell(round, sent, &entry);
        cell = row_cell * (uint32_t)layout->results_per_row + entry;
    }
    term->row = ub_offer_at(round, sent.peer, cell);
    return true;
}

/* Waits for what comes back for a pick, and adds it to the `*count` terms in scratch. */
UB_LANE bool ub_add_terms(const ub_round *round, int pick, ub_sent sent, int *count)
{
    const ub_group_layout *layout = round->layout;
    ub_row_place place =
        ub_place_of(round, &layout->combine, sent.peer, layout->buffer.returns, (uint32_t)pick);
    char *plain = ub_rows_are_plain(&layout->combine) ? NULL : ub_plain_row(round, *count);
    ub_term term = {plain ? plain : lane_address(round->lane, round->rank->index, place.at),
                    sent.weight, false};
    if (ub_is_direct(round, sent.peer)) {
        uint32_t entry;
        const ub_pick *metadata = ub_kept_metadata(round, ub_result_cell(round, sent, &entry));
        if (layout->paths.returns == UB_RETURN_SUM) {
            *count = ub_list_slots(round, metadata);
            return true;
        }
        term.row = ub_result_at(round, metadata[entry].index);
    } else if (layout->paths.results == UB_RESULTS_PUSHED) {
        if (!ub_await_row(round, &place, plain, true))
            return false;
    } else if (!ub_await_offer(round, &place, sent, &term)) {
        return false;
    }
    if (round->call->sum_weights)
        ub_weigh_late(round, pick, &term);
    if (lane_thread(round->lane) == 0)
        UB_SCRATCH(round, ub_term, terms)[*count] = term;
    ++*count;
    return true;
}

/* Sums a token's results in the order of its picks. Where ranks sum first, the rank's own part
 * leads: it can then be made in the same pass, with the bits that it would have had as a row. */
UB_LANE bool ub_sum_token(const ub_round *round, int token, char *sum)
{
    const ub_group_layout *layout = round->layout;
    int count = 0;
    bool is_lost = false;
    for (int leading = ub_sums_first(layout); leading >= 0; leading--)
        for (int pick = token * layout->shape.topk; pick < (token + 1) * layout->shape.topk;
             pick++) {
            ub_sent sent = UB_ROUTING(round, ub_sent, sent)[pick];
            bool leads = ub_sums_first(layout) && sent.peer == round->rank->index;
            is_lost |= sent.peer == UB_LOST_SLOT;
            if (sent.peer >= 0 && leads == (leading == 1) &&
                !ub_add_terms(round, pick, sent, &count))
                return false;
        }
    if (is_lost && lane_thread(round->lane) == 0)
        ub_report_lost(round, token);
    if (is_lost || ub_lacks_a_result(round, token)) {
        count = 1;
        if (lane_thread(round->lane) == 0)
            *UB_SCRATCH(round, ub_term, terms) = ub_nan_term(round);
    }
    lane_sum(round->lane, sum, UB_SCRATCH(round, ub_term, terms), count,
             ub_whole(layout->combine.body));
    return true;
}

UB_LANE bool ub_combine_receive(ub_round *round)
{
    char *sums = (char *)round->call->sums;
    const ub_group_layout *layout = round->layout;
    const ub_shape *shape = &layout->shape;
    lane_phase(round->lane, UB_PHASE_RECEIVE);
    if (layout->combine.sync == UB_SYNC_BARRIER && !ub_await_all_returns(round))
        return false;

    int tokens = ub_has_streamed(round) ? 0 : round->state->tokens[round->epoch % UB_BUFFERS];
    for (int token = lane_index(round->lane); token < tokens; token += shape->lanes)
        if (!ub_sum_token(round, token, sums + (size_t)token * layout->combine.body.bytes))
            return false;

    /* The lane that reads a token's cells wipes them, so no other can still need them. */
    if (ub_ends_period(round))
        for (int token = lane_index(round->lane); token < shape->window_tokens;
             token += shape->lanes)
            for (int pick = token * shape->topk; pick < (token + 1) * shape->topk; pick++) {
                ub_row_place place = ub_place_of(round, &layout->combine, round->rank->index,
                                                 layout->buffer.returns, (uint32_t)pick);
                ub_wipe(round, &place);
            }
    return true;
}

#endif
