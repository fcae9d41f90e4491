#include "simmodel/system_file.h"

#include <errno.h>
#include <iconv.h>
#include <jansson.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* ---- from a file's text to its values ---- */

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
    return ub_bad_input(
        error, "basis must be published, measured, modelled, fitted or assumed, not '%.80s'", name);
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

static bool read_word(const char *text, char *word, size_t bytes)
{
    const ub_key key = {"", UB_KEY_WORD, 0, 1, (double)bytes - 1, NULL};
    return ub_key_assign(&key, word, text, &(ub_error){0});
}

static bool read_comparison(json_t *row, ub_comparison *compared)
{
    const char *use, *protocol, *operation, *dtype, *routing;
    double sizes[5], per_cent;
    ub_call_shape *call = &compared->call;
    int *const fields[] = {&call->ranks, &call->tokens, &call->hidden, &call->topk, &call->experts};
    if (json_unpack(row, "[sssssFFFFFF!]", &use, &protocol, &operation, &dtype, &routing, sizes,
                    sizes + 1, sizes + 2, sizes + 3, sizes + 4, &per_cent) != 0)
        return false;
    for (int i = 0; i < 5; i++) {
        if (sizes[i] < 1 || sizes[i] > INT32_MAX)
            return false;
        *fields[i] = (int)sizes[i];
    }
    compared->is_held_out = strcmp(use, "test") == 0;
    compared->error = per_cent / 100;
    call->is_combine = strcmp(operation, "combine") == 0;
    call->is_skewed = strcmp(routing, "skewed") == 0;
    return (compared->is_held_out || strcmp(use, "fit") == 0) &&
           (call->is_combine || strcmp(operation, "dispatch") == 0) &&
           (call->is_skewed || strcmp(routing, "even") == 0) && per_cent > -100 &&
           read_word(protocol, call->protocol, sizeof call->protocol) &&
           read_word(dtype, call->dtype, sizeof call->dtype);
}

static bool read_comparisons(const json_t *rows, ub_comparisons *compared, ub_error *error)
{
    if (rows && (!json_is_array(rows) || json_array_size(rows) > UB_MOST_COMPARED))
        return ub_bad_input(error, "rows must be a list of at most %d", UB_MOST_COMPARED);
    for (; (size_t)compared->count < json_array_size(rows); compared->count++)
        if (!read_comparison(json_array_get(rows, (size_t)compared->count),
                             compared->items + compared->count))
            return ub_bad_input(error,
                                "row %d must be like [\"fit\", \"bsp\", \"dispatch\", \"int8\", "
                                "\"even\", RANKS, TOKENS, HIDDEN, TOPK, EXPERTS, ERROR]",
                                compared->count + 1);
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
    bool has_rows = read_comparisons(json_object_get(object, "rows"), &file->compared, error);
    json_object_del(object, "rows");
    if (has_rows && read_record(object, ub_calibration_keys, ", rows", &file->system.calibration,
                                unused, error))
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

static bool parse_json(ub_system_file *file, const char *text, size_t bytes, ub_error *error)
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

/* ---- --set KEY=VALUE ---- */

static bool replace(ub_system_file *file, const ub_key *key, void *record, ub_provenance *origin,
                    const char *value, ub_error *error)
{
    if (!ub_key_assign(key, record, value, error))
        return false;
    if (origin->basis == UB_FITTED)
        file->system.calibrated = false;
    if (ub_key_is_number(key))
        file->system.costs_of[0] = '\0';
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

/* ---- finding a system by name or path, and checking that its values fit together ---- */

enum {
    MOST_FILE_BYTES = 1 << 20,
    MOST_DIRECT_RANKS = 128 /* SimGrid stores a route for each pair of a direct group */
};

/* Windows PowerShell writes UTF-16 when output is sent to a file. */
static bool parse_utf16(ub_system_file *file, char *text, size_t bytes, ub_error *error)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return ub_bad_input(error, "the file is UTF-16; save it as UTF-8");
    size_t room = 2 * bytes;
    char *utf8 = malloc(room), *end = utf8;
    bool parsed;
    if (!utf8)
        parsed = ub_failed(error, "out of memory");
    else if (iconv(converter, &text, &bytes, &end, &room) == (size_t)-1)
        parsed = ub_bad_input(error, "the file is broken UTF-16; save it as UTF-8");
    else
        parsed = parse_json(file, utf8, (size_t)(end - utf8), error);
    free(utf8);
    iconv_close(converter);
    return parsed;
}

static bool parse_encoded(ub_system_file *file, char *text, size_t bytes, ub_error *error)
{
    if (bytes >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0))
        return parse_utf16(file, text, bytes, error);
    size_t mark_bytes = bytes >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    return parse_json(file, text + mark_bytes, bytes - mark_bytes, error);
}

static bool read_stream(ub_system_file *file, FILE *stream, ub_error *error)
{
    char *text = malloc(MOST_FILE_BYTES + 1);
    if (!text)
        return ub_failed(error, "out of memory");
    size_t bytes = fread(text, 1, MOST_FILE_BYTES + 1, stream);
    bool parsed;
    if (ferror(stream))
        parsed = ub_bad_input(error, "cannot read it: %s", strerror(errno));
    else if (bytes > MOST_FILE_BYTES)
        parsed = ub_bad_input(error, "over 1 MiB, so not a system file");
    else
        parsed = parse_encoded(file, text, bytes, error);
    free(text);
    return parsed;
}

