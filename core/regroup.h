/* Going on without some ranks, or with new ones, in the same windows.
 *
 * After a failure the survivors stand in different rounds, and their windows hold what those left.
 * They settle on a new first epoch, above all that were used, in two exchanges:
 *
 *   1. Ballots. Each proposes an epoch above its own, which also says that it has stopped. The
 *      highest counts. A ballot is new if it is above the last that its reader voted on, so ranks
 *      that have tried different numbers of times still find each other.
 *   2. Votes. Each clears what could mislead it, and sends that epoch with a hash of the members.
 *      It goes on only if all members' votes are the same as its own. One that has been away may
 *      have taken an old ballot for new; when it sees a higher one, it starts again with that.
 *
 * A rank that was excluded may only be slow, and go on with its call at any time. Its stores do no
 * harm: in an elastic group rows have cells of their source's own, and its stamps are old. Its
 * loads may get later rounds' rows. So it is sent a *dismissal* before anything is cleared, and
 * looks for one after each call.
 */
#ifndef UB_CORE_REGROUP_H
#define UB_CORE_REGROUP_H

#include "core/counts.h"

/* No rank is so many rounds ahead of another, and no old credit reaches so far. */
enum { UB_BALLOT_MARGIN = 8 };

UB_LANE uint64_t ub_roll_at(const ub_round *round, int source, int word)
{
    ub_cells roll = round->layout->roll;
    return ub_word_at(roll.at + (uint64_t)source * roll.stride, word);
}

/* Of the members' words, and `least`. */
UB_LANE uint64_t ub_highest(const ub_round *round, int word, uint64_t least)
{
    UB_ROLLED
    for (int peer = 0; peer < round->layout->shape.ranks; peer++) {
        uint64_t theirs =
            ub_is_excluded(round, peer) ? 0 : lane_load(round->lane, ub_roll_at(round, peer, word));
        least = theirs > least ? theirs : least;
    }
    return least;
}

/* To the members, and to those that are `also` something else. */
UB_LANE void ub_post(const ub_round *round, int word, uint64_t value, int also)
{
    UB_FOR_THREADS (round->lane, peer, round->layout->shape.ranks)
        if (round->rank->membership[peer] <= also)
            thread_store_words(round->lane, peer, ub_roll_at(round, round->rank->index, word),
                               &value, 1);
}

/* It is above all that the rank has used or been told of, so no old vote is taken for new. It is
 * even, so that the first round has the first buffer. */
UB_LANE uint64_t ub_own_ballot(const ub_round *round)
{
    uint64_t sent = round->state->epochs[UB_DISPATCH_SEND], last = round->state->ballot;
    uint64_t used = ub_highest(round, UB_ROLL_VOTE, sent > last ? sent : last);
    used = ub_highest(round, UB_ROLL_DISMISSAL, used);
    /* Else a rank that has been away would seem silent, until it had everybody's ballot. */
    return ub_highest(round, UB_ROLL_BALLOT, (used + UB_BALLOT_MARGIN) / UB_BUFFERS * UB_BUFFERS);
}

UB_LANE void ub_post_ballot(const ub_round *round, uint64_t own, int also)
{
    lane_release(round->lane); /* of all that the rank did in the rounds that it gives up */
    ub_post(round, UB_ROLL_BALLOT, own, also);
}

/* The lane's threads share the members. True if all their ballots are new. */
UB_LANE bool ub_exchange_ballots(const ub_round *round, uint64_t own)
{
    bool ok = true;
    ub_post_ballot(round, own, UB_MEMBER);
    UB_FOR_THREADS (round->lane, peer, round->layout->shape.ranks)
        if (!ub_is_excluded(round, peer))
            ok = ub_thread_awaits_least(round, peer, ub_roll_at(round, peer, UB_ROLL_BALLOT),
                                        round->state->ballot + 1, ok);
    lane_acquire(round->lane); /* the wipes follow the peers' last stores and loads */
    return lane_total(round->lane, !ok) == 0;
}

/* A roll call, and a regrouping that fails, last a whole timeout on every rank. One that left early
 * would be a timeout ahead of peers that wait for a dead rank: it would take them for silent, or
 * give up each vote just as they came to it. */
UB_LANE void ub_wait_out(const ub_round *round)
{
    int self = round->rank->index;
    /* Where the other lanes wait for this one, a back end may be more patient with its own rank. */
    int peer = round->call->kind == UB_CALL_ROLL ? self : (self + 1) % round->layout->shape.ranks;
    uint64_t at = ub_roll_at(round, self, UB_ROLL_BALLOT);
    lane_wait_begin(round->lane);
    do
        lane_load(round->lane, at); /* a wait always follows a look */
    while (lane_wait(round->lane, peer, at, sizeof(uint64_t)));
}

