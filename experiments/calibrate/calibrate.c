#include "experiments/calibrate/calibrate.h"

#include <gsl/gsl_statistics_double.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "core/presets.h"
#include "experiments/replay/validity.h"
#include "io/input.h"

/* Tokens over all ranks: in the largest row that is fitted to, and in the steps of one case. */
enum { MOST_FITTED_TOKENS = 32768, FIT_TOKENS = 8192, JUDGED_TOKENS = 65536 };

static bool find_system(const ub_calibrate_options *options, const ub_measurements *rows,
                        ub_system_choice *system, ub_error *error)
{
    *system = options->system;
    for (uint32_t i = 0; !system->name && !options->rows_of && i < rows->count; i++)
        if (strcasecmp(rows->items[i].system, rows->items->system) != 0)
            return ub_bad_input(error,
                                "there are rows of both '%s' and '%s'; choose one with --system",
                                rows->items->system, rows->items[i].system);
    if (!system->name)
        system->name = options->rows_of ? options->rows_of : rows->items->system;
    for (const ub_builtin_system *builtin = ub_builtin_systems; builtin->name; builtin++)
        if (!options->system.name && strcasecmp(builtin->name, system->name) == 0)
            system->name = builtin->name;
    return true;
}

static bool is_listed(const char *names, const char *name)
{
    size_t length = strlen(name);
    for (const char *at = names; *at; at += strcspn(at, ","), at += strspn(at, ", "))
        if (strncasecmp(at, name, length) == 0 && (!at[length] || at[length] == ','))
            return true;
    return false;
}

/* Keeps the rows of one system that the simulator can play. */
static bool select_rows(ub_calibrated *result, const char *name, const ub_system_choice *system,
                        bool is_users, ub_error *error)
{
    ub_measurements *rows = &result->rows;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < rows->count; i++) {
        ub_measurement row = rows->items[i];
        for (int key = 0; key < UB_RUN_KEYS; key++)
            if (ub_choice_sets(system, ub_run_keys[key]))
                row.as_run[key] = 0;
        if (!is_listed(name, row.system)) {
            if (is_users)
                ub_note(&result->notes, "Left out the rows of the system '%s'.", row.system);
        } else if (!ub_preset_find(row.protocol) && row.use != UB_USE_CONTEXT) {
            return ub_bad_input(
                error, "the measurement on line %d: unknown protocol '%s'; give one of %s",
                row.line, row.protocol, ub_join(ub_preset_names().items, ", ", " and ").text);
        } else if (!ub_preset_find(row.protocol)) {
            ub_note(&result->notes, "Left out the context rows of '%s', which is no preset.",
                    row.protocol);
        } else if (row.has_switches && row.use != UB_USE_CONTEXT) {
            return ub_bad_input(error,
                                "the measurement on line %d ran with switches, so it is no time of "
                                "the preset %s; make its use context",
                                row.line, row.protocol);
        } else if (row.has_switches) {
            ub_note(&result->notes, "Left out the context rows that ran with switches.");
        } else if (ub_measurement_check(&row, system, error)) {
            rows->items[kept++] = row;
        } else {
            ub_error_prefix(error, "the measurement on line %d", row.line);
            return false;
        }
    }
    rows->count = kept;
    return kept > 0 ||
           ub_bad_input(
               error,
               "no row of a preset has the system '%s'; --rows-of takes those of another name",
               name);
}

/* A system has one value of such a key, so it takes the rows' only if they agree. */
static bool adopt_as_run(ub_calibrated *result, ub_error *error)
{
    static const ub_provenance origin = {UB_ASSUMED, "as ubep bench ran"};
    const ub_measurement *rows = result->rows.items;
    for (int key = 0; key < UB_RUN_KEYS; key++) {
        const char *name = ub_run_keys[key];
        int value = rows->as_run[key];
        bool agree = true;
        for (uint32_t i = 0; i < result->rows.count; i++)
            agree &= rows[i].as_run[key] == value;
        if (!agree) {
            ub_note(&result->notes,
                    "The rows differ in %s, and each is simulated with its own. The system keeps "
                    "its value, so give a replay --set %s=N.",
                    name, name);
        } else if (value) {
            ub_assume(&result->notes, "No --set %s: took %d, as ubep bench ran.", name, value);
            if (!ub_system_put(&result->file, name, value, &origin, error))
                return false;
        }
    }
    return true;
}

