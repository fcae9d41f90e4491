#include "simmodel/system_keys.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "support/hash.h"

const char *const ub_basis_names[UB_BASIS_COUNT] = {"assumed", "published", "fitted", "measured",
                                                    "modelled"};

/* With these bounds a cost is at most 10 ms and a byte on the slowest link takes 13 us, so 63 bits
 * of picoseconds hold a billion costs in a row, or 700 GB through that link. */
#define MOST_NS 1e7
#define LEAST_GB_PER_S 0.1
#define MOST_GB_PER_S 1e9

#define SYSTEM(member) offsetof(ub_system_file, system.member)
#define COST(member) offsetof(ub_system_file, system.costs.member)
#define TIER(member) offsetof(ub_tier, member)

const ub_key ub_system_keys[] = {
    {"name", UB_KEY_TEXT, SYSTEM(name), 1, UB_NAME_BYTES - 1, NULL},
    {"description", UB_KEY_TEXT, offsetof(ub_system_file, description), 0, UB_TEXT_BYTES - 1, ""},
    {"engine", UB_KEY_WORD, SYSTEM(engine), 0, UB_NAME_BYTES - 1, ""},
    {"costs_of", UB_KEY_WORD, SYSTEM(costs_of), 0, UB_NAME_BYTES - 1, ""},
    {"calibrated", UB_KEY_FLAG, SYSTEM(calibrated), 0, 0, "false"},
    {"extrapolated", UB_KEY_FLAG, SYSTEM(extrapolated), 0, 0, "false"},
    {"lanes", UB_KEY_WHOLE, SYSTEM(lanes), 1, 1024, NULL},
    {"workgroup_lanes", UB_KEY_WHOLE, SYSTEM(workgroup_lanes), 1, 1024, "1"},
    {"atomic_bytes", UB_KEY_POWER_OF_TWO, SYSTEM(atomic_bytes), 8, 512, NULL},
    {"memory_gb", UB_KEY_REAL, SYSTEM(memory_gb), 0.001, 1e6, NULL},
    {"tflops_16bit", UB_KEY_REAL, SYSTEM(tflops_16bit), 0, 1e9, "0"},
    {"tflops_8bit", UB_KEY_REAL, SYSTEM(tflops_8bit), 0, 1e9, "0"},
    {"tflops_4bit", UB_KEY_REAL, SYSTEM(tflops_4bit), 0, 1e9, "0"},
    {"ranks_per_chip", UB_KEY_WHOLE, SYSTEM(ranks_per_chip), 1, 64, "1"},
    {"watts_per_chip", UB_KEY_REAL, SYSTEM(watts_per_chip), 0, 1e6, "0"},
    {"in_flight", UB_KEY_LIMIT, COST(in_flight), 1, 4096, NULL},
    {"rank_in_flight", UB_KEY_LIMIT, COST(rank_in_flight), 1, 1 << 22, "unlimited"},
    {"lane_gb_per_s", UB_KEY_REAL, COST(lane_gb_per_s), LEAST_GB_PER_S, MOST_GB_PER_S, NULL},
    {"memory_gb_per_s", UB_KEY_REAL, COST(memory_gb_per_s), LEAST_GB_PER_S, MOST_GB_PER_S, NULL},
    {"workgroup_gb_per_s", UB_KEY_REAL, COST(workgroup_gb_per_s), 0, MOST_GB_PER_S, "0"},
    {"quantise_factor", UB_KEY_REAL, COST(quantise_factor), 1, 100, "1"},
    {"sum_factor", UB_KEY_REAL, COST(sum_factor), 1, 100, "1"},
    {"head_start", UB_KEY_REAL, COST(head_start), 0, 1, "0"},
    {"return_trip", UB_KEY_REAL, COST(return_trip), 0, 1, "0"},
    {"pull_ns", UB_KEY_REAL, COST(pull_ns), 0, MOST_NS, "0"},
    {"poll_ns", UB_KEY_REAL, COST(poll_ns), 0, MOST_NS, NULL},
    {"fence_ns", UB_KEY_REAL, COST(fence_ns), 0, MOST_NS, NULL},
    {"acquire_ns", UB_KEY_REAL, COST(acquire_ns), 0, MOST_NS, "0"},
    {"meet_ns", UB_KEY_REAL, COST(meet_ns), 0, MOST_NS, "0"},
    {"barrier_ns", UB_KEY_REAL, COST(barrier_ns), 0, MOST_NS, NULL},
    {"step_ns", UB_KEY_REAL, COST(step_ns), 0, MOST_NS, "0"},
    {"entry_ns", UB_KEY_REAL, COST(entry_ns), 0, 1e4, NULL},
    {"dispatch_ns", UB_KEY_REAL, COST(dispatch_ns), 0, MOST_NS, NULL},
    {"combine_ns", UB_KEY_REAL, COST(combine_ns), 0, MOST_NS, NULL},
    {0}};

