/* Dispatch, token by token: the receiving side. core/token_send.h is the other.
 *
 * Every workgroup reads all the counts and works out the output's offsets for itself, so none waits
 * for another. It then takes its share of the rows that arrive, a tile at a time: its threads wait
 * for the metadata and find each pick's output row, and its lanes share the pieces of the rows.
 *
 * A row's *arrival* is its number among all that arrive, by source and position.
 */
#ifndef UB_CORE_TOKEN_RECEIVE_H
#define UB_CORE_TOKEN_RECEIVE_H

#include "core/counts.h"
#include "core/output.h"
#include "core/pick_rows.h"
#include "core/picks.h"
#include "core/totals.h"
#include "core/workgroup.h"

/* Column 0 counts rows, and column 1 + s the picks of slot s. Once they are summed, entry i has
 * those from the sources before i, and entry `ranks` has all. */
UB_LANE uint32_t *ub_count_column(const ub_round *round, int column)
{
    return UB_SHARED(round, uint32_t, counts) + (size_t)column * (round->layout->shape.ranks + 1);
}

UB_LANE bool ub_await_counts(const ub_round *round)
{
    const ub_group_layout *layout = round->layout;
    int columns = layout->shape.slots_per_rank + 1, words = layout->shape.ranks * columns;
    bool ok = true;
    UB_FOR_WORKGROUP (round->lane, slot, columns - 1) /* while the counts are on their way */
        UB_SHARED(round, int32_t, slot_experts)[slot] = ub_slot_experts(round)[slot];
    UB_FOR_WORKGROUP (round->lane, i, words) {
        int source = ub_divide(i, layout->by.count_columns), column = i - source * columns;
        uint64_t at = ub_counts_at(round, source, UB_COUNTS_ROWS + column);
        uint32_t count = 0;
        ok =
            ok && (ub_is_excluded(round, source) || ub_thread_awaits(round, source, at, &count, 1));
        ub_count_column(round, column)[source] = count;
    }
    /* A peer's counts say that it is done with round e - 2, whose results combine overwrites. */
    if (ub_lane_has_part(round, words))
        lane_acquire(round->lane);
    return workgroup_meet(round->lane, ok);
}

/* By a thread for each column where they are short, and else by a lane. */
UB_LANE void ub_sum_counts(const ub_round *round)
{
    ub_lane *lane = round->lane;
    int ranks = round->layout->shape.ranks, columns = round->layout->shape.slots_per_rank + 1;
    if (ranks < lane_width(lane)) {
        UB_FOR_WORKGROUP (lane, column, columns) {
            uint32_t *counts = ub_count_column(round, column), total = 0;
            for (int source = 0; source < ranks; source++) {
                uint32_t count = counts[source];
                counts[source] = total;
                total += count;
            }
            counts[ranks] = total;
        }
    } else {
        UB_FOR_MEMBERS (lane, column, columns) {
            uint32_t total = lane_scan(lane, ub_count_column(round, column), ranks);
            if (lane_thread(lane) == 0)
                ub_count_column(round, column)[ranks] = total;
        }
    }
    workgroup_meet(lane, true);
}

UB_LANE uint32_t ub_count_from(const ub_round *round, int column, int source)
{
    return ub_count_column(round, column)[source + 1] - ub_count_column(round, column)[source];
}

/* For one lane: writes the counts as the caller gets them. Either array may be NULL. */
UB_LANE void ub_write_counts(const ub_round *round, uint32_t *slot_rows, uint32_t *source_rows)
{
    int ranks = round->layout->shape.ranks, slots = round->layout->shape.slots_per_rank;
    UB_FOR_THREADS (round->lane, slot, slot_rows ? slots : 0)
        slot_rows[slot] = ub_count_column(round, 1 + slot)[ranks];
    UB_FOR_THREADS (round->lane, source, source_rows ? ranks : 0) {
        /* Without dedup, the caller counts a row for each pick. */
        uint32_t rows = 0;
        bool dedup = round->layout->switches.dedup;
        UB_ROLLED
        for (int column = dedup ? 0 : 1; column <= (dedup ? 0 : slots); column++)
            rows += ub_count_from(round, column, source);
        source_rows[source] = rows;
    }
}

