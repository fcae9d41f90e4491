/* What a replay sends: the model's shape, each batch's routing, and where the experts live. */
#ifndef UB_TRACES_WORKLOAD_H
#define UB_TRACES_WORKLOAD_H

#include <stdint.h>

#include "support/error.h"
#include "support/notes.h"
#include "traces/trace.h"

/* Each field is the flag of the same name. NULL and 0 stand for a flag that was not given. */
typedef struct {
    const char *trace;
    ub_trace_hints hints; /* its axes, fields and keep_repeats */
    const char *routing;
    const char *model;
    const char *layers;
    const char *placement;
    int hidden, experts, topk;
    int ranks, tokens; /* both required; tokens are per rank */
    int steps;
    int slots; /* over all ranks */
    uint64_t seed;
} ub_workload_options;

typedef struct ub_workload_source ub_workload_source;

typedef struct {
    int hidden, experts, topk;
    int ranks, tokens;
    int slots_per_rank;
    int steps; /* batches per layer */
    int layer_count;
    int *layers; /* the chosen layers, numbered as the trace numbers them */
    ub_workload_source *source;
} ub_workload;

/* Checks all input here, so that the calls below can fail only for want of memory. */
bool ub_workload_open(ub_workload *workload, const ub_workload_options *options, ub_notes *notes,
                      ub_error *error);
void ub_workload_close(ub_workload *workload);

/* Fills ids[ranks][tokens][topk], with -1 for no expert. `layer` is one of workload->layers. The
 * result depends on the options, the layer and the step alone, never on earlier calls. */
bool ub_workload_batch(const ub_workload *workload, int layer, int step, int32_t *ids,
                       ub_error *error);

/* Fills slot_expert[ranks][slots_per_rank]. Every expert has a slot; -1 marks an empty one. */
bool ub_workload_placement(const ub_workload *workload, int layer, int32_t *slot_expert,
                           ub_error *error);

#endif
