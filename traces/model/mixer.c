#include "traces/model/mixer.h"

#include <math.h>
#include <stdbool.h>
#include <stddef.h>

const char *const ub_mixer_names[] = {"grouped-query", "latent", "window",      "sparse",
                                      "compressed",    "linear", "state-space", NULL};

enum {
    INDEX_SCALE_BYTES = 4,
    CONV_VALUE_BYTES = 2,
    PENDING_VALUE_BYTES = 4,
    SCAN_CHUNK = 64, /* tokens */
};

static bool is_recurrent(const ub_mixer_shape *shape)
{
    return shape->form >= UB_FORM_DELTA_NET;
}

ub_mixer_kind ub_mixer_kind_of(const ub_mixer_shape *shape)
{
    if (is_recurrent(shape))
        return shape->form >= UB_FORM_MAMBA ? UB_MIX_STATE_SPACE : UB_MIX_LINEAR;
    return shape->ratio    ? UB_MIX_COMPRESSED
           : shape->window ? UB_MIX_WINDOW
           : shape->topk   ? UB_MIX_SPARSE
           : shape->latent ? UB_MIX_LATENT
                           : UB_MIX_GROUPED;
}

int ub_mixer_overlap(const ub_mixer_shape *shape)
{
    return !shape->ratio ? 0 : shape->topk ? 2 : 1;
}

/* ---- attention: over a window of recent tokens, entries for the whole past, or both ---- */

static double values_an_entry(const ub_mixer_shape *shape)
{
    return shape->form == UB_FORM_LATENT ? (double)shape->latent + shape->rope_size
           : shape->form == UB_FORM_ONE_HEAD
               ? shape->head_size
               : (double)shape->kv_heads * (shape->head_size + shape->value_size);
}

/* Of one query with one entry. Absorbed latent attention multiplies by the latent itself. */
static double flops_a_pair(const ub_mixer_shape *shape, bool is_absorbed)
{
    double products = shape->latent && is_absorbed ? 2.0 * shape->latent
                                                   : (double)shape->head_size + shape->value_size;
    return 2.0 * shape->heads * (products + shape->rope_size);
}

static double entries_a_token(const ub_mixer_shape *shape)
{
    return shape->ratio ? 1.0 / shape->ratio : shape->window ? 0 : 1;
}

static double index_flops_a_pair(const ub_mixer_shape *shape)
{
    return 2.0 * shape->index_heads * shape->index_size;
}

/* A token waits, as a value and a score, until its compressed entry is complete. */
static double pending_bytes_a_token(const ub_mixer_shape *shape)
{
    return 2.0 * ub_mixer_overlap(shape) * (shape->head_size + shape->index_size) *
           PENDING_VALUE_BYTES;
}

static ub_mixer_work attention_cache(const ub_mixer_shape *shape, double length)
{
    double entries = length * entries_a_token(shape);
    return (ub_mixer_work){
        .kv_values = (fmin(length, shape->window) + entries) * values_an_entry(shape),
        .index_bytes = shape->index_heads ? entries * (shape->index_size + INDEX_SCALE_BYTES) : 0,
        .state_bytes = pending_bytes_a_token(shape) * ub_mixer_overlap(shape) * shape->ratio,
    };
}

/* A request's drafts share its reading of the cache, unless each picks its own entries. */
static ub_mixer_work attention_decode(const ub_mixer_shape *shape, double context, double queries)
{
    double recent = fmin(context, shape->window), entries = context * entries_a_token(shape);
    double picked = shape->topk ? fmin(entries, shape->topk) : entries;
    return (ub_mixer_work){
        .kv_values = (recent + fmin(entries, queries * picked)) * values_an_entry(shape),
        .kv_flops = queries * (recent + picked) * flops_a_pair(shape, true),
        .index_bytes = attention_cache(shape, context).index_bytes,
        .index_flops = queries * entries * index_flops_a_pair(shape),
        .state_bytes = queries * pending_bytes_a_token(shape) * (1 + ub_mixer_overlap(shape)),
    };
}

/* The sum of min(position, most) over the positions 1 to length. */
static double causal_pairs(double length, double most)
{
    double rising = fmin(length, most);
    return rising * (rising + 1) / 2 + (length - rising) * rising;
}

