/* The steps of ub_trace_read. A reader fills in the shape and the ids; the survey, the rest. */
#ifndef UB_TRACES_READERS_H
#define UB_TRACES_READERS_H

#include <stdio.h>

#include "traces/trace.h"

#define UB_NPY_MAGIC "\x93NUMPY"

/* Ends a message whose subject is the form that was found. */
#define UB_UNSUPPORTED                                                                             \
    " is not a supported form; supported are .npy of expert ids shaped [tokens][layers][top-k] "   \
    "or [tokens][top-k], and JSONL with a line per token that holds a [layers][top-k] array"

#define UB_ID_RULE "an expert id is a whole number from 0 to 65535, or -1 for no expert"

bool ub_read_npy(ub_trace *trace, FILE *file, uint64_t size_bytes, ub_notes *notes,
                 ub_error *error);

/* JSON, JSONL or CSV. `file` may be a pipe. */
bool ub_read_text(ub_trace *trace, FILE *file, const ub_trace_hints *hints, ub_notes *notes,
                  ub_error *error);

/* Makes room for `tokens` tokens of the trace's layers and top-k, keeping the ids so far. */
bool ub_trace_reserve(ub_trace *trace, uint64_t tokens, ub_error *error);

/* Finds dense layers and padding, and refuses numbers that cannot be routing. */
bool ub_trace_survey(ub_trace *trace, ub_notes *notes, ub_error *error);

#endif
