/* What the report of a sweep holds (docs/guide/replay.md). */
#ifndef UB_CLI_REPLAY_SWEEP_REPORT_H
#define UB_CLI_REPLAY_SWEEP_REPORT_H

#include "experiments/replay/combinations.h"
#include "report/document.h"

/* For the terminal and for the page. */
void ub_report_sweep(ub_document *doc, const ub_combinations *all);
/* Of a sweep that stopped early: the combinations that did finish, if any. */
void ub_report_unfinished_sweep(ub_document *doc, const ub_combinations *all);

#endif
