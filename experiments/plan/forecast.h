/* What a deployment would do: from its simulation if there was one, or else from the estimate,
 * corrected by the nearest simulation. */
#ifndef UB_EXPERIMENTS_PLAN_FORECAST_H
#define UB_EXPERIMENTS_PLAN_FORECAST_H

#include "experiments/plan/footprint.h"
#include "experiments/plan/journal.h"
#include "experiments/plan/layer.h"
#include "experiments/plan/validity.h"

typedef struct {
    ub_deployment what;
    ub_layer simulated, estimated;
} ub_layer_run;

/* Starts zeroed, but for `most_rows` and `journal`. */
typedef struct {
    /* A larger layer is simulated with a smaller batch, and so stays an estimate. 0 for any. */
    int most_rows;
    ub_journal *journal; /* or NULL */
    UB_LIST(ub_layer_run) runs;
    uint32_t done; /* the others have only been asked for */
    /* If set, all forecasts are estimates with this one's whole correction, and so are paired. */
    const ub_layer_run *anchor;
} ub_forecaster;

typedef struct {
    ub_deployment what;
    bool is_simulated;
    int scaled_from; /* the smaller batch at which it was simulated instead, or 0 */
    ub_layer layer;
    double slowest_factor;
    ub_step step;
    ub_footprint memory;
    int redundant;
} ub_forecast;

/* Whether the two differ in nothing but, perhaps, their batch. */
bool ub_is_same_but_batch(const ub_deployment *a, const ub_deployment *b);

bool ub_forecast_of(const ub_forecaster *self, const ub_deployment *what, ub_forecast *forecast,
                    ub_error *error);

/* The finished simulation that stands for a deployment, or NULL. */
const ub_layer_run *ub_forecaster_find(const ub_forecaster *self, const ub_deployment *what);

/* Notes a simulation, unless it is there or cannot be run. Models and sites must outlive the
 * forecaster. */
bool ub_forecaster_ask(ub_forecaster *self, const ub_deployment *what, ub_error *error);

/* Runs those noted since the last time, as independent jobs that the cluster shares. */
bool ub_forecaster_run(ub_forecaster *self, const ub_predictor *predictor, ub_error *error);
void ub_forecaster_close(ub_forecaster *self);

#endif
