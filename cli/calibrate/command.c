/* `ubep calibrate`. */
#include <string.h>

#include "cli/calibrate/report.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/outputs.h"
#include "cli/page.h"
#include "cli/systems/report.h"
#include "cli/verbose.h"
#include "experiments/calibrate/host_system.h"
#include "io/replace.h"
#include "report/document.h"
#include "report/progress.h"
#include "simmodel/system_print.h"

enum { MOST_JOBS = 1024, MOST_TABLES = 64 };

_Static_assert(UB_MAX_REPEATS + UB_MOST_PARAMETERS + UB_RUN_KEYS <= UB_MOST_SETTINGS,
               "all settings fit");

typedef struct {
    ub_calibrate_options options;
    const char *tables[MOST_TABLES + 1]; /* the CSV files, then NULL */
    const char *out, *costs, *engines, *html;
    int argc;
    char **argv;
    bool json, is_verbose, measures_host, fits_tpot;
    ub_calibrated result;
} calibrate_request;

static bool write_system(FILE *out, const void *context, ub_error *error)
{
    return ub_system_print_json(out, &((const calibrate_request *)context)->result.file, error);
}

static bool write_costs(FILE *out, const void *context, ub_error *error)
{
    const calibrate_request *asked = context;
    return ub_print_library_costs(out, &asked->result.file.system, asked->options.ranks, error);
}

static bool guard(const calibrate_request *asked, const ub_named_input *inputs, int count,
                  ub_error *error)
{
    const ub_output outputs[] = {
        {"out", asked->out, false}, {"costs", asked->costs, false}, {"html", asked->html, false}};
    return ub_check_outputs(outputs, sizeof outputs / sizeof *outputs, inputs, count, error);
}

static bool guard_operands(const calibrate_request *asked, ub_error *error)
{
    const ub_calibrate_options *options = &asked->options;
    for (const char *const *table = asked->tables; *table; table++)
        if (!guard(asked, &(ub_named_input){UB_INPUT_FILE, *table}, 1, error))
            return false;
    const ub_named_input inputs[] = {{UB_INPUT_FILE, options->system.name},
                                     {UB_INPUT_FILE, options->rows_of},
                                     {UB_INPUT_FILE, asked->engines}};
    return guard(asked, inputs, sizeof inputs / sizeof *inputs, error);
}

static bool guard_rows(const void *asked, const ub_measurements *rows, ub_error *error)
{
    bool names_system = ((const calibrate_request *)asked)->options.system.name != NULL;
    for (const ub_measurement *row = rows->items; row < rows->items + rows->count; row++) {
        const ub_named_input inputs[] = {{UB_INPUT_FILE, names_system ? NULL : row->system},
                                         {UB_INPUT_TRACE, row->routing}};
        if (!guard(asked, inputs, sizeof inputs / sizeof *inputs, error))
            return false;
    }
    return true;
}

static bool guard_subjects(const calibrate_request *asked, const ub_step_rows *rows,
                           ub_error *error)
{
    for (int i = 0; i < rows->site_count; i++)
        if (!guard(asked, &(ub_named_input){UB_INPUT_FILE, rows->sites[i].site.choice.name}, 1,
                   error))
            return false;
    for (int i = 0; i < rows->model_count; i++)
        if (!guard(asked, &(ub_named_input){UB_INPUT_MODEL, rows->models[i].name}, 1, error))
            return false;
    return true;
}

static bool check(const calibrate_request *asked, ub_error *error)
{
    const ub_calibrate_options *options = &asked->options;
    if (asked->measures_host &&
        (options->measurements || options->system.name || options->system.setting_count ||
         options->rows_of || options->keys || options->only_judges))
        return ub_bad_input(error, "--measure-host reads no measurements, so it takes no CSV, "
                                   "--system, --rows-of, --set, --fit or --judge");
    if (asked->tables[1])
        return ub_bad_input(error, "a system is fitted to one CSV file, but got both '%s' and '%s'",
                            asked->tables[0], asked->tables[1]);
    if (options->only_judges && (options->keys || asked->out))
        return ub_bad_input(error, "--judge fits nothing, so it takes neither --fit nor --out");
    if (!asked->costs != !options->ranks)
        return ub_bad_input(error, "--costs and --ranks go together");
    return guard_operands(asked, error);
}

