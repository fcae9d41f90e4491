/* Making a route: all that a dispatch works out from the ids, done before any row moves and kept
 * as a value. core/stream.h then takes rows and results along it.
 *
 *   1. Number the picks, as the token schedules do, and exchange the counts in a handshake.
 *   2. List each row's picks in the rank's own queue, peer after peer.
 *   3. Load the rank's part of each peer's list, and find each pick's output row.
 *   4. Note, for each step of each channel, which rows come and which peers are reached.
 */
#ifndef UB_CORE_ROUTE_H
#define UB_CORE_ROUTE_H

#include "core/queue.h"
#include "core/regroup.h"
#include "core/token_receive.h"
#include "core/token_send.h"

/* What a handshake says that it is for. */
enum { UB_FOR_COUNTS = 1, UB_FOR_ROUTE, UB_FOR_LISTS, UB_FOR_ROWS };

UB_LANE ub_route_header *ub_header_of(const ub_round *round)
{
    return UB_ROUTING(round, ub_route_header, header);
}

UB_LANE ub_pick *ub_picks_of(const ub_round *round, uint32_t arrival)
{
    return UB_ROUTING(round, ub_pick, incoming) + (size_t)arrival * round->layout->picks_per_peer;
}

/* ---- 1. number and count ---- */

UB_LANE ub_tile ub_tile_from(const ub_round *round, int first)
{
    int count =
        ub_least(round->layout->tile_words * UB_WORD_TOKENS, ub_batch_tokens(round->call) - first);
    ub_tile tile = {first, count, ub_workgroup_share(round, count)};
    return tile;
}

UB_LANE void ub_keep_outgoing(const ub_round *round, ub_tile tile)
{
    int topk = round->layout->shape.topk, first = (tile.first + tile.own.first) * topk;
    UB_FOR_WORKGROUP (round->lane, own, tile.own.count * topk) {
        ub_outgoing outgoing = {UB_SHARED(round, ub_own_pick, routes)[own],
                                UB_SHARED(round, int32_t, peers)[own]};
        UB_ROUTING(round, ub_outgoing, outgoing)[first + own] = outgoing;
    }
    if (ub_seconds_workgroup(round))
        ub_list_awaited(round, tile);
}

/* Leaves the batch's totals in the workgroup's memory. A call that only counts keeps no picks. */
UB_LANE void ub_number_batch(const ub_round *round)
{
    ub_lane *lane = round->lane;
    bool is_alone = ub_is_one_thread(round);
    int most = round->layout->tile_words * UB_WORD_TOKENS;
    UB_ROLLED
    for (int first = 0; first == 0 || first < ub_batch_tokens(round->call); first += most) {
        ub_tile tile = ub_tile_from(round, first);
        tile.own.count = round->call->kind == UB_CALL_COUNT ? 0 : tile.own.count;
        ub_clear_bitmaps(round, tile);
        workgroup_meet(lane, true);
        if (!workgroup_meet(lane,
                            is_alone ? ub_number_in_turn(round, tile) : ub_tally(round, tile)))
            ub_mend_picks(round, tile);
        if (!is_alone) {
            ub_sum_bitmaps(round, tile);
            workgroup_meet(lane, true);
            ub_number_picks(round, tile);
            workgroup_meet(lane, true);
        }
        ub_keep_outgoing(round, tile);
    }
}

/* For one lane: the counts for the workgroup's share of the peers, as words of the handshake. */
UB_LANE void ub_offer_counts(const ub_round *round)
{
    ub_lane *lane = round->lane;
    const ub_group_layout *layout = round->layout;
    const uint32_t *totals = UB_SHARED(round, uint32_t, totals);
    uint32_t *first_listed = UB_SHARED(round, uint32_t, first_listed);
    uint64_t *message = UB_SHARED(round, uint64_t, message);
    int slots = layout->shape.slots_per_rank;
    UB_FOR_THREADS (lane, peer, layout->shape.ranks)
        first_listed[peer] = totals[ub_rank_key(layout, peer)];
    lane_scan(lane, first_listed, layout->shape.ranks);

    ub_span peers = ub_workgroup_peers(round);
    UB_ROLLED
    for (int peer = peers.first; peer < peers.first + peers.count; peer++) {
        UB_FOR_THREADS (lane, slot, slots)
            message[UB_HANDSHAKE_SLOTS + slot] = totals[peer * slots + slot];
        if (lane_thread(lane) == 0) {
            message[UB_HANDSHAKE_TOKENS] = (uint64_t)ub_batch_tokens(round->call);
            message[UB_HANDSHAKE_FIRST_ROW] = first_listed[peer];
            message[UB_HANDSHAKE_ROWS] = totals[ub_rank_key(layout, peer)];
        }
        if (!ub_is_excluded(round, peer))
            lane_store_words(lane, peer, ub_next_handshake_at(round, UB_HANDSHAKE_TOKENS),
                             message + UB_HANDSHAKE_TOKENS,
                             UB_HANDSHAKE_SLOTS - UB_HANDSHAKE_TOKENS + slots);
    }
}

