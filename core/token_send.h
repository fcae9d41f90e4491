/* Dispatch, token by token: the sending side. core/token_receive.h is the other.
 *
 * A token is read and quantised once. With the schedule `token` it is then stored to every rank
 * that it picked. With `token-pull` it is staged in the rank's own window, and those ranks load it
 * straight into their outputs. core/pick_rows.h has the moves of the schedule `pick`.
 *
 * Tokens go in tiles, and each workgroup sends a run of a tile:
 *
 *   1. Tally. It marks all the tile's picks in bitmaps, one for each slot and one for each rank.
 *   2. Number. A row's position at its peer is the count of the bits below its token's. So
 *      rows keep the order of their tokens, and workgroups need not hear from each other.
 *   3. Move. Its lanes share the pieces of its tokens. Staging needs no numbers, and comes first.
 *   4. Announce. One lane releases for all, and stores each row's metadata. Every word of that
 *      carries the stamp, so it is its own flag, and the row's.
 *
 * The counts go with the last tile's metadata. With sync `barrier` nothing is
 * released until all lanes have met, and the counts are then the flag for everything.
 */
#ifndef UB_CORE_TOKEN_SEND_H
#define UB_CORE_TOKEN_SEND_H

#include <string.h>

#include "core/counts.h"
#include "core/pick_rows.h"
#include "core/picks.h"
#include "core/workgroup.h"

typedef struct {
    int first, count; /* tokens */
    ub_span own;      /* the workgroup's, counted from `first` */
} ub_tile;

/* The bitmaps' keys are the slots of all ranks, and then the ranks. */
UB_LANE int ub_rank_key(const ub_group_layout *layout, int peer)
{
    return layout->shape.ranks * layout->shape.slots_per_rank + peer;
}

UB_LANE int ub_keys(const ub_group_layout *layout)
{
    return ub_rank_key(layout, layout->shape.ranks);
}

UB_LANE int ub_tile_words(ub_tile tile)
{
    return (int)((uint32_t)(tile.count + UB_WORD_TOKENS - 1) / UB_WORD_TOKENS);
}

/* ---- 1. tally ---- */

UB_LANE bool ub_is_one_thread(const ub_round *round)
{
    return lane_width(round->lane) == 1 && workgroup_lanes(round->lane) == 1;
}

UB_LANE void ub_clear_bitmaps(const ub_round *round, ub_tile tile)
{
    int words = ub_is_one_thread(round) ? 1 : ub_tile_words(tile);
    UB_FOR_WORKGROUP (round->lane, i, words * ub_keys(round->layout))
        UB_SHARED(round, uint32_t, bitmaps)[i] = 0;
}

/* Enough for the ids of 128 tokens' top-8, at 32 bytes a thread. */
enum { UB_PREFETCHING_THREADS = 128 };

UB_LANE void ub_prefetch_picks(const ub_round *round, ub_tile tile)
{
    const ub_shape *shape = &round->layout->shape;
    const ub_tokens *tokens = &round->call->tokens;
    uint32_t each = (uint32_t)(shape->topk - shape->shared_expert),
             picks = (uint32_t)tile.count * each;
    size_t first = (size_t)tile.first * each;
    if (picks == 0)
        return;
    if (tokens->ids)
        ub_prefetch(round, tokens->ids + first, picks * sizeof *tokens->ids);
    else
        ub_prefetch(round, tokens->wide_ids + first, picks * sizeof *tokens->wide_ids);
    if (tokens->weights)
        ub_prefetch(round, tokens->weights + first + (size_t)tile.own.first * each,
                    (uint32_t)tile.own.count * each * (uint32_t)sizeof(float));
    /* Each expert's first copy, and as many of the slots, which follow. */
    ub_prefetch(round, round->call->table, (2 * (uint32_t)shape->experts + 1) * sizeof(int32_t));
}

