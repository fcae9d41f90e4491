/* The sizes of a layer's mixer, by the keys that each family has for them. */
#include <stdlib.h>
#include <string.h>

#include "traces/model/roles.h"

#define HEADS KEYS("num_attention_heads", "n_heads")
#define HEAD_SIZE KEYS("head_dim", "attention_head_dim")

/* After an error, nothing more is read. */
typedef struct {
    ub_config *config;
    int width, layer;
    ub_mixer_shape *shape;
    bool ok;
    ub_error *error;
} reading;

/* Each of these two leaves a number that is set. */
static void may_have(reading *in, const char *const *keys, int *number)
{
    in->ok = in->ok && ub_config_size(in->config, keys, number, in->error);
}

static void must_have(reading *in, const char *const *keys, int *number)
{
    in->ok = in->ok && ub_config_need_size(in->config, keys, number, in->error);
}

static bool is_on(reading *in, const char *const *keys)
{
    bool flag = false;
    in->ok = in->ok && ub_config_flag(in->config, keys, &flag, in->error);
    return flag;
}

/* `key` is named if the product is too large. */
static int product(reading *in, const char *key, int one, int other)
{
    in->ok = in->ok && ((int64_t)one * other <= UB_MOST_SIZE ||
                        ub_bad_input(in->error, "\"%s\" makes a size of %d x %d; the most is %d",
                                     key, one, other, UB_MOST_SIZE));
    return in->ok ? one * other : 0;
}

static void or_else(int *number, int usual)
{
    *number = *number ? *number : usual;
}

/* ---- attention ---- */

static void take_grouped(reading *in, bool has_window)
{
    ub_mixer_shape *shape = in->shape;
    bool keys_are_values = is_on(in, KEYS("attention_k_eq_v"));
    int factor = 0, global_heads = 0;
    may_have(in, KEYS("num_global_key_value_heads"), &global_heads);
    if (has_window) {
        may_have(in, KEYS("swa_num_key_value_heads"), &shape->kv_heads);
        may_have(in, KEYS("swa_head_dim"), &shape->head_size);
        may_have(in, KEYS("swa_v_head_dim"), &shape->value_size);
        if (!shape->kv_heads)
            may_have(in, KEYS("_swa_kv_heads_factor"), &factor);
    } else {
        shape->lacks_values = keys_are_values;
        shape->kv_heads = keys_are_values ? global_heads : 0;
        may_have(in, KEYS("global_head_dim"), &shape->head_size);
    }
    may_have(in, KEYS("num_key_value_heads", "n_kv_heads", "kv_n_heads", "num_attention_groups"),
             &shape->kv_heads);
    may_have(in, HEAD_SIZE, &shape->head_size);
    may_have(in, KEYS("v_head_dim"), &shape->value_size);
    if (!in->ok)
        return;
    /* The defaults of the transformers library. */
    or_else(&shape->kv_heads, shape->heads);
    or_else(&shape->head_size, in->width / shape->heads);
    or_else(&shape->value_size, shape->head_size);
    must_have(in, HEAD_SIZE, &shape->head_size);
    shape->kv_heads = product(in, "num_key_value_heads", shape->kv_heads, factor ? factor : 1);
}

static void take_latent(reading *in)
{
    ub_mixer_shape *shape = in->shape;
    shape->form = UB_FORM_LATENT;
    ub_config_accept(in->config, KEYS("num_key_value_heads", "head_dim")); /* they size nothing */
    may_have(in, KEYS("q_lora_rank"), &shape->query_latent);
    must_have(in, KEYS("qk_nope_head_dim"), &shape->head_size);
    if (ub_config_value(in->config, "qk_rope_head_dim")) /* where 0 is a size */
        may_have(in, KEYS("qk_rope_head_dim"), &shape->rope_size);
    else
        must_have(in, KEYS("qk_rope_head_dim"), &shape->rope_size);
    must_have(in, KEYS("v_head_dim"), &shape->value_size);
}

