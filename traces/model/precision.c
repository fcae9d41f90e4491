/* How a checkpoint stores each matrix: from quantization_config, or hf_quant_config.json. */
#include <fnmatch.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "traces/model/modules.h"

const char *const ub_format_names[] = {"bf16", "fp8", "int8", "nvfp4", "mxfp4", "int4", NULL};

/* Only the first is understood. */
const char *const ub_quantiser_files[] = {"hf_quant_config.json", "quantize_config.json",
                                          "quant_config.json", "quant_model_description.json",
                                          NULL};

enum { UNQUANTISED = 0, USUAL_INT4_GROUP = 128, MOST_GROUP = 1 << 24 };

/* A group of weights shares a scale: one byte for the float formats, and two for the integer ones,
 * which may have a zero point too. `group` is 0 for the format's usual one, and -1 for a row. */
static ub_scheme scheme_of(int format, int input_bits, int group, bool has_zero_point)
{
    static const int usual_groups[UB_WEIGHT_FORMATS] = {
        [UB_FORMAT_NVFP4] = 16, [UB_FORMAT_MXFP4] = 32, [UB_FORMAT_INT4] = USUAL_INT4_GROUP};
    if (format == UB_FORMAT_BF16)
        return (ub_scheme){UB_FORMAT_BF16, 16, 2};
    double bytes = format == UB_FORMAT_FP8 || format == UB_FORMAT_INT8 ? 1 : 0.5;
    double scale_bytes =
        format == UB_FORMAT_INT8 || format == UB_FORMAT_INT4 ? 2 + has_zero_point * bytes : 1;
    group = group ? group : usual_groups[format];
    return (ub_scheme){format, input_bits, bytes + (group > 0 ? scale_bytes / group : 0)};
}

/* Engines give mxfp4 weights 8-bit inputs where the hardware multiplies the two. */
ub_scheme ub_usual_scheme(int format)
{
    return scheme_of(format,
                     format == UB_FORMAT_NVFP4  ? 4
                     : format == UB_FORMAT_INT4 ? 16
                                                : 8,
                     0, false);
}

double ub_format_share(const ub_precision *precision, int group, int format)
{
    double share = 0;
    for (int place = 0; place < precision->scheme_count; place++)
        if (precision->schemes[place].format == format)
            share += precision->shares[0][group][place];
    return share;
}

typedef struct {
    ub_precision *precision;
    ub_module_rules rules;
    /* For matrices that no rule names. Engines quantise a head only if it is named. */
    int defaults[UB_WEIGHT_GROUPS];
    ub_error *error;
} reading;

static const json_t *member(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static bool refuse(const reading *in, const char *key, const json_t *value)
{
    char text[80];
    return ub_bad_input(in->error, "\"%.200s\" is %s, which is not understood", key,
                        ub_input_spell(value, text, sizeof text));
}

/* Leaves `*number` if the key is absent. */
static bool take_whole(const reading *in, const json_t *object, const char *key, int *number)
{
    const json_t *value = member(object, key);
    return !value || ub_input_whole(value, -1, MOST_GROUP, number) || refuse(in, key, value);
}

/* Gives the scheme's place among the model's. */
static bool add_scheme(reading *in, ub_scheme scheme, int *place)
{
    ub_precision *precision = in->precision;
    for (*place = 0; *place < precision->scheme_count; ++*place) {
        const ub_scheme *known = precision->schemes + *place;
        if (known->format == scheme.format && known->input_bits == scheme.input_bits &&
            known->bytes == scheme.bytes)
            return true;
    }
    if (*place == UB_MOST_SCHEMES)
        return ub_bad_input(in->error, "it mixes over %d precisions", UB_MOST_SCHEMES);
    precision->schemes[precision->scheme_count++] = scheme;
    return true;
}

static void set_defaults(reading *in, int scheme)
{
    for (int group = 0; group < UB_WEIGHT_GROUPS; group++)
        in->defaults[group] = group == UB_HEAD_WEIGHTS ? UNQUANTISED : scheme;
}

/* A list of modules, or of such lists. */
static bool add_modules(reading *in, const char *key, const json_t *list, int scheme)
{
    if (json_is_string(list))
        return ub_module_rules_add(&in->rules, json_string_value(list), false, scheme, in->error);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!add_modules(in, key, json_array_get(list, i), scheme))
            return false;
    return !list || json_is_array(list) ||
           ub_bad_input(in->error, "\"%s\" should be a list of modules", key);
}

