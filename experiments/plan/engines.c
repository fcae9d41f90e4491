#include "experiments/plan/engines.h"

#include <string.h>
#include <strings.h>

#include "io/input.h"
#include "simmodel/system_keys.h"

const char *const ub_span_names[UB_SPANS] = {"ranks", "batch", "context", "drafts", "microbatches"};

#define AT(member) offsetof(ub_serving_engine, member)
#define SPAN(name, span)                                                                           \
    {"least_" name, UB_KEY_WHOLE, AT(least[span]), 0, 1e9, "0"},                                   \
    {                                                                                              \
        "most_" name, UB_KEY_WHOLE, AT(most[span]), 0, 1e9, "0"                                    \
    }

static const ub_key keys[] = {
    {"name", UB_KEY_WORD, AT(name), 1, UB_NAME_BYTES - 1, NULL},
    {"protocol", UB_KEY_WORD, AT(protocol), 1, UB_NAME_BYTES - 1, "onesided"},
    {"has_8bit_kv", UB_KEY_FLAG, AT(has_8bit_kv), 0, 0, "true"},
    {"prefers_int8", UB_KEY_FLAG, AT(prefers_int8), 0, 0, "false"},
    {"routes_shared", UB_KEY_FLAG, AT(routes_shared), 0, 0, "false"},
    {"layer_us", UB_KEY_REAL, AT(overheads.layer_us), 0, 1e9, NULL},
    {"token_mb", UB_KEY_REAL, AT(overheads.token_mb), 0, 1e9, NULL},
    {"matmul_share", UB_KEY_REAL, AT(overheads.matmul_share), -0.2, 1e9, NULL},
    {"draft_us", UB_KEY_REAL, AT(overheads.draft_us), 0, 1e9, "0"},
    {"nic_share", UB_KEY_REAL, AT(overheads.nic_share), -0.5, 1e9, "0"},
    {"prefill_token_mb", UB_KEY_REAL, AT(overheads.prefill_token_mb), 0, 1e9, "3.5"},
    {"serial_share", UB_KEY_REAL, AT(serial_share), 0, 1, "0"},
    {"saturation_tokens", UB_KEY_WHOLE, AT(saturation_tokens), 0, 1e9, "0"},
    {"system", UB_KEY_TEXT, AT(system), 0, UB_TEXT_BYTES - 1, ""},
    {"layers", UB_KEY_TEXT, AT(layers), 0, UB_TEXT_BYTES - 1, ""},
    {"weights", UB_KEY_TEXT, AT(weights), 0, UB_TEXT_BYTES - 1, ""},
    {"model_millions", UB_KEY_WHOLE, AT(model_millions), 0, 1e9, "0"},
    {"other_models", UB_KEY_TEXT, AT(other_models), 0, UB_TEXT_BYTES - 1, ""},
    {"prefill_systems", UB_KEY_TEXT, AT(prefill_systems), 0, UB_TEXT_BYTES - 1, ""},
    {"prefill_model_millions", UB_KEY_WHOLE, AT(prefill_model_millions), 0, 1e9, "0"},
    SPAN("ranks", UB_BY_RANKS),
    SPAN("batch", UB_BY_BATCH),
    SPAN("context", UB_BY_CONTEXT),
    SPAN("drafts", UB_BY_DRAFTS),
    SPAN("microbatches", UB_BY_MICROBATCHES),
    {"fit_rows", UB_KEY_WHOLE, AT(fit_rows), 0, 1e9, "0"},
    {"fit_error", UB_KEY_REAL, AT(fit_error), 0, 1e18, "0"},
    {"fit_worst", UB_KEY_REAL, AT(fit_worst), 0, 1e18, "0"},
    {"test_rows", UB_KEY_WHOLE, AT(test_rows), 0, 1e9, "0"},
    {"test_error", UB_KEY_REAL, AT(test_error), 0, 1e18, "0"},
    {"test_worst", UB_KEY_REAL, AT(test_worst), 0, 1e18, "0"},
    {"band", UB_KEY_REAL, AT(band), 0, 1e18, "0"},
    {"far_band", UB_KEY_REAL, AT(far_band), 0, 1e18, "0"},
    {"prefill_band", UB_KEY_REAL, AT(prefill_band), 0, 1e18, "0"},
    {0}};

/* The bare roofline, which no measurement is of. */
static const char ideal[] = "{\"schema\": 1, \"engines\": [{\"name\": \"ideal\", \"layer_us\": 0, "
                            "\"token_mb\": 0, \"matmul_share\": 0, \"prefill_token_mb\": 0}]}";

bool ub_choose_name(const char *what, const char *text, const char *const *names, int *choice,
                    ub_error *error)
{
    ub_name_list list = {0};
    for (*choice = 0; names[*choice]; ++*choice) {
        if (strcasecmp(text, names[*choice]) == 0)
            return true;
        ub_name_list_add(&list, names[*choice]);
    }
    return ub_bad_input(error, "%s must be one of %s, not '%.40s'", what, list.text, text);
}

bool ub_is_listed(const char *list, const char *item)
{
    char padded[UB_TEXT_BYTES + 4], sought[UB_TEXT_BYTES + 4];
    snprintf(padded, sizeof padded, ", %s,", list);
    snprintf(sought, sizeof sought, ", %s,", item);
    return strstr(padded, sought) != NULL;
}

