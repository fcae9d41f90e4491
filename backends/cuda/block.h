/* One block of the kernel: its warps become lanes, run the core, and report. Include the intrinsics
 * first. The lanes keep their own epochs, so a launch that a graph has frozen can be repeated. */
#ifndef UB_BACKENDS_CUDA_BLOCK_H
#define UB_BACKENDS_CUDA_BLOCK_H

#include "backends/cuda/failure.h"
#include "backends/cuda/quantise.h"
#include "backends/cuda/steps.h"
#include "core/protocol.h"

/* The block's threads fill its ub_cuda_block, in one trip. One load of `gave_up` serves them all,
 * so that they agree. */
UB_LANE void cuda_copy_in(ub_lane *lane)
{
    enum { CALL = offsetof(ub_cuda_home, call) / 8, CALL_WORDS = sizeof(ub_call) / 8 };
    const ub_cuda_job *job = lane->job;
    const uint64_t *home = (const uint64_t *)job->homes[lane->rank];
    bool takes_state = lane_thread(lane) < STATE_WORDS;
    uint64_t state = takes_state ? cuda_kept_state(lane)[lane_thread(lane)] : 0;
    UB_FOR_WORKGROUP (lane, i, (int)(sizeof(ub_cuda_home) / 8))
        ((cuda_bits *)cuda_shared_memory())[i] =
            lane->rank < UB_CALLS_IN_JOB && (uint32_t)(i - CALL) < CALL_WORDS
                ? ((const cuda_bits *)(job->calls + lane->rank))[i - CALL]
                : cuda_load_word(home + i);
    if (takes_state)
        ((cuda_bits *)lane_state(lane))[lane_thread(lane)] = state;
    cuda_meet(true);
}

UB_LANE void cuda_run_block(const ub_cuda_job *job, ub_cuda_kernel kernel)
{
    const ub_cuda_grid *grid = &job->grid;
    bool is_specialised = kernel == UB_KERNEL_DISPATCH || kernel == UB_KERNEL_COMBINE;
    int lanes = job->layout.shape.lanes;
    ub_lane lane;
    lane.job = job;
    lane.inlines = is_specialised;
    lane.is_sparing = false;
    lane.rank = ub_divide(cuda_block(), job->layout.by.workgroups);
    lane.block = cuda_block() - lane.rank * grid->blocks;
    lane.members = ub_divide(lanes - lane.block + grid->blocks - 1, job->layout.by.workgroups);
    cuda_follow_earlier_kernels();
    if (!(job->posted >> lane.rank & 1) || workgroup_member(&lane) >= lane.members)
        return;
    cuda_copy_in(&lane);

    const ub_cuda_home *home = cuda_home();
    char *near = cuda_shared_memory() + sizeof(ub_cuda_block);
    char *far = home->far_memory + (uint64_t)lane.block * grid->far_bytes;
    bool table_is_near = is_specialised || grid->table_is_near;
    bool scratch_is_near = is_specialised || grid->scratch_is_near;
    lane.tables = table_is_near ? near : far;
    lane.scratch = (scratch_is_near ? near : far) +
                   (uint64_t)workgroup_member(&lane) * job->layout.scratch.bytes +
                   (scratch_is_near == table_is_near ? grid->table_bytes : 0);

    const ub_call *call = &home->call;
    int send_step = kernel == UB_KERNEL_DISPATCH ? UB_DISPATCH_SEND : UB_COMBINE_SEND;
    const ub_path common = {true, false, false};
    bool is_broken = home->gave_up != 0;
    bool done = !is_broken && (is_specialised ? ub_run_path(&lane, call, send_step, common)
                               : kernel == UB_KERNEL_PAPER ? ub_run_rows(&lane, call, false)
                                                           : ub_run(&lane, call, true));
    if (!done)
        cuda_fail(&lane);
    else if (kernel == UB_KERNEL_DISPATCH ? cuda_thread() == 0 : lane_thread(&lane) == 0)
        cuda_give_notice(lane_state(&lane)); /* of a dispatch, only the first lane has any */
}

#endif
