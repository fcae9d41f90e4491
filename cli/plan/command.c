/* `ubep plan`. */
#include "cli/commands.h"
#include "cli/outputs.h"
#include "cli/page.h"
#include "cli/plan/report.h"
#include "cli/trace_flags.h"
#include "cli/verbose.h"
#include "io/replace.h"
#include "report/progress.h"

enum { MOST_JOBS = 1024, MOST_ROWS = 1 << 30 };

typedef struct {
    ub_sizing_options options;
    ub_repeats settings, slow_ranks, degraded_links;
    const char *csv, *html;
    bool json, is_verbose, resume, models, help;
    int jobs;
    int argc;
    char **argv;
    ub_sizing sizing;
    ub_journal journal;
} plan_request;

static bool parse(plan_request *asked, ub_error *error)
{
    ub_sizing_options *options = &asked->options;
    ub_workload_options *work = &options->workload;
    // clang-format off
    const ub_flag flags[] = {
        {.help = "The question"},
        {"model", "NAME|FILE", "a built-in model, or a Hugging Face config.json", .text = &work->model},
        {"models", NULL, "list the built-in models, with their sizes", .present = &asked->models},
        {"isl", "N", "tokens in a prompt (1024)", .number = &options->isl, .most = UB_MOST_LENGTH},
        {"osl", "N", "tokens in an output (1024)", .number = &options->osl, .most = UB_MOST_LENGTH},
        {"rps", "RATE", "requests a second to carry", .text = &options->rps},
        {"ttft-ms", "LIMIT", "on the mean time to first token", .text = &options->ttft_ms},
        {"tpot-ms", "LIMIT", "on the mean time per output token", .text = &options->tpot_ms},
        {"p99", NULL, "the limits are on p99", .present = &options->p99},
        {"phase", NULL, "what to plan (both with --rps or --ttft-ms, and else decode)", .choice = &options->phase, .choices = ub_pool_names},
        {"load", "TOKENS_PER_S", "output tokens to carry, in place of --rps", .text = &options->load},
        {"max-use", "SHARE", "of a pool's capacity that the load may take (0.9; 1 for decode with --load)", .text = &options->max_use},
        {"price", "P|SYSTEM=P,...", "of one chip for an hour, in any currency", .text = &options->price},

        {.help = "What to try (a LIST of numbers is such as 16,32 or 8-64:8)"},
        {"system", "LIST", "names or files; see 'ubep systems' (nvl72,cm384)", .text = &options->systems},
        {"ranks", "LIST", "in a group of decode, or of --phase prefill (all usual sizes)", .text = &options->ranks},
        {"prefill-ranks", "LIST", "in a group of prefill (all usual sizes)", .text = &options->prefill_ranks},
        {"chunk", "LIST", "prompt tokens a rank in a pass, at most (1024 to 16384, doubling)", .text = &options->chunk},
        {"batch", "LIST", "requests a rank (the largest within the limits)", .text = &options->batch},
        {"redundant", "LIST", "spare experts, at least (0 to 2 more slots a rank)", .text = &options->redundant},
        {"protocol", "LIST", "some, or all (the engine's own)", .text = &options->protocols, .names = ub_preset_names()},
        {"weights", "LIST", "of bf16, fp8, int8, nvfp4, mxfp4 and int4 (as the model was published)", .text = &options->weights},
        {"kv", NULL, "type of the KV cache (the checkpoint's, or the engine's usual)", .choice = &options->kv, .choices = ub_kv_names},
        {"drafts", "LIST", "draft tokens a step (0)", .text = &options->drafts},
        {"acceptance", "SHARE", "of drafts that are kept (0.7)", .text = &options->acceptance},
        {"microbatches", "LIST", "1, or 2 that overlap (1 in decode, and the better in prefill)", .text = &options->microbatches},
        {"engine", "NAME", "sglang, trtllm, vllm, cloudmatrix-infer or ideal (the system's)", .text = &options->engine},
        {"engines", "FILE", "more engines, from 'ubep calibrate --tpot --out'", .text = &options->engines},

        {.help = "Routing"},
        {"routing", "KIND", "in place of a trace: uniform (the default), zipf:S or hot:N", .text = &work->routing},
        {"layers", "LIST", "of the trace, from which one is chosen (all)", .text = &work->layers},
        UB_TRACE_FLAGS(&work->hints),
        {"seed", "N", "for every random draw (1)", .seed = &work->seed},

        {.help = "What if (RANKS is such as 3 or 0,4-7)"},
        {"link-rate", "FACTORx|GB_PER_S", "of every tier, such as 2x or 400", .text = &options->link_rate},
        {"latency", "FACTORx|NS", "of every tier, such as 0.5x or 1000", .text = &options->latency},
        {"oversubscription", "RATIO", "of the outermost tier", .text = &options->oversubscription},
        {ub_fault_flag_names[UB_SLOW_RANK], "RANKS:FACTOR",
         "their compute and their calls take FACTOR times as long", .repeats = &asked->slow_ranks},
        {ub_fault_flag_names[UB_DEGRADE_LINK], "RANKS:FACTOR|TIER.LINKS:FACTOR",
         "divide the rate of ranks' own links, or a tier's (pod.1:4)", .repeats = &asked->degraded_links},
        {"set", "KEY=VALUE", "change any value of the systems; may be repeated", .repeats = &asked->settings},

        {.help = "Effort"},
        {"finalists", "N|all", "of each system to simulate (3); 0 only estimates", .text = &options->finalists},
        {"most-rows", "N", "in a simulated layer; a larger one is scaled up (500000)",
         .number = &options->most_rows, .most = MOST_ROWS},
        {"jobs", "N", "simulations at once, with the same results (one a core, as memory allows; 1 under mpirun)", .number = &asked->jobs, .most = MOST_JOBS},

        {.help = "Output"},
        {"json", NULL, "one JSON object in place of the report", .present = &asked->json},
        {"csv", "FILE", "also write a row for each candidate", .text = &asked->csv},
        {"resume", NULL, "keep the simulations that an interrupted run left in --csv", .present = &asked->resume},
        UB_HTML_FLAG(&asked->html),
        UB_VERBOSE_FLAG(&asked->is_verbose),
        {"help", NULL, "this text", .present = &asked->help},
    };
    // clang-format on
    int count = sizeof flags / sizeof *flags;
    if (!ub_flags_parse(flags, count, asked->argc, asked->argv, &work->trace, error))
        return false;
    if (asked->help) {
        puts("usage: ubep plan --model NAME|FILE [TRACE] [options]\n\n"
             "Sizes a service: the nodes or racks that carry a load within limits on TTFT and "
             "TPOT,\n"
             "what they cost, and how sure that is. Without --rps or --ttft-ms it plans decode "
             "alone.\n"
             "Try: ubep plan --model deepseek-v3 --rps 200 --ttft-ms 2000 --tpot-ms 50");
        ub_flags_print(flags, count);
    }
    options->settings = asked->settings.items;
    options->setting_count = asked->settings.count;
    options->faults.values[UB_SLOW_RANK] = asked->slow_ranks.items;
    options->faults.counts[UB_SLOW_RANK] = asked->slow_ranks.count;
    options->faults.values[UB_DEGRADE_LINK] = asked->degraded_links.items;
    options->faults.counts[UB_DEGRADE_LINK] = asked->degraded_links.count;
    return true;
}

