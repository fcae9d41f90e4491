/* The core, compiled for warps. */
#include "backends/cuda/intrinsics.cuh"

#include "backends/cuda/block.h"

extern "C" __global__ void __launch_bounds__(UB_MOST_THREADS, 1)
    ubep_kernel(const __grid_constant__ ub_cuda_job job)
{
    cuda_run_job(&job, cuda_block());
}

extern "C" __global__ void ubep_post_kernel(const __grid_constant__ ub_cuda_job job)
{
    cuda_post_job(&job);
}
