#include "traces/parts.h"

#include <string.h>

#include "traces/array_trace.h"
#include "traces/input.h"

/* `pointer` is the address of a trace's column. */
static bool make_filled(void *pointer, uint64_t count, size_t item_bytes, int byte, ub_error *error)
{
    void *items = NULL;
    if (!ub_input_resize(&items, count, item_bytes, error))
        return false;
    memcpy(pointer, &(void *){memset(items, byte, count * item_bytes)}, sizeof items);
    return true;
}

static bool copy_column(int32_t **column, const int32_t *from, int tokens, ub_error *error)
{
    if (from && !ub_input_resize(column, (uint64_t)tokens, sizeof *from, error))
        return false;
    if (from)
        memcpy(*column, from, tokens * sizeof *from);
    return true;
}

/* Like `model`, but with `layers` layers that hold nothing. */
static bool make_blank(ub_trace *trace, const ub_trace *model, int layers, ub_error *error)
{
    *trace = (ub_trace){.tokens = model->tokens,
                        .layers = layers,
                        .topk = model->topk,
                        .count_steps = model->count_steps,
                        .experts = model->experts};
    if (model->counts)
        return make_filled(&trace->counts, (uint64_t)trace->count_steps * layers * trace->experts,
                           sizeof *trace->counts, 0, error);
    uint64_t ids = (uint64_t)trace->tokens * layers * trace->topk;
    return make_filled(&trace->ids, ids, sizeof *trace->ids, 0xff, error) &&
           (!model->weights || make_filled(&trace->weights, ids, sizeof(float), 0, error)) &&
           copy_column(&trace->source_rank, model->source_rank, trace->tokens, error) &&
           copy_column(&trace->step, model->step, trace->tokens, error);
}

static void copy_layers(ub_trace *trace, int first_layer, const ub_trace *part)
{
    size_t width = (size_t)(part->counts ? part->experts : part->topk), run = part->layers * width;
    for (size_t row = 0; row < (size_t)(part->counts ? part->count_steps : part->tokens); row++) {
        size_t to = (row * trace->layers + first_layer) * width;
        if (part->counts)
            memcpy(trace->counts + to, part->counts + row * run, run * sizeof *part->counts);
        else
            memcpy(trace->ids + to, part->ids + row * run, run * sizeof *part->ids);
        if (part->weights)
            memcpy(trace->weights + to, part->weights + row * run, run * sizeof *part->weights);
    }
}

bool ub_trace_set_layer(ub_trace *trace, int layer, int layers, const ub_trace *part,
                        ub_error *error)
{
    char shape[128];
    ub_trace_spell_shape(part, shape, sizeof shape);
    if (part->layers != 1)
        return ub_bad_input(error,
                            "it is named as one layer, but reads as %s; --axes names its "
                            "axes, as in token,token,topk",
                            shape);
    if (!trace->layers && !make_blank(trace, part, layers, error))
        return false;
    if (part->tokens != trace->tokens || part->topk != trace->topk ||
        part->count_steps != trace->count_steps ||
        (part->counts && part->experts != trace->experts))
        return ub_bad_input(error,
                            "it reads as %s, unlike the layers before it; every layer needs "
                            "the same shape",
                            shape);
    if (!part->weights != !trace->weights)
        return ub_bad_input(error, "only some layers have weights; give all or none");
    copy_layers(trace, layer, part);
    return true;
}

bool ub_trace_check_stacked(const ub_trace *trace, const ub_trace_hints *hints, ub_error *error)
{
    uint64_t rows = 0;
    for (int layer = 0; trace->counts && !hints->axes && layer < trace->layers; layer++) {
        uint64_t sum = 0;
        for (int expert = 0; expert < trace->experts; expert++)
            sum += trace->counts[(size_t)layer * trace->experts + expert];
        if (sum && rows && sum != rows)
            return ub_bad_input(error,
                                "each layer has a vector, and their sums differ; give --axes "
                                "expert for load counts, or --axes token for top-1 ids");
        rows = sum ? sum : rows;
    }
    return true;
}

bool ub_trace_widen(ub_trace *trace, int layers, ub_error *error)
{
    if (trace->layers >= layers)
        return true;
    ub_trace narrow = *trace;
    bool ok = make_blank(trace, &narrow, layers, error);
    if (ok)
        copy_layers(trace, 0, &narrow);
    ub_trace_free(&narrow);
    return ok;
}

void ub_trace_drop_tokens(ub_trace *trace, const uint8_t *marks)
{
    size_t width = (size_t)trace->layers * trace->topk, kept = 0;
    for (size_t token = 0; token < (size_t)trace->tokens; token++) {
        if (marks[token] || kept++ == token)
            continue;
        size_t to = kept - 1;
        memcpy(trace->ids + to * width, trace->ids + token * width, width * sizeof *trace->ids);
        if (trace->weights)
            memcpy(trace->weights + to * width, trace->weights + token * width,
                   width * sizeof *trace->weights);
        if (trace->source_rank)
            trace->source_rank[to] = trace->source_rank[token];
        if (trace->step)
            trace->step[to] = trace->step[token];
    }
    trace->tokens = (int)kept;
    ub_trace_number_steps(trace);
}

void ub_trace_number_steps(ub_trace *trace)
{
    int32_t pass = -1, given = 0;
    for (int token = 0; trace->step && token < trace->tokens; token++) {
        pass += token == 0 || trace->step[token] != given;
        given = trace->step[token];
        trace->step[token] = pass;
    }
}
