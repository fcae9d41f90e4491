/* --set KEY=VALUE. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "simmodel/system_keys.h"

static bool replace(ub_system_file *file, const ub_key *key, void *record, ub_provenance *origin,
                    const char *value, ub_error *error)
{
    if (!ub_key_assign(key, record, value, error))
        return false;
    if (origin->basis == UB_FITTED)
        file->system.calibrated = false;
    *origin = (ub_provenance){UB_ASSUMED, "--set"};
    return true;
}

static bool unknown_key(const ub_system *system, const char *name, ub_error *error)
{
    ub_name_list keys = ub_key_names(ub_system_keys), tier_keys = ub_key_names(ub_tier_keys);
    ub_name_list tiers = {0};
    for (int i = 0; i < system->tier_count; i++)
        ub_name_list_add(&tiers, system->tiers[i].name);
    return ub_bad_input(error,
                        "unknown key '%.80s'; the keys are %s; and, for every tier or as TIER.KEY "
                        "for one of %s: %s",
                        name, keys.text, tiers.text, tier_keys.text);
}

static bool set_key(ub_system_file *file, const char *name, const char *value, ub_error *error)
{
    const ub_key *key = ub_key_find(ub_system_keys, name);
    if (key)
        return replace(file, key, file, &file->origins[key - ub_system_keys], value, error);

    const char *dot = strchr(name, '.');
    size_t tier_bytes = dot ? (size_t)(dot - name) : 0;
    key = ub_key_find(ub_tier_keys, dot ? dot + 1 : name);
    bool found = false;
    for (int i = 0; key && i < file->system.tier_count; i++) {
        ub_tier *tier = &file->system.tiers[i];
        if (dot && (strlen(tier->name) != tier_bytes || memcmp(tier->name, name, tier_bytes) != 0))
            continue;
        if (!replace(file, key, tier, &file->tier_origins[i][key - ub_tier_keys], value, error))
            return false;
        found = true;
    }
    return found || unknown_key(&file->system, name, error);
}

bool ub_system_file_set(ub_system_file *file, const char *setting, ub_error *error)
{
    const char *equals = strchr(setting, '=');
    if (!equals)
        return ub_bad_input(error, "expected KEY=VALUE, such as in_flight=unlimited");
    char *name = strndup(setting, (size_t)(equals - setting));
    if (!name)
        return ub_failed(error, "out of memory");
    bool done = set_key(file, name, equals + 1, error);
    const ub_system_costs *costs = &file->system.costs;
    if (done && strcmp(name, "in_flight") == 0 && costs->in_flight == UB_UNLIMITED &&
        costs->rank_in_flight != UB_UNLIMITED) /* or transfers would be limited after all */
        done = set_key(file, "rank_in_flight", "unlimited", error);
    free(name);
    return done;
}