/* Forms that one word names: ModelOpt's algorithms, and most of transformers' methods. */
static bool take_named(reading *in, const json_t *object, const char *key, int *scheme)
{
    static const struct {
        const char *glob;
        int format, input_bits, group;
    } forms[] = {
        {"no_quant", UB_FORMAT_BF16, 16, 0},
        {"unquantized", UB_FORMAT_BF16, 16, 0},
        {"fp8", UB_FORMAT_FP8, 8, -1},
        {"fp8_p[bce]*", UB_FORMAT_FP8, 8, -1},
        {"fp8_block_scales", UB_FORMAT_FP8, 8, -1},
        {"fbgemm_fp8", UB_FORMAT_FP8, 8, -1},
        {"w8a8_fp8", UB_FORMAT_FP8, 8, -1},
        {"mxfp8", UB_FORMAT_FP8, 8, 32},
        {"int8", UB_FORMAT_INT8, 8, -1},
        {"w8a8_sq*", UB_FORMAT_INT8, 8, -1},
        {"w8a8_int8", UB_FORMAT_INT8, 8, -1},
        {"blockwise_int8", UB_FORMAT_INT8, 8, -1},
        {"w8a16", UB_FORMAT_INT8, 16, -1},
        {"w8a16_gptq", UB_FORMAT_INT8, 16, 0},
        {"nvfp4", UB_FORMAT_NVFP4, 4, 0},
        {"nvfp4_awq", UB_FORMAT_NVFP4, 4, 0},
        {"w4a8_nvfp4_fp8", UB_FORMAT_NVFP4, 8, 0},
        {"w4a16_nvfp4", UB_FORMAT_NVFP4, 16, 0},
        {"mxfp4", UB_FORMAT_MXFP4, 8, 32},
        {"fp4", UB_FORMAT_MXFP4, 8, 32},
        {"w4a8_mxfp4_*", UB_FORMAT_MXFP4, 8, 32},
        {"w4a16_mxfp4", UB_FORMAT_MXFP4, 16, 32},
        {"w4a8_awq", UB_FORMAT_INT4, 8, 0},
        {"w4afp8", UB_FORMAT_INT4, 8, 0},
        {"int4_awq", UB_FORMAT_INT4, 16, 0},
        {"w4a16_awq", UB_FORMAT_INT4, 16, 0},
        {"w4a16_gptq", UB_FORMAT_INT4, 16, 0},
        {"w4a16", UB_FORMAT_INT4, 16, -1},
    };
    const json_t *name = member(object, key);
    for (size_t i = 0; json_is_string(name) && i < sizeof forms / sizeof *forms; i++) {
        int group = forms[i].group;
        if (fnmatch(forms[i].glob, json_string_value(name), FNM_CASEFOLD) == 0)
            return (group || take_whole(in, object, "group_size", &group)) &&
                   add_scheme(in,
                              scheme_of(forms[i].format, forms[i].input_bits, group,
                                        json_is_true(member(object, "has_zero_point"))),
                              scheme);
    }
    return refuse(in, key, name);
}

