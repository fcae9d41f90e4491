/* What a replay sends: the model's shape, each batch's routing, and where the experts live. */
#ifndef UB_TRACES_WORKLOAD_WORKLOAD_H
#define UB_TRACES_WORKLOAD_WORKLOAD_H

#include "traces/workload/options.h"

/* Checks all input here, so that the calls below can fail only for want of memory. */
bool ub_workload_open(ub_workload *workload, const ub_workload_options *options, ub_notes *notes,
                      ub_error *error);
void ub_workload_close(ub_workload *workload);

/* Close the reading whatever the result. */
bool ub_reading_open(ub_reading *reading, const ub_workload_options *options, ub_error *error);
void ub_reading_close(ub_reading *reading);

/* Fills ids[ranks][tokens][topk], with -1 for no expert. `layer` is one of workload->layers. The
 * result depends on the options, the layer and the step alone, never on earlier calls. */
bool ub_workload_batch(const ub_workload *workload, int layer, int step, int32_t *ids,
                       ub_error *error);

/* For a workload that is ragged or has weights. Fills rank_tokens[ranks], and, if it has them,
 * weights[ranks][tokens][topk]. Beyond a rank's tokens, a batch's ids are -1. */
bool ub_workload_recorded(const ub_workload *workload, int layer, int step, int *rank_tokens,
                          float *weights, ub_error *error);

/* Fills slot_expert[ranks][slots_per_rank]. Every expert has a slot; -1 marks an empty one. */
bool ub_workload_placement(const ub_workload *workload, int layer, int32_t *slot_expert,
                           ub_error *error);

#endif
