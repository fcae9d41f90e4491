/* Modules and launches, and the checks on what a running kernel touches. */
#include <stdatomic.h>
#include <string.h>

#include "tests/cuda/driver/state.h"
#include "tests/cuda/threads.h"

enum { SHARED_WITHOUT_OPT_IN = 48 << 10, SHARED_RESERVED = 1 << 10, MOST_BLOCKS_PER_SM = 32 };

struct CUfunc_st {
    const char *name; /* NULL until it is asked for */
    int shared_bytes;
    const emu_guest *guest;
};

struct CUmod_st {
    object object;
    struct CUfunc_st functions[2 + GUESTS];
};

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    ENTER(IN_CONTEXT | UNSAFE | WAITS);
    REQUIRE((uintptr_t)image % 8 == 0 && *(const uint32_t *)image == 0xba55ed50u,
            "the image is not an aligned fat binary");
    if (machine.cc < 80)
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    *module = make_object(MODULE, current_context(), sizeof **module);
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module)
{
    ENTER(IN_CONTEXT | UNSAFE | ENDS);
    find_object(MODULE, module);
    REQUIRE(module->object.context == current_context(), "the module is another context's");
    end_object(module);
    return outcome;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    ENTER(IN_CONTEXT | WAITS);
    static const char *const names[] = {UB_CUDA_KERNEL, UB_CUDA_POST_KERNEL};
    find_object(MODULE, module);
    for (int i = 0; i < 2; i++)
        if (strcmp(name, names[i]) == 0) {
            *function = module->functions + i;
            if (!(*function)->name)
                **function = (struct CUfunc_st){names[i], SHARED_WITHOUT_OPT_IN, NULL};
            return CUDA_SUCCESS;
        }
    for (int i = 0; i < GUESTS; i++)
        if (strcmp(name, guests[i].name) == 0) {
            *function = module->functions + 2 + i;
            **function = (struct CUfunc_st){guests[i].name, SHARED_WITHOUT_OPT_IN, guests + i};
            return CUDA_SUCCESS;
        }
    return CUDA_ERROR_NOT_FOUND;
}

static CUmodule module_of(CUfunction function)
{
    for (object *each = objects; each; each = each->next) {
        CUmodule module = (CUmodule)each;
        if (each->kind == MODULE && each->context == current_context() &&
            (uintptr_t)function - (uintptr_t)module->functions < sizeof module->functions)
            return module;
    }
    broken("the function is not of a module of the current context");
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    ENTER(IN_CONTEXT);
    module_of(function);
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            "the double does not know attribute %d", attribute);
    REQUIRE(value >= 0 && value <= most_shared_bytes(), "the GPU has less shared memory");
    function->shared_bytes = value;
    return CUDA_SUCCESS;
}

/* As if the kernel used all the registers that its launch bounds allow. */
static int blocks_per_sm(CUfunction function, int threads, size_t shared_bytes)
{
    if (threads < 1 || shared_bytes > (size_t)function->shared_bytes)
        return 0;
    int by_threads = UB_MOST_THREADS / threads;
    int by_memory = (most_shared_bytes() + SHARED_RESERVED) / ((int)shared_bytes + SHARED_RESERVED);
    int blocks = by_threads < by_memory ? by_threads : by_memory;
    return blocks < MOST_BLOCKS_PER_SM ? blocks : MOST_BLOCKS_PER_SM;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t shared_bytes)
{
    ENTER(IN_CONTEXT);
    module_of(function);
    *blocks = blocks_per_sm(function, threads, shared_bytes);
    return CUDA_SUCCESS;
}

