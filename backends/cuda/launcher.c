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

static bool fit(ub_launcher *self, CUfunction kernel, ub_error *error)
{
    const ub_cuda_driver *cu = &self->gpu.driver;
    const ub_cuda_grid *grid = &self->job.grid;
    int blocks_per_sm;
    if (!UB_CUDA(cu,
                 cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                    (int)grid->shared_bytes),
                 "give the kernel its shared memory", error) ||
        !UB_CUDA(cu,
                 cuOccupancyMaxActiveBlocksPerMultiprocessor(
                     &blocks_per_sm, kernel, grid->warps * UB_WARP, grid->shared_bytes),
                 "size the grid", error))
        return false;
    int blocks = self->ranks * grid->blocks, room = blocks_per_sm * self->gpu.sms;
    return blocks <= room ||
           ub_bad_input(error,
                        "the lanes need %d blocks at once, and the %d SMs of %s hold %d; lower "
                        "max_sms or lanes",
                        blocks, self->gpu.sms, self->gpu.name, room);
}

/* All the group's kernels load now: a lazy load would wait for a kernel that may be waiting for
 * this rank. */
static bool load(ub_launcher *self, const ub_group_layout *layout, ub_error *error)
{
#define NAME(name, kernel) #name,
    static const char *const names[] = {UB_CUDA_KERNELS(NAME)};
    static const char what[] = "load the kernel (" UB_CUDA_BUILD ")";
    const ub_cuda_driver *cu = &self->gpu.driver;
    CUmodule module;
    self->job.layout = *layout;
    self->job.grid = ub_cuda_grid_for(layout, (uint64_t)self->gpu.shared_bytes);
    if (!UB_CUDA(cu, cuModuleLoadData(&module, ub_cuda_image), what, error))
        return false;
    self->module = module;
    for (int kernel = 0; kernel < UB_KERNELS; kernel++)
        if (((kernel != UB_KERNEL_PAPER) == layout->by_token || kernel == UB_KERNEL_TOKEN) &&
            !(UB_CUDA(cu, cuModuleGetFunction(self->kernels + kernel, module, names[kernel]), what,
                      error) &&
              fit(self, self->kernels[kernel], error)))
            return false;
    /* What counts is the architecture that it was compiled for, as only that one waits. Graphs
     * have had dependent launches since CUDA 12.3. */
    int architecture;
    if (!UB_CUDA(cu, cuModuleGetFunction(&self->post_kernel, module, UB_CUDA_POST_KERNEL), what,
                 error) ||
        !UB_CUDA(
            cu, cuFuncGetAttribute(&architecture, CU_FUNC_ATTRIBUTE_PTX_VERSION, self->post_kernel),
            what, error))
        return false;
    self->has_dependent_launch = architecture >= 90 && cu->version >= 12030;
    return true;
}

ub_launcher *ub_launcher_open(const ub_group_layout *layout, int ranks, void *stream,
                              ub_error *error)
{
    ub_mapping memory;
    if (!ub_map(&memory, 1, sizeof(ub_launcher), UB_PRIVATE, "a group", error))
        return NULL;
    ub_launcher *self = (ub_launcher *)memory.base;
    *self = (ub_launcher){.stream = stream, .users = 1, .self = memory, .ranks = ranks};
    bool ok = ub_gpu_open(&self->gpu, UB_CURRENT_GPU, error) && check_gpu(&self->gpu, error) &&
              ub_gpu_enter(&self->gpu, error);
    if (ok) {
        ok = load(self, layout, error);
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
        self->gpu.driver.cuModuleUnload(self->module);
        ub_gpu_leave(&self->gpu);
    }
    ub_gpu_close(&self->gpu);
    ub_mapping memory = self->self;
    ub_unmap(&memory);
}

bool ub_launcher_post(ub_launcher *self, int place, const ub_call *call, ub_error *error)
{
    void *arguments[] = {self->job.homes + place, (void *)call};
    uint64_t bit = (uint64_t)1 << place;
    if (place < UB_CALLS_IN_JOB)
        self->job.calls[place] = *call;
    else if (!UB_CUDA(&self->gpu.driver,
                      cuLaunchKernel(self->post_kernel, 1, 1, 1, UB_WARP, 1, 1, 0, self->stream,
                                     arguments, NULL),
                      "post the call", error))
        return false;
    self->job.posted |= bit;
    self->changing = call->kind < UB_CALL_PLACE ? self->changing & ~bit : self->changing | bit;
    self->combining =
        call->first_step < UB_COMBINE_SEND ? self->combining & ~bit : self->combining | bit;
    return true;
}

static ub_cuda_kernel kernel_for(const ub_launcher *self)
{
    uint64_t combining = self->combining & self->job.posted;
    const ub_group_layout *layout = &self->job.layout;
    if (self->changing & self->job.posted)
        return UB_KERNEL_TOKEN;
    return !layout->by_token                                         ? UB_KERNEL_PAPER
           : self->job.grid.far_bytes || !ub_has_common_path(layout) ? UB_KERNEL_TOKEN
           : combining == 0                                          ? UB_KERNEL_DISPATCH
           : combining == self->job.posted                           ? UB_KERNEL_COMBINE
                                                                     : UB_KERNEL_TOKEN;
}

/* Blocks that wait for each other need a cooperative launch. */
static bool launch_posted(ub_launcher *self, ub_error *error)
{
    const ub_cuda_grid *grid = &self->job.grid;
    void *arguments[] = {&self->job};
    CUlaunchAttribute attributes[] = {
        {.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1},
        {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
         .value.programmaticStreamSerializationAllowed = 1},
    };
    CUlaunchConfig config = {.gridDimX = (unsigned)(self->ranks * grid->blocks),
                             .gridDimY = 1,
                             .gridDimZ = 1,
                             .blockDimX = (unsigned)grid->warps * UB_WARP,
                             .blockDimY = 1,
                             .blockDimZ = 1,
                             .sharedMemBytes = (unsigned)grid->shared_bytes,
                             .hStream = self->stream,
                             .attrs = attributes,
                             .numAttrs = self->has_dependent_launch ? 2 : 1};
    if (!UB_CUDA(&self->gpu.driver,
                 cuLaunchKernelEx(&config, self->kernels[kernel_for(self)], arguments, NULL),
                 "launch the kernel", error))
        return false;
    self->job.posted = 0;
    return true;
}

/* In a loopback group, ranks that change the group get a grid of their own, before the others. */
bool ub_launcher_run(ub_launcher *self, ub_error *error)
{
    uint64_t others = self->job.posted & ~self->changing;
    self->job.posted &= self->changing;
    bool ok = !self->job.posted || launch_posted(self, error);
    self->job.posted |= others;
    return ok && (!others || launch_posted(self, error));
}

bool ub_launcher_is_capturing(const ub_launcher *self, bool *is_capturing, ub_error *error)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    bool ok = UB_CUDA(&self->gpu.driver, cuStreamIsCapturing(self->stream, &status),
                      "use the stream", error);
    *is_capturing = status != CU_STREAM_CAPTURE_STATUS_NONE;
    return ok;
}