UB_LANE ub_own_pick *ub_start_pick(const ub_round *round, int own, int pick, int32_t slot, int peer)
{
    const ub_group_layout *layout = round->layout;
    ub_own_pick *route = UB_SHARED(round, ub_own_pick, routes) + own;
    int32_t id = ub_expert_of(layout, &round->call->tokens, pick);
    UB_SHARED(round, int32_t, peers)[own] = peer;
    route->slot = peer < 0 ? slot : slot - peer * layout->shape.slots_per_rank;
    route->id = id;
    route->weight = ub_given_weight(layout, &round->call->tokens, pick);
    if (!ub_sums_first(layout))
        UB_ROUTING(round, int32_t, ids)[pick] = id;
    return route;
}

/* False if a pick has a bad id or repeats another. */
UB_LANE bool ub_tally(const ub_round *round, ub_tile tile)
{
    const ub_group_layout *layout = round->layout;
    const ub_tokens *tokens = &round->call->tokens;
    int topk = layout->shape.topk, keys = ub_keys(layout);
    bool is_plain = true;
    UB_FOR_WORKGROUP (round->lane, i, tile.count * topk) {
        int token = ub_divide(i, layout->by.topk), pick = tile.first * topk + i;
        int own = i - tile.own.first * topk;
        bool is_own = (uint32_t)own < (uint32_t)(tile.own.count * topk);
        int32_t slot = ub_slot_of(round, tokens, tile.first + token, pick);
        int peer = slot < 0 ? -1 : ub_divide(slot, layout->by.slots);
        if (slot >= 0) {
            uint32_t *bitmaps = UB_SHARED(round, uint32_t, bitmaps) +
                                (size_t)((uint32_t)token / UB_WORD_TOKENS * (uint32_t)keys);
            uint32_t bit = 1u << (uint32_t)token % UB_WORD_TOKENS;
            thread_set_bits(bitmaps + ub_rank_key(layout, peer), bit);
            is_plain &= !(thread_set_bits(bitmaps + slot, bit) & bit);
        }
        is_plain &= slot != UB_BAD_SLOT;
        if (is_own)
            ub_start_pick(round, own, pick, slot, peer);
    }
    workgroup_work(round->lane, (uint32_t)(tile.count * topk));
    return is_plain;
}

/* The rare tile. A repeated id travels once, with the sum of its weights; and the rank's first lane
 * reports its first bad id. */
UB_LANE void ub_mend_picks(const ub_round *round, ub_tile tile)
{
    const ub_group_layout *layout = round->layout;
    const ub_tokens *tokens = &round->call->tokens;
    int topk = layout->shape.topk, first = (tile.first + tile.own.first) * topk;
    UB_FOR_WORKGROUP (round->lane, own, tile.own.count * topk) {
        ub_own_pick *routes = UB_SHARED(round, ub_own_pick, routes);
        bool is_given = ub_given_at(layout, first + own) >= 0;
        UB_ROLLED
        for (int earlier = ub_divide(own, layout->by.topk) * topk; earlier < own; earlier++)
            if (is_given && routes[earlier].id == routes[own].id)
                UB_SHARED(round, int32_t, peers)[own] = -1;
        routes[own].weight = ub_weight_of(layout, tokens, first + own);
    }
    if (lane_index(round->lane) == 0 && lane_thread(round->lane) == 0) {
        UB_ROLLED
        for (int pick = tile.first * topk;
             pick < (tile.first + tile.count) * topk && round->state->fault.kind == UB_FAULT_NONE;
             pick++)
            if (ub_slot_of(round, tokens, ub_divide(pick, layout->by.topk), pick) == UB_BAD_SLOT)
                ub_report_bad_id(round, pick);
    }
}

/* ---- 2. number ---- */

/* For each key, how many tokens picked it before each word of the tile. */
UB_LANE void ub_sum_bitmaps(const ub_round *round, ub_tile tile)
{
    int keys = ub_keys(round->layout), words = ub_tile_words(tile);
    UB_FOR_WORKGROUP (round->lane, key, keys) {
        uint32_t total = tile.first ? UB_SHARED(round, uint32_t, totals)[key] : 0;
        for (int at = key; at < words * keys; at += keys) {
            UB_SHARED(round, uint32_t, before)[at] = total;
            total += thread_count_bits(UB_SHARED(round, uint32_t, bitmaps)[at]);
        }
        UB_SHARED(round, uint32_t, totals)[key] = total;
    }
    workgroup_work(round->lane, (uint32_t)(keys * words));
}

