/* The lane contract in simulated time. Every function moves real bytes, and charges the system's
 * costs for the nominal ones (docs/design/simulator.md). */
#ifndef UB_BACKENDS_SIM_LANE_H
#define UB_BACKENDS_SIM_LANE_H

#include <stdatomic.h>
#include <string.h>

#include "backends/sim/world.h"

#define UB_LANE static inline
#include "core/lane.h"

#include "backends/cpu/lane_place.h"
#include "backends/cpu/one_thread.h"

/* A simulated lane stands for a warp or a vector core, which has so many accesses in flight. */
enum { SIM_THREADS = 32 };

/* Waits until the world has worked off the agenda. */
UB_LANE void sim_clear_agenda(ub_lane *lane)
{
    if (lane->listed && !sim_work_off(lane))
        ub_fiber_switch(&lane->task.fiber, &lane->world->scheduler);
}

UB_LANE bool sim_owes_moves(const ub_lane *lane)
{
    return lane->owed_lane_bytes | lane->owed_port_bytes;
}

/* Lists the time and the moves that the lane owes, and then an action. A copy is a read and a
 * write. */
UB_LANE sim_item *sim_list(ub_lane *lane, sim_action action)
{
    if (lane->listed == lane->room)
        sim_clear_agenda(lane);
    sim_item *item = lane->agenda + lane->listed++;
    *item = (sim_item){.spent_ps = lane->owed_ps, .action = action, .phase = lane->phase};
    lane->owed_ps = 0;
    if (!sim_owes_moves(lane))
        return item;
    /* A lane with no workgroup's port does that port's work itself. */
    uint64_t all_bytes = lane->owed_lane_bytes + lane->owed_port_bytes;
    bool shares = lane->home->costs.workgroup_gb_per_s != 0;
    item->has_moves = true;
    item->follows_loads = lane->follows_loads;
    item->moves = (sim_moves){(float)(shares ? lane->owed_lane_bytes : all_bytes), (float)all_bytes,
                              (float)lane->owed_memory_bytes};
    lane->owed_lane_bytes = lane->owed_memory_bytes = lane->owed_port_bytes = 0;
    lane->follows_loads = false;
    return item;
}

UB_LANE void sim_settle(ub_lane *lane)
{
    if (sim_owes_moves(lane))
        sim_list(lane, SIM_NOTHING);
}

/* After this, the lane's clock has its time. */
UB_LANE void sim_catch_up(ub_lane *lane)
{
    sim_settle(lane);
    sim_clear_agenda(lane);
    if (lane->owed_ps)
        sim_spend(lane, lane->phase, lane->owed_ps);
    lane->owed_ps = 0;
}

UB_LANE void sim_sleep(ub_lane *lane, sim_state why, ub_phase phase)
{
    sim_suspend(lane->world, &lane->task, why);
    sim_spend(lane, phase, lane->world->now_ps - lane->task.now_ps);
}

/* Notes a read or a write of ordinary memory. Scratch stands for a core's own buffer, and is free.
 */
UB_LANE void sim_touch(ub_lane *lane, const void *memory, uint32_t bytes)
{
    if ((uintptr_t)memory - (uintptr_t)lane->scratch < lane->rank->layout.scratch.bytes)
        return;
    lane->owed_lane_bytes += bytes;
    lane->owed_memory_bytes += bytes;
}

UB_LANE char *sim_touch_window(ub_lane *lane, int peer, uint64_t at, uint32_t bytes)
{
    lane->owed_lane_bytes += bytes;
    lane->owed_memory_bytes += peer == lane->rank->index ? bytes : 0;
    return lane->world->ranks[peer].window + at;
}

UB_LANE void sim_drain(ub_lane *lane, ub_phase phase)
{
    sim_list(lane, SIM_DRAIN)->waits_in = phase;
}

/* Returns where to write the bytes that are to land in the window of `to`; NULL when out of memory.
 */
UB_LANE char *sim_transfer_for(ub_lane *lane, sim_item *item, int from, int to, uint64_t at,
                               ub_size size)
{
    item->from = (uint16_t)from;
    item->to = (uint16_t)to;
    item->bytes = size.nominal;
    return sim_transfer_make(lane, item, at, size.bytes);
}

