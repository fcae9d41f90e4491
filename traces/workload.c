#include "traces/workload.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "scheduler/placement.h"
#include "traces/dealing.h"
#include "traces/input.h"
#include "traces/layers.h"
#include "traces/placement_map.h"
#include "traces/routing.h"
#include "traces/shape.h"

typedef enum { PLACE_CONTIGUOUS, PLACE_BALANCED, PLACE_FROM_FILE } placement_policy;

struct ub_workload_source {
    ub_model shape;
    ub_trace trace;     /* without ids where routing is generated */
    ub_routing routing; /* where it is */
    uint64_t seed;
    placement_policy policy;
    ub_placement_map map;
    int layers[UB_WORKLOAD_MAX_LAYERS];
};

static const ub_trace *trace_of(const ub_workload *w)
{
    return w->source->trace.ids ? &w->source->trace : NULL;
}

/* Balanced routing follows the placement, so the placement cannot be fitted to it in turn. */
static bool follows_placement(const ub_workload *w)
{
    return !trace_of(w) && w->source->routing.kind == UB_ROUTING_BALANCED;
}

static bool check_options(const ub_workload_options *options, ub_error *error)
{
    if (options->trace && options->routing)
        return ub_bad_input(error,
                            "both a trace (%s) and --routing %s were given; give one of them",
                            options->trace, options->routing);
    if (options->ranks < 1)
        return ub_bad_input(error, "--ranks is %d; give 1 or more", options->ranks);
    if (options->tokens < 1)
        return ub_bad_input(error, "--tokens is %d; give 1 or more", options->tokens);
    if (options->steps < 0)
        return ub_bad_input(error, "--steps is %d; give 1 or more", options->steps);
    return true;
}

static bool check_batch_size(const ub_workload *w, ub_error *error)
{
    if ((int64_t)w->ranks * w->tokens > INT32_MAX / w->topk)
        return ub_bad_input(error,
                            "a batch of %d ranks x %d tokens x top-%d is too big for memory: the "
                            "limit is %d rows; lower --tokens or --ranks",
                            w->ranks, w->tokens, w->topk, INT32_MAX);
    return true;
}

static bool check_layer(const ub_trace *trace, int layer, ub_error *error)
{
    if (layer < trace->layers && !trace->dense[layer])
        return true;
    char list[256];
    ub_layers_spell(trace->dense, trace->layers, false, list, sizeof list);
    return ub_bad_input(error, "--layers: layer %d is %s; choose from the trace's MoE layers, %s",
                        layer, layer < trace->layers ? "dense" : "not in the trace", list);
}

static bool choose_layers(ub_workload *w, const char *list, ub_error *error)
{
    const ub_trace *trace = trace_of(w);
    bool chosen[UB_WORKLOAD_MAX_LAYERS] = {false};
    if (list && !ub_layers_parse(list, chosen, error))
        return false;
    for (int layer = 0; !list && layer < (trace ? trace->layers : 1); layer++)
        chosen[layer] = !trace || !trace->dense[layer];

    w->layers = w->source->layers;
    for (int layer = 0; layer < UB_WORKLOAD_MAX_LAYERS; layer++) {
        if (!chosen[layer])
            continue;
        if (trace && !check_layer(trace, layer, error))
            return false;
        w->layers[w->layer_count++] = layer;
    }
    return true;
}

static bool choose_policy(ub_workload *w, const char *placement, ub_notes *notes, ub_error *error)
{
    ub_workload_source *source = w->source;
    if (!placement || !strcasecmp(placement, "contiguous")) {
        source->policy = PLACE_CONTIGUOUS;
        return true;
    }
    if (!strcasecmp(placement, "balanced")) {
        source->policy = PLACE_BALANCED;
        return true;
    }
    if (access(placement, F_OK) != 0)
        return ub_bad_input(error,
                            "unknown placement \"%s\", and no such file; give contiguous, balanced "
                            "or the path of a JSON map",
                            placement);
    source->policy = PLACE_FROM_FILE;
    return ub_placement_map_read(&source->map, placement, w, trace_of(w), notes, error);
}

