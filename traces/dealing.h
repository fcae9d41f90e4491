/* Deals a trace's tokens to ranks. A batch is ranks x tokens consecutive tokens, a run to each
 * rank; a batch that the trace cannot fill is resampled. */
#ifndef UB_TRACES_DEALING_H
#define UB_TRACES_DEALING_H

#include "traces/trace.h"
#include "traces/workload.h"

/* Sets workload->steps, and notes what will be left over or resampled. */
bool ub_dealing_plan(ub_workload *workload, const ub_workload_options *options,
                     const ub_trace *trace, ub_notes *notes, ub_error *error);

/* Fills ids[ranks][tokens][topk]. False if out of memory. */
bool ub_dealing_batch(const ub_workload *workload, const ub_trace *trace, uint64_t seed, int layer,
                      int step, int32_t *ids);

#endif
