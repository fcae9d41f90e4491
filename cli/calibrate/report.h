/* The outcome of `ubep calibrate`: a system's costs, or with --tpot, engines' overheads. */
#ifndef UB_CLI_CALIBRATE_REPORT_H
#define UB_CLI_CALIBRATE_REPORT_H

#include <stdio.h>

#include "experiments/calibrate/calibrate.h"
#include "experiments/plan/engine_fit.h"
#include "report/document.h"
#include "report/json.h"

/* Of each use; both reports open with them. `line_errors` may be NULL. */
void ub_add_errors(ub_document *doc, const ub_errors *errors, const ub_errors *line_errors);
json_t *ub_errors_json(const ub_errors *errors);

/* The second prints that document, or JSON. */
void ub_calibration_document(ub_document *doc, const ub_calibrated *result);
bool ub_print_calibration(const ub_calibrated *result, bool json, ub_error *error);

/* A C header with the ubep_topology of the system's first `ranks` ranks. */
bool ub_print_library_costs(FILE *out, const ub_system *system, int ranks, ub_error *error);

/* In engines.c. */
void ub_engine_fit_document(ub_document *doc, const ub_step_rows *rows,
                            const ub_engine_verdict *verdict);
json_t *ub_engine_fit_json(const ub_step_rows *rows, const ub_engine_verdict *verdict);

#endif
