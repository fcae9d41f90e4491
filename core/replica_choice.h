/* Choosing replicas by a batch's own counts, before its picks are routed: the switch `replicas` at
 * `load` or `fewest`. scheduler/levelling.h has the arithmetic. Each workgroup does all of it for
 * itself, but for its share of the two exchanges.
 *
 *   1. Count. It marks the rank's tokens in a bitmap for each expert, and tells each peer how many
 *      picked the expert in each of its slots.
 *   2. Sum. For each slot, one workgroup of its rank adds those up. It tells each peer the total,
 *      and how many come from the ranks before that peer.
 *   3. Level. Every workgroup of every rank now has the same totals, and finds the same rows for
 *      each copy.
 *   4. Cut. An expert's tokens, by rank and then by token, fill its copies in order. So a copy
 *      serves a run of this rank's tokens, and ub_slot_of needs only the run's end.
 *
 * Every word carries the number of the exchange, so it is its own flag, and there is no fence. One
 * set of cells is enough. A rank counts again only after it has had all sums, which follow the
 * reading of its counts; and a slot is summed again only after every rank has counted again.
 */
#ifndef UB_CORE_REPLICA_CHOICE_H
#define UB_CORE_REPLICA_CHOICE_H

#include "core/picks.h"
#include "core/workgroup.h"

UB_LANE int ub_routed_experts(const ub_round *round)
{
    return round->layout->shape.experts - round->layout->shape.shared_expert;
}

UB_LANE int ub_batch_words(const ub_round *round)
{
    return (int)((uint32_t)(ub_batch_tokens(round->call) + UB_WORD_TOKENS - 1) / UB_WORD_TOKENS);
}

UB_LANE uint32_t *ub_bitmap_word(const ub_round *round, int expert, int word)
{
    return UB_CHOICE(round, uint32_t, bitmaps) + (size_t)word * round->layout->shape.experts +
           expert;
}

UB_LANE int32_t ub_expert_in_slot(const ub_round *round, int slot)
{
    return round->call->table[round->layout->table.slot_experts + (uint32_t)slot];
}

/* Its place among the replicas, or -1. */
UB_LANE int32_t ub_copy_in_slot(const ub_round *round, int slot)
{
    return round->call->table[round->layout->table.slot_copies + (uint32_t)slot];
}

UB_LANE uint64_t ub_numbered(const ub_round *round, uint32_t value)
{
    return round->state->choices << 32 | value;
}

/* A look that comes too late to matter may find the next exchange's words. */
UB_LANE bool ub_await_numbered(const ub_round *round, int peer, uint64_t at, uint32_t *values,
                               int count)
{
    lane_wait_begin(round->lane);
    for (;;) {
        uint64_t words[UB_SUM_WORDS];
        bool are_all_here = true;
        thread_load_words(round->lane, words, at, count);
        for (int i = 0; i < count; i++) {
            are_all_here &= (int32_t)(uint32_t)((words[i] >> 32) - round->state->choices) >= 0;
            values[i] = (uint32_t)words[i];
        }
        if (are_all_here)
            return true;
        if (!ub_thread_sleeps(round, peer, at, sizeof(uint64_t) * (uint32_t)count))
            return false;
    }
}

/* Where a source's count for one of the receiver's own slots lies. */
UB_LANE uint64_t ub_choice_count_at(const ub_round *round, int slot, int source)
{
    return ub_word_at(round->layout->choice.counts_at, slot * round->layout->shape.ranks + source);
}

UB_LANE uint64_t ub_choice_sum_at(const ub_round *round, int slot)
{
    return ub_word_at(round->layout->choice.sums_at, UB_SUM_WORDS * slot);
}

/* ---- 1. count ---- */

