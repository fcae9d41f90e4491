#include "traces/workload/drawing.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "io/input.h"
#include "traces/layers.h"
#include "traces/workload/matching.h"
#include "traces/workload/sampling.h"

/* Adds one row of counts to load[experts], unless that is NULL, and returns the row's sum. */
static double add_row(const ub_trace *trace, int step, int layer, double *load)
{
    const uint64_t *row = trace->counts + ((size_t)step * trace->layers + layer) * trace->experts;
    double sum = 0;
    for (int expert = 0; expert < trace->experts; expert++) {
        sum += (double)row[expert];
        if (load)
            load[expert] += (double)row[expert];
    }
    return sum;
}

/* A layer that a step did not count takes its load over all steps, or all earlier ones. Returns the
 * sum. */
static double find_load(const ub_drawing *drawing, int layer, int step, double *load)
{
    const ub_trace *trace = drawing->trace;
    memset(load, 0, (size_t)trace->experts * sizeof *load);
    double sum = add_row(trace, drawing->used_steps[step % drawing->used_count], layer, load);
    if (sum > 0)
        return sum;
    for (int i = 0; i < drawing->used_count && (i < step || !drawing->hides_future); i++)
        sum += add_row(trace, drawing->used_steps[i], layer, load);
    return sum;
}

static bool draw(const ub_drawing *drawing, const ub_workload *w, int layer, int step, int32_t *ids,
                 int64_t *missed)
{
    double *load = calloc((size_t)w->experts, sizeof *load);
    if (!load)
        return false;
    if (find_load(drawing, layer, step, load) == 0) /* nothing is known yet */
        for (int expert = 0; expert < w->experts; expert++)
            load[expert] = 1;
    bool ok = ub_match_loads(drawing->shape, load, w->ranks * w->tokens,
                             ub_rng_for(drawing->seed, UB_RNG_MATCHING, layer, step), ids, missed);
    free(load);
    return ok;
}

bool ub_drawing_batch(const ub_drawing *drawing, const ub_workload *workload, int layer, int step,
                      int32_t *ids)
{
    return draw(drawing, workload, layer, step, ids, NULL);
}

static bool find_used_steps(ub_drawing *drawing)
{
    const ub_trace *trace = drawing->trace;
    drawing->used_steps = calloc((size_t)trace->count_steps, sizeof *drawing->used_steps);
    for (int step = 0; drawing->used_steps && step < trace->count_steps; step++) {
        int layer = 0;
        while (layer < trace->layers && add_row(trace, step, layer, NULL) == 0)
            layer++;
        if (layer < trace->layers)
            drawing->used_steps[drawing->used_count++] = step;
    }
    return drawing->used_steps != NULL;
}

/* How hard a load is to match: the picks of each group's busiest expert, over those of all experts.
 * Past top-groups / top-k, it cannot be done. */
static double crowding(const ub_model *shape, const double *load, double sum)
{
    int size = shape->groups ? shape->experts / shape->groups : shape->experts;
    double busiest = 0, all_busiest = 0;
    for (int first = 0; first < shape->experts; first += size) {
        double most = 0;
        for (int expert = first; expert < first + size; expert++)
            most = fmax(most, load[expert]);
        busiest = fmax(busiest, most);
        all_busiest += most;
    }
    return fmax(busiest, shape->groups ? all_busiest / shape->top_groups : 0) / sum;
}

static int hardest_step(const ub_drawing *drawing, int layer, int steps, double *load)
{
    int hardest = 0;
    double most = 0;
    for (int step = 0; step < steps && step < drawing->used_count; step++) {
        double sum = find_load(drawing, layer, step, load);
        double crowded = crowding(drawing->shape, load, sum);
        hardest = crowded > most ? step : hardest;
        most = fmax(most, crowded);
    }
    return hardest;
}

