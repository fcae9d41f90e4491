#include "experiments/plan/step.h"

#include <math.h>

#include "experiments/plan/hardware.h"

const char *const ub_part_names[UB_PARTS] = {"attention", "projections", "dense",   "experts",
                                             "imbalance", "dispatch",    "combine", "engine",
                                             "drafts",    "slow_rank"};

static const double deviations_to_p99 = 2.326;

/* A large exchange runs on cores that the other micro-batch then lacks: DeepEP takes 20 of an
 * H800's 132. A small one only posts its rows. */
static const double exchanging_cores = 20.0 / 132;

typedef struct {
    double us[UB_PARTS];
    double hidden_us, mixing_us[UB_MIXER_KINDS];
} parts;

/* A step at one length of context. */
typedef struct {
    const ub_deployment *what;
    const ub_layer *layer;
    double context, slowest_factor;
} stepping;

static double sum_of(const parts *of)
{
    double sum = 0;
    for (int part = 0; part < UB_PARTS; part++)
        sum += of->us[part];
    return sum;
}

static void add_parts(parts *to, double times, parts more)
{
    for (int part = 0; part < UB_PARTS; part++)
        to->us[part] += times * more.us[part];
    for (int kind = 0; kind < UB_MIXER_KINDS; kind++)
        to->mixing_us[kind] += times * more.mixing_us[kind];
    to->hidden_us += times * more.hidden_us;
}

/* The products of prefill are large, as are those from which the roofline has its efficiency. */
static double matmul_factor(const ub_deployment *what)
{
    return what->is_prefill ? 1 : 1 + what->site->engine.overheads.matmul_share;
}

/* Across network cards, an engine's library may be quite another than the one simulated. */
static double exchange_factor(const ub_deployment *what)
{
    bool crosses = !what->is_prefill && ub_nic_of(&what->site->system, what->ranks);
    return crosses ? 1 + what->site->engine.overheads.nic_share : 1;
}

static double linear_us(const ub_deployment *what, int group, bool is_draft, double parameters,
                        double tokens)
{
    return matmul_factor(what) *
           ub_matmul_us(what, group, is_draft, parameters, parameters * tokens);
}

/* The small kernels around one of a layer's two parts: norms, casts, routing, permutations. They
 * cost less a token as the batch grows to fill the chip. */
static double small_kernels_us(const ub_deployment *what, double tokens)
{
    const ub_serving_engine *engine = &what->site->engine;
    const ub_overheads *overheads = &engine->overheads;
    double filled = engine->saturation_tokens ? tokens / engine->saturation_tokens : 0;
    double token_mb =
        what->is_prefill ? overheads->prefill_token_mb : overheads->token_mb / (1 + filled);
    double mb = tokens * token_mb * what->served->model.body.width / UB_OVERHEAD_WIDTH;
    return (overheads->layer_us + 1e3 * mb / what->site->system.costs.memory_gb_per_s) / 2;
}

/* ---- the two parts of a layer, for a share of the batch */

static double tokens_in(const ub_deployment *what, double share)
{
    return share * what->batch * (1 + what->drafts);
}

static parts mixer_part(const stepping *in, const ub_mixer *mixer, bool is_draft, double share)
{
    const ub_deployment *what = in->what;
    double tokens = tokens_in(what, share);
    parts made = {0};
    made.us[UB_PART_ATTENTION] = made.mixing_us[mixer->kind] =
        what->is_prefill
            ? ub_mixing_us(what, ub_mixer_prefill(mixer, what->isl), tokens / what->isl)
            : ub_mixing_us(what, ub_mixer_decode(mixer, in->context, 1 + what->drafts),
                           share * what->batch);
    made.us[UB_PART_PROJECTIONS] =
        linear_us(what, UB_ATTENTION_WEIGHTS, is_draft, mixer->parameters, tokens);
    made.us[UB_PART_ENGINE] = small_kernels_us(what, tokens);
    return made;
}