/* How many of the rank's tokens picked `key` before the tile's `token` did. */
UB_LANE uint32_t ub_picked_before(const ub_round *round, int key, int token)
{
    uint32_t at =
        (uint32_t)token / UB_WORD_TOKENS * (uint32_t)ub_keys(round->layout) + (uint32_t)key;
    uint32_t below = (1u << (uint32_t)token % UB_WORD_TOKENS) - 1;
    return UB_SHARED(round, uint32_t, before)[at] +
           thread_count_bits(UB_SHARED(round, uint32_t, bitmaps)[at] & below);
}

/* Where a pick's row is pushed to: nowhere, if an earlier pick's row serves it too. */
UB_LANE void ub_aim(const ub_round *round, int own)
{
    const ub_own_pick *route = UB_SHARED(round, ub_own_pick, routes) + own;
    int peer = UB_SHARED(round, int32_t, peers)[own];
    char **targets = UB_SHARED(round, char *, send_targets);
    if (!round->along && round->layout->paths.rows != UB_ROWS_PULLED)
        targets[own] =
            peer < 0 || route->entry >= ub_copies_per_row(round) || ub_is_direct(round, peer)
                ? NULL
                : ub_cell_address(round, peer, round->layout->buffer.rows,
                                  ub_pushed_cell(round, round->rank->index, route->position) +
                                      route->entry);
}

UB_LANE void ub_number_picks(const ub_round *round, ub_tile tile)
{
    const ub_group_layout *layout = round->layout;
    const int32_t *peers = UB_SHARED(round, int32_t, peers);
    int topk = layout->shape.topk;
    UB_FOR_WORKGROUP (round->lane, own, tile.own.count * topk) {
        int peer = peers[own], token = ub_divide(own, layout->by.topk), entry = 0, entries = 0;
        if (peer >= 0) {
            for (int other = token * topk; other < (token + 1) * topk; other++) {
                entries += peers[other] == peer;
                entry += peers[other] == peer && other < own;
            }
            ub_own_pick *route = UB_SHARED(round, ub_own_pick, routes) + own;
            int slot = peer * layout->shape.slots_per_rank + route->slot;
            token += tile.own.first;
            route->entry = (uint8_t)entry;
            route->entries = (uint8_t)entries;
            route->index = ub_picked_before(round, slot, token);
            route->position = ub_picked_before(round, ub_rank_key(layout, peer), token);
        }
        ub_aim(round, own);
    }
    workgroup_work(round->lane, (uint32_t)(tile.own.count * topk));
}

/* A workgroup of one thread does both steps in one pass, by counting as it goes. For each key, the
 * bitmap's first word holds the last token that picked it. False as for ub_tally. */
