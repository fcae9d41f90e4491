/* Fits the engines' overheads to measured speeds, and judges them (docs/design/planner.md). */
#ifndef UB_EXPERIMENTS_PLAN_ENGINE_FIT_H
#define UB_EXPERIMENTS_PLAN_ENGINE_FIT_H

#include "experiments/plan/step_rows.h"

typedef struct {
    ub_errors errors[UB_USES], line_errors[UB_USES];
    int banded_rows, inside_rows; /* the `test` rows that have a band, and that lie in it */
    double mean_band;
} ub_step_errors;

typedef struct {
    ub_step_errors all, decode, prefill;
} ub_engine_verdict;

/* Models each row. Unless it only judges, it first fits the rows' engines. */
bool ub_fit_engines(ub_step_rows *rows, bool only_judges, const ub_predictor *predictor,
                    ub_engine_verdict *verdict, ub_error *error);

/* Of the quantity that was measured: a time in decode, and a rate in prefill. */
double ub_row_error(const ub_step_row *row);

#endif