static bool count_slots(ub_workload *w, const ub_workload_options *options, ub_error *error)
{
    int64_t fewest = ((int64_t)w->experts + w->ranks - 1) / w->ranks * w->ranks;
    int64_t slots = options->slots ? options->slots : fewest;
    if (w->source->policy == PLACE_FROM_FILE) {
        slots = w->source->map.slots;
        if (options->slots && options->slots != slots)
            return ub_bad_input(error, "--slots is %d, but %s has %" PRId64 "; leave --slots out",
                                options->slots, options->placement, slots);
        if (slots % w->ranks)
            return ub_bad_input(error,
                                "--placement %s: its %" PRId64 " slots do not divide among %d "
                                "ranks; give the --ranks that it was made for",
                                options->placement, slots, w->ranks);
    }
    if (slots < w->experts)
        return ub_bad_input(error,
                            "--slots %" PRId64 " cannot hold %d experts; it counts the slots of "
                            "all ranks, so give %" PRId64 " or more",
                            slots, w->experts, fewest);
    if (slots % w->ranks)
        return ub_bad_input(error,
                            "--slots %" PRId64 " does not divide among %d ranks; give a multiple, "
                            "such as %" PRId64,
                            slots, w->ranks, (slots / w->ranks + 1) * w->ranks);
    if (slots > UB_WORKLOAD_MAX_SLOTS || slots / w->ranks > UB_WORKLOAD_MAX_SLOTS_PER_RANK)
        return ub_bad_input(error,
                            "%" PRId64 " slots on %d rank%s are over the limit of %d in all and %d "
                            "a rank; lower --slots, --experts or --ranks",
                            slots, w->ranks, ub_plural(w->ranks), UB_WORKLOAD_MAX_SLOTS,
                            UB_WORKLOAD_MAX_SLOTS_PER_RANK);
    w->slots_per_rank = (int)(slots / w->ranks);
    return true;
}

static bool has_replicas(const ub_workload *w)
{
    if (w->source->policy != PLACE_FROM_FILE)
        return w->ranks > 1 && w->ranks * w->slots_per_rank > w->experts;
    for (int i = 0; i < w->layer_count; i++) {
        const int32_t *slot_expert = ub_placement_map_row(&w->source->map, w->layers[i]);
        int filled = 0;
        for (int slot = 0; slot < w->source->map.slots; slot++)
            filled += slot_expert[slot] >= 0;
        if (filled > w->experts)
            return true;
    }
    return false;
}

static void note_placement(const ub_workload *w, const ub_workload_options *options,
                           ub_notes *notes)
{
    placement_policy policy = w->source->policy;
    int usable = w->slots_per_rank < w->experts ? w->slots_per_rank : w->experts;
    int spare = w->ranks * usable - w->experts;
    if (!options->placement)
        ub_note(notes, "Placed the experts in order, %d a rank; --placement changes that.", usable);
    if (policy == PLACE_BALANCED && follows_placement(w))
        ub_note(notes,
                "The placement is fitted to equal loads, since balanced routing follows it.");
    else if (policy == PLACE_BALANCED)
        ub_note(notes, "The placement is fitted to the very tokens replayed, which flatters it.");
    if (policy != PLACE_FROM_FILE && spare > 0)
        ub_note(notes, "Filled %d spare slot%s with replicas of %s.", spare, ub_plural(spare),
                policy == PLACE_BALANCED ? "the busiest experts"
                                         : "the experts in order, regardless of load");
    if (policy != PLACE_FROM_FILE && usable < w->slots_per_rank)
        ub_note(notes, "Each rank holds every expert once and leaves %d slot%s empty.",
                w->slots_per_rank - usable, ub_plural(w->slots_per_rank - usable));
    if (has_replicas(w))
        ub_note(notes,
                "A token picks among an expert's copies by (source rank + token) mod copies.");
}

static bool settle(ub_workload *w, const ub_workload_options *options, ub_notes *notes,
                   ub_error *error)
{
    ub_workload_source *source = w->source;
    if (!ub_shape_read(&source->shape, &source->trace, options, notes, error) ||
        !ub_shape_complete(&source->shape, true, notes, error))
        return false;
    w->hidden = source->shape.hidden;
    w->experts = source->shape.experts;
    w->topk = source->shape.topk;
    const ub_trace *trace = trace_of(w);
    if (!check_batch_size(w, error) || !choose_layers(w, options->layers, error) ||
        !choose_policy(w, options->placement, notes, error) || !count_slots(w, options, error))
        return false;
    if (trace ? !ub_dealing_plan(w, options, trace, notes, error)
              : !ub_routing_parse(&source->routing, options, w, notes, error))
        return false;
    note_placement(w, options, notes);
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
        ub_trace_free(&workload->source->trace);
        ub_placement_map_free(&workload->source->map);
        free(workload->source);
    }
    *workload = (ub_workload){0};
}

/* A batch of any routing but balanced. */
static bool draw_batch(const ub_workload *w, int layer, int step, int32_t *ids)
{
    const ub_trace *trace = trace_of(w);
    return trace ? ub_dealing_batch(w, trace, w->source->seed, layer, step, ids)
                 : ub_routing_draw(&w->source->routing, w, layer, step, ids);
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
    if (w->source->policy == PLACE_FROM_FILE) {
        const ub_placement_map *map = &w->source->map;
        memcpy(slot_expert, ub_placement_map_row(map, layer), map->slots * sizeof *slot_expert);
        return true;
    }
    if (w->source->policy == PLACE_CONTIGUOUS) {
        ub_place_contiguous(w->experts, w->ranks, w->slots_per_rank, slot_expert);
        return true;
    }
    uint64_t *load = calloc((size_t)w->experts, sizeof *load);
    bool ok = load && measure_load(w, layer, load) &&
              ub_place_balanced(load, w->experts, w->ranks, w->slots_per_rank, slot_expert);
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