UB_LANE void ub_mark_experts(const ub_round *round)
{
    const ub_group_layout *layout = round->layout;
    int words = ub_batch_words(round) * layout->shape.experts;
    int picks = ub_batch_tokens(round->call) * layout->shape.topk;
    UB_FOR_WORKGROUP (round->lane, i, words)
        UB_CHOICE(round, uint32_t, bitmaps)[i] = 0;
    workgroup_meet(round->lane, true);
    UB_FOR_WORKGROUP (round->lane, pick, picks) {
        uint32_t token = (uint32_t)ub_divide(pick, layout->by.topk);
        int32_t expert = ub_expert_of(layout, &round->call->tokens, pick);
        int word = (int)(token / UB_WORD_TOKENS), routed = ub_routed_experts(round);
        if ((uint32_t)expert >= (uint32_t)routed)
            continue;
        thread_set_bits(ub_bitmap_word(round, expert, word), 1u << token % UB_WORD_TOKENS);
        if (layout->shape.shared_expert) /* which a token that picks nothing skips */
            thread_set_bits(ub_bitmap_word(round, routed, word), 1u << token % UB_WORD_TOKENS);
    }
    workgroup_work(round->lane, (uint32_t)(words + picks));
    workgroup_meet(round->lane, true);
}

UB_LANE uint32_t ub_tokens_for(const ub_round *round, int expert)
{
    uint32_t count = 0;
    UB_ROLLED
    for (int word = 0; expert >= 0 && word < ub_batch_words(round); word++)
        count += thread_count_bits(*ub_bitmap_word(round, expert, word));
    return count;
}

/* The shared expert keeps its own rule, and is a fixed load. So its count is that of the one slot.
 */
UB_LANE uint32_t ub_shared_tokens_for(const ub_round *round, int slot)
{
    ub_replicas replicas = ub_replicas_in(round->layout, round->call->table);
    int expert = ub_routed_experts(round), copies = ub_copies_of(&replicas, expert);
    int32_t own_slot = round->call->table[round->layout->table.own_shared_slot];
    if (own_slot >= 0 || ub_copy_in_slot(round, slot) < 0)
        return slot == own_slot ? ub_tokens_for(round, expert) : 0;
    int ahead = ub_copy_in_slot(round, slot) - replicas.first[expert] -
                ub_replica_copy(round->rank->index, 0, copies);
    uint32_t count = 0;
    UB_ROLLED
    for (int token = ahead < 0 ? ahead + copies : ahead; token < ub_batch_tokens(round->call);
         token += copies)
        count +=
            *ub_bitmap_word(round, expert, token / UB_WORD_TOKENS) >> token % UB_WORD_TOKENS & 1;
    return count;
}

UB_LANE void ub_send_expert_counts(const ub_round *round)
{
    const ub_group_layout *layout = round->layout;
    int slots = layout->shape.slots_per_rank;
    ub_span peers = ub_workgroup_peers(round);
    UB_FOR_WORKGROUP (round->lane, i, peers.count * slots) {
        int slot = peers.first * slots + i, peer = ub_divide(slot, layout->by.slots);
        int32_t expert = ub_expert_in_slot(round, slot);
        uint64_t word = ub_numbered(round, expert == ub_routed_experts(round)
                                               ? ub_shared_tokens_for(round, slot)
                                               : ub_tokens_for(round, expert));
        if (!ub_is_excluded(round, peer))
            thread_store_words(round->lane, peer,
                               ub_choice_count_at(round, slot - peer * slots, round->rank->index),
                               &word, 1);
    }
    workgroup_work(round->lane, (uint32_t)(peers.count * slots * ub_batch_words(round)));
}

/* ---- 2. sum ---- */

