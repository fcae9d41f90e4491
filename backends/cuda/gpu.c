#include "backends/cuda/gpu.h"

#include <stdio.h>
#include <string.h>

static bool describe(ub_gpu *gpu, ub_error *error)
{
    const ub_cuda_driver *cu = &gpu->driver;
    const struct {
        int *value;
        CUdevice_attribute attribute;
    } asked[] = {
        {&gpu->major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
        {&gpu->minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
        {&gpu->sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
        {&gpu->shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
        {&gpu->is_cooperative, CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH},
        {&gpu->has_one_address_space, CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING},
        {&gpu->reads_pageable_memory, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS},
        {&gpu->has_vmm, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED},
        {&gpu->has_descriptors, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED},
    };
    for (size_t i = 0; i < sizeof asked / sizeof *asked; i++)
        if (!UB_CUDA(cu, cuDeviceGetAttribute(asked[i].value, asked[i].attribute, gpu->device),
                     "read what the GPU offers", error))
            return false;
    /* A driver from before fabrics does not know this one. */
    if (cu->cuDeviceGetAttribute(&gpu->claims_fabric,
                                 CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED,
                                 gpu->device) != CUDA_SUCCESS)
        gpu->claims_fabric = false;
    return UB_CUDA(cu, cuDeviceGetName(gpu->name, sizeof gpu->name, gpu->device),
                   "read the GPU's name", error) &&
           UB_CUDA(cu, cuDeviceGetUuid(&gpu->uuid, gpu->device), "read the GPU's UUID", error);
}

bool ub_gpu_open(ub_gpu *gpu, int ordinal, ub_error *error)
{
    const ub_cuda_driver *cu = &gpu->driver;
    CUcontext current = NULL, primary;
    CUstream stream;
    *gpu = (ub_gpu){0};
    if (!ub_cuda_driver_open(&gpu->driver, error) ||
        (ordinal == UB_CURRENT_GPU &&
         !UB_CUDA(cu, cuCtxGetCurrent(&current), "find the current GPU", error)))
        return false;
    CUresult found = current ? cu->cuCtxGetDevice(&gpu->device)
                             : cu->cuDeviceGet(&gpu->device, ordinal < 0 ? 0 : ordinal);
    if (!ub_cuda_ok(cu, found, "find the GPU", error) || !describe(gpu, error) ||
        !UB_CUDA(cu, cuDevicePrimaryCtxRetain(&primary, gpu->device), "open the GPU", error))
        return false;
    gpu->context = primary;
    if (current && current != primary)
        return ub_bad_input(error, "the current CUDA context is not its GPU's primary one, which "
                                   "is the one that ubep and the CUDA runtime use");
    if (!ub_gpu_enter(gpu, error))
        return false;
    bool ok = UB_CUDA(cu, cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "make a stream", error);
    gpu->stream = ok ? stream : NULL;
    ub_gpu_leave(gpu);
    return ok;
}

void ub_gpu_close(ub_gpu *gpu)
{
    ub_error ignored;
    if (gpu->stream) {
        bool has_entered = ub_gpu_enter(gpu, &ignored); /* a stream knows its context anyway */
        gpu->driver.cuStreamDestroy(gpu->stream);
        if (has_entered)
            ub_gpu_leave(gpu);
    }
    if (gpu->context)
        gpu->driver.cuDevicePrimaryCtxRelease(gpu->device);
    ub_cuda_driver_close(&gpu->driver);
    *gpu = (ub_gpu){0};
}

bool ub_gpu_enter(const ub_gpu *gpu, ub_error *error)
{
    return UB_CUDA(&gpu->driver, cuCtxPushCurrent(gpu->context), "use the GPU", error);
}

void ub_gpu_leave(const ub_gpu *gpu)
{
    gpu->driver.cuCtxPopCurrent(&(CUcontext){NULL});
}

static bool finish(const ub_gpu *gpu, CUresult started, const char *what, ub_error *error)
{
    return ub_cuda_ok(&gpu->driver, started, what, error) &&
           UB_CUDA(&gpu->driver, cuStreamSynchronize(gpu->stream), what, error);
}

bool ub_gpu_allocate(const ub_gpu *gpu, CUdeviceptr *address, uint64_t bytes, const char *what,
                     ub_error *error)
{
    char deed[128];
    snprintf(deed, sizeof deed, "allocate %llu bytes on the GPU for %s", (unsigned long long)bytes,
             what);
    if (UB_CUDA(&gpu->driver, cuMemAlloc(address, bytes), deed, error))
        return ub_gpu_clear(gpu, *address, bytes, error);
    *address = 0;
    return false;
}

bool ub_gpu_clear(const ub_gpu *gpu, CUdeviceptr address, uint64_t bytes, ub_error *error)
{
    return finish(gpu, gpu->driver.cuMemsetD8Async(address, 0, bytes, gpu->stream),
                  "clear memory on the GPU", error);
}

bool ub_gpu_write(const ub_gpu *gpu, CUdeviceptr to, const void *from, uint64_t bytes,
                  ub_error *error)
{
    return finish(gpu, gpu->driver.cuMemcpyHtoDAsync(to, from, bytes, gpu->stream),
                  "copy to the GPU", error);
}

bool ub_gpu_read(const ub_gpu *gpu, void *to, CUdeviceptr from, uint64_t bytes, ub_error *error)
{
    return finish(gpu, gpu->driver.cuMemcpyDtoHAsync(to, from, bytes, gpu->stream),
                  "copy from the GPU", error);
}

bool ub_gpu_path_to(const ub_gpu *gpu, const CUuuid *other, ub_gpu_path *path, ub_error *error)
{
    static const char what[] = "find the path to a peer's GPU";
    const ub_cuda_driver *cu = &gpu->driver;
    int count, reaches, is_atomic = false;
    *path = memcmp(other, &gpu->uuid, sizeof *other) == 0 ? UB_PATH_SAME_GPU : UB_PATH_UNSEEN;
    if (!UB_CUDA(cu, cuDeviceGetCount(&count), what, error))
        return false;
    for (int ordinal = 0; ordinal < count && *path == UB_PATH_UNSEEN; ordinal++) {
        CUdevice device;
        CUuuid uuid;
        if (!UB_CUDA(cu, cuDeviceGet(&device, ordinal), what, error) ||
            !UB_CUDA(cu, cuDeviceGetUuid(&uuid, device), what, error))
            return false;
        if (memcmp(other, &uuid, sizeof uuid) != 0)
            continue;
        const CUdevice_P2PAttribute atomics = CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED;
        if (!UB_CUDA(cu, cuDeviceCanAccessPeer(&reaches, gpu->device, device), what, error) ||
            (reaches &&
             !UB_CUDA(cu, cuDeviceGetP2PAttribute(&is_atomic, atomics, gpu->device, device), what,
                      error)))
            return false;
        *path = is_atomic ? UB_PATH_NVLINK : reaches ? UB_PATH_PCIE : UB_PATH_NONE;
    }
    return true;
}
