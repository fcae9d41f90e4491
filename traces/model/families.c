/* What a family's modelling code does although no key of its config says so, as the keys that
 * would. A key that begins with "_" is one that no publisher has a word for. */
#include "traces/model/config.h"

// clang-format off
static const struct {
    const char *model_type; /* a glob */
    const char *keys;
} families[] = {
    {"afmoe",          "{\"attn_output_gate\": true}"},
    {"bailing_hybrid", "{\"use_head_wise_attn_gate\": true, \"use_full_rank_gate\": true,"
                       " \"no_kda_lora\": true}"},
    {"beam",           "{\"attn_output_gate\": true}"},
    {"deepseek_v4",    "{\"mtp_layer_types\": [\"sliding_attention\"]}"},
    {"hy_v4*",         "{\"attn_output_gate\": true}"},
    {"llama4*",        "{\"n_shared_experts\": 1, \"no_rope_layer_interval\": 4}"},
    {"mimo_v2*",       "{\"_swa_kv_heads_factor\": 2, \"mtp_layer_types\": [\"sliding_attention\"]}"},
    {"minicpm5_moe",   "{\"attn_output_gate\": true}"},
    {"minimax",        "{\"_has_lightning_attention\": true}"},
    {"nemotron_h*",    "{\"mlp_hidden_act\": \"relu2\"}"},
    {"qwen3_5*",       "{\"attn_output_gate\": true, \"full_attention_interval\": 4}"},
    {"qwen3_next",     "{\"attn_output_gate\": true, \"full_attention_interval\": 4}"},
    {"step3p[57]*",    "{\"use_head_wise_attn_gate\": true}"},
};
// clang-format on

json_t *ub_config_implied_keys(ub_config *config)
{
    const char *type = json_string_value(ub_config_value(config, "model_type"));
    for (size_t i = 0; i < sizeof families / sizeof *families; i++)
        if (ub_config_matches(KEYS(families[i].model_type), type))
            return json_loads(families[i].keys, 0, NULL);
    return NULL;
}
