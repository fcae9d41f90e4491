/* The attention, the feed-forward parts and the context limit that a config.json describes. */
#include <limits.h>
#include <math.h>

#include "traces/model/bounds.h"
#include "traces/model/config.h"

enum { MOST_SIZE = 1 << 24 };

static bool may_have(ub_config *config, const char *const *keys, int *number, ub_error *error)
{
    return ub_config_whole(config, keys, number, error) &&
           (*number <= MOST_SIZE ||
            ub_bad_input(error, "\"%s\" is %d; the most is %d", *keys, *number, MOST_SIZE));
}

static bool check_given(int value, const char *key, ub_error *error)
{
    return value > 0 ||
           ub_bad_input(error,
                        "it has no \"%s\", which a plan needs; give the whole config.json of a "
                        "mixture-of-experts model, or add that key if it has another name there",
                        key);
}

static bool must_have(ub_config *config, const char *const *keys, int *number, ub_error *error)
{
    return may_have(config, keys, number, error) && check_given(*number, *keys, error);
}

static bool check_routing(const ub_model *model, ub_error *error)
{
    if (!check_given(model->experts, "n_routed_experts", error) ||
        !check_given(model->topk, "num_experts_per_tok", error) ||
        !check_given(model->layers, "num_hidden_layers", error) ||
        !check_given(model->hidden, "hidden_size", error))
        return false;
    int most_topk = model->experts < UB_WORKLOAD_MAX_TOPK ? model->experts : UB_WORKLOAD_MAX_TOPK;
    return ub_check_range("the number of layers", model->layers, 1, UB_WORKLOAD_MAX_LAYERS,
                          error) &&
           ub_check_range("the number of experts", model->experts, 1, UB_WORKLOAD_MAX_EXPERTS,
                          error) &&
           ub_check_range("top-k", model->topk, 1, most_topk, error) &&
           ub_check_range("the hidden size", model->hidden, 1, UB_WORKLOAD_MAX_HIDDEN, error);
}

static bool take_latent_attention(ub_config *config, ub_mixer_shape *shape, ub_error *error)
{
    shape->form = UB_FORM_LATENT;
    shape->kv_heads = shape->head_size = 0; /* neither sets a size here */
    return may_have(config, KEYS("q_lora_rank"), &shape->query_latent, error) &&
           must_have(config, KEYS("qk_nope_head_dim"), &shape->head_size, error) &&
           must_have(config, KEYS("qk_rope_head_dim"), &shape->rope_size, error) &&
           check_given(shape->value_size, "v_head_dim", error);
}

static bool take_attention(ub_config *config, int width, ub_mixer_shape *shape, ub_error *error)
{
    if (!must_have(config, KEYS("num_attention_heads", "n_heads"), &shape->heads, error) ||
        !may_have(config, KEYS("num_key_value_heads", "n_kv_heads", "kv_n_heads"), &shape->kv_heads,
                  error) ||
        !may_have(config, KEYS("head_dim", "attention_head_dim"), &shape->head_size, error) ||
        !may_have(config, KEYS("v_head_dim"), &shape->value_size, error) ||
        !may_have(config, KEYS("kv_lora_rank"), &shape->latent, error) ||
        !may_have(config, KEYS("index_topk"), &shape->topk, error))
        return false;
    if (shape->topk && (!must_have(config, KEYS("index_n_heads"), &shape->index_heads, error) ||
                        !must_have(config, KEYS("index_head_dim"), &shape->index_size, error)))
        return false;
    if (shape->latent)
        return take_latent_attention(config, shape, error);
    /* The defaults of the transformers library. */
    shape->kv_heads = shape->kv_heads ? shape->kv_heads : shape->heads;
    shape->head_size = shape->head_size ? shape->head_size : width / shape->heads;
    shape->value_size = shape->value_size ? shape->value_size : shape->head_size;
    return check_given(shape->head_size, "head_dim", error);
}

static bool check_list(const json_t *list, const char *key, int layers, ub_error *error)
{
    return json_array_size(list) >= (size_t)layers ||
           ub_bad_input(error, "\"%s\" should list all %d layers", key, layers);
}

