/* Dispatch, as in the UBEP paper: each token's row goes to the slots of the experts that it picked.
 *
 * The paper has three mechanisms, and each is a switch:
 *
 *   Kernel decomposition (count_lanes). A few lanes exchange counts while the rest send rows, so
 *       that no barrier stands between the two. core/auto.h splits the lanes.
 *   Hierarchical token-level scheduling (schedule). Each send lane gets an equal slice of the rows
 *       of each hop class, and finds it by a four-way search: scheduler/slices.h.
 *   Data-as-Flag (sync). A row announces itself, so it is copied out as soon as it lands, with no
 *       fence and no flag behind it: core/wire.h.
 *
 * The lanes' roles:
 *
 *                 count lanes                        send lanes
 *     send        1. route the picks                 1. route the picks
 *                 2. count, and tell each peer       3. send a slice of the rows
 *     receive     4. read the peers' counts, and
 *                    publish their prefix sums
 *                 5. find the output's offsets       5. find the output's offsets
 *                 6. copy out a share of the rows    6. copy out a share of the rows
 *
 * The paper's baseline is the same text with the three switched off: every lane has both roles, it
 * owns slots instead of slices, and with sync `barrier` 2 follows 3. All lanes then meet after the
 * rows, after the counting and after 4.
 * With `overlap`, which is ours, send lanes start on 5 and 6 between their sends.
 *
 * The two calls come first, and then the steps in that order. core/token_send.h and
 * core/token_receive.h have the dispatch of the token schedules.
 */
#ifndef UB_CORE_DISPATCH_H
#define UB_CORE_DISPATCH_H

#include <assert.h>

#include "core/auto.h"
#include "core/counts.h"
#include "core/output.h"
#include "core/picks.h"
#include "core/routing.h"
#include "core/totals.h"
#include "core/wire.h"
#include "scheduler/slices.h"

enum { UB_NO_ROW = -1 };

/* Where the rank's own tokens go. */
typedef struct {
    const ub_tokens *tokens;
    ub_scheduler scheduler;
    int picks;      /* tokens * topk */
    int32_t *slots; /* [pick]; negative for -1, a bad id, or a repeat of an earlier pick */
    int32_t *keys;  /* [pick]; UB_NO_ROW unless a row travels for it */
} ub_destinations;

/* Maps a source's picks to output rows in the `expert` layout. It can only seek forward. */
typedef struct {
    int counters, counter;
    uint32_t *first; /* [slot]: the first output row for that counter's sources */
    uint32_t rows;   /* in the whole output */
} ub_offsets;

typedef enum { UB_RECEIVER_CLOSED, UB_RECEIVER_OPEN, UB_RECEIVER_FAILED } ub_receiver_state;

/* How far a lane has come with its share of the rows that arrive. It opens with the offsets. */
typedef struct {
    ub_receiver_state state;
    ub_offsets offsets;
    ub_walk walk;   /* before the first row that it has not taken */
    int arrival;    /* that row's number among all, by source and position */
    uint64_t taken; /* bit i: the ith row of the walk from there */
} ub_receiver;

static_assert(sizeof(ub_receiver) <= UB_RECEIVER_BYTES, "it must fit its place in scratch");

UB_LANE ub_destinations ub_route_tokens(const ub_round *round, const ub_tokens *tokens,
                                        ub_roles roles);
UB_LANE void ub_count_rows(const ub_round *round, const ub_destinations *routes, ub_roles roles);
UB_LANE bool ub_send_counts(const ub_round *round, ub_roles roles);
UB_LANE bool ub_send_rows(ub_round *round, const ub_destinations *routes, ub_roles roles);
UB_LANE bool ub_read_counts(const ub_round *round, ub_roles roles);
UB_LANE bool ub_share_offsets(const ub_round *round, ub_roles roles);
UB_LANE bool ub_open_receiver(const ub_round *round, ub_roles roles, ub_receiver *receiver);
UB_LANE bool ub_take_rows(const ub_round *round, ub_receiver *receiver, bool waits);
UB_LANE void ub_receive_between_sends(const ub_round *round, ub_roles roles);
UB_LANE ub_receiver ub_closed_receiver(void);
UB_LANE void ub_keep_receiver(const ub_round *round, ub_receiver receiver);

UB_LANE bool ub_is_count_lane(const ub_round *round, ub_roles roles)
{
    return lane_index(round->lane) < roles.counters;
}

