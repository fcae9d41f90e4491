#include "backends/cuda/launcher.h"

#include "backends/cuda/backend.h"

/* The fat binary of kernel.cu. */
__asm__(".pushsection .rodata\n"
        ".balign 64\n"
        ".hidden ub_cuda_image\n"
        ".globl ub_cuda_image\n"
        "ub_cuda_image: .incbin \"" UB_CUDA_IMAGE "\"\n"
        ".popsection\n");
extern const char ub_cuda_image[];

const char *ub_cuda_build(void)
{
    return UB_CUDA_BUILD;
}

static bool check_gpu(const ub_gpu *gpu, ub_error *error)
{
    if (gpu->major < 8)
        return ub_failed(error, "%s has compute capability %d.%d, and ubep needs 8.0", gpu->name,
                         gpu->major, gpu->minor);
    return (gpu->is_cooperative && gpu->has_one_address_space) ||
           ub_failed(error, "%s lacks cooperative launches or unified addressing", gpu->name);
}

/* Both kernels load now: a lazy load would wait for a kernel that may be waiting for this rank. */
static bool load(ub_launcher *self, ub_error *error)
{
    static const char what[] = "load the kernel (" UB_CUDA_BUILD ")";
    const ub_cuda_driver *cu = &self->gpu.driver;
    CUmodule module;
    if (!UB_CUDA(cu, cuModuleLoadData(&module, ub_cuda_image), what, error))
        return false;
    self->module = module;
    return UB_CUDA(cu, cuModuleGetFunction(&self->kernel, module, UB_CUDA_KERNEL), what, error) &&
           UB_CUDA(cu, cuModuleGetFunction(&self->post_kernel, module, UB_CUDA_POST_KERNEL), what,
                   error);
}

static bool fit(ub_launcher *self, const ub_plan *plan, ub_error *error)
{
    const ub_cuda_driver *cu = &self->gpu.driver;
    ub_cuda_grid grid = ub_cuda_grid_for(plan, UB_MOST_WARPS, (uint64_t)self->gpu.shared_bytes);
    int blocks_per_sm;
    self->grid = grid;
    if (!UB_CUDA(cu,
                 cuFuncSetAttribute(self->kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                    (int)grid.shared_bytes),
                 "give the kernel its shared memory", error) ||
        !UB_CUDA(cu,
                 cuOccupancyMaxActiveBlocksPerMultiprocessor(
                     &blocks_per_sm, self->kernel, grid.warps * UB_WARP, grid.shared_bytes),
                 "size the grid", error))
        return false;
    int blocks = self->ranks * grid.blocks, room = blocks_per_sm * self->gpu.sms;
    return blocks <= room ||
           ub_bad_input(error,
                        "the lanes need %d blocks at once, and the %d SMs of %s hold %d; lower "
                        "max_sms or lanes",
                        blocks, self->gpu.sms, self->gpu.name, room);
}

ub_launcher *ub_launcher_open(const ub_plan *plan, int ranks, void *stream, ub_error *error)
{
    ub_mapping memory;
    if (!ub_map(&memory, 1, sizeof(ub_launcher), UB_PRIVATE, "a group", error))
        return NULL;
    ub_launcher *self = (ub_launcher *)memory.base;
    *self = (ub_launcher){.stream = stream, .users = 1, .self = memory, .ranks = ranks};
    bool ok = ub_gpu_open(&self->gpu, UB_CURRENT_GPU, error) && check_gpu(&self->gpu, error) &&
              ub_gpu_enter(&self->gpu, error);
    if (ok) {
        ok = load(self, error) && fit(self, plan, error);
        ub_gpu_leave(&self->gpu);
    }
    if (!ok)
        ub_launcher_release(self);
    return ok ? self : NULL;
}

void ub_launcher_release(ub_launcher *self)
{
    if (--self->users > 0)
        return;
    ub_error ignored;
    if (self->module && ub_gpu_enter(&self->gpu, &ignored)) {
        if (self->windows)
            self->gpu.driver.cuMemFree(self->windows);
        if (self->homes)
            self->gpu.driver.cuMemFree(self->homes);
        self->gpu.driver.cuModuleUnload(self->module);
        ub_gpu_leave(&self->gpu);
    }
    ub_gpu_close(&self->gpu);
    ub_mapping memory = self->self;
    ub_unmap(&memory);
}

bool ub_launcher_run(const ub_launcher *self, const ub_cuda_job *job, ub_error *error)
{
    const ub_cuda_grid *grid = &self->grid;
    void *arguments[] = {(void *)job};
    return UB_CUDA(&self->gpu.driver,
                   cuLaunchCooperativeKernel(self->kernel, (unsigned)(self->ranks * grid->blocks),
                                             1, 1, (unsigned)grid->warps * UB_WARP, 1, 1,
                                             (unsigned)grid->shared_bytes, self->stream, arguments),
                   "launch the kernel", error);
}

bool ub_launcher_post(const ub_launcher *self, const ub_cuda_job *job, ub_error *error)
{
    void *arguments[] = {(void *)job};
    return UB_CUDA(
        &self->gpu.driver,
        cuLaunchKernel(self->post_kernel, 1, 1, 1, UB_WARP, 1, 1, 0, self->stream, arguments, NULL),
        "post the call", error);
}

bool ub_launcher_is_capturing(const ub_launcher *self, bool *is_capturing, ub_error *error)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    bool ok = UB_CUDA(&self->gpu.driver, cuStreamIsCapturing(self->stream, &status),
                      "use the stream", error);
    *is_capturing = status != CU_STREAM_CAPTURE_STATUS_NONE;
    return ok;
}
