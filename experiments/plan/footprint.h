/* The memory that a rank of a deployment needs. */
#ifndef UB_EXPERIMENTS_PLAN_FOOTPRINT_H
#define UB_EXPERIMENTS_PLAN_FOOTPRINT_H

#include "experiments/plan/roofline.h"

typedef struct {
    double weights_gb, experts_gb, kv_gb, windows_gb, reserve_gb, total_gb;
} ub_footprint;

ub_footprint ub_footprint_of(const ub_deployment *what, double window_bytes);

/* The KV cache and the recurrent states of one request, in all layers. */
double ub_request_bytes(const ub_deployment *what, double length);

#endif