/* Drawing every batch twice would cost too much, so each layer's hardest step stands for it. */
static bool note_misses(const ub_drawing *drawing, const ub_workload *w, ub_notes *notes)
{
    size_t picks = (size_t)w->ranks * w->tokens * w->topk;
    int32_t *ids = calloc(picks, sizeof *ids);
    double *load = calloc((size_t)w->experts, sizeof *load);
    bool ok = ids && load, misses[UB_WORKLOAD_MAX_LAYERS] = {false};
    int64_t most = 0;
    for (int i = 0; ok && i < w->layer_count; i++) {
        int layer = w->layers[i];
        int64_t missed = 0;
        ok = draw(drawing, w, layer, hardest_step(drawing, layer, w->steps, load), ids, &missed);
        misses[layer] = missed > 0;
        most = missed > most ? missed : most;
    }
    free(ids);
    free(load);
    char list[256];
    ub_layers_spell(misses, drawing->trace->layers, true, list, sizeof list);
    if (most)
        ub_note(notes,
                "The counts of layer%s %s could not be matched with %d distinct experts a token%s: "
                "up to %.2g%% of a batch's picks go to other experts. Check the model and top-k.",
                strpbrk(list, ",-") ? "s" : "", list, w->topk,
                drawing->shape->groups ? " within the group limits" : "",
                100 * (double)most / (double)picks);
    return ok;
}

static void note_steps(const ub_drawing *drawing, const ub_workload *w, ub_notes *notes)
{
    int used = drawing->used_count, steps = w->steps < used ? w->steps : used, gaps = 0;
    double picks = 0;
    for (int step = 0; step < steps; step++)
        for (int i = 0; i < w->layer_count; i++) {
            double sum = add_row(drawing->trace, drawing->used_steps[step], w->layers[i], NULL);
            gaps += sum == 0;
            picks += sum;
        }
    if (drawing->trace->count_steps > 1)
        ub_note(notes, "Of the counts' %d steps, %d counted anything; %s.",
                drawing->trace->count_steps, used,
                w->steps == used  ? "each of those is a batch"
                : w->steps < used ? "the first of those are the batches"
                                  : "those are the batches, in turn and then over again");
    if (gaps)
        ub_note(notes,
                "Where a step counted nothing in a layer (%d time%s), the layer's load over "
                "all steps stands in.",
                gaps, ub_plural(gaps));
    double tokens = picks / w->topk / fmax((double)steps * w->layer_count - gaps, 1);
    if (picks > 0 && 2 * tokens < (double)w->ranks * w->tokens)
        ub_note(notes,
                "A step counted only about %.0f tokens, so chance in the counts is scaled up too, "
                "which overstates the imbalance.",
                tokens);
}

bool ub_drawing_plan(ub_drawing *drawing, ub_workload *workload, const ub_workload_options *options,
                     const ub_trace *trace, const ub_model *shape, ub_notes *notes, ub_error *error)
{
    *drawing = (ub_drawing){.trace = trace,
                            .shape = shape,
                            .seed = options->seed,
                            .hides_future = options->hides_future};
    if (!find_used_steps(drawing))
        return ub_failed(error, "out of memory");
    if (drawing->used_count == 0)
        return ub_bad_input(error, "%s: every count is 0; was recording switched on?",
                            options->trace);
    workload->steps = options->steps ? options->steps : drawing->used_count;
    ub_note(notes,
            "The file has load counts, not tokens, so tokens are drawn with seed %" PRIu64
            " to match the counts, scaled to %d tokens a batch.",
            options->seed, workload->ranks * workload->tokens);
    if (shape->groups)
        ub_assume(notes, "Each token keeps to %d of the model's %d groups of experts.",
                  shape->top_groups, shape->groups);
    note_steps(drawing, workload, notes);
    return note_misses(drawing, workload, notes) || ub_failed(error, "out of memory");
}

void ub_drawing_free(ub_drawing *drawing)
{
    free(drawing->used_steps);
    *drawing = (ub_drawing){0};
}
