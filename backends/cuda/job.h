/* What the host gives the kernel, and what it hears back. */
#ifndef UB_BACKENDS_CUDA_JOB_H
#define UB_BACKENDS_CUDA_JOB_H

#include "core/call.h"

/* One block of 16 warps fills an SM's registers, so a grid's blocks are the SMs that it uses. */
enum { UB_WARP = 32, UB_MOST_WARPS = 16, UB_MOST_THREADS = UB_WARP * UB_MOST_WARPS };
enum { UB_MOST_LOOPBACK_RANKS = 64, UB_CALLS_IN_JOB = 8 };

/* The kernels that take a ub_cuda_job. The first two are the token schedules with their tables in
 * shared memory; the third is for a job that mixes their calls or whose tables do not fit, for
 * the schedule `pick`, for levelling replicas, and for a change of any group. */
#define UB_CUDA_KERNELS(X)                                                                         \
    X(ubep_dispatch_kernel, UB_KERNEL_DISPATCH)                                                    \
    X(ubep_combine_kernel, UB_KERNEL_COMBINE)                                                      \
    X(ubep_token_kernel, UB_KERNEL_TOKEN)                                                          \
    X(ubep_paper_kernel, UB_KERNEL_PAPER)

#define UB_CUDA_KERNEL_NUMBER(name, kernel) kernel,
typedef enum { UB_CUDA_KERNELS(UB_CUDA_KERNEL_NUMBER) UB_KERNELS } ub_cuda_kernel;

/* Leaves a call in a rank's home. */
#define UB_CUDA_POST_KERNEL "ubep_post_kernel"

/* In host memory that the GPU maps. */
typedef struct {
    /* By kind, so that none hides another: 0, or the last fault that left the group whole. */
    uint64_t notices[UB_FAULT_ROUTE + 1];
    uint64_t broken;     /* set once, after `state` */
    ub_lane_state state; /* of the first lane that could not go on */
} ub_cuda_report;

/* A notice is a fault in one word, which has 28 bits for its first number. */
UB_INLINE uint64_t ub_cuda_notice_of(ub_fault fault)
{
    return (uint64_t)((uint32_t)fault.first << 4 | fault.kind) << 32 | (uint32_t)fault.second;
}

static inline ub_fault ub_cuda_fault_of(uint64_t notice)
{
    ub_fault fault = {(ub_fault_kind)(notice >> 32 & 15), (int32_t)(notice >> 36), (int32_t)notice};
    return fault;
}

/* Where a block's tables and its warps' scratch lie: in shared memory after a ub_cuda_block, as
 * far as they fit, and else in `far_memory`. */
typedef struct {
    int32_t blocks, warps;
    int32_t table_is_near, scratch_is_near;
    uint64_t table_bytes, shared_bytes, far_bytes; /* of a block */
} ub_cuda_grid;

/* One rank, in device memory. Every pointer is the device's. */
typedef struct __attribute__((aligned(UB_LINE_BYTES))) {
    ub_rank rank;
    ub_call call; /* the last one posted; in a block's copy, the one that it runs */
    /* base + rank * stride + offset; or, if the stride is 0, window_table[rank] + offset. */
    char *windows;
    uint64_t window_stride;
    char *const *window_table;
    char *far_memory;
    uint64_t *peer_wait_ns;
    ub_cuda_report *report;
    uint64_t timeout_ns;
    uint64_t gave_up; /* once it is set, waits end and launches only invalidate their outputs */
    uint64_t failed_lanes;
} ub_cuda_home;

/* The start of a block's shared memory: copies of what it reads most, as an acquire empties the
 * cache. */
typedef struct {
    ub_cuda_home home;
    ub_lane_state states[UB_MOST_WARPS];
} ub_cuda_block;

/* A kernel's parameters, which it reads as fast as constants. The grid has each rank's blocks in
 * turn; there is one rank, unless they are a loopback group. Those of `posted` run their calls. */
typedef struct {
    ub_group_layout layout;
    ub_cuda_grid grid;  /* of one rank */
    char *first_window; /* that of the first rank in the grid; the others' follow it */
    uint64_t posted;    /* a bit for each rank */
    ub_cuda_home *homes[UB_MOST_LOOPBACK_RANKS];
    ub_call calls[UB_CALLS_IN_JOB]; /* later ranks' calls are posted to their homes */
} ub_cuda_job;

/* The tables have the first claim on a block's `shared_bytes`, as they are read most. */
static inline ub_cuda_grid ub_cuda_grid_for(const ub_group_layout *layout, uint64_t shared_bytes)
{
    ub_cuda_grid grid;
    grid.blocks = layout->workgroups;
    grid.warps = (layout->shape.lanes + grid.blocks - 1) / grid.blocks;
    grid.table_bytes = layout->table_bytes + layout->shared.bytes;
    grid.shared_bytes = sizeof(ub_cuda_block);
    grid.far_bytes = 0;
    grid.table_is_near = grid.shared_bytes + grid.table_bytes <= shared_bytes;
    *(grid.table_is_near ? &grid.shared_bytes : &grid.far_bytes) += grid.table_bytes;
    uint64_t all_scratch = (uint64_t)grid.warps * layout->scratch.bytes;
    grid.scratch_is_near = grid.shared_bytes + all_scratch <= shared_bytes;
    *(grid.scratch_is_near ? &grid.shared_bytes : &grid.far_bytes) += all_scratch;
    return grid;
}

#endif
