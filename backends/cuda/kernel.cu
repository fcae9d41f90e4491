/* The core as device code. Nothing launches it yet: it has no windows or set-up. */
#include "backends/cuda/lane.cuh"
#include "core/protocol.h"

extern "C" __global__ void ub_cuda_kernel(ub_cuda_rank home, ub_call call)
{
    ub_lane lane = {home, (int)((blockIdx.x * blockDim.x + threadIdx.x) / WARP), 0};
    if (lane.index >= home.rank->plan.shape.lanes)
        return;
    lane_release(&lane); /* a peer that sees a store of this launch sees all earlier launches */
    ub_run(&lane, &call);
}