static bool write_page(const calibrate_request *asked, ub_error *error)
{
    const ub_calibrated *result = &asked->result;
    ub_document doc = ub_page_start(NULL, "Calibration of", result->file.system.name);
    if (asked->measures_host)
        ub_system_document(&doc, &result->file);
    else
        ub_calibration_document(&doc, result);
    return ub_page_write(asked->html, &doc, &result->notes, asked->argc, asked->argv, error);
}

/* The report comes first, so that minutes of work are not lost to a full disk. */
static bool answer(calibrate_request *asked, ub_error *error)
{
    ub_calibrated *result = &asked->result;
    if (asked->measures_host ? !ub_measure_host(&result->file, &result->notes, error)
                             : !ub_calibrate(&asked->options, result, error))
        return false;
    if (!asked->out && !asked->options.only_judges)
        ub_note(&result->notes, "No --out: the system file is not written.");
    ub_print_notes(stderr, &result->notes, asked->is_verbose);
    bool is_printed = asked->measures_host ? ub_print_system(&result->file, asked->json, error)
                                           : ub_print_calibration(result, asked->json, error);
    return is_printed && (!asked->out || ub_replace_file(asked->out, write_system, asked, error)) &&
           (!asked->costs || ub_replace_file(asked->costs, write_costs, asked, error)) &&
           (!asked->html || write_page(asked, error));
}

static bool write_engines(FILE *out, const void *context, ub_error *error)
{
    return ub_engines_print_json(out, context, error);
}

static bool check_tpot(const calibrate_request *asked, ub_error *error)
{
    const ub_calibrate_options *options = &asked->options;
    if (asked->measures_host || options->rows_of || options->keys || asked->costs || options->ranks)
        return ub_bad_input(error, "times per output token fit engines, so they take no "
                                   "--measure-host, --rows-of, --fit, --costs or --ranks");
    if (options->only_judges && asked->out)
        return ub_bad_input(error, "--judge fits nothing, so it takes no --out");
    return guard_operands(asked, error);
}

static bool report_engines(const calibrate_request *asked, const ub_step_rows *rows,
                           const ub_engine_verdict *verdict, ub_error *error)
{
    if (asked->json)
        return ub_print_json(stdout, ub_engine_fit_json(rows, verdict), 6, error);
    ub_document doc = {0};
    ub_engine_fit_document(&doc, rows, verdict);
    return ub_print_document(stdout, &doc, false, error);
}

static bool write_engines_page(const calibrate_request *asked, const ub_step_rows *rows,
                               const ub_engine_verdict *verdict, ub_error *error)
{
    ub_document doc = ub_page_start(NULL, "Calibration of", "the engines");
    ub_engine_fit_document(&doc, rows, verdict);
    return ub_page_write(asked->html, &doc, &rows->notes, asked->argc, asked->argv, error);
}

static bool answer_tpot(const calibrate_request *asked, ub_error *error)
{
    const ub_calibrate_options *given = &asked->options;
    ub_step_rows_options options = {asked->tables, given->system, asked->engines,
                                    given->only_judges, given->ignored_columns};
    ub_step_rows rows;
    ub_engine_verdict verdict;
    bool ok = ub_step_rows_load(&rows, &options, error) && guard_subjects(asked, &rows, error) &&
              ub_fit_engines(&rows, options.only_judges, &given->predictor, &verdict, error);
    if (ok && !asked->out && !options.only_judges)
        ub_note(&rows.notes, "No --out: the engines are not written.");
    if (ok)
        ub_print_notes(stderr, &rows.notes, asked->is_verbose);
    ok = ok && report_engines(asked, &rows, &verdict, error);
    ok = ok && (!asked->out || ub_replace_file(asked->out, write_engines, &rows.engines, error));
    ok = ok && (!asked->html || write_engines_page(asked, &rows, &verdict, error));
    ub_step_rows_close(&rows);
    return ok;
}