/* Of all the model's own layers together. */
static parts all_mixers(const stepping *in, double share)
{
    const ub_model_body *body = &in->what->served->model.body;
    parts made = {0};
    for (const ub_mixer *mixer = body->mixers; mixer < body->mixers + body->mixer_count; mixer++)
        add_parts(&made, mixer->layers, mixer_part(in, mixer, false, share));
    return made;
}

static parts dense_part(const ub_deployment *what, bool is_draft)
{
    double tokens = tokens_in(what, 1);
    return (parts){.us = {
                       [UB_PART_DENSE] = linear_us(what, UB_DENSE_WEIGHTS, is_draft,
                                                   what->served->sizes.dense, tokens),
                       [UB_PART_ENGINE] = small_kernels_us(what, tokens),
                   }};
}

/* ---- layers */

/* The mixers are spread evenly over the layers that have a feed-forward part. */
static parts mean_mixer(const stepping *in, bool is_draft, double share)
{
    const ub_model_body *body = &in->what->served->model.body;
    parts made = {0};
    if (is_draft)
        return mixer_part(in, body->mixers + body->draft_mixer, true, share);
    add_parts(&made, 1.0 / (body->moe_layers + body->dense_layers), all_mixers(in, share));
    return made;
}

static parts before_dispatch(const stepping *in, bool is_draft)
{
    const ub_deployment *what = in->what;
    const ub_model_sizes *sizes = &what->served->sizes;
    double share = 1.0 / what->microbatches, tokens = tokens_in(what, share);
    double shared = ub_routes_shared(what) ? 0 : sizes->shared;
    parts made = mean_mixer(in, is_draft, share);
    made.us[UB_PART_DENSE] =
        linear_us(what, UB_ROUTER_WEIGHTS, is_draft, sizes->router, tokens) +
        linear_us(what, UB_SHARED_WEIGHTS, is_draft, shared + sizes->latent_rows, tokens);
    made.us[UB_PART_ENGINE] += small_kernels_us(what, tokens);
    return made;
}

double ub_before_dispatch_us(const ub_deployment *what)
{
    parts made = before_dispatch(&(stepping){what, NULL, ub_context_of(what), 1}, false);
    return sum_of(&made);
}

/* Everyone waits for a slow rank at the next dispatch. */
static parts slowed(const stepping *in, parts healthy)
{
    healthy.us[UB_PART_SLOW_RANK] = (in->slowest_factor - 1) * sum_of(&healthy);
    return healthy;
}

/* A draft layer is often published in a wider type than the others, and its experts then take
 * longer by as much as the average rank's would. */
static double draft_experts_factor(const ub_deployment *what)
{
    double rows = (double)ub_tokens_of(what) * what->served->model.topk;
    double experts = fmin(rows, what->slots_per_rank);
    return ub_matmul_us(what, UB_EXPERT_WEIGHTS, true, experts, rows) /
           ub_matmul_us(what, UB_EXPERT_WEIGHTS, false, experts, rows);
}

/* With two micro-batches, one computes while the other's rows travel. A layer then takes the
 * longest of both computing, both travelling, and one doing each in turn. */
static parts moe_layer(const stepping *in, bool is_draft)
{
    const ub_deployment *what = in->what;
    const ub_layer *layer = in->layer;
    parts one = slowed(in, before_dispatch(in, is_draft)), all = {0};
    double factor = matmul_factor(what) * (is_draft ? draft_experts_factor(what) : 1);
    one.us[UB_PART_EXPERTS] = factor * layer->mean_us;
    one.us[UB_PART_IMBALANCE] = factor * (layer->busiest_us - layer->mean_us);
    double simulated_us = layer->dispatch_us + layer->combine_us;
    double compute_us = sum_of(&one), exchange_us = exchange_factor(what) * simulated_us;
    int count = what->microbatches;
    double shared_us = what->is_prefill && count > 1 && exchange_us > 0
                           ? compute_us / (1 - exchanging_cores)
                           : compute_us;
    double whole_us = fmax(count * fmax(shared_us, exchange_us), shared_us + exchange_us);
    double exposed_us = whole_us - count * compute_us;
    add_parts(&all, count, one);
    if (exchange_us > 0) {
        all.us[UB_PART_DISPATCH] = exposed_us * layer->dispatch_us / simulated_us;
        all.us[UB_PART_COMBINE] = exposed_us * layer->combine_us / simulated_us;
    }
    all.hidden_us = fmax(0, count * exchange_us - exposed_us);
    return all;
}

