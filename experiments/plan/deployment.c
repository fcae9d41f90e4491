#include "experiments/plan/deployment.h"

#include <math.h>

const char *const ub_kv_names[] = {"bf16", "fp8", NULL};

/* ---- the roofline: a kernel takes the longer of its bytes' time and its operations' time ---- */

/* The shares of the peak rates that good kernels reach. Published for CloudMatrix384 (arXiv
 * 2506.12708v3), and assumed for all other systems; an engine's overheads make up the rest. */
static const double memory_efficiency = 0.84, matmul_efficiency = 0.8, attention_efficiency = 0.65;
const double ub_least_matmul_share = -0.16; /* at which weights are read at the full rate */

/* For activations, graphs and the runtime. */
static const double reserved_share = 0.1;

/* Measurements and flags name weights as they name rows. */
_Static_assert((int)UB_FORMAT_BF16 == UB_DTYPE_BF16 && (int)UB_FORMAT_FP8 == UB_DTYPE_FP8 &&
                   (int)UB_FORMAT_INT8 == UB_DTYPE_INT8 && (int)UB_FORMAT_NVFP4 == UB_DTYPE_NVFP4,
               "the first formats are the types of rows");

static double tflops_of(const ub_system *system, int bits)
{
    return bits == 16  ? system->tflops_16bit
           : bits == 8 ? system->tflops_8bit
                       : system->tflops_4bit;
}

bool ub_check_precision(const ub_system *system, int weights, ub_error *error)
{
    int bits = system->tflops_16bit <= 0    ? 16
               : weights == UB_FORMAT_MXFP4 ? 4
                                            : ub_usual_scheme(weights).input_bits;
    return tflops_of(system, bits) > 0 ||
           ub_bad_input(error,
                        "%s has no tflops_%dbit, which a plan with %s weights needs; add it to the "
                        "system's file, or give --set tflops_%dbit=N",
                        system->name, bits, ub_format_names[weights], bits);
}

static bool is_fp4(int format)
{
    return format == UB_FORMAT_NVFP4 || format == UB_FORMAT_MXFP4;
}

static int published_format(const ub_service *service)
{
    const ub_precision *precision = &service->model.body.precision;
    return precision->schemes[precision->expert_scheme].format;
}

bool ub_check_weights(const ub_service *service, const ub_system *system, int weights,
                      ub_error *error)
{
    bool is_widened = is_fp4(weights) && is_fp4(published_format(service));
    return ub_check_precision(system, is_widened ? UB_FORMAT_BF16 : weights, error);
}

/* Other weights than the published ones take the place of all that the publisher quantised, and
 * leave what it kept in bf16. Of a bf16 model they take all but the head. */
static ub_scheme served_scheme(const ub_deployment *what, int group, int place)
{
    ub_scheme scheme = what->service->model.body.precision.schemes[place];
    int published = published_format(what->service);
    bool is_kept = scheme.format == UB_FORMAT_BF16 &&
                   (published != UB_FORMAT_BF16 || group == UB_HEAD_WEIGHTS);
    return what->weights == published || is_kept ? scheme : ub_usual_scheme(what->weights);
}

/* Hardware without a rate for them keeps narrow weights narrow in memory, and widens them to 16
 * bits as it multiplies. */
static int product_bits(const ub_system *system, ub_scheme scheme)
{
    bool is_native = tflops_of(system, scheme.input_bits) > 0 &&
                     (!is_fp4(scheme.format) || system->tflops_4bit > 0);
    return is_native ? scheme.input_bits : 16;
}

int ub_row_dtype(const ub_deployment *what)
{
    ub_scheme scheme =
        served_scheme(what, UB_EXPERT_WEIGHTS, what->service->model.body.precision.expert_scheme);
    int bits = product_bits(&what->site->system, scheme);
    return bits == 16                        ? UB_DTYPE_BF16
           : bits == 4                       ? UB_DTYPE_NVFP4
           : scheme.format == UB_FORMAT_INT8 ? UB_DTYPE_INT8
                                             : UB_DTYPE_FP8;
}

