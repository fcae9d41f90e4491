/* Which layers have routed experts. Each family of models has its own way to say so. */
#include <stdlib.h>
#include <string.h>

#include "traces/model/config.h"

ub_layer_kind ub_model_layer(const ub_model *model, int layer)
{
    return layer >= model->layers ? UB_LAYER_DRAFT : (ub_layer_kind)model->kinds[layer];
}

int ub_model_draft_layers(const ub_model *model)
{
    return model->has_dense_drafts ? 0 : model->draft_layers;
}

/* A list with an item for each layer. A string of letters is one too. */
typedef struct {
    const char *key;
    const char *dense, *moe, *hash; /* the items that mean each kind, between spaces */
} layer_list;

static const layer_list layer_lists[] = {
    {"mlp_layer_types", " dense ", " sparse moe ", " hash_moe "},
    {"layers_block_type", " mamba attention mlp linear_attention full_attention ", " moe ", ""},
    {"hybrid_override_pattern", " M * - ", " E ", ""},
    {"moe_layer_freq", " 0 false ", " 1 true ", ""},
    {"is_moe_layer", " 0 false ", " 1 true ", ""},
};

/* Returns -1 for an item that means no kind. `word` gets it between spaces. */
static int listed_kind(const layer_list *form, const json_t *list, size_t layer,
                       char word[static 64])
{
    char text[UB_ITEM_BYTES];
    snprintf(word, 64, " %s ", ub_config_item(list, layer, text));
    return strstr(form->dense, word)  ? UB_LAYER_DENSE
           : strstr(form->moe, word)  ? UB_LAYER_MOE
           : strstr(form->hash, word) ? UB_LAYER_HASH
                                      : -1;
}

/* Jamba and Granite use layers_block_type for the attention alone, and have experts beside it. */
static bool tells_of_experts(const layer_list *form, const json_t *list)
{
    char word[64];
    bool tells = ub_config_length(list) > 0 && strcmp(form->key, "layers_block_type") != 0;
    for (size_t layer = 0; layer < ub_config_length(list); layer++)
        tells |= listed_kind(form, list, layer, word) == UB_LAYER_MOE;
    return tells;
}

static bool take_layer_list(const layer_list *form, const json_t *list, ub_model *model,
                            ub_error *error)
{
    char word[64];
    if (ub_config_length(list) < (size_t)model->layers)
        return ub_bad_input(error, "\"%s\" should list all %d layers", form->key, model->layers);
    for (int layer = 0; layer < model->layers; layer++) {
        int kind = listed_kind(form, list, (size_t)layer, word);
        if (kind < 0)
            return ub_bad_input(error, "\"%s\" has%sfor layer %d; the known kinds are%s%s%s",
                                form->key, word, layer, form->dense, form->moe + 1,
                                form->hash + (form->hash[0] != 0));
        if (kind != UB_LAYER_MOE)
            model->kinds[layer] = (uint8_t)kind;
    }
    model->has_dense_drafts |=
        ub_config_length(list) > (size_t)model->layers &&
        listed_kind(form, list, (size_t)model->layers, word) == UB_LAYER_DENSE;
    return true;
}

/* The numbers of layers, in a list or between the commas of a string. */
static bool mark_layers(const json_t *list, const char *key, bool *marks, ub_error *error)
{
    bool ok = json_is_array(list) || json_is_string(list);
    for (size_t i = 0; ok && i < json_array_size(list); i++) {
        int layer;
        ok = ub_input_whole(json_array_get(list, i), 0, UB_WORKLOAD_MAX_LAYERS, &layer);
        if (ok)
            marks[layer] = true;
    }
    for (const char *at = json_string_value(list); ok && at && *at; at += strspn(at, ", ")) {
        char *end;
        long layer = strtol(at, &end, 10);
        ok = end > at && layer >= 0 && layer <= UB_WORKLOAD_MAX_LAYERS;
        if (ok)
            marks[layer] = true;
        at = end;
    }
    return ok || ub_bad_input(error, "\"%s\" should be a list of layers", key);
}

static bool take_layer_numbers(ub_config *config, const char *key, bool are_dense, ub_model *model,
                               ub_error *error)
{
    const json_t *list = ub_config_value(config, key);
    bool marks[UB_WORKLOAD_MAX_LAYERS + 1] = {0};
    if (!list || !mark_layers(list, key, marks, error))
        return !list;
    for (int layer = 0; layer < model->layers; layer++)
        if (marks[layer] == are_dense)
            model->kinds[layer] = UB_LAYER_DENSE;
    model->has_dense_drafts |= marks[model->layers] == are_dense;
    return true;
}

