/* A folder in which each rank wrote a file of its own. */
#ifndef UB_TRACES_FOLDER_RANKS_H
#define UB_TRACES_FOLDER_RANKS_H

#include "traces/trace.h"

/* The number that follows "rank" in a name, or -1 unless there is exactly one such. */
int ub_rank_in_name(const char *name);

/* Makes `rank` the source of every token of `part`. */
bool ub_trace_give_rank(ub_trace *part, int rank, ub_error *error);

/* For ranks that stand end to end, each with steps of its own: the n-th step of every rank becomes
 * step n. */
bool ub_trace_merge_steps(ub_trace *trace, ub_error *error);

#endif
