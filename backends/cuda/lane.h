/* The lane contract on a warp: who it is, its words, fences and waits. moves.h, sums.h, quantise.h
 * and steps.h have the rest. Include the intrinsics first.
 *
 * Lanes wait for each other, so all of a rank's must be resident, as a cooperative launch promises.
 */
#ifndef UB_BACKENDS_CUDA_LANE_H
#define UB_BACKENDS_CUDA_LANE_H

/* The core's loops are short, and unrolling them all would not leave it in the instruction cache.
 */
#define UB_ROLLED CUDA_ROLLED

#include "backends/cuda/job.h"
#include "core/lane.h"

/* A workgroup is a block. Neighbouring lanes are on different SMs, as a small batch gives the
 * paper's schedules work only for the first few. */
struct ub_lane {
    const ub_cuda_job *job;
    int rank, block; /* in the job, and in that rank */
    int members;
    bool inlines;    /* the long loops: a call would make its caller spill registers */
    bool is_sparing; /* of registers, in those loops */
    char *scratch, *tables;
    /* Of this thread's wait. */
    uint32_t looks;
    uint64_t waiting_since_ns, counted_until_ns;
};

typedef uint64_t __attribute__((may_alias)) cuda_bits;

UB_LANE const ub_cuda_home *cuda_home(void)
{
    return (const ub_cuda_home *)cuda_shared_memory();
}

UB_LANE int cuda_warp_thread(void)
{
    return (int)((uint32_t)cuda_thread() % UB_WARP);
}

UB_LANE int lane_index(const ub_lane *lane)
{
    return workgroup_member(lane) * lane->job->grid.blocks + lane->block;
}

UB_LANE int workgroup_index(const ub_lane *lane)
{
    return lane->block;
}

UB_LANE int workgroup_lanes(const ub_lane *lane)
{
    return lane->members;
}

UB_LANE int workgroup_member(const ub_lane *lane)
{
    (void)lane;
    return (int)((uint32_t)cuda_thread() / UB_WARP);
}