UB_LANE bool ub_is_send_lane(const ub_round *round, ub_roles roles)
{
    return lane_index(round->lane) >= roles.first_sender;
}

UB_LANE bool ub_dispatch_send(ub_round *round)
{
    const ub_tokens *tokens = &round->call->tokens;
    lane_phase(round->lane, UB_PHASE_ROUTE);
    ub_open_round(round);
    ub_roles roles = ub_roles_of(round->layout, tokens->tokens);
    ub_keep_receiver(round, ub_closed_receiver());
    ub_destinations routes = ub_route_tokens(round, tokens, roles);

    /* In the baseline the counts are also the flag for all rows, so they must follow them. */
    bool counts_last = round->layout->switches.sync == UB_SYNC_BARRIER;
    if (!counts_last) {
        ub_count_rows(round, &routes, roles);
        if (!ub_send_counts(round, roles))
            return false;
    }
    if (ub_is_send_lane(round, roles) && !ub_send_rows(round, &routes, roles))
        return false;
    if (!counts_last)
        return true;
    bool have_met = ub_barrier(round);
    ub_count_rows(round, &routes, roles);
    return have_met && ub_barrier(round) && ub_send_counts(round, roles);
}

UB_LANE bool ub_dispatch_receive(ub_round *round)
{
    ub_roles roles = ub_roles_of(round->layout, round->state->tokens[round->epoch % UB_BUFFERS]);
    /* With overlap, a send in the same call may have made a start. */
    ub_receiver receiver = round->call->first_step == UB_DISPATCH_SEND
                               ? *UB_SCRATCH(round, ub_receiver, receiver)
                               : ub_closed_receiver();
    lane_phase(round->lane, UB_PHASE_COUNT);
    if (receiver.state == UB_RECEIVER_FAILED)
        return false;
    if (receiver.state == UB_RECEIVER_CLOSED) {
        if (ub_is_count_lane(round, roles) && !ub_read_counts(round, roles))
            return false;
        if (!ub_share_offsets(round, roles) || !ub_open_receiver(round, roles, &receiver))
            return false;
    }
    lane_phase(round->lane, UB_PHASE_RECEIVE);
    return ub_take_rows(round, &receiver, true);
}

/* ---- 1. every lane routes the picks ---- */

UB_LANE void ub_route_token(const ub_round *round, const ub_destinations *routes, int token)
{
    const ub_group_layout *layout = round->layout;
    int first = token * layout->shape.topk;
    for (int pick = first; pick < first + layout->shape.topk; pick++) {
        int32_t slot = ub_slot_of(round, routes->tokens, token, pick);
        routes->slots[pick] = slot;
        routes->keys[pick] = UB_NO_ROW;
        if (slot < 0)
            continue;
        int peer = ub_divide(slot, layout->by.slots);
        int local_key = layout->switches.dedup ? 0 : slot - peer * layout->shape.slots_per_rank;
        int32_t key = ub_key(&routes->scheduler, peer, local_key);
        bool repeated = false, carried = false;
        for (int earlier = first; earlier < pick; earlier++) {
            repeated |= routes->slots[earlier] == slot;
            carried |= routes->keys[earlier] == key;
        }
        routes->slots[pick] = repeated ? UB_NO_SLOT : slot;
        routes->keys[pick] = carried ? UB_NO_ROW : key;
    }
}

/* Notes, for a share of the picks, what combine is to expect. */
UB_LANE void ub_note_sent(const ub_round *round, const ub_destinations *routes)
{
    const ub_group_layout *layout = round->layout;
    ub_span mine = ub_share(routes->picks, layout->shape.lanes, lane_index(round->lane));
    UB_FOR_THREADS (round->lane, i, mine.count) {
        int pick = mine.first + i;
        ub_sent *sent = UB_ROUTING(round, ub_sent, sent) + pick;
        bool returns = (ub_sums_first(layout) ? routes->keys : routes->slots)[pick] >= 0;
        int32_t slot = routes->slots[pick];
        sent->peer = returns                ? slot / layout->shape.slots_per_rank
                     : slot == UB_LOST_SLOT ? slot
                                            : -1;
        sent->weight = ub_sums_first(layout) ? 1 : ub_weight_of(layout, routes->tokens, pick);
        UB_ROUTING(round, int32_t, ids)[pick] = ub_expert_of(layout, routes->tokens, pick);
    }
    lane_work(round->lane, (uint32_t)mine.count);
}