static void take_one_head(reading *in)
{
    ub_mixer_shape *shape = in->shape;
    shape->form = UB_FORM_ONE_HEAD;
    ub_config_accept(in->config, KEYS("qk_nope_head_dim", "qk_rope_head_dim")); /* its two parts */
    may_have(in, KEYS("num_key_value_heads"), &shape->kv_heads);
    may_have(in, KEYS("q_lora_rank"), &shape->query_latent);
    must_have(in, HEAD_SIZE, &shape->head_size);
    must_have(in, KEYS("o_lora_rank"), &shape->output_latent);
    must_have(in, KEYS("o_groups"), &shape->output_groups);
    shape->value_size = shape->head_size;
    in->ok = in->ok &&
             (shape->kv_heads <= 1 || ub_bad_input(in->error,
                                                   "\"num_key_value_heads\" is %d; attention with "
                                                   "\"o_lora_rank\" is modelled only with 1",
                                                   shape->kv_heads));
}

static void take_indexer(reading *in)
{
    ub_mixer_shape *shape = in->shape;
    int blocks = 0, block_tokens = 0;
    may_have(in, KEYS("index_topk_blocks", "sparse_topk_blocks"), &blocks);
    if (blocks)
        must_have(in, KEYS("index_block_size", "sparse_block_size"), &block_tokens);
    shape->picks_blocks = blocks > 0;
    shape->topk = product(in, "index_topk_blocks", blocks, block_tokens);
    must_have(in, KEYS("index_topk"), &shape->topk);
    must_have(in, KEYS("index_n_heads", "sparse_num_index_heads"), &shape->index_heads);
    must_have(in, KEYS("index_head_dim", "sparse_index_dim"), &shape->index_size);
}

static void take_ratio(reading *in, bool is_sparse)
{
    ub_config rates = ub_config_within(in->config, "compress_rates");
    in->ok = in->ok && ub_config_size(&rates,
                                      KEYS(is_sparse ? "compressed_sparse_attention"
                                                     : "heavily_compressed_attention"),
                                      &in->shape->ratio, in->error);
    or_else(&in->shape->ratio, is_sparse ? 4 : 128);
}

static void take_output_gate(reading *in)
{
    const json_t *gating = ub_config_value(in->config, "gating");
    bool of_heads = json_is_true(gating) || ub_config_is(gating, "per-head");
    bool of_values = ub_config_is(gating, "per-element");
    if (!of_heads && !of_values) /* so that any other value is reported */
        json_object_del(in->config->asked, "gating");
    of_values |=
        is_on(in, KEYS("attn_output_gate", "attention_output_gate", "mla_use_output_gate"));
    of_heads |= is_on(in, KEYS("use_head_wise_attn_gate"));
    in->shape->output_gate = of_heads ? UB_GATE_HEADS : of_values ? UB_GATE_VALUES : UB_GATE_NONE;
}

/* A draft layer that the list leaves out has the usual number. */
static void take_listed_heads(reading *in)
{
    static const char key[] = "num_attention_heads_per_layer";
    const json_t *list = ub_config_value(in->config, key);
    const json_t *item = json_array_get(list, (size_t)in->layer);
    if (in->ok && list && (item || !json_is_array(list)) &&
        !ub_input_whole(item, 1, UB_MOST_SIZE, &in->shape->heads))
        in->ok =
            ub_bad_input(in->error, "\"%s\" should list a number of heads for each layer", key);
}

