/* Fits a system's costs to measurements, and judges the result (docs/guide/calibrate.md). */
#ifndef UB_EXPERIMENTS_CALIBRATE_CALIBRATE_H
#define UB_EXPERIMENTS_CALIBRATE_CALIBRATE_H

#include "experiments/calibrate/fit.h"

typedef struct {
    const char *measurements; /* a CSV file, or NULL for the published ones */
    ub_system_choice system;  /* its name may be NULL, if the file is about one system */
    const char *rows_of;      /* the rows' `system`s, between commas; NULL for the system's own */
    const char *keys;         /* to fit; NULL for the usual ones */
    int ranks;                /* that the system must have; may be 0 */
    bool only_judges;
    ub_predictor predictor;
    const char *ignored_columns; /* names between commas, or NULL */
    /* May refuse the rows, and the files that they name, before the long work. Or NULL. */
    bool (*check_rows)(const void *context, const ub_measurements *rows, ub_error *error);
    const void *context;
} ub_calibrate_options;

typedef struct {
    int rows;
    double mean, worst; /* of the errors' magnitudes, as shares */
} ub_errors;

typedef struct {
    ub_system_file file; /* as it came out */
    ub_parameters parameters;
    ub_measurements rows; /* of this system, each with its time from a full simulation */
    int fitted_rows;      /* the `fit` rows that were small enough to shape the costs */
    ub_errors errors[UB_USES];
    int banded_rows, inside_rows; /* the `test` times that have a band, and that lie in it */
    double median_band;
    ub_notes notes;
} ub_calibrated;

/* Close the result whatever comes of it. */
bool ub_calibrate(const ub_calibrate_options *options, ub_calibrated *result, ub_error *error);
void ub_calibrated_close(ub_calibrated *result);

#endif
