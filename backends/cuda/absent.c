#include "backends/cuda/backend.h"

static bool refuse(ub_error *error)
{
    return ub_bad_input(error, "this build of ubep has no CUDA back end: put nvcc 12.4 or later on "
                               "PATH and build again");
}

const char *ub_cuda_build(void)
{
    return NULL;
}

ubep_group *ub_cuda_create(const ub_design *design, ub_error *error)
{
    (void)design;
    refuse(error);
    return NULL;
}

bool ub_cuda_count_sms(int *sms, ub_error *error)
{
    (void)sms;
    return refuse(error);
}

bool ub_cuda_create_loopback(const ub_design *design, ubep_group **groups, ub_error *error)
{
    (void)design, (void)groups;
    return refuse(error);
}

bool ub_cuda_launch_loopback(ubep_group *group, ub_error *error)
{
    (void)group;
    return refuse(error);
}