static work kernel_of(CUfunction function, unsigned blocks, unsigned threads, unsigned other_sides,
                      unsigned shared_bytes, void **arguments)
{
    work kernel = {.kind = KERNEL, .module = module_of(function)};
    REQUIRE(other_sides == 1, "the double runs only grids and blocks of one dimension");
    REQUIRE(blocks > 0 && threads > 0 && threads <= UB_MOST_THREADS,
            "the grid is empty, or a block passes the kernel's launch bounds");
    REQUIRE(shared_bytes <= (unsigned)function->shared_bytes,
            "the kernel has not opted in to %u bytes of shared memory", shared_bytes);
    kernel.launch = (emu_launch){.kernel = function->name,
                                 .guest = function->guest,
                                 .blocks = (int)blocks,
                                 .threads = (int)threads,
                                 .shared_bytes = shared_bytes};
    if (function->guest)
        memcpy(kernel.launch.argument, arguments[0], function->guest->argument_bytes);
    else
        kernel.launch.job = *(const ub_cuda_job *)arguments[0];
    counts.launches++;
    return kernel;
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream,
                        void **arguments, void **extra)
{
    ENTER(IN_CONTEXT);
    work kernel =
        kernel_of(function, x, block_x, y * z * block_y * block_z, shared_bytes, arguments);
    REQUIRE(!extra, "the double takes no extra arguments");
    REQUIRE(x == 1 || strcmp(function->name, UB_CUDA_KERNEL) != 0,
            "blocks that wait for each other need a cooperative launch");
    submit(stream, &kernel);
    return CUDA_SUCCESS;
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned x, unsigned y, unsigned z,
                                   unsigned block_x, unsigned block_y, unsigned block_z,
                                   unsigned shared_bytes, CUstream stream, void **arguments)
{
    ENTER(IN_CONTEXT);
    work kernel =
        kernel_of(function, x, block_x, y * z * block_y * block_z, shared_bytes, arguments);
    REQUIRE(machine.cooperative, "the GPU has no cooperative launches");
    REQUIRE((int)x <= machine.sms * blocks_per_sm(function, (int)block_x, shared_bytes),
            "a cooperative grid of %u blocks passes the occupancy", x);
    submit(stream, &kernel);
    return CUDA_SUCCESS;
}

/* ---- while it runs ---- */

static bool has_stored; /* in this turn */

static void check_access(CUcontext context, const void *address, size_t bytes)
{
    bool is_shared =
        (uintptr_t)address - (uintptr_t)emu_current->shared < emu_current->launch->shared_bytes;
    if (!is_shared && (!machine.pageable || region_at(address)))
        reach(context, address, bytes);
}

/* Both leave the access itself to the emulator. */
static bool load(void *context, emu_access access, const char *from, void *to, size_t bytes)
{
    (void)access, (void)to;
    check_access(context, from, bytes);
    return false;
}

static bool store(void *context, emu_access access, char *to, const void *from, size_t bytes)
{
    (void)access, (void)from;
    check_access(context, to, bytes);
    has_stored = true;
    return false;
}

static void fence(void *context)
{
    (void)context;
    atomic_thread_fence(memory_order_acq_rel);
}

static void pause_warp(void *context, const char *watched, uint32_t bytes)
{
    (void)context, (void)watched, (void)bytes;
}

static uint64_t now_ns(void *context)
{
    (void)context;
    return gpu_now_ns();
}

/* The kernel reads some of these as plain C, which the emulator does not see. */
static void check_job(CUcontext context, const ub_cuda_job *job)
{
    const ub_tokens *in = &job->call.tokens;
    const ub_arrivals *out = &job->call.arrivals;
    const void *const all[] = {job->home,
                               job->homes,
                               in->tokens ? in->ids : NULL,
                               in->tokens ? in->wide_ids : NULL,
                               job->call.sum_weights,
                               out->scale_layout ? out->scales : NULL,
                               in->tokens ? in->weights : NULL,
                               in->tokens ? in->shared_weights : NULL,
                               out->origins,
                               out->slot_rows,
                               out->source_rows};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        if (all[i] && (!machine.pageable || region_at(all[i])))
            reach(context, all[i], 1);
}

bool run_kernel(CUcontext context, work *kernel, int *idle_turns)
{
    static const emu_memory checked = {.load = load,
                                       .store = store,
                                       .release = fence,
                                       .acquire = fence,
                                       .pause = pause_warp,
                                       .now_ns = now_ns};
    if (!kernel->grid) {
        check_job(context, &kernel->launch.job);
        kernel->launch.seed = kernel->number;
        kernel->launch.memory = &checked;
        kernel->launch.context = context;
        kernel->grid = emu_start(&kernel->launch);
    }
    has_stored = false;
    emu_progress progress = emu_step(kernel->grid);
    if (progress == EMU_FINISHED) {
        find_object(MODULE, kernel->module);
        emu_free(kernel->grid);
    }
    *idle_turns = has_stored ? 0 : *idle_turns + (progress == EMU_WAITED);
    return progress == EMU_FINISHED;
}
