#include "traces/trace.h"

#include <stdio.h>
#include <stdlib.h>

void ub_trace_free(ub_trace *trace)
{
    free(trace->ids);
    free(trace->weights);
    free(trace->source_rank);
    free(trace->step);
    free(trace->counts);
    *trace = (ub_trace){0};
}

static void *copy_of(const void *items, size_t bytes, bool *ok)
{
    void *copy = items ? malloc(bytes) : NULL;
    *ok &= copy || !items;
    return copy ? memcpy(copy, items, bytes) : NULL;
}

bool ub_trace_copy(ub_trace *copy, const ub_trace *trace)
{
    size_t tokens = (size_t)trace->tokens, picks = tokens * trace->layers * trace->topk;
    size_t counts = (size_t)trace->count_steps * trace->layers * trace->experts;
    bool ok = true;
    *copy = *trace;
    copy->ids = copy_of(trace->ids, picks * sizeof *trace->ids, &ok);
    copy->weights = copy_of(trace->weights, picks * sizeof *trace->weights, &ok);
    copy->source_rank = copy_of(trace->source_rank, tokens * sizeof *trace->source_rank, &ok);
    copy->step = copy_of(trace->step, tokens * sizeof *trace->step, &ok);
    copy->counts = copy_of(trace->counts, counts * sizeof *trace->counts, &ok);
    return ok;
}

const char *ub_trace_spell_shape(const ub_trace *trace, char *text, size_t size)
{
    if (trace->counts)
        snprintf(text, size, "load counts of %d step%s, %d layer%s, %d expert%s",
                 trace->count_steps, ub_plural(trace->count_steps), trace->layers,
                 ub_plural(trace->layers), trace->experts, ub_plural(trace->experts));
    else
        snprintf(text, size, "%d token%s, %d layer%s, top-%d", trace->tokens,
                 ub_plural(trace->tokens), trace->layers, ub_plural(trace->layers), trace->topk);
    return text;
}

int ub_trace_end_of_step(const ub_trace *trace, int first)
{
    int end = trace->step ? first : trace->tokens;
    while (end < trace->tokens && trace->step[end] == trace->step[first])
        end++;
    return end;
}

int ub_trace_steps(const ub_trace *trace)
{
    int steps = trace->count_steps;
    for (int token = 0; trace->step && token < trace->tokens; steps++)
        token = ub_trace_end_of_step(trace, token);
    return steps;
}

int ub_trace_ranks(const ub_trace *trace)
{
    int ranks = 0;
    for (int token = 0; trace->source_rank && token < trace->tokens; token++)
        if (trace->source_rank[token] >= ranks)
            ranks = trace->source_rank[token] + 1;
    return ranks;
}

bool ub_trace_step_has_load(const ub_trace *trace, int step)
{
    const uint64_t *counts = ub_trace_counts(trace, step, 0);
    for (size_t i = 0; i < (size_t)trace->layers * trace->experts; i++)
        if (counts[i])
            return true;
    return false;
}