/* For one lane. It waits for no ballot, as one that came late would start the timeout again. */
UB_LANE void ub_call_roll(const ub_round *round)
{
    const ub_rank *rank = round->rank;
    uint64_t last = round->state->ballot;
    ub_post_ballot(round, ub_own_ballot(round), UB_LEAVING);
    ub_wait_out(round);
    UB_FOR_THREADS (round->lane, peer, round->layout->shape.ranks)
        rank->silent[peer] =
            peer != rank->index &&
            (rank->membership[peer] == UB_EXCLUDED ||
             ub_thread_loads(round, ub_roll_at(round, peer, UB_ROLL_BALLOT)) <= last);
}

/* What the first lane tells the others. */
enum { UB_NEW_EPOCH, UB_SKIPS_A_WIPE };

UB_LANE uint64_t *ub_decision(const ub_round *round)
{
    return (uint64_t *)(round->rank->routing + round->layout->routing.ballot);
}

/* For one lane. */
UB_LANE bool ub_choose_epoch(const ub_round *round, uint64_t own)
{
    if (!ub_exchange_ballots(round, own))
        return false;
    uint64_t epoch = ub_highest(round, UB_ROLL_BALLOT, own);
    /* The rank's lanes, and its peers, may have stopped some rounds before this lane. */
    uint64_t done = round->state->epochs[UB_COMBINE_RECEIVE];
    uint64_t oldest = done > UB_BALLOT_MARGIN ? done - UB_BALLOT_MARGIN : 0;
    uint64_t period = UB_BUFFERS * (uint64_t)round->layout->shape.stamp_period;
    if (lane_thread(round->lane) == 0) {
        ub_decision(round)[UB_NEW_EPOCH] = epoch;
        ub_decision(round)[UB_SKIPS_A_WIPE] = oldest / period != epoch / period;
    }
    UB_FOR_THREADS (round->lane, peer, round->layout->shape.ranks)
        if (round->rank->membership[peer] == UB_LEAVING)
            thread_store_words(round->lane, peer,
                               ub_roll_at(round, round->rank->index, UB_ROLL_DISMISSAL), &epoch, 1);
    lane_release(round->lane); /* a rank that is left out sees that before any wipe or later row */
    return true;
}

/* Old stamps cannot mislead, unless the epochs jump over the end of a period. But the counts hold
 * credit, and the queue and the choice of replicas start their numbers afresh. */
UB_LANE void ub_start_afresh(ub_round *round)
{
    const ub_group_layout *layout = round->layout;
    uint64_t epoch = ub_decision(round)[UB_NEW_EPOCH];
    uint64_t bytes =
        ub_decision(round)[UB_SKIPS_A_WIPE] ? layout->buffer.bytes : layout->buffer.control_bytes;
    round->buffer_at = 0;
    for (int buffer = 0; buffer < UB_BUFFERS; buffer++)
        ub_wipe_words(round, (uint64_t)buffer * layout->buffer.bytes, bytes);
    ub_wipe_words(round, layout->queue.handshakes.at,
                  layout->queue.places - layout->queue.handshakes.at);
    ub_wipe_words(round, layout->choice.counts_at,
                  layout->choice.end_at - layout->choice.counts_at);
    lane_sync(round->lane);
    if (lane_thread(round->lane) == 0) {
        ub_lane_state *state = round->state;
        for (int step = 0; step < UB_STEPS; step++)
            state->epochs[step] = epoch;
        state->visits = state->handshakes = state->queue_steps = state->choices = 0;
        state->ballot = epoch;
    }
    lane_keep_state(round->lane);
}

/* Waits for a peer's vote, or for a ballot that shows that it will not be for this epoch. */
UB_LANE bool ub_await_vote(const ub_round *round, int peer, bool ok)
{
    uint64_t at = ub_roll_at(round, peer, UB_ROLL_BALLOT), epoch = round->state->ballot;
    lane_wait_begin(round->lane);
    for (uint64_t words[UB_ROLL_VOTE + 1]; ok;
         ok = ub_thread_sleeps(round, peer, at, sizeof words)) {
        thread_load_words(round->lane, words, at, UB_ROLL_VOTE + 1);
        if (words[UB_ROLL_VOTE] >= epoch || words[UB_ROLL_BALLOT] > epoch)
            return true;
    }
    return false;
}

/* Two sides that leave each other out exchange no votes, so the later must yield unless it is the
 * majority. This gives a rank that it leaves out, and that has dismissed this one since it was last
 * a member; or -1. */