static bool check_outputs(const plan_request *asked, ub_error *error)
{
    const ub_sizing_options *options = &asked->options;
    const ub_output outputs[] = {{"csv", asked->csv, false}, {"html", asked->html, false}};
    ub_named_input inputs[3 + UB_MOST_SYSTEMS] = {{UB_INPUT_TRACE, options->workload.trace},
                                                  {UB_INPUT_MODEL, options->workload.model},
                                                  {UB_INPUT_FILE, options->engines}};
    int count = 3;
    for (int i = 0; i < asked->sizing.system_count; i++)
        inputs[count++] = (ub_named_input){UB_INPUT_FILE, asked->sizing.systems[i].name};
    return ub_check_outputs(outputs, sizeof outputs / sizeof *outputs, inputs, count, error);
}

static bool write_page(const plan_request *asked, ub_error *error)
{
    ub_document doc = {0};
    ub_plan_document(&doc, &asked->sizing);
    return ub_page_write(asked->html, &doc, &asked->sizing.notes, asked->argc, asked->argv, error);
}

static bool print_report(const plan_request *asked, ub_error *error)
{
    if (asked->json)
        return ub_print_json(stdout, ub_plan_json(&asked->sizing), 8, error);
    ub_document doc = {0};
    ub_plan_document(&doc, &asked->sizing);
    return ub_print_document(stdout, &doc, asked->is_verbose, error);
}

static bool answer(plan_request *asked, ub_error *error)
{
    ub_progress progress = ub_progress_start(0, "simulations of this pass");
    asked->journal.path = asked->csv;
    asked->sizing.forecaster.journal = &asked->journal;
    if (asked->resume && !ub_journal_resume(&asked->journal, error))
        return false;
    ub_print_notes(stderr, &asked->sizing.notes, asked->is_verbose);
    bool ok = ub_sizing_run(&asked->sizing,
                            &(ub_predictor){asked->jobs, ub_progress_count, &progress}, error);
    ub_progress_clear(&progress);
    if (!ok)
        return false;
    if (asked->journal.saved.count)
        fprintf(stderr, "Resumed: %d of %u simulations were done.\n", asked->journal.found,
                asked->sizing.forecaster.done);
    return print_report(asked, error) &&
           (!asked->csv || ub_replace_file(asked->csv, ub_plan_write_csv, &asked->sizing, error)) &&
           (!asked->html || write_page(asked, error));
}

bool ub_plan_command(int argc, char **argv, ub_error *error)
{
    plan_request asked = {.options = {.workload.seed = 1, .kv = UB_UNSET, .phase = UB_UNSET},
                          .argc = argc,
                          .argv = argv};
    if (!parse(&asked, error))
        return false;
    if (asked.help)
        return true;
    if (asked.models)
        return ub_plan_print_models(asked.json, error);
    if (asked.resume && !asked.csv)
        return ub_bad_input(error, "--resume needs --csv FILE, the output to go on from");
    if (!ub_cluster_join(asked.options.workload.trace, error))
        return false;
    bool ok = ub_sizing_open(&asked.sizing, &asked.options, error) &&
              (ub_cluster_is_first()
                   ? check_outputs(&asked, error) && answer(&asked, error)
                   : ub_sizing_run(&asked.sizing, &(ub_predictor){.jobs = asked.jobs}, error));
    ub_journal_close(&asked.journal);
    ub_sizing_close(&asked.sizing);
    return ok;
}
