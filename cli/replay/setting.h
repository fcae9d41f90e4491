/* What all outputs of a replay or a benchmark say alike: what ran where, and the names of things.
 */
#ifndef UB_CLI_REPLAY_SETTING_H
#define UB_CLI_REPLAY_SETTING_H

#include "experiments/replay/replay.h"
#include "report/document.h"

extern const char *const ub_phase_names[UB_PHASES], *const ub_gpu_mode_names[];

/* The machine, the workload and the faults, a line each. */
void ub_report_setting(ub_document *doc, const ub_replay *replay);
void ub_report_machine(ub_document *doc, const ub_replay *replay);
void ub_report_faults(ub_document *doc, const ub_replay *replay);

/* One that text leaves out. */
void ub_report_page_heading(ub_document *doc, const char *heading);

/* Whether it is simulated, on a system that records its range and error. */
bool ub_has_measured_error(const ub_machine *machine);

/* The slow end of the calls: "p99" where there are enough of them, or else "max". */
const char *ub_tail_name(const ub_replay *replay);
double ub_tail_us(const ub_replay *replay, const ub_summary *summary);

/* " by expert" or " by rank", to follow a superlative; "" where all protocols have one layout. */
const char *ub_in_layout(const ub_replay *replay, const ub_protocol_result *protocol);
/* Where there are both layouts, the first says why they stand apart, and the second names one in a
 * table before its first row. */
void ub_report_layouts_apart(ub_document *doc, const ub_replay *replay);
void ub_divide_layouts(ub_document *doc, const ub_replay *replay,
                       const ub_protocol_result *protocol);

/* Whom the survivors of a dead rank named, such as 0,4-7, and in which steps they gave up. */
typedef struct {
    char named[5 * UB_MAX_MACHINE_RANKS], steps[80];
} ub_timeout_words;

ub_timeout_words ub_say_timeouts(const ub_replay *replay, const ub_timeouts *timeouts);

#endif