UB_LANE char *sim_store_row(ub_lane *lane, int peer, uint64_t at, ub_size size)
{
    int self = lane->rank->index;
    sim_item *item = sim_list(lane, peer == self ? SIM_STORE_HERE : SIM_MOVE_ROW);
    item->streams = peer != self && item->has_moves && lane->home->costs.head_start > 0;
    return sim_transfer_for(lane, item, self, peer, at, size);
}

UB_LANE ub_table lane_table(ub_lane *lane)
{
    /* No other lane runs until this one has filled it. All are charged for the work. */
    ub_table table = {lane->home->table, lane->home->table_filled ? INT32_MAX : 0, 1};
    lane->home->table_filled = true;
    return table;
}

/* A lane that is ahead of the world may miss a word here. It then waits, and wakes at its own
 * time. */
UB_LANE void sim_look(ub_lane *lane, uint64_t *words, uint64_t at, int count, bool polls)
{
    if (lane->looks_in_time)
        sim_clear_agenda(lane);
    lane->owed_ps += polls ? lane->home->poll_ps : 0;
    memcpy(words, lane->home->window + at, (size_t)count * sizeof *words);
}

UB_LANE void sim_store_words(ub_lane *lane, int peer, uint64_t at, const uint64_t *words, int count,
                             bool polls)
{
    uint32_t bytes = (uint32_t)((size_t)count * sizeof *words);
    sim_item *item = sim_list(lane, SIM_STORE_WORDS);
    item->polls = polls;
    char *data = sim_transfer_for(lane, item, lane->rank->index, peer, at, (ub_size){bytes, bytes});
    if (data)
        memcpy(data, words, bytes);
}

UB_LANE void lane_load_words(ub_lane *lane, uint64_t *words, uint64_t at, int count)
{
    sim_look(lane, words, at, count, true);
}

UB_LANE void lane_store_words(ub_lane *lane, int peer, uint64_t at, const uint64_t *words,
                              int count)
{
    sim_store_words(lane, peer, at, words, count, true);
}

UB_LANE void thread_load_words(ub_lane *lane, uint64_t *words, uint64_t at, int count)
{
    sim_look(lane, words, at, count, lane->thread_accesses++ % SIM_THREADS == 0);
}

UB_LANE void thread_store_words(ub_lane *lane, int peer, uint64_t at, const uint64_t *words,
                                int count)
{
    sim_store_words(lane, peer, at, words, count, lane->thread_accesses++ % SIM_THREADS == 0);
}

/* The lane may go on to read its own stores, so they must really have landed. */
UB_LANE void lane_release(ub_lane *lane)
{
    sim_drain(lane, lane->phase);
    sim_clear_agenda(lane);
    lane->owed_ps += lane->home->fence_ps;
}

UB_LANE void lane_acquire(ub_lane *lane)
{
    lane->owed_ps += sim_ps(lane->home->costs.acquire_ns);
}

UB_LANE void lane_release_settled(ub_lane *lane)
{
    (void)lane; /* part of the cost of the call, or of the barrier */
}

/* All go on at the time of the last. */
UB_LANE bool workgroup_meet(ub_lane *lane, bool ok)
{
    ub_lane *first = lane->home->lanes + lane->place.workgroup;
    int step = lane->rank->layout.workgroups;
    lane->thread_accesses = 0;
    if (lane->place.members == 1)
        return ok;
    sim_catch_up(lane);
    if (ub_come_to(&first->meeting, lane->place, ok)) {
        ub_lane *last = lane;
        for (int i = 0; i < lane->place.members * step; i += step)
            last = first[i].task.now_ps > last->task.now_ps ? first + i : last;
        for (int i = 0; i < lane->place.members * step; i += step) {
            if (lane->log)
                sim_record_meeting(first + i, last);
            sim_wake_lane(first + i, sim_later(last->task.now_ps, lane->world->now_ps));
        }
    }
    sim_sleep(lane, SIM_MEETS, lane->phase);
    lane->owed_ps += sim_ps(lane->home->costs.meet_ns);
    return first->meeting.outcome;
}

UB_LANE void workgroup_release(ub_lane *lane)
{
    sim_drain(lane, lane->phase);
    sim_clear_agenda(lane);
    workgroup_meet(lane, true);
    if (workgroup_member(lane) == workgroup_lanes(lane) - 1)
        lane_release(lane);
}