static double roof_us(const ub_system *system, ub_scheme scheme, double values, double flops,
                      double efficiency)
{
    return fmax(values * scheme.bytes / (1e3 * system->costs.memory_gb_per_s * memory_efficiency),
                flops / (1e6 * tflops_of(system, product_bits(system, scheme)) * efficiency));
}

enum { UB_ROUTER_WEIGHTS = UB_WEIGHT_GROUPS };

/* Of parameters in one of the model's groups of weights, or in UB_ROUTER_WEIGHTS. */
static double matmul_us(const ub_deployment *what, int group, bool is_draft, double parameters_read,
                        double products)
{
    const ub_precision *precision = &what->service->model.body.precision;
    const ub_system *system = &what->site->system;
    if (group == UB_ROUTER_WEIGHTS)
        return roof_us(system, ub_usual_scheme(UB_FORMAT_BF16), parameters_read, 2 * products,
                       matmul_efficiency);
    double us = 0;
    for (int place = 0; place < precision->scheme_count; place++)
        us += precision->shares[is_draft][group][place] *
              roof_us(system, served_scheme(what, group, place), parameters_read, 2 * products,
                      matmul_efficiency);
    return us;
}

double ub_experts_us(const ub_deployment *what, double experts_with_rows, double rows)
{
    double parameters = what->service->sizes.expert;
    return matmul_us(what, UB_EXPERT_WEIGHTS, false, experts_with_rows * parameters,
                     rows * parameters);
}

/* Each rank then holds one expert, and the shared one has a copy for every top-k routed ones. */
bool ub_routes_shared(const ub_deployment *what)
{
    const ub_model *model = &what->service->model;
    return what->site->engine.routes_shared && what->slots_per_rank == 1 &&
           what->service->sizes.shared == what->service->sizes.expert &&
           model->topk < UB_MAX_TOPK &&
           what->ranks >= model->experts + (model->experts + model->topk - 1) / model->topk;
}

/* Attention multiplies in no fewer than 8 bits. */
static ub_scheme kv_scheme(const ub_deployment *what)
{
    ub_scheme scheme = ub_usual_scheme(what->kv);
    scheme.input_bits = what->kv == UB_FORMAT_BF16 ? 16 : 8;
    return scheme;
}

/* Of the average layer. */
static double mixer_share(const ub_model *model, bool is_draft, int place)
{
    return is_draft ? place == model->body.draft_mixer
                    : (double)model->body.mixers[place].layers / model->layers;
}

static double mixer_parameters(const ub_model *model, bool is_draft)
{
    double parameters = 0;
    for (int i = 0; i < model->body.mixer_count; i++)
        parameters += mixer_share(model, is_draft, i) * model->body.mixers[i].parameters;
    return parameters;
}

static double attention_us(const ub_deployment *what, bool is_draft, double requests,
                           double context)
{
    const ub_model *model = &what->service->model;
    const ub_system *system = &what->site->system;
    double us = 0;
    for (int i = 0; i < model->body.mixer_count; i++) {
        ub_mixer_work work = ub_mixer_decode(model->body.mixers + i, context, 1 + what->drafts);
        us +=
            mixer_share(model, is_draft, i) *
            (roof_us(system, kv_scheme(what), work.kv_values, work.kv_flops, attention_efficiency) +
             roof_us(system, ub_usual_scheme(UB_FORMAT_FP8), work.index_bytes, work.index_flops,
                     attention_efficiency) +
             roof_us(system, ub_usual_scheme(UB_FORMAT_BF16), work.state_bytes / 2,
                     work.state_flops, attention_efficiency));
    }
    return requests * us;
}

static double gb_of(const ub_deployment *what, int group, bool is_draft, double parameters)
{
    const ub_precision *precision = &what->service->model.body.precision;
    double bytes = 0;
    for (int place = 0; place < precision->scheme_count; place++)
        bytes +=
            precision->shares[is_draft][group][place] * served_scheme(what, group, place).bytes;
    return parameters * bytes / 1e9;
}