/* Leaves the counts summed in the workgroup's memory, as a round's receive does. */
UB_LANE bool ub_exchange_counts(const ub_round *round)
{
    const ub_group_layout *layout = round->layout;
    int columns = layout->shape.slots_per_rank + 1;
    lane_phase(round->lane, UB_PHASE_ROUTE);
    ub_number_batch(round);
    lane_phase(round->lane, UB_PHASE_COUNT);
    if (ub_leads_workgroup(round))
        ub_offer_counts(round);
    if (!ub_handshake(round, round->call->kind == UB_CALL_COUNT ? UB_FOR_COUNTS : UB_FOR_ROUTE))
        return false;
    UB_FOR_WORKGROUP (round->lane, slot, columns - 1)
        UB_SHARED(round, int32_t, slot_experts)[slot] = ub_slot_experts(round)[slot];
    UB_FOR_WORKGROUP (round->lane, i, layout->shape.ranks * columns) {
        int source = ub_divide(i, layout->by.count_columns), column = i - source * columns;
        ub_count_column(round, column)[source] =
            ub_last_handshake_word(round, source, UB_HANDSHAKE_ROWS + column);
    }
    workgroup_meet(round->lane, true);
    ub_sum_counts(round);
    return true;
}

/* For one lane: the capacity that the output needs. */
UB_LANE uint32_t ub_output_rows(const ub_round *round)
{
    const ub_shape *shape = &round->layout->shape;
    uint32_t rows = 0;
    if (round->layout->switches.output_layout == UB_LAYOUT_RANK)
        return ub_count_column(round, 0)[shape->ranks];
    UB_FOR_THREADS (round->lane, slot, shape->slots_per_rank)
        rows += ub_padded_rows(round, ub_count_column(round, 1 + slot)[shape->ranks]);
    return (uint32_t)lane_total(round->lane, rows);
}

/* All that a call that only counts has left to do. */
UB_LANE void ub_give_counts(const ub_round *round)
{
    const ub_call *call = round->call;
    if (lane_index(round->lane) != 0)
        return;
    uint32_t rows = ub_output_rows(round);
    ub_write_counts(round, call->arrivals.slot_rows, call->arrivals.source_rows);
    if (call->output_rows && lane_thread(round->lane) == 0)
        *call->output_rows = rows;
}

/* ---- 2. list ---- */

UB_LANE uint64_t ub_listed_at(const ub_round *round, uint32_t row, int entry)
{
    return round->layout->queue.staged + (uint64_t)row * ub_route_row_bytes(round->layout) +
           (uint64_t)entry * sizeof(ub_pick);
}

UB_LANE void ub_store_listed(const ub_round *round, uint32_t row, int entry, ub_pick pick)
{
    uint64_t words[sizeof pick / sizeof(uint64_t)];
    memcpy(words, &pick, sizeof pick);
    thread_store_words(round->lane, round->rank->index, ub_listed_at(round, row, entry), words, 2);
}