UB_LANE bool lane_barrier(ub_lane *lane)
{
    sim_world *world = lane->world;
    sim_rank *home = lane->home;
    lane_release(lane);
    sim_catch_up(lane);
    if (home->gave_up)
        return false;
    home->gathered_ps = sim_later(home->gathered_ps, lane->task.now_ps);
    if (++home->gathered < world->lanes_per_rank) {
        sim_sleep(lane, SIM_GATHERS, UB_PHASE_BARRIER);
        return !home->gave_up;
    }
    home->gathered = 0;
    if (lane->log)
        sim_record_barrier(home);
    for (int i = 0; i < world->lanes_per_rank; i++)
        sim_wake_lane(home->lanes + i, home->gathered_ps + home->barrier_ps);
    sim_sleep(lane, SIM_RUNS, UB_PHASE_BARRIER);
    return true;
}

UB_LANE void lane_wait_begin(ub_lane *lane)
{
    sim_settle(lane);
    lane->owed_before_look_ps = lane->owed_ps;
    lane->accesses_before_look = lane->thread_accesses;
    lane->has_slept = false;
}

/* Only the look that succeeds is charged, from the moment at which it could. */
UB_LANE bool sim_wait(ub_lane *lane, int peer, uint64_t at, uint32_t bytes, int accesses_after)
{
    bool was_early = lane->listed;
    if (lane->home->gave_up && !was_early) {
        lane->thread_accesses = accesses_after;
        return false;
    }
    lane->owed_ps = lane->owed_before_look_ps;
    lane->owed_lane_bytes = lane->owed_memory_bytes = lane->owed_port_bytes = 0;
    if (was_early) { /* so it looks again, at its time */
        lane->thread_accesses = lane->accesses_before_look;
        sim_clear_agenda(lane);
        return true;
    }
    sim_catch_up(lane);
    int64_t from_ps = lane->task.now_ps;
    lane->waits_since_ps = lane->has_slept ? lane->waits_since_ps : from_ps;
    lane->has_slept = true;
    lane->owed_before_look_ps = 0;
    lane->thread_accesses = accesses_after;
    lane->home->watches[lane->home->watch_count++] = (sim_watch){at, at + bytes, lane};
    sim_set_alarm(lane);
    sim_sleep(lane, SIM_WATCHES, UB_PHASE_WAIT);
    _Atomic uint64_t *waited_ns =
        lane->home->group.peer_wait_ns + peer; /* no other thread has it */
    atomic_init(waited_ns, *waited_ns + (uint64_t)(lane->task.now_ps - from_ps) / 1000);
    return !lane->home->gave_up;
}

UB_LANE bool lane_wait(ub_lane *lane, int peer, uint64_t at, uint32_t bytes)
{
    return sim_wait(lane, peer, at, bytes, lane->thread_accesses);
}

UB_LANE bool thread_wait(ub_lane *lane, int peer, uint64_t at, uint32_t bytes)
{
    return sim_wait(lane, peer, at, bytes, 0);
}

UB_LANE char *lane_address(const ub_lane *lane, int peer, uint64_t at)
{
    return lane->world->ranks[peer].window + at;
}

/* The rank in whose window an address lies, or -1. */
UB_LANE int sim_owner_of(const ub_lane *lane, const void *address)
{
    uint64_t at = (uintptr_t)address - (uintptr_t)lane->world->ranks->window;
    uint64_t window_bytes = lane->rank->layout.window_bytes;
    return at < window_bytes * (uint64_t)lane->world->rank_count ? (int)(at / window_bytes) : -1;
}

UB_LANE bool sim_is_remote(const ub_lane *lane, const void *address)
{
    int owner = sim_owner_of(lane, address);
    return owner >= 0 && owner != lane->rank->index;
}

/* Notes an access to any address. */
UB_LANE void sim_touch_any(ub_lane *lane, const void *address, uint32_t bytes)
{
    int owner = sim_owner_of(lane, address);
    if (owner < 0)
        sim_touch(lane, address, bytes);
    else
        sim_touch_window(lane, owner, 0, bytes);
}

/* Where to write a store's bytes: in place, or in the transfer that takes them to a window. NULL
 * when out of memory. */
UB_LANE char *sim_place_of(ub_lane *lane, char *address, ub_size size)
{
    int owner = sim_owner_of(lane, address);
    return owner < 0 ? address
                     : sim_store_row(lane, owner,
                                     (uint64_t)(address - lane_address(lane, owner, 0)), size);
}

UB_LANE char *sim_store_to(ub_lane *lane, char *address, ub_size size)
{
    sim_touch_any(lane, address, size.nominal);
    return sim_place_of(lane, address, size);
}

