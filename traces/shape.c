#include "traces/shape.h"

#include "traces/model.h"

/* DeepSeek-V3's shape, which dispatch/combine benchmarks commonly use. */
enum { DEFAULT_HIDDEN = 7168, DEFAULT_EXPERTS = 256, DEFAULT_TOPK = 8 };

static bool missing(const char *model, const char *what, const char *key, const char *flag,
                    ub_error *error)
{
    return ub_bad_input(error,
                        "--model %s: it gives no %s (such as \"%s\"); use the config.json of a "
                        "mixture-of-experts model, or add %s",
                        model, what, key, flag);
}

/* A config that lacks a value is likely the wrong file, so no default stands in for it. */
static bool check_model(const ub_workload *w, const char *model, bool has_trace, ub_error *error)
{
    if (!w->experts)
        return missing(model, "number of experts", "n_routed_experts", "--experts", error);
    if (!w->hidden)
        return missing(model, "hidden size", "hidden_size", "--hidden", error);
    if (!w->topk && !has_trace)
        return missing(model, "top-k", "num_experts_per_tok", "--topk", error);
    return true;
}

static bool check_ids(const ub_trace *trace, int experts, const char *path, ub_error *error)
{
    if (trace->largest_id < experts)
        return true;
    size_t at = 0;
    while (trace->ids[at] < experts)
        at++;
    size_t route = at / trace->topk;
    return ub_bad_input(error,
                        "%s: token %zu, layer %zu names expert %d, but the experts are 0 to %d; "
                        "give the trace's own --model, or --experts %d or more",
                        path, route / trace->layers, route % trace->layers, trace->ids[at],
                        experts - 1, trace->largest_id + 1);
}

static bool fit_trace(ub_workload *w, const ub_workload_options *options, const ub_model *model,
                      const ub_trace *trace, ub_notes *notes, ub_error *error)
{
    if (options->topk && options->topk != trace->topk)
        return ub_bad_input(error, "%s is top-%d, but --topk is %d; leave --topk out",
                            options->trace, trace->topk, options->topk);
    if (w->topk && w->topk != trace->topk)
        return ub_bad_input(error,
                            "%s is top-%d, but --model %s is top-%d; give the trace's own model, "
                            "or add --topk %d",
                            options->trace, trace->topk, options->model, w->topk, trace->topk);
    w->topk = trace->topk;
    if (!w->experts) {
        w->experts = trace->largest_id + 1;
        ub_note(notes, "Assumed %d experts, the largest id plus one; --model or --experts sets it.",
                w->experts);
    }
    if (!check_ids(trace, w->experts, options->trace, error))
        return false;
    if (trace->largest_id < w->experts - w->experts / 4 - 1)
        ub_note(notes, "The trace names no expert above %d, so the rest of the %d stay idle.",
                trace->largest_id, w->experts);
    /* One more may be a draft layer. */
    if (model->layers && trace->layers - 1 > model->layers)
        ub_note(notes,
                "The trace has %d layers and the model only %d; check the model, and that the "
                "trace has tokens first.",
                trace->layers, model->layers);
    return true;
}

static void assume_defaults(ub_workload *w, ub_notes *notes)
{
    if (!w->hidden && !w->experts && !w->topk) {
        w->hidden = DEFAULT_HIDDEN;
        w->experts = DEFAULT_EXPERTS;
        w->topk = DEFAULT_TOPK;
        ub_note(notes, "Assumed hidden size %d, %d experts and top-%d; --model sets them.",
                w->hidden, w->experts, w->topk);
    }
    if (!w->hidden) {
        w->hidden = DEFAULT_HIDDEN;
        ub_note(notes, "Assumed hidden size %d; --model or --hidden sets it.", w->hidden);
    }
    if (!w->experts) {
        w->experts = DEFAULT_EXPERTS;
        ub_note(notes, "Assumed %d experts; --model or --experts sets it.", w->experts);
    }
    if (!w->topk) {
        w->topk = w->experts < DEFAULT_TOPK ? w->experts : DEFAULT_TOPK;
        ub_note(notes, "Assumed top-%d; --model or --topk sets it.", w->topk);
    }
}

static bool check_range(const char *what, int value, int most, const char *flag, ub_error *error)
{
    if (value < 0 || value > most)
        return ub_bad_input(error, "%s is %d; give %s from 1 to %d", what, value, flag, most);
    return true;
}

bool ub_shape_settle(ub_workload *workload, const ub_workload_options *options,
                     const ub_trace *trace, ub_notes *notes, ub_error *error)
{
    ub_workload *w = workload;
    ub_model model = {0};
    if (options->model && !ub_model_load(&model, options->model, error))
        return false;
    w->hidden = options->hidden ? options->hidden : model.hidden;
    w->experts = options->experts ? options->experts : model.experts;
    w->topk = options->topk ? options->topk : model.topk;
    if (!check_range("the hidden size", w->hidden, UB_WORKLOAD_MAX_HIDDEN, "--hidden", error) ||
        !check_range("the number of experts", w->experts, UB_WORKLOAD_MAX_EXPERTS, "--experts",
                     error) ||
        !check_range("top-k", w->topk, UB_WORKLOAD_MAX_TOPK, "--topk", error))
        return false;
    if (options->model && !check_model(w, options->model, trace != NULL, error))
        return false;
    if (trace && !fit_trace(w, options, &model, trace, notes, error))
        return false;
    assume_defaults(w, notes);
    if (w->topk > w->experts)
        return ub_bad_input(error, "top-%d needs at least %d experts, not %d; raise --experts%s",
                            w->topk, w->topk, w->experts, trace ? "" : " or lower --topk");
    return true;
}
