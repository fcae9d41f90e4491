/* The outcomes of `ubep plan` and `ubep calibrate --tpot` (docs/plan.md). */
#ifndef UB_REPORT_PLAN_H
#define UB_REPORT_PLAN_H

#include "experiments/plan/tpot.h"

void ub_tpot_print_table(FILE *out, const ub_tpot_fit *result);
/* False when out of memory. */
bool ub_tpot_print_json(FILE *out, const ub_tpot_fit *result);

#endif
