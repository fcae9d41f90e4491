#include "cli/calibrate/report.h"

#include <math.h>

#include "backends/sim/sim.h"
#include "report/json.h"

enum { JSON_SCHEMA = 1 };

/* ---- The errors by use */

void ub_add_errors(ub_document *doc, const ub_errors *errors, const ub_errors *line_errors)
{
    for (int use = 0; use < UB_USES; use++) {
        const ub_errors *each = errors + use;
        if (each->rows == 0) {
            if (use == UB_USE_TEST)
                ub_doc_aside(doc,
                             "No test rows: the error on anything but the fit rows is unknown.");
            continue;
        }
        ub_doc_aside(doc, "%d %s row%s: mean error %.1f%%, worst %.1f%%", each->rows,
                     ub_use_names[use], ub_plural(each->rows), 100 * each->mean, 100 * each->worst);
        if (line_errors && line_errors[use].rows)
            ub_doc_append(doc, "; a straight line: mean %.1f%%, worst %.1f%%",
                          100 * line_errors[use].mean, 100 * line_errors[use].worst);
        ub_doc_append(doc, ".");
    }
}

json_t *ub_errors_json(const ub_errors *errors)
{
    json_t *all = json_object();
    for (int use = 0; use < UB_USES; use++)
        json_object_set_new(all, ub_use_names[use],
                            errors[use].rows
                                ? json_pack("{s:i, s:f, s:f}", "rows", errors[use].rows, "mean",
                                            errors[use].mean, "worst", errors[use].worst)
                                : json_null());
    return all;
}

/* ---- A system's costs */

static void add_parameters(ub_document *doc, const ub_parameters *parameters)
{
    ub_doc_table(doc, "<cost|was|fitted|<one standard deviation");
    for (const ub_parameter *each = parameters->items; each < parameters->items + parameters->count;
         each++) {
        ub_doc_row(doc, "%s", each->key);
        ub_doc_cell(doc, "%g", each->start);
        if (each->is_undetermined) {
            ub_doc_cell(doc, "-");
            ub_doc_cell(doc, "kept: the rows hardly depend on it");
            continue;
        }
        ub_doc_cell(doc, "%g", each->value);
        ub_doc_cell(doc, "%g to %g", each->low, each->high);
        if (each->value < 1.02 * each->least || each->value > each->most / 1.02)
            ub_doc_append(doc, ", at a bound");
    }
}

static void add_call(ub_document *doc, const ub_measurement *row)
{
    ub_doc_row(doc, "%s", ub_use_names[row->use]);
    ub_doc_cell(doc, "%s", row->protocol);
    ub_doc_cell(doc, "%s", ub_operation_names[row->operation]);
    ub_doc_cell(doc, "%s", ub_dtype_names[row->dtype]);
}

static void add_times(ub_document *doc, const ub_measurements *rows)
{
    bool has_table = false;
    for (int use = 0; use < UB_USES; use++)
        UB_EACH (row, *rows) {
            if (row->use != use || ub_is_gain(row))
                continue;
            if (!has_table)
                ub_doc_table(doc, "<use|<protocol|<op|<dtype|ranks|tokens|hidden|measured "
                                  "us|simulated us|error|band");
            has_table = true;
            add_call(doc, row);
            ub_doc_cell(doc, "%d", row->ranks);
            ub_doc_cell(doc, "%d", row->tokens);
            ub_doc_cell(doc, "%d", row->hidden);
            ub_doc_cell(doc, "%.1f", row->measured);
            ub_doc_cell(doc, "%.1f", row->simulated);
            ub_doc_cell(doc, "%+.1f%%", 100 * ub_error_of(row));
            if (!isnan(row->band))
                ub_doc_cell(doc, "±%.0f%%", 100 * row->band);
        }
}

static void add_gains(ub_document *doc, const ub_measurements *rows)
{
    bool has_table = false;
    UB_EACH (row, *rows) {
        if (!ub_is_gain(row) || ub_is_further_point(rows->items, (int)(row - rows->items)))
            continue;
        if (!has_table)
            ub_doc_table(doc, "<use|<protocol|<op|<dtype|<over|<at|measured gain|simulated gain");
        has_table = true;
        add_call(doc, row);
        ub_doc_cell(doc, "%s", row->baseline);
        if (row->mean_of[0])
            ub_doc_cell(doc, "mean of %s", row->mean_of);
        else
            ub_doc_cell(doc, "%d ranks, %d tokens", row->ranks, row->tokens);
        ub_doc_cell(doc, "%.1f%%", 100 * (row->measured - 1));
        ub_doc_cell(doc, "%.1f%%", 100 * (row->simulated - 1));
    }
}

