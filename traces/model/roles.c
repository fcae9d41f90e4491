/* Which layer has which mixer. Each family of models has its own way to say so. */
#include "traces/model/roles.h"

#include <string.h>

/* ---- lists with an item for each layer ---- */

typedef struct {
    const char *word;
    ub_mixer_role role;
} meaning;

#define MEANINGS(...) ((const meaning[]){__VA_ARGS__, {NULL, UB_ROLE_UNSTATED}})

static const meaning names[] = {
    {"full_attention", UB_ROLE_FULL},
    {"attention", UB_ROLE_FULL},
    {"sliding_attention", UB_ROLE_WINDOW},
    {"chunked_attention", UB_ROLE_CHUNKED},
    {"indexed_attention", UB_ROLE_SPARSE},
    {"deepseek_sparse_attention", UB_ROLE_SPARSE},
    {"compressed_sparse_attention", UB_ROLE_COMPRESSED_SPARSE},
    {"heavily_compressed_attention", UB_ROLE_COMPRESSED},
    {"linear_attention", UB_ROLE_LINEAR},
    {"mamba", UB_ROLE_STATE_SPACE},
    {"moe", UB_ROLE_ONLY_EXPERTS},
    {"mlp", UB_ROLE_ONLY_DENSE},
    {NULL, UB_ROLE_UNSTATED},
};

static const meaning letters[] = {{"*", UB_ROLE_FULL},
                                  {"M", UB_ROLE_STATE_SPACE},
                                  {"E", UB_ROLE_ONLY_EXPERTS},
                                  {"-", UB_ROLE_ONLY_DENSE},
                                  {NULL, UB_ROLE_UNSTATED}};

typedef struct {
    const char *key;
    const meaning *meanings;
    bool tells_of_windows;
} role_list;

static const role_list layer_lists[] = {
    {"layer_types", names, true},
    {"layers_block_type", names, false},
    {"hybrid_override_pattern", letters, false},
    {"hybrid_layer_pattern", MEANINGS({"0", UB_ROLE_FULL}, {"1", UB_ROLE_WINDOW}), true},
    {"attn_type_list", MEANINGS({"0", UB_ROLE_LINEAR}, {"1", UB_ROLE_FULL}), false},
    {"sparse_attention_freq", MEANINGS({"0", UB_ROLE_FULL}, {"1", UB_ROLE_SPARSE}), false},
    /* Only these ratios say whether a layer has an indexer. */
    {"compress_ratios",
     MEANINGS({"0", UB_ROLE_WINDOW}, {"4", UB_ROLE_COMPRESSED_SPARSE}, {"128", UB_ROLE_COMPRESSED}),
     true},
};

static const role_list draft_lists[] = {
    {"mtp_layer_types", names, true},
    {"mtp_layers_block_type", names, false},
    {"mtp_hybrid_override_pattern", letters, false},
};

static const role_list chunk_list = {"no_rope_layers",
                                     MEANINGS({"0", UB_ROLE_FULL}, {"1", UB_ROLE_CHUNKED}), true};

static const meaning indexers[] = {{"full", UB_ROLE_SPARSE},
                                   {"F", UB_ROLE_SPARSE},
                                   {"shared", UB_ROLE_SPARSE_SHARED},
                                   {"S", UB_ROLE_SPARSE_SHARED},
                                   {NULL, UB_ROLE_UNSTATED}};

typedef struct {
    ub_config *config;
    int layers;
    bool has_drafts;
    ub_mixer_roles *roles;
    bool knows_windows; /* a list has said which layers have one */
    ub_error *error;
} reading;

static bool refuse_kind(const reading *in, const role_list *form, const char *word, int layer)
{
    char known[320] = "";
    for (const meaning *each = form->meanings; each->word; each++) {
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "", each->word);
    }
    return ub_bad_input(in->error,
                        "\"%s\" has \"%s\" for layer %d, a kind of layer whose time and memory are "
                        "not modelled; the known kinds are %s",
                        form->key, word, layer, known);
}

static bool take_item(const reading *in, const role_list *form, const json_t *list, int layer,
                      ub_mixer_role *role)
{
    char word[UB_ITEM_BYTES];
    const meaning *found = form->meanings;
    ub_config_item(list, (size_t)layer, word);
    while (found->word && strcmp(found->word, word) != 0)
        found++;
    *role = found->role;
    /* transformers has one name for all recurrent layers. */
    if (*role == UB_ROLE_LINEAR && (ub_config_value(in->config, "ssm_state_size") ||
                                    ub_config_value(in->config, "mamba_d_state")))
        *role = UB_ROLE_STATE_SPACE;
    return found->word || refuse_kind(in, form, word, layer);
}

