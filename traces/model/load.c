/* Finds a model's config, and the sections and keys in it. */
#include <limits.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "traces/model/config.h"
#include "traces/model/model.h"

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
static const char *const group_keys[] = {"n_group", "num_expert_group", "n_expert_groups", NULL};
static const char *const top_group_keys[] = {"topk_group", "n_limited_groups", NULL};

/* Where multimodal models keep their language model. */
static const char *const text_sections[] = {"text_config", "llm_config", "language_config", NULL};

const char *ub_model_name(size_t index)
{
    const ub_builtin_model *entry = ub_builtin_models;
    for (; entry->name && index > 0; index--)
        entry++;
    return entry->name;
}

static void add_section(ub_config *config, json_t *section)
{
    if (json_is_object(section))
        config->sections[config->section_count++] = section;
}

/* Without `unknown`, the body is not read. `path` is NULL for a built-in model. */
static bool take_config(ub_model *model, json_t *root, const char *path, ub_key_list *unknown,
                        ub_error *error)
{
    if (!json_is_object(root))
        return ub_bad_input(error, "it is not a JSON object, as a model's config.json is");
    ub_config config = {.asked = json_object(), .path = path};
    for (const char *const *key = text_sections; *key; key++)
        add_section(&config, json_object_get(root, *key));
    add_section(&config, json_object_get(json_object_get(root, "thinker_config"), "text_config"));
    config.is_nested = config.section_count > 0;
    add_section(&config, root);
    add_section(&config, json_object_get(root, "ffn_config"));
    add_section(&config, json_object_get(root, "attn_config"));
    bool ok = ub_config_whole(&config, hidden_keys, &model->hidden, error) &&
              ub_config_whole(&config, expert_keys, &model->experts, error) &&
              ub_config_whole(&config, topk_keys, &model->topk, error) &&
              ub_config_whole(&config, KEYS("zero_expert_num"), &model->zero_experts, error) &&
              ub_config_whole(&config, group_keys, &model->groups, error) &&
              ub_config_whole(&config, top_group_keys, &model->top_groups, error) &&
              ub_config_take_layers(&config, model, error) &&
              (!unknown || ub_config_take_body(&config, model, error));
    if (ok && unknown) {
        ub_config_take_precision(&config, model);
        /* A plan sends every pick to a rank, so it says that it leaves these out. */
        json_object_del(config.asked, "zero_expert_num");
        ub_config_list_unknown(&config, unknown);
    }
    json_decref(config.asked);
    return ok;
}

/* NULL if no built-in model has that name. */
static json_t *builtin_config(const char *name)
{
    for (const ub_builtin_model *entry = ub_builtin_models; entry->name; entry++) {
        json_t *root = json_loads(entry->config, 0, NULL);
        const char *alias = json_string_value(json_object_get(root, "_alias"));
        if (strcasecmp(name, entry->name) == 0 || (alias && strcasecmp(name, alias) == 0))
            return root;
        json_decref(root);
    }
    return NULL;
}

double ub_model_published_billions(const char *name)
{
    json_t *root = builtin_config(name);
    double billions = json_number_value(json_object_get(root, "_published_billions"));
    json_decref(root);
    return billions;
}

static bool unknown_model(const char *name, ub_error *error)
{
    char known[640] = "";
    for (size_t i = 0; ub_model_name(i); i++) {
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", ub_model_name(i));
    }
    return ub_bad_input(error,
                        "unknown model \"%.250s\", and no such file; give the path of a "
                        "config.json, or one of: %s",
                        name, known);
}

static bool load(ub_model *model, const char *name_or_path, ub_key_list *unknown, ub_error *error)
{
    char path[PATH_MAX + sizeof "/config.json"] = "";
    json_t *root = builtin_config(name_or_path);
    *model = (ub_model){0};
    if (!root) {
        struct stat status;
        if (stat(name_or_path, &status) != 0)
            return unknown_model(name_or_path, error);
        snprintf(path, sizeof path, "%s%s", name_or_path,
                 S_ISDIR(status.st_mode) ? "/config.json" : "");
        root = ub_input_load_json(path, error);
    }
    bool ok = root && take_config(model, root, *path ? path : NULL, unknown, error);
    json_decref(root);
    if (!ok)
        ub_error_prefix(error, "--model %s", *path ? path : name_or_path);
    return ok;
}

bool ub_model_load(ub_model *model, const char *name_or_path, ub_error *error)
{
    return load(model, name_or_path, NULL, error);
}

bool ub_model_load_whole(ub_model *model, const char *name_or_path, ub_key_list *unknown,
                         ub_error *error)
{
    *unknown = (ub_key_list){0};
    return load(model, name_or_path, unknown, error);
}
