/* The CUDA back end: ranks are GPUs, lanes are warps, and a call is one kernel on the caller's
 * stream. In a build without CUDA, absent.c refuses everything. */
#ifndef UB_BACKENDS_CUDA_BACKEND_H
#define UB_BACKENDS_CUDA_BACKEND_H

#include "backends/group.h"

/* What the build was for, such as "CUDA 13.0, for sm_80 sm_90"; NULL without CUDA. */
const char *ub_cuda_build(void);

/* NULL on error. */
ubep_group *ub_cuda_create(const ub_design *design, ub_error *error);

/* The SMs of the calling thread's GPU. */
bool ub_cuda_count_sms(int *sms, ub_error *error);

/* Fills groups[ranks], all connected. On error it leaves none. */
bool ub_cuda_create_loopback(const ub_design *design, ubep_group **groups, ub_error *error);
bool ub_cuda_launch_loopback(ubep_group *group, ub_error *error);

#endif
