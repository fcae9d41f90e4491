/* Combine for the token schedules.
 *
 * Each workgroup returns its share of the rows that arrived, a tile at a time: its lanes share
 * their pieces, and one lane then releases for all and stores a flag for each result. It then sums
 * a run of the pieces of the rank's own tokens, so that a few tokens still keep every lane busy.
 *
 * With sync `barrier`, all lanes meet instead, and one flag tells each peer of all its results.
 */
#ifndef UB_CORE_TOKEN_COMBINE_H
#define UB_CORE_TOKEN_COMBINE_H

#include "core/counts.h"
#include "core/pick_rows.h"
#include "core/picks.h"
#include "core/queue.h"
#include "core/results.h"
#include "core/workgroup.h"

UB_LANE uint64_t ub_result_flag_at(const ub_round *round, uint32_t pick)
{
    return ub_word_at(round->buffer_at + round->layout->buffer.result_flags, (int)pick);
}

/* ---- sending ---- */

/* Says in the tile's tables where a result goes, and what its flag is: where to pull it from. */
UB_LANE void ub_address_result(const ub_round *round, int at, int source, ub_served served,
                               uint32_t offer)
{
    const ub_group_layout *layout = round->layout;
    char **targets = UB_SHARED(round, char *, targets);
    served.row =
        layout->paths.results == UB_RESULTS_IN_PLACE ? ub_result_pointer(round, served.row) : offer;
    UB_SHARED(round, ub_served, flags)[at] = served;
    targets[at] = layout->paths.results != UB_RESULTS_PUSHED
                      ? ub_cell_address(round, round->rank->index, layout->buffer.offers, offer)
                      : ub_cell_address(round, source, layout->buffer.returns, served.pick);
}

/* Fills the tile's tables from the routing state. */
UB_LANE void ub_list_returns(const ub_round *round, ub_arrival_share tile)
{
    const ub_group_layout *layout = round->layout;
    int most = layout->picks_per_peer;
    UB_FOR_WORKGROUP (round->lane, i, ub_parts(round, tile.count, most)) {
        ub_thread_part part = ub_part_at(round, i, most, layout->by.picks_per_peer);
        uint32_t arrival = ub_arrival_at(round, tile, part.row), first = arrival * (uint32_t)most;
        const ub_served *served = UB_ROUTING(round, ub_served, served) + first;
        thread_prefetch(served + part.first);
        ub_arrived row = UB_ROUTING(round, ub_arrived, arrived)[arrival];
        if (part.first == 0) {
            UB_SHARED(round, ub_tile_row, rows)[part.row].source = row.source;
            UB_SHARED(round, ub_tile_row, rows)[part.row].picks = row.picks;
        }
        UB_ROLLED
        for (int entry = part.first; entry < row.picks; entry += part.step) {
            int at = part.row * most + entry;
            ub_served pick = served[entry];
            ub_term term = {ub_result_at(round, pick.row), pick.weight, false};
            UB_SHARED(round, ub_term, terms)[at] = term;
            if (entry == 0 || !ub_sums_first(layout))
                ub_address_result(round, at, row.source, pick,
                                  ub_sums_first(layout) ? arrival : first + (uint32_t)entry);
        }
    }
    workgroup_work(round->lane, (uint32_t)(tile.count * most));
}

UB_LANE void ub_move_results(const ub_round *round, int rows)
{
    ub_lane *lane = round->lane;
    const ub_group_layout *layout = round->layout;
    ub_size body = ub_body_size(round, &layout->combine);
    ub_cut cut = ub_cut_rows(layout, rows, body, workgroup_lanes(lane));
    UB_FOR_MEMBERS (lane, item, rows << cut.shift) {
        size_t index = (size_t)(item >> cut.shift);
        int picks = UB_SHARED(round, ub_tile_row, rows)[index].picks;
        const ub_term *terms = UB_SHARED(round, ub_term, terms) + index * layout->picks_per_peer;
        char *const *targets = UB_SHARED(round, char *, targets) + index * layout->picks_per_peer;
        ub_piece piece = ub_piece_of(cut, item, body);
        if (layout->paths.returns == UB_RETURN_SUM) {
            lane_sum(lane, targets[0], terms, picks, piece);
            continue;
        }
        UB_ROLLED
        for (int i = 0; i < (ub_sums_first(layout) ? 1 : picks); i++)
            lane_spread(lane, targets + i, 1, terms[i].row, piece);
    }
}