static void add_layers(const ub_deployment *what, bool is_draft, int layers, int moe_layers,
                       ub_footprint *to)
{
    const ub_model_sizes *sizes = &what->service->sizes;
    double shared = (ub_routes_shared(what) ? 0 : sizes->shared) + sizes->latent_rows;
    to->weights_gb +=
        gb_of(what, UB_ATTENTION_WEIGHTS, is_draft,
              layers * mixer_parameters(&what->service->model, is_draft)) +
        gb_of(what, UB_DENSE_WEIGHTS, is_draft,
              (is_draft ? 1 - moe_layers : what->service->model.body.dense_layers) * sizes->dense) +
        gb_of(what, UB_SHARED_WEIGHTS, is_draft, moe_layers * shared) +
        moe_layers * sizes->router * ub_usual_scheme(UB_FORMAT_BF16).bytes / 1e9;
    to->experts_gb +=
        gb_of(what, UB_EXPERT_WEIGHTS, is_draft, moe_layers * sizes->expert * what->slots_per_rank);
}

/* Every request has room for its whole output. */
ub_footprint ub_footprint_of(const ub_deployment *what, double window_bytes)
{
    const ub_model *model = &what->service->model;
    const ub_model_body *body = &model->body;
    double head = what->service->sizes.head, embedding = body->ties_embedding ? 0 : head;
    double length = (double)what->isl + what->osl;
    double request_bytes = 0;
    for (int i = 0; i < body->mixer_count; i++) {
        ub_mixer_work held = ub_mixer_cache(body->mixers + i, length);
        request_bytes +=
            (body->mixers[i].layers + (what->drafts && i == body->draft_mixer)) *
            (held.kv_values * kv_scheme(what).bytes + held.index_bytes + held.state_bytes);
    }
    ub_footprint made = {
        .weights_gb = gb_of(what, UB_HEAD_WEIGHTS, false, head) +
                      embedding * ub_usual_scheme(UB_FORMAT_BF16).bytes / 1e9,
        .kv_gb = what->batch * request_bytes / 1e9,
        .windows_gb = window_bytes / 1e9,
        .reserve_gb = reserved_share * what->site->system.memory_gb,
    };
    add_layers(what, false, model->layers, body->moe_layers, &made);
    if (what->drafts) {
        add_layers(what, true, 1, !model->has_dense_drafts, &made);
        made.weights_gb += gb_of(what, UB_ATTENTION_WEIGHTS, true, 2.0 * body->width * body->width);
    }
    made.total_gb =
        made.weights_gb + made.experts_gb + made.kv_gb + made.windows_gb + made.reserve_gb;
    return made;
}

/* ---- a decode step, put together from its layers ---- */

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

static double linear_us(const ub_deployment *what, int group, bool is_draft, double parameters,
                        double tokens)
{
    return matmul_factor(what) * matmul_us(what, group, is_draft, parameters, parameters * tokens);
}

/* What every layer has. */
static parts attention_side(const ub_deployment *what, bool is_draft, double requests,
                            double context)
{
    const ub_overheads *overheads = &what->site->engine.overheads;
    double tokens = requests * (1 + what->drafts);
    double token_us = 1e3 * overheads->token_mb / what->site->system.costs.memory_gb_per_s *
                      what->service->model.body.width / UB_OVERHEAD_WIDTH;
    return (parts){.us = {
                       [UB_PART_ATTENTION] = attention_us(what, is_draft, requests, context),
                       [UB_PART_PROJECTIONS] =
                           linear_us(what, UB_ATTENTION_WEIGHTS, is_draft,
                                     mixer_parameters(&what->service->model, is_draft), tokens),
                       [UB_PART_ENGINE] = overheads->layer_us + token_us * tokens,
                   }};
}

