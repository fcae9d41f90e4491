/* A decode step or a pass of prefill, put together from its layers. */
#ifndef UB_EXPERIMENTS_PLAN_STEP_H
#define UB_EXPERIMENTS_PLAN_STEP_H

#include "experiments/plan/roofline.h"

enum {
    UB_PART_ATTENTION, /* or whatever else mixes tokens */
    UB_PART_PROJECTIONS,
    UB_PART_DENSE, /* with the router, the shared expert and the head */
    UB_PART_EXPERTS,
    UB_PART_IMBALANCE,
    UB_PART_DISPATCH,
    UB_PART_COMBINE,
    UB_PART_ENGINE,
    UB_PART_DRAFTS,
    UB_PART_SLOW_RANK,
    UB_PARTS
};
extern const char *const ub_part_names[UB_PARTS];

typedef struct {
    double step_ms, part_ms[UB_PARTS]; /* the parts add up to the step */
    double hidden_ms;                  /* of dispatch and combine, behind another micro-batch */
    double mixing_ms[UB_MIXER_KINDS];  /* attention's part, by the kind of layer */
    double tpot_ms, p99_ms;            /* in prefill, of the pass */
} ub_step;

/* What a healthy rank does for a micro-batch between one layer's combine and the next's dispatch.
 */
double ub_before_dispatch_us(const ub_deployment *what);
ub_step ub_step_of(const ub_deployment *what, const ub_layer *layer, double slowest_factor);

#endif
