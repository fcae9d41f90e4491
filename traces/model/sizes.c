/* A model's matrices, by the names that checkpoints give them, and their parameters. */
#include "traces/model/config.h"

#define GATE "gate_proj w1 gate_up_proj input_linear"
#define UP "up_proj w3 gate_up_proj input_linear"
#define DOWN "down_proj w2 output_linear"
#define FEED_FORWARD "mlp block_sparse_moe feed_forward ffn moe mixer"

/* Adds matrices to a list, each like `next` but for its name and size. */
typedef struct {
    ub_matrices *list;
    ub_matrix next;
    double width;
} lister;

static void add(lister *to, const char *name, double parameters)
{
    to->next.name = name;
    to->next.parameters = parameters;
    if (parameters > 0)
        to->list->items[to->list->count++] = to->next;
}

static void add_unquantised(lister *to, const char *name, double parameters)
{
    to->next.is_unquantised = true;
    add(to, name, parameters);
    to->next.is_unquantised = false;
}

static double values_of(const ub_mixer_shape *shape)
{
    return (double)shape->heads * shape->value_size;
}

static double keys_of(const ub_mixer_shape *shape)
{
    return (double)shape->kv_heads * shape->head_size;
}

static double gate_parameters(const ub_mixer_shape *shape, ub_mixer_gate gate, double width)
{
    return gate == UB_GATE_HEADS      ? width * shape->heads
           : gate == UB_GATE_VALUES   ? width * values_of(shape)
           : gate == UB_GATE_LOW_RANK ? (width + values_of(shape)) * shape->value_size
                                      : 0;
}

static void add_indexer(lister *to, const ub_mixer_shape *shape)
{
    double queries = (double)shape->index_heads * shape->index_size, width = to->width;
    if (shape->picks_blocks) {
        add(to, "index_q_proj indexer.q_proj", width * queries);
        add(to, "index_k_proj indexer.k_proj", width * shape->index_size);
        return;
    }
    add(to, "indexer.wq_b", (shape->query_latent ? shape->query_latent : width) * queries);
    if (shape->ratio) {
        add_unquantised(to, "indexer.compressor",
                        2 * width * ub_mixer_overlap(shape) * shape->index_size);
        add_unquantised(to, "indexer.weights_proj", width * shape->index_heads);
    } else {
        add(to, "indexer.wk", width * shape->index_size);
        add(to, "indexer.weights_proj indexers_proj", width * shape->index_heads);
    }
}

static void add_attention(lister *to, const ub_mixer_shape *shape)
{
    double width = to->width, heads = shape->heads;
    double queries = heads * (shape->head_size + shape->rope_size);
    add(to, "q_proj wq qkv_proj", shape->query_latent ? 0 : width * queries);
    add(to, "q_a_proj wq_a fused_qkv_a_proj fused_wqa_wkv", width * shape->query_latent);
    add(to, "q_b_proj wq_b", shape->query_latent * queries);
    if (shape->form == UB_FORM_LATENT) {
        add(to, "kv_a_proj_with_mqa wkv_a fused_qkv_a_proj",
            width * (shape->latent + shape->rope_size));
        add(to, "kv_b_proj wkv_b", shape->latent * heads * (shape->head_size + shape->value_size));
    } else if (shape->form == UB_FORM_ONE_HEAD) {
        add(to, "kv_proj wkv fused_wqa_wkv", width * shape->head_size);
        add_unquantised(to, "compressor", 2 * width * ub_mixer_overlap(shape) * shape->head_size);
    } else {
        add(to, "k_proj wk qkv_proj", width * keys_of(shape));
        add(to, "v_proj wv qkv_proj",
            shape->lacks_values ? 0 : width * shape->kv_heads * shape->value_size);
    }
    /* A gate for each value is half of the queries' matrix in Qwen, and stands alone elsewhere. */
    add(to,
        shape->form == UB_FORM_GROUPED && shape->output_gate == UB_GATE_VALUES ? "q_proj qkv_proj"
                                                                               : "g_proj",
        gate_parameters(shape, shape->output_gate, width));
    add(to, "o_proj wo dense", shape->output_latent ? 0 : values_of(shape) * width);
    add(to, "o_a_proj wo_a", values_of(shape) * shape->output_latent);
    add(to, "o_b_proj wo_b", width * shape->output_groups * shape->output_latent);
    add_indexer(to, shape);
}

static void add_delta_net(lister *to, const ub_mixer_shape *shape)
{
    to->next.block = "linear_attn";
    add(to, "in_proj_qkv in_proj_qkvz", to->width * (2 * keys_of(shape) + values_of(shape)));
    add(to, "in_proj_z in_proj_qkvz", to->width * values_of(shape));
    add(to, "in_proj_b in_proj_ba", to->width * shape->heads);
    add(to, "in_proj_a in_proj_ba", to->width * shape->heads);
    add(to, "out_proj", values_of(shape) * to->width);
}

static void add_kda(lister *to, const ub_mixer_shape *shape)
{
    add(to, "q_proj qkv_proj", to->width * keys_of(shape));
    add(to, "k_proj qkv_proj", to->width * keys_of(shape));
    add(to, "v_proj qkv_proj", to->width * values_of(shape));
    add(to, "b_proj", to->width * shape->heads);
    add(to, "f_b_proj f_proj", gate_parameters(shape, shape->decay_gate, to->width));
    add(to, "g_b_proj g_proj", gate_parameters(shape, shape->output_gate, to->width));
    add(to, "o_proj", values_of(shape) * to->width);
}

static void add_lightning(lister *to, const ub_mixer_shape *shape)
{
    add(to, "qkv_proj", to->width * (2 * keys_of(shape) + values_of(shape)));
    add(to, "output_gate", to->width * values_of(shape));
    add(to, "out_proj", values_of(shape) * to->width);
}

