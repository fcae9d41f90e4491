#include "experiments/plan/footprint.h"

#include <math.h>

/* For graphs, the runtime and decode's activations. */
static const double reserved_share = 0.1;

/* Libraries move a large batch through queues of a fixed size. */
static const double most_prefill_window_bytes = 2e9;

double ub_request_bytes(const ub_deployment *what, double length)
{
    const ub_model_body *body = &what->served->model.body;
    double bytes = 0;
    for (int i = 0; i < body->mixer_count; i++)
        bytes += (body->mixers[i].layers + (what->drafts > 0 && i == body->draft_mixer)) *
                 ub_mixer_bytes(what, ub_mixer_cache(body->mixers + i, length));
    return bytes;
}

/* In decode, every request has room for its whole output. In prefill, the prompts of one pass are
 * still leaving while those of the next are computed. */
static double cache_bytes(const ub_deployment *what)
{
    return what->is_prefill
               ? 2 * ceil((double)what->batch / what->isl) * ub_request_bytes(what, what->isl)
               : what->batch * ub_request_bytes(what, (double)what->isl + what->osl);
}

/* In 16 bits: a few copies of the residual stream, and for each pick its row, its result and the
 * expert's inner values. */
static double activation_bytes(const ub_deployment *what)
{
    const ub_model *model = &what->served->model;
    double pick = 2.0 * model->hidden + 3.0 * model->body.expert_size;
    return 2 * (4.0 * model->body.width + model->topk * pick) * what->batch;
}

static void add_feed_forward(const ub_deployment *what, bool is_draft, int dense_layers,
                             int moe_layers, ub_footprint *to)
{
    const ub_model_sizes *sizes = &what->served->sizes;
    double shared = (ub_routes_shared(what) ? 0 : sizes->shared) + sizes->latent_rows;
    to->weights_gb +=
        (ub_weight_bytes(what, UB_DENSE_WEIGHTS, is_draft, dense_layers * sizes->dense) +
         ub_weight_bytes(what, UB_SHARED_WEIGHTS, is_draft, moe_layers * shared) +
         ub_weight_bytes(what, UB_ROUTER_WEIGHTS, is_draft, moe_layers * sizes->router)) /
        1e9;
    to->experts_gb += ub_weight_bytes(what, UB_EXPERT_WEIGHTS, is_draft,
                                      moe_layers * sizes->expert * what->slots_per_rank) /
                      1e9;
}

ub_footprint ub_footprint_of(const ub_deployment *what, double window_bytes)
{
    const ub_model *model = &what->served->model;
    const ub_model_body *body = &model->body;
    double head = what->served->sizes.head, embedding = body->ties_embedding ? 0 : head, mixers = 0;
    for (int i = 0; i < body->mixer_count; i++)
        mixers += body->mixers[i].layers * body->mixers[i].parameters;
    ub_footprint made = {
        .weights_gb = (ub_weight_bytes(what, UB_HEAD_WEIGHTS, false, head) +
                       embedding * ub_usual_scheme(UB_FORMAT_BF16).bytes +
                       ub_weight_bytes(what, UB_ATTENTION_WEIGHTS, false, mixers)) /
                      1e9,
        .kv_gb = cache_bytes(what) / 1e9,
        .windows_gb = window_bytes / 1e9,
        .reserve_gb = reserved_share * what->site->system.memory_gb,
    };
    add_feed_forward(what, false, body->dense_layers, body->moe_layers, &made);
    if (what->drafts) {
        double draft = body->mixers[body->draft_mixer].parameters + 2.0 * body->width * body->width;
        add_feed_forward(what, true, model->has_dense_drafts, !model->has_dense_drafts, &made);
        made.weights_gb += ub_weight_bytes(what, UB_ATTENTION_WEIGHTS, true, draft) / 1e9;
    }
    if (what->is_prefill) {
        made.windows_gb = fmin(window_bytes, most_prefill_window_bytes) / 1e9;
        made.reserve_gb += activation_bytes(what) / 1e9;
    }
    made.total_gb =
        made.weights_gb + made.experts_gb + made.kv_gb + made.windows_gb + made.reserve_gb;
    return made;
}
