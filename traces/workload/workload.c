#include "traces/workload/workload.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "io/input.h"
#include "traces/layers.h"
#include "traces/workload/control.h"
#include "traces/workload/dealing.h"
#include "traces/workload/drawing.h"
#include "traces/workload/placing.h"
#include "traces/workload/routing.h"
#include "traces/workload/sampling.h"
#include "traces/workload/shape.h"

struct ub_workload_source {
    ub_model shape;
    ub_trace trace;     /* empty where routing is generated */
    bool borrows_trace; /* from a ub_reading */
    /* One of these three makes the batches: from ids, from counts, or from nothing. */
    ub_dealing dealing;
    ub_drawing drawing;
    ub_routing routing;
    uint64_t seed;
    ub_placing placing;
    int layers[UB_WORKLOAD_MAX_LAYERS];
};

static const ub_trace *trace_of(const ub_workload *w)
{
    return w->source->trace.layers ? &w->source->trace : NULL;
}

/* Balanced routing follows the placement, so the placement cannot be fitted to it in turn. */
static bool follows_placement(const ub_workload *w)
{
    return !trace_of(w) && w->source->routing.kind == UB_ROUTING_BALANCED;
}

static bool check_one_source(const ub_workload_options *options, ub_error *error)
{
    return !options->trace || !options->routing ||
           ub_bad_input(error, "both a trace (%s) and --routing %s were given; give one of them",
                        options->trace, options->routing);
}

bool ub_reading_open(ub_reading *reading, const ub_workload_options *options, ub_error *error)
{
    *reading = (ub_reading){0};
    return check_one_source(options, error) &&
           ub_shape_read_for_calls(&reading->shape, &reading->trace, options, &reading->notes,
                                   error);
}

void ub_reading_close(ub_reading *reading)
{
    ub_trace_free(&reading->trace);
    ub_trace_free(&reading->rest);
    ub_notes_free(&reading->notes);
}

static bool check_options(const ub_workload_options *options, ub_error *error)
{
    if (!check_one_source(options, error))
        return false;
    if (options->ranks < 1)
        return ub_bad_input(error, "--ranks is %d; give 1 or more", options->ranks);
    if (options->tokens < 0)
        return ub_bad_input(error, "--tokens is %d; give 1 or more", options->tokens);
    if (options->steps < 0)
        return ub_bad_input(error, "--steps is %d; give 1 or more", options->steps);
    return true;
}

static bool plan_batches(ub_workload *w, const ub_workload_options *options, ub_notes *notes,
                         ub_error *error)
{
    ub_workload_source *source = w->source;
    const ub_trace *trace = &source->trace;
    if (options->batches == UB_BATCHES_RECORDED && !trace->step && !trace->source_rank)
        return ub_bad_input(error, "--batches recorded needs a trace whose tokens have steps or "
                                   "source ranks; leave it out");
    if (trace->ids)
        return ub_dealing_plan(&source->dealing, w, options, trace, notes, error);
    if (!ub_shape_settle_tokens(w, notes, error))
        return false;
    return trace->counts
               ? ub_drawing_plan(&source->drawing, w, options, trace, &source->shape, notes, error)
               : ub_routing_parse(&source->routing, options, &source->shape, notes, error);
}

/* --fit cuts its part out of the trace, so it gets a copy. */
static bool take_trace(ub_workload_source *source, const ub_workload_options *options,
                       ub_notes *notes, ub_error *error)
{
    const ub_reading *reading = options->reading;
    if (!reading)
        return ub_shape_read_for_calls(&source->shape, &source->trace, options, notes, error);
    ub_notes_add_all(notes, &reading->notes);
    source->shape = reading->shape;
    source->trace = reading->trace;
    source->borrows_trace = !options->fit;
    return source->borrows_trace || ub_trace_copy(&source->trace, &reading->trace) ||
           ub_failed(error, "out of memory");
}

/* What --fit leaves is the same for all workloads of a reading, so one copy serves them. */
static void share_rest(ub_workload_source *source, ub_reading *reading)
{
    if (reading->rest.layers)
        ub_trace_free(&source->trace);
    else
        reading->rest = source->trace;
    source->trace = reading->rest;
    source->borrows_trace = true;
}

