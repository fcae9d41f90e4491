/* Measured speeds of serving engines, read as deployments (docs/reference/measurements.md). */
#ifndef UB_EXPERIMENTS_PLAN_STEP_ROWS_H
#define UB_EXPERIMENTS_PLAN_STEP_ROWS_H

#include "experiments/calibrate/calibrate.h"
#include "experiments/plan/forecast.h"

typedef struct {
    int line, use;
    int engine; /* among the rows' */
    /* A row of prefill that does not state its micro-batches is taken to have had the better
     * number, and so has a forecast for each. */
    int forecast_count;
    ub_forecast forecasts[2];
    double measured_ms;          /* a token: of a request in decode, and of a rank in prefill */
    double modelled_ms, line_ms; /* the second is a straight line's, in the batch; or NAN */
    double band;                 /* of the modelled time */
} ub_step_row;

typedef struct {
    char system[UB_TEXT_BYTES];
    int engine;
    ub_site site;
} ub_named_site;

typedef struct {
    char name[UB_TEXT_BYTES];
    ub_served_model served;
} ub_named_model;

typedef struct {
    UB_LIST(ub_step_row) rows;
    ub_engines engines;
    int site_count, model_count;
    ub_named_site *sites;
    ub_named_model *models;
    ub_notes notes;
} ub_step_rows;

typedef struct {
    const char *const *tables; /* CSV files, then NULL; none stands for the published ones */
    ub_system_choice system;   /* its name, if not NULL, takes the place of the rows' system */
    const char *engines;       /* a file of them, or NULL */
    bool only_judges;
    const char *ignored_columns; /* names between commas, or NULL */
} ub_step_rows_options;

/* Whether a CSV file has such speeds, and not the times of calls. */
bool ub_is_step_file(const char *path);

/* Close the rows whatever the result. */
bool ub_step_rows_load(ub_step_rows *self, const ub_step_rows_options *options, ub_error *error);
void ub_step_rows_close(ub_step_rows *self);

/* Gives each site a copy of its engine as that now is. */
void ub_step_rows_update_sites(ub_step_rows *self);

static inline const ub_deployment *ub_row_deployment(const ub_step_row *row)
{
    return &row->forecasts->what;
}

#endif