bool ub_calibrate_command(int argc, char **argv, ub_error *error)
{
    ub_progress progress = ub_progress_start(0, "simulations of this pass");
    calibrate_request asked = {
        .options.predictor = {0, ub_progress_count, &progress}, .argc = argc, .argv = argv};
    ub_calibrate_options *options = &asked.options;
    options->check_rows = guard_rows;
    options->context = &asked;
    ub_repeats settings = {0};
    bool help = false;
    // clang-format off
    const ub_flag flags[] = {
        {.help = "Options"},
        {"system", "NAME|FILE", "to start from (the one that the rows name)",
         .text = &options->system.name},
        {"rows-of", "NAMES", "take the rows of these systems, between commas (those of its own name)",
         .text = &options->rows_of},
        {"ignore-columns", "NAMES", "of the CSV, between commas: they do not change the times",
         .text = &options->ignored_columns},
        {"set", "KEY=VALUE", "change a value, and hold it; may be repeated", .repeats = &settings},
        {"fit", "KEYS", "the costs to fit, between commas (the usual few, and any that were fitted)", .text = &options->keys},
        {"judge", NULL, "fit nothing; only report the errors", .present = &options->only_judges},
        {"measure-host", NULL, "take the costs from micro-benchmarks of this machine", .present = &asked.measures_host},
        {"tpot", NULL, "fit the engines of 'ubep plan' to measured speeds of decode and prefill", .present = &asked.fits_tpot},
        {"engines", "FILE", "with --tpot: engines to start from, or to judge", .text = &asked.engines},
        {"out", "FILE", "write the calibrated system file, or the engines", .text = &asked.out},
        {"costs", "FILE", "write a C header with the costs for the library's auto", .text = &asked.costs},
        {"ranks", "N", "of the group that --costs is for", .number = &options->ranks, .most = UB_MAX_SYSTEM_RANKS},
        {"jobs", "N", "simulations at once, with the same results (one a core, as memory allows)",
         .number = &options->predictor.jobs, .most = MOST_JOBS},
        {"json", NULL, "one JSON object in place of the tables", .present = &asked.json},
        UB_HTML_FLAG(&asked.html),
        UB_VERBOSE_FLAG(&asked.is_verbose),
        {"help", NULL, "this text", .present = &help},
    };
    // clang-format on
    int count = sizeof flags / sizeof *flags;
    if (!ub_flags_parse_many(flags, count, argc, argv, asked.tables, MOST_TABLES, error))
        return false;
    options->measurements = asked.tables[0];
    if (help) {
        puts("usage: ubep calibrate [CSV] [options]\n"
             "       ubep calibrate --tpot [CSV...] [--out FILE]\n"
             "       ubep calibrate --measure-host [--out FILE]\n\n"
             "Fits a system's costs to the 'fit' rows of measured times, such as those that 'ubep "
             "bench\n"
             "--csv' writes, and reports the errors. Without a CSV it takes the published "
             "measurements.");
        ub_flags_print(flags, count);
        return true;
    }
    memcpy(options->system.settings, settings.items, sizeof settings.items);
    options->system.setting_count = settings.count;
    if (asked.fits_tpot || (options->measurements && ub_is_step_file(options->measurements)))
        return check_tpot(&asked, error) && answer_tpot(&asked, error);
    if (asked.engines)
        return ub_bad_input(error, "--engines goes with --tpot");
    bool ok = check(&asked, error) && answer(&asked, error);
    ub_calibrated_close(&asked.result);
    return ok;
}