void ub_add_to_list(char list[UB_TEXT_BYTES], const char *item)
{
    size_t used = strlen(list);
    if (!ub_is_listed(list, item) && used + strlen(item) + 2 < UB_TEXT_BYTES)
        snprintf(list + used, UB_TEXT_BYTES - used, "%s%s", used ? ", " : "", item);
}

const ub_serving_engine *ub_engines_find(const ub_engines *engines, const char *name)
{
    for (int i = 0; i < engines->count; i++)
        if (strcasecmp(engines->items[i].name, name) == 0)
            return engines->items + i;
    return NULL;
}

static bool read_value(const ub_key *key, const json_t *value, ub_serving_engine *engine,
                       ub_error *error)
{
    char text[UB_TEXT_BYTES];
    if (!value || (json_is_null(value) && key->kind == UB_KEY_WORD))
        return key->fallback ? ub_key_assign(key, engine, key->fallback, error)
                             : ub_bad_input(error, "it has no \"%s\"", key->name);
    if (json_is_string(value))
        return ub_key_assign(key, engine, json_string_value(value), error);
    if (json_is_number(value))
        ub_spell_real(json_number_value(value), text);
    else
        ub_input_spell(value, text, sizeof text);
    return ub_key_assign(key, engine, text, error);
}

static bool read_engine(ub_serving_engine *engine, json_t *object, ub_error *error)
{
    const char *name;
    json_t *value;
    int protocol;
    json_object_foreach(object, name, value)
    {
        if (!ub_key_find(keys, name))
            return ub_bad_input(error, "unknown key '%.80s'; the keys are %s", name,
                                ub_key_names(keys).text);
    }
    for (const ub_key *key = keys; key->name; key++)
        if (!read_value(key, json_object_get(object, key->name), engine, error))
            return false;
    if (!ub_choose_name("protocol", engine->protocol, ub_preset_names().items, &protocol, error))
        return false;
    snprintf(engine->protocol, sizeof engine->protocol, "%s", ub_preset_table[protocol].name);
    return true;
}

/* It takes the reference to `root`. An engine that is there already stays. */
static bool add_engines(ub_engines *engines, json_t *root, bool may_repeat, ub_error *error)
{
    const json_t *list = json_object_get(root, "engines");
    bool ok = (json_number_value(json_object_get(root, "schema")) == UB_ENGINES_SCHEMA &&
               json_array_size(list) > 0) ||
              ub_bad_input(error,
                           "it should have \"schema\": %d and a list of \"engines\", as 'ubep "
                           "calibrate --tpot --out' writes",
                           UB_ENGINES_SCHEMA);
    for (size_t i = 0; ok && i < json_array_size(list); i++) {
        ub_serving_engine engine = {0};
        ok = read_engine(&engine, json_array_get(list, i), error);
        if (ok && ub_engines_find(engines, engine.name))
            ok = may_repeat || ub_bad_input(error, "%s is named twice", engine.name);
        else if (ok && engines->count == UB_MOST_ENGINES)
            ok = may_repeat || ub_bad_input(error, "there are over %d engines", UB_MOST_ENGINES);
        else if (ok)
            engines->items[engines->count++] = engine;
        if (!ok)
            ub_error_prefix(error, "engine %zu", i + 1);
    }
    json_decref(root);
    return ok;
}

bool ub_engines_load(ub_engines *engines, const char *path, int *own, ub_error *error)
{
    engines->count = 0;
    json_t *root = path ? ub_input_load_json(path, error) : NULL;
    if (path && (!root || !add_engines(engines, root, false, error))) {
        ub_error_prefix(error, "--engines %.400s", path);
        return false;
    }
    *own = engines->count;
    return add_engines(engines, json_loads(ub_builtin_engines, 0, NULL), true, error) &&
           add_engines(engines, json_loads(ideal, 0, NULL), true, error);
}

static json_t *value_of(const ub_key *key, const ub_serving_engine *engine)
{
    const void *field = (const char *)engine + key->offset;
    return key->kind == UB_KEY_FLAG    ? json_boolean(*(const bool *)field)
           : key->kind == UB_KEY_REAL  ? json_real(*(const double *)field)
           : key->kind == UB_KEY_WHOLE ? json_integer(*(const int *)field)
                                       : json_string(field);
}

bool ub_engines_print_json(FILE *out, const ub_engines *engines, ub_error *error)
{
    json_t *list = json_array();
    bool ok = true;
    for (int i = 0; i < engines->count; i++) {
        json_t *object = json_object();
        for (const ub_key *key = keys; key->name; key++)
            ok &= json_object_set_new(object, key->name, value_of(key, engines->items + i)) == 0;
        ok &= json_array_append_new(list, object) == 0;
    }
    json_t *root = json_pack("{s:i, s:o}", "schema", UB_ENGINES_SCHEMA, "engines", list);
    ok = ok && json_dumpf(root, out, JSON_INDENT(2) | JSON_REAL_PRECISION(4)) == 0 &&
         fputc('\n', out) != EOF;
    json_decref(root);
    return ok || ub_failed(error, "cannot write the engines");
}