UB_LANE bool ub_number_in_turn(const ub_round *round, ub_tile tile)
{
    const ub_group_layout *layout = round->layout;
    const int32_t *peers = UB_SHARED(round, int32_t, peers);
    uint32_t *last_tokens = UB_SHARED(round, uint32_t, bitmaps);
    uint32_t *totals = UB_SHARED(round, uint32_t, totals),
             *entries = UB_SHARED(round, uint32_t, before);
    int topk = layout->shape.topk, first_own = tile.first + tile.own.first;
    bool is_plain = true;
    for (int key = 0; key < ub_keys(layout) && tile.first == 0; key++)
        totals[key] = 0;
    for (int token = tile.first; token < tile.first + tile.count; token++) {
        bool is_own = (uint32_t)(token - first_own) < (uint32_t)tile.own.count;
        uint32_t mark = (uint32_t)token + 1;
        int own = (token - first_own) * topk;
        for (int k = 0; k < topk; k++) {
            int32_t slot = ub_slot_of(round, &round->call->tokens, token, token * topk + k);
            if (slot < 0 || last_tokens[slot] == mark) {
                is_plain &= slot == UB_NO_SLOT;
                if (is_own)
                    ub_start_pick(round, own + k, token * topk + k, slot, -1);
                continue;
            }
            int peer = ub_divide(slot, layout->by.slots), key = ub_rank_key(layout, peer);
            uint32_t is_new = last_tokens[key] != mark, entry = entries[peer] & (is_new - 1);
            uint32_t index = totals[slot]++, rows = totals[key] += is_new;
            last_tokens[slot] = last_tokens[key] = mark;
            entries[peer] = entry + 1;
            if (!is_own)
                continue;
            ub_own_pick *route = ub_start_pick(round, own + k, token * topk + k, slot, peer);
            route->index = index;
            route->position = rows - 1;
            route->entry = (uint8_t)entry;
        }
        for (int i = own; i < own + topk && is_own; i++) {
            if (peers[i] >= 0)
                UB_SHARED(round, ub_own_pick, routes)[i].entries = (uint8_t)entries[peers[i]];
            ub_aim(round, i);
        }
    }
    workgroup_work(round->lane, (uint32_t)(tile.count * topk));
    return is_plain;
}

/* ---- 3. move ---- */

UB_LANE void ub_move_tokens(const ub_round *round, ub_tile tile, bool pushes)
{
    ub_lane *lane = round->lane;
    const ub_group_layout *layout = round->layout;
    const ub_shape *shape = &layout->shape;
    const ub_tokens *tokens = &round->call->tokens;
    ub_size body = ub_body_size(round, &layout->dispatch);
    ub_size scales = {ub_scale_bytes(round), ub_scale_bytes(round)};
    /* An int8 row has one scale, and cannot be cut. */
    ub_cut cut = ub_cut_rows(layout, tile.own.count, body,
                             shape->quantise == UB_TO_INT8 ? 1 : workgroup_lanes(lane));

    UB_FOR_MEMBERS (lane, item, tile.own.count << cut.shift) {
        int own = item >> cut.shift;
        size_t token = (size_t)tile.first + (size_t)tile.own.first + (size_t)own;
        ub_piece piece = ub_piece_of(cut, item, body);
        char *staged = ub_staged_row(round, round->rank->index,
                                     (uint32_t)token - (uint32_t)round->first_token);
        char *const *targets = UB_SHARED(round, char *, send_targets) + (size_t)own * shape->topk;
        if (piece.size.nominal == 0)
            continue;
        if (shape->quantise != UB_AS_IT_IS && !ub_has_own_width(round)) {
            lane_quantise(lane, staged, staged + layout->dispatch.metadata_at,
                          (const char *)tokens->rows + token * 2 * shape->token_hidden,
                          tokens->global_scale, piece);
            if (pushes) {
                lane_spread(lane, targets, shape->topk, staged, piece);
                piece = ub_scales_of_piece(shape, piece);
                piece.offset += layout->dispatch.metadata_at;
                lane_spread(lane, targets, shape->topk, staged, piece);
            }
            continue;
        }
        const char *row = (const char *)tokens->rows + token * body.bytes;
        if (pushes)
            lane_spread(lane, targets, shape->topk, row, piece);
        else
            lane_copy(lane, staged + piece.offset, row + piece.offset, piece.size);
        if (scales.bytes == 0 || !ub_is_first_piece(cut, item))
            continue;
        UB_ROLLED
        for (int k = 0; k < (pushes ? shape->topk : 1); k++)
            if (!pushes || targets[k])
                lane_copy(lane, (pushes ? targets[k] : staged) + layout->dispatch.metadata_at,
                          (const char *)tokens->scales + token * scales.bytes, scales);
    }
}

/* ---- 4. announce ---- */

