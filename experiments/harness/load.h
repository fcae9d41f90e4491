/* Bounds on what batches bring a rank, so that a simulated group need not have room for the worst
 * case. That grows with the square of the ranks. */
#ifndef UB_EXPERIMENTS_HARNESS_LOAD_H
#define UB_EXPERIMENTS_HARNESS_LOAD_H

#include "core/layout.h"
#include "experiments/harness/reference.h"

/* Raises `load`, which starts zeroed, to cover one more batch whichever replicas its picks take.
 * The group must have no shared expert. */
bool ub_load_cover(ub_load *load, const ub_reference *batch, const ub_shape *shape,
                   ub_error *error);

#endif