/* For one lane: adds to the experts' loads, and keeps how much came from other ranks. */
UB_LANE void ub_note_loads(const ub_round *round)
{
    int ranks = round->layout->shape.ranks, self = round->rank->index;
    uint32_t picks = 0;
    UB_FOR_THREADS (round->lane, slot, round->layout->shape.slots_per_rank) {
        uint32_t rows = ub_count_column(round, 1 + slot)[ranks];
        ub_add_load(round, UB_SHARED(round, int32_t, slot_experts)[slot], rows);
        picks += rows - ub_count_from(round, 1 + slot, self);
    }
    ub_keep_remote_rows(round, ub_count_column(round, 0)[ranks] - ub_count_from(round, 0, self),
                        (uint32_t)lane_total(round->lane, picks));
}

/* For one lane: gives the caller the counts, and keeps what combine needs of them. */
UB_LANE void ub_report_totals(const ub_round *round)
{
    ub_write_counts(round, round->call->arrivals.slot_rows, round->call->arrivals.source_rows);
    UB_FOR_THREADS (round->lane, source, round->layout->shape.ranks + 1)
        UB_ROUTING(round, uint32_t, first_arrivals)[source] = ub_count_column(round, 0)[source];
    ub_note_loads(round);
    ub_add_dispatch(round, round->state->tokens[round->epoch % UB_BUFFERS]);
}

/* Finds each slot's first output row. False if the rows do not fit. */
UB_LANE bool ub_lay_out_output(const ub_round *round)
{
    ub_lane *lane = round->lane;
    const ub_shape *shape = &round->layout->shape;
    int slots = shape->slots_per_rank;
    uint32_t *first_rows = UB_SHARED(round, uint32_t, first_rows);
    uint32_t arrived = ub_count_column(round, 0)[shape->ranks];
    if (round->layout->switches.output_layout == UB_LAYOUT_RANK)
        return ub_output_fits(round, arrived, (int)arrived);

    bool fits = true;
    if (ub_leads_workgroup(round)) {
        UB_FOR_THREADS (lane, slot, slots) {
            uint32_t rows = ub_count_column(round, 1 + slot)[shape->ranks];
            first_rows[slot] = ub_padded_rows(round, rows);
            fits &= rows <= first_rows[slot];
        }
        uint32_t total = lane_scan(lane, first_rows, slots);
        if (lane_thread(lane) == 0)
            first_rows[slots] = total;
    }
    if (workgroup_meet(lane, fits))
        return ub_output_fits(round, first_rows[slots], (int)arrived);
    int slot = 0;
    while (ub_count_column(round, 1 + slot)[shape->ranks] <= round->call->arrivals.slot_capacity)
        slot++;
    return ub_refuse_full_slot(round, slot, ub_count_column(round, 1 + slot)[shape->ranks]);
}

UB_LANE int ub_source_of(const ub_round *round, uint32_t arrival)
{
    const uint32_t *first_arrivals = ub_count_column(round, 0);
    int low = 0;
    UB_ROLLED
    for (int high = round->layout->shape.ranks; high - low > 1;) {
        int middle = (int)((uint32_t)(low + high) / 2);
        if (first_arrivals[middle] <= arrival)
            low = middle;
        else
            high = middle;
    }
    return low;
}

/* Along a route, the position is the token's in its tile. */
UB_LANE const char *ub_row_source(const ub_round *round, int source, uint32_t position, int token)
{
    const ub_group_layout *layout = round->layout;
    if (ub_is_direct(round, source))
        return (const char *)round->call->tokens.rows +
               (size_t)token * ub_body_size(round, &layout->dispatch).bytes;
    if (round->along)
        return ub_staged_row(round, source, position);
    if (layout->paths.rows == UB_ROWS_PULLED)
        return ub_staged_row(round, source, (uint32_t)token);
    return ub_cell_address(round, round->rank->index, layout->buffer.rows,
                           ub_pushed_cell(round, source, position));
}

typedef struct {
    int source, token;
    uint32_t arrival;
    uint64_t at;
} ub_incoming_row;

/* In the `expert` layout. `index` counts the source's rows for that slot. */
UB_LANE uint32_t ub_row_for_pick(const ub_round *round, int source, int slot, uint32_t index)
{
    return UB_SHARED(round, uint32_t, first_rows)[slot] + ub_count_column(round, 1 + slot)[source] +
           index;
}

/* Says in the tile's tables that a copy of a row goes to output row `row`. */
UB_LANE void ub_aim_copy(const ub_round *round, ub_origin origin, uint32_t row, int target)
{
    const ub_group_layout *layout = round->layout;
    const ub_arrivals *arrivals = &round->call->arrivals;
    if (arrivals->origins)
        arrivals->origins[row] = origin;
    char **targets = UB_SHARED(round, char *, targets);
    targets[target] =
        layout->paths.rows == UB_ROWS_IN_PLACE
            ? NULL
            : (char *)arrivals->rows + (size_t)row * ub_body_size(round, &layout->dispatch).bytes;
    if (ub_scale_bytes(round))
        UB_SHARED(round, char *, scale_targets)[target] = ub_scales_of(round, row);
}

