#include "traces/model.h"

#include <limits.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "traces/input.h"

#define DEEPSEEK_V3                                                                                \
    .hidden = 7168, .experts = 256, .topk = 8, .layers = 61, .dense_layers = 3, .groups = 8,       \
    .top_groups = 4

/* As in each publisher's config.json. Shared experts are not routed, so they are not counted. */
static const struct {
    const char *name, *alias;
    ub_model model;
} built_in[] = {
    {"deepseek-v3", NULL, {DEEPSEEK_V3}},
    {"deepseek-r1", NULL, {DEEPSEEK_V3}},
    {"deepseek-v3.2", NULL, {DEEPSEEK_V3}},
    {"glm-4.7", NULL, {.hidden = 5120, .experts = 160, .topk = 8, .layers = 92, .dense_layers = 3}},
    {"gpt-oss-120b", NULL, {.hidden = 2880, .experts = 128, .topk = 4, .layers = 36}},
    {"granite-3.1-1b-a400m", NULL, {.hidden = 1024, .experts = 32, .topk = 8, .layers = 24}},
    {"kimi-k2", NULL, {.hidden = 7168, .experts = 384, .topk = 8, .layers = 61, .dense_layers = 1}},
    {"kimi-linear-48b",
     NULL,
     {.hidden = 2304, .experts = 256, .topk = 8, .layers = 27, .dense_layers = 1}},
    {"mixtral-8x7b", "mixtral", {.hidden = 4096, .experts = 8, .topk = 2, .layers = 32}},
    {"olmoe-1b-7b", NULL, {.hidden = 2048, .experts = 64, .topk = 8, .layers = 16}},
    {"qwen3-30b-a3b", NULL, {.hidden = 2048, .experts = 128, .topk = 8, .layers = 48}},
    {"qwen3-235b-a22b", NULL, {.hidden = 4096, .experts = 128, .topk = 8, .layers = 94}},
};

/* In order of preference. Latent-MoE models send rows narrower than their hidden size. */
static const char *const hidden_keys[] = {
    "routed_expert_hidden_size", "moe_latent_size", "hidden_size", "d_model", "dim", NULL};
static const char *const expert_keys[] = {"n_routed_experts",  "num_routed_experts",
                                          "num_local_experts", "num_experts",
                                          "moe_num_experts",   NULL};
/* Plain "top_k" is left out: in a config.json it is a sampling setting. */
static const char *const topk_keys[] = {"num_experts_per_tok",
                                        "num_experts_per_token",
                                        "experts_per_token",
                                        "n_activated_experts",
                                        "top_k_experts",
                                        "moe_top_k",
                                        "moe_topk",
                                        "moe_k",
                                        NULL};
static const char *const layer_keys[] = {"num_hidden_layers", "n_layers", "num_layers", NULL};
static const char *const dense_layer_keys[] = {"first_k_dense_replace", "n_dense_layers", NULL};
static const char *const group_keys[] = {"n_group", "num_expert_group", "n_expert_groups", NULL};
static const char *const top_group_keys[] = {"topk_group", "n_limited_groups", NULL};

/* Where multimodal models keep their language model. */
static const char *const text_sections[] = {"text_config", "llm_config", "language_config", NULL};

const char *ub_model_name(size_t index)
{
    return index < sizeof built_in / sizeof *built_in ? built_in[index].name : NULL;
}

static bool take_first(const json_t *section, const char *const *keys, int *number, ub_error *error)
{
    for (; *keys && *number == 0; keys++) {
        const json_t *value = json_object_get(section, *keys);
        char text[48];
        if (value && !json_is_null(value) && !ub_input_whole(value, 0, INT_MAX, number))
            return ub_bad_input(error, "\"%s\" is %s; it should be a positive whole number", *keys,
                                ub_input_spell(value, text, sizeof text));
    }
    return true;
}

/* Fills in what is still missing. */
static bool take_section(ub_model *model, const json_t *section, ub_error *error)
{
    return take_first(section, hidden_keys, &model->hidden, error) &&
           take_first(section, expert_keys, &model->experts, error) &&
           take_first(section, topk_keys, &model->topk, error) &&
           take_first(section, layer_keys, &model->layers, error) &&
           take_first(section, dense_layer_keys, &model->dense_layers, error) &&
           take_first(section, group_keys, &model->groups, error) &&
           take_first(section, top_group_keys, &model->top_groups, error);
}

static bool take_config(ub_model *model, const json_t *config, ub_error *error)
{
    if (!json_is_object(config))
        return ub_bad_input(error, "it is not a JSON object, as a model's config.json is");
    for (const char *const *key = text_sections; *key; key++)
        if (!take_section(model, json_object_get(config, *key), error))
            return false;
    return take_section(model, config, error) &&
           take_section(model, json_object_get(config, "ffn_config"), error);
}

static bool load_config(ub_model *model, const char *path, ub_error *error)
{
    json_t *config = ub_input_load_json(path, error);
    bool ok = config && take_config(model, config, error);
    json_decref(config);
    if (!ok)
        ub_error_prefix(error, "--model %s", path);
    return ok;
}

static bool unknown_model(const char *name, ub_error *error)
{
    char known[512] = "";
    for (size_t i = 0; ub_model_name(i); i++) {
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", ub_model_name(i));
    }
    return ub_bad_input(error,
                        "unknown model \"%.300s\", and no such file; give the path of a "
                        "config.json, or one of: %s",
                        name, known);
}

bool ub_model_load(ub_model *model, const char *name_or_path, ub_error *error)
{
    *model = (ub_model){0};
    for (size_t i = 0; ub_model_name(i); i++) {
        if (!strcasecmp(name_or_path, built_in[i].name) ||
            (built_in[i].alias && !strcasecmp(name_or_path, built_in[i].alias))) {
            *model = built_in[i].model;
            return true;
        }
    }
    struct stat status;
    if (stat(name_or_path, &status) != 0)
        return unknown_model(name_or_path, error);
    if (!S_ISDIR(status.st_mode))
        return load_config(model, name_or_path, error);
    char path[PATH_MAX + sizeof "/config.json"];
    snprintf(path, sizeof path, "%s/config.json", name_or_path);
    return load_config(model, path, error);
}