/* A tensor's type: compressed-tensors gives "type" and "num_bits", and Quark a "dtype". */
static bool take_format(const reading *in, const json_t *tensor, int *format)
{
    const json_t *dtype = member(tensor, "dtype"), *type = member(tensor, "type");
    const char *name = json_string_value(dtype);
    int bits = ub_config_matches(KEYS("fp8*", "int8", "uint8"), name)  ? 8
               : ub_config_matches(KEYS("fp4", "int4", "uint4"), name) ? 4
               : !tensor || ub_config_matches(KEYS("*float16"), name)  ? 16
                                                                       : 0;
    int group = 0;
    bool is_float = ub_config_is(type, "float") || ub_config_matches(KEYS("fp*"), name);
    if (!take_whole(in, tensor, "num_bits", &bits) || !take_whole(in, tensor, "group_size", &group))
        return false;
    if (type && !is_float && !ub_config_is(type, "int"))
        return refuse(in, "type", type);
    *format = bits == 16    ? UB_FORMAT_BF16
              : bits == 8   ? (is_float ? UB_FORMAT_FP8 : UB_FORMAT_INT8)
              : !is_float   ? UB_FORMAT_INT4
              : group == 32 ? UB_FORMAT_MXFP4
                            : UB_FORMAT_NVFP4;
    return bits == 4 || bits == 8 || bits == 16 ||
           (dtype ? refuse(in, "dtype", dtype)
                  : refuse(in, "num_bits", member(tensor, "num_bits")));
}

static bool take_tensors(reading *in, const json_t *weights, const json_t *inputs, int *scheme)
{
    int format, input_format, group = 0;
    if (!take_format(in, weights, &format) || !take_format(in, inputs, &input_format) ||
        !take_whole(in, weights, "group_size", &group))
        return false;
    int input_bits = input_format == UB_FORMAT_BF16                                    ? 16
                     : input_format == UB_FORMAT_FP8 || input_format == UB_FORMAT_INT8 ? 8
                                                                                       : 4;
    if (!group && ub_config_matches(KEYS("channel", "tensor"),
                                    json_string_value(member(weights, "strategy"))))
        group = -1;
    return add_scheme(
        in, scheme_of(format, input_bits, group, json_is_false(member(weights, "symmetric"))),
        scheme);
}

/* A target is a module's name or, if it begins with a capital, its class. */
static bool add_target(reading *in, const json_t *target, int scheme)
{
    const char *name = json_string_value(target);
    if (name && !ub_config_matches(KEYS("[A-Z]*"), name))
        return add_modules(in, "targets", target, scheme);
    if (ub_config_is(target, "Linear")) {
        int experts = in->defaults[UB_EXPERT_WEIGHTS];
        set_defaults(in, scheme);
        in->defaults[UB_EXPERT_WEIGHTS] = experts ? experts : scheme;
    } else if (ub_config_matches(KEYS("*Mo[Ee]", "*Experts"), name)) {
        in->defaults[UB_EXPERT_WEIGHTS] = scheme;
    } else {
        return refuse(in, "targets", target);
    }
    return true;
}

static bool take_compressed_tensors(reading *in, const json_t *section)
{
    json_t *groups = json_object_get(section, "config_groups"), *group;
    const char *name;
    json_object_foreach(groups, name, group)
    {
        const json_t *targets = member(group, "targets");
        int scheme;
        if (!json_array_size(targets))
            return ub_bad_input(in->error, "group \"%.80s\" has no \"targets\"", name);
        if (!take_tensors(in, member(group, "weights"), member(group, "input_activations"),
                          &scheme))
            return false;
        for (size_t i = 0; member(group, "weights") && i < json_array_size(targets); i++)
            if (!add_target(in, json_array_get(targets, i), scheme))
                return false;
    }
    return json_object_size(groups) || member(section, "kv_cache_scheme") ||
           refuse(in, "config_groups", groups);
}

static bool take_quantised_layers(reading *in, const json_t *section)
{
    json_t *layers = json_object_get(section, "quantized_layers"), *layer;
    const char *name;
    int scheme;
    json_object_foreach(layers, name, layer)
    {
        if (!take_named(in, layer, "quant_algo", &scheme) ||
            !ub_module_rules_add(&in->rules, name, false, scheme, in->error))
            return false;
    }
    return true;
}

