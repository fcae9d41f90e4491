/* `ubep balance`. */
#include "cli/balance/report.h"
#include "cli/commands.h"
#include "cli/outputs.h"
#include "cli/page.h"
#include "cli/trace_flags.h"
#include "cli/verbose.h"
#include "report/progress.h"

enum { MOST = 1 << 24, MOST_SAMPLES = 10000, MOST_JOBS = 1024 };

typedef struct {
    ub_balance_options options;
    ub_repeats settings;
    const char *html;
    int jobs;
    bool json, is_verbose, help;
} balance_request;

static bool parse(balance_request *asked, int argc, char **argv, ub_error *error)
{
    ub_balance_options *options = &asked->options;
    ub_workload_options *work = &options->workload;
    ub_names presets = ub_preset_names();
    // clang-format off
    const ub_flag flags[] = {
        {.help = "The traffic"},
        {"model", "NAME|FILE", "a built-in model, or a Hugging Face config.json", .text = &work->model},
        {"tokens", "N", "of a rank in a batch (8)", .number = &work->tokens, .most = UB_MOST_CHUNK},
        {"layers", "LIST", "of the trace (all)", .text = &work->layers},
        UB_TRACE_FLAGS(&work->hints),
        {"seed", "N", "for tokens that are drawn from load counts (1)", .seed = &work->seed},

        {.help = "Where"},
        {"system", "NAME|FILE", "see 'ubep systems' (nvl72)", .text = &options->system.name},
        {"set", "KEY=VALUE", "change a value of the system; may be repeated", .repeats = &asked->settings},
        {"ranks", "N", "in the group (32)", .number = &work->ranks, .most = MOST},
        {"slots", "N", "expert slots over all ranks (one to spare on each)", .number = &work->slots, .most = MOST},
        {"protocol", NULL, "for all policies (auto; between nodes, deepep)", .choice = &options->protocol, .choices = presets.items},
        {"weights", NULL, "of the experts (as the model was published)", .choice = &options->weights, .choices = ub_format_names},
        {"engine", "NAME", "whose overheads count, as in 'ubep plan' (the system's)", .text = &options->engine},
        {"engines", "FILE", "more engines, from 'ubep calibrate --tpot --out'", .text = &options->engines},
        {"isl", "N", "tokens in a prompt, for TPOT (1024)", .number = &options->isl, .most = UB_MOST_LENGTH},
        {"osl", "N", "tokens in an output, for TPOT (1024)", .number = &options->osl, .most = UB_MOST_LENGTH},

        {.help = "Rebalancing"},
        {"interval", "STEPS", "that the engine runs between two chances to rebalance (1000)", .number = &options->interval, .most = MOST},
        {"window", "BATCHES", "of the trace that stand for one interval (a 32nd of it, at most the interval)", .number = &options->window, .most = MOST},

        {.help = "Effort"},
        {"samples", "N", "batches of a layer to simulate under each policy (6)", .number = &options->samples, .most = MOST_SAMPLES},
        {"jobs", "N", "simulations at once, with the same results (one a core, as memory allows)", .number = &asked->jobs, .most = MOST_JOBS},

        {.help = "Output"},
        {"json", NULL, "one JSON object in place of the report", .present = &asked->json},
        UB_HTML_FLAG(&asked->html),
        UB_VERBOSE_FLAG(&asked->is_verbose),
        {"help", NULL, "this text", .present = &asked->help},
    };
    // clang-format on
    int count = sizeof flags / sizeof *flags;
    if (!ub_flags_parse(flags, count, argc, argv, &work->trace, error))
        return false;
    if (asked->help) {
        puts("usage: ubep balance TRACE --model NAME|FILE [options]\n\n"
             "Walks a trace in order with no balancing, with EPLB and with ubep's rules, and says\n"
             "whether replicas and rebalancing would pay, and which kind.");
        ub_flags_print(flags, count);
    }
    for (int i = 0; i < asked->settings.count; i++)
        options->system.settings[options->system.setting_count++] = asked->settings.items[i];
    return true;
}

static bool check_outputs(const balance_request *asked, ub_error *error)
{
    const ub_balance_options *options = &asked->options;
    const ub_named_input inputs[] = {{UB_INPUT_TRACE, options->workload.trace},
                                     {UB_INPUT_MODEL, options->workload.model},
                                     {UB_INPUT_FILE, options->engines},
                                     {UB_INPUT_FILE, options->system.name}};
    return ub_check_outputs(&(ub_output){"html", asked->html, false}, 1, inputs,
                            sizeof inputs / sizeof *inputs, error);
}

static bool run(const balance_request *asked, ub_balance *balance, ub_error *error)
{
    ub_print_notes(stderr, &balance->notes, asked->is_verbose);
    ub_progress progress = ub_progress_start(0, "simulations");
    bool ok =
        ub_balance_run(balance, &(ub_predictor){asked->jobs, ub_progress_count, &progress}, error);
    ub_progress_clear(&progress);
    if (!ok)
        return false;
    if (asked->json)
        return ub_print_json(stdout, ub_balance_json(balance), 8, error);
    ub_document doc = {0};
    ub_balance_document(&doc, balance);
    return ub_print_document(stdout, &doc, asked->is_verbose, error);
}

static bool write_page(const char *path, const ub_balance *balance, int argc, char **argv,
                       ub_error *error)
{
    ub_document doc = ub_page_start("predicted", "Balancing", balance->options.workload.trace);
    ub_balance_document(&doc, balance);
    return ub_page_write(path, &doc, &balance->notes, argc, argv, error);
}

bool ub_balance_command(int argc, char **argv, ub_error *error)
{
    balance_request asked = {
        .options = {.workload.seed = 1, .protocol = UB_UNSET, .weights = UB_UNSET}};
    if (!parse(&asked, argc, argv, error))
        return false;
    if (asked.help)
        return true;
    if (!check_outputs(&asked, error))
        return false;
    ub_balance balance;
    bool ok = ub_balance_open(&balance, &asked.options, error) && run(&asked, &balance, error) &&
              (!asked.html || write_page(asked.html, &balance, argc, argv, error));
    ub_balance_close(&balance);
    return ok;
}
