/* One block of the kernel: its warps become lanes, run the core, and report. Include the intrinsics
 * first. The lanes keep their own epochs, so a launch that a graph has frozen can be repeated. */
#ifndef UB_BACKENDS_CUDA_BLOCK_H
#define UB_BACKENDS_CUDA_BLOCK_H

#include "backends/cuda/arithmetic.h"
#include "backends/cuda/steps.h"
#include "core/protocol.h"

typedef uint64_t __attribute__((may_alias)) cuda_bits;

/* A trap would ruin the process's context, so a fault is a word that the host reads. */
UB_LANE void cuda_report(const ub_lane *lane)
{
    const ub_lane_state *state = cuda_home()->rank.states + lane->index;
    ub_cuda_report *report = cuda_home()->report;
    ub_fault fault = state->fault;
    if (fault.kind == UB_FAULT_BAD_ID) {
        cuda_store_word(&report->bad_id,
                        (uint64_t)(fault.first + 1) << 32 | (uint32_t)fault.second);
    } else if (fault.kind != UB_FAULT_NONE && cuda_add(lane->gave_up, 1) == 0) {
        report->state = *state;
        cuda_release();
        cuda_store_word(&report->broken, 1);
    }
}

/* The caller's next kernels are queued already. After a failure they must find no rows, and not
 * counts that are stale or too large for the output. */
UB_LANE void cuda_void_counts(void)
{
    const ub_shape *shape = &cuda_home()->rank.plan.shape;
    const ub_arrivals *arrivals = &cuda_home()->call.arrivals;
    cuda_sync_warp();
    CUDA_ROLLED
    for (int i = cuda_warp_thread(); i < shape->slots_per_rank || i < shape->ranks; i += UB_WARP) {
        if (arrivals->slot_rows && i < shape->slots_per_rank)
            arrivals->slot_rows[i] = 0;
        if (arrivals->source_rows && i < shape->ranks)
            arrivals->source_rows[i] = 0;
    }
}

/* All the block's threads copy to shared memory. */
UB_LANE void cuda_share(size_t at, const void *from, size_t bytes, int threads)
{
    CUDA_ROLLED
    for (size_t i = sizeof(uint64_t) * cuda_thread(); i < bytes; i += sizeof(uint64_t) * threads)
        *(cuda_bits *)(cuda_shared_memory() + at + i) =
            *(const cuda_bits *)((const char *)from + i);
    cuda_sync_block(threads);
}

UB_LANE void cuda_run_block(ub_cuda_home *original, const ub_call *call, int block)
{
    int threads = original->grid.warps * UB_WARP;
    cuda_share(0, original, offsetof(ub_cuda_home, gave_up), threads);
    if (cuda_thread() == 0) /* one load, so that the block's warps agree */
        ((ub_cuda_home *)cuda_shared_memory())->gave_up = cuda_load_word(&original->gave_up);
    cuda_share(offsetof(ub_cuda_home, call), call, sizeof *call, threads);

    const ub_cuda_home *home = cuda_home();
    const ub_cuda_grid *grid = &home->grid;
    /* Neighbouring lanes are on different SMs, as a small batch gives work only to the first few.
     */
    int warp = cuda_thread() / UB_WARP, index = warp * grid->blocks + block;
    int lanes = home->rank.plan.shape.lanes;
    bool gives_counts = index == lanes - 1;
    if (home->gave_up && gives_counts)
        cuda_void_counts();
    if (home->gave_up || index >= lanes)
        return;
    char *near = cuda_shared_memory() + sizeof *home;
    char *far = home->far_memory + (uint64_t)block * grid->far_bytes;
    char *table = grid->table_is_near ? near : far, *scratch = grid->scratch_is_near ? near : far;
    if (scratch == table)
        scratch += home->rank.plan.table_bytes;
    ub_lane lane = {&original->gave_up,
                    index,
                    (lanes - block + grid->blocks - 1) / grid->blocks * UB_WARP,
                    scratch + (uint64_t)warp * grid->scratch_bytes,
                    (int32_t *)table,
                    0,
                    0};
    lane_release(&lane); /* a peer that sees a store of this launch sees all earlier launches */
    ub_run(&lane, &home->call);
    lane_sync(&lane);
    if (gives_counts && home->rank.states[index].fault.kind > UB_FAULT_BAD_ID)
        cuda_void_counts();
    if (lane_thread(&lane) == 0)
        cuda_report(&lane);
}

UB_LANE void cuda_run_job(const ub_cuda_job *job, int block)
{
    int rank = block / job->blocks_each;
    if (job->homes && !(job->posted >> rank & 1))
        return;
    ub_cuda_home *home = job->homes ? job->homes[rank] : job->home;
    cuda_run_block(home, job->homes ? &home->call : &job->call, block % job->blocks_each);
}

UB_LANE void cuda_post_job(const ub_cuda_job *job)
{
    if (cuda_thread() == 0)
        job->home->call = job->call;
}

#endif
