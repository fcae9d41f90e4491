/* How far a forecast may be trusted (docs/design/planner.md#error-bands). */
#ifndef UB_EXPERIMENTS_PLAN_VALIDITY_H
#define UB_EXPERIMENTS_PLAN_VALIDITY_H

#include "experiments/plan/defaults.h"
#include "experiments/plan/step.h"

/* Whether a deployment lies where its engine was measured. */
ub_validity ub_deployment_validity(const ub_deployment *what);

/* Whether the model has such layers, and none of the engine's measurements had. */
bool ub_is_unmeasured_kind(const ub_deployment *what, int kind);

/* The share of a step's time by which a measurement may differ from it, either way. NAN for an
 * engine that was never measured. */
double ub_step_band(const ub_deployment *what, const ub_step *step);

/* Of an engine inside its range, in per cent: the larger of the fit rows' and the test rows'. */
double ub_expected_error(const ub_serving_engine *engine);

/* Widens an engine's range by a measured deployment. */
void ub_engine_add_measured(ub_serving_engine *engine, const ub_deployment *what);

#endif
