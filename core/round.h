/* One lane's view of one round: its buffer, its stamp, and the rules for reusing both.
 *
 * Round e uses buffer e % 2. Whatever announces data carries the round's stamp, so that nothing
 * left by round e - 2 is taken for new. A rank may write round e to a peer only when the peer is
 * done with round e - 2 there:
 *
 *   - Dispatch waits for the peer's *credit*, the number of rounds that it has sent results for.
 *     The credit for e - 2 is a word of the peer's counts of e - 1. If those had already left, the
 *     peer's combine stores that word again.
 *   - Combine needs nothing more: it has read the peer's counts of round e, which the peer sent
 *     after it finished round e - 2.
 *
 * Stamps repeat every stamp_period uses of a buffer, and a cell may lie idle that long. So a rank
 * wipes the buffer's cells in the last round of each period, before it lets peers back in.
 */
#ifndef UB_CORE_ROUND_H
#define UB_CORE_ROUND_H

#include "core/lane.h"

typedef struct {
    ub_lane *lane;
    const ub_rank *rank;
    const ub_group_layout *layout;
    ub_lane_state *state;
    char *scratch, *routing;
    const ub_call *call;
    int step;
    uint64_t epoch;
    uint64_t buffer_at;
    uint32_t stamp; /* never 0 */
    /* Held back in scratch: signals, and fused rows for neighbouring cells. */
    int signals;
    int bundle_peer;
    uint64_t bundle_at;
    ub_size bundle;
    bool by_pick; /* core/pick_rows.h; never along a route, where all schedules move rows alike */
    bool is_levelled; /* the workgroup has chosen the replicas: core/replica_choice.h */
    /* Along a route (core/stream.h), `routing` is the route and rows pass through the queue. */
    bool along;
    int first_token;   /* of the rank's own tile in this step */
    uint64_t place_at; /* the queue's place for that step */
} ub_round;

#define UB_SCRATCH(round, type, part) ((type *)((round)->scratch + (round)->layout->scratch.part))
#define UB_ROUTING(round, type, part) ((type *)((round)->routing + (round)->layout->routing.part))

#define UB_SHARED(round, type, part)                                                               \
    ((type *)(workgroup_memory((round)->lane) + (round)->layout->shared.part))

#define UB_CHOICE(round, type, part)                                                               \
    ((type *)(workgroup_memory((round)->lane) + (round)->layout->choice.part))

UB_LANE int ub_divide(int value, ub_divisor by)
{
    return (int)((uint64_t)(uint32_t)value * by.factor >> by.shift);
}

UB_LANE ub_piece ub_whole(ub_size size)
{
    ub_piece piece = {0, size};
    return piece;
}

UB_LANE ub_round ub_round_begin(ub_lane *lane, const ub_call *call, int step)
{
    ub_round round;
    round.lane = lane;
    round.rank = lane_rank(lane);
    round.layout = lane_layout(lane);
    round.state = lane_state(lane);
    round.scratch = lane_scratch(lane);
    round.call = call;
    round.step = step;
    round.epoch = round.state->epochs[step];
    round.routing = round.rank->routing + round.epoch % UB_BUFFERS * round.layout->routing.bytes;
    round.buffer_at = round.epoch % UB_BUFFERS * round.layout->buffer.bytes;
    uint64_t uses = round.epoch / UB_BUFFERS, period = round.layout->shape.stamp_period;
    round.stamp = (uint32_t)(uses < period ? uses : uses % period) + 1;
    round.signals = round.bundle_peer = 0;
    round.bundle_at = round.bundle.bytes = round.bundle.nominal = 0;
    round.by_pick = round.is_levelled = false;
    round.along = false;
    round.first_token = 0;
    round.place_at = 0;
    return round;
}

/* For dispatch send. */
UB_LANE void ub_open_round(const ub_round *round)
{
    if (lane_thread(round->lane) == 0) {
        round->state->tokens[round->epoch % UB_BUFFERS] = round->call->tokens.tokens;
        round->state->streams[round->epoch % UB_BUFFERS] = false;
    }
}

/* The direct path. When a call both sends and receives, its input outlives the send. What the rank
 * has for itself is then read from there, and does not pass through the window. */
UB_LANE bool ub_is_direct(const ub_round *round, int peer)
{
    const ub_paths *paths = &round->layout->paths;
    bool is_allowed =
        round->step <= UB_DISPATCH_RECEIVE ? paths->direct_rows : paths->direct_results;
    return peer == round->rank->index && round->call->first_step < round->call->last_step &&
           is_allowed;
}