/* Every lane needs all of this. It works it out for itself, or with the lanes next to it. */
UB_LANE ub_destinations ub_route_tokens(const ub_round *round, const ub_tokens *tokens,
                                        ub_roles roles)
{
    ub_lane *lane = round->lane;
    const ub_group_layout *layout = round->layout;
    ub_table table = lane_table(lane);
    int picks = tokens->tokens * layout->shape.topk;
    ub_scheduler scheduler = {&round->rank->order, layout->switches.schedule,
                              layout->switches.dedup ? 1 : layout->shape.slots_per_rank,
                              layout->shape.lanes - roles.first_sender};
    ub_destinations routes = {tokens, scheduler, picks, table.entries, table.entries + picks};
    for (int token = table.first; token < tokens->tokens; token += table.step)
        ub_route_token(round, &routes, token);
    lane_table_filled(lane);
    lane_work(lane, (uint32_t)picks);

    if (lane_index(lane) == 0) {
        int bad = lane_find(lane, routes.slots, 0, picks, UB_BAD_SLOT);
        if (bad < picks)
            ub_report_bad_id(round, bad);
    }
    ub_note_sent(round, &routes);
    return routes;
}

/* ---- 2. count lanes count, and tell the peers ---- */

/* Each serves a run of the places in the order of the peers. The other lanes have none. */
UB_LANE ub_span ub_counted_places(const ub_round *round, ub_roles roles)
{
    ub_span places = ub_share(round->layout->shape.ranks, roles.counters, lane_index(round->lane));
    places.count = ub_is_count_lane(round, roles) ? places.count : 0;
    return places;
}

UB_LANE uint32_t *ub_sent_counts(const ub_round *round, int peer)
{
    return UB_ROUTING(round, uint32_t, sent_counts) +
           (size_t)peer * (1 + round->layout->shape.slots_per_rank);
}

UB_LANE void ub_count_rows(const ub_round *round, const ub_destinations *routes, ub_roles roles)
{
    ub_lane *lane = round->lane;
    const ub_group_layout *layout = round->layout;
    lane_phase(lane, UB_PHASE_COUNT);
    int slots = layout->shape.slots_per_rank;
    uint32_t *slot_rows = UB_SCRATCH(round, uint32_t, counts);
    ub_span places = ub_counted_places(round, roles);
    for (int place = places.first; place < places.first + places.count; place++) {
        int peer = round->rank->order.peers[place];
        int32_t low = layout->switches.dedup ? ub_key(&routes->scheduler, peer, 0) : peer * slots;
        int rows = layout->switches.dedup
                       ? lane_count(lane, routes->keys, routes->picks, low, low + 1)
                       : lane_count(lane, routes->slots, routes->picks, low, low + slots);
        lane_histogram(lane, routes->slots, routes->picks, peer * slots, slots, slot_rows);
        UB_FOR_THREADS (lane, i, 1 + slots)
            ub_sent_counts(round, peer)[i] = i ? slot_rows[i - 1] : (uint32_t)rows;
        lane_sync(lane);
    }
}

UB_LANE bool ub_send_counts(const ub_round *round, ub_roles roles)
{
    ub_span places = ub_counted_places(round, roles);
    if (places.count)
        lane_release_settled(round->lane); /* of earlier launches and, after a barrier, all rows */
    for (int place = places.first; place < places.first + places.count; place++) {
        int peer = round->rank->order.peers[place];
        const uint32_t *counts = ub_sent_counts(round, peer);
        if (!ub_await_credit(round, peer))
            return false;
        ub_store_counts(round, peer, UB_SCRATCH(round, uint64_t, words), counts[0], counts + 1);
    }
    return true;
}

/* ---- 3. send lanes send the rows ---- */

UB_LANE ub_row_place ub_dispatch_place(const ub_round *round, int peer, uint32_t cell)
{
    const ub_group_layout *layout = round->layout;
    return ub_place_of(round,
                       ub_is_direct(round, peer) ? &layout->metadata_alone : &layout->dispatch,
                       peer, layout->buffer.rows, cell);
}

/* Lists the picks that a row serves at `peer`. With dedup, `indices` holds how many
 * earlier tokens picked each of the peer's slots. */