static bool read_named(ub_system_file *file, const char *name, ub_error *error)
{
    ub_name_list builtins = {0};
    for (const ub_builtin_system *builtin = ub_builtin_systems; builtin->name; builtin++) {
        if (strcmp(builtin->name, name) == 0)
            return parse_json(file, builtin->text, strlen(builtin->text), error);
        ub_name_list_add(&builtins, builtin->name);
    }
    FILE *stream = fopen(name, "rb");
    if (!stream)
        return ub_bad_input(error,
                            "unknown system '%.400s': not one of %s, and not a file to read (%s)",
                            name, builtins.text, strerror(errno));
    bool read = read_stream(file, stream, error);
    fclose(stream);
    if (!read)
        ub_error_prefix(error, "%.400s", name);
    return read;
}

static bool check_nesting(const ub_tier *inner, const ub_tier *outer, ub_error *error)
{
    if (outer->ranks % inner->ranks != 0)
        return ub_bad_input(error,
                            "%s.ranks (%d) must be a multiple of %s.ranks (%d): tiers go "
                            "innermost first",
                            outer->name, outer->ranks, inner->name, inner->ranks);
    if (outer->direct && !inner->direct)
        return ub_bad_input(error, "%s cannot be direct, since %s inside it is not", outer->name,
                            inner->name);
    if (!inner->direct && outer->latency_ns < inner->latency_ns)
        return ub_bad_input(error,
                            "%s.latency_ns (%g) must be at least %s.latency_ns (%g): it is the "
                            "time of a whole route, which crosses the links of %s",
                            outer->name, outer->latency_ns, inner->name, inner->latency_ns,
                            inner->name);
    return true;
}

static bool check_costs(const ub_system_costs *costs, ub_error *error)
{
    return costs->workgroup_gb_per_s == 0 || costs->workgroup_gb_per_s >= 0.1 ||
           ub_bad_input(error, "workgroup_gb_per_s must be at least 0.1, or 0 for no limit");
}

static bool check_tiers(const ub_system *system, ub_error *error)
{
    for (int i = 0; i < system->tier_count; i++) {
        const ub_tier *tier = &system->tiers[i];
        for (int j = 0; j < i; j++)
            if (strcmp(system->tiers[j].name, tier->name) == 0)
                return ub_bad_input(error, "two tiers are named %s", tier->name);
        if (tier->direct && tier->ranks > MOST_DIRECT_RANKS)
            return ub_bad_input(error, "%s is direct, so %s.ranks must be at most %d, not %d",
                                tier->name, tier->name, MOST_DIRECT_RANKS, tier->ranks);
        if (i > 0 && !check_nesting(tier - 1, tier, error))
            return false;
    }
    return true;
}

bool ub_system_file_load(ub_system_file *file, const char *name, const char *const *settings,
                         int setting_count, ub_error *error)
{
    if (!read_named(file, name, error))
        return false;
    for (int i = 0; i < setting_count; i++) {
        if (!ub_system_file_set(file, settings[i], error)) {
            ub_error_prefix(error, "--set %.80s", settings[i]);
            return false;
        }
    }
    ub_system *system = &file->system;
    if (!check_costs(&system->costs, error) || !check_tiers(system, error)) {
        ub_error_prefix(error, "%.400s", name);
        return false;
    }
    system->max_ranks = system->tiers[system->tier_count - 1].ranks;
    return true;
}

bool ub_system_load(ub_system *system, const char *name, const char *const *settings,
                    int setting_count, ub_error *error)
{
    ub_system_file file;
    if (!ub_system_file_load(&file, name, settings, setting_count, error))
        return false;
    *system = file.system;
    return true;
}

/* ---- what a system's error bands rest on ---- */

/* False unless it names a built-in system, and still has that one's costs. Its fabric may differ
 * only if measurements have judged it. */
static bool find_lender(const ub_system *system, ub_system_file *lender)
{
    const ub_builtin_system *builtin = ub_builtin_systems;
    while (builtin->name && strcmp(builtin->name, system->costs_of) != 0)
        builtin++;
    if (!builtin->name || !read_named(lender, builtin->name, &(ub_error){0}))
        return false;
    ub_system borrower = lender->system;
    borrower.costs = system->costs;
    borrower.lanes = system->lanes;
    if (!system->calibrated) {
        borrower.tier_count = system->tier_count;
        memcpy(borrower.tiers, system->tiers, sizeof borrower.tiers);
    }
    return ub_system_fingerprint(&borrower) == ub_system_fingerprint(&lender->system);
}

static void add_system(ub_evidence *evidence, const ub_system_file *file, bool is_own,
                       ub_system_file *lender)
{
    const ub_system *system = &file->system;
    bool is_borrowed = find_lender(system, lender);
    bool is_as_fitted =
        system->calibrated && system->calibration.fingerprint == ub_system_fingerprint(system);
    if (system->extrapolated || !(is_as_fitted || (is_borrowed && !system->calibrated)))
        return;
    const ub_comparisons *basis = is_borrowed ? &lender->compared : &file->compared;
    ub_evidence_add(evidence, &file->compared, basis);
    if (is_own) {
        evidence->basis = *basis;
        evidence->is_borrowed = is_borrowed;
    }
}

ub_evidence *ub_evidence_create(const ub_system_file *file, ub_error *error)
{
    ub_evidence *evidence = calloc(1, sizeof *evidence);
    ub_system_file *others = malloc(2 * sizeof *others);
    bool ok = (evidence && others) || ub_failed(error, "out of memory");
    if (ok)
        add_system(evidence, file, true, others);
    for (const ub_builtin_system *builtin = ub_builtin_systems;
         ok && evidence->basis.count && builtin->name; builtin++) {
        ok = read_named(others, builtin->name, error);
        if (ok && strcmp(builtin->name, file->system.name) != 0)
            add_system(evidence, others, false, others + 1);
    }
    free(others);
    if (ok)
        return evidence;
    free(evidence);
    return NULL;
}