/* Whether nothing is to be sent to a rank, or awaited from it. */
UB_LANE bool ub_is_excluded(const ub_round *round, int peer)
{
    return round->layout->shape.is_elastic && round->rank->membership[peer] != UB_MEMBER;
}

/* Along a route, a call may move plain rows or results of a width of its own. */
UB_LANE bool ub_has_own_width(const ub_round *round)
{
    return round->along && round->call->along.row_bytes != 0;
}

UB_LANE ub_size ub_body_size(const ub_round *round, const ub_format *format)
{
    ub_size own = {round->call->along.row_bytes, round->call->along.row_bytes};
    return ub_has_own_width(round) ? own : format->body;
}

UB_LANE uint32_t ub_scale_bytes(const ub_round *round)
{
    return ub_has_own_width(round) ? 0 : round->layout->shape.scale_bytes;
}

/* Whether the round's rows went through the queue, so that its own combine has none. */
UB_LANE bool ub_has_streamed(const ub_round *round)
{
    return round->state->streams[round->epoch % UB_BUFFERS];
}

/* Notes that some rank's batch is too large for the window. The rows that the others have sent are
 * left unread, and core/protocol.h takes all through the queue. */
UB_LANE bool ub_turns_to_queue(const ub_round *round, uint32_t arrived)
{
    bool streams = arrived >= round->layout->streaming_mark;
    if (streams && lane_thread(round->lane) == 0)
        round->state->streams[round->epoch % UB_BUFFERS] = true;
    return streams;
}

UB_LANE bool ub_ends_period(const ub_round *round)
{
    return round->stamp == round->layout->shape.stamp_period;
}

/* Records why the lane stops. Always false. */
UB_LANE bool ub_give_up(const ub_round *round, ub_fault_kind kind, int32_t first, int32_t second)
{
    ub_fault fault = {kind, first, second};
    if (lane_thread(round->lane) == 0)
        round->state->fault = fault;
    return false;
}

/* Sleeps on part of the rank's own window, which `peer` is to write. */
UB_LANE bool ub_sleep(const ub_round *round, int peer, uint64_t at, uint32_t bytes)
{
    return lane_wait(round->lane, peer, at, bytes) ||
           ub_give_up(round, UB_FAULT_TIMEOUT, peer, round->step);
}

UB_LANE bool ub_barrier(const ub_round *round)
{
    return lane_barrier(round->lane) || ub_give_up(round, UB_FAULT_BARRIER, 0, 0);
}

UB_LANE uint64_t ub_cell_at(const ub_round *round, ub_cells cells, uint32_t cell)
{
    return round->buffer_at + cells.at + (uint64_t)cell * cells.stride;
}

UB_LANE char *ub_cell_address(const ub_round *round, int peer, ub_cells cells, uint32_t cell)
{
    return lane_address(round->lane, peer, ub_cell_at(round, cells, cell));
}

UB_LANE char *ub_queue_cell(const ub_round *round, int peer, uint32_t cell)
{
    return lane_address(round->lane, peer,
                        round->place_at + (uint64_t)cell * round->layout->queue.cell_bytes);
}

/* Where a rank stages a token for its peers to load. In the queue, tokens count from their tile's
 * first. */
UB_LANE char *ub_staged_row(const ub_round *round, int peer, uint32_t token)
{
    return round->along ? ub_queue_cell(round, peer, token)
                        : ub_cell_address(round, peer, round->layout->buffer.staged, token);
}

UB_LANE uint64_t ub_word_at(uint64_t at, int index)
{
    return at + sizeof(uint64_t) * (uint64_t)index;
}

/* The cell of a source's row in `rows`, `offers` and the kept metadata. */
UB_LANE uint32_t ub_row_cell(const ub_round *round, int source, uint32_t position)
{
    int shift = round->layout->bundle_shift;
    uint32_t bundle = (position >> shift) * (uint32_t)round->layout->shape.ranks + (uint32_t)source;
    return bundle << shift | (position & ((1u << shift) - 1));
}

/* Where the token schedules put the metadata of a source's row. */
UB_LANE uint64_t ub_metadata_at(const ub_round *round, int source, uint32_t position)
{
    return ub_cell_at(round, round->layout->buffer.metadata,
                      position * (uint32_t)round->layout->shape.ranks + (uint32_t)source);
}