static void take_attention(reading *in, ub_mixer_role role)
{
    ub_mixer_shape *shape = in->shape;
    bool is_compressed = role == UB_ROLE_COMPRESSED || role == UB_ROLE_COMPRESSED_SPARSE;
    take_listed_heads(in);
    if (role == UB_ROLE_WINDOW)
        may_have(in, KEYS("swa_num_attention_heads", "num_sliding_attention_heads"), &shape->heads);
    must_have(in, HEADS, &shape->heads);
    may_have(in, KEYS("kv_lora_rank"), &shape->latent);
    if (shape->latent && !is_compressed)
        take_latent(in);
    else if (is_compressed || ub_config_value(in->config, "o_lora_rank"))
        take_one_head(in);
    else
        take_grouped(in, role == UB_ROLE_WINDOW);
    take_output_gate(in);
    shape->is_chunked = role == UB_ROLE_CHUNKED;
    if (role == UB_ROLE_WINDOW || role == UB_ROLE_CHUNKED || is_compressed)
        must_have(in, shape->is_chunked ? KEYS("attention_chunk_size") : UB_WINDOW_KEYS,
                  &shape->window);
    if (is_compressed)
        take_ratio(in, role == UB_ROLE_COMPRESSED_SPARSE);
    if (role == UB_ROLE_SPARSE || role == UB_ROLE_SPARSE_SHARED ||
        role == UB_ROLE_COMPRESSED_SPARSE)
        take_indexer(in);
    if (role == UB_ROLE_SPARSE_SHARED)
        shape->index_heads = shape->index_size = 0;
}

/* ---- recurrent layers ---- */

static void take_delta_net(reading *in)
{
    ub_mixer_shape *shape = in->shape;
    shape->form = UB_FORM_DELTA_NET;
    must_have(in, KEYS("linear_num_value_heads"), &shape->heads);
    must_have(in, KEYS("linear_num_key_heads"), &shape->kv_heads);
    must_have(in, KEYS("linear_key_head_dim"), &shape->head_size);
    must_have(in, KEYS("linear_value_head_dim"), &shape->value_size);
    must_have(in, KEYS("linear_conv_kernel_dim"), &shape->conv_tokens);
}

static void take_kda(reading *in)
{
    ub_mixer_shape *shape = in->shape;
    ub_config *whole = in->config, own = ub_config_within(whole, "linear_attn_config");
    ub_config both = ub_config_before(whole, own.sections[0]);
    shape->form = UB_FORM_KDA;
    in->config = &own; /* outside it, these two keys are full attention's */
    may_have(in, KEYS("num_heads"), &shape->heads);
    may_have(in, KEYS("head_dim"), &shape->head_size);
    in->config = &both;
    must_have(in, KEYS("linear_num_heads"), &shape->heads);
    must_have(in, KEYS("linear_head_dim"), &shape->head_size);
    must_have(in, KEYS("short_conv_kernel_size", "linear_conv_kernel_dim"), &shape->conv_tokens);
    shape->output_gate = is_on(in, KEYS("use_full_rank_gate")) ? UB_GATE_VALUES : UB_GATE_LOW_RANK;
    shape->decay_gate = is_on(in, KEYS("no_kda_lora")) ? UB_GATE_VALUES : UB_GATE_LOW_RANK;
    in->config = whole;
    shape->kv_heads = shape->heads;
    shape->value_size = shape->head_size;
}

static void take_lightning(reading *in)
{
    ub_mixer_shape *shape = in->shape;
    shape->form = UB_FORM_LIGHTNING;
    ub_config_accept(in->config, KEYS("block_size")); /* of its scan */
    must_have(in, HEADS, &shape->heads);
    may_have(in, HEAD_SIZE, &shape->head_size);
    or_else(&shape->head_size, in->ok ? in->width / shape->heads : 0);
    must_have(in, HEAD_SIZE, &shape->head_size);
    shape->kv_heads = shape->heads;
    shape->value_size = shape->head_size;
}

static void take_linear(reading *in)
{
    ub_config *config = in->config;
    if (ub_config_value(config, "linear_attn_config") ||
        ub_config_value(config, "linear_num_heads"))
        take_kda(in);
    else if (ub_config_value(config, "attn_type_list") ||
             is_on(in, KEYS("_has_lightning_attention")))
        take_lightning(in);
    else
        take_delta_net(in);
}

static bool is_automatic(const reading *in, const char *key)
{
    return ub_config_is(ub_config_value(in->config, key), "auto");
}

