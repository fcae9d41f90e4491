/* How a row crosses to a peer, and how the peer knows that all of it is there. Two ways stop and
 * wait for a fence:
 *
 *   barrier   The row is plain. A barrier and a word for each peer announce all rows at once.
 *             That is for dispatch, and for results that are pulled. Pushed ones have a flag each.
 *   flag      The row is plain. A release fence and a stamp follow each batch of rows.
 *
 * The other three are the paper's Data-as-Flag:
 *
 *   fused     Token-Flag Fusion. Each atomic block ends in the stamp. Needs blocks of 16 bytes or
 *             more.
 *   checksum  Data Checksum. A stamp and a sum follow each batch, with no fence. The receiver reads
 *             until its own sum agrees. The sum covers every byte, its place and the epoch; a row
 *             that has not all landed passes with a chance of about 2^-64.
 *   sentinel  Sentinel Polling. The receiver keeps cells zeroed, and waits for the first four bytes
 *             of each atomic block to change. The sender XORs those with a key that leaves none of
 *             them zero.
 *
 * These trust only the bytes that they checked, so they read a row into scratch first.
 */
#ifndef UB_CORE_WIRE_H
#define UB_CORE_WIRE_H

#include "core/round.h"
#include "support/hash.h"

/* One row's place in a window. */
typedef struct {
    const ub_format *format;
    int peer; /* at the other end */
    uint64_t at, signal_at;
} ub_row_place;

UB_LANE ub_row_place ub_place_of(const ub_round *round, const ub_format *format, int peer,
                                 ub_cells cells, uint32_t cell)
{
    uint64_t at = ub_cell_at(round, cells, cell);
    ub_row_place place = {format, peer, at, at + cells.signal_at};
    return place;
}

UB_LANE bool ub_rows_are_plain(const ub_format *format)
{
    return format->sync == UB_SYNC_BARRIER || format->sync == UB_SYNC_FLAG;
}

UB_LANE char *ub_plain_row(const ub_round *round, int index)
{
    return UB_SCRATCH(round, char, plain) + (size_t)index * round->layout->scratch.plain_stride;
}

/* A row in scratch, counted in 4-byte units. */
typedef struct {
    int blocks, per_block, per_payload, last;
} ub_units;

UB_LANE ub_units ub_units_of(const ub_format *format)
{
    ub_units units = {
        (int)(format->wire.bytes / format->block.bytes), (int)(format->block.bytes / 4),
        (int)((format->block.bytes - format->flag_bytes) / 4), (int)(format->wire.bytes / 4) - 1};
    return units;
}

UB_LANE void ub_note_block_pass(const ub_round *round, const ub_format *format)
{
    lane_work(round->lane, format->wire.nominal / format->block.nominal);
}

/* ---- fused ---- */

UB_LANE void ub_fuse(const ub_round *round, const ub_format *format, uint32_t *wire,
                     const uint32_t *plain)
{
    ub_units units = ub_units_of(format);
    UB_FOR_THREADS (round->lane, block, units.blocks) {
        uint32_t *to = wire + (size_t)block * units.per_block;
        const uint32_t *from = plain + (size_t)block * units.per_payload;
        for (int i = 0; i < units.per_payload; i++)
            to[i] = from[i];
        for (int i = units.per_payload; i < units.per_block; i++)
            to[i] = round->stamp;
    }
    ub_note_block_pass(round, format);
}

UB_LANE void ub_flush_bundle(ub_round *round)
{
    if (round->bundle.bytes)
        lane_put_blocks(round->lane, round->bundle_peer, round->bundle_at,
                        UB_SCRATCH(round, char, wire), round->bundle);
    round->bundle.bytes = round->bundle.nominal = 0;
}

/* Fuses a row onto the end of the bundle, which goes at once unless the next cell may follow. Over
 * a long way a rank can start only so many transfers a second, whatever their size. */
UB_LANE void ub_put_fused(ub_round *round, const ub_row_place *place, const uint32_t *plain)
{
    const ub_group_layout *layout = round->layout;
    const ub_format *format = place->format;
    if (place->peer != round->bundle_peer || place->at != round->bundle_at + round->bundle.bytes)
        ub_flush_bundle(round);
    if (round->bundle.bytes == 0) {
        round->bundle_peer = place->peer;
        round->bundle_at = place->at;
    }
    ub_fuse(round, format, (uint32_t *)(UB_SCRATCH(round, char, wire) + round->bundle.bytes),
            plain);
    round->bundle.bytes += format->wire.bytes;
    round->bundle.nominal += format->wire.nominal;
    if (format != &layout->dispatch || round->bundle.bytes == format->wire.bytes
                                                                  << layout->bundle_shift)
        ub_flush_bundle(round);
}