UB_LANE void ub_write_metadata(const ub_round *round, const ub_destinations *routes,
                               const ub_cursor *row, int peer, uint32_t *indices, ub_pick *metadata)
{
    const ub_group_layout *layout = round->layout;
    int topk = layout->shape.topk, slots = layout->shape.slots_per_rank, count = 0;
    int end = layout->switches.dedup ? (row->pick / topk + 1) * topk : row->pick + 1;
    for (int pick = row->pick; pick < end; pick++) {
        int slot = routes->slots[pick] - peer * slots;
        if (slot < 0 || slot >= slots)
            continue;
        uint32_t index = layout->switches.dedup ? indices[slot]++ : (uint32_t)row->index;
        int32_t expert = ub_expert_of(layout, routes->tokens, pick);
        ub_pick served = {(uint32_t)pick, slot, (uint32_t)expert & UB_EXPERT_MASK, index,
                          ub_weight_of(layout, routes->tokens, pick)};
        metadata[count++] = served;
    }
    ub_pick none = {0, UB_NO_SLOT, 0, 0, 0};
    while (count < layout->picks_per_row)
        metadata[count++] = none;
}

/* The body of a token's row. Its scales go at the end of `metadata`. */
UB_LANE const void *ub_body_of(const ub_round *round, const ub_tokens *tokens, int token,
                               ub_pick *metadata)
{
    const ub_shape *shape = &round->layout->shape;
    char *scales = (char *)(metadata + round->layout->picks_per_row);
    if (shape->quantise != UB_AS_IT_IS) {
        const char *values = (const char *)tokens->rows + (size_t)token * 2 * shape->token_hidden;
        lane_quantise(round->lane, ub_plain_row(round, 0), scales, values, tokens->global_scale,
                      ub_whole(round->layout->dispatch.body));
        return ub_plain_row(round, 0);
    }
    ub_size size = {shape->scale_bytes, shape->scale_bytes};
    if (size.bytes)
        lane_copy(round->lane, scales, (const char *)tokens->scales + (size_t)token * size.bytes,
                  size);
    return (const char *)tokens->rows + (size_t)token * shape->rows.row_bytes;
}

UB_LANE bool ub_send_slice(ub_round *round, const ub_destinations *routes, ub_roles roles,
                           ub_slice slice)
{
    ub_lane *lane = round->lane;
    const ub_group_layout *layout = round->layout;
    int topk = layout->shape.topk, slots = layout->shape.slots_per_rank;
    uint32_t *indices = UB_SCRATCH(round, uint32_t, counts);
    ub_pick *metadata = UB_SCRATCH(round, ub_pick, metadata);
    ub_sent *sent = UB_ROUTING(round, ub_sent, sent);
    int open_peer = -1, first_position = 0;

    for (ub_cursor row = ub_cursor_at(slice);
         ub_next_row(lane, routes->keys, routes->picks, &row);) {
        int32_t slot = routes->slots[row.pick];
        int peer = slot / slots, token = row.pick / topk;
        if (peer != open_peer && !ub_await_credit(round, peer))
            return false;
        open_peer = peer;

        /* A peer gets this rank's rows packed, by slot and token (with dedup, by token). */
        if (row.fresh && layout->switches.dedup)
            lane_histogram(lane, routes->slots, token * topk, peer * slots, slots, indices);
        else if (row.fresh)
            first_position = slot == peer * slots ? 0
                                                  : lane_count(lane, routes->slots, routes->picks,
                                                               peer * slots, slot);
        uint32_t position = (uint32_t)(first_position + row.index);
        if (lane_thread(lane) == 0) {
            ub_write_metadata(round, routes, &row, peer, indices, metadata);
            for (int i = 0; ub_has_result(layout, metadata, i); i++)
                sent[metadata[i].cell].position =
                    position * (uint32_t)layout->results_per_row + (uint32_t)i;
        }
        lane_work(lane, (uint32_t)topk);

        ub_row_place place =
            ub_dispatch_place(round, peer, ub_row_cell(round, round->rank->index, position));
        ub_send_row(round, &place, ub_body_of(round, routes->tokens, token, metadata), metadata);
        if (roles.overlaps && round->call->last_step == UB_DISPATCH_RECEIVE &&
            round->bundle.bytes == 0)
            ub_receive_between_sends(round, roles);
    }
    return true;
}

/* Hierarchical token-level scheduling: a lane takes its slice of each hop class, farthest first. */
UB_LANE bool ub_send_rows(ub_round *round, const ub_destinations *routes, ub_roles roles)
{
    int sender = lane_index(round->lane) - roles.first_sender, dealt = 0;
    for (int hop_class = 0; hop_class < round->rank->order.classes; hop_class++) {
        lane_phase(round->lane, UB_PHASE_ROUTE);
        ub_slice slice = ub_take_slice(round->lane, &routes->scheduler, routes->keys, routes->picks,
                                       hop_class, sender, &dealt);
        lane_phase(round->lane, UB_PHASE_SEND);
        if (!ub_send_slice(round, routes, roles, slice))
            return false;
    }
    ub_flush_bundle(round);
    ub_flush_signals(round);
    return true;
}

