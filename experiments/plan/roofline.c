#include "experiments/plan/roofline.h"

#include <math.h>

const char *const ub_kv_names[] = {"bf16", "fp8", NULL};

/* The shares of the peak rates that good kernels reach. Published for CloudMatrix384 (arXiv
 * 2506.12708v3), and assumed for all other systems; an engine's overheads make up the rest. */
static const double memory_efficiency = 0.84, matmul_efficiency = 0.8, attention_efficiency = 0.65;
const double ub_least_matmul_share = -0.16; /* at which weights are read at the full rate */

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

static int published_format(const ub_served_model *served)
{
    const ub_precision *precision = &served->model.body.precision;
    return precision->schemes[precision->expert_scheme].format;
}

bool ub_check_weights(const ub_served_model *served, const ub_system *system, int weights,
                      ub_error *error)
{
    bool is_widened = is_fp4(weights) && is_fp4(published_format(served));
    return ub_check_precision(system, is_widened ? UB_FORMAT_BF16 : weights, error);
}

/* Other weights than the published ones take the place of all that the publisher quantised, and
 * leave what it kept in bf16. Of a bf16 model they take all but the head. */
static ub_scheme served_scheme(const ub_deployment *what, int group, int place)
{
    ub_scheme scheme = what->served->model.body.precision.schemes[place];
    int published = published_format(what->served);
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
        served_scheme(what, UB_EXPERT_WEIGHTS, what->served->model.body.precision.expert_scheme);
    int bits = product_bits(&what->site->system, scheme);
    return bits == 16                        ? UB_DTYPE_BF16
           : bits == 4                       ? UB_DTYPE_NVFP4
           : scheme.format == UB_FORMAT_INT8 ? UB_DTYPE_INT8
                                             : UB_DTYPE_FP8;
}

/* The longer of the two times, and whatever of the shorter the engine's kernels do not hide. */
static double roof_us(const ub_site *site, double bytes, double flops, int bits, double efficiency)
{
    const ub_system *system = &site->system;
    double reading_us = bytes / (1e3 * system->costs.memory_gb_per_s * memory_efficiency);
    double computing_us = flops / (1e6 * tflops_of(system, bits) * efficiency);
    return fmax(reading_us, computing_us) +
           site->engine.serial_share * fmin(reading_us, computing_us);
}

static double product_us(const ub_site *site, ub_scheme scheme, double parameters, double products)
{
    return roof_us(site, parameters * scheme.bytes, 2 * products,
                   product_bits(&site->system, scheme), matmul_efficiency);
}

double ub_matmul_us(const ub_deployment *what, int group, bool is_draft, double parameters_read,
                    double products)
{
    const ub_precision *precision = &what->served->model.body.precision;
    if (group == UB_ROUTER_WEIGHTS)
        return product_us(what->site, ub_usual_scheme(UB_FORMAT_BF16), parameters_read, products);
    double us = 0;
    for (int place = 0; place < precision->scheme_count; place++)
        if (precision->shares[is_draft][group][place] > 0)
            us += precision->shares[is_draft][group][place] *
                  product_us(what->site, served_scheme(what, group, place), parameters_read,
                             products);
    return us;
}

double ub_weight_bytes(const ub_deployment *what, int group, bool is_draft, double parameters)
{
    const ub_precision *precision = &what->served->model.body.precision;
    if (group == UB_ROUTER_WEIGHTS)
        return parameters * ub_usual_scheme(UB_FORMAT_BF16).bytes;
    double bytes = 0;
    for (int place = 0; place < precision->scheme_count; place++)
        bytes +=
            precision->shares[is_draft][group][place] * served_scheme(what, group, place).bytes;
    return parameters * bytes;
}

double ub_experts_us(const ub_deployment *what, double experts_with_rows, double rows)
{
    double parameters = what->served->sizes.expert;
    return ub_matmul_us(what, UB_EXPERT_WEIGHTS, false, experts_with_rows * parameters,
                        rows * parameters);
}

/* Each rank then holds one expert, and the shared one has a copy for every top-k routed ones. */
bool ub_routes_shared(const ub_deployment *what)
{
    const ub_model *model = &what->served->model;
    return what->site->engine.routes_shared && what->slots_per_rank == 1 &&
           what->served->sizes.shared == what->served->sizes.expert && model->topk < UB_MAX_TOPK &&
           what->ranks >= model->experts + (model->experts + model->topk - 1) / model->topk;
}

double ub_mixer_bytes(const ub_deployment *what, ub_mixer_work work)
{
    return work.kv_values * ub_usual_scheme(what->kv).bytes + work.index_bytes + work.state_bytes;
}

/* Decode multiplies an 8-bit cache as it is. Prefill attends to keys that it has just made. */
double ub_mixing_us(const ub_deployment *what, ub_mixer_work work, double requests)
{
    const ub_site *site = what->site;
    int narrow = product_bits(&site->system, ub_usual_scheme(UB_FORMAT_FP8));
    int bits = what->is_prefill || what->kv == UB_FORMAT_BF16 ? 16 : narrow;
    double kv_bytes = work.kv_values * ub_usual_scheme(what->kv).bytes;
    return requests *
           (roof_us(site, kv_bytes, work.kv_flops, bits, attention_efficiency) +
            roof_us(site, work.index_bytes, work.index_flops, narrow, attention_efficiency) +
            roof_us(site, work.state_bytes, work.state_flops, 16, attention_efficiency));
}