static bool fit_rows(const ub_calibrate_options *options, const ub_system_choice *system,
                     ub_calibrated *result, ub_error *error)
{
    const ub_measurements *rows = &result->rows;
    ub_measurement *chosen = malloc(rows->count * sizeof *chosen);
    if (!chosen)
        return ub_failed(error, "out of memory");
    int64_t most = INT64_MAX;
    int all = 0;
    for (const ub_measurement *row = rows->items; row < rows->items + rows->count; row++)
        if (row->use == UB_USE_FIT && (int64_t)row->ranks * row->tokens < most)
            most = (int64_t)row->ranks * row->tokens;
    most = most > MOST_FITTED_TOKENS ? INT64_MAX : MOST_FITTED_TOKENS; /* all are large */
    for (const ub_measurement *row = rows->items; row < rows->items + rows->count; row++) {
        all += row->use == UB_USE_FIT;
        if (row->use == UB_USE_FIT &&
            ((int64_t)row->ranks * row->tokens <= most || row->mean_of[0]))
            chosen[result->fitted_rows++] = *row;
    }
    if (result->fitted_rows < all)
        ub_note(&result->notes,
                "Fitted to the %d of %d fit rows that have at most %d tokens in all.",
                result->fitted_rows, all, MOST_FITTED_TOKENS);
    if (all > 0 && result->fitted_rows < result->parameters.count)
        ub_note(&result->notes,
                "There are more costs than rows, so other values would fit as well.");
    bool ok = all == 0
                  ? ub_bad_input(error, "no row's use is 'fit'; --judge compares without fitting")
                  : ub_fit(&options->predictor, system, chosen, result->fitted_rows, FIT_TOKENS,
                           &result->parameters, error);
    free(chosen);
    return ok;
}

static bool judge(const ub_predictor *predictor, const ub_system_choice *system,
                  ub_calibrated *result, ub_error *error)
{
    ub_measurements *rows = &result->rows;
    double *times_us = calloc(rows->count, UB_TIMES_A_ROW * sizeof *times_us);
    bool ok = times_us ? ub_measurements_simulate(predictor, rows->items, (int)rows->count, system,
                                                  1, JUDGED_TOKENS, times_us, error)
                       : ub_failed(error, "out of memory");
    for (uint32_t i = 0; ok && i < rows->count; i++) {
        rows->items[i].simulated =
            ub_simulated_value(rows->items, (int)rows->count, (int)i, times_us);
        if (ub_is_further_point(rows->items, (int)i))
            continue;
        ub_errors *errors = result->errors + rows->items[i].use;
        double miss = fabs(ub_error_of(rows->items + i));
        errors->mean += (miss - errors->mean) / ++errors->rows;
        errors->worst = fmax(errors->worst, miss);
    }
    free(times_us);
    return ok;
}

static void widen(int *least, int *most, int value)
{
    *least = *least && *least < value ? *least : value;
    *most = *most > value ? *most : value;
}

static double per_cent(double share)
{
    return round(1000 * share) / 10;
}

static bool is_measured_time(const ub_measurement *row)
{
    return row->use != UB_USE_CONTEXT && !ub_is_gain(row);
}

static ub_call_shape shape_of(const ub_measurement *row)
{
    ub_call_shape call = ub_call_of(row->count_lanes ? "other" : row->protocol, row->operation,
                                    row->dtype, row->routing);
    call.ranks = row->ranks;
    call.tokens = row->tokens;
    call.hidden = row->hidden;
    call.topk = row->topk;
    call.experts = row->experts;
    return call;
}

/* Of more rows than a system file holds, it takes some from all over. */
static void record_comparisons(ub_calibrated *result)
{
    ub_comparisons *compared = &result->file.compared;
    int64_t all = 0, seen = 0;
    UB_EACH (row, result->rows)
        all += is_measured_time(row);
    compared->count = 0;
    UB_EACH (row, result->rows)
        if (is_measured_time(row) && seen++ * UB_MOST_COMPARED >= compared->count * all)
            compared->items[compared->count++] =
                (ub_comparison){shape_of(row), row->use == UB_USE_TEST,
                                fmax(per_cent(ub_error_of(row)), -99.9) / 100};
}

/* Gives each time the band that a replay of it would have. */
static bool judge_bands(ub_calibrated *result, ub_error *error)
{
    ub_evidence *evidence = ub_evidence_create(&result->file, error);
    double *widths = calloc(result->rows.count, sizeof *widths);
    bool ok = evidence && (widths || ub_failed(error, "out of memory"));
    for (uint32_t i = 0; ok && i < result->rows.count; i++) {
        ub_measurement *row = result->rows.items + i;
        ub_call_shape call = shape_of(row);
        row->band = ub_is_gain(row) ? NAN : ub_band_of(evidence, &call).width;
        if (row->use != UB_USE_TEST || isnan(row->band))
            continue;
        widths[result->banded_rows++] = row->band;
        result->inside_rows += ub_miss_of(ub_error_of(row)) <= row->band;
    }
    if (ok)
        result->median_band = gsl_stats_median(widths, 1, (size_t)result->banded_rows);
    free(widths);
    free(evidence);
    return ok;
}

/* Over the rows of the same call as `row`. */
static ub_sizes_measured sizes_like(const ub_measurement *row, const ub_measurements *rows)
{
    ub_sizes_measured sizes = {0};
    for (const ub_measurement *other = rows->items; other < rows->items + rows->count; other++) {
        if (!is_measured_time(other) || strcmp(other->protocol, row->protocol) != 0 ||
            other->operation != row->operation ||
            (row->operation == UB_DISPATCH && other->dtype != row->dtype))
            continue;
        widen(&sizes.least_ranks, &sizes.most_ranks, other->ranks);
        widen(&sizes.least_tokens, &sizes.most_tokens, other->tokens);
    }
    return sizes;
}