static bool check_length(const reading *in, const char *key, const json_t *list)
{
    return ub_config_length(list) >= (size_t)in->layers ||
           ub_bad_input(in->error, "\"%s\" should list all %d layers", key, in->layers);
}

/* A list may go on with the draft layers. */
static bool take_list(reading *in, const role_list *form)
{
    const json_t *list = ub_config_value(in->config, form->key);
    if (!list || ub_config_is_off(list))
        return true;
    if (!check_length(in, form->key, list))
        return false;
    int count = in->layers + (in->has_drafts && ub_config_length(list) > (size_t)in->layers);
    for (int layer = 0; layer < count; layer++) {
        ub_mixer_role role, *known = in->roles->of + layer;
        if (!take_item(in, form, list, layer, &role))
            return false;
        if (*known != UB_ROLE_UNSTATED && *known != role)
            return ub_bad_input(in->error,
                                "\"%s\" and \"%s\" differ on the kind of layer %d; remove the one "
                                "that the engine does not read",
                                in->roles->key, form->key, layer);
        *known = role;
    }
    in->roles->key = form->key;
    in->knows_windows |= form->tells_of_windows;
    return true;
}

/* The first of a draft's layers that has a mixer stands for them all. */
static bool take_draft_list(const reading *in, const role_list *form)
{
    const json_t *list = ub_config_value(in->config, form->key);
    ub_mixer_role role, *draft = in->roles->of + in->layers;
    for (int item = 0; (size_t)item < ub_config_length(list); item++) {
        if (!take_item(in, form, list, item, &role))
            return false;
        if (*draft == UB_ROLE_UNSTATED || *draft >= UB_ROLE_ONLY_EXPERTS)
            *draft = role;
    }
    return true;
}

/* ---- rules, for a config without such a list ---- */

/* Kimi numbers its layers from 1. */
static bool mark_numbered(const reading *in, ub_config *linear, const char *key, ub_mixer_role role)
{
    const json_t *list = ub_config_value(linear, key);
    bool ok = !list || json_is_array(list);
    for (size_t i = 0; ok && i < json_array_size(list); i++) {
        int number;
        ok = ub_input_whole(json_array_get(list, i), 1, in->layers, &number) &&
             in->roles->of[number - 1] == UB_ROLE_UNSTATED;
        if (ok)
            in->roles->of[number - 1] = role;
    }
    return ok ||
           ub_bad_input(in->error,
                        "\"%s\" should list layers from 1 to %d, and no layer may be listed twice",
                        key, in->layers);
}

static bool take_numbered(const reading *in, ub_config *linear)
{
    if (!mark_numbered(in, linear, "full_attn_layers", UB_ROLE_FULL) ||
        !mark_numbered(in, linear, "kda_layers", UB_ROLE_LINEAR))
        return false;
    ub_mixer_role rest = ub_config_value(linear, "kda_layers") ? UB_ROLE_FULL : UB_ROLE_LINEAR;
    for (int layer = 0; layer < in->layers; layer++)
        if (in->roles->of[layer] == UB_ROLE_UNSTATED)
            in->roles->of[layer] = rest;
    return true;
}

static bool take_recurrent_rules(const reading *in)
{
    ub_config linear = ub_config_within(in->config, "linear_attn_config");
    bool is_numbered = ub_config_value(&linear, "full_attn_layers");
    is_numbered |= ub_config_value(&linear, "kda_layers") != NULL;
    int interval = 0, period = 0, offset = 0;
    if (!ub_config_size(in->config, KEYS("full_attention_interval"), &interval, in->error) ||
        !ub_config_size(in->config, KEYS("attn_layer_period"), &period, in->error) ||
        !ub_config_size(in->config, KEYS("attn_layer_offset"), &offset, in->error))
        return false;
    if (in->roles->key)
        return true;
    if (is_numbered)
        return take_numbered(in, &linear);
    for (int layer = 0; layer < in->layers; layer++)
        in->roles->of[layer] = interval && (layer + 1) % interval != 0 ? UB_ROLE_LINEAR
                               : period && layer % period != offset    ? UB_ROLE_STATE_SPACE
                                                                       : UB_ROLE_FULL;
    return true;
}

