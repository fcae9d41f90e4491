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
    {{"step_ns", 1, 5000, .operation = UB_UNSET}, false},
    {{"meet_ns", 1, 5000, .operation = UB_UNSET}, false},
    {{"pull_ns", 10, 20000, .operation = UB_UNSET}, false},
    {{"return_trip", 0.01, 1, .operation = UB_UNSET}, false},
    {{"workgroup_gb_per_s", 2, 2000, true, .operation = UB_UNSET}, false},
    {{"quantise_factor", 1, 30, .operation = UB_UNSET}, false},
    {{"sum_factor", 1, 30, .operation = UB_UNSET}, false},
    {{"latency_ns", 50, 50000, .operation = UB_UNSET}, false},
    {{"message_ns", 0.5, 500, .operation = UB_UNSET}, false},
    {{"peer_loss", 0.001, 0.5, .operation = UB_UNSET}, false},
};

enum { KNOWN = sizeof known / sizeof *known, KNOWN_OF_TIERS = 4 };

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
        return ub_bad_input(error,
                            "--fit takes %s, with a tier's written as TIER.efficiency; not '%.80s'",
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
    /* The search multiplies, so it could never leave 0. */
    made->value =
        ub_parameter_round(made, made->start ? made->start : sqrt(made->least * made->most));
    return true;
}

_Static_assert(KNOWN + KNOWN_OF_TIERS * (UB_MAX_TIERS - 1) <= UB_MOST_PARAMETERS,
               "each key fits in once");

/* Of the usual ones, a limit that the system does not have stays away, and so does a value that
 * someone has published or that a model gave. */
static bool is_default(const ub_system *system, int which, ub_basis basis)
{
    bool is_absent = strcmp(known[which].parameter.key, "rank_in_flight") == 0 &&
                     system->costs.rank_in_flight == UB_UNLIMITED;
    return basis == UB_FITTED ||
           (known[which].is_usual && !is_absent && basis != UB_PUBLISHED && basis != UB_MODELLED);
}

static bool add_by_default(ub_parameters *parameters, const ub_system_file *file,
                           const ub_system_choice *choice, int which, ub_error *error)
{
    const ub_system *system = &file->system;
    const char *own = known[which].parameter.key;
    const ub_key *key = ub_key_find(ub_system_keys, own),
                 *tier_key = ub_key_find(ub_tier_keys, own);
    for (int tier = 0; tier < (key ? 1 : system->tier_count); tier++) {
        char name[sizeof parameters->items->key];
        snprintf(name, sizeof name, "%.63s%s%.30s", key ? "" : system->tiers[tier].name,
                 key ? "" : ".", own);
        const ub_provenance *origin = key ? file->origins + (key - ub_system_keys)
                                          : file->tier_origins[tier] + (tier_key - ub_tier_keys);
        if (is_default(system, which, origin->basis) && !ub_choice_sets(choice, name) &&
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
        if (!add_by_default(parameters, file, choice, i, error))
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
