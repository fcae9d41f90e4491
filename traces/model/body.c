/* The mixers, the feed-forward parts and the context limit that a config.json describes. */
#include <limits.h>
#include <math.h>
#include <string.h>

#include "traces/model/bounds.h"
#include "traces/model/roles.h"

/* Hundreds of times the largest model's, and still exact as a double or an integer. */
static const double most_parameters = 1e15;

static bool check_routing(const ub_model *model, ub_error *error)
{
    if (!ub_config_check_given(model->experts, "n_routed_experts", error) ||
        !ub_config_check_given(model->topk, "num_experts_per_tok", error) ||
        !ub_config_check_given(model->layers, "num_hidden_layers", error) ||
        !ub_config_check_given(model->hidden, "hidden_size", error))
        return false;
    int most_topk = model->experts < UB_WORKLOAD_MAX_TOPK ? model->experts : UB_WORKLOAD_MAX_TOPK;
    return ub_check_range("the number of layers", model->layers, 1, UB_WORKLOAD_MAX_LAYERS,
                          error) &&
           ub_check_range("the number of experts", model->experts, 1, UB_WORKLOAD_MAX_EXPERTS,
                          error) &&
           ub_check_range("top-k", model->topk, 1, most_topk, error) &&
           ub_check_range("the hidden size", model->hidden, 1, UB_WORKLOAD_MAX_HIDDEN, error);
}

static bool add_mixer(ub_model_body *body, const ub_mixer_shape *shape, uint8_t *place,
                      ub_error *error)
{
    for (*place = 0; *place < body->mixer_count; ++*place)
        if (memcmp(&body->mixers[*place].shape, shape, sizeof *shape) == 0)
            return true;
    if (body->mixer_count == UB_MOST_MIXERS)
        return ub_bad_input(error, "its layers have over %d shapes of attention", UB_MOST_MIXERS);
    body->mixers[body->mixer_count++] =
        (ub_mixer){.kind = ub_mixer_kind_of(shape),
                   .parameters = ub_mixer_parameters(shape, body->width),
                   .shape = *shape};
    return true;
}

static bool take_mixer(ub_config *config, const ub_mixer_roles *roles, int layer,
                       ub_model_body *body, ub_error *error)
{
    ub_mixer_shape shape;
    char word[UB_ITEM_BYTES];
    body->parts[layer].has_mixer = true;
    if (ub_config_take_shape(config, body->width, layer, roles->of[layer], &shape, error))
        return add_mixer(body, &shape, &body->parts[layer].mixer, error);
    const json_t *list = roles->key ? ub_config_value(config, roles->key) : NULL;
    if ((size_t)layer < ub_config_length(list))
        ub_error_prefix(error, "\"%s\" has \"%s\" for layer %d", roles->key,
                        ub_config_item(list, (size_t)layer, word), layer);
    return false;
}

/* A draft layer sees the whole context if any layer does, and has nobody's picks to share. */
static int fitness_for_drafts(const ub_mixer *mixer)
{
    return mixer->kind == UB_MIX_SPARSE   ? (mixer->shape.index_heads ? 3 : 0)
           : mixer->kind <= UB_MIX_LATENT ? 2
                                          : mixer->kind == UB_MIX_WINDOW;
}

static bool take_draft_mixer(ub_config *config, const ub_mixer_roles *roles, ub_model *model,
                             ub_error *error)
{
    ub_model_body *body = &model->body;
    ub_layer_parts *draft = body->parts + model->layers;
    ub_mixer_role role = roles->of[model->layers];
    draft->has_mixer = true;
    for (int i = 0; i < body->mixer_count; i++)
        if (fitness_for_drafts(body->mixers + i) > fitness_for_drafts(body->mixers + draft->mixer))
            draft->mixer = (uint8_t)i;
    if (role != UB_ROLE_UNSTATED && role < UB_ROLE_ONLY_EXPERTS &&
        !take_mixer(config, roles, model->layers, body, error))
        return false;
    body->draft_mixer = draft->mixer;
    return true;
}

