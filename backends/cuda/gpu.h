/* One GPU in use: what it offers, its primary context, and a stream for set-up. */
#ifndef UB_BACKENDS_CUDA_GPU_H
#define UB_BACKENDS_CUDA_GPU_H

#include "backends/cuda/driver.h"

enum { UB_CURRENT_GPU = -1 };

typedef struct {
    ub_cuda_driver driver;
    CUdevice device;
    CUuuid uuid;
    char name[96];
    int major, minor, sms, shared_bytes; /* the most that a block may have */
    int is_cooperative, has_one_address_space, reads_pageable_memory;
    int has_vmm, has_descriptors, claims_fabric;
    CUcontext context;
    CUstream stream; /* waits for no other */
} ub_gpu;

/* UB_CURRENT_GPU is the calling thread's, as cudaSetDevice chose it, or else the first. A GPU that
 * failed to open may be closed. */
bool ub_gpu_open(ub_gpu *gpu, int ordinal, ub_error *error);
void ub_gpu_close(ub_gpu *gpu);

/* Makes its context current, until ub_gpu_leave. The functions after these two need that. */
bool ub_gpu_enter(const ub_gpu *gpu, ub_error *error);
void ub_gpu_leave(const ub_gpu *gpu);

/* These return when they are done. Allocated memory is zeroed; on failure it is still the caller's
 * to free, if `*address` is not 0. */
bool ub_gpu_allocate(const ub_gpu *gpu, CUdeviceptr *address, uint64_t bytes, const char *what,
                     ub_error *error);
bool ub_gpu_clear(const ub_gpu *gpu, CUdeviceptr address, uint64_t bytes, ub_error *error);
bool ub_gpu_write(const ub_gpu *gpu, CUdeviceptr to, const void *from, uint64_t bytes,
                  ub_error *error);
bool ub_gpu_read(const ub_gpu *gpu, void *to, CUdeviceptr from, uint64_t bytes, ub_error *error);

/* How this GPU reaches another of the same host, nearest first. The driver does not name links, but
 * only NVLink has native atomics. */
typedef enum {
    UB_PATH_SAME_GPU,
    UB_PATH_NVLINK,
    UB_PATH_UNSEEN, /* this process cannot see the other */
    UB_PATH_PCIE,
    UB_PATH_NONE,
} ub_gpu_path;

bool ub_gpu_path_to(const ub_gpu *gpu, const CUuuid *other, ub_gpu_path *path, ub_error *error);

#endif