static bool take_modelopt(reading *in, const json_t *section)
{
    const json_t *layers = json_object_get(section, "quantized_layers");
    const json_t *algorithm = member(section, "quant_algo");
    int scheme = UNQUANTISED;
    bool is_mixed = ub_config_is(algorithm, "MIXED_PRECISION");
    if ((is_mixed || !algorithm) && !json_object_size(layers))
        return (!is_mixed && member(section, "kv_cache_quant_algo")) ||
               (member(section, "config_groups") ? take_compressed_tensors(in, section)
                : is_mixed                       ? refuse(in, "quantized_layers", layers)
                                                 : refuse(in, "quant_algo", algorithm));
    if (algorithm && !is_mixed && !take_named(in, section, "quant_algo", &scheme))
        return false;
    set_defaults(in, scheme);
    return take_quantised_layers(in, section);
}

static bool take_quark(reading *in, const json_t *section)
{
    const json_t *global = member(section, "global_quant_config");
    json_t *layers = json_object_get(section, "layer_quant_config"), *layer;
    const char *name;
    int scheme;
    if (!global)
        return refuse(in, "global_quant_config", global);
    if (!take_tensors(in, member(global, "weight"), member(global, "input_tensors"), &scheme))
        return false;
    set_defaults(in, scheme);
    json_object_foreach(layers, name, layer)
    {
        if (!take_tensors(in, member(layer, "weight"), member(layer, "input_tensors"), &scheme) ||
            !ub_module_rules_add(&in->rules, name, false, scheme, in->error))
            return false;
    }
    json_t *cache = json_object_get(section, "kv_cache_quant_config");
    return take_format(in,
                       member(json_object_iter_value(json_object_iter(cache)), "output_tensors"),
                       &in->precision->kv_format);
}

/* AWQ, GPTQ and AutoRound pack a zero point with each scale. `own` overrules `section`. */
static bool take_integers(reading *in, const json_t *section, const json_t *own, int *scheme)
{
    int bits = 0, group = 0;
    for (const json_t *const *from = (const json_t *[]){section, own, NULL}; *from; from++) {
        const json_t *type = member(*from, "data_type");
        if (!take_whole(in, *from, "w_bit", &bits) || !take_whole(in, *from, "bits", &bits) ||
            !take_whole(in, *from, "q_group_size", &group) ||
            !take_whole(in, *from, "group_size", &group))
            return false;
        if (type && bits < 16 && !ub_config_matches(KEYS("int*"), json_string_value(type)))
            return refuse(in, "data_type", type);
    }
    if (bits != 4 && bits != 8 && bits < 16)
        return ub_bad_input(in->error, "weights of %d \"bits\" are not understood", bits);
    int format = bits == 4 ? UB_FORMAT_INT4 : bits == 8 ? UB_FORMAT_INT8 : UB_FORMAT_BF16;
    return add_scheme(in, scheme_of(format, 16, group, true), scheme);
}

/* GPTQ's "dynamic" has expressions, which skip their modules if they begin with "-:". */
static bool take_integer_exceptions(reading *in, const json_t *section, const char *key)
{
    json_t *modules = json_object_get(section, key), *own;
    const char *name;
    json_object_foreach(modules, name, own)
    {
        bool is_skipped = strncmp(name, "-:", 2) == 0;
        int scheme = UNQUANTISED;
        if ((!is_skipped && !take_integers(in, section, own, &scheme)) ||
            !ub_module_rules_add(&in->rules,
                                 is_skipped || !strncmp(name, "+:", 2) ? name + 2 : name,
                                 strcmp(key, "dynamic") == 0, scheme, in->error))
            return false;
    }
    return true;
}

static bool take_integer_method(reading *in, const json_t *section)
{
    const json_t *only = member(section, "modules_in_block_to_quantize");
    int scheme;
    if (!take_integers(in, section, NULL, &scheme))
        return false;
    set_defaults(in, only ? UNQUANTISED : scheme);
    in->defaults[UB_HEAD_WEIGHTS] = json_is_true(member(section, "lm_head")) ? scheme : UNQUANTISED;
    return take_integer_exceptions(in, section, "dynamic") &&
           take_integer_exceptions(in, section, "extra_config") &&
           add_modules(in, "modules_in_block_to_quantize", only, scheme);
}