/* The sizes of an indexer say all that the names of sparse layers do. */
static bool is_plain_attention(const json_t *type, const ub_mixer_shape *shape)
{
    return ub_config_is(type, "full_attention") || ub_config_is(type, "attention") ||
           (shape->topk && (ub_config_is(type, "deepseek_sparse_attention") ||
                            ub_config_is(type, "indexed_attention")));
}

static bool count_window_layers(const json_t *types, ub_model *model, ub_error *error)
{
    if (!check_list(types, "layer_types", model->layers, error))
        return false;
    for (size_t layer = 0; layer < (size_t)model->layers; layer++) {
        const json_t *type = json_array_get(types, layer);
        char text[48];
        if (ub_config_is(type, "sliding_attention"))
            model->body.parts[layer].mixer = 1;
        else if (!is_plain_attention(type, &model->body.mixers[0].shape))
            return ub_bad_input(error,
                                "\"layer_types\" has %s, whose time and memory are not modelled",
                                ub_input_spell(type, text, sizeof text));
    }
    return true;
}

/* In the first list, 1 marks a layer of full attention. In the second, a layer has only one part.
 */
static bool refuse_other_layers(ub_config *config, const ub_mixer_shape *shape, ub_error *error)
{
    for (const char *const *key = KEYS("attn_type_list", "layers_block_type"); *key; key++) {
        const json_t *kinds = ub_config_value(config, *key);
        for (size_t layer = 0; layer < json_array_size(kinds); layer++) {
            const json_t *kind = json_array_get(kinds, layer);
            if (json_number_value(kind) != 1 && !is_plain_attention(kind, shape))
                return ub_bad_input(
                    error, "it has layers whose time and memory are not modelled: see %s", *key);
        }
    }
    return true;
}

static bool take_windows(ub_config *config, ub_model *model, ub_error *error)
{
    ub_model_body *body = &model->body;
    const json_t *types = ub_config_value(config, "layer_types");
    bool is_off = json_is_false(ub_config_value(config, "use_sliding_window"));
    int window = 0, first = 0, period = 0; /* the last layer of each period sees all tokens */
    if (!may_have(config, KEYS("sliding_window"), &window, error) ||
        !may_have(config, KEYS("max_window_layers"), &first, error) ||
        !(types ? count_window_layers(types, model, error)
                : may_have(config, KEYS("sliding_window_pattern"), &period, error)))
        return false;
    for (int layer = first; !types && !is_off && window && layer < model->layers; layer++)
        body->parts[layer].mixer = !period || (layer + 1) % period != 0;
    body->mixers[1].shape = body->mixers[0].shape;
    body->mixers[1].shape.window = window;
    for (int layer = 0; layer < model->layers; layer++)
        body->mixers[body->parts[layer].mixer].layers++;
    body->mixer_count = body->mixers[1].layers ? 2 : 1;
    for (ub_mixer *mixer = body->mixers; mixer < body->mixers + body->mixer_count; mixer++) {
        mixer->kind = ub_mixer_kind_of(&mixer->shape);
        mixer->parameters = ub_mixer_parameters(&mixer->shape, body->width);
    }
    return body->mixer_count == 1 || check_given(window, "sliding_window", error);
}

static bool count_moe_layers(ub_model *model, ub_error *error)
{
    for (int layer = 0; layer < model->layers; layer++)
        model->body.moe_layers += ub_model_layer(model, layer) != UB_LAYER_DENSE;
    model->body.dense_layers = model->layers - model->body.moe_layers;
    for (int layer = 0; layer <= model->layers; layer++) {
        ub_layer_parts *parts = model->body.parts + layer;
        parts->has_mixer = true;
        parts->has_dense = layer == model->layers ? model->has_dense_drafts
                                                  : ub_model_layer(model, layer) == UB_LAYER_DENSE;
        parts->has_experts = !parts->has_dense;
    }
    return model->body.moe_layers || ub_bad_input(error, "none of its layers has routed experts");
}

