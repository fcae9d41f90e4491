/* Tells routing from what is only shaped like it: dense layers, padding, masks and counts. */
#include "traces/input.h"
#include "traces/layers.h"
#include "traces/readers.h"

enum {
    /* With top-1, a few tokens may all choose expert 0 by chance. */
    MIN_TOKENS_FOR_DENSE_TOP1 = 16,
    /* Fewer or shorter rows of ids may have equal sums by chance. */
    MIN_ROWS_FOR_COUNTS = 8,
    MIN_COLUMNS_FOR_COUNTS = 8,
};

static bool all_are(const int32_t *ids, int count, int32_t value)
{
    for (int i = 0; i < count; i++)
        if (ids[i] != value)
            return false;
    return true;
}

/* Recorders start from a zeroed buffer, and no router names one expert for all its choices. */
static bool is_blank(const int32_t *route, int topk, bool zeros_are_blank)
{
    return all_are(route, topk, -1) || (zeros_are_blank && all_are(route, topk, 0));
}

static void find_largest_id(ub_trace *trace)
{
    trace->largest_id = -1;
    for (const int32_t *id = trace->ids; id < ub_trace_route(trace, trace->tokens, 0); id++)
        if (*id > trace->largest_id)
            trace->largest_id = *id;
}

static void find_dense_layers(ub_trace *trace)
{
    bool zeros_are_blank =
        trace->topk > 1 || (trace->largest_id > 0 && trace->tokens >= MIN_TOKENS_FOR_DENSE_TOP1);
    for (int layer = 0; layer < trace->layers; layer++) {
        bool dense = true;
        for (int token = 0; dense && token < trace->tokens; token++)
            dense = is_blank(ub_trace_route(trace, token, layer), trace->topk, zeros_are_blank);
        trace->dense[layer] = dense;
        trace->moe_layers += !dense;
    }
}

/* Two experts cannot fill more than two choices, unless -1 pads them. */
static bool looks_like_a_mask(const ub_trace *trace)
{
    if (trace->largest_id != 1 || trace->topk <= 2)
        return false;
    for (const int32_t *id = trace->ids; id < ub_trace_route(trace, trace->tokens, 0); id++)
        if (*id < 0)
            return false;
    return true;
}

/* Every layer counts the same tokens, so rows of load counts differ and yet have one sum. */
static bool looks_like_counts(const ub_trace *trace)
{
    if (trace->topk < MIN_COLUMNS_FOR_COUNTS)
        return false;
    int64_t rows = 0, first_sum = 0, first_squares = 0;
    bool rows_differ = false;
    for (int token = 0; token < trace->tokens; token++) {
        for (int layer = 0; layer < trace->layers; layer++) {
            const int32_t *route = ub_trace_route(trace, token, layer);
            if (is_blank(route, trace->topk, true))
                continue;
            int64_t sum = 0, squares = 0;
            for (int k = 0; k < trace->topk; k++) {
                sum += route[k];
                squares += (int64_t)route[k] * route[k];
            }
            if (rows++ == 0) {
                first_sum = sum;
                first_squares = squares;
            }
            if (sum != first_sum)
                return false;
            rows_differ |= squares != first_squares;
        }
    }
    return rows >= MIN_ROWS_FOR_COUNTS && rows_differ;
}

static int blank_out_padding(ub_trace *trace)
{
    int padding = 0, token_ids = trace->layers * trace->topk;
    for (int token = 0; trace->topk > 1 && token < trace->tokens; token++) {
        int32_t *ids = ub_trace_route(trace, token, 0);
        if (!all_are(ids, token_ids, 0))
            continue;
        for (int i = 0; i < token_ids; i++)
            ids[i] = -1;
        padding++;
    }
    return padding;
}

static bool repeats_an_id(const int32_t *route, int topk)
{
    for (int k = 1; k < topk; k++)
        for (int earlier = 0; earlier < k; earlier++)
            if (route[k] == route[earlier] && route[k] >= 0)
                return true;
    return false;
}

static void note_repeats(const ub_trace *trace, ub_notes *notes)
{
    long long repeating = 0;
    for (int token = 0; token < trace->tokens; token++)
        for (int layer = 0; layer < trace->layers; layer++)
            repeating += !trace->dense[layer] &&
                         repeats_an_id(ub_trace_route(trace, token, layer), trace->topk);
    if (repeating)
        ub_note(notes,
                "An expert is named twice in %lld of %lld routes, which are kept as they are.",
                repeating, (long long)trace->tokens * trace->moe_layers);
}

bool ub_trace_survey(ub_trace *trace, ub_notes *notes, ub_error *error)
{
    find_largest_id(trace);
    find_dense_layers(trace);
    if (trace->moe_layers == 0)
        return ub_bad_input(error, "it holds no routing: every layer is all 0 or -1, as dense "
                                   "layers are; was recording switched on?");
    if (looks_like_a_mask(trace))
        return ub_bad_input(error, "every value is 0 or 1. A mask or a placement" UB_UNSUPPORTED);
    if (looks_like_counts(trace))
        return ub_bad_input(error,
                            "every row has the same sum. A table of load counts" UB_UNSUPPORTED);

    int dense_layers = trace->layers - trace->moe_layers;
    if (dense_layers) {
        char list[256];
        ub_layers_spell(trace->dense, trace->layers, true, list, sizeof list);
        ub_note(notes, "Skipped layer%s %s as dense: every id there is 0 or -1.",
                ub_plural(dense_layers), list);
    }
    int padding = blank_out_padding(trace);
    if (padding)
        ub_note(notes, "Took %d all-zero token%s for padding, which goes to no expert.", padding,
                ub_plural(padding));
    note_repeats(trace, notes);
    return true;
}
