/* What the host gives the kernel, and what it hears back. */
#ifndef UB_BACKENDS_CUDA_JOB_H
#define UB_BACKENDS_CUDA_JOB_H

#include "core/call.h"

/* One block of 16 warps fills an SM's registers, so a grid's blocks are the SMs that it uses. */
enum { UB_WARP = 32, UB_MOST_WARPS = 16, UB_MOST_THREADS = UB_WARP * UB_MOST_WARPS };
enum { UB_MOST_LOOPBACK_RANKS = 64 };

/* Both take a ub_cuda_job. The second only leaves the job's call in its home. */
#define UB_CUDA_KERNEL "ubep_kernel"
#define UB_CUDA_POST_KERNEL "ubep_post_kernel"

/* In host memory that the GPU maps. */
typedef struct {
    uint64_t bad_id;     /* 0, or (token + 1) << 32 | id */
    uint64_t broken;     /* set once, after `state` */
    ub_lane_state state; /* of the first lane that could not go on */
} ub_cuda_report;

/* Where a block's table and its warps' scratch lie: in shared memory after a copy of the home, as
 * far as they fit, and else in `far_memory`. */
typedef struct {
    int32_t blocks, warps;
    int32_t table_is_near, scratch_is_near;
    uint64_t scratch_bytes;           /* of a warp */
    uint64_t shared_bytes, far_bytes; /* of a block */
} ub_cuda_grid;

/* One rank, in device memory. Every pointer is the device's. */
typedef struct __attribute__((aligned(UB_LINE_BYTES))) {
    ub_rank rank;
    ub_call call; /* the last one posted; in a block's copy, the one that it runs */
    ub_cuda_grid grid;
    /* base + rank * stride + offset; or, if the stride is 0, window_table[rank] + offset. */
    char *windows;
    uint64_t window_stride;
    char *const *window_table;
    char *far_memory;
    uint64_t *peer_wait_ns;
    ub_cuda_report *report;
    uint64_t timeout_ns;
    uint64_t gave_up; /* once it is set, waits end and launches do nothing */
} ub_cuda_home;

typedef struct {
    ub_cuda_home *home;
    ub_call call;
    /* Or, for a loopback group, all ranks' blocks in turn. Those of `posted` run their calls. */
    ub_cuda_home *const *homes;
    uint64_t posted; /* a bit for each rank */
    int32_t blocks_each;
} ub_cuda_job;

/* The table has the first claim on a block's `shared_bytes`, as it is read most. */
static inline ub_cuda_grid ub_cuda_grid_for(const ub_plan *plan, int most_warps,
                                            uint64_t shared_bytes)
{
    ub_cuda_grid grid;
    grid.warps = plan->shape.lanes < most_warps ? plan->shape.lanes : most_warps;
    grid.blocks = (plan->shape.lanes + grid.warps - 1) / grid.warps;
    grid.scratch_bytes = plan->scratch.least_bytes;
    grid.shared_bytes = sizeof(ub_cuda_home);
    grid.far_bytes = 0;
    grid.table_is_near = grid.shared_bytes + plan->table_bytes <= shared_bytes;
    *(grid.table_is_near ? &grid.shared_bytes : &grid.far_bytes) += plan->table_bytes;
    uint64_t all_scratch = (uint64_t)grid.warps * grid.scratch_bytes;
    grid.scratch_is_near = grid.shared_bytes + all_scratch <= shared_bytes;
    *(grid.scratch_is_near ? &grid.shared_bytes : &grid.far_bytes) += all_scratch;
    return grid;
}

#endif