/* Families count a period from its first layer, from its last, or from an offset. */
static bool take_layer_rules(ub_config *config, ub_model *model, ub_error *error)
{
    int first = 0, last = 0, hashed = 0, period = 0, offset = 0, step = 0;
    bool runs_to_end = json_number_value(ub_config_value(config, "moe_layer_end_index")) < 0;
    bool is_listed = json_is_array(ub_config_value(config, "moe_layer_freq"));
    if (!ub_config_whole(config,
                         KEYS("first_k_dense_replace", "n_dense_layers", "num_dense_layers",
                              "num_dense_blocks", "dense_mlp_idx", "moe_layer_start_index",
                              "moe_layer_num_skipped"),
                         &first, error) ||
        !(runs_to_end || ub_config_whole(config, KEYS("moe_layer_end_index"), &last, error)) ||
        !ub_config_whole(config, KEYS("num_hash_layers", "n_hash_layers"), &hashed, error) ||
        !(is_listed ||
          ub_config_whole(config, KEYS("moe_layer_freq", "expert_layer_period"), &period, error)) ||
        !ub_config_whole(config, KEYS("expert_layer_offset"), &offset, error) ||
        !ub_config_whole(
            config, KEYS("decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval"),
            &step, error))
        return false;
    for (int layer = 0; layer < model->layers; layer++) {
        bool is_dense = layer < first || (last && layer > last) ||
                        (period && layer % period != offset) || (step && (layer + 1) % step != 0);
        model->kinds[layer] = is_dense         ? UB_LAYER_DENSE
                              : layer < hashed ? UB_LAYER_HASH
                                               : UB_LAYER_MOE;
    }
    return take_layer_numbers(config, "mlp_only_layers", true, model, error);
}

static bool count_layers(ub_config *config, ub_model *model, ub_error *error)
{
    /* LongCat's num_hidden_layers counts two attentions for each layer of experts. */
    if (!ub_config_whole(config, KEYS("num_layers", "num_hidden_layers", "n_layers"),
                         &model->layers, error) ||
        !ub_config_whole(config,
                         KEYS("num_nextn_predict_layers", "num_mtp_layers", "num_mtp_modules",
                              "mtp_num_hidden_layers", "mtp_num_layers", "n_mtp_layers"),
                         &model->draft_layers, error))
        return false;
    for (size_t i = 0; i < sizeof layer_lists / sizeof *layer_lists && !model->layers; i++)
        model->layers = (int)ub_config_length(ub_config_value(config, layer_lists[i].key));
    if (json_is_false(ub_config_value(config, "use_mtp")))
        model->draft_layers = 0;
    return ub_check_range("the number of layers", model->layers, 0, UB_WORKLOAD_MAX_LAYERS,
                          error) &&
           ub_check_range("the number of draft layers", model->draft_layers, 0,
                          UB_WORKLOAD_MAX_LAYERS - model->layers, error);
}

/* No key says that the draft layers of these families have no routed experts. */
static bool is_known_for_dense_drafts(ub_config *config)
{
    const char *type = json_string_value(ub_config_value(config, "model_type"));
    for (const char *const *family = KEYS("ernie4_5", "longcat", "mimo", "inkling", "exaone");
         type && *family; family++)
        if (strncmp(type, *family, strlen(*family)) == 0)
            return true;
    return false;
}

bool ub_config_take_layers(ub_config *config, ub_model *model, ub_error *error)
{
    if (!count_layers(config, model, error) || !take_layer_rules(config, model, error))
        return false;
    model->has_dense_drafts |=
        is_known_for_dense_drafts(config) ||
        ub_config_is(json_array_get(ub_config_value(config, "mtp_mlp_layer_types"), 0), "dense");
    /* As in transformers, a list of the layers overrules the keys that it can be made from. */
    const json_t *types = ub_config_value(config, "mlp_layer_types");
    if (types && !json_is_array(types))
        return ub_bad_input(error, "\"mlp_layer_types\" should list all %d layers", model->layers);
    if (json_array_size(types) || ub_config_value(config, "moe_layers"))
        memset(model->kinds, UB_LAYER_MOE, sizeof model->kinds);
    for (size_t i = 0; i < sizeof layer_lists / sizeof *layer_lists; i++) {
        const json_t *list = ub_config_value(config, layer_lists[i].key);
        if (tells_of_experts(&layer_lists[i], list) &&
            !take_layer_list(&layer_lists[i], list, model, error))
            return false;
    }
    if (!take_layer_numbers(config, "moe_layers", false, model, error) ||
        !take_layer_numbers(config, "moe_layers_enum", false, model, error))
        return false;
    model->has_dense_drafts &= model->draft_layers > 0;
    return true;
}
