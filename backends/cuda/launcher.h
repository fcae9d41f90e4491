/* The kernel, loaded on a GPU and sized for a plan. A loopback group's ranks share one. */
#ifndef UB_BACKENDS_CUDA_LAUNCHER_H
#define UB_BACKENDS_CUDA_LAUNCHER_H

#include "backends/cuda/gpu.h"
#include "backends/cuda/job.h"
#include "support/memory.h"

typedef struct {
    ub_gpu gpu;
    CUmodule module;
    CUfunction kernel, post_kernel;
    ub_cuda_grid grid; /* of one rank */
    CUstream stream;   /* the caller's */
    bool was_captured; /* so its calls may be replayed on any stream, any number of times */
    int users;
    ub_mapping self;

    int ranks; /* in the grid. The rest is for a loopback group only */
    CUdeviceptr windows, homes;
    uint64_t posted;
} ub_launcher;

/* On the calling thread's GPU, with one user. NULL on error. */
ub_launcher *ub_launcher_open(const ub_plan *plan, int ranks, void *stream, ub_error *error);
/* The last user's call frees it. */
void ub_launcher_release(ub_launcher *self);

/* These need the GPU entered. */
bool ub_launcher_run(const ub_launcher *launcher, const ub_cuda_job *job, ub_error *error);
bool ub_launcher_post(const ub_launcher *launcher, const ub_cuda_job *job, ub_error *error);
bool ub_launcher_is_capturing(const ub_launcher *launcher, bool *is_capturing, ub_error *error);

#endif