/* The second Mamba makes its keys, queries and time steps from the layer's input. */
static void add_mamba(lister *to, const ub_mixer_shape *shape)
{
    double inner = values_of(shape), selectors = 2 * keys_of(shape);
    bool is_first = shape->form == UB_FORM_MAMBA;
    to->next.block = "mamba mixer";
    add(to, "in_proj", to->width * (2 * inner + (is_first ? 0 : selectors + shape->heads)));
    add(to, "x_proj", is_first ? inner * (selectors + shape->step_rank) : 0);
    add(to, "dt_proj", inner * shape->step_rank);
    add(to, "out_proj", inner * to->width);
}

static void add_mixer(lister *to, const ub_mixer_shape *shape, const char *block)
{
    static void (*const adders[])(lister *,
                                  const ub_mixer_shape *) = {[UB_FORM_GROUPED] = add_attention,
                                                             [UB_FORM_LATENT] = add_attention,
                                                             [UB_FORM_ONE_HEAD] = add_attention,
                                                             [UB_FORM_DELTA_NET] = add_delta_net,
                                                             [UB_FORM_KDA] = add_kda,
                                                             [UB_FORM_LIGHTNING] = add_lightning,
                                                             [UB_FORM_MAMBA] = add_mamba,
                                                             [UB_FORM_MAMBA2] = add_mamba};
    double streams = shape->streams;
    to->next = (ub_matrix){UB_ATTENTION_WEIGHTS, block, .module = ""};
    adders[shape->form](to, shape);
    /* Twice a layer: a weight for each stream read, each written, and each pair of them. */
    add_unquantised(to, "hc", 2 * (2 + streams) * streams * streams * to->width);
}

static void add_feed_forward(lister *to, const ub_model_body *body, double parameters)
{
    add(to, GATE, body->is_ungated ? 0 : parameters);
    add(to, UP, parameters);
    add(to, DOWN, parameters);
}

static void add_dense(lister *to, const ub_model_body *body)
{
    to->next = (ub_matrix){UB_DENSE_WEIGHTS, FEED_FORWARD " mlps.0", .module = ""};
    add_feed_forward(to, body, to->width * body->dense_size);
}

static double latent_rows_of(const ub_model *model)
{
    return model->hidden == model->body.width ? 0 : 2.0 * model->body.width * model->hidden;
}

static void add_experts(lister *to, const ub_model *model)
{
    const ub_model_body *body = &model->body;
    to->next = (ub_matrix){UB_SHARED_WEIGHTS, FEED_FORWARD, .module = ""};
    add(to, "routed_expert_down_proj fc1_latent_proj", latent_rows_of(model) / 2);
    add(to, "routed_expert_up_proj fc2_latent_proj", latent_rows_of(model) / 2);
    /* A spelling after the last space is empty: Granite and Step keep these beside the block. */
    if (!body->has_experts_beside_mlp)
        to->next = (ub_matrix){UB_SHARED_WEIGHTS, FEED_FORWARD " ",
                               .module = "shared_experts shared_expert shared_mlp share_expert"};
    add_feed_forward(to, body, to->width * body->shared_size);
    to->next = (ub_matrix){UB_EXPERT_WEIGHTS, body->has_experts_beside_mlp ? "moe " : FEED_FORWARD,
                           .module = "experts.0 experts"};
    add_feed_forward(to, body, (double)model->hidden * body->expert_size);
}

void ub_list_matrices(const ub_model *model, int layer, ub_matrices *list)
{
    const ub_model_body *body = &model->body;
    const ub_layer_parts *parts = body->parts + layer;
    lister to = {list, .width = body->width};
    list->count = 0;
    if (parts->has_mixer)
        add_mixer(&to, &body->mixers[parts->mixer].shape,
                  body->has_two_halves ? "self_attn.0" : "self_attn attn attention mixer");
    if (parts->has_dense)
        add_dense(&to, body);
    if (parts->has_experts)
        add_experts(&to, model);
}

static double sum_of(const ub_matrices *list, int group)
{
    double sum = 0;
    for (int i = 0; i < list->count; i++)
        sum += list->items[i].group == group ? list->items[i].parameters : 0;
    return sum;
}

double ub_mixer_parameters(const ub_mixer_shape *shape, int width)
{
    ub_matrices list = {0};
    add_mixer(&(lister){&list, .width = width}, shape, "");
    return sum_of(&list, UB_ATTENTION_WEIGHTS);
}

ub_model_sizes ub_model_sizes_of(const ub_model *model)
{
    const ub_model_body *body = &model->body;
    double width = body->width, choices = (double)model->experts + model->zero_experts;
    ub_matrices list = {0};
    lister to = {&list, .width = width};
    add_dense(&to, body);
    add_experts(&to, model);
    ub_model_sizes sizes = {
        .router = width * choices,
        .expert = sum_of(&list, UB_EXPERT_WEIGHTS),
        .shared = sum_of(&list, UB_SHARED_WEIGHTS) - latent_rows_of(model),
        .dense = sum_of(&list, UB_DENSE_WEIGHTS),
        .head = width * body->vocabulary,
        .latent_rows = latent_rows_of(model),
    };
    double always = body->dense_layers * sizes.dense +
                    body->moe_layers * (sizes.router + sizes.shared + sizes.latent_rows) +
                    sizes.head;
    for (int i = 0; i < body->mixer_count; i++)
        always += body->mixers[i].layers * body->mixers[i].parameters;
    double experts = body->moe_layers * sizes.expert;
    sizes.active = always + model->topk * (model->experts / choices) * experts;
    sizes.total = always + model->experts * experts + (body->ties_embedding ? 0 : sizes.head);
    return sizes;
}