/* A lane's rate is set by waiting for its loads, so storing the same bytes again only takes the
 * port. */
UB_LANE char *sim_store_again(ub_lane *lane, char *address, ub_size size)
{
    uint64_t before = lane->owed_lane_bytes;
    sim_touch_any(lane, address, size.nominal);
    lane->owed_port_bytes += lane->owed_lane_bytes - before;
    lane->owed_lane_bytes = before;
    return sim_place_of(lane, address, size);
}

UB_LANE void lane_put(ub_lane *lane, int peer, uint64_t at, const ub_format *format,
                      const void *body, const void *metadata)
{
    sim_touch(lane, body, format->body.nominal);
    sim_touch_window(lane, peer, at, format->wire.nominal);
    char *data = sim_store_row(lane, peer, at, format->wire);
    if (!data)
        return;
    memset(data + format->body.bytes, 0, format->wire.bytes - format->body.bytes);
    memcpy(data, body, format->body.bytes);
    if (metadata)
        memcpy(data + format->metadata_at, metadata, format->metadata.bytes);
}

UB_LANE void lane_put_blocks(ub_lane *lane, int peer, uint64_t at, const void *from, ub_size size)
{
    sim_touch_window(lane, peer, at, size.nominal);
    char *data = sim_store_row(lane, peer, at, size);
    if (data)
        memcpy(data, from, size.bytes);
}

UB_LANE void lane_get_blocks(ub_lane *lane, void *to, uint64_t at, ub_size size)
{
    memcpy(to, sim_touch_window(lane, lane->rank->index, at, size.nominal), size.bytes);
}

UB_LANE void lane_clear(ub_lane *lane, uint64_t at, ub_size size)
{
    /* Windows are sparse: a fill of what was never written must not bring it into memory. */
    char *bytes = sim_touch_window(lane, lane->rank->index, at, size.nominal);
    if (bytes[0] != 0 || memcmp(bytes, bytes + 1, size.bytes - 1) != 0)
        memset(bytes, 0, size.bytes);
}

/* A sum reads all its rows side by side, so the lane's time runs while the remote ones come in.
 * It asks for them no faster than it can read, nor than `pull_ns` apart. Returns whether there are
 * any. */
UB_LANE bool sim_load_terms(ub_lane *lane, const ub_term *terms, int count, ub_size size)
{
    bool is_any_remote = false;
    int64_t apart_ps = sim_later(1, sim_ps(size.nominal / (2 * lane->home->costs.lane_gb_per_s)));
    int64_t pull_ps = sim_ps(lane->home->costs.pull_ns);
    for (int i = 0; i < count; i++) {
        const char *row = terms[(i + lane->index) % count].row; /* or all would start at one peer */
        if (!sim_is_remote(lane, row))
            continue;
        lane->owed_ps += is_any_remote ? sim_later(0, pull_ps - apart_ps) : 0;
        sim_item *item = sim_list(lane, SIM_MOVE_ROW);
        item->starts_loads = !is_any_remote;
        is_any_remote = true;
        sim_transfer_for(lane, item, sim_owner_of(lane, row), lane->rank->index, 0,
                         (ub_size){0, size.nominal});
        lane->owed_ps += apart_ps;
    }
    for (int i = 0; i < count; i++)
        sim_touch_any(lane, terms[i].row, size.nominal);
    return lane->follows_loads = is_any_remote;
}

/* Real copies grow side by side. These are made one by one, so lanes start at different ones. */
UB_LANE void sim_store_copies(ub_lane *lane, char *const *to, int count, const char *row,
                              ub_piece piece)
{
    for (int i = 0, made = 0; i < count && piece.size.nominal; i++) {
        char *copy = to[(i + lane->index) % count];
        if (!copy)
            continue;
        char *data = made++ ? sim_store_again(lane, copy + piece.offset, piece.size)
                            : sim_store_to(lane, copy + piece.offset, piece.size);
        if (data)
            memcpy(data, row + piece.offset, piece.size.bytes);
    }
}

UB_LANE void lane_spread_with(ub_lane *lane, char *const *to, int count, const char *row,
                              ub_piece piece, ub_scale_copy scales)
{
    ub_size scale = {scales.bytes, scales.bytes ? lane->rank->layout.shape.nominal_scale_bytes : 0};
    ub_size both = {0, piece.size.nominal + scale.nominal};
    if (both.nominal && sim_load_terms(lane, &(ub_term){.row = row}, 1, both))
        sim_drain(lane, UB_PHASE_WAIT);
    sim_store_copies(lane, to, count, row, piece);
    sim_store_copies(lane, scales.to ? scales.to : &lane->scratch, scales.to ? count : 1,
                     scales.from, (ub_piece){0, scale});
}