UB_LANE bool ub_try_fused(const ub_round *round, const ub_row_place *place, uint32_t *plain)
{
    const ub_format *format = place->format;
    if (!ub_is_stamped(round, lane_load(round->lane, place->at + format->wire.bytes - 8)))
        return false;
    uint32_t *wire = UB_SCRATCH(round, uint32_t, wire);
    lane_get_blocks(round->lane, wire, place->at, format->wire);
    ub_units units = ub_units_of(format);
    uint64_t stale = 0;
    UB_FOR_THREADS (round->lane, block, units.blocks) {
        const uint32_t *from = wire + (size_t)block * units.per_block;
        uint32_t *to = plain + (size_t)block * units.per_payload;
        for (int i = 0; i < units.per_payload; i++)
            to[i] = from[i];
        stale += from[units.per_block - 1] != round->stamp;
    }
    ub_note_block_pass(round, format);
    return lane_total(round->lane, stale) == 0;
}

/* ---- checksum ---- */

UB_LANE uint64_t ub_checksum(const ub_round *round, const ub_format *format, const uint32_t *row)
{
    uint64_t salt = ub_mix(round->epoch + 1), sum = 0;
    UB_FOR_THREADS (round->lane, i, (int)(format->wire.bytes / 8)) {
        const uint32_t *halves = row + 2 * (size_t)i;
        uint64_t word = (uint64_t)halves[1] << 32 | halves[0];
        sum += ub_mix(word ^ ub_mix(salt + (uint64_t)i));
    }
    lane_work(round->lane, format->wire.nominal / 8);
    return lane_total(round->lane, sum);
}

UB_LANE bool ub_try_checksum(const ub_round *round, const ub_row_place *place, uint32_t *plain)
{
    uint64_t *signal = UB_SCRATCH(round, uint64_t, words);
    lane_load_words(round->lane, signal, place->signal_at, UB_SIGNAL_WORDS);
    if (!ub_is_stamped(round, signal[UB_SIGNAL_STAMP]))
        return false;
    lane_get_blocks(round->lane, plain, place->at, place->format->wire);
    return ub_checksum(round, place->format, plain) == signal[UB_SIGNAL_SUM];
}

/* ---- sentinel ---- */

UB_LANE uint64_t ub_count_polled(const ub_round *round, const ub_format *format,
                                 const uint32_t *row, uint32_t value)
{
    ub_units units = ub_units_of(format);
    uint64_t count = 0;
    UB_FOR_THREADS (round->lane, block, units.blocks)
        count += row[(size_t)block * units.per_block] == value;
    return lane_total(round->lane, count);
}

UB_LANE void ub_flip_polled(const ub_round *round, const ub_format *format, uint32_t *row,
                            uint32_t key)
{
    ub_units units = ub_units_of(format);
    UB_FOR_THREADS (round->lane, block, units.blocks)
        row[(size_t)block * units.per_block] ^= key;
    ub_note_block_pass(round, format);
}

/* The key goes in the row's last four bytes, which are never polled. */
UB_LANE void ub_escape(const ub_round *round, const ub_format *format, uint32_t *row)
{
    /* Keys do not repeat, and each block rules out one: at most blocks + 1 are tried. */
    const uint32_t odd_step = 0x9e3779b9u;
    uint32_t key = odd_step;
    while (ub_count_polled(round, format, row, key) != 0)
        key += odd_step;
    ub_note_block_pass(round, format);
    ub_flip_polled(round, format, row, key);
    if (lane_thread(round->lane) == 0)
        row[ub_units_of(format).last] = key;
}

UB_LANE bool ub_try_sentinel(const ub_round *round, const ub_row_place *place, uint32_t *plain)
{
    const ub_format *format = place->format;
    if (lane_load(round->lane, place->at + format->wire.bytes - format->block.bytes) == 0)
        return false;
    lane_get_blocks(round->lane, plain, place->at, format->wire);
    ub_note_block_pass(round, format);
    if (ub_count_polled(round, format, plain, 0) != 0)
        return false;
    ub_flip_polled(round, format, plain, plain[ub_units_of(format).last]);
    lane_clear(round->lane, place->at, format->wire); /* the refill; the credit comes later */
    return true;
}

/* ---- signals, for flag and checksum ---- */

UB_LANE void ub_flush_signals(ub_round *round)
{
    if (round->signals == 0)
        return;
    bool flag = round->layout->switches.sync != UB_SYNC_CHECKSUM;
    lane_sync(round->lane);
    if (flag)
        lane_release(round->lane); /* pairs with the acquires after a flag */
    const ub_signal *signals = UB_SCRATCH(round, ub_signal, signals);
    for (int i = 0; i < round->signals; i++)
        lane_store_words(round->lane, signals[i].peer, signals[i].at, signals[i].words,
                         flag ? 1 : UB_SIGNAL_WORDS);
    round->signals = 0;
}