static json_t *parameters_json(const ub_parameters *parameters)
{
    json_t *list = json_array();
    for (const ub_parameter *each = parameters->items; each < parameters->items + parameters->count;
         each++)
        json_array_append_new(list, each->is_undetermined
                                        ? json_pack("{ss sb}", "key", each->key, "fitted", false)
                                        : json_pack("{ss sb sf sf sf sf sf}", "key", each->key,
                                                    "fitted", true, "value", each->value, "low",
                                                    each->low, "high", each->high, "least",
                                                    each->least, "most", each->most));
    return list;
}

static json_t *row_json(const ub_measurement *row)
{
    json_t *made = json_pack(
        "{si ss ss ss ss si si si si si sf}", "line", row->line, "use", ub_use_names[row->use],
        "protocol", row->protocol, "op", ub_operation_names[row->operation], "dtype",
        ub_dtype_names[row->dtype], "ranks", row->ranks, "tokens", row->tokens, "hidden",
        row->hidden, "topk", row->topk, "experts", row->experts, "error", ub_error_of(row));
    json_object_update_new(
        made,
        ub_is_gain(row)
            ? json_pack("{ss ss sf sf}", "baseline", row->baseline, "mean_of", row->mean_of,
                        "measured_gain", row->measured - 1, "simulated_gain", row->simulated - 1)
            : json_pack("{sf sf so?}", "measured_us", row->measured, "simulated_us", row->simulated,
                        "band", json_real(row->band)));
    return made;
}

static json_t *rows_json(const ub_measurements *rows, bool gains)
{
    json_t *list = json_array();
    UB_EACH (row, *rows)
        if (ub_is_gain(row) == gains && !ub_is_further_point(rows->items, (int)(row - rows->items)))
            json_array_append_new(list, row_json(row));
    return list;
}

static json_t *calibration_json(const ub_calibrated *result)
{
    json_t *bands = result->banded_rows
                        ? json_pack("{si si sf}", "rows", result->banded_rows, "inside",
                                    result->inside_rows, "median", result->median_band)
                        : json_null();
    return json_pack("{si ss so so so so so}", "schema", JSON_SCHEMA, "system",
                     result->file.system.name, "parameters", parameters_json(&result->parameters),
                     "errors", ub_errors_json(result->errors), "bands", bands, "rows",
                     rows_json(&result->rows, false), "gains", rows_json(&result->rows, true));
}

void ub_calibration_document(ub_document *doc, const ub_calibrated *result)
{
    ub_add_errors(doc, result->errors, NULL);
    if (result->banded_rows)
        ub_doc_aside(doc, "Inside their bands: %d of %d test times. The median band is ±%.0f%%.",
                     result->inside_rows, result->banded_rows, 100 * result->median_band);
    if (result->parameters.count)
        add_parameters(doc, &result->parameters);
    add_times(doc, &result->rows);
    add_gains(doc, &result->rows);
}

bool ub_print_calibration(const ub_calibrated *result, bool json, ub_error *error)
{
    if (json)
        return ub_print_json(stdout, calibration_json(result), 8, error);
    ub_document doc = {0};
    ub_calibration_document(&doc, result);
    return ub_print_document(stdout, &doc, false, error);
}

bool ub_print_library_costs(FILE *out, const ub_system *system, int ranks, ub_error *error)
{
    if (!ub_system_check_ranks(system, ranks, error))
        return false;
    uint8_t *hop_classes = malloc((size_t)ranks * ranks);
    if (!hop_classes)
        return ub_failed(error, "out of memory");
    ubep_topology topology = ub_sim_topology(system, ranks, hop_classes);
    fprintf(out,
            "/* From ubep calibrate, for %d ranks. Set config.topology = "
            "&ubep_calibrated_topology. */\n"
            "#include <ubep/ubep.h>\n\n"
            "static const uint8_t ubep_calibrated_hop_classes[] = {",
            ranks);
    for (int i = 0; i < ranks * ranks; i++)
        fprintf(out, "%s%d,", i % ranks ? "" : "\n    ", hop_classes[i]);
    fprintf(out,
            "\n};\n\nstatic const ubep_topology ubep_calibrated_topology = {\n"
            "    .size = sizeof(ubep_topology),\n    .hop_classes = ubep_calibrated_hop_classes,\n"
            "    .lane_gb_per_s = %.10g,\n    .latency_ns = %.10g,\n    .poll_ns = %.10g,\n"
            "    .entry_ns = %.10g,\n    .in_flight = %d,\n    .rank_in_flight = %d,\n};\n",
            topology.lane_gb_per_s, topology.latency_ns, topology.poll_ns, topology.entry_ns,
            (int)topology.in_flight, (int)topology.rank_in_flight);
    free(hop_classes);
    return true;
}
