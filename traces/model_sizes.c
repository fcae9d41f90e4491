#include "traces/model.h"

static double attention_parameters(const ub_model_body *body)
{
    double width = body->width, heads = body->heads;
    double query_input = body->query_latent ? body->query_latent : width;
    double queries =
        width * body->query_latent + query_input * heads * (body->head_size + body->rope_size);
    double per_kv_head = (double)body->head_size + body->value_size;
    double keys_and_values =
        body->latent ? width * (body->latent + body->rope_size) + body->latent * heads * per_kv_head
                     : width * body->kv_heads * per_kv_head;
    double indexer = query_input * body->index_heads * body->index_size +
                     width * (body->index_size + body->index_heads);
    return queries + keys_and_values + heads * body->value_size * width + indexer;
}

ub_model_sizes ub_model_sizes_of(const ub_model *model)
{
    const ub_model_body *body = &model->body;
    double width = body->width;
    ub_model_sizes sizes = {
        .attention = attention_parameters(body),
        .router = width * model->experts,
        .expert = 3.0 * model->hidden * body->expert_size,
        .shared = 3 * width * body->shared_size,
        .dense = 3 * width * body->dense_size,
        .head = width * body->vocabulary,
        .latent_rows = model->hidden == body->width ? 0 : 2 * width * model->hidden,
    };
    double always =
        model->layers * sizes.attention + (model->layers - body->moe_layers) * sizes.dense +
        body->moe_layers * (sizes.router + sizes.shared + sizes.latent_rows) + sizes.head;
    double experts = body->moe_layers * sizes.expert;
    sizes.active = always + model->topk * experts;
    sizes.total = always + model->experts * experts + (body->ties_embedding ? 0 : sizes.head);
    return sizes;
}
