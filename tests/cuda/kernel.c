/* backends/cuda/kernel.cu, for a processor. */
#include "tests/cuda/intrinsics.h"

#include "backends/cuda/block.h"

void emu_run_thread(void)
{
    const emu_launch *launch = emu_current->launch;
    if (launch->guest)
        launch->guest->run(launch->argument);
    else if (strcmp(launch->kernel, UB_CUDA_KERNEL) == 0)
        cuda_run_job(&launch->job, cuda_block());
    else if (strcmp(launch->kernel, UB_CUDA_POST_KERNEL) == 0)
        cuda_post_job(&launch->job);
    else
        emu_refuse("there is no such kernel");
}