/* The first Mamba is one head, as wide as all of the second's together. */
static void take_state_space(reading *in)
{
    ub_mixer_shape *shape = in->shape;
    const char *const *expand_keys = KEYS("mamba_expand", "expand");
    int expand = 0;
    ub_config_accept(in->config, expand_keys);
    must_have(in, KEYS("mamba_d_state", "ssm_state_size"), &shape->head_size);
    must_have(in, KEYS("mamba_d_conv", "conv_kernel"), &shape->conv_tokens);
    if (ub_config_value(in->config, "mamba_dt_rank")) {
        shape->form = UB_FORM_MAMBA;
        shape->heads = shape->kv_heads = 1;
        shape->step_rank = is_automatic(in, "mamba_dt_rank") ? (in->width + 15) / 16 : 0;
        must_have(in, KEYS("mamba_dt_rank"), &shape->step_rank);
    } else {
        shape->form = UB_FORM_MAMBA2;
        must_have(in, KEYS("mamba_n_heads", "mamba_num_heads"), &shape->heads);
        must_have(in, KEYS("mamba_n_groups", "n_groups"), &shape->kv_heads);
        if (!is_automatic(in, "mamba_d_head"))
            may_have(in, KEYS("mamba_d_head", "mamba_head_dim"), &shape->value_size);
    }
    if (shape->value_size)
        return;
    must_have(in, expand_keys, &expand);
    int inner = product(in, *expand_keys, expand, in->width);
    shape->value_size = in->ok ? (inner + shape->heads - 1) / shape->heads : 0;
}

/* A state sums the whole context, so it is in 32 bits unless the config allows fewer. */
static void take_state_type(reading *in)
{
    in->shape->state_value_bytes = 4;
    for (const char *const *key = KEYS("mamba_ssm_dtype", "mamba_ssm_cache_dtype"); *key; key++) {
        const json_t *type = ub_config_value(in->config, *key);
        char text[48];
        if (ub_config_matches(KEYS("bfloat16", "float16"), json_string_value(type)))
            in->shape->state_value_bytes = 2;
        else if (type && in->ok &&
                 !ub_config_matches(KEYS("float32", "auto"), json_string_value(type)))
            in->ok =
                ub_bad_input(in->error, "\"%s\" is %s; it should be float32, bfloat16 or float16",
                             *key, ub_input_spell(type, text, sizeof text));
    }
}

/* ---- sizes that only some layers have ---- */

/* transformers saves them under a layer's number, which may have zeros before it. */
static const json_t *own_sizes(reading *in)
{
    json_t *all = (json_t *)ub_config_value(in->config, "per_layer_config"), *each, *found = NULL;
    const char *key;
    json_object_foreach(all, key, each)
    {
        if (strtol(key, NULL, 10) == in->layer)
            found = each;
    }
    json_object_foreach(found, key, each)
    {
        if (!ub_config_matches(
                KEYS("head_dim", "num_attention_heads", "num_key_value_heads", "sliding_window"),
                key))
            in->ok = ub_bad_input(
                in->error,
                "\"per_layer_config\" has \"%.80s\"; layers that differ in it are not modelled",
                key);
    }
    return found;
}

bool ub_config_take_shape(ub_config *config, int width, int layer, ub_mixer_role role,
                          ub_mixer_shape *shape, ub_error *error)
{
    reading in = {config, width, layer, shape, true, error};
    const json_t *of_windows = ub_config_value(config, "attention_other_setting");
    ub_config of_role = ub_config_before(
        config,
        role == UB_ROLE_WINDOW ? of_windows : ub_config_value(config, "sparse_attention_config"));
    ub_config of_layer = ub_config_before(&of_role, own_sizes(&in));
    in.config = &of_layer;
    *shape = (ub_mixer_shape){0};
    may_have(&in, KEYS("hc_mult"), &shape->streams);
    if (role == UB_ROLE_LINEAR)
        take_linear(&in);
    else if (role == UB_ROLE_STATE_SPACE)
        take_state_space(&in);
    else
        take_attention(&in, role);
    if (role == UB_ROLE_LINEAR || role == UB_ROLE_STATE_SPACE)
        take_state_type(&in);
    return in.ok;
}
