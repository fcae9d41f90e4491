#include "cli/systems/report.h"

#include <string.h>

#include "report/document.h"
#include "report/json.h"
#include "simmodel/system_keys.h"
#include "simmodel/system_print.h"

/* ---- One system */

/* `tier` is "" for the system's own values. */
static void add_values(ub_document *doc, const char *tier, const ub_key *keys, const void *record,
                       const ub_provenance *origins)
{
    for (int i = 0; keys[i].name; i++) {
        bool is_number = ub_key_is_number(&keys[i]);
        if (!is_number && !(tier[0] && keys[i].kind == UB_KEY_FLAG))
            continue; /* The heading or the key's prefix shows it. */
        char value[UB_TEXT_BYTES];
        ub_key_spell(&keys[i], record, value);
        ub_doc_row(doc, "%s%s%s", tier, tier[0] ? "." : "", keys[i].name);
        ub_doc_cell(doc, "%s", value);
        if (is_number) {
            ub_doc_cell(doc, "%s", ub_basis_names[origins[i].basis]);
            ub_doc_cell(doc, "%s", origins[i].source);
        }
    }
}

static void add_validity(ub_document *doc, const ub_system *system)
{
    const ub_calibration *range = &system->calibration;
    if (system->costs_of[0])
        ub_doc_aside(doc, "Its costs are those that were fitted for %s.", system->costs_of);
    else
        ub_doc_aside(doc, system->calibrated
                              ? "Calibrated: its costs were fitted to measurements."
                              : "This system is uncalibrated: its costs were not fitted to "
                                "measurements, so times on it are estimates.");
    if (system->calibrated && range->calls[0])
        ub_doc_aside(doc, "Measured calls, with their ranks and tokens: %s; %s routing.",
                     range->calls, range->routings);
    if (system->calibrated && range->fit_rows)
        ub_doc_aside(doc, "Mean error on %d fit rows: %.1f%%.", range->fit_rows, range->fit_error);
    if (system->calibrated && range->test_rows)
        ub_doc_aside(doc, "Mean error on %d test rows: %.1f%% (at worst %.1f%%).", range->test_rows,
                     range->test_error, range->test_worst);
    if (system->extrapolated)
        ub_doc_aside(doc, "It is extrapolated: the fabric itself is assumed.");
}

void ub_system_document(ub_document *doc, const ub_system_file *file)
{
    const ub_system *system = &file->system;
    ub_doc_paragraph(doc, "%s%s%s", system->name, file->description[0] ? ": " : "",
                     file->description);
    ub_doc_aside(doc, "Up to %d ranks.", system->max_ranks);
    add_validity(doc, system);
    ub_doc_table(doc, "<key|value|<basis|<source");
    add_values(doc, "", ub_system_keys, file, file->origins);
    for (int i = 0; i < system->tier_count; i++) {
        ub_doc_row(doc, "%s", "");
        add_values(doc, system->tiers[i].name, ub_tier_keys, &system->tiers[i],
                   file->tier_origins[i]);
    }
}

bool ub_print_system(const ub_system_file *file, bool json, ub_error *error)
{
    if (json)
        return ub_system_print_json(stdout, file, error);
    ub_document doc = {0};
    ub_system_document(&doc, file);
    return ub_print_document(stdout, &doc, false, error);
}

/* ---- The list */

static json_t *entry_json(const ub_system_file *file)
{
    ub_data_row row = {0};
    ub_put_whole(&row, "ranks", file->system.max_ranks);
    for (const ub_key *key = ub_system_keys; key->name; key++) {
        char value[UB_TEXT_BYTES];
        ub_key_spell(key, file, value);
        if (key->kind == UB_KEY_FLAG)
            ub_put_bool(&row, key->name, strcmp(value, "true") == 0);
        else if (!ub_key_is_number(key))
            ub_put_text(&row, key->name, value);
    }
    return ub_json_row(&row);
}

static bool print_list_json(ub_error *error)
{
    json_t *list = json_array();
    for (const ub_builtin_system *builtin = ub_builtin_systems; builtin->name; builtin++) {
        ub_system_file file;
        if (!ub_system_file_load(&file, builtin->name, NULL, 0, error)) {
            json_decref(list);
            return false;
        }
        json_array_append_new(list, entry_json(&file));
    }
    return ub_print_json(stdout, json_pack("{si so}", "schema", UB_SYSTEM_SCHEMA, "systems", list),
                         0, error);
}

bool ub_print_systems(bool json, ub_error *error)
{
    if (json)
        return print_list_json(error);
    ub_document doc = {0};
    bool ok = true;
    ub_doc_table(&doc, "<system|ranks|<status|<description");
    for (const ub_builtin_system *builtin = ub_builtin_systems; builtin->name; builtin++) {
        ub_system_file file;
        ok = ub_system_file_load(&file, builtin->name, NULL, 0, error);
        if (!ok)
            break;
        ub_doc_row(&doc, "%s", builtin->name);
        ub_doc_cell(&doc, "%d", file.system.max_ranks);
        ub_doc_cell(&doc, "%s%s", file.system.calibrated ? "calibrated" : "uncalibrated",
                    file.system.extrapolated ? ", extrapolated" : "");
        ub_doc_cell(&doc, "%s", file.description);
    }
    ub_doc_paragraph(&doc, "`ubep systems NAME` shows each value and where it comes from.");
    return ub_print_document(stdout, &doc, false, error) && ok;
}
