#include "traces/dealing.h"

#include <inttypes.h>
#include <string.h>

#include "traces/input.h"
#include "traces/random.h"

bool ub_dealing_plan(ub_workload *workload, const ub_workload_options *options,
                     const ub_trace *trace, ub_notes *notes, ub_error *error)
{
    int batch_tokens = workload->ranks * workload->tokens;
    int whole_batches = trace->tokens / batch_tokens;
    int steps = options->steps ? options->steps : whole_batches ? whole_batches : 1;
    workload->steps = steps;
    if (steps > whole_batches && !ub_random_prepare(error)) {
        ub_error_prefix(error,
                        "the trace has %d tokens and the run needs %" PRId64 "; lower --ranks, "
                        "--tokens or --steps, since it cannot be resampled",
                        trace->tokens, (int64_t)steps * batch_tokens);
        return false;
    }

    if (whole_batches == 0) {
        ub_note(notes,
                "The trace has %d token%s and a batch needs %d, so whole tokens are resampled "
                "with seed %" PRIu64 " and dealt to the ranks.",
                trace->tokens, ub_plural(trace->tokens), batch_tokens, options->seed);
        return true;
    }
    ub_note(notes, "The trace names no source ranks, so each rank is dealt a run of %d token%s.",
            workload->tokens, ub_plural(workload->tokens));
    if (steps > whole_batches)
        ub_note(notes,
                "The trace's %d tokens fill %d of the %d steps of %d tokens, so the rest are "
                "resampled with seed %" PRIu64 ".",
                trace->tokens, whole_batches, steps, batch_tokens, options->seed);
    else if (trace->tokens > steps * batch_tokens)
        ub_note(notes,
                "Replayed %d step%s of %d tokens a layer, leaving %d of the trace's %d over.",
                steps, ub_plural(steps), batch_tokens, trace->tokens - steps * batch_tokens,
                trace->tokens);
    return true;
}

bool ub_dealing_batch(const ub_workload *workload, const ub_trace *trace, uint64_t seed, int layer,
                      int step, int32_t *ids)
{
    int batch_tokens = workload->ranks * workload->tokens;
    ub_random *random = NULL;
    if (step >= trace->tokens / batch_tokens) {
        /* Not keyed by the layer: a step sends the same tokens through every layer. */
        random = ub_random_open(seed, UB_DRAW_RESAMPLING, 0, step);
        if (!random)
            return false;
    }
    for (int i = 0; i < batch_tokens; i++, ids += trace->topk) {
        int token = random ? ub_random_below(random, trace->tokens) : step * batch_tokens + i;
        memcpy(ids, ub_trace_route(trace, token, layer), trace->topk * sizeof *ids);
    }
    if (random)
        ub_random_close(random);
    return true;
}