/* For one lane, after a release. */
UB_LANE void ub_flag_results(const ub_round *round, int rows)
{
    const ub_group_layout *layout = round->layout;
    UB_FOR_THREADS (round->lane, index, rows) {
        const ub_tile_row *row = UB_SHARED(round, ub_tile_row, rows) + index;
        const ub_served *flags =
            UB_SHARED(round, ub_served, flags) + (size_t)index * layout->picks_per_peer;
        UB_ROLLED
        for (int i = 0; i < (ub_sums_first(layout) ? 1 : row->picks); i++) {
            uint64_t flag = ub_stamped(round, flags[i].row);
            thread_store_words(round->lane, row->source, ub_result_flag_at(round, flags[i].pick),
                               &flag, 1);
        }
    }
}

UB_LANE void ub_return_tiles(const ub_round *round)
{
    ub_lane *lane = round->lane;
    const ub_group_layout *layout = round->layout;
    bool in_place = layout->paths.results == UB_RESULTS_IN_PLACE;
    ub_arrival_share all = ub_deal_arrivals(round, UB_ROUTING(round, uint32_t, first_arrivals),
                                            ub_is_direct(round, round->rank->index));
    UB_ROLLED
    for (int done = 0; done < all.count; done += layout->tile_rows) {
        ub_arrival_share tile = ub_tile_of(round, all, done);
        if (done > 0)
            workgroup_meet(lane, true); /* no lane still reads the last tile's tables */
        ub_list_returns(round, tile);
        workgroup_meet(lane, true);
        if (!in_place)
            round->by_pick ? ub_return_picks(round, tile.count)
                           : ub_move_results(round, tile.count);
        if (layout->switches.sync == UB_SYNC_BARRIER)
            continue;
        if (!in_place)
            workgroup_release(lane); /* pairs with the acquire in ub_await_terms */
        else if (done == 0 && ub_leads_workgroup(round))
            lane_release_settled(lane); /* of all results, which were there before the launch */
        if (ub_leads_workgroup(round))
            ub_flag_results(round, tile.count);
    }
}

UB_LANE bool ub_token_combine_send(const ub_round *round)
{
    ub_lane *lane = round->lane;
    const ub_group_layout *layout = round->layout;
    bool stops = layout->switches.sync == UB_SYNC_BARRIER;
    /* Then the flag for each peer is all there is to send. */
    bool is_in_place = stops && layout->paths.results == UB_RESULTS_IN_PLACE;
    lane_phase(lane, UB_PHASE_SEND);
    if (!is_in_place && !ub_has_streamed(round))
        ub_return_tiles(round);
    if (ub_ends_period(round))
        ub_wipe_words(round, layout->buffer.metadata.at,
                      layout->buffer.result_flags - layout->buffer.metadata.at);
    /* The flags below speak for all lanes' results, and late credit for all their wipes. */
    if (((stops && !is_in_place) || ub_ends_period(round)) && !ub_workgroups_meet(round))
        return false;

    ub_span peers = ub_workgroup_peers(round);
    if (!ub_leads_workgroup(round) || peers.count == 0)
        return true;
    if (stops) {
        is_in_place ? lane_release(lane) : lane_release_settled(lane);
        UB_FOR_THREADS (lane, i, peers.count) {
            uint32_t first = UB_ROUTING(round, uint32_t, first_arrivals)[peers.first + i];
            uint64_t flag =
                ub_stamped(round, is_in_place ? ub_result_pointer(round, first)
                                              : first * (uint32_t)layout->results_per_row);
            if (!ub_is_excluded(round, peers.first + i))
                thread_store_words(lane, peers.first + i, ub_returned_at(round, round->rank->index),
                                   &flag, 1);
        }
    }
    ub_send_late_credit(round, peers);
    return true;
}

