/* The lane contract on a warp. It relies on PTX's memory model alone, which promises 8 atomic
 * bytes. Barriers need all of a rank's warps to be resident, as a cooperative launch promises. */
#ifndef UB_BACKENDS_CUDA_LANE_CUH
#define UB_BACKENDS_CUDA_LANE_CUH

#define UB_LANE static __device__ inline
#include "core/lane.h"

enum { WARP = 32 };
constexpr unsigned WHOLE_WARP = 0xffffffffu;

/* What a rank's warps share, in device memory. Starts zeroed. */
struct ub_cuda_shared {
    unsigned long long arrivals; /* at barriers, ever */
    uint64_t gave_up;
};

/* A kernel argument. */
struct ub_cuda_rank {
    const ub_rank *rank;
    char *windows; /* base + rank * stride + offset */
    uint64_t window_stride;
    char *scratch; /* [lanes][plan.scratch.bytes + plan.table_bytes] */
    ub_cuda_shared *shared;
    uint64_t timeout_ns;
};

struct ub_lane {
    ub_cuda_rank home;
    int index;
    uint64_t waiting_since_ns;
};

UB_LANE uint64_t wide_load(const uint64_t *from)
{
    uint64_t word;
    asm volatile("ld.relaxed.sys.u64 %0, [%1];" : "=l"(word) : "l"(from) : "memory");
    return word;
}

UB_LANE void wide_store(uint64_t *to, uint64_t word)
{
    asm volatile("st.relaxed.sys.u64 [%0], %1;" ::"l"(to), "l"(word) : "memory");
}

/* Between two warp barriers, so that it orders the accesses of all the warp's threads. */
UB_LANE void cuda_fence()
{
    __syncwarp();
    asm volatile("fence.acq_rel.sys;" ::: "memory");
    __syncwarp();
}

UB_LANE uint64_t cuda_now_ns()
{
    uint64_t ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

UB_LANE char *wide_address(ub_lane *lane, int peer, uint64_t at)
{
    return lane->home.windows + (uint64_t)peer * lane->home.window_stride + at;
}

UB_LANE uint32_t wide_least(ub_lane *, uint32_t value)
{
    __syncwarp();
    return __reduce_min_sync(WHOLE_WARP, value);
}

UB_LANE uint32_t wide_before(ub_lane *lane, uint32_t value)
{
    uint32_t sum = value;
    for (int distance = 1; distance < WARP; distance *= 2) {
        uint32_t lower = __shfl_up_sync(WHOLE_WARP, sum, distance);
        sum += lane_thread(lane) >= distance ? lower : 0;
    }
    return sum - value;
}

UB_LANE void wide_increment(uint32_t *counter)
{
    atomicAdd_block(counter, 1);
}

UB_LANE uint64_t lane_total(ub_lane *, uint64_t value)
{
    __syncwarp();
    for (int distance = 1; distance < WARP; distance *= 2)
        value += __shfl_xor_sync(WHOLE_WARP, value, distance);
    return value;
}

UB_LANE int lane_index(const ub_lane *lane)
{
    return lane->index;
}

UB_LANE int lane_thread(const ub_lane *)
{
    return (int)(threadIdx.x % WARP);
}

UB_LANE int lane_width(const ub_lane *)
{
    return WARP;
}

UB_LANE const ub_rank *lane_rank(const ub_lane *lane)
{
    return lane->home.rank;
}

UB_LANE void lane_sync(ub_lane *)
{
    __syncwarp();
}

UB_LANE char *lane_scratch(ub_lane *lane)
{
    const ub_plan *plan = &lane->home.rank->plan;
    return lane->home.scratch + (uint64_t)lane->index * (plan->scratch.bytes + plan->table_bytes);
}

UB_LANE int32_t *lane_table(ub_lane *lane, bool *filled)
{
    *filled = false;
    return (int32_t *)(lane_scratch(lane) + lane->home.rank->plan.scratch.bytes);
}

UB_LANE void lane_release(ub_lane *)
{
    cuda_fence();
}

UB_LANE void lane_acquire(ub_lane *)
{
    cuda_fence();
}

UB_LANE void lane_wait_begin(ub_lane *lane)
{
    lane->waiting_since_ns = 0;
}

UB_LANE bool lane_wait(ub_lane *lane, int, uint64_t, uint32_t)
{
    uint64_t now_ns = cuda_now_ns(), *gave_up = &lane->home.shared->gave_up;
    if (lane->waiting_since_ns == 0)
        lane->waiting_since_ns = now_ns;
    if (now_ns - lane->waiting_since_ns > lane->home.timeout_ns)
        wide_store(gave_up, 1);
    return !__any_sync(WHOLE_WARP, wide_load(gave_up) != 0);
}

UB_LANE bool lane_barrier(ub_lane *lane)
{
    unsigned long long *arrivals = &lane->home.shared->arrivals;
    uint64_t lanes = (uint64_t)lane->home.rank->plan.shape.lanes;
    cuda_fence();
    uint64_t ticket = lane_total(lane, lane_thread(lane) == 0 ? atomicAdd(arrivals, 1) : 0);
    uint64_t all_here = (ticket / lanes + 1) * lanes;
    lane_wait_begin(lane);
    while (__any_sync(WHOLE_WARP, wide_load((const uint64_t *)arrivals) < all_here))
        if (!lane_wait(lane, 0, 0, 0))
            return false;
    cuda_fence();
    return true;
}

UB_LANE void lane_phase(ub_lane *, ub_phase)
{
}

UB_LANE void lane_work(ub_lane *, uint32_t)
{
}

/* The atomic width is a word. */
UB_LANE void lane_put_blocks(ub_lane *lane, int peer, uint64_t at, const void *from, ub_size size)
{
    lane_store_words(lane, peer, at, (const uint64_t *)from, (int)(size.bytes / 8));
}

UB_LANE void lane_get_blocks(ub_lane *lane, void *to, uint64_t at, ub_size size)
{
    lane_load_words(lane, (uint64_t *)to, at, (int)(size.bytes / 8));
}

#include "backends/cuda/wide_steps.h"

#endif
