/* A part of a trace, as --fit names it. It counts tokens or, in load counts, steps. */
#ifndef UB_TRACES_PLACEMENT_PART_H
#define UB_TRACES_PLACEMENT_PART_H

#include "traces/trace.h"

typedef struct {
    int first, end;
    bool is_rest; /* everything but those */
} ub_part;

static inline int ub_part_length(const ub_trace *trace)
{
    return trace->ids ? trace->tokens : trace->count_steps;
}

static inline const char *ub_part_unit(const ub_trace *trace)
{
    return trace->ids ? "token" : "step";
}

static inline int ub_part_size(ub_part part, const ub_trace *trace)
{
    return part.is_rest ? ub_part_length(trace) - (part.end - part.first) : part.end - part.first;
}

/* The trace's number for the part's i-th token or step. */
static inline int ub_part_at(ub_part part, int i)
{
    if (!part.is_rest)
        return part.first + i;
    return i < part.first ? i : i + (part.end - part.first);
}

/* `fit` is a share such as 0.5 or 50%, or a range such as 0-999. NULL is the whole trace; anything
 * else must leave a rest. */
bool ub_part_parse(ub_part *part, const char *fit, const ub_trace *trace, ub_error *error);

/* Leaves only the rest in the trace, with its steps numbered from 0. */
void ub_part_remove(ub_part part, ub_trace *trace);

#endif