/* Dense layers and the head have nothing to overlap, and take the batch whole. */
static parts dense_layer(const stepping *in, bool is_draft)
{
    parts made = mean_mixer(in, is_draft, 1);
    add_parts(&made, 1, dense_part(in->what, is_draft));
    return slowed(in, made);
}

/* ---- the step */

/* One more layer, with a projection before it, and the head and the engine's sampling after it. */
static double draft_us(const stepping *in)
{
    const ub_deployment *what = in->what;
    const ub_model *model = &what->served->model;
    double width = model->body.width;
    parts layer = model->has_dense_drafts ? dense_layer(in, true) : moe_layer(in, true);
    return sum_of(&layer) + what->site->engine.overheads.draft_us +
           in->slowest_factor *
               (linear_us(what, UB_ATTENTION_WEIGHTS, true, 2 * width * width, what->batch) +
                linear_us(what, UB_HEAD_WEIGHTS, true, what->served->sizes.head, what->batch));
}

static parts whole_step(const stepping *in)
{
    const ub_deployment *what = in->what;
    const ub_model_body *body = &what->served->model.body;
    double sampled = tokens_in(what, what->is_prefill ? 1.0 / what->isl : 1);
    parts head = {0};
    head.us[UB_PART_DENSE] =
        linear_us(what, UB_HEAD_WEIGHTS, false, what->served->sizes.head, sampled);
    parts step = slowed(in, head);
    add_parts(&step, body->moe_layers, moe_layer(in, false));
    if (body->dense_layers)
        add_parts(&step, body->dense_layers, dense_layer(in, false));
    if (what->drafts)
        step.us[UB_PART_DRAFTS] = what->drafts * draft_us(in);
    return step;
}

static double tokens_a_step(const ub_deployment *what)
{
    double tokens = 1;
    for (int draft = 1; draft <= what->drafts; draft++)
        tokens += pow(what->acceptance, draft);
    return tokens;
}

/* p99 is of requests that started together and are near their end, in a step of unlucky routing. */
ub_step ub_step_of(const ub_deployment *what, const ub_layer *layer, double slowest_factor)
{
    stepping in = {what, layer, ub_context_of(what), slowest_factor};
    parts mean = whole_step(&in);
    in.context = what->isl + 0.99 * what->osl;
    parts late = what->is_prefill ? mean : whole_step(&in);
    double passes = (double)what->served->model.body.moe_layers * what->microbatches;
    double unlucky_us =
        deviations_to_p99 * sqrt(passes) * matmul_factor(what) * layer->deviation_us;
    ub_step step = {
        .step_ms = sum_of(&mean) / 1e3,
        .hidden_ms = mean.hidden_us / 1e3,
        .tpot_ms = sum_of(&mean) / 1e3 / tokens_a_step(what),
        .p99_ms = (sum_of(&late) + unlucky_us) / 1e3 / tokens_a_step(what),
    };
    for (int part = 0; part < UB_PARTS; part++)
        step.part_ms[part] = mean.us[part] / 1e3;
    for (int kind = 0; kind < UB_MIXER_KINDS; kind++)
        step.mixing_ms[kind] = mean.mixing_us[kind] / 1e3;
    return step;
}