/* Waits for one pick of a row, and says in the tables and the routing state where it goes. */
UB_LANE bool ub_place_pick(const ub_round *round, ub_incoming_row incoming, int entry, int target)
{
    const ub_group_layout *layout = round->layout;
    uint32_t words[UB_METADATA_WORDS];
    if (!ub_thread_awaits(round, incoming.source,
                          ub_word_at(incoming.at, 1 + UB_METADATA_WORDS * entry), words,
                          UB_METADATA_WORDS))
        return false;
    int slot = (int)(words[UB_METADATA_SLOT] >> UB_EXPERT_BITS);
    if (!ub_is_expert_meant(UB_SHARED(round, int32_t, slot_experts)[slot],
                            words[UB_METADATA_SLOT] & UB_EXPERT_MASK))
        return ub_thread_gives_up(round, UB_FAULT_PLACEMENT, incoming.source, slot);

    uint32_t topk = (uint32_t)layout->shape.topk;
    uint32_t k = words[UB_METADATA_INDEX] & ((1u << layout->topk_bits) - 1);
    ub_served served = {(uint32_t)incoming.token * topk + k, incoming.arrival, 0};
    memcpy(&served.weight, words + UB_METADATA_WEIGHT, sizeof served.weight);
    if (layout->switches.output_layout == UB_LAYOUT_RANK) {
        ub_list_pick(round, incoming.arrival, k, slot, served.weight);
    } else {
        served.row = ub_row_for_pick(round, incoming.source, slot,
                                     words[UB_METADATA_INDEX] >> layout->topk_bits);
    }
    ub_served *kept = UB_ROUTING(round, ub_served, served);
    kept[(size_t)incoming.arrival * layout->picks_per_peer + entry] = served;
    if (incoming.source == round->rank->index)
        UB_ROUTING(round, uint32_t, own_rows)[served.pick] = served.row;
    ub_origin origin = {incoming.source, incoming.token};
    if (layout->switches.output_layout != UB_LAYOUT_RANK || entry == 0)
        ub_aim_copy(round, origin, served.row, target);
    return true;
}

/* Waits for the header of a row's metadata, and then for the thread's part of its picks. */
UB_LANE bool ub_read_metadata(const ub_round *round, uint32_t arrival, ub_thread_part part)
{
    const ub_group_layout *layout = round->layout;
    ub_incoming_row incoming;
    uint32_t header;
    incoming.arrival = arrival;
    incoming.source = ub_source_of(round, arrival);
    uint32_t position = arrival - ub_count_column(round, 0)[incoming.source];
    incoming.at = ub_metadata_at(round, incoming.source, position);
    if (!ub_thread_awaits(round, incoming.source, incoming.at, &header, 1))
        return false;
    incoming.token = (int)(header >> layout->topk_bits);
    int picks = (int)(header & ((1u << layout->topk_bits) - 1)) + 1;
    if (part.first == 0) {
        ub_tile_row row = {ub_row_source(round, incoming.source, position, incoming.token),
                           incoming.source, incoming.token, picks};
        ub_arrived arrived = {incoming.source, picks};
        UB_SHARED(round, ub_tile_row, rows)[part.row] = row;
        UB_ROUTING(round, ub_arrived, arrived)[arrival] = arrived;
    }
    UB_ROLLED
    for (int entry = part.first; entry < picks; entry += part.step)
        if (!ub_place_pick(round, incoming, entry, part.row * layout->picks_per_peer + entry))
            return false;
    return true;
}

UB_LANE bool ub_read_tile_metadata(const ub_round *round, ub_arrival_share tile)
{
    const ub_group_layout *layout = round->layout;
    int parts = ub_parts(round, tile.count, layout->picks_per_peer);
    bool ok = true;
    UB_FOR_WORKGROUP (round->lane, i, parts) {
        ub_thread_part part =
            ub_part_at(round, i, layout->picks_per_peer, layout->by.picks_per_peer);
        ok = ok && ub_read_metadata(round, ub_arrival_at(round, tile, part.row), part);
    }
    workgroup_work(round->lane, (uint32_t)(tile.count * layout->picks_per_peer));
    if (ub_lane_has_part(round, parts))
        lane_acquire(round->lane); /* pairs with the release in ub_release_rows */
    return workgroup_meet(round->lane, ok);
}