/* From `first` on, all layers of full attention but the last of each period get this role. */
static void narrow(const reading *in, int first, int period, ub_mixer_role role)
{
    for (int layer = first; layer < in->layers; layer++)
        if (in->roles->of[layer] == UB_ROLE_FULL && (!period || (layer + 1) % period != 0))
            in->roles->of[layer] = role;
}

/* A chunk's size that nothing assigns to layers is left to be reported as unknown. */
static bool take_chunk_rule(const reading *in)
{
    int period = 0;
    if (!ub_config_size(in->config, KEYS("no_rope_layer_interval"), &period, in->error))
        return false;
    if (in->knows_windows)
        ub_config_accept(in->config, KEYS("attention_chunk_size"));
    else if (period && ub_config_value(in->config, "attention_chunk_size"))
        narrow(in, 0, period, UB_ROLE_CHUNKED);
    return true;
}

static bool take_window_rule(const reading *in)
{
    const char *const *period_keys = KEYS("sliding_window_pattern", "global_attn_every_n_layers");
    bool is_off = json_is_false(ub_config_value(in->config, "use_sliding_window"));
    int window = 0, first = 0, period = 0;
    ub_config_accept(in->config, period_keys);
    if (!ub_config_size(in->config, UB_WINDOW_KEYS, &window, in->error) ||
        !ub_config_size(in->config, KEYS("max_window_layers"), &first, in->error) ||
        !(in->knows_windows || ub_config_size(in->config, period_keys, &period, in->error)))
        return false;
    if (window && !is_off && !in->knows_windows)
        narrow(in, first, period, UB_ROLE_WINDOW);
    return true;
}

/* An indexer's sizes make all full attention sparse, unless a list tells the two apart. */
static void take_sparse_rule(const reading *in)
{
    for (int layer = 0; layer < in->layers; layer++)
        if (in->roles->of[layer] == UB_ROLE_SPARSE)
            return;
    const json_t *topk = ub_config_value(in->config, "index_topk");
    if (topk && !ub_config_is_off(topk))
        narrow(in, 0, 0, UB_ROLE_SPARSE);
}

/* Without a list, the first `offset` layers have an indexer, and then one of each period. */
static bool take_shared_indexers(const reading *in)
{
    const json_t *pattern = ub_config_value(in->config, "index_topk_pattern");
    const json_t *types = ub_config_value(in->config, "indexer_types"),
                 *list = types ? types : pattern;
    const role_list form = {types ? "indexer_types" : "index_topk_pattern", indexers, false};
    int period = 0, offset = ub_config_value(in->config, "index_skip_topk_offset") ? 0 : 2;
    if (!ub_config_size(in->config, KEYS("index_topk_freq"), &period, in->error) ||
        !ub_config_size(in->config, KEYS("index_skip_topk_offset"), &offset, in->error) ||
        (list && !check_length(in, form.key, list)))
        return false;
    for (int layer = 0; layer < in->layers; layer++) {
        bool shares = period && layer >= offset && (layer - offset + 1) % period != 0;
        ub_mixer_role role = shares ? UB_ROLE_SPARSE_SHARED : UB_ROLE_SPARSE;
        if (list && !take_item(in, &form, list, layer, &role))
            return false;
        if (in->roles->of[layer] == UB_ROLE_SPARSE)
            in->roles->of[layer] = role;
    }
    return true;
}

bool ub_config_take_roles(ub_config *config, const ub_model *model, ub_mixer_roles *roles,
                          ub_error *error)
{
    ub_config wider = ub_config_before(config, ub_config_value(config, "sparse_attention_config"));
    bool is_dense = json_is_false(ub_config_value(&wider, "use_sparse_attention"));
    reading in = {is_dense ? config : &wider, model->layers, model->draft_layers > 0, roles,
                  .error = error};
    *roles = (ub_mixer_roles){0};
    for (size_t i = 0; i < sizeof layer_lists / sizeof *layer_lists; i++)
        if (!take_list(&in, layer_lists + i))
            return false;
    /* Other families list their layers without rope too, but these have no chunks. */
    if (ub_config_value(config, chunk_list.key) && !roles->key &&
        ub_config_value(config, "attention_chunk_size") && !take_list(&in, &chunk_list))
        return false;
    for (size_t i = 0; i < sizeof draft_lists / sizeof *draft_lists; i++)
        if (!take_draft_list(&in, draft_lists + i))
            return false;
    if (!take_recurrent_rules(&in) || !take_chunk_rule(&in) || !take_window_rule(&in))
        return false;
    take_sparse_rule(&in);
    return take_shared_indexers(&in);
}