/* For one lane, and one of the rank's own slots. */
UB_LANE bool ub_sum_slot(const ub_round *round, int slot)
{
    ub_lane *lane = round->lane;
    const ub_shape *shape = &round->layout->shape;
    uint32_t *before = UB_CHOICE(round, uint32_t, sources);
    bool ok = true;
    UB_FOR_THREADS (lane, source, shape->ranks) {
        before[source] = 0;
        if (ok && !ub_is_excluded(round, source))
            ok = ub_await_numbered(round, source, ub_choice_count_at(round, slot, source),
                                   before + source, 1);
    }
    if (lane_total(lane, !ok) != 0)
        return false;
    uint32_t total = lane_scan(lane, before, shape->ranks);
    uint64_t at = ub_choice_sum_at(round, round->rank->index * shape->slots_per_rank + slot);
    UB_FOR_THREADS (lane, i, shape->ranks) {
        int peer = round->rank->order.peers[i];
        uint64_t words[UB_SUM_WORDS] = {ub_numbered(round, total),
                                        ub_numbered(round, before[peer])};
        if (!ub_is_excluded(round, peer))
            thread_store_words(lane, peer, at, words, UB_SUM_WORDS);
    }
    lane_work(lane, (uint32_t)shape->ranks);
    lane_sync(lane);
    return true;
}

/* Notes a slot's sums if it is one of its expert's listed copies, and gives it its first rows. */
UB_LANE void ub_note_sums(const ub_round *round, int slot, int peer, const uint32_t *sums)
{
    ub_replicas replicas = ub_replicas_in(round->layout, round->call->table);
    int rule = round->layout->switches.replicas;
    int32_t expert = ub_expert_in_slot(round, slot), copy = ub_copy_in_slot(round, slot);
    bool is_shared = expert == ub_routed_experts(round);
    uint32_t rows = is_shared ? sums[UB_SUM_TOTAL] : 0;
    if (!is_shared && copy >= 0) {
        int first = replicas.first[expert];
        rows =
            ub_first_rows(rule, sums[UB_SUM_TOTAL], copy - first, ub_copies_of(&replicas, expert));
        UB_CHOICE(round, uint32_t, rows)[copy] = rows;
        UB_CHOICE(round, int32_t, ranks)[copy] = peer;
        if (copy == first) {
            UB_CHOICE(round, uint32_t, totals)[expert] = sums[UB_SUM_TOTAL];
            UB_CHOICE(round, uint32_t, before)[expert] = sums[UB_SUM_BEFORE];
        }
    }
    UB_CHOICE(round, uint32_t, slot_loads)[slot] = ub_load_of_rows(rule, rows);
}

/* It looks for each rank's counts first, so that a timeout names a rank that never came, and not
 * one that is waiting for it. */
UB_LANE bool ub_read_sums(const ub_round *round, bool ok)
{
    const ub_group_layout *layout = round->layout;
    int slots = layout->shape.ranks * layout->shape.slots_per_rank;
    uint32_t sums[UB_SUM_WORDS];
    UB_FOR_WORKGROUP (round->lane, source, layout->shape.ranks)
        if (ok && !ub_is_excluded(round, source))
            ok = ub_await_numbered(round, source, ub_choice_count_at(round, 0, source), sums, 1);
    UB_FOR_WORKGROUP (round->lane, slot, slots) {
        int peer = ub_divide(slot, layout->by.slots);
        sums[UB_SUM_TOTAL] = sums[UB_SUM_BEFORE] = 0;
        if (ok && !ub_is_excluded(round, peer))
            ok = ub_await_numbered(round, peer, ub_choice_sum_at(round, slot), sums, UB_SUM_WORDS);
        ub_note_sums(round, slot, peer, sums);
    }
    workgroup_work(round->lane, 2 * (uint32_t)slots);
    return workgroup_meet(round->lane, ok);
}

/* ---- 3. level ---- */