UB_LANE int ub_rank_to_yield_to(const ub_round *round)
{
    int majority = 0, found = -1;
    UB_ROLLED
    for (int peer = 0; peer < round->layout->shape.ranks; peer++) {
        bool leaves = round->rank->membership[peer] == UB_LEAVING;
        majority += !ub_is_excluded(round, peer) - leaves;
        if (leaves && lane_load(round->lane, ub_roll_at(round, peer, UB_ROLL_DISMISSAL)) >
                          round->state->agreed_ballot)
            found = peer;
    }
    return majority > 0 ? -1 : found;
}

/* For one lane. Unless all have voted for its epoch, it leaves a higher one as the decision. */
UB_LANE bool ub_vote(const ub_round *round)
{
    ub_lane *lane = round->lane;
    uint64_t epoch = round->state->ballot, members = round->call->members;
    int ranks = round->layout->shape.ranks;
    /* Passing the vote is each member's credit for the first round. */
    UB_FOR_THREADS (lane, peer, ranks)
        thread_store_words(lane, round->rank->index, ub_credit_at(round, peer), &epoch, 1);
    ub_post(round, UB_ROLL_BALLOT, epoch, UB_MEMBER);
    ub_post(round, UB_ROLL_MEMBERS, members, UB_MEMBER);
    int prevailing = ub_rank_to_yield_to(round);
    ub_post(round, UB_ROLL_PREVAILS, prevailing < 0, UB_MEMBER);
    lane_release(lane); /* of the wipes, and the hash */
    ub_post(round, UB_ROLL_VOTE, epoch, UB_MEMBER);
    bool ok = true, is_outbid = false;
    UB_FOR_THREADS (lane, peer, ranks)
        if (!ub_is_excluded(round, peer))
            ok = ub_await_vote(round, peer, ok);
    if (lane_total(lane, !ok) != 0)
        return false;
    lane_acquire(lane); /* the first round follows the peers' wipes */
    UB_FOR_THREADS (lane, peer, ranks) {
        if (!ok || ub_is_excluded(round, peer))
            continue;
        if (ub_thread_loads(round, ub_roll_at(round, peer, UB_ROLL_VOTE)) != epoch)
            is_outbid = true;
        else if (ub_thread_loads(round, ub_roll_at(round, peer, UB_ROLL_MEMBERS)) != members)
            ok = ub_thread_gives_up(round, UB_FAULT_OTHER_MEMBERS, peer, 0);
    }
    if (lane_total(lane, !ok) != 0) {
        ub_wait_out(round);
        return false;
    }
    if (lane_total(lane, is_outbid) != 0)
        return ub_choose_epoch(round, ub_highest(round, UB_ROLL_BALLOT, epoch));
    /* A rank that returns was dismissed too, but joins others that need not yield. */
    if (ub_highest(round, UB_ROLL_PREVAILS, 0) == 0)
        return ub_give_up(round, UB_FAULT_OTHER_MEMBERS, prevailing, 1);
    if (lane_thread(lane) == 0)
        round->state->agreed_ballot = epoch;
    lane_keep_state(lane);
    return true;
}

UB_LANE bool ub_regroup(ub_round *round)
{
    bool is_first = lane_index(round->lane) == 0;
    if (!workgroup_meet(round->lane, !is_first || ub_choose_epoch(round, ub_own_ballot(round))) ||
        !workgroup_meet(round->lane, ub_barrier(round)))
        return false;
    do {
        ub_start_afresh(round);
        if (!workgroup_meet(round->lane, ub_barrier(round)))
            return false;
        /* A lane that has lost the vote keeps that as its fault, but lets the others go. */
        bool has_voted = !is_first || ub_vote(round);
        bool has_met = lane_barrier(round->lane);
        if (has_voted && !has_met)
            ub_give_up(round, UB_FAULT_BARRIER, 0, 0);
        if (!workgroup_meet(round->lane, has_voted && has_met))
            return false;
    } while (ub_decision(round)[UB_NEW_EPOCH] != round->state->ballot);
    return true;
}

/* After a lane has loaded from the windows of some `peers`: false if one of them has dismissed
 * this rank, and may have put later rows there. */
UB_LANE bool ub_is_still_member(const ub_round *round, ub_span peers)
{
    bool is_member = true;
    lane_acquire(round->lane); /* the look follows those loads */
    UB_FOR_THREADS (round->lane, i, peers.count) {
        int peer = peers.first + i;
        if (ub_thread_loads(round, ub_roll_at(round, peer, UB_ROLL_DISMISSAL)) >
                round->state->ballot &&
            !ub_is_excluded(round, peer))
            is_member = ub_thread_gives_up(round, UB_FAULT_OTHER_MEMBERS, peer, 1);
    }
    return lane_total(round->lane, !is_member) == 0;
}

#endif