const ub_key ub_tier_keys[] = {
    {"name", UB_KEY_WORD, TIER(name), 1, UB_NAME_BYTES - 1, NULL},
    {"direct", UB_KEY_FLAG, TIER(direct), 0, 0, "false"},
    {"ranks", UB_KEY_WHOLE, TIER(ranks), 1, UB_MAX_SYSTEM_RANKS, NULL},
    {"latency_ns", UB_KEY_REAL, TIER(latency_ns), 0, MOST_NS, NULL},
    {"link_gb_per_s", UB_KEY_REAL, TIER(link_gb_per_s), LEAST_GB_PER_S, MOST_GB_PER_S, NULL},
    {"efficiency", UB_KEY_REAL, TIER(efficiency), 0.05, 1, "1"},
    {"oversubscription", UB_KEY_REAL, TIER(oversubscription), 1, 64, "1"},
    {"peer_loss", UB_KEY_REAL, TIER(peer_loss), 0, 0.5, "0"},
    {"message_ns", UB_KEY_REAL, TIER(message_ns), 0, MOST_NS, "0"},
    {0}};

#define WHOLE(member)                                                                              \
    {                                                                                              \
#member, UB_KEY_WHOLE, offsetof(ub_calibration, member), 0, 1e9, NULL                      \
    }
#define PER_CENT(member)                                                                           \
    {                                                                                              \
#member, UB_KEY_REAL, offsetof(ub_calibration, member), 0, 1e9, NULL                       \
    }

const ub_key ub_calibration_keys[] = {
    {"calls", UB_KEY_TEXT, offsetof(ub_calibration, calls), 1, UB_TEXT_BYTES - 1, NULL},
    {"routings", UB_KEY_TEXT, offsetof(ub_calibration, routings), 0, UB_TEXT_BYTES - 1, NULL},
    WHOLE(fingerprint),
    WHOLE(least_experts),
    WHOLE(most_experts),
    WHOLE(least_hidden),
    WHOLE(most_hidden),
    WHOLE(least_topk),
    WHOLE(most_topk),
    WHOLE(fit_rows),
    PER_CENT(fit_error),
    PER_CENT(fit_worst),
    WHOLE(test_rows),
    PER_CENT(test_error),
    PER_CENT(test_worst),
    {0}};

_Static_assert(sizeof ub_calibration_keys <= UB_MAX_KEYS * sizeof(ub_key), "raise UB_MAX_KEYS");
_Static_assert(sizeof ub_system_keys <= UB_MAX_KEYS * sizeof(ub_key), "raise UB_MAX_KEYS");
_Static_assert(sizeof ub_tier_keys <= UB_MAX_KEYS * sizeof(ub_key), "raise UB_MAX_KEYS");

/* A value at its default is left out, so that a new key changes no old fingerprint. */
static void fold(uint32_t *hash, const ub_key *keys, const void *record)
{
    for (const ub_key *key = keys; key->name; key++) {
        char value[UB_TEXT_BYTES], line[2 * UB_TEXT_BYTES];
        ub_key_spell(key, record, value);
        if (key->kind < UB_KEY_FLAG || strcmp(key->name, "calibrated") == 0 ||
            strstr(key->name, "_per_chip") || (key->fallback && strcmp(value, key->fallback) == 0))
            continue;
        snprintf(line, sizeof line, "%s=%s;", key->name, value);
        *hash = ub_fnv32(*hash, line, strlen(line));
    }
}

int ub_system_fingerprint(const ub_system *system)
{
    const ub_system_file file = {.system = *system};
    uint32_t hash = UB_FNV32_START;
    fold(&hash, ub_system_keys, &file);
    for (int i = 0; i < system->tier_count; i++)
        fold(&hash, ub_tier_keys, system->tiers + i);
    return (int)(hash % 1000000000);
}

const ub_key *ub_key_find(const ub_key *keys, const char *name)
{
    for (; keys->name; keys++)
        if (strcmp(keys->name, name) == 0)
            return keys;
    return NULL;
}

