/* Least squares over relative errors, on a surrogate that the simulator keeps true.
 *
 * A call's time is the length of its critical path, so it is piecewise linear in the costs (the
 * inverses of the rates). Each round takes those slopes from the simulator, lets GSL find the best
 * values on the linear surrogate, and moves towards them as far as the simulator agrees. */
#ifndef UB_EXPERIMENTS_CALIBRATE_FIT_H
#define UB_EXPERIMENTS_CALIBRATE_FIT_H

#include "experiments/calibrate/measurements.h"
#include "experiments/calibrate/parameters.h"

/* Sets each parameter's value and uncertainty. A case has about `tokens` tokens in all. */
bool ub_fit(const ub_predictor *predictor, const ub_system_choice *system,
            const ub_measurement *rows, int count, int tokens, ub_parameters *parameters,
            ub_error *error);

#endif
