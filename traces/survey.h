/* The parts of ub_trace_survey. */
#ifndef UB_TRACES_SURVEY_H
#define UB_TRACES_SURVEY_H

#include "traces/trace.h"

/* Three equal passes in a row are an engine idling; two may be one request sent twice. */
enum { UB_MIN_IDLE_PASSES = 3 };

#define UB_KEEP_REPEATS "; --keep-repeats keeps them."

/* Drops warm-up and idle passes, once dense layers and padding are dealt with. */
bool ub_survey_passes(ub_trace *trace, ub_notes *notes, ub_error *error);

/* Marks the dense layers of load counts, and drops their unused, warm-up and idle steps. */
bool ub_survey_counts(ub_trace *trace, const ub_trace_hints *hints, ub_notes *notes,
                      ub_error *error);

#endif
