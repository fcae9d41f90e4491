/* The lane contract on a warp: who it is, its words, fences and waits. moves.h, arithmetic.h and
 * steps.h have the rest. Include the intrinsics first.
 *
 * Lanes wait for each other, so all of a rank's must be resident, as a cooperative launch promises.
 */
#ifndef UB_BACKENDS_CUDA_LANE_H
#define UB_BACKENDS_CUDA_LANE_H

#include "backends/cuda/job.h"
#include "core/lane.h"

/* These loops are short, and unrolling them all would not leave the core in the instruction cache.
 */
#undef UB_FOR_THREADS
// NOLINTBEGIN(bugprone-macro-parentheses)
#define UB_FOR_THREADS(lane, i, n)                                                                 \
    CUDA_ROLLED for (int i = lane_thread(lane); i < (n); i += UB_WARP)
// NOLINTEND(bugprone-macro-parentheses)

struct ub_lane {
    uint64_t *gave_up;        /* in the rank's home itself */
    int index, block_threads; /* of those warps that are lanes */
    char *scratch;
    int32_t *table;
    /* Thread 0's alone. */
    uint64_t waiting_since_ns, counted_until_ns;
};

/* The block's copy. The plan is read all the time, and an acquire empties the cache. */
UB_LANE const ub_cuda_home *cuda_home(void)
{
    return (const ub_cuda_home *)cuda_shared_memory();
}

UB_LANE int cuda_warp_thread(void)
{
    return cuda_thread() % UB_WARP;
}

UB_LANE int lane_index(const ub_lane *lane)
{
    return lane->index;
}

UB_LANE int lane_thread(const ub_lane *lane)
{
    (void)lane;
    return cuda_warp_thread();
}

UB_LANE int lane_width(const ub_lane *lane)
{
    (void)lane;
    return UB_WARP;
}

UB_LANE const ub_rank *lane_rank(const ub_lane *lane)
{
    (void)lane;
    return &cuda_home()->rank;
}

UB_LANE void lane_sync(ub_lane *lane)
{
    (void)lane;
    cuda_sync_warp();
}

UB_LANE char *lane_scratch(ub_lane *lane)
{
    return lane->scratch;
}

UB_LANE ub_table lane_table(ub_lane *lane)
{
    ub_table table = {lane->table, cuda_thread(), lane->block_threads};
    return table;
}

UB_LANE void lane_table_filled(ub_lane *lane)
{
    cuda_sync_block(lane->block_threads);
}

UB_LANE uint64_t lane_total(ub_lane *lane, uint64_t value)
{
    lane_sync(lane);
    /* In three parts, none of whose sums can pass 32 bits. */
    const uint64_t part = (1 << 22) - 1;
    uint64_t total = cuda_warp_sum((uint32_t)(value & part));
    total += (uint64_t)cuda_warp_sum((uint32_t)(value >> 22 & part)) << 22;
    total += (uint64_t)cuda_warp_sum((uint32_t)(value >> 44)) << 44;
    cuda_sync_warp();
    return total;
}

UB_LANE char *cuda_address(int peer, uint64_t at)
{
    const ub_cuda_home *home = cuda_home();
    return at + (home->window_stride ? home->windows + (uint64_t)peer * home->window_stride
                                     : home->window_table[peer]);
}

UB_LANE char *cuda_own_address(uint64_t at)
{
    return cuda_address(cuda_home()->rank.index, at);
}

/* One thread loads, so that all get the same word. */
UB_LANE uint64_t lane_load(ub_lane *lane, uint64_t at)
{
    const uint64_t *from = (const uint64_t *)cuda_own_address(at);
    cuda_sync_warp();
    uint64_t word = lane_thread(lane) == 0 ? cuda_load_word(from) : 0;
    cuda_sync_warp();
    return cuda_shuffle(word, 0);
}

UB_LANE void lane_load_words(ub_lane *lane, uint64_t *words, uint64_t at, int count)
{
    const uint64_t *from = (const uint64_t *)cuda_own_address(at);
    cuda_sync_warp();
    UB_FOR_THREADS (lane, i, count)
        words[i] = cuda_load_word(from + i);
    cuda_sync_warp();
}

