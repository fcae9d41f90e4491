#include "traces/model/config.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>

bool ub_config_is(const json_t *value, const char *text)
{
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

const json_t *ub_config_value(ub_config *config, const char *key)
{
    const json_t *found = NULL;
    json_object_set_new(config->asked, key, json_true());
    for (int i = 0; i < config->section_count && !found; i++) {
        const json_t *value = json_object_get(config->sections[i], key);
        found = json_is_null(value) ? NULL : value;
    }
    return found;
}

/* Some configs give a size for each layer, or false for one that is not used. */
static const json_t *single_value(const json_t *value)
{
    const json_t *first = json_array_get(value, 0);
    for (size_t i = 1; i < json_array_size(value); i++)
        if (!json_equal(first, json_array_get(value, i)))
            return value;
    return json_is_number(first)                         ? first
           : json_is_null(value) || json_is_false(value) ? NULL
                                                         : value;
}

void ub_config_accept(ub_config *config, const char *const *keys)
{
    for (; *keys; keys++)
        json_object_set_new(config->asked, *keys, json_true());
}

bool ub_config_whole(ub_config *config, const char *const *keys, int *number, ub_error *error)
{
    ub_config_accept(config, keys);
    for (int i = 0; i < config->section_count; i++)
        for (const char *const *key = keys; *key && *number == 0; key++) {
            const json_t *value = single_value(json_object_get(config->sections[i], *key));
            char text[48];
            if (json_array_size(value) > 1)
                return ub_bad_input(error,
                                    "\"%s\" is a list of different values; layers that differ in "
                                    "it are not modelled",
                                    *key);
            if (value && !ub_input_whole(value, 0, INT_MAX, number))
                return ub_bad_input(error, "\"%s\" is %s; it should be a positive whole number",
                                    *key, ub_input_spell(value, text, sizeof text));
        }
    return true;
}

bool ub_config_size(ub_config *config, const char *const *keys, int *number, ub_error *error)
{
    if (!ub_config_whole(config, keys, number, error))
        return false;
    while (*number > UB_MOST_SIZE && keys[1] && !ub_config_value(config, *keys))
        keys++;
    return *number <= UB_MOST_SIZE ||
           ub_bad_input(error, "\"%s\" is %d; the most is %d", *keys, *number, UB_MOST_SIZE);
}

bool ub_config_check_given(int value, const char *key, ub_error *error)
{
    return value > 0 ||
           ub_bad_input(error,
                        "it has no \"%s\", which a plan needs; give the whole config.json of a "
                        "mixture-of-experts model, or add that key if it has another name there",
                        key);
}

bool ub_config_need_size(ub_config *config, const char *const *keys, int *number, ub_error *error)
{
    return ub_config_size(config, keys, number, error) &&
           ub_config_check_given(*number, *keys, error);
}

bool ub_config_flag(ub_config *config, const char *const *keys, bool *flag, ub_error *error)
{
    ub_config_accept(config, keys);
    for (int i = 0; i < config->section_count; i++)
        for (const char *const *key = keys; *key; key++) {
            const json_t *value = json_object_get(config->sections[i], *key);
            char text[48];
            if (!value || json_is_null(value))
                continue;
            *flag = json_is_true(value);
            return json_is_boolean(value) ||
                   ub_bad_input(error, "\"%s\" is %s; it should be true or false", *key,
                                ub_input_spell(value, text, sizeof text));
        }
    return true;
}

ub_config ub_config_within(ub_config *config, const char *key)
{
    return (ub_config){{(json_t *)ub_config_value(config, key)}, 1, .asked = config->asked};
}

ub_config ub_config_before(const ub_config *config, const json_t *object)
{
    ub_config view = *config;
    view.sections[0] = (json_t *)object;
    for (int i = 0; i < config->section_count; i++)
        view.sections[i + 1] = config->sections[i];
    view.section_count++;
    return view;
}

size_t ub_config_length(const json_t *list)
{
    return json_is_string(list) ? json_string_length(list) : json_array_size(list);
}

const char *ub_config_item(const json_t *list, size_t index, char word[static UB_ITEM_BYTES])
{
    const json_t *item = json_array_get(list, index);
    if (json_is_string(list))
        snprintf(word, UB_ITEM_BYTES, "%c", json_string_value(list)[index]);
    else if (json_is_string(item))
        snprintf(word, UB_ITEM_BYTES, "%s", json_string_value(item));
    else
        ub_input_spell(item, word, UB_ITEM_BYTES);
    return word;
}

/* ---- keys that nothing reads: harmless, fatal or unknown ---- */

/* They change neither the size of a model nor its work for a token by a measurable share. */
// clang-format off
static const char *const harmless[] = {
    "_*", "architectures", "auto_map", "transformers_version", "*dtype", "use_cache",
    "*_token_id", "*_token_index", "*_token_ids", "*drop*", "*_eps", "*_epsilon", "initializer_*",
    "*rope_*", "rotary_*", "partial_rotary_factor", "*max_position_embeddings", "model_max_length",
    "initial_context_length", "*loss*", "seq_aux", "output_*", "return_dict", "*_bias",
    "*qk_norm*", "qk_head_dim", "norm_topk_prob", "moe_renormalize",
    "route_scale", "scoring_func", "score_func*", "topk_method", "*jitter*", "moe_normalize_*",
    "*_multiplier", "logits_scaling", "clip_qkv", "ep_size", "pretraining_tp",
    "max_seq_len", "max_length", "temperature", "top_k", "top_p", "typical_p", "num_beam*",
    "num_return_sequences", "*_penalty", "id2label", "label2id",
    /* Activations, norms and scales. */
    "swiglu_*", "*swiglu_limit*", "activation_situ_*", "*_softcapping", "use_gemma_norm", "postnorm",
    "latent_moe_use_norm", "layernorm_*_alpha", "layernorm_*_beta", "*_alpha_factor", "*_beta_factor",
    "rescale_prenorm_residual", "residual_in_fp32", "mup_enabled", "mla_scale_*_lora",
    "attention_value_scale", "attn_scale", "floor_scale", "attn_temperature_tuning",
    "query_pre_attn_scalar", "partial_rotary_factors", "yarn_only_types", "mla_use_nope",
    "position_embedding_type", "hc_magnitude",
    /* Routers. */
    "moe_router_activation*", "*route*_scaling_factor", "use_grouped_topk", "norm_expert_weight",
    "need_fp32_gate", "shared_moe_mode", "zero_expert_type",
    /* The mixing of residual streams is a few vectors' work. */
    "attn_res_block_size", "hc_sinkhorn_iters",
    /* How recurrent layers are initialised and bounded, and which kernels run a layer. */
    "time_step_*", "mamba_dt_m*", "mamba_dt_limit", "mamba_dt_init_floor", "mamba_hidden_act",
    "*_lower_bound", "kda_safe_gate", "chunk_size", "mamba_chunk_size",
    "use_mamba*", "use_associative_scan", "moe_shared_expert_overlap", "num_logits_to_keep",
    "att_impl_type", "attention_method", "attention_projection_layout",
    /* Which entries an indexer picks, and not how many. */
    "index_local_blocks", "sparse_local_block", "sparse_init_block", "sparse_score_type",
    "sparse_disable_index_value", "index_share_for_mtp_iteration",
    /* Of images, or of a part that another key sizes. */
    "use_bidirectional_attention", "vocab_size_per_layer_input", "mtp_transformer_layers",
    "true_head_dim",
    NULL};

/* Layers whose cost is not that of attention over a KV cache. The last key is the width of a
 * routed row in one family, and reads like an expert's inner width. */
static const char *const unmodelled[] = {
    "linear_*", "mamba_*", "ssm_*", "hybrid_*", "layer_group_size", "cross_attention_layers",
    "moe_hidden_size", NULL};
// clang-format on

/* Objects whose keys are judged as the config's own are. */
static const char *const inner_objects[] = {"linear_attn_config", "sparse_attention_config",
                                            "attention_other_setting", NULL};

static const char *const activations[] = {"hidden_act", "hidden_activation", NULL};
static const char *const gated[] = {
    "silu", "swish", "swiglu", "swigluoai", "situ", "gelu_pytorch_tanh", NULL};

bool ub_config_matches(const char *const *patterns, const char *text)
{
    for (; text && *patterns; patterns++)
        if (fnmatch(*patterns, text, 0) == 0)
            return true;
    return false;
}

bool ub_config_is_off(const json_t *value)
{
    return json_is_null(value) || json_is_false(value) ||
           (json_is_number(value) && json_number_value(value) == 0) ||
           (json_is_array(value) && json_array_size(value) == 0) ||
           (json_is_object(value) && json_object_size(value) == 0);
}

static void add(ub_key_list *list, const char *key)
{
    static const char more[] = ", ...";
    size_t used = strlen(list->text), room = sizeof list->text - used;
    if (used > sizeof more && strcmp(list->text + used - strlen(more), more) == 0)
        return;
    if (strlen(key) + 2 + sizeof more <= room)
        snprintf(list->text + used, room, "%s%s", used ? ", " : "", key);
    else if (room >= sizeof more)
        snprintf(list->text + used, room, "%s", used ? more : "...");
}

bool ub_config_refuse_unmodelled_layers(const ub_config *config, ub_error *error)
{
    ub_key_list found = {0};
    const char *key;
    json_t *value;
    json_object_foreach(config->sections[0], key, value)
    {
        if (ub_config_matches(unmodelled, key) && !ub_config_is_off(value) &&
            !json_object_get(config->asked, key) && !ub_config_matches(harmless, key))
            add(&found, key);
    }
    return !found.text[0] ||
           ub_bad_input(error, "it has layers whose time and memory are not modelled: see %s",
                        found.text);
}

static bool is_section(const ub_config *config, const json_t *value)
{
    for (int i = 0; i < config->section_count; i++)
        if (config->sections[i] == value)
            return true;
    return false;
}

static void list_unknown(const ub_config *config, json_t *section, ub_key_list *unknown)
{
    const char *key;
    json_t *value;
    json_object_foreach(section, key, value)
    {
        bool is_known = json_object_get(config->asked, key) || is_section(config, value) ||
                        ub_config_matches(harmless, key) ||
                        (ub_config_matches(activations, key) &&
                         ub_config_matches(gated, json_string_value(value)));
        if (!is_known && !ub_config_is_off(value))
            add(unknown, key);
        else if (ub_config_matches(inner_objects, key) &&
                 !json_is_false(json_object_get(value, "use_sparse_attention")))
            list_unknown(config, value, unknown);
    }
}

/* Of a larger model, only the language model's keys are judged. */
void ub_config_list_unknown(const ub_config *config, ub_key_list *unknown)
{
    for (int i = 0; i < (config->is_nested ? 1 : config->section_count); i++)
        list_unknown(config, config->sections[i], unknown);
}