static bool settle(ub_workload *w, const ub_workload_options *options, ub_notes *notes,
                   ub_error *error)
{
    ub_workload_source *source = w->source;
    if (!take_trace(source, options, notes, error))
        return false;
    w->hidden = source->shape.hidden;
    w->experts = source->shape.experts;
    w->topk = source->shape.topk;
    w->layers = source->layers;
    w->is_from_counts = source->trace.counts != NULL;
    if (!ub_layers_choose(trace_of(w), options->layers, w->layers, &w->layer_count, error) ||
        !ub_placing_plan(&source->placing, w, options, &source->shape, &source->trace, notes,
                         error))
        return false;
    if (options->reading && options->fit)
        share_rest(source, options->reading);
    notes = options->batch_notes ? options->batch_notes : notes;
    if (!plan_batches(w, options, notes, error))
        return false;
    ub_placing_note(&source->placing, w, options, follows_placement(w), notes);
    return true;
}

bool ub_workload_open(ub_workload *workload, const ub_workload_options *options, ub_notes *notes,
                      ub_error *error)
{
    *workload = (ub_workload){.ranks = options->ranks,
                              .tokens = options->tokens,
                              .steps = options->steps ? options->steps : 1};
    if (!check_options(options, error))
        return false;
    workload->source = calloc(1, sizeof *workload->source);
    if (!workload->source)
        return ub_failed(error, "out of memory");
    workload->source->seed = options->seed;
    if (settle(workload, options, notes, error))
        return true;
    ub_workload_close(workload);
    return false;
}

void ub_workload_close(ub_workload *workload)
{
    if (workload->source) {
        ub_dealing_free(&workload->source->dealing);
        ub_drawing_free(&workload->source->drawing);
        if (!workload->source->borrows_trace)
            ub_trace_free(&workload->source->trace);
        ub_placing_free(&workload->source->placing);
        free(workload->source);
    }
    *workload = (ub_workload){0};
}

/* A batch of any routing but balanced. */
static bool draw_batch(const ub_workload *w, int layer, int step, int32_t *ids)
{
    const ub_workload_source *source = w->source;
    bool ok = source->trace.ids
                  ? ub_dealing_batch(&source->dealing, w, layer, step, ids, NULL, NULL)
              : source->trace.counts ? ub_drawing_batch(&source->drawing, w, layer, step, ids)
                                     : ub_routing_draw(&source->routing, w, layer, step, ids);
    return ok &&
           ub_control_apply(w->control, &source->shape, ids, w->ranks * w->tokens, (size_t)w->topk,
                            ub_rng_for(source->seed, UB_RNG_CONTROL, layer, step), NULL);
}

static bool measure_load(const ub_workload *w, int layer, uint64_t *load)
{
    if (follows_placement(w)) {
        for (int expert = 0; expert < w->experts; expert++)
            load[expert] = 1;
        return true;
    }
    size_t count = (size_t)w->ranks * w->tokens * w->topk;
    int32_t *ids = calloc(count, sizeof *ids);
    bool ok = ids != NULL;
    for (int step = 0; ok && step < w->steps; step++) {
        ok = draw_batch(w, layer, step, ids);
        for (size_t i = 0; ok && i < count; i++)
            if (ids[i] >= 0)
                load[ids[i]]++;
    }
    free(ids);
    return ok;
}

bool ub_workload_placement(const ub_workload *workload, int layer, int32_t *slot_expert,
                           ub_error *error)
{
    const ub_workload *w = workload;
    const ub_placing *placing = &w->source->placing;
    uint64_t *load = calloc((size_t)w->experts, sizeof *load);
    bool ok = load && (!ub_placing_needs_load(placing) || measure_load(w, layer, load)) &&
              ub_placing_fill(placing, w, layer, load, slot_expert);
    free(load);
    return ok || ub_failed(error, "out of memory while placing the experts of layer %d", layer);
}

bool ub_workload_batch(const ub_workload *workload, int layer, int step, int32_t *ids,
                       ub_error *error)
{
    const ub_workload *w = workload;
    bool ok;
    if (follows_placement(w)) {
        int32_t *slot_expert = calloc((size_t)w->ranks * w->slots_per_rank, sizeof *slot_expert);
        ok = slot_expert && ub_workload_placement(w, layer, slot_expert, error) &&
             ub_routing_balance(&w->source->routing, w, slot_expert, layer, step, ids);
        free(slot_expert);
    } else {
        ok = draw_batch(w, layer, step, ids);
    }
    return ok || ub_failed(error, "out of memory while routing layer %d, step %d", layer, step);
}

bool ub_workload_recorded(const ub_workload *workload, int layer, int step, int *rank_tokens,
                          float *weights, ub_error *error)
{
    return ub_dealing_batch(&workload->source->dealing, workload, layer, step, NULL,
                            workload->has_weights ? weights : NULL, rank_tokens) ||
           ub_failed(error, "out of memory while dealing layer %d, step %d", layer, step);
}