/* Two of these methods are of the routed experts alone. */
static bool take_named_method(reading *in, const json_t *section)
{
    const json_t *method = member(section, "quant_method");
    int scheme, others = UNQUANTISED;
    if (!take_named(in, section, "quant_method", &scheme) ||
        (ub_config_is(method, "w4afp8") &&
         !add_scheme(in, ub_usual_scheme(UB_FORMAT_FP8), &others)))
        return false;
    set_defaults(in, ub_config_is(method, "mxfp4") || others ? others : scheme);
    in->defaults[UB_EXPERT_WEIGHTS] = scheme;
    return true;
}

static bool is_modelopt(const json_t *section)
{
    return json_object_get(section, "quant_algo") ||
           ub_config_matches(KEYS("modelopt*"), json_string_value(member(section, "quant_method")));
}

static bool take_method(reading *in, const json_t *section)
{
    const char *method = json_string_value(member(section, "quant_method"));
    if (is_modelopt(section))
        return take_modelopt(in, section);
    if (ub_config_matches(KEYS("compressed[-_]tensors"), method))
        return take_compressed_tensors(in, section);
    if (ub_config_matches(KEYS("quark"), method))
        return take_quark(in, section);
    if (ub_config_matches(KEYS("awq", "awq_marlin", "gptq", "gptq_marlin", "auto[-_]round"),
                          method))
        return take_integer_method(in, section);
    return take_named_method(in, section);
}

static bool take_kv(reading *in, const json_t *section)
{
    const json_t *scheme = member(section, "kv_cache_scheme");
    const char *key = json_is_string(scheme) ? "kv_cache_scheme" : "kv_cache_quant_algo";
    int named;
    if (!member(section, key))
        return !scheme || take_format(in, scheme, &in->precision->kv_format);
    if (!take_named(in, section, key, &named))
        return false;
    in->precision->kv_format = in->precision->schemes[named].format;
    return true;
}

// clang-format off
static const char *const exclusion_keys[] = {
    "ignore", "exclude", "exclude_modules", "ignored_layers", "ignored_modules",
    "modules_to_not_convert", NULL};

/* Those that are read, and those that change no size. */
static const char *const known_keys[] = {
    "config_groups", "quantized_layers", "global_quant_config", "layer_quant_config", "dynamic",
    "extra_config", "modules_in_block_to_quantize", "kv_cache_scheme", "kv_cache_quant_config",
    "bits", "store_dtype", "expert_dtype",
    "*block_size", "producer", "meta", "*export*", "algo_config", "transform_config",
    "packed_modules_mapping", "exllama_config", "dataset", "scale_dtype", "pack_dtype", "amp_dtype",
    NULL};
// clang-format on

/* Any other list, object or type may set some modules apart. */
static bool refuse_other_keys(const reading *in, json_t *section)
{
    const char *key;
    json_t *value;
    json_object_foreach(section, key, value)
    {
        if ((json_is_array(value) || json_is_object(value) ||
             ub_config_matches(KEYS("*dtype", "*bits"), key)) &&
            !ub_config_is_off(value) && !ub_config_matches(known_keys, key) &&
            !ub_config_matches(exclusion_keys, key) &&
            !(strcmp(key, "act_bits") == 0 && json_number_value(value) == 16))
            return refuse(in, key, value);
    }
    return true;
}

static bool take_exclusions(reading *in, const json_t *section)
{
    for (const char *const *key = exclusion_keys; *key; key++)
        if (!add_modules(in, *key, member(section, *key), UNQUANTISED))
            return false;
    return true;
}

/* ModelOpt converted only the experts of a checkpoint that was quantised already. What it excludes
 * then keeps the type of "quant_method", and is not in bf16. */