static bool take_feed_forward(ub_config *config, ub_model *model, ub_error *error)
{
    ub_model_body *body = &model->body;
    int shared = 0;
    if (!count_moe_layers(model, error) ||
        !must_have(
            config,
            KEYS("moe_intermediate_size", "moe_inter_dim", "intermediate_size", "ffn_hidden_size"),
            &body->expert_size, error) ||
        !may_have(config, KEYS("intermediate_size_mlp", "intermediate_size", "inter_dim"),
                  &body->dense_size, error) ||
        !may_have(config,
                  KEYS("n_shared_experts", "num_shared_experts", "num_shared_expert",
                       "moe_num_shared_experts"),
                  &shared, error) ||
        !may_have(config,
                  KEYS("shared_expert_intermediate_size", "shared_intermediate_size",
                       "shared_experts_intermediate_size", "moe_shared_expert_intermediate_size",
                       "share_expert_dim"),
                  &body->shared_size, error))
        return false;
    if (ub_config_is(ub_config_value(config, "model_type"), "llama4_text"))
        shared = 1; /* which no key states */
    if ((int64_t)shared * body->expert_size > MOST_SIZE)
        return ub_bad_input(error, "\"n_shared_experts\" is %d, which is too many", shared);
    body->shared_size = body->shared_size ? body->shared_size : shared * body->expert_size;
    if (body->moe_layers < model->layers || ub_model_draft_layers(model) < model->draft_layers)
        return check_given(body->dense_size, "intermediate_size", error);
    body->dense_size = 0;
    return true;
}

static bool take_rope_number(const json_t *rope, const char *key, double *number, ub_error *error)
{
    const json_t *value = json_object_get(rope, key);
    char text[48];
    *number = json_number_value(value);
    return !value || json_is_null(value) || json_is_number(value) ||
           ub_bad_input(error, "the rope scaling's \"%s\" is %s; it should be a number", key,
                        ub_input_spell(value, text, sizeof text));
}

/* Publishers state the limit either before their rope scaling or after it. Scaling that has the
 * original length beside its factor stretches that length. */
static bool take_context_limit(ub_config *config, ub_model_body *body, ub_error *error)
{
    const json_t *rope = ub_config_value(config, "rope_scaling");
    rope = rope ? rope : ub_config_value(config, "rope_parameters");
    if (json_object_get(rope, "full_attention"))
        rope = json_object_get(rope, "full_attention");
    if (!ub_config_whole(config,
                         KEYS("max_position_embeddings", "n_positions", "max_seq_len", "seq_length",
                              "model_max_length", "max_sequence_length", "max_seq_length"),
                         &body->context_limit, error))
        return false;
    double original, factor;
    if (!take_rope_number(rope, "original_max_position_embeddings", &original, error) ||
        !take_rope_number(rope, "factor", &factor, error))
        return false;
    double scaled = (original > 0 ? original : body->context_limit) * factor;
    /* Under these, the stated limit is always the scaled one. */
    const json_t *type =
        json_object_get(rope, json_object_get(rope, "type") ? "type" : "rope_type");
    if (!ub_config_matches(KEYS("llama3", "longrope", "su"), json_string_value(type)))
        body->context_limit = (int)fmin(fmax(body->context_limit, scaled), INT_MAX);
    return true;
}

bool ub_config_take_body(ub_config *config, ub_model *model, ub_error *error)
{
    ub_model_body *body = &model->body;
    body->ties_embedding = json_is_true(ub_config_value(config, "tie_word_embeddings"));
    return check_routing(model, error) &&
           must_have(config, KEYS("hidden_size", "d_model", "dim"), &body->width, error) &&
           must_have(config, KEYS("vocab_size"), &body->vocabulary, error) &&
           take_context_limit(config, body, error) &&
           take_attention(config, body->width, &body->mixers[0].shape, error) &&
           refuse_other_layers(config, &body->mixers[0].shape, error) &&
           take_windows(config, model, error) && take_feed_forward(config, model, error);
}