UB_LANE const ub_group_layout *lane_layout(const ub_lane *lane)
{
    return &lane->job->layout;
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

UB_LANE ub_lane_state *lane_state(ub_lane *lane)
{
    return ((ub_cuda_block *)cuda_shared_memory())->states + workgroup_member(lane);
}

/* Where peers and the host read it, found without the home. */
UB_LANE cuda_bits *cuda_kept_state(const ub_lane *lane)
{
    const ub_group_layout *layout = lane_layout(lane);
    char *window = lane->job->first_window + (uint64_t)lane->rank * layout->window_bytes;
    return (cuda_bits *)((ub_lane_state *)(window + layout->states_at) + lane_index(lane));
}

enum { STATE_WORDS = sizeof(ub_lane_state) / sizeof(cuda_bits) };

/* It finds the place through the home, or the address would take two registers all the while. */
UB_LANE void lane_keep_state(ub_lane *lane)
{
    cuda_sync_warp();
    if (lane_thread(lane) < STATE_WORDS)
        ((cuda_bits *)(lane_rank(lane)->states + lane_index(lane)))[lane_thread(lane)] =
            ((cuda_bits *)lane_state(lane))[lane_thread(lane)];
    cuda_sync_warp();
}

UB_LANE void thread_prefetch(const void *memory)
{
    cuda_prefetch((const char *)memory);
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
    ub_table table = {(int32_t *)lane->tables, cuda_thread(), lane->members * UB_WARP};
    return table;
}

UB_LANE void lane_table_filled(ub_lane *lane)
{
    workgroup_meet(lane, true);
}

/* A lane that has left the kernel is not waited for, and counts as one that is not ok. */
UB_LANE bool workgroup_meet(ub_lane *lane, bool ok)
{
    return cuda_meet(ok) == lane->members * UB_WARP;
}

UB_LANE char *workgroup_memory(ub_lane *lane)
{
    return lane->tables;
}

UB_LANE uint32_t thread_set_bits(uint32_t *word, uint32_t bits)
{
    return cuda_set_bits(word, bits);
}

UB_LANE void thread_add(uint64_t *total, uint64_t value)
{
    cuda_add(total, value);
}

UB_LANE uint32_t thread_count_bits(uint32_t bits)
{
    return cuda_count_bits(bits);
}

UB_LANE uint32_t thread_leading_zeros(uint32_t bits)
{
    return cuda_leading_zeros(bits);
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

UB_LANE char *lane_address(const ub_lane *lane, int peer, uint64_t at)
{
    (void)lane;
    return cuda_address(peer, at);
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

UB_LANE void thread_load_words(ub_lane *lane, uint64_t *words, uint64_t at, int count)
{
    (void)lane;
    const uint64_t *from = (const uint64_t *)cuda_own_address(at);
    for (int i = 0; i < count; i++)
        words[i] = cuda_load_word(from + i);
}

UB_LANE void thread_store_words(ub_lane *lane, int peer, uint64_t at, const uint64_t *words,
                                int count)
{
    uint64_t *to = (uint64_t *)lane_address(lane, peer, at);
    for (int i = 0; i < count; i++)
        cuda_store_word(to + i, words[i]);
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

UB_LANE void lane_release_settled(ub_lane *lane)
{
    lane_release(lane);
}

UB_LANE void workgroup_release(ub_lane *lane)
{
    workgroup_meet(lane, true);
    if (workgroup_member(lane) == lane->members - 1)
        lane_release(lane);
}

/* In the rank's home itself. */
UB_LANE uint64_t *cuda_gave_up(const ub_lane *lane)
{
    return &lane->job->homes[lane->rank]->gave_up;
}

UB_LANE void lane_wait_begin(ub_lane *lane)
{
    lane->looks = 0;
    lane->waiting_since_ns = lane->counted_until_ns = 0;
}

/* Most waits are over in a few looks, so the clock is read only now and then. Of a warp's threads
 * that wait together, one counts the time against its peer. */
UB_LANE bool thread_wait(ub_lane *lane, int peer, uint64_t at, uint32_t bytes)
{
    enum { LOOKS_BETWEEN_CHECKS = 8 };
    cuda_pause(cuda_own_address(at), bytes);
    if (++lane->looks % LOOKS_BETWEEN_CHECKS != 0)
        return true;
    uint64_t now_ns = cuda_now_ns();
    if (lane->waiting_since_ns == 0)
        lane->waiting_since_ns = now_ns;
    else if (cuda_is_first_active())
        cuda_add(cuda_home()->peer_wait_ns + peer, now_ns - lane->counted_until_ns);
    lane->counted_until_ns = now_ns;
    /* A wait for the rank's own lanes outlasts theirs for a peer, who is the one to name. */
    bool outlasts = peer == lane_rank(lane)->index && cuda_home()->call.kind != UB_CALL_ROLL;
    int64_t limit_ns = (int64_t)cuda_home()->timeout_ns << outlasts;
    return (int64_t)(now_ns - lane->waiting_since_ns) <= limit_ns &&
           cuda_load_word(cuda_gave_up(lane)) == 0;
}

UB_LANE bool lane_wait(ub_lane *lane, int peer, uint64_t at, uint32_t bytes)
{
    cuda_sync_warp();
    return cuda_ballot(lane_thread(lane) == 0 && !thread_wait(lane, peer, at, bytes)) == 0;
}

/* For a block's first warp. Each block counts its barriers in a word of the window, and waits for
 * the others' to match. */
UB_LANE bool cuda_meet_other_blocks(ub_lane *lane)
{
    int self = lane_rank(lane)->index, blocks = lane->job->grid.blocks;
    uint64_t at = lane_layout(lane)->barriers_at;
    uint64_t own_at = at + sizeof(uint64_t) * (uint64_t)lane->block;
    uint64_t barriers = lane_load(lane, own_at) + 1;
    cuda_fence_gpu();
    lane_store(lane, self, own_at, barriers);
    lane_wait_begin(lane);
    for (const uint64_t *words = (const uint64_t *)cuda_own_address(at);;) {
        bool is_early = false;
        UB_FOR_THREADS (lane, other, blocks)
            is_early |= cuda_load_word(words + other) < barriers;
        if (cuda_ballot(is_early) == 0)
            break;
        if (!lane_wait(lane, self, at, sizeof(uint64_t) * (uint32_t)blocks))
            return false;
    }
    cuda_fence_gpu();
    return true;
}

UB_LANE bool lane_barrier(ub_lane *lane)
{
    return workgroup_meet(lane, true) &&
           workgroup_meet(lane, workgroup_member(lane) != 0 || cuda_meet_other_blocks(lane));
}

UB_LANE void lane_spare_registers(ub_lane *lane)
{
    lane->is_sparing = true;
}

UB_LANE void lane_phase(ub_lane *lane, ub_phase phase)
{
    (void)lane, (void)phase;
}

UB_LANE void lane_work(ub_lane *lane, uint32_t entries)
{
    (void)lane, (void)entries;
}

UB_LANE void lane_work_in_series(ub_lane *lane, uint32_t entries, uint32_t longest_run)
{
    (void)lane, (void)entries, (void)longest_run;
}

UB_LANE void workgroup_work(ub_lane *lane, uint32_t entries)
{
    (void)lane, (void)entries;
}

#endif