static bool is_printable_utf8(const char *text)
{
    for (const char *at = text; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\x7f')
            return false;
    json_t *checked = json_string(text);
    bool valid = checked != NULL;
    json_decref(checked);
    return valid;
}

static bool assign_text(const ub_key *key, char *field, const char *text, ub_error *error)
{
    static const char word[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
    size_t bytes = strlen(text);
    if ((double)bytes < key->least || (double)bytes > key->most)
        return ub_bad_input(error, "%s must be %g to %g bytes long, not %zu", key->name, key->least,
                            key->most, bytes);
    if (!is_printable_utf8(text))
        return ub_bad_input(error, "%s must be one line of printable UTF-8", key->name);
    if (key->kind == UB_KEY_WORD && strspn(text, word) != bytes)
        return ub_bad_input(error, "%s may hold only letters, digits, '_' and '-', not '%s'",
                            key->name, text);
    memcpy(field, text, bytes + 1);
    return true;
}

static bool assign_flag(const ub_key *key, bool *field, const char *text, ub_error *error)
{
    if (strcasecmp(text, "true") != 0 && strcasecmp(text, "false") != 0)
        return ub_bad_input(error, "%s must be true or false, not '%s'", key->name, text);
    *field = strcasecmp(text, "true") == 0;
    return true;
}

static bool read_number(const ub_key *key, const char *text, double *value)
{
    char *end;
    *value = strtod(text, &end) + 0.0; /* The sum turns -0 into 0. */
    /* strtod alone would also take "nan", "inf" and hexadecimal. */
    if (end == text || *end || text[strspn(text, "0123456789+-.eE")])
        return false;
    if (*value < key->least || *value > key->most)
        return false;
    if (key->kind == UB_KEY_REAL)
        return true;
    int whole = (int)*value;
    return whole == *value && (key->kind != UB_KEY_POWER_OF_TWO || (whole & (whole - 1)) == 0);
}

static bool assign_number(const ub_key *key, void *field, const char *text, ub_error *error)
{
    double value;
    if (key->kind == UB_KEY_LIMIT && strcasecmp(text, "unlimited") == 0)
        value = UB_UNLIMITED;
    else if (!read_number(key, text, &value))
        return ub_bad_input(error, "%s must be a %s from %.15g to %.15g%s, not '%.80s'", key->name,
                            key->kind == UB_KEY_REAL           ? "number"
                            : key->kind == UB_KEY_POWER_OF_TWO ? "power of two"
                                                               : "whole number",
                            key->least, key->most,
                            key->kind == UB_KEY_LIMIT ? ", or unlimited" : "", text);
    if (key->kind == UB_KEY_REAL)
        *(double *)field = value;
    else
        *(int *)field = (int)value;
    return true;
}

bool ub_key_assign(const ub_key *key, void *record, const char *text, ub_error *error)
{
    void *field = (char *)record + key->offset;
    if (ub_key_is_number(key))
        return assign_number(key, field, text, error);
    if (key->kind == UB_KEY_FLAG)
        return assign_flag(key, field, text, error);
    return assign_text(key, field, text, error);
}

void ub_spell_real(double value, char text[UB_TEXT_BYTES])
{
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, UB_TEXT_BYTES, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            return;
    }
}

void ub_key_spell(const ub_key *key, const void *record, char text[UB_TEXT_BYTES])
{
    const void *field = (const char *)record + key->offset;
    if (key->kind == UB_KEY_FLAG)
        snprintf(text, UB_TEXT_BYTES, "%s", *(const bool *)field ? "true" : "false");
    else if (!ub_key_is_number(key))
        snprintf(text, UB_TEXT_BYTES, "%s", (const char *)field);
    else if (key->kind == UB_KEY_REAL)
        ub_spell_real(*(const double *)field, text);
    else if (key->kind == UB_KEY_LIMIT && *(const int *)field == UB_UNLIMITED)
        snprintf(text, UB_TEXT_BYTES, "unlimited");
    else
        snprintf(text, UB_TEXT_BYTES, "%d", *(const int *)field);
}

void ub_name_list_add(ub_name_list *list, const char *name)
{
    size_t used = strlen(list->text);
    snprintf(list->text + used, sizeof list->text - used, "%s%s", used ? ", " : "", name);
}

ub_name_list ub_key_names(const ub_key *keys)
{
    ub_name_list list = {0};
    for (; keys->name; keys++)
        ub_name_list_add(&list, keys->name);
    return list;
}