/* For one lane. A row's first pick brings the header, which has the token and the length. */
UB_LANE void ub_send_metadata(const ub_round *round, ub_tile tile)
{
    const ub_group_layout *layout = round->layout;
    int topk = layout->shape.topk;
    UB_FOR_THREADS (round->lane, own, tile.own.count * topk) {
        int peer = UB_SHARED(round, int32_t, peers)[own];
        if (peer < 0)
            continue;
        ub_own_pick route = UB_SHARED(round, ub_own_pick, routes)[own];
        int token = ub_divide(own, layout->by.topk);
        uint32_t k = (uint32_t)(own - token * topk), weight;
        memcpy(&weight, &route.weight, sizeof weight);
        token += tile.first + tile.own.first;

        uint64_t words[1 + UB_METADATA_WORDS], *entry = words + 1;
        words[0] = ub_stamped(round, (uint32_t)token << layout->topk_bits | (route.entries - 1u));
        entry[UB_METADATA_SLOT] = ub_stamped(round, (uint32_t)route.slot << UB_EXPERT_BITS |
                                                        ((uint32_t)route.id & UB_EXPERT_MASK));
        entry[UB_METADATA_INDEX] = ub_stamped(round, route.index << layout->topk_bits | k);
        entry[UB_METADATA_WEIGHT] = ub_stamped(round, weight);
        uint64_t at = ub_metadata_at(round, round->rank->index, route.position);
        if (route.entry == 0)
            thread_store_words(round->lane, peer, at, words, 1 + UB_METADATA_WORDS);
        else
            thread_store_words(round->lane, peer,
                               ub_word_at(at, 1 + UB_METADATA_WORDS * route.entry), entry,
                               UB_METADATA_WORDS);
    }
    lane_work(round->lane, (uint32_t)(tile.own.count * topk));
}

/* For one lane, after a release: the counts for the workgroup's share of the peers. */
UB_LANE void ub_send_totals(const ub_round *round)
{
    const ub_group_layout *layout = round->layout;
    const uint32_t *totals = UB_SHARED(round, uint32_t, totals);
    ub_span peers = ub_workgroup_peers(round);
    UB_ROLLED
    for (int peer = peers.first; peer < peers.first + peers.count; peer++)
        ub_store_counts(round, peer, UB_SHARED(round, uint64_t, message),
                        totals[ub_rank_key(layout, peer)],
                        totals + (size_t)peer * layout->shape.slots_per_rank);
}

/* For one lane: lists the terms of each token's sum, for combine. They are in the order of its
 * picks; but where ranks sum first, the rank's own part leads. It can then be made in the same
 * pass, with the bits that it would have had as a row. */
UB_LANE void ub_list_awaited(const ub_round *round, ub_tile tile)
{
    const ub_group_layout *layout = round->layout;
    const int32_t *peers = UB_SHARED(round, int32_t, peers);
    const ub_own_pick *routes = UB_SHARED(round, ub_own_pick, routes);
    int topk = layout->shape.topk, self = round->rank->index, first = tile.first + tile.own.first;
    bool sums_slots = layout->paths.returns == UB_RETURN_SUM;
    UB_FOR_THREADS (round->lane, token, tile.own.count) {
        int own = 0;
        for (int i = token * topk; i < (token + 1) * topk; i++)
            own += peers[i] == self;
        own = sums_slots ? own : ub_least(own, ub_sums_first(layout));

        ub_awaited *terms = UB_ROUTING(round, ub_awaited, awaited) + (size_t)(first + token) * topk;
        int count = own;
        bool is_lost = false;
        for (int i = token * topk; i < (token + 1) * topk; i++) {
            ub_own_pick route = routes[i];
            uint32_t position =
                ub_sums_first(layout)
                    ? route.position
                    : route.position * (uint32_t)layout->picks_per_peer + route.entry;
            ub_awaited term = {peers[i], (uint32_t)(first * topk + i), position, 1};
            bool leads = (own > 0) & (term.peer == self);
            bool is_alone = leads ? sums_slots : !ub_sums_first(layout);
            bool returns = (term.peer >= 0) & (is_alone | (route.entry == 0));
            term.weight = is_alone ? route.weight : term.weight;
            if (returns)
                terms[leads ? route.entry : count] = term;
            count += returns & !leads;
            is_lost |= route.slot == UB_LOST_SLOT;
        }
        ub_term_counts counts = {(uint8_t)count, (uint8_t)own, is_lost};
        UB_ROUTING(round, ub_term_counts, term_counts)[first + token] = counts;
    }
    lane_work(round->lane, (uint32_t)(tile.own.count * topk));
}