UB_LANE void lane_spread(ub_lane *lane, char *const *to, int count, const char *row, ub_piece piece)
{
    lane_spread_with(lane, to, count, row, piece, (ub_scale_copy){0});
}

UB_LANE void lane_copy(ub_lane *lane, void *to, const void *from, ub_size size)
{
    lane_spread(lane, &(char *){to}, 1, from, (ub_piece){0, size});
}

/* Arithmetic on so many bytes takes as long as moving more of them would. */
UB_LANE void sim_compute(ub_lane *lane, uint64_t bytes, double factor)
{
    lane->owed_port_bytes += (uint64_t)((double)bytes * (factor - 1));
}

UB_LANE void lane_sum(ub_lane *lane, char *out, const ub_term *terms, int count, ub_piece piece)
{
    if (piece.size.nominal == 0)
        return;
    bool is_remote = sim_load_terms(lane, terms, count, piece.size);
    sim_compute(lane, (uint64_t)count * piece.size.nominal, lane->home->costs.sum_factor);
    char *data = sim_store_to(lane, out + piece.offset, piece.size);
    if (data)
        lane->world->vector->sum(data, terms, count, piece.offset, piece.size.bytes,
                                 lane->rank->layout.shape.dtype);
    if (is_remote)
        sim_drain(lane, UB_PHASE_WAIT);
}

UB_LANE void lane_quantise(ub_lane *lane, char *values, char *scales, const char *token,
                           const float *global_scale, ub_piece piece)
{
    bool is_fp4 = lane->rank->layout.shape.quantise == UB_TO_NVFP4;
    uint32_t token_bytes = (is_fp4 ? 4 : 2) * piece.size.nominal;
    sim_touch(lane, token, token_bytes);
    sim_compute(lane, token_bytes, lane->home->costs.quantise_factor);
    sim_touch_any(lane, values, piece.size.nominal);
    lane->world->vector->quantise(values, scales, token, global_scale, piece,
                                  &lane->rank->layout.shape);
}

UB_LANE void lane_work(ub_lane *lane, uint32_t entries)
{
    lane->owed_ps += sim_ps(entries * lane->home->costs.entry_ns);
}

UB_LANE void workgroup_work(ub_lane *lane, uint32_t entries)
{
    lane_work(lane, (entries + (uint32_t)lane->place.members - 1) / (uint32_t)lane->place.members);
}

UB_LANE void sim_step(ub_lane *lane, int entries)
{
    lane->owed_ps += lane->home->step_ps;
    lane_work(lane, (uint32_t)entries);
}

/* The threads with shorter runs wait for the longest. */
UB_LANE void lane_work_in_series(ub_lane *lane, uint32_t entries, uint32_t longest_run)
{
    sim_step(lane,
             (int)(entries > SIM_THREADS * longest_run ? entries : SIM_THREADS * longest_run));
}

UB_LANE int lane_count(ub_lane *lane, const int32_t *values, int n, int32_t low, int32_t high)
{
    sim_step(lane, n);
    return lane->world->vector->count(values, n, low, high);
}

UB_LANE int32_t lane_least(ub_lane *lane, const int32_t *values, int n, int32_t low)
{
    sim_step(lane, n);
    return lane->world->vector->least(values, n, low);
}

UB_LANE int lane_find(ub_lane *lane, const int32_t *values, int from, int n, int32_t value)
{
    int found = lane->world->vector->find(values, from, n, value);
    sim_step(lane, found - from + (found < n));
    return found;
}

UB_LANE void lane_histogram(ub_lane *lane, const int32_t *values, int n, int32_t low, int bins,
                            uint32_t *counts)
{
    sim_step(lane, n + bins);
    lane->world->vector->histogram(values, n, low, bins, counts);
}

UB_LANE uint32_t lane_scan(ub_lane *lane, uint32_t *values, int n)
{
    sim_step(lane, n);
    return ub_scan(values, n);
}

UB_LANE void lane_phase(ub_lane *lane, ub_phase phase)
{
    if (sim_owes_moves(lane) || (lane->owed_ps && phase != lane->phase))
        sim_list(lane, SIM_NOTHING);
    lane->phase = phase;
}

#endif