UB_LANE void ub_clear_picks(const ub_round *round, ub_arrival_share tile)
{
    int topk = round->layout->shape.topk;
    UB_FOR_WORKGROUP (round->lane, i, tile.count * topk) {
        int index = ub_divide(i, round->layout->by.topk);
        ub_clear_pick(round, ub_arrival_at(round, tile, index), (uint32_t)(i - index * topk));
    }
}

/* A row's scales ride with its first piece. */
UB_LANE void ub_deliver_rows(const ub_round *round, int rows)
{
    ub_lane *lane = round->lane;
    const ub_group_layout *layout = round->layout;
    ub_size none = {0, 0}, body = layout->paths.rows == UB_ROWS_IN_PLACE
                                      ? none
                                      : ub_body_size(round, &layout->dispatch);
    ub_cut cut = ub_cut_rows(layout, rows, body, workgroup_lanes(lane));
    uint32_t scale_bytes = ub_scale_bytes(round);
    UB_FOR_MEMBERS (lane, item, body.nominal || scale_bytes ? rows << cut.shift : 0) {
        size_t index = (size_t)(item >> cut.shift), first = index * layout->picks_per_peer;
        const ub_tile_row *row = UB_SHARED(round, ub_tile_row, rows) + index;
        char *const *scale_targets = UB_SHARED(round, char *, scale_targets) + first;
        int copies = layout->switches.output_layout == UB_LAYOUT_RANK ? 1 : row->picks;
        bool by_row = round->call->arrivals.scale_layout == UB_SCALES_BY_ROW;
        ub_scale_copy scales = {NULL, NULL, 0};
        if (scale_bytes && ub_is_first_piece(cut, item)) {
            scales.to = by_row ? scale_targets : NULL;
            scales.from =
                ub_is_direct(round, row->source)
                    ? (const char *)round->call->tokens.scales + (size_t)row->token * scale_bytes
                    : row->from + layout->dispatch.metadata_at;
            scales.bytes = scale_bytes;
        }
        lane_spread_with(lane, UB_SHARED(round, char *, targets) + first, copies, row->from,
                         ub_piece_of(cut, item, body), scales);
        UB_ROLLED
        for (int i = 0; scales.bytes && !by_row && i < copies; i++)
            ub_write_scale_column(round, scale_targets[i], round->scratch);
    }
}

UB_LANE bool ub_receive_tiles(const ub_round *round)
{
    const ub_group_layout *layout = round->layout;
    bool by_rank = layout->switches.output_layout == UB_LAYOUT_RANK;
    ub_arrival_share all = ub_deal_arrivals(round, ub_count_column(round, 0), false);
    lane_phase(round->lane, UB_PHASE_RECEIVE);
    UB_ROLLED
    for (int done = 0; done < all.count; done += layout->tile_rows) {
        ub_arrival_share tile = ub_tile_of(round, all, done);
        if (by_rank)
            ub_clear_picks(round, tile);
        if (done > 0 || by_rank) /* no lane still clears, or reads the last tile's tables */
            workgroup_meet(round->lane, true);
        if (!ub_read_tile_metadata(round, tile))
            return false;
        round->by_pick ? ub_deliver_picks(round, tile.count) : ub_deliver_rows(round, tile.count);
    }
    return true;
}

UB_LANE void ub_pad_scales(const ub_round *round)
{
    UB_FOR_LAST_TILES (round, tile) {
        int slot = ub_slot_of_tile(round, tile);
        ub_pad_tile(round, tile,
                    UB_SHARED(round, uint32_t, first_rows)[slot] +
                        ub_count_column(round, 1 + slot)[round->layout->shape.ranks]);
    }
}

UB_LANE bool ub_token_dispatch_receive(const ub_round *round)
{
    lane_phase(round->lane, UB_PHASE_COUNT);
    if (!ub_await_counts(round))
        return false;
    ub_sum_counts(round);
    if (ub_turns_to_queue(round, ub_count_column(round, 0)[round->layout->shape.ranks]))
        return true;
    bool fits = ub_lay_out_output(round);
    if (workgroup_index(round->lane) == round->layout->workgroups - 1 && ub_leads_workgroup(round))
        ub_report_totals(round);
    if (fits && ub_has_tiled_scales(round))
        ub_pad_scales(round);
    return fits && ub_receive_tiles(round);
}

#endif