/* With sync `barrier`, the release comes later and once. */
UB_LANE void ub_release_rows(const ub_round *round)
{
    if (round->layout->switches.sync == UB_SYNC_BARRIER)
        workgroup_meet(round->lane, true);
    else
        workgroup_release(round->lane); /* pairs with the acquires after metadata and counts */
}

UB_LANE bool ub_send_tile(const ub_round *round, ub_tile tile, bool is_last)
{
    ub_lane *lane = round->lane;
    const ub_group_layout *layout = round->layout;
    bool pushes = layout->paths.rows != UB_ROWS_PULLED;
    bool needs_credit = tile.first == 0 && ub_seconds_workgroup(round);
    bool is_alone = ub_is_one_thread(round);
    if (ub_lane_has_part(round, (int)UB_PREFETCHING_THREADS))
        ub_prefetch_picks(round, tile);
    ub_clear_bitmaps(round, tile);
    lane_phase(lane, UB_PHASE_SEND);
    if (round->by_pick && layout->shape.quantise != UB_AS_IT_IS)
        ub_move_tokens(round, tile, false); /* it is quantised once, for all its picks */
    if (pushes) {
        workgroup_meet(lane, true);
    } else { /* This needs no credit: whoever pulled round e - 2's row has returned its result. */
        ub_move_tokens(round, tile, false);
        ub_release_rows(round);
    }

    lane_phase(lane, UB_PHASE_ROUTE);
    bool has_credit = !needs_credit || ub_await_all_credits(round);
    if (!workgroup_meet(lane, is_alone ? ub_number_in_turn(round, tile) : ub_tally(round, tile)))
        ub_mend_picks(round, tile);
    if (needs_credit)
        lane_acquire(lane); /* the workgroup's stores follow the peers' reads and wipes */
    if (!is_alone)
        ub_sum_bitmaps(round, tile);
    if (!workgroup_meet(lane, has_credit))
        return false;
    /* The counts can leave while the picks are numbered, unless a later release must lead. */
    bool sends_counts =
        is_last && layout->switches.sync != UB_SYNC_BARRIER && ub_leads_workgroup(round);
    if (sends_counts && !pushes)
        ub_send_totals(round);
    if (!is_alone)
        ub_number_picks(round, tile);
    workgroup_meet(lane, true); /* for the metadata and targets */

    lane_phase(lane, UB_PHASE_SEND);
    if (pushes) {
        ub_span own = {tile.first + tile.own.first, tile.own.count};
        round->by_pick ? ub_push_picks(round, own) : ub_move_tokens(round, tile, true);
        ub_release_rows(round);
    }
    if (sends_counts && pushes)
        ub_send_totals(round);
    if (ub_leads_workgroup(round))
        ub_send_metadata(round, tile);
    if (ub_seconds_workgroup(round))
        ub_list_awaited(round, tile);
    return true;
}

UB_LANE bool ub_token_dispatch_send(const ub_round *round)
{
    ub_lane *lane = round->lane;
    int tokens = round->call->tokens.tokens, most = round->layout->tile_words * UB_WORD_TOKENS;
    ub_open_round(round);
    UB_ROLLED
    for (int first = 0; first == 0 || first < tokens; first += most) {
        int count = ub_least(most, tokens - first);
        ub_tile tile = {first, count, ub_workgroup_share(round, count)};
        if (!ub_send_tile(round, tile, first + count == tokens))
            return false;
    }
    if (round->layout->switches.sync != UB_SYNC_BARRIER)
        return true;
    if (!ub_workgroups_meet(round))
        return false;
    if (ub_leads_workgroup(round) && ub_workgroup_peers(round).count) {
        lane_release_settled(lane); /* of all rows and metadata */
        ub_send_totals(round);
    }
    return true;
}

#endif