static double window_pairs(const ub_mixer_shape *shape, double length)
{
    if (!shape->is_chunked)
        return causal_pairs(length, shape->window);
    return floor(length / shape->window) * causal_pairs(shape->window, shape->window) +
           causal_pairs(fmod(length, shape->window), shape->window);
}

/* Engines expand a latent into each head's keys and values, unless queries pick different ones. */
static ub_mixer_work attention_prefill(const ub_mixer_shape *shape, double length)
{
    double share = entries_a_token(shape);
    bool picks = shape->topk && length * share > shape->topk;
    double all = share * causal_pairs(length, length);
    double picked = picks ? share * causal_pairs(length, shape->topk / share) : all;
    ub_mixer_work work = attention_cache(shape, length);
    work.kv_flops = (window_pairs(shape, length) + picked) * flops_a_pair(shape, picks);
    work.index_flops = all * index_flops_a_pair(shape);
    return work;
}

/* ---- a recurrent state ---- */

static bool has_delta_rule(const ub_mixer_shape *shape)
{
    return shape->form == UB_FORM_DELTA_NET || shape->form == UB_FORM_KDA;
}

static double state_values(const ub_mixer_shape *shape)
{
    return (double)shape->heads * shape->head_size * shape->value_size;
}

/* The first Mamba makes its keys and queries after the convolution. */
static double conv_channels(const ub_mixer_shape *shape)
{
    return (double)shape->heads * shape->value_size +
           (shape->form == UB_FORM_MAMBA ? 0 : 2.0 * shape->kv_heads * shape->head_size);
}

static double state_bytes(const ub_mixer_shape *shape)
{
    return state_values(shape) * shape->state_value_bytes +
           fmax(shape->conv_tokens - 1, 0) * conv_channels(shape) * CONV_VALUE_BYTES;
}

/* Each value is decayed (1), added to (2) and read out (2). The delta rule reads it once more. */
static double step_flops(const ub_mixer_shape *shape)
{
    return (has_delta_rule(shape) ? 7 : 5) * state_values(shape);
}

/* A token of a chunked scan reads and adds to the state, and attends within its chunk. The delta
 * rule first corrects the chunk's keys and values. The first Mamba has no such form. */
static double scan_flops(const ub_mixer_shape *shape)
{
    double keys = (double)shape->heads * shape->head_size;
    double values = (double)shape->heads * shape->value_size;
    if (shape->form == UB_FORM_MAMBA)
        return step_flops(shape);
    if (has_delta_rule(shape))
        return 6 * state_values(shape) + 2 * SCAN_CHUNK * (3 * keys + 2 * values);
    return 4 * state_values(shape) +
           2 * SCAN_CHUNK * ((double)shape->kv_heads * shape->head_size + values);
}

static double conv_flops(const ub_mixer_shape *shape)
{
    return 2.0 * shape->conv_tokens * conv_channels(shape);
}

/* A state is written after each draft, since any of them may be the last one accepted. */
ub_mixer_work ub_mixer_decode(const ub_mixer *mixer, double context, double queries)
{
    const ub_mixer_shape *shape = &mixer->shape;
    if (!is_recurrent(shape))
        return attention_decode(shape, context, queries);
    return (ub_mixer_work){.state_bytes = (1 + queries) * state_bytes(shape),
                           .state_flops = queries * (step_flops(shape) + conv_flops(shape))};
}

ub_mixer_work ub_mixer_prefill(const ub_mixer *mixer, double length)
{
    const ub_mixer_shape *shape = &mixer->shape;
    if (!is_recurrent(shape))
        return attention_prefill(shape, length);
    return (ub_mixer_work){.state_bytes = state_bytes(shape),
                           .state_flops = length * (scan_flops(shape) + conv_flops(shape))};
}

ub_mixer_work ub_mixer_cache(const ub_mixer *mixer, double length)
{
    const ub_mixer_shape *shape = &mixer->shape;
    return is_recurrent(shape) ? (ub_mixer_work){.state_bytes = state_bytes(shape)}
                               : attention_cache(shape, length);
}