/* A word that announces itself: the stamp above a 32-bit value. */
UB_LANE uint64_t ub_stamped(const ub_round *round, uint32_t value)
{
    return (uint64_t)round->stamp << 32 | value;
}

UB_LANE bool ub_is_stamped(const ub_round *round, uint64_t word)
{
    return word >> 32 == round->stamp;
}

UB_LANE bool ub_await_word(const ub_round *round, int peer, uint64_t at, uint32_t *value)
{
    lane_wait_begin(round->lane);
    for (;;) {
        uint64_t word = lane_load(round->lane, at);
        *value = (uint32_t)word;
        if (ub_is_stamped(round, word))
            return true;
        if (!ub_sleep(round, peer, at, sizeof(uint64_t)))
            return false;
    }
}

/* Waits for `count` stamped words, and leaves them in scratch. */
UB_LANE bool ub_await_words(const ub_round *round, int peer, uint64_t at, int count)
{
    uint64_t *words = UB_SCRATCH(round, uint64_t, words);
    lane_wait_begin(round->lane);
    for (int seen = 0;;) {
        lane_load_words(round->lane, words + seen, ub_word_at(at, seen), count - seen);
        while (seen < count && ub_is_stamped(round, words[seen]))
            seen++;
        if (seen == count)
            return true;
        if (!ub_sleep(round, peer, ub_word_at(at, seen), sizeof(uint64_t)))
            return false;
    }
}

/* Removes every stamp from part of the rank's own window; all its lanes share the work. */
UB_LANE void ub_wipe_words(const ub_round *round, uint64_t at, uint64_t bytes)
{
    enum { STRETCH = 1 << 12 };
    uint64_t end = (bytes + UB_LINE_BYTES - 1) / UB_LINE_BYTES * UB_LINE_BYTES;
    UB_ROLLED
    for (uint64_t first = (uint64_t)lane_index(round->lane) * STRETCH; first < end;
         first += (uint64_t)round->layout->shape.lanes * STRETCH) {
        uint32_t stretch = end - first < STRETCH ? (uint32_t)(end - first) : (uint32_t)STRETCH;
        ub_size size = {stretch, stretch};
        lane_clear(round->lane, round->buffer_at + at + first, size);
    }
}

/* ---- the same for a thread that waits by itself (core/workgroup.h) ---- */

/* Records why this thread stops. Always false. */
UB_LANE bool ub_thread_gives_up(const ub_round *round, ub_fault_kind kind, int32_t first,
                                int32_t second)
{
    ub_fault fault = {kind, first, second};
    round->state->fault = fault;
    return false;
}

UB_LANE bool ub_thread_sleeps(const ub_round *round, int peer, uint64_t at, uint32_t bytes)
{
    return thread_wait(round->lane, peer, at, bytes) ||
           ub_thread_gives_up(round, UB_FAULT_TIMEOUT, peer,
                              round->along ? UB_IN_QUEUE : round->step);
}

/* Waits until a word that only ever rises has reached `least`. If it is no longer `ok`, it returns
 * at once. */
UB_LANE bool ub_thread_awaits_least(const ub_round *round, int peer, uint64_t at, uint64_t least,
                                    bool ok)
{
    lane_wait_begin(round->lane);
    for (uint64_t word; ok; ok = ub_thread_sleeps(round, peer, at, sizeof word)) {
        thread_load_words(round->lane, &word, at, 1);
        if (word >= least)
            return true;
    }
    return false;
}

UB_LANE uint64_t ub_thread_loads(const ub_round *round, uint64_t at)
{
    uint64_t word;
    thread_load_words(round->lane, &word, at, 1);
    return word;
}

/* Waits for a few stamped words that `peer` is to write, and gives their values. */
UB_LANE bool ub_thread_awaits(const ub_round *round, int peer, uint64_t at, uint32_t *values,
                              int count)
{
    lane_wait_begin(round->lane);
    for (;;) {
        uint64_t words[UB_METADATA_WORDS];
        bool are_all_here = true;
        thread_load_words(round->lane, words, at, count);
        for (int i = 0; i < count; i++) {
            are_all_here &= ub_is_stamped(round, words[i]);
            values[i] = (uint32_t)words[i];
        }
        if (are_all_here)
            return true;
        if (!ub_thread_sleeps(round, peer, at, sizeof(uint64_t) * (uint32_t)count))
            return false;
    }
}

#endif