static bool is_partly_converted(const json_t *section)
{
    return member(section, "moe_quant_algo") &&
           json_object_size(member(section, "quantized_layers")) &&
           ub_config_is(member(section, "quant_method"), "fp8");
}

static bool take_section(reading *in, json_t *section)
{
    if (!json_is_object(section))
        return ub_bad_input(in->error, "it is not a JSON object");
    bool ok = (is_partly_converted(section)
                   ? take_named_method(in, section) && take_quantised_layers(in, section)
                   : take_exclusions(in, section) && take_method(in, section)) &&
              take_kv(in, section) && refuse_other_keys(in, section);
    for (const char *const *key = KEYS("store_dtype", "expert_dtype"); ok && *key; key++)
        ok = !member(section, *key) ||
             take_named(in, section, *key, in->defaults + UB_EXPERT_WEIGHTS);
    return ok;
}

static void count_layer(const reading *in, const ub_model *model, int layer,
                        double parameters[UB_WEIGHT_GROUPS][UB_MOST_SCHEMES])
{
    ub_matrices list;
    ub_list_matrices(model, layer, &list);
    for (const ub_matrix *matrix = list.items; matrix < list.items + list.count; matrix++) {
        int named = matrix->is_unquantised ? UNQUANTISED
                                           : ub_module_rules_find(&in->rules, model, layer, matrix);
        parameters[matrix->group][named < 0 ? in->defaults[matrix->group] : named] +=
            matrix->parameters;
    }
}

static void to_shares(double parameters[UB_MOST_SCHEMES])
{
    double sum = 0;
    for (int scheme = 0; scheme < UB_MOST_SCHEMES; scheme++)
        sum += parameters[scheme];
    for (int scheme = 0; scheme < UB_MOST_SCHEMES; scheme++)
        parameters[scheme] = sum > 0 ? parameters[scheme] / sum : 0;
}

static void share_out(const reading *in, const ub_model *model)
{
    ub_precision *precision = in->precision;
    int head = ub_module_rules_find(&in->rules, model, 0, NULL);
    for (int layer = 0; layer < model->layers + (model->draft_layers > 0); layer++)
        count_layer(in, model, layer, precision->shares[layer == model->layers]);
    if (!model->draft_layers) /* a plan may assume one like the others */
        memcpy(precision->shares[1], precision->shares[0], sizeof precision->shares[0]);
    head = model->body.ties_embedding ? UNQUANTISED
           : head < 0                 ? in->defaults[UB_HEAD_WEIGHTS]
                                      : head;
    for (int is_draft = 0; is_draft < 2; is_draft++) {
        precision->shares[is_draft][UB_HEAD_WEIGHTS][head] = 1;
        for (int group = 0; group < UB_WEIGHT_GROUPS; group++)
            to_shares(precision->shares[is_draft][group]);
    }
    const double *experts = precision->shares[0][UB_EXPERT_WEIGHTS];
    for (int scheme = 0; scheme < precision->scheme_count; scheme++)
        if (experts[scheme] >= experts[precision->expert_scheme])
            precision->expert_scheme = scheme;
}

/* Rules that match nothing are for names that are not known here. */
static bool check_something_matched(const reading *in)
{
    const ub_precision *precision = in->precision;
    bool matched = precision->scheme_count == 1 || precision->kv_format != UB_FORMAT_BF16;
    for (int group = 0; group < UB_WEIGHT_GROUPS; group++)
        for (int scheme = 1; scheme < precision->scheme_count; scheme++)
            matched |= precision->shares[0][group][scheme] > 0;
    return matched || ub_bad_input(in->error, "it quantises no module whose name is known here");
}

static bool is_beside(const char *config, const char *name, char path[static PATH_MAX])
{
    const char *slash = config ? strrchr(config, '/') : NULL;
    return config &&
           snprintf(path, PATH_MAX, "%.*s%s", slash ? (int)(slash + 1 - config) : 0, config, name) <
               PATH_MAX &&
           access(path, F_OK) == 0;
}

