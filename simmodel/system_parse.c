/* From the text of a system file to its values. */
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "simmodel/system_keys.h"

/* Values go through their spelling, so that files and --set obey one set of rules. */
static bool assign(const ub_key *key, void *record, const json_t *value, ub_error *error)
{
    if (json_is_string(value))
        return ub_key_assign(key, record, json_string_value(value), error);
    if (json_is_boolean(value))
        return ub_key_assign(key, record, json_is_true(value) ? "true" : "false", error);
    if (!json_is_number(value))
        return ub_bad_input(error, "%s must be a single value, not %s", key->name,
                            json_is_null(value)    ? "null"
                            : json_is_array(value) ? "a list"
                                                   : "an object");
    char text[UB_TEXT_BYTES];
    ub_spell_real(json_number_value(value), text);
    return ub_key_assign(key, record, text, error);
}

static bool read_basis(const json_t *value, ub_basis *basis, ub_error *error)
{
    const char *name = json_is_string(value) ? json_string_value(value) : "";
    for (int i = 0; i < UB_BASIS_COUNT; i++) {
        if (strcasecmp(name, ub_basis_names[i]) == 0) {
            *basis = (ub_basis)i;
            return true;
        }
    }
    return ub_bad_input(error, "basis must be published, measured, fitted or assumed, not '%.80s'",
                        name);
}

static bool read_origin(json_t *object, ub_provenance *origin, ub_error *error)
{
    static const ub_key source = {"source", UB_KEY_TEXT,       offsetof(ub_provenance, source),
                                  0,        UB_TEXT_BYTES - 1, ""};
    const char *name;
    json_t *value;
    json_object_foreach(object, name, value)
    {
        if (strcmp(name, "basis") == 0) {
            if (!read_basis(value, &origin->basis, error))
                return false;
        } else if (strcmp(name, "source") == 0) {
            if (!json_is_null(value) && !assign(&source, origin, value, error))
                return false;
        } else if (strcmp(name, "value") != 0) {
            return ub_bad_input(error, "unknown key '%.80s'; the keys are value, basis, source",
                                name);
        }
    }
    if (!json_object_get(object, "value"))
        return ub_bad_input(error, "value is missing");
    if (origin->basis != UB_ASSUMED && !origin->source[0])
        return ub_bad_input(error, "a %s value needs a source", ub_basis_names[origin->basis]);
    return true;
}

static bool read_key(const ub_key *key, json_t *value, void *record, ub_provenance *origin,
                     ub_error *error)
{
    if (!value || (json_is_null(value) && key->fallback)) {
        if (!key->fallback)
            return ub_bad_input(error,
                                "%s is missing (`ubep systems nvl72 --json` prints a whole file)",
                                key->name);
        snprintf(origin->source, sizeof origin->source, "not given");
        return ub_key_assign(key, record, key->fallback, error);
    }
    if (!json_is_object(value) || !ub_key_is_number(key))
        return assign(key, record, value, error);
    if (!read_origin(value, origin, error)) {
        ub_error_prefix(error, "%s", key->name);
        return false;
    }
    return assign(key, record, json_object_get(value, "value"), error);
}

/* `other_keys` names, for the message, those that the caller has taken out of the object. */
static bool read_record(json_t *object, const ub_key *keys, const char *other_keys, void *record,
                        ub_provenance *origins, ub_error *error)
{
    const char *name;
    json_t *value;
    json_object_foreach(object, name, value)
    {
        if (!ub_key_find(keys, name)) {
            ub_name_list names = ub_key_names(keys);
            return ub_bad_input(error, "unknown key '%.80s'; the keys are %s%s", name, names.text,
                                other_keys);
        }
    }
    for (int i = 0; keys[i].name; i++)
        if (!read_key(&keys[i], json_object_get(object, keys[i].name), record, &origins[i], error))
            return false;
    return true;
}

static bool read_tiers(ub_system_file *file, const json_t *tiers, ub_error *error)
{
    size_t count = json_array_size(tiers);
    if (count < 1 || count > UB_MAX_TIERS)
        return ub_bad_input(error, "tiers must be a list of 1 to %d tiers, innermost first",
                            UB_MAX_TIERS);
    for (size_t i = 0; i < count; i++) {
        json_t *tier = json_array_get(tiers, i);
        if (!json_is_object(tier))
            return ub_bad_input(error, "tier %zu must be an object", i + 1);
        if (!read_record(tier, ub_tier_keys, "", &file->system.tiers[i], file->tier_origins[i],
                         error)) {
            ub_error_prefix(error, "tier %zu", i + 1);
            return false;
        }
    }
    file->system.tier_count = (int)count;
    return true;
}

static bool read_calibration(ub_system_file *file, json_t *object, ub_error *error)
{
    ub_provenance unused[UB_MAX_KEYS];
    if (!object || json_is_null(object))
        return true;
    if (!json_is_object(object))
        return ub_bad_input(error, "calibration must be an object");
    memset(unused, 0, sizeof unused);
    if (read_record(object, ub_calibration_keys, "", &file->system.calibration, unused, error))
        return true;
    ub_error_prefix(error, "calibration");
    return false;
}

static bool check_schema(const json_t *value, ub_error *error)
{
    static const ub_key key = {"schema", UB_KEY_WHOLE, 0, 0, 1e6, NULL};
    if (!value)
        return ub_bad_input(error,
                            "not a system file, which is one JSON object with \"schema\": %d "
                            "(`ubep systems nvl72 --json` prints one)",
                            UB_SYSTEM_SCHEMA);
    int schema = 0;
    if (!assign(&key, &schema, value, error))
        return false;
    if (schema != UB_SYSTEM_SCHEMA)
        return ub_bad_input(error, "schema is %d, but this ubep reads only schema %d", schema,
                            UB_SYSTEM_SCHEMA);
    return true;
}

static bool read_root(ub_system_file *file, json_t *root, ub_error *error)
{
    if (!check_schema(json_object_get(root, "schema"), error))
        return false;
    json_t *tiers = json_incref(json_object_get(root, "tiers"));
    json_t *calibration = json_incref(json_object_get(root, "calibration"));
    json_object_del(root, "calibration");
    json_object_del(root, "schema");
    json_object_del(root, "tiers");
    bool read = read_record(root, ub_system_keys, ", schema, tiers, calibration", file,
                            file->origins, error) &&
                read_tiers(file, tiers, error) && read_calibration(file, calibration, error);
    json_decref(tiers);
    json_decref(calibration);
    return read;
}

bool ub_system_file_parse(ub_system_file *file, const char *text, size_t bytes, ub_error *error)
{
    memset(file, 0, sizeof *file);
    json_error_t syntax;
    json_t *root =
        json_loadb(text, bytes, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, &syntax);
    if (!root)
        return ub_bad_input(error, "broken JSON at line %d, column %d: %s", syntax.line,
                            syntax.column, syntax.text);
    bool read = read_root(file, root, error);
    json_decref(root);
    return read;
}
