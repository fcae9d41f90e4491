/* Settles a workload's shape from the flags, the model and the trace. */
#ifndef UB_TRACES_SHAPE_H
#define UB_TRACES_SHAPE_H

#include "traces/trace.h"
#include "traces/workload.h"

/* Sets hidden, experts and topk. `trace` is NULL for generated routing. */
bool ub_shape_settle(ub_workload *workload, const ub_workload_options *options,
                     const ub_trace *trace, ub_notes *notes, ub_error *error);

#endif
