/* What the reports of `ubep replay` and `ubep bench` hold (docs/guide/replay.md). */
#ifndef UB_CLI_REPLAY_REPORT_H
#define UB_CLI_REPLAY_REPORT_H

#include "experiments/replay/replay.h"
#include "report/document.h"

/* For the terminal and for the page. `argv` is the command, without the tool's name. */
void ub_report_replay(ub_document *doc, const ub_replay *replay, int argc, char *const *argv);
/* Of a replay that stopped early: the protocols that did finish, if any. */
void ub_report_unfinished(ub_document *doc, const ub_replay *replay);

/* Parts that a sweep's report has too. The first two are cells, and the third explains the bands.
 */
void ub_add_change(ub_document *doc, bool applies, double share);
void ub_add_band(ub_document *doc, ub_band band);
void ub_report_bands(ub_document *doc, const ub_replay *replays, int count);
void ub_report_title(ub_document *doc, const ub_replay *replay, const char *badge,
                     const char *noun);

void ub_report_bench(ub_document *doc, const ub_replay *replay);
/* Its medians, in the columns of published all-to-all measurements. */
bool ub_print_bench_csv(FILE *out, const ub_replay *replay, ub_error *error);
/* The bytes that `floor` copies on the first GPU in a round trip, over its median time. */
double ub_copy_gb_per_s(const ub_replay *replay, const ub_protocol_result *floor);

#endif
