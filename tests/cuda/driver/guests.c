/* experiments/gpu/kernels.cu, for a processor. */
#include "tests/cuda/driver/state.h"
#include "tests/cuda/intrinsics.h"

#define cuda_count_bits __builtin_popcount
#include "experiments/gpu/kernels.h"

_Static_assert((int)UB_BENCH_KERNEL_COUNT == GUESTS, "each kernel is a guest");
_Static_assert(sizeof(ub_bench_job) <= sizeof((emu_launch){0}).argument, "a launch holds the job");

#define RUN(name)                                                                                  \
    static void run_##name(const void *argument)                                                   \
    {                                                                                              \
        ub_bench_job job;                                                                          \
        memcpy(&job, argument, sizeof job);                                                        \
        if (bench_warp() < job.warps)                                                              \
            bench_##name(&job, bench_warp());                                                      \
    }
#define GUEST(name) {"ubep_bench_" #name, run_##name, sizeof(ub_bench_job)},

UB_BENCH_KERNELS(RUN)

const emu_guest guests[GUESTS] = {UB_BENCH_KERNELS(GUEST)};