UB_LANE void ub_queue_signal(ub_round *round, const ub_row_place *place, uint32_t value,
                             uint64_t sum)
{
    ub_signal signal = {{ub_stamped(round, value), sum}, place->signal_at, place->peer};
    if (lane_thread(round->lane) == 0)
        UB_SCRATCH(round, ub_signal, signals)[round->signals] = signal;
    if (++round->signals == round->layout->signal_batch)
        ub_flush_signals(round);
}

/* ---- any format ---- */

/* `body` may be ub_plain_row(0). Call ub_flush_signals and ub_flush_bundle after the last row. */
UB_LANE void ub_send_row(ub_round *round, const ub_row_place *place, const void *body,
                         const ub_pick *metadata)
{
    ub_lane *lane = round->lane;
    const ub_format *format = place->format;
    int sync = format->sync;
    uint64_t sum = 0;
    if (ub_rows_are_plain(format)) {
        lane_put(lane, place->peer, place->at, format, body, metadata);
    } else {
        char *plain = ub_plain_row(round, 0);
        uint32_t *wire = (uint32_t *)plain;
        if (body != plain)
            lane_copy(lane, plain, body, format->body);
        if (metadata)
            lane_copy(lane, plain + format->metadata_at, metadata, format->metadata);
        if (sync == UB_SYNC_SENTINEL)
            ub_escape(round, format, wire);
        if (sync == UB_SYNC_CHECKSUM)
            sum = ub_checksum(round, format, wire);
        if (sync == UB_SYNC_FUSED)
            ub_put_fused(round, place, wire);
        else
            lane_put_blocks(lane, place->peer, place->at, wire, format->wire);
    }
    if (sync == UB_SYNC_FLAG || sync == UB_SYNC_CHECKSUM)
        ub_queue_signal(round, place, 0, sum);
}

UB_LANE bool ub_await_flag(const ub_round *round, const ub_row_place *place, uint32_t *value)
{
    if (!ub_await_word(round, place->peer, place->signal_at, value))
        return false;
    lane_acquire(round->lane);
    return true;
}

/* Looks once for a row. If it is there and rows are plain, it may be read where it lies; else it is
 * now in `plain`. */
UB_LANE bool ub_try_row(const ub_round *round, const ub_row_place *place, char *plain)
{
    int sync = place->format->sync;
    uint32_t *row = (uint32_t *)plain;
    if (sync == UB_SYNC_FLAG) {
        if (!ub_is_stamped(round, lane_load(round->lane, place->signal_at)))
            return false;
        lane_acquire(round->lane); /* pairs with the release in ub_flush_signals */
    }
    return sync == UB_SYNC_FUSED      ? ub_try_fused(round, place, row)
           : sync == UB_SYNC_CHECKSUM ? ub_try_checksum(round, place, row)
           : sync == UB_SYNC_SENTINEL ? ub_try_sentinel(round, place, row)
                                      : true;
}

/* After a look that failed. */
UB_LANE bool ub_sleep_on_row(const ub_round *round, const ub_row_place *place)
{
    int sync = place->format->sync;
    uint64_t from = sync == UB_SYNC_FLAG ? place->signal_at : place->at;
    uint64_t end = sync == UB_SYNC_FLAG || sync == UB_SYNC_CHECKSUM
                       ? ub_word_at(place->signal_at, UB_SIGNAL_WORDS)
                       : place->at + place->format->wire.bytes;
    return ub_sleep(round, place->peer, from, (uint32_t)(end - from));
}

/* The same, with as many looks as it takes if it `waits`. */
UB_LANE bool ub_await_row(const ub_round *round, const ub_row_place *place, char *plain, bool waits)
{
    if (place->format->sync == UB_SYNC_BARRIER)
        return true;
    lane_wait_begin(round->lane);
    while (!ub_try_row(round, place, plain))
        if (!waits || !ub_sleep_on_row(round, place))
            return false;
    return true;
}

/* Removes every stamp from a cell of the rank's own window. */
UB_LANE void ub_wipe(const ub_round *round, const ub_row_place *place)
{
    int sync = place->format->sync;
    ub_size signal = {UB_LINE_BYTES, UB_LINE_BYTES};
    if (sync == UB_SYNC_FUSED)
        lane_clear(round->lane, place->at, place->format->wire);
    else if (sync == UB_SYNC_FLAG || sync == UB_SYNC_CHECKSUM)
        lane_clear(round->lane, place->signal_at, signal);
}

#endif
