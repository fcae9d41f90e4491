/* The outcome of `ubep plan`. */
#ifndef UB_CLI_PLAN_REPORT_H
#define UB_CLI_PLAN_REPORT_H

#include "experiments/plan/sizing.h"
#include "report/document.h"
#include "report/json.h"

/* In report.c. */
void ub_plan_document(ub_document *doc, const ub_sizing *sizing);

/* In summary.c: its first screen. */
void ub_plan_add_summary(ub_document *doc, const ub_sizing *sizing);

/* In reasons.c: its other parts that are in words. A say_ function continues a paragraph. */
void ub_plan_add_reasons(ub_document *doc, const ub_sizing *sizing);
void ub_plan_add_validity(ub_document *doc, const ub_sizing *sizing);
void ub_plan_say_what_ifs(ub_document *doc, const ub_sizing_options *options);
void ub_plan_say_obstacle(ub_document *doc, const ub_sizing *sizing, const ub_candidate *closest);

/* In data.c. The second is a ub_file_writer for a ub_sizing. */
json_t *ub_plan_json(const ub_sizing *sizing);
bool ub_plan_write_csv(FILE *out, const void *sizing, ub_error *error);

/* In models.c: the built-in models, with their counted and published sizes. */
bool ub_plan_print_models(bool json, ub_error *error);

extern const char *const ub_part_labels[UB_PARTS];

/* What stops a larger batch, or which limit it fails; "" if neither. */
const char *ub_bound_name_of(const ub_candidate *candidate);

static inline const char *ub_system_name_of(const ub_candidate *candidate)
{
    return candidate->forecast.what.site->system.name;
}

static inline const char *ub_basis_name_of(const ub_candidate *candidate)
{
    return candidate->forecast.is_simulated ? "simulated" : "estimated";
}

#endif