/* `own` is the config's scheme, or NULL. It is that of the checkpoint that was converted, unless
 * ModelOpt wrote it too, or left the weights as they were. */
static bool take_file(reading *in, const char *path, json_t *own, const ub_model *model)
{
    json_t *root = ub_input_load_json(path, in->error);
    json_t *nested = json_object_get(root, "quantization"), *section = nested ? nested : root;
    bool is_of_kv_alone = member(section, "kv_cache_quant_algo") &&
                          !member(section, "quant_algo") &&
                          !json_object_size(member(section, "quantized_layers"));
    bool ok = root && (own && is_of_kv_alone ? take_section(in, own) && take_kv(in, section)
                                             : (!is_modelopt(own) || take_exclusions(in, own)) &&
                                                   take_section(in, section));
    json_decref(root);
    if (ok)
        share_out(in, model);
    if (ok && check_something_matched(in))
        return true;
    ub_error_prefix(in->error, "%.400s", path);
    return false;
}

/* A config without a scheme is of bf16 weights only if nothing speaks against that. */
static bool check_unquantised(const reading *in, ub_config *config)
{
    char path[PATH_MAX];
    for (const char *const *key = KEYS("quantization", "quantize"); *key; key++)
        if (!ub_config_is_off(ub_config_value(config, *key)) && ub_config_value(config, *key))
            return refuse(in, *key, ub_config_value(config, *key));
    for (const char *const *key = KEYS("dtype", "torch_dtype"); *key; key++) {
        const json_t *type = ub_config_value(config, *key);
        if (ub_config_matches(KEYS("*float[48]*", "*int*", "*fp[48]*"), json_string_value(type)))
            return refuse(in, *key, type);
    }
    if (is_beside(config->path, "hf_quant_config.json", path))
        return ub_bad_input(in->error,
                            "%.400s is read only for a config.json, and may be this model's; name "
                            "the config so, or move it to a folder of its own",
                            path);
    for (const char *const *name = ub_quantiser_files + 1; *name; name++)
        if (is_beside(config->path, *name, path))
            return ub_bad_input(in->error, "%.400s is not understood", path);
    return true;
}

static bool take_precision(reading *in, ub_config *config, const ub_model *model)
{
    const json_t *section = ub_config_value(config, "quantization_config");
    const json_t *older = ub_config_value(config, "compression_config");
    section = section ? section : older;
    bool is_quantised = section && !ub_config_is_off(section);
    char path[PATH_MAX];
    if (!is_partly_converted(section) &&
        ub_config_matches(KEYS("config.json", "*/config.json"), config->path) &&
        is_beside(config->path, "hf_quant_config.json", path))
        return take_file(in, path, is_quantised ? (json_t *)section : NULL, model);
    if (!is_quantised && !check_unquantised(in, config))
        return false;
    bool ok =
        (!is_quantised || take_section(in, (json_t *)section)) &&
        (!member(config->sections[0], "expert_dtype") ||
         take_named(in, config->sections[0], "expert_dtype", in->defaults + UB_EXPERT_WEIGHTS));
    if (ok)
        share_out(in, model);
    if (ok && check_something_matched(in))
        return true;
    if (is_quantised)
        ub_error_prefix(in->error, "quantization_config");
    return false;
}

void ub_config_take_precision(ub_config *config, ub_model *model)
{
    ub_error error;
    const ub_precision plain = {.schemes = {ub_usual_scheme(UB_FORMAT_BF16)}, .scheme_count = 1};
    reading in = {.precision = &model->body.precision, .error = &error};
    *in.precision = plain;
    if (!take_precision(&in, config, model)) {
        *in.precision = plain;
        share_out(&(reading){.precision = in.precision}, model);
        snprintf(in.precision->doubt, sizeof in.precision->doubt, "%.600s", error.text);
    }
    ub_module_rules_free(&in.rules);
}