/* ---- 4. count lanes read the counts, and publish prefix sums ---- */

/* Each serves a run of the sources, and keeps its sums in the routing state. */
UB_LANE bool ub_read_counts(const ub_round *round, ub_roles roles)
{
    ub_lane *lane = round->lane;
    const ub_group_layout *layout = round->layout;
    int counter = lane_index(lane), slots = layout->shape.slots_per_rank;
    uint32_t *totals = UB_ROUTING(round, uint32_t, totals) + (size_t)counter * slots;
    const uint64_t *rows = UB_SCRATCH(round, uint64_t, words), *counts = rows + 1;
    ub_span sources = ub_share(layout->shape.ranks, roles.counters, counter);

    UB_FOR_THREADS (lane, slot, slots)
        totals[slot] = 0;
    for (int source = sources.first; source < sources.first + sources.count; source++) {
        bool is_there = !ub_is_excluded(round, source);
        if (is_there &&
            !ub_await_words(round, source, ub_counts_at(round, source, UB_COUNTS_ROWS), 1 + slots))
            return false;
        uint32_t *before = UB_ROUTING(round, uint32_t, before) + (size_t)source * slots, picks = 0;
        UB_FOR_THREADS (lane, slot, slots) {
            uint32_t count = is_there ? (uint32_t)counts[slot] : 0;
            before[slot] = totals[slot];
            totals[slot] += count;
            picks += count;
        }
        if (source == round->rank->index)
            *UB_ROUTING(round, uint32_t, own_picks) = (uint32_t)lane_total(lane, picks);
        if (lane_thread(lane) == 0)
            UB_ROUTING(round, uint32_t, source_rows)[source] = is_there ? (uint32_t)*rows : 0;
        lane_work(lane, (uint32_t)slots);
    }
    return true;
}

/* Lets every lane see what the count lanes published. Its acquire also serves the counts that
 * the lane has read, which say that their senders are done with round e - 2. */
UB_LANE bool ub_share_offsets(const ub_round *round, ub_roles roles)
{
    ub_lane *lane = round->lane;
    if (round->layout->switches.sync == UB_SYNC_BARRIER) {
        lane_acquire(lane); /* the counts are the flag for all rows */
        return ub_barrier(round);
    }
    int self = round->rank->index;
    uint64_t at = round->buffer_at + round->layout->buffer.counted;
    if (ub_is_count_lane(round, roles)) {
        lane_release(lane);
        lane_store(lane, self, ub_word_at(at, lane_index(lane)), ub_stamped(round, 0));
    }
    if (!ub_await_words(round, self, at, roles.counters))
        return false;
    lane_acquire(lane); /* pairs with the count lanes' releases */
    return true;
}

/* The same for a lane that does not count, if it need not wait. */
UB_LANE bool ub_try_offsets(const ub_round *round, ub_roles roles)
{
    uint64_t *words = UB_SCRATCH(round, uint64_t, words), missing = 0;
    lane_load_words(round->lane, words, round->buffer_at + round->layout->buffer.counted,
                    roles.counters);
    UB_FOR_THREADS (round->lane, counter, roles.counters)
        missing += !ub_is_stamped(round, words[counter]);
    if (lane_total(round->lane, missing) != 0)
        return false;
    lane_acquire(round->lane);
    return true;
}

/* ---- 5. every lane finds the output's offsets ---- */

/* One lane gives the caller the counts, and adds them to the rank's totals. */
UB_LANE void ub_report_counts(const ub_round *round, const uint32_t *slot_rows,
                              const ub_arrivals *arrivals)
{
    const ub_shape *shape = &round->layout->shape;
    const uint32_t *source_rows = UB_ROUTING(round, uint32_t, source_rows);
    uint32_t rows = 0, picks = 0;
    UB_FOR_THREADS (round->lane, slot, shape->slots_per_rank) {
        if (arrivals->slot_rows)
            arrivals->slot_rows[slot] = slot_rows[slot];
        ub_add_load(round, ub_slot_experts(round)[slot], slot_rows[slot]);
        picks += slot_rows[slot];
    }
    UB_FOR_THREADS (round->lane, source, shape->ranks) {
        if (arrivals->source_rows)
            arrivals->source_rows[source] = source_rows[source];
        rows += source == round->rank->index ? 0 : source_rows[source];
    }
    ub_keep_remote_rows(round, (uint32_t)lane_total(round->lane, rows),
                        (uint32_t)lane_total(round->lane, picks) -
                            *UB_ROUTING(round, uint32_t, own_picks));
    ub_add_dispatch(round, round->state->tokens[round->epoch % UB_BUFFERS]);
    lane_sync(round->lane);
}