/* Each thread lists the picks that it kept. A row's last pick fills the rest of the row. */
UB_LANE void ub_list_outgoing(const ub_round *round)
{
    const ub_group_layout *layout = round->layout;
    int topk = layout->shape.topk, most = layout->tile_words * UB_WORD_TOKENS;
    UB_ROLLED
    for (int first = 0; first < ub_batch_tokens(round->call); first += most) {
        ub_tile tile = ub_tile_from(round, first);
        UB_FOR_WORKGROUP (round->lane, own, tile.own.count * topk) {
            uint32_t cell = (uint32_t)((tile.first + tile.own.first) * topk + own);
            ub_outgoing out = UB_ROUTING(round, ub_outgoing, outgoing)[cell];
            if (out.peer < 0)
                continue;
            uint32_t row = UB_SHARED(round, uint32_t, first_listed)[out.peer] + out.pick.position;
            ub_pick none = {cell, UB_NO_SLOT, 0, 0, 0};
            ub_pick pick = {cell, out.pick.slot, (uint32_t)out.pick.id & UB_EXPERT_MASK,
                            out.pick.index, out.pick.weight};
            int end =
                out.pick.entry + 1 < out.pick.entries ? out.pick.entry + 1 : layout->picks_per_peer;
            UB_ROLLED
            for (int entry = out.pick.entry; entry < end; entry++)
                ub_store_listed(round, row, entry, entry == out.pick.entry ? pick : none);
        }
        workgroup_work(round->lane, (uint32_t)(tile.own.count * topk));
    }
}

/* ---- 3. load the lists ---- */

/* Turns the indices of a row's picks into output rows. */
UB_LANE bool ub_place_listed(const ub_round *round, int source, uint32_t arrival)
{
    const ub_group_layout *layout = round->layout;
    ub_pick *picks = ub_picks_of(round, arrival);
    UB_ROLLED
    for (int entry = 0; entry < layout->picks_per_peer && picks[entry].slot != UB_NO_SLOT;
         entry++) {
        ub_pick pick = picks[entry];
        if (!ub_is_expert_meant(UB_SHARED(round, int32_t, slot_experts)[pick.slot], pick.expert))
            return ub_thread_gives_up(round, UB_FAULT_PLACEMENT, source, pick.slot);
        picks[entry].index = layout->switches.output_layout == UB_LAYOUT_RANK
                                 ? arrival
                                 : ub_row_for_pick(round, source, pick.slot, pick.index);
        if (source == round->rank->index)
            UB_ROUTING(round, uint32_t, own_rows)[pick.cell] = picks[entry].index;
    }
    return true;
}

/* What a peer said with its counts, which is now the handshake before the last. */
UB_LANE uint64_t ub_counted_at(const ub_round *round, int source, int word)
{
    return ub_handshake_at(round, round->state->handshakes - 1, source, word);
}

/* Each lane takes an equal run of the rows that arrive. */
UB_LANE bool ub_load_lists(const ub_round *round)
{
    ub_lane *lane = round->lane;
    const ub_group_layout *layout = round->layout;
    const uint32_t *first_arrivals = ub_count_column(round, 0);
    ub_span mine =
        ub_share((int)first_arrivals[layout->shape.ranks], layout->shape.lanes, lane_index(lane));
    bool ok = true;
    UB_ROLLED
    for (int first = mine.first, end; first < mine.first + mine.count; first = end) {
        int source = ub_source_of(round, (uint32_t)first);
        end = ub_least(ub_least(mine.first + mine.count, (int)first_arrivals[source + 1]),
                       first + (1 << 20));
        uint32_t row =
            (uint32_t)lane_load(lane, ub_counted_at(round, source, UB_HANDSHAKE_FIRST_ROW)) +
            ((uint32_t)first - first_arrivals[source]);
        uint32_t bytes = (uint32_t)(end - first) * ub_route_row_bytes(layout);
        ub_size size = {bytes, bytes};
        lane_copy(lane, ub_picks_of(round, (uint32_t)first),
                  lane_address(lane, source, ub_listed_at(round, row, 0)), size);
        /* A rank that has been excluded may have got other bytes, and must not index by them. */
        ub_span from = {source, 1};
        if (layout->shape.is_elastic && !ub_is_still_member(round, from))
            ok = false;
        UB_FOR_THREADS (lane, i, end - first)
            ok = ok && ub_place_listed(round, source, (uint32_t)(first + i));
        lane_work(lane, (uint32_t)(end - first));
    }
    return workgroup_meet(lane, ok);
}

/* ---- 4. link the tiles ---- */