static void record_range(ub_calibrated *result)
{
    const ub_errors *fit = result->errors + UB_USE_FIT, *test = result->errors + UB_USE_TEST;
    ub_calibration range = {.fingerprint = ub_system_fingerprint(&result->file.system),
                            .fit_rows = fit->rows,
                            .fit_error = per_cent(fit->mean),
                            .fit_worst = per_cent(fit->worst),
                            .test_rows = test->rows,
                            .test_error = per_cent(test->mean),
                            .test_worst = per_cent(test->worst)};
    for (uint32_t i = 0; i < result->rows.count; i++) {
        const ub_measurement *row = result->rows.items + i;
        if (!is_measured_time(row))
            continue;
        ub_sizes_measured sizes = sizes_like(row, &result->rows);
        widen(&range.least_experts, &range.most_experts, row->experts);
        widen(&range.least_hidden, &range.most_hidden, row->hidden);
        widen(&range.least_topk, &range.most_topk, row->topk);
        ub_calibration_add(&range, row->protocol, row->operation, row->dtype, &sizes, row->routing);
    }
    result->file.system.calibration = range;
    result->file.system.calibrated = true;
    record_comparisons(result);
}

static void record_origins(ub_calibrated *result)
{
    for (int i = 0; i < result->parameters.count; i++) {
        const ub_parameter *parameter = result->parameters.items + i;
        ub_provenance *origin = ub_parameter_origin(&result->file, parameter);
        if (parameter->is_undetermined)
            continue;
        origin->basis = UB_FITTED;
        snprintf(origin->source, sizeof origin->source,
                 "ubep calibrate, on %d row%s; one standard deviation is %g to %g",
                 result->fitted_rows, ub_plural(result->fitted_rows), parameter->low,
                 parameter->high);
    }
}

static bool has_fit_rows(const ub_measurements *rows)
{
    UB_EACH (row, *rows)
        if (row->use == UB_USE_FIT)
            return true;
    return false;
}

/* A system with borrowed costs and nothing to fit to is calibrated by being judged. */
static bool judge_alone(const ub_calibrate_options *options, const ub_system_choice *system,
                        ub_calibrated *result, ub_error *error)
{
    result->parameters.count = 0;
    if (!adopt_as_run(result, error) || !judge(&options->predictor, system, result, error))
        return false;
    if (!options->only_judges) {
        ub_note(&result->notes, "No row's use is 'fit', so it keeps the costs of %s.",
                result->file.system.costs_of);
        record_range(result);
    }
    return judge_bands(result, error);
}

bool ub_calibrate(const ub_calibrate_options *options, ub_calibrated *result, ub_error *error)
{
    ub_system_choice system;
    ub_system_file *file = &result->file;
    char name[UB_NAME_BYTES];
    *result = (ub_calibrated){0};
    if (!ub_measurements_load(&result->rows, options->measurements, options->ignored_columns,
                              error) ||
        (options->check_rows && !options->check_rows(options->context, &result->rows, error)) ||
        !find_system(options, &result->rows, &system, error))
        return false;
    if (system.name == result->rows.items->system) /* the rows are about to move */
        system.name = memcpy(name, system.name, sizeof name);
    if (!ub_system_file_load(file, system.name, system.settings, system.setting_count, error) ||
        (options->ranks && !ub_system_check_ranks(&file->system, options->ranks, error)) ||
        !(options->only_judges ||
          ub_parameters_choose(&result->parameters, file, &system, options->keys, error)) ||
        !select_rows(result, options->rows_of ? options->rows_of : file->system.name, &system,
                     options->measurements != NULL, error))
        return false;
    bool keeps_costs = file->system.costs_of[0] && !has_fit_rows(&result->rows);
    if (options->only_judges || keeps_costs)
        return judge_alone(options, &system, result, error);
    if (result->parameters.count == 0)
        return ub_bad_input(error, "--set holds every cost; --judge compares without fitting");
    if (!fit_rows(options, &system, result, error))
        return false;

    double values[UB_MOST_PARAMETERS];
    ub_spelled_values room;
    for (int i = 0; i < result->parameters.count; i++)
        values[i] = result->parameters.items[i].value;
    system = ub_system_with(&system, &result->parameters, values, &room);
    if (!judge(&options->predictor, &system, result, error) ||
        !ub_system_file_load(file, system.name, system.settings, system.setting_count, error) ||
        !adopt_as_run(result, error))
        return false;
    record_range(result);
    record_origins(result);
    return judge_bands(result, error);
}

void ub_calibrated_close(ub_calibrated *result)
{
    free(result->rows.items);
    ub_notes_free(&result->notes);
}