/* False if a slot has more rows than its capacity. */
UB_LANE bool ub_offsets_begin(const ub_round *round, ub_roles roles, const ub_arrivals *arrivals,
                              ub_offsets *offsets)
{
    ub_lane *lane = round->lane;
    const ub_shape *shape = &round->layout->shape;
    int slots = shape->slots_per_rank;
    const uint32_t *totals = UB_ROUTING(round, uint32_t, totals);
    uint32_t *rows = UB_SCRATCH(round, uint32_t, firsts);
    UB_FOR_THREADS (lane, slot, slots) {
        rows[slot] = 0;
        for (int counter = 0; counter < roles.counters; counter++)
            rows[slot] += totals[(size_t)counter * slots + slot];
    }
    lane_work(lane, (uint32_t)(roles.counters * slots));
    lane_sync(lane);
    if (lane_index(lane) == shape->lanes - 1)
        ub_report_counts(round, rows, arrivals);

    uint32_t capacity = round->call->arrivals.slot_capacity;
    for (int slot = 0; slot < slots && capacity; slot++)
        if (rows[slot] > capacity)
            return ub_refuse_full_slot(round, slot, rows[slot]);
    lane_sync(lane);
    if (capacity || shape->alignment)
        UB_FOR_THREADS (lane, slot, slots)
            rows[slot] = ub_padded_rows(round, rows[slot]);
    ub_offsets made = {roles.counters, 0, rows, lane_scan(lane, rows, slots)};
    *offsets = made;
    return true;
}

UB_LANE void ub_offsets_seek(const ub_round *round, ub_offsets *offsets, int source)
{
    int ranks = round->layout->shape.ranks, slots = round->layout->shape.slots_per_rank;
    for (; ub_share(ranks, offsets->counters, offsets->counter + 1).first <= source;
         offsets->counter++) {
        const uint32_t *totals =
            UB_ROUTING(round, uint32_t, totals) + (size_t)offsets->counter * slots;
        UB_FOR_THREADS (round->lane, slot, slots)
            offsets->first[slot] += totals[slot];
        lane_work(round->lane, (uint32_t)slots);
    }
    lane_sync(round->lane);
}

/* For the source that was sought, or a later one. */
UB_LANE uint32_t ub_output_row(const ub_round *round, const ub_offsets *offsets, int source,
                               ub_pick pick)
{
    const ub_shape *shape = &round->layout->shape;
    size_t cell = (size_t)source * shape->slots_per_rank + pick.slot;
    uint32_t row =
        offsets->first[pick.slot] + UB_ROUTING(round, uint32_t, before)[cell] + pick.index;
    for (int counter = offsets->counter;
         ub_share(shape->ranks, offsets->counters, counter + 1).first <= source; counter++)
        row += UB_ROUTING(round, uint32_t,
                          totals)[(size_t)counter * shape->slots_per_rank + pick.slot];
    return row;
}

UB_LANE ub_receiver ub_closed_receiver(void)
{
    ub_receiver receiver = {UB_RECEIVER_CLOSED, {0, 0, NULL, 0}, {NULL, 0, 0, 0, 0, 0}, 0, 0};
    return receiver;
}

/* Between uses it lies in scratch, as a GPU has no registers to spare for it. */
UB_LANE void ub_keep_receiver(const ub_round *round, ub_receiver receiver)
{
    lane_sync(round->lane);
    if (lane_thread(round->lane) == 0)
        *UB_SCRATCH(round, ub_receiver, receiver) = receiver;
    lane_sync(round->lane);
}

/* Before the offsets have moved on from each slot's first row. */
UB_LANE void ub_pad_slots(const ub_round *round, const ub_offsets *offsets)
{
    int slots = round->layout->shape.slots_per_rank;
    UB_FOR_LAST_TILES (round, tile) {
        int slot = ub_slot_of_tile(round, tile);
        uint32_t end = offsets->first[slot];
        UB_ROLLED
        for (int counter = 0; counter < offsets->counters; counter++)
            end += UB_ROUTING(round, uint32_t, totals)[(size_t)counter * slots + slot];
        ub_pad_tile(round, tile, end);
    }
    lane_sync(round->lane); /* no thread moves them on while another still reads */
}