/* The first of a source's arrivals whose token is at least `token`. */
UB_LANE uint32_t ub_first_arrival_from(const ub_round *round, int source, int token)
{
    uint32_t low = ub_count_column(round, 0)[source], high = ub_count_column(round, 0)[source + 1];
    uint32_t pick = (uint32_t)(token * round->layout->shape.topk);
    UB_ROLLED
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (ub_picks_of(round, middle)->cell < pick)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* For the workgroup's own channel. `tokens` has each rank's batch. */
UB_LANE void ub_link_tiles(const ub_round *round, const uint32_t *tokens, int steps)
{
    int ranks = round->layout->shape.ranks, topk = round->layout->shape.topk;
    UB_FOR_WORKGROUP (round->lane, i, steps * ranks) {
        int step = i / ranks, source = i - step * ranks;
        ub_span theirs = ub_tokens_of_step(round, (int)tokens[source], step);
        uint32_t first = ub_first_arrival_from(round, source, theirs.first);
        uint32_t end = ub_first_arrival_from(round, source, theirs.first + theirs.count);
        ub_tile_link link = {first, end - first, theirs.first, false};
        ub_links_of(round, step)[source] = link;
    }
    uint32_t each = ub_count_column(round, 0)[ranks] / (uint32_t)ranks;
    workgroup_work(round->lane, (uint32_t)(2 * steps * ranks * ub_bits_for(each + 1)));
    workgroup_meet(round->lane, true); /* before any link is marked */
    UB_ROLLED
    for (int step = 0; step < steps; step++) {
        ub_span own = ub_tokens_of_step(round, ub_batch_tokens(round->call), step);
        UB_FOR_WORKGROUP (round->lane, i, own.count * topk) {
            int peer = UB_ROUTING(round, ub_outgoing, outgoing)[own.first * topk + i].peer;
            if (peer >= 0)
                ub_links_of(round, step)[peer].is_reached = true;
        }
        workgroup_work(round->lane, (uint32_t)(own.count * topk));
    }
}

/* Replaces first_listed with each rank's tokens. Returns the steps that the largest batch takes. */
UB_LANE int ub_note_batches(const ub_round *round)
{
    const ub_group_layout *layout = round->layout;
    uint32_t *tokens = UB_SHARED(round, uint32_t, first_listed), most = 1;
    UB_FOR_WORKGROUP (round->lane, source, layout->shape.ranks)
        tokens[source] = ub_is_excluded(round, source)
                             ? 0
                             : (uint32_t)ub_thread_loads(
                                   round, ub_counted_at(round, source, UB_HANDSHAKE_TOKENS));
    workgroup_meet(round->lane, true);
    UB_ROLLED
    for (int source = 0; source < layout->shape.ranks; source++)
        most = tokens[source] > most ? tokens[source] : most;
    lane_work(round->lane, (uint32_t)layout->shape.ranks);
    return (int)((most - 1) / (uint32_t)(layout->workgroups * layout->shape.queue_tokens) + 1);
}

/* For one lane. */
UB_LANE void ub_write_header(const ub_round *round, int steps)
{
    const ub_shape *shape = &round->layout->shape;
    uint32_t *counts = UB_ROUTING(round, uint32_t, counts);
    ub_route_header header = {round->call->along.serial,
                              round->state->ballot,
                              round->state->handshakes,
                              ub_count_column(round, 0)[shape->ranks],
                              ub_output_rows(round),
                              ub_batch_tokens(round->call),
                              steps};
    if (lane_thread(round->lane) == 0)
        *ub_header_of(round) = header;
    ub_write_counts(round, counts, counts + shape->slots_per_rank);
    UB_FOR_THREADS (round->lane, slot, shape->slots_per_rank)
        if (round->layout->switches.output_layout == UB_LAYOUT_EXPERT)
            UB_ROUTING(round, uint32_t, slot_ends)
    [slot] = ub_row_for_pick(round, shape->ranks, slot, 0);
    ub_note_loads(round);
}

/* After ub_exchange_counts. The route's memory holds as many rows as the output. The links are
 * whole once the workgroup has met again. */
UB_LANE bool ub_make_route(const ub_round *round)
{
    if (!ub_lay_out_output(round))
        return false;
    lane_phase(round->lane, UB_PHASE_ROUTE);
    ub_list_outgoing(round);
    if (!ub_workgroups_meet(round) || !ub_handshake(round, UB_FOR_LISTS))
        return false;
    int steps = ub_note_batches(round);
    if (!ub_load_lists(round))
        return false;
    if (lane_index(round->lane) == 0)
        ub_write_header(round, steps);
    if (!ub_workgroups_meet(round)) /* all lists are loaded, so the queues are free again */
        return false;
    ub_link_tiles(round, UB_SHARED(round, uint32_t, first_listed), steps);
    return true;
}

#endif
