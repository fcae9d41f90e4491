#include "experiments/calibrate/parameters.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "simmodel/system_keys.h"

/* Bounds that any machine should lie within, and no tighter. */
static const struct {
    ub_parameter parameter;
    bool is_usual;
} known[] = {
    {{"dispatch_ns", 100, 200000, .operation = UB_DISPATCH}, true},
    {{"combine_ns", 100, 200000, .operation = UB_COMBINE}, true},
    {{"lane_gb_per_s", 0.5, 200, true, .operation = UB_UNSET}, true},
    {{"barrier_ns", 50, 50000, .operation = UB_UNSET}, true},
    {{"rank_in_flight", 4, 4096, true, true, .operation = UB_UNSET}, true},
    {{"efficiency", 0.1, 1, true, .operation = UB_UNSET}, true},
    {{"memory_gb_per_s", 2, 20000, true, .operation = UB_UNSET}, false},
    {{"poll_ns", 2, 5000, .operation = UB_UNSET}, false},
    {{"fence_ns", 2, 20000, .operation = UB_UNSET}, false},
    {{"entry_ns", 0.001, 10, .operation = UB_UNSET}, false},
};

enum { KNOWN = sizeof known / sizeof *known };

/* The tier that a key names, or -1. */
static int tier_of(const ub_system *system, const char *key)
{
    size_t length = strcspn(key, ".");
    for (int tier = 0; key[length] && tier < system->tier_count; tier++)
        if (strlen(system->tiers[tier].name) == length &&
            strncmp(system->tiers[tier].name, key, length) == 0)
            return tier;
    return -1;
}

static const ub_key *key_of(const ub_system *system, const char *name)
{
    return tier_of(system, name) < 0 ? ub_key_find(ub_system_keys, name)
                                     : ub_key_find(ub_tier_keys, strchr(name, '.') + 1);
}

static ub_provenance *origin_of(ub_system_file *file, const char *name)
{
    int tier = tier_of(&file->system, name);
    const ub_key *key = key_of(&file->system, name);
    return tier < 0 ? file->origins + (key - ub_system_keys)
                    : file->tier_origins[tier] + (key - ub_tier_keys);
}

ub_provenance *ub_parameter_origin(ub_system_file *file, const ub_parameter *parameter)
{
    return origin_of(file, parameter->key);
}

bool ub_system_put(ub_system_file *file, const char *key, double value, const ub_provenance *origin,
                   ub_error *error)
{
    char setting[UB_SETTING_BYTES];
    snprintf(setting, sizeof setting, "%s=%.10g", key, value);
    if (!ub_system_file_set(file, setting, error))
        return false;
    *origin_of(file, key) = *origin;
    return true;
}

bool ub_choice_sets(const ub_system_choice *choice, const char *key)
{
    const char *own = strchr(key, '.') ? strchr(key, '.') + 1 : key;
    for (int i = 0; i < choice->setting_count; i++) {
        size_t length = strcspn(choice->settings[i], "=");
        if ((strlen(key) == length && strncmp(choice->settings[i], key, length) == 0) ||
            (strlen(own) == length && strncmp(choice->settings[i], own, length) == 0))
            return true;
    }
    return false;
}

static bool add(ub_parameters *parameters, const ub_system_file *file, const char *name,
                ub_error *error)
{
    const ub_key *key = key_of(&file->system, name);
    int tier = tier_of(&file->system, name), which = 0;
    ub_name_list names = {0};
    for (; which < KNOWN && !(key && strcmp(key->name, known[which].parameter.key) == 0); which++)
        ub_name_list_add(&names, known[which].parameter.key);
    if (which == KNOWN)
        return ub_bad_input(
            error, "--fit takes %s, with efficiency written as TIER.efficiency; not '%.80s'",
            names.text, name);
    for (int i = 0; i < parameters->count; i++)
        if (strcmp(parameters->items[i].key, name) == 0)
            return ub_bad_input(error, "--fit names %s twice", name);

    ub_parameter *made = parameters->items + parameters->count++;
    char value[UB_TEXT_BYTES];
    *made = known[which].parameter;
    snprintf(made->key, sizeof made->key, "%s", name);
    ub_key_spell(key, tier < 0 ? (const void *)file : file->system.tiers + tier, value);
    made->start = strcmp(value, "unlimited") == 0 ? INFINITY : strtod(value, NULL);
    made->value = ub_parameter_round(made, made->start);
    return true;
}

_Static_assert(KNOWN - 1 + UB_MAX_TIERS <= UB_MOST_PARAMETERS, "each key fits in once");

/* A limit that the system does not have stays away, and so does a link's published efficiency. */
static bool add_usual(ub_parameters *parameters, const ub_system_file *file,
                      const ub_system_choice *choice, const char *key, ub_error *error)
{
    const ub_system *system = &file->system;
    if (strcmp(key, "efficiency") != 0)
        return ub_choice_sets(choice, key) ||
               (strcmp(key, "rank_in_flight") == 0 &&
                system->costs.rank_in_flight == UB_UNLIMITED) ||
               add(parameters, file, key, error);
    for (int tier = 0; tier < system->tier_count; tier++) {
        char name[sizeof parameters->items->key];
        snprintf(name, sizeof name, "%s.efficiency", system->tiers[tier].name);
        ub_basis basis =
            file->tier_origins[tier][ub_key_find(ub_tier_keys, key) - ub_tier_keys].basis;
        if (basis != UB_PUBLISHED && !ub_choice_sets(choice, name) &&
            !add(parameters, file, name, error))
            return false;
    }
    return true;
}

bool ub_parameters_choose(ub_parameters *parameters, const ub_system_file *file,
                          const ub_system_choice *choice, const char *keys, ub_error *error)
{
    parameters->count = 0;
    for (int i = 0; !keys && i < KNOWN; i++)
        if (known[i].is_usual &&
            !add_usual(parameters, file, choice, known[i].parameter.key, error))
            return false;
    while (keys) {
        char name[sizeof parameters->items->key];
        int length = (int)strcspn(keys, ",");
        snprintf(name, sizeof name, "%.*s", length, keys);
        if (ub_choice_sets(choice, name))
            return ub_bad_input(error, "--set holds %s, so --fit cannot name it", name);
        if (!add(parameters, file, name, error))
            return false;
        keys = keys[length] ? keys + length + 1 : NULL;
    }
    return true;
}

double ub_parameter_round(const ub_parameter *parameter, double value)
{
    char text[32];
    snprintf(text, sizeof text, "%.4g", fmin(fmax(value, parameter->least), parameter->most));
    return parameter->is_whole ? round(strtod(text, NULL)) : strtod(text, NULL);
}

ub_system_choice ub_system_with(const ub_system_choice *base, const ub_parameters *parameters,
                                const double *values, ub_spelled_values *room)
{
    ub_system_choice made = *base;
    for (int i = 0; i < parameters->count; i++) {
        if (parameters->items[i].is_undetermined)
            continue;
        snprintf(room->settings[i], UB_SETTING_BYTES, "%s=%.10g", parameters->items[i].key,
                 values[i]);
        made.settings[made.setting_count++] = room->settings[i];
    }
    return made;
}