/* ---- receiving ---- */

UB_LANE bool ub_await_all_peers(const ub_round *round)
{
    bool ok = true;
    UB_FOR_WORKGROUP (round->lane, peer, round->layout->shape.ranks) {
        uint32_t first;
        ok = ok && (ub_is_excluded(round, peer) ||
                    ub_thread_awaits(round, peer, ub_returned_at(round, peer), &first, 1));
    }
    return workgroup_meet(round->lane, ok);
}

/* Waits for a result that comes through a window, and finds it. */
UB_LANE bool ub_await_result(const ub_round *round, ub_awaited awaited, const char **row)
{
    const ub_group_layout *layout = round->layout;
    bool stops = layout->switches.sync == UB_SYNC_BARRIER;
    uint32_t pointer;
    if (round->along) { /* all of the tile's are there */
        int entry = ub_sums_first(layout) ? 0 : (int)awaited.position % layout->picks_per_peer;
        int pick = (int)awaited.pick - round->first_token * layout->shape.topk;
        *row = ub_queue_cell(round, round->rank->index,
                             ub_return_cell(layout, pick, awaited.peer, entry, false));
        return true;
    }
    if (!ub_thread_awaits(round, awaited.peer,
                          stops ? ub_returned_at(round, awaited.peer)
                                : ub_result_flag_at(round, awaited.pick),
                          &pointer, 1))
        return false;
    *row = layout->paths.results != UB_RESULTS_PUSHED
               ? ub_offer_at(round, awaited.peer, pointer + (stops ? awaited.position : 0))
               : ub_cell_address(round, round->rank->index, layout->buffer.returns, awaited.pick);
    return true;
}

/* Waits for a thread's part of the terms of one token's sum. The rank's own results are a term each
 * on the direct path, and else come back as one, which takes the place of the last. */
UB_LANE bool ub_await_token(const ub_round *round, int token, ub_thread_part part)
{
    const ub_group_layout *layout = round->layout;
    int first = part.row * layout->shape.topk;
    bool is_direct = ub_is_direct(round, round->rank->index);
    const ub_awaited *all =
        UB_ROUTING(round, ub_awaited, awaited) + (size_t)token * layout->shape.topk;
    thread_prefetch(all + part.first);
    thread_prefetch(UB_ROUTING(round, uint32_t, own_rows) + (size_t)token * layout->shape.topk +
                    part.first);
    ub_term_counts counts = UB_ROUTING(round, ub_term_counts, term_counts)[token];
    int skipped = is_direct || counts.own == 0 ? 0 : counts.own - 1;
    ub_tile_sum sum = {first + skipped, counts.all - skipped};
    if (part.first == 0)
        UB_SHARED(round, ub_tile_sum, sums)[part.row] = sum;
    UB_ROLLED
    for (int i = part.first + skipped; i < counts.all; i += part.step) {
        ub_awaited awaited = all[i == skipped ? 0 : i];
        ub_term term = {NULL, awaited.weight, false};
        if (is_direct && awaited.peer == round->rank->index) {
            term.row = ub_result_at(round, UB_ROUTING(round, uint32_t, own_rows)[awaited.pick]);
            term.rounds = i == counts.own - 1 && layout->paths.returns == UB_RETURN_SUM;
        } else if (!ub_await_result(round, awaited, &term.row)) {
            return false;
        } else if (ub_sums_first(layout)) {
            term.weight = 1;
        }
        if (round->along && round->call->along.unweighted)
            term.weight = 1;
        if (round->call->sum_weights)
            ub_weigh_late(round, (int)awaited.pick, &term);
        UB_SHARED(round, ub_term, terms)[first + i] = term;
    }
    if (part.first == 0 &&
        (counts.is_lost || (round->call->sum_weights && ub_lacks_a_result(round, token)))) {
        if (counts.is_lost)
            ub_report_lost(round, token);
        UB_SHARED(round, ub_term, terms)[sum.first] = ub_nan_term(round);
        UB_SHARED(round, ub_tile_sum, sums)[part.row].count = 1;
    }
    return true;
}