/* Once the lane has the counts. False if the rows do not fit. */
UB_LANE bool ub_open_receiver(const ub_round *round, ub_roles roles, ub_receiver *receiver)
{
    const ub_arrivals *arrivals = &round->call->arrivals;
    const ub_shape *shape = &round->layout->shape;
    int arrived = ub_rows_from(round, NULL, shape->ranks);
    if (ub_turns_to_queue(round, (uint32_t)arrived))
        return true; /* with nothing to walk over */
    if (!ub_offsets_begin(round, roles, arrivals, &receiver->offsets))
        return false;
    uint32_t needed = round->layout->switches.output_layout == UB_LAYOUT_RANK
                          ? (uint32_t)arrived
                          : receiver->offsets.rows;
    if (!ub_output_fits(round, needed, arrived))
        return false;
    if (ub_has_tiled_scales(round))
        ub_pad_slots(round, &receiver->offsets);

    /* A count lane could only wait for its rows in order, and would be the last to finish. So it
     * leaves them to the senders, unless most will come when the sending is over. */
    int picks = round->state->tokens[round->epoch % UB_BUFFERS] * shape->topk;
    bool overlaps = roles.overlaps && round->call->first_step < round->call->last_step;
    int first = overlaps && arrived - picks <= picks / 2 ? roles.first_sender : 0;
    int takers = shape->lanes - first, taker = lane_index(round->lane) - first;
    ub_span mine = ub_share(arrived, takers, taker < 0 ? 0 : taker);
    mine.count = taker < 0 ? 0 : mine.count;
    /* A source sends to its near peers last, so a run of one source's rows might all come late. */
    mine.first = overlaps ? taker : mine.first;
    receiver->walk = ub_walk_over(NULL, mine, overlaps ? takers : 1);
    receiver->arrival = mine.first;
    return true;
}

/* ---- 6. every lane copies its share of the rows out ---- */

/* How many rows a lane looks through for some that have landed, and how many may have not. */
enum { UB_LOOK_AHEAD = 64, UB_MOST_MISSES = 16 };

UB_LANE void ub_list_picks(const ub_round *round, const ub_pick *metadata)
{
    uint32_t topk = (uint32_t)round->layout->shape.topk, row = metadata[0].index;
    for (uint32_t k = 0; k < topk; k++)
        ub_clear_pick(round, row, k);
    for (int i = 0; i < round->layout->picks_per_row && metadata[i].slot != UB_NO_SLOT; i++)
        ub_list_pick(round, row, metadata[i].cell % topk, metadata[i].slot, metadata[i].weight);
}

/* Copies a row to each output row that it serves. */
UB_LANE void ub_deliver(const ub_round *round, const ub_row_place *place, const char *from,
                        const ub_pick *picks, const void *scales)
{
    const ub_group_layout *layout = round->layout;
    const ub_arrivals *arrivals = &round->call->arrivals;
    bool by_rank = layout->switches.output_layout == UB_LAYOUT_RANK;
    bool leads = lane_thread(round->lane) == 0;
    ub_size body = layout->dispatch.body,
            scale = {layout->shape.scale_bytes, layout->shape.nominal_scale_bytes};
    ub_origin origin = {place->peer, (int32_t)(picks[0].cell / (uint32_t)layout->shape.topk)};
    if (ub_is_direct(round, place->peer))
        from = (const char *)round->call->tokens.rows + (size_t)origin.token * body.bytes;

    char **to = UB_SCRATCH(round, char *, targets);
    int copies = 0;
    for (; copies < (by_rank ? 1 : layout->picks_per_row) && picks[copies].slot != UB_NO_SLOT;
         copies++) {
        size_t row = picks[copies].index;
        if (leads && layout->paths.rows != UB_ROWS_IN_PLACE)
            to[copies] = (char *)arrivals->rows + row * body.bytes;
        if (leads && arrivals->origins)
            arrivals->origins[row] = origin;
        if (arrivals->scale_layout != UB_SCALES_BY_ROW)
            ub_write_scale_column(round, ub_scales_of(round, picks[copies].index), scales);
        else if (scale.bytes)
            lane_copy(round->lane, ub_scales_of(round, picks[copies].index), scales, scale);
    }
    if (leads && by_rank)
        ub_list_picks(round, picks);
    if (layout->paths.rows != UB_ROWS_IN_PLACE)
        lane_spread(round->lane, to, copies, from, ub_whole(body));
}

