/* Puts a decode step together from its layers. */
#include <math.h>

#include "experiments/plan/deployment.h"

const char *const ub_part_names[UB_PARTS] = {"attention", "projections", "dense",   "experts",
                                             "imbalance", "dispatch",    "combine", "engine",
                                             "drafts",    "slow_rank"};

static const double deviations_to_p99 = 2.326;

typedef struct {
    double us[UB_PARTS];
    double hidden_us;
} parts;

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
    to->hidden_us += times * more.hidden_us;
}

static double matmul_factor(const ub_deployment *what)
{
    return 1 + what->site->engine.overheads.matmul_share;
}

static double linear_us(const ub_deployment *what, int dtype, double parameters, double tokens)
{
    return matmul_factor(what) * ub_matmul_us(what, dtype, parameters, parameters * tokens);
}

/* What every layer has. */
static parts attention_side(const ub_deployment *what, double requests, double context)
{
    const ub_overheads *overheads = &what->site->engine.overheads;
    double tokens = requests * (1 + what->drafts);
    double token_us = 1e3 * overheads->token_mb / what->site->system.costs.memory_gb_per_s *
                      what->service->model.body.width / UB_OVERHEAD_WIDTH;
    return (parts){.us = {
                       [UB_PART_ATTENTION] = ub_attention_us(what, requests, context),
                       [UB_PART_PROJECTIONS] = linear_us(what, ub_projection_dtype(what),
                                                         what->service->sizes.attention, tokens),
                       [UB_PART_ENGINE] = overheads->layer_us + token_us * tokens,
                   }};
}

static parts before_dispatch(const ub_deployment *what, double context)
{
    const ub_model_sizes *sizes = &what->service->sizes;
    double requests = (double)what->batch / what->microbatches;
    double tokens = requests * (1 + what->drafts);
    double shared = ub_routes_shared(what) ? 0 : sizes->shared;
    parts made = attention_side(what, requests, context);
    made.us[UB_PART_DENSE] = linear_us(what, UB_DTYPE_BF16, sizes->router, tokens) +
                             linear_us(what, what->weights, shared + sizes->latent_rows, tokens);
    return made;
}

double ub_before_dispatch_us(const ub_deployment *what)
{
    parts made = before_dispatch(what, ub_context_of(what));
    return sum_of(&made);
}

/* Everyone waits for a slow rank at the next dispatch. */
static parts slowed(parts healthy, double slowest_factor)
{
    healthy.us[UB_PART_SLOW_RANK] = (slowest_factor - 1) * sum_of(&healthy);
    return healthy;
}

/* With two micro-batches, one computes while the other's rows travel. A layer then takes the
 * longest of both computing, both travelling, and one doing each in turn. */
static parts moe_layer(const ub_deployment *what, const ub_layer *layer, double context,
                       double slowest_factor)
{
    parts one = slowed(before_dispatch(what, context), slowest_factor), all = {0};
    one.us[UB_PART_EXPERTS] = matmul_factor(what) * layer->mean_us;
    one.us[UB_PART_IMBALANCE] = matmul_factor(what) * (layer->busiest_us - layer->mean_us);
    double compute_us = sum_of(&one), exchange_us = layer->dispatch_us + layer->combine_us;
    int count = what->microbatches;
    double whole_us = fmax(count * fmax(compute_us, exchange_us), compute_us + exchange_us);
    double exposed_us = whole_us - count * compute_us;
    add_parts(&all, count, one);
    if (exchange_us > 0) {
        all.us[UB_PART_DISPATCH] = exposed_us * layer->dispatch_us / exchange_us;
        all.us[UB_PART_COMBINE] = exposed_us * layer->combine_us / exchange_us;
    }
    all.hidden_us = fmax(0, count * exchange_us - exposed_us);
    return all;
}

/* Dense layers and the head have nothing to overlap, and take the batch whole. A draft is one more
 * MoE layer, with a projection before it and the head after it. */
static parts whole_step(const ub_deployment *what, const ub_layer *layer, double context,
                        double slowest_factor)
{
    const ub_model *model = &what->service->model;
    const ub_model_sizes *sizes = &what->service->sizes;
    double tokens = (double)what->batch * (1 + what->drafts), width = model->body.width;
    parts moe = moe_layer(what, layer, context, slowest_factor), step = {0};
    parts dense = attention_side(what, what->batch, context), ends = {0};
    dense.us[UB_PART_DENSE] = linear_us(what, what->weights, sizes->dense, tokens);
    ends.us[UB_PART_DENSE] = linear_us(what, UB_DTYPE_BF16, sizes->head, tokens);
    ends.us[UB_PART_DRAFTS] =
        what->drafts * (linear_us(what, what->weights, 2 * width * width, what->batch) +
                        linear_us(what, UB_DTYPE_BF16, sizes->head, what->batch));
    add_parts(&step, model->body.moe_layers, moe);
    add_parts(&step, model->layers - model->body.moe_layers, slowed(dense, slowest_factor));
    add_parts(&step, 1, slowed(ends, slowest_factor));
    step.us[UB_PART_DRAFTS] += what->drafts * sum_of(&moe);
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
    parts mean = whole_step(what, layer, ub_context_of(what), slowest_factor);
    parts late = whole_step(what, layer, what->isl + 0.99 * what->osl, slowest_factor);
    double passes = (double)what->service->model.body.moe_layers * what->microbatches;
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
    return step;
}