UB_LANE bool ub_await_terms(const ub_round *round, ub_span tokens)
{
    int topk = round->layout->shape.topk, parts = ub_parts(round, tokens.count, topk);
    bool ok = true;
    UB_FOR_WORKGROUP (round->lane, i, parts) {
        ub_thread_part part = ub_part_at(round, i, topk, round->layout->by.topk);
        ok = ok && ub_await_token(round, tokens.first + part.row, part);
    }
    workgroup_work(round->lane, (uint32_t)(tokens.count * topk));
    if (!round->along && ub_lane_has_part(round, parts))
        lane_acquire(round->lane); /* pairs with the release before the flags */
    return workgroup_meet(round->lane, ok);
}

/* It works the round out afresh, as a GPU has no registers to keep it in through the sums. */
UB_LANE bool ub_wipe_result_flags(ub_lane *lane, const ub_call *call)
{
    ub_round round = ub_round_begin(lane, call, UB_COMBINE_RECEIVE);
    uint64_t picks =
        (uint64_t)round.layout->shape.window_tokens * (uint64_t)round.layout->shape.topk;
    if (!ub_ends_period(&round))
        return true;
    if (!ub_workgroups_meet(&round)) /* no lane still waits for a flag */
        return false;
    ub_wipe_words(&round, round.layout->buffer.result_flags, sizeof(uint64_t) * picks);
    return true;
}

/* Makes a run of the pieces of the rank's sums. */
UB_LANE bool ub_sum_items(const ub_round *round, ub_cut cut, ub_span items)
{
    ub_lane *lane = round->lane;
    const ub_group_layout *layout = round->layout;
    ub_size body = ub_body_size(round, &layout->combine);
    UB_ROLLED
    for (int first = items.first, end; first < items.first + items.count; first = end) {
        int first_token = first >> cut.shift;
        end = ub_least(items.first + items.count, (first_token + layout->tile_rows) << cut.shift);
        ub_span tile = {first_token, ((end - 1) >> cut.shift) + 1 - first_token};
        workgroup_meet(lane, true); /* no lane still reads the tables */
        if (!ub_await_terms(round, tile))
            return false;
        UB_ROLLED
        for (int item = first + workgroup_member(lane); item < end; item += workgroup_lanes(lane)) {
            size_t token = (size_t)(item >> cut.shift), index = token - (size_t)first_token;
            ub_tile_sum sum = UB_SHARED(round, ub_tile_sum, sums)[index];
            lane_sum(lane, (char *)round->call->sums + token * body.bytes,
                     UB_SHARED(round, ub_term, terms) + sum.first, sum.count,
                     ub_piece_of(cut, item, body));
        }
    }
    return true;
}

UB_LANE bool ub_token_combine_receive(const ub_round *round)
{
    ub_lane *lane = round->lane;
    const ub_group_layout *layout = round->layout;
    lane_phase(lane, UB_PHASE_RECEIVE);
    lane_spare_registers(lane);
    if (layout->switches.sync == UB_SYNC_BARRIER && !ub_await_all_peers(round))
        return false;

    int tokens = ub_has_streamed(round) ? 0 : round->state->tokens[round->epoch % UB_BUFFERS];
    ub_cut cut = ub_cut_rows(layout, tokens, layout->combine.body, layout->shape.lanes);
    return ub_sum_items(round, cut, ub_workgroup_share(round, tokens << cut.shift)) &&
           ub_wipe_result_flags(lane, round->call);
}

#endif
