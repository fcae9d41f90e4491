/* Draws batches from a file of load counts. Each step that counted anything is a batch, with its
 * counts scaled to ranks x tokens. */
#ifndef UB_TRACES_WORKLOAD_DRAWING_H
#define UB_TRACES_WORKLOAD_DRAWING_H

#include "traces/model/model.h"
#include "traces/trace.h"
#include "traces/workload/options.h"

typedef struct {
    const ub_trace *trace;
    const ub_model *shape;
    uint64_t seed;
    int *used_steps;
    int used_count;
    bool hides_future;
} ub_drawing;

/* Sets workload->steps, and notes how the counts are used and where they cannot be matched. Free
 * the drawing whatever the result. */
bool ub_drawing_plan(ub_drawing *drawing, ub_workload *workload, const ub_workload_options *options,
                     const ub_trace *trace, const ub_model *shape, ub_notes *notes,
                     ub_error *error);
void ub_drawing_free(ub_drawing *drawing);

/* Fills ids[ranks][tokens][topk]. False if out of memory. */
bool ub_drawing_batch(const ub_drawing *drawing, const ub_workload *workload, int layer, int step,
                      int32_t *ids);

#endif