/* For one lane. */
UB_LANE void ub_level_batch(const ub_round *round)
{
    ub_lane *lane = round->lane;
    const ub_group_layout *layout = round->layout;
    ub_turns turns = ub_turns_in(layout, round->call->table);
    ub_levels levels = {layout->switches.replicas,
                        UB_CHOICE(round, uint32_t, totals),
                        ub_replicas_in(layout, round->call->table).first,
                        UB_CHOICE(round, int32_t, ranks),
                        UB_CHOICE(round, uint32_t, rows),
                        UB_CHOICE(round, uint32_t, sources)};
    int slots = layout->shape.slots_per_rank;
    UB_FOR_THREADS (lane, rank, layout->shape.ranks) {
        uint32_t load = 0;
        UB_ROLLED
        for (int slot = rank * slots; slot < (rank + 1) * slots; slot++)
            load += UB_CHOICE(round, uint32_t, slot_loads)[slot];
        levels.loads[rank] = load;
    }
    lane_work(lane, (uint32_t)(layout->shape.ranks * slots));
    UB_ROLLED
    for (int sweep = 0; sweep < ub_sweeps(levels.rule); sweep++) {
        UB_ROLLED
        for (const int32_t *turn = turns.first; turn[0] < turn[1]; turn++) {
            uint32_t all = 0, longest = 0;
            lane_sync(lane);
            UB_FOR_THREADS (lane, i, turn[1] - turn[0]) {
                uint32_t looks = (uint32_t)ub_level_expert(&levels, turns.experts[turn[0] + i]);
                all += looks;
                longest = looks > longest ? looks : longest;
            }
            lane_work_in_series(lane, all, longest);
        }
    }
    lane_sync(lane);
}

/* ---- 4. cut ---- */

/* The first of the rank's tokens that has `count` before it with this expert, or INT32_MAX. */
UB_LANE int32_t ub_token_after(const ub_round *round, int expert, uint32_t count)
{
    UB_ROLLED
    for (int word = 0; word < ub_batch_words(round); word++) {
        uint32_t bits = *ub_bitmap_word(round, expert, word), here = thread_count_bits(bits);
        if (count >= here) {
            count -= here;
            continue;
        }
        uint32_t bit = 0;
        for (uint32_t stride = UB_WORD_TOKENS / 2; stride > 0; stride /= 2)
            bit += thread_count_bits(bits & ((1u << (bit + stride)) - 1)) <= count ? stride : 0;
        return word * UB_WORD_TOKENS + (int32_t)bit;
    }
    return INT32_MAX;
}

/* For one lane. */
UB_LANE void ub_cut_runs(const ub_round *round)
{
    const int32_t *first = ub_replicas_in(round->layout, round->call->table).first;
    ub_turns turns = ub_turns_in(round->layout, round->call->table);
    uint32_t all = 0, longest = 0;
    UB_FOR_THREADS (round->lane, i, round->call->table[round->layout->table.levelled]) {
        int32_t expert = turns.experts[i];
        uint32_t before = UB_CHOICE(round, uint32_t, before)[expert], filled = 0;
        uint32_t own = ub_tokens_for(round, expert);
        UB_ROLLED
        for (int copy = first[expert]; copy < first[expert + 1]; copy++) {
            filled += UB_CHOICE(round, uint32_t, rows)[copy];
            UB_CHOICE(round, int32_t, ends)
            [copy] = filled <= before         ? 0
                     : filled - before >= own ? INT32_MAX
                                              : ub_token_after(round, expert, filled - before);
        }
        uint32_t looks = (uint32_t)(2 * ub_batch_words(round) + first[expert + 1] - first[expert]);
        all += looks;
        longest = looks > longest ? looks : longest;
    }
    lane_work_in_series(round->lane, all, longest);
}

/* The workgroup must meet before it routes a pick. */
UB_LANE bool ub_choose_replicas(const ub_round *round)
{
    ub_lane *lane = round->lane;
    lane_phase(lane, UB_PHASE_ROUTE);
    if (lane_thread(lane) == 0)
        round->state->choices++;
    lane_keep_state(lane);
    ub_mark_experts(round);
    ub_send_expert_counts(round);
    bool ok = true;
    UB_ROLLED
    for (int slot = workgroup_index(lane);
         ok && ub_leads_workgroup(round) && slot < round->layout->shape.slots_per_rank;
         slot += round->layout->workgroups)
        ok = ub_sum_slot(round, slot);
    if (!ub_read_sums(round, ok))
        return false;
    if (ub_leads_workgroup(round)) {
        ub_level_batch(round);
        ub_cut_runs(round);
    }
    return true;
}

#endif