static parts before_dispatch(const ub_deployment *what, bool is_draft, double context)
{
    const ub_model_sizes *sizes = &what->service->sizes;
    double requests = (double)what->batch / what->microbatches;
    double tokens = requests * (1 + what->drafts);
    double shared = ub_routes_shared(what) ? 0 : sizes->shared;
    parts made = attention_side(what, is_draft, requests, context);
    made.us[UB_PART_DENSE] =
        linear_us(what, UB_ROUTER_WEIGHTS, is_draft, sizes->router, tokens) +
        linear_us(what, UB_SHARED_WEIGHTS, is_draft, shared + sizes->latent_rows, tokens);
    return made;
}

double ub_before_dispatch_us(const ub_deployment *what)
{
    parts made = before_dispatch(what, false, ub_context_of(what));
    return sum_of(&made);
}

/* Everyone waits for a slow rank at the next dispatch. */
static parts slowed(parts healthy, double slowest_factor)
{
    healthy.us[UB_PART_SLOW_RANK] = (slowest_factor - 1) * sum_of(&healthy);
    return healthy;
}

/* A draft layer is often published in a wider type than the others, and its experts then take
 * longer by as much as the average rank's would. */
static double draft_experts_factor(const ub_deployment *what)
{
    double rows = (double)ub_tokens_of(what) * what->service->model.topk;
    double experts = fmin(rows, what->slots_per_rank);
    return matmul_us(what, UB_EXPERT_WEIGHTS, true, experts, rows) /
           matmul_us(what, UB_EXPERT_WEIGHTS, false, experts, rows);
}

/* With two micro-batches, one computes while the other's rows travel. A layer then takes the
 * longest of both computing, both travelling, and one doing each in turn. */
static parts moe_layer(const ub_deployment *what, const ub_layer *layer, bool is_draft,
                       double context, double slowest_factor)
{
    parts one = slowed(before_dispatch(what, is_draft, context), slowest_factor), all = {0};
    double factor = matmul_factor(what) * (is_draft ? draft_experts_factor(what) : 1);
    one.us[UB_PART_EXPERTS] = factor * layer->mean_us;
    one.us[UB_PART_IMBALANCE] = factor * (layer->busiest_us - layer->mean_us);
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

/* Dense layers and the head have nothing to overlap, and take the batch whole. */
static parts dense_layer(const ub_deployment *what, bool is_draft, double context,
                         double slowest_factor)
{
    parts made = attention_side(what, is_draft, what->batch, context);
    made.us[UB_PART_DENSE] = linear_us(what, UB_DENSE_WEIGHTS, is_draft, what->service->sizes.dense,
                                       (double)what->batch * (1 + what->drafts));
    return slowed(made, slowest_factor);
}

/* A draft is one more layer, with a projection before it and the head after it. */
static parts whole_step(const ub_deployment *what, const ub_layer *layer, double context,
                        double slowest_factor)
{
    const ub_model *model = &what->service->model;
    double head = what->service->sizes.head;
    double tokens = (double)what->batch * (1 + what->drafts), width = model->body.width;
    parts step = {0}, ends = {0};
    ends.us[UB_PART_DENSE] = linear_us(what, UB_HEAD_WEIGHTS, false, head, tokens);
    ends.us[UB_PART_DRAFTS] =
        what->drafts *
        (linear_us(what, UB_ATTENTION_WEIGHTS, true, 2 * width * width, what->batch) +
         linear_us(what, UB_HEAD_WEIGHTS, true, head, what->batch));
    add_parts(&step, model->body.moe_layers,
              moe_layer(what, layer, false, context, slowest_factor));
    add_parts(&step, model->layers - model->body.moe_layers,
              dense_layer(what, false, context, slowest_factor));
    add_parts(&step, 1, slowed(ends, slowest_factor));
    if (what->drafts) {
        parts draft = model->has_dense_drafts
                          ? dense_layer(what, true, context, slowest_factor)
                          : moe_layer(what, layer, true, context, slowest_factor);
        step.us[UB_PART_DRAFTS] += what->drafts * sum_of(&draft);
    }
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