UB_LANE void lane_store(ub_lane *lane, int peer, uint64_t at, uint64_t word)
{
    cuda_sync_warp();
    if (lane_thread(lane) == 0)
        cuda_store_word((uint64_t *)cuda_address(peer, at), word);
    cuda_sync_warp();
}

UB_LANE void lane_store_words(ub_lane *lane, int peer, uint64_t at, const uint64_t *words,
                              int count)
{
    uint64_t *to = (uint64_t *)cuda_address(peer, at);
    cuda_sync_warp();
    UB_FOR_THREADS (lane, i, count)
        cuda_store_word(to + i, words[i]);
    cuda_sync_warp();
}

/* Every thread fences, between two warp barriers: any may have made the access before the fence,
 * and any may make the one after. */
UB_LANE void lane_release(ub_lane *lane)
{
    (void)lane;
    cuda_sync_warp();
    cuda_release();
    cuda_sync_warp();
}

UB_LANE void lane_acquire(ub_lane *lane)
{
    (void)lane;
    cuda_sync_warp();
    cuda_acquire();
    cuda_sync_warp();
}

UB_LANE void lane_wait_begin(ub_lane *lane)
{
    lane->waiting_since_ns = 0;
}

/* Adds the time since it last did to the peer's counter. Only so often, as an atomic is dear. */
UB_LANE void cuda_count_wait(ub_lane *lane, int peer, uint64_t now_ns)
{
    const uint64_t least_ns = 1000;
    if (now_ns - lane->counted_until_ns < least_ns)
        return;
    cuda_add(cuda_home()->peer_wait_ns + peer, now_ns - lane->counted_until_ns);
    lane->counted_until_ns = now_ns;
}

UB_LANE bool lane_wait(ub_lane *lane, int peer, uint64_t at, uint32_t bytes)
{
    bool gives_up = false;
    cuda_sync_warp();
    if (lane_thread(lane) == 0) {
        if (lane->waiting_since_ns == 0)
            lane->waiting_since_ns = lane->counted_until_ns = cuda_now_ns();
        cuda_pause(cuda_own_address(at), bytes);
        uint64_t now_ns = cuda_now_ns();
        cuda_count_wait(lane, peer, now_ns);
        /* A wait for the rank's own lanes outlasts theirs for a peer, who is the one to name. */
        int64_t limit_ns = (int64_t)cuda_home()->timeout_ns << (peer == lane_rank(lane)->index);
        gives_up = (int64_t)(now_ns - lane->waiting_since_ns) > limit_ns ||
                   cuda_load_word(lane->gave_up) != 0;
    }
    return cuda_ballot(gives_up) == 0;
}

/* Each lane counts its barriers in a word of the window, and waits for the others' to match. */
UB_LANE bool lane_barrier(ub_lane *lane)
{
    const ub_rank *rank = lane_rank(lane);
    uint64_t at = rank->plan.barriers_at, own_at = at + sizeof(uint64_t) * (uint64_t)lane->index;
    uint64_t barriers = lane_load(lane, own_at) + 1;
    lane_acquire(lane);
    lane_release(lane);
    lane_store(lane, rank->index, own_at, barriers);
    lane_wait_begin(lane);
    for (const uint64_t *words = (const uint64_t *)cuda_own_address(at);;) {
        bool is_early = false;
        UB_FOR_THREADS (lane, other, rank->plan.shape.lanes)
            is_early |= cuda_load_word(words + other) < barriers;
        if (cuda_ballot(is_early) == 0)
            break;
        if (!lane_wait(lane, rank->index, at, sizeof(uint64_t) * (uint32_t)rank->plan.shape.lanes))
            return false;
    }
    lane_acquire(lane);
    lane_release(lane);
    return true;
}

UB_LANE void lane_phase(ub_lane *lane, ub_phase phase)
{
    (void)lane, (void)phase;
}

UB_LANE void lane_work(ub_lane *lane, uint32_t entries)
{
    (void)lane, (void)entries;
}

#endif