/* Keeps the metadata of a row that has landed, for combine, and delivers the row. */
UB_LANE bool ub_take_row(const ub_round *round, const ub_offsets *offsets, const ub_walk *row,
                         int arrival, ub_row_place place, const char *plain)
{
    const ub_group_layout *layout = round->layout;
    uint32_t cell = ub_row_cell(round, row->source, row->position);
    ub_pick *metadata = UB_SCRATCH(round, ub_pick, metadata), *kept = ub_kept_metadata(round, cell);
    const char *from = plain ? plain : lane_address(round->lane, round->rank->index, place.at);
    lane_copy(round->lane, metadata, from + place.format->metadata_at, place.format->metadata);
    for (int i = 0; i < layout->picks_per_row && metadata[i].slot != UB_NO_SLOT; i++)
        if (!ub_is_expert_meant(ub_slot_experts(round)[metadata[i].slot], metadata[i].expert))
            return ub_give_up(round, UB_FAULT_PLACEMENT, row->source, metadata[i].slot);
    UB_FOR_THREADS (round->lane, i, layout->picks_per_row) {
        kept[i] = metadata[i];
        if (metadata[i].slot != UB_NO_SLOT)
            kept[i].index = layout->switches.output_layout == UB_LAYOUT_RANK
                                ? (uint32_t)arrival
                                : ub_output_row(round, offsets, row->source, metadata[i]);
    }
    lane_sync(round->lane);
    ub_deliver(round, &place, from, kept, metadata + layout->picks_per_row);
    return true;
}

/* Data-as-Flag: a row is taken as soon as it is whole. The lane takes all in order if it `waits`.
 * Else it takes some that have landed, and no more than one transfer
 * carries: a lane that fell behind with its own would hold up its peers. */
UB_LANE bool ub_take_rows(const ub_round *round, ub_receiver *receiver, bool waits)
{
    char *plain = ub_rows_are_plain(&round->layout->dispatch) ? NULL : ub_plain_row(round, 0);
    ub_walk row = receiver->walk;
    int takes_left = waits ? INT32_MAX : 1 << round->layout->bundle_shift;
    int ahead = 0, misses = 0;
    while (ahead < UB_LOOK_AHEAD && misses < UB_MOST_MISSES && takes_left > 0 &&
           ub_walk_on(round, &row)) {
        uint64_t bit = (uint64_t)1 << ahead;
        if (ahead == 0)
            ub_offsets_seek(round, &receiver->offsets, row.source);
        if (!(receiver->taken & bit)) {
            ub_row_place place =
                ub_dispatch_place(round, row.source, ub_row_cell(round, row.source, row.position));
            bool is_there = ub_await_row(round, &place, plain, waits);
            if (is_there ? !ub_take_row(round, &receiver->offsets, &row,
                                        receiver->arrival + ahead * row.stride, place, plain)
                         : waits)
                return false;
            receiver->taken |= is_there ? bit : 0;
            misses += !is_there;
            takes_left -= is_there;
        }
        if (ahead == 0 && receiver->taken & 1) {
            receiver->walk = row;
            receiver->arrival += row.stride;
            receiver->taken >>= 1;
        } else {
            ahead++;
        }
    }
    lane_work(round->lane, (uint32_t)(row.next - receiver->walk.next));
    return true;
}

/* For `overlap`. A fault waits until the lane has sent all, so that its peers do not. */
UB_LANE void ub_receive_between_sends(const ub_round *round, ub_roles roles)
{
    ub_receiver receiver = *UB_SCRATCH(round, ub_receiver, receiver);
    lane_phase(round->lane, UB_PHASE_RECEIVE);
    if (receiver.state == UB_RECEIVER_CLOSED && ub_try_offsets(round, roles))
        receiver.state =
            ub_open_receiver(round, roles, &receiver) ? UB_RECEIVER_OPEN : UB_RECEIVER_FAILED;
    if (receiver.state == UB_RECEIVER_OPEN && !ub_take_rows(round, &receiver, false))
        receiver.state = UB_RECEIVER_FAILED;
    ub_keep_receiver(round, receiver);
    lane_phase(round->lane, UB_PHASE_SEND);
}

#endif
