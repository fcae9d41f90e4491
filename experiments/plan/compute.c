/* The roofline: a kernel takes the longer of its bytes' time and its operations' time. */
#include <math.h>

#include "experiments/plan/deployment.h"

/* The shares of the peak rates that good kernels reach. Published for CloudMatrix384 (arXiv
 * 2506.12708v3), and assumed for all other systems; an engine's overheads make up the rest. */
static const double memory_efficiency = 0.84, matmul_efficiency = 0.8, attention_efficiency = 0.65;
const double ub_least_matmul_share = -0.16; /* at which weights are read at the full rate */

/* For activations, graphs and the runtime. */
static const double reserved_share = 0.1;

static double bytes_of(int dtype)
{
    return dtype == UB_DTYPE_BF16 ? 2 : dtype == UB_DTYPE_NVFP4 ? 9.0 / 16 : 1;
}

static double tflops_of(const ub_system *system, int dtype)
{
    return dtype == UB_DTYPE_BF16    ? system->tflops_16bit
           : dtype == UB_DTYPE_NVFP4 ? system->tflops_4bit
                                     : system->tflops_8bit;
}

bool ub_check_precision(const ub_system *system, int weights, ub_error *error)
{
    int lacking = tflops_of(system, UB_DTYPE_BF16) > 0 ? weights : UB_DTYPE_BF16;
    const char *key = lacking == UB_DTYPE_BF16    ? "tflops_16bit"
                      : lacking == UB_DTYPE_NVFP4 ? "tflops_4bit"
                                                  : "tflops_8bit";
    return tflops_of(system, lacking) > 0 ||
           ub_bad_input(error,
                        "%s has no %s, which a plan with %s weights needs; add it to the system's "
                        "file, or give --set %s=N",
                        system->name, key, ub_dtype_names[weights], key);
}

/* Where the system has no rate for a narrow type, its values are widened first. */
static double roof_us(const ub_system *system, double bytes, double flops, int dtype,
                      double efficiency)
{
    double tflops = tflops_of(system, dtype) > 0 ? tflops_of(system, dtype) : system->tflops_16bit;
    return fmax(bytes / (1e3 * system->costs.memory_gb_per_s * memory_efficiency),
                flops / (1e6 * tflops * efficiency));
}

double ub_matmul_us(const ub_deployment *what, int dtype, double parameters_read, double products)
{
    return roof_us(&what->site->system, parameters_read * bytes_of(dtype), 2 * products, dtype,
                   matmul_efficiency);
}

double ub_experts_us(const ub_deployment *what, double experts_with_rows, double rows)
{
    double parameters = what->service->sizes.expert;
    return ub_matmul_us(what, what->weights, experts_with_rows * parameters, rows * parameters);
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

int ub_projection_dtype(const ub_deployment *what)
{
    return what->service->model.body.has_wide_attention ? UB_DTYPE_BF16 : what->weights;
}

static double kv_bytes_a_token(const ub_deployment *what)
{
    const ub_model_body *body = &what->service->model.body;
    double values = body->latent ? (double)body->latent + body->rope_size
                                 : (double)body->kv_heads * (body->head_size + body->value_size);
    return values * bytes_of(what->kv);
}

/* An indexer's key is in 8 bits, with a scale. */
static double index_bytes_a_token(const ub_model_body *body)
{
    return body->index_topk ? body->index_size + 4 : 0;
}

/* A request's drafts share its reading of the cache, unless each picks its own tokens. */
static double attend_us(const ub_deployment *what, double requests, double context)
{
    const ub_model_body *body = &what->service->model.body;
    const ub_system *system = &what->site->system;
    double queries = 1 + what->drafts;
    double seen = body->index_topk ? fmin(context, body->index_topk) : context;
    double products = body->latent ? 2.0 * body->latent + body->rope_size
                                   : (double)body->head_size + body->value_size;
    double index_flops = 2 * queries * context * body->index_heads * body->index_size;
    return roof_us(system, requests * fmin(context, queries * seen) * kv_bytes_a_token(what),
                   requests * 2 * queries * seen * body->heads * products, what->kv,
                   attention_efficiency) +
           roof_us(system, requests * context * index_bytes_a_token(body), requests * index_flops,
                   UB_DTYPE_FP8, attention_efficiency);
}

/* Of the average layer. */
double ub_attention_us(const ub_deployment *what, double requests, double context)
{
    const ub_model *model = &what->service->model;
    double windowed = (double)model->body.window_layers / model->layers;
    return (1 - windowed) * attend_us(what, requests, context) +
           windowed * attend_us(what, requests, fmin(context, model->body.window));
}

/* Every request has room for its whole output. */
ub_footprint ub_footprint_of(const ub_deployment *what, double window_bytes)
{
    const ub_model *model = &what->service->model;
    const ub_model_body *body = &model->body;
    const ub_model_sizes *sizes = &what->service->sizes;
    int drafting = what->drafts ? 1 : 0, layers = model->layers + drafting;
    int moe_layers = body->moe_layers + drafting;
    double length = (double)what->isl + what->osl;
    double cached =
        (layers - body->window_layers) * length + body->window_layers * fmin(length, body->window);
    double shared = ub_routes_shared(what) ? 0 : sizes->shared;
    double narrow = (layers - moe_layers) * sizes->dense +
                    moe_layers * (shared + sizes->latent_rows) +
                    drafting * 2.0 * body->width * body->width;
    double wide = moe_layers * sizes->router + (body->ties_embedding ? 1 : 2) * sizes->head;
    ub_footprint made = {
        .weights_gb = (layers * sizes->attention * bytes_of(ub_projection_dtype(what)) +
                       narrow * bytes_of(what->weights) + wide * bytes_of(UB_DTYPE_BF16)) /
                      1e9,
        .experts_gb =
            moe_layers * sizes->expert * what->slots_per_rank * bytes_of(what->weights) / 1e9,
        .kv_gb = what->batch * cached * (kv_bytes_a_token(what) + index_bytes_a_token(body)) / 1e9,
        .windows_gb = window_bytes / 1e9,
        .reserve_gb = reserved_share * what->site->system.memory_gb,
    };
    made.total_gb =
        made.weights_gb + made.experts_gb + made.kv_gb + made.windows_gb + made.reserve_gb;
    return made;
}