static bool take_parts(ub_config *config, ub_model *model, ub_error *error)
{
    ub_model_body *body = &model->body;
    ub_mixer_roles roles;
    if (!ub_config_take_roles(config, model, &roles, error))
        return false;
    for (int layer = 0; layer < model->layers; layer++)
        body->has_one_part_a_layer |= roles.of[layer] >= UB_ROLE_ONLY_EXPERTS;
    body->has_two_halves = ub_config_value(config, "expert_ffn_hidden_size") &&
                           ub_config_value(config, "zero_expert_num");
    int halves = 1 + body->has_two_halves;
    for (int layer = 0; layer < model->layers; layer++) {
        ub_layer_parts *parts = body->parts + layer;
        ub_mixer_role role = roles.of[layer];
        if (role < UB_ROLE_ONLY_EXPERTS && !take_mixer(config, &roles, layer, body, error))
            return false;
        parts->has_experts = body->has_one_part_a_layer
                                 ? role == UB_ROLE_ONLY_EXPERTS
                                 : ub_model_layer(model, layer) != UB_LAYER_DENSE;
        parts->has_dense = body->has_one_part_a_layer ? role == UB_ROLE_ONLY_DENSE
                                                      : !parts->has_experts || body->has_two_halves;
        body->mixers[parts->mixer].layers += halves * parts->has_mixer;
        body->dense_layers += halves * parts->has_dense;
        body->moe_layers += parts->has_experts;
    }
    body->parts[model->layers].has_dense = model->has_dense_drafts;
    body->parts[model->layers].has_experts = !model->has_dense_drafts;
    return (body->moe_layers || ub_bad_input(error, "none of its layers has routed experts")) &&
           (body->mixer_count ||
            ub_bad_input(error, "none of its layers has attention or a recurrent state")) &&
           take_draft_mixer(config, &roles, model, error);
}

static bool take_shared_experts(ub_config *config, ub_model_body *body, ub_error *error)
{
    int count = 0;
    if (!ub_config_size(config,
                        KEYS("n_shared_experts", "num_shared_experts", "num_shared_expert",
                             "moe_num_shared_experts"),
                        &count, error) ||
        !ub_config_size(config,
                        KEYS("shared_expert_intermediate_size", "shared_intermediate_size",
                             "shared_experts_intermediate_size",
                             "moe_shared_expert_intermediate_size", "share_expert_dim",
                             "share_expert_dims"),
                        &body->shared_size, error) ||
        !ub_config_flag(config, KEYS("enable_moe_block"), &body->has_experts_beside_mlp, error))
        return false;
    if ((int64_t)count * body->expert_size > UB_MOST_SIZE)
        return ub_bad_input(error, "\"n_shared_experts\" is %d, which is too many", count);
    body->shared_size = body->shared_size ? body->shared_size : count * body->expert_size;
    return !body->has_experts_beside_mlp ||
           ub_config_need_size(config, KEYS("intermediate_size"), &body->shared_size, error);
}

static bool take_feed_forward(ub_config *config, ub_model *model, ub_error *error)
{
    ub_model_body *body = &model->body;
    body->is_ungated = ub_config_value(config, "mlp_hidden_act") && body->has_one_part_a_layer;
    if (!body->is_ungated) /* elsewhere it does not say how many matrices there are */
        json_object_del(config->asked, "mlp_hidden_act");
    if (!ub_config_need_size(config,
                             KEYS("moe_intermediate_size", "moe_inter_dim",
                                  "expert_ffn_hidden_size", "intermediate_size", "ffn_hidden_size"),
                             &body->expert_size, error) ||
        !ub_config_size(config,
                        KEYS("intermediate_size_mlp", "dense_intermediate_size",
                             "intermediate_size", "inter_dim"),
                        &body->dense_size, error) ||
        (body->has_two_halves &&
         !ub_config_need_size(config, KEYS("ffn_hidden_size"), &body->dense_size, error)) ||
        !take_shared_experts(config, body, error))
        return false;
    if (body->dense_layers || model->has_dense_drafts)
        return ub_config_check_given(body->dense_size, "intermediate_size", error);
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

/* Beside recurrent layers that were read, more keys of theirs are merely unknown. */
static bool check_no_layers_missed(const ub_config *config, const ub_model_body *body,
                                   ub_error *error)
{
    for (int i = 0; i < body->mixer_count; i++)
        if (body->mixers[i].kind >= UB_MIX_LINEAR)
            return true;
    return ub_config_refuse_unmodelled_layers(config, error);
}

static bool check_total(const ub_model *model, ub_error *error)
{
    const ub_model_body *body = &model->body;
    double total = fmax(ub_model_sizes_of(model).total, body->mixers[body->draft_mixer].parameters);
    return total <= most_parameters ||
           ub_bad_input(error, "its sizes make %.3g parameters; the most is %g", total,
                        most_parameters);
}

bool ub_config_take_body(ub_config *own, ub_model *model, ub_error *error)
{
    ub_model_body *body = &model->body;
    ub_config whole = *own, *config = &whole;
    json_t *implied = ub_config_implied_keys(own);
    whole.sections[whole.section_count++] = implied;
    body->ties_embedding = json_is_true(ub_config_value(config, "tie_word_embeddings"));
    bool ok =
        check_routing(model, error) &&
        ub_config_need_size(config, KEYS("hidden_size", "d_model", "dim"), &body->width, error) &&
        ub_config_need_size(config, KEYS("vocab_size"), &body->vocabulary, error) &&
        take_context_limit(config, body, error) && take_parts(config, model, error) &&
        check_no_layers_missed(config, body, error) && take_feed_forward(config, model, error) &&
        check_total(model, error);
    json_decref(implied);
    return ok;
}
