/* A loopback group of the CUDA back end, on whatever driver the process finds. */
#include "experiments/cuda_team.h"
#include "tests/backends/subject.h"

int subject_variant(int variant, ubep_config *config)
{
    static const int widths[] = {8, 16, 128};
    config->backend = UBEP_BACKEND_CUDA;
    config->lanes = config->lanes ? config->lanes : 1;
    config->atomic_bytes = widths[variant % 3];
    return config->atomic_bytes;
}

bool subject_run(int variant, const ub_design *design, ub_program *program, void *context,
                 ub_error *error)
{
    static ub_gpu held; /* or the driver would make its context anew for each run */
    (void)variant;
    return (held.stream || ub_gpu_open(&held, UB_CURRENT_GPU, error)) &&
           ub_cuda_run_loopback(&design->config, program, context, error);
}
