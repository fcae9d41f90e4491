/* `ubep replay` and `ubep bench`, which take the same flags. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/outputs.h"
#include "cli/page.h"
#include "cli/replay/axes.h"
#include "cli/replay/csv.h"
#include "cli/replay/gpu_flags.h"
#include "cli/replay/json.h"
#include "cli/replay/report.h"
#include "cli/replay/sweep_report.h"
#include "cli/trace_flags.h"
#include "cli/verbose.h"
#include "core/presets.h"
#include "experiments/cluster/mpirun.h"
#include "experiments/explain/explain.h"
#include "experiments/replay/controls.h"
#include "io/replace.h"
#include "report/progress.h"
#include "traces/workload/placing.h"

enum { MOST = 1 << 24, MOST_LANES = 1024, MOST_JOBS = 1024, MOST_SECONDS = 86400 };
enum { BENCH_ROUNDS = 128 }; /* whole turns, and enough for a p99 */

typedef struct {
    ub_replay_options replay; /* but for the axes */
    const char *axes[UB_AXES];
    ub_repeats settings, faults[UB_FAULT_FLAGS];
    const char *lanes_of_switch[UB_SWITCH_COUNT]; /* for those that are a number or "auto" */
    const char *max_window, *csv, *timeline, *html;
    bool json, resume, controls, explain, verbose, help;
    int argc; /* as typed, from the command's name on */
    char **argv;
} replay_arguments;

/* ---- Flags */

static ub_flag flag_of_switch(replay_arguments *given, int index)
{
    const ub_switch *each = ub_switch_table + index;
    if (!each->values)
        return (ub_flag){each->flag, "N|auto", each->help, .text = given->lanes_of_switch + index};
    return (ub_flag){each->flag, NULL, each->help,
                     .choice = ub_switch_in(&given->replay.switches, each),
                     .choices = each->values};
}

static bool parse_lanes_of_switches(replay_arguments *given, ub_error *error)
{
    for (int i = 0; i < UB_SWITCH_COUNT; i++) {
        const char *text = given->lanes_of_switch[i];
        int64_t value = UB_COUNT_LANES_AUTO;
        if (!text)
            continue;
        if (strcmp(text, "auto") != 0 &&
            !ub_parse_whole(ub_switch_table[i].flag, text, 0, MOST_LANES, &value, error))
            return false;
        *ub_switch_in(&given->replay.switches, ub_switch_table + i) = (int)value;
    }
    return true;
}

static bool parse_cap(replay_arguments *given, ub_error *error)
{
    if (given->max_window && strcmp(given->max_window, "unbounded") == 0)
        given->replay.max_window_mib = UBEP_UNBOUNDED;
    else if (given->max_window)
        return ub_parse_whole("max-window-mib", given->max_window, 1, MOST,
                              &given->replay.max_window_mib, error);
    return true;
}

static bool is_real(const ub_backend *backend)
{
    return !backend->is_simulated;
}

/* A benchmark parses the flags that only a replay has, so that it can say why they do not apply. */
static bool parse(replay_arguments *given, bool is_benchmark, int argc, char **argv,
                  ub_error *error)
{
    *given = (replay_arguments){
        .replay = {
            .machine = {.providers = &ub_tool_providers, .network = UB_UNSET, .payload = UB_UNSET},
            .workload.seed = 1,
            .dtype = UB_UNSET,
            .switches = UB_NO_SWITCHES,
            .is_benchmark = is_benchmark}};
    ub_replay_options *options = &given->replay;
    ub_machine_options *machine = &options->machine;
    ub_workload_options *work = &options->workload;
    machine->backend = is_benchmark ? UB_ON_HOST : UB_ON_SIM;
    ub_names backends = ub_backend_names(NULL);
    ub_phrase real_backends = ub_join(ub_backend_names(is_real).items, "|", "|");
    // clang-format off
    const ub_flag before_switches[] = {
        {.help = "What to send"},
        {"routing", "KIND", "without a trace: uniform, balanced, zipf:S, hot:N or imbalance:X",
         .text = &work->routing},
        {"model", "NAME|FILE", "a built-in model, or a Hugging Face config.json",
         .text = &work->model},
        {"hidden", "N", "channels in a row", .number = &work->hidden, .most = MOST},
        {"experts", "N", "routed experts in a layer", .number = &work->experts, .most = MOST},
        {"topk", "N", "experts that a token picks", .number = &work->topk, .most = MOST},
        {"tokens", is_benchmark ? "N" : "N,...", "tokens a rank (as recorded, or 128)",
         .text = given->axes + UB_AXIS_TOKENS},
        {"dtype", NULL, "of dispatched rows (bf16); combine is bf16",
         .choice = &options->dtype, .choices = ub_dtype_names},
        {"layers", "LIST", "such as 0,3-5 (all)", .text = &work->layers},
        {"steps", "N", is_benchmark ? "batches a layer (one pass over the trace, or 128)"
                                    : "batches a layer (one pass over the trace)",
         .number = &work->steps, .most = MOST},
        {"batches", NULL, "a trace's own steps and ranks, or --tokens on every rank",
         .choice = &work->batches, .choices = (const char *const[]){"auto", "recorded", "full", NULL},
         .is_hidden = is_benchmark},
        {"controls", NULL, "also replay the trace shuffled, and uniform routing",
         .present = &given->controls, .is_hidden = is_benchmark},
        {"seed", "N", "for every random draw (1)", .seed = &work->seed},
        {"placement", is_benchmark ? "KIND|FILE" : "KIND|FILE,...",
         "a policy (contiguous), or an engine's file",
         .text = given->axes + UB_AXIS_PLACEMENT, .names = ub_policy_names()},
        {"fit", "SHARE|A-B", "fit the placement on this part of the trace, and replay the rest",
         .text = &work->fit},
        {"slots", "N", "expert slots over all ranks; spare ones hold replicas",
         .number = &work->slots, .most = MOST},

        {.help = "Reading a trace (a file, a folder, or - for standard input)"},
        UB_TRACE_FLAGS(&work->hints),

        {.help = "Where"},
        {"backend", is_benchmark ? real_backends.text : NULL,
         is_benchmark ? "processes on this host (the default), or GPUs"
                      : "simulated (the default), processes on this host, or GPUs",
         .choice = &machine->backend, .choices = backends.items},
        {"ranks", is_benchmark ? "N" : "N,...",
         is_benchmark ? "ranks (2 on the host, or one a GPU)"
                      : "ranks (64 simulated, 2 on the host, or one a GPU)",
         .text = given->axes + UB_AXIS_RANKS},
        {"lanes", "N", "workers a rank (the system's, cores / ranks, or 16 an SM)",
         .number = &machine->lanes, .most = MOST_LANES},
        {"system", is_benchmark ? "NAME|FILE" : "NAME|FILE,...",
         is_benchmark ? "cuda: whose hop classes count; see 'ubep systems'"
                      : "sim: see 'ubep systems' (cm384). cuda: its hop classes",
         .text = given->axes + UB_AXIS_SYSTEM},
        {"set", "KEY=VALUE", "change a value of the system; may be repeated",
         .repeats = &given->settings},
        {"network", NULL, "sim: fast FIFO links (the default), or SimGrid's solver",
         .choice = &machine->network, .choices = ub_network_names, .is_hidden = is_benchmark},
        {"payload", NULL, "sim: move a short tag for each row (the default), or all bytes",
         .choice = &machine->payload, .choices = ub_payload_names, .is_hidden = is_benchmark},
        {"jobs", "N", "sim: calls at once, with the same results (one a core, as memory allows)",
         .number = &options->jobs, .most = MOST_JOBS, .is_hidden = is_benchmark},
        {"vector", "NAME", "host: instruction set (the widest there is)",
         .text = &machine->vector, .names = {{"portable", "avx2", "avx512"}}},
        {"timeout", "SECONDS",
         is_benchmark ? "the longest wait for another rank (60)"
                      : "host, cuda or faults: the longest wait for another rank (60)",
         .number = &machine->timeout_s, .most = MOST_SECONDS},

        {.help = "On GPUs (under mpirun, each process is one rank)"},
        UB_GPU_FLAGS(&machine->gpu),

        {.help = "How (a switch overrides every protocol's own setting)"},
        {"protocol", "LIST", "gain is over the first of a layout",
         .text = &options->protocols, .names = ub_preset_names()},
    };
    const ub_flag after_switches[] = {
        {"max-window-mib", "N|unbounded", "a rank's window; larger batches stream (auto: 1024)",
         .text = &given->max_window},

        {.help = "Faults (each with RANKS may be repeated; RANKS is such as 3 or 0,4-7)", .is_hidden = is_benchmark},
        {ub_fault_flag_names[UB_SLOW_RANK], "RANKS:FACTOR",
         "sim: all their own work takes FACTOR times as long",
         .repeats = given->faults + UB_SLOW_RANK, .is_hidden = is_benchmark},
        {ub_fault_flag_names[UB_DEGRADE_LINK], "RANKS:FACTOR|TIER.LINKS:FACTOR",
         "sim: divide the rate of ranks' own links, or a tier's (pod.1:4)",
         .repeats = given->faults + UB_DEGRADE_LINK, .is_hidden = is_benchmark},
        {ub_fault_flag_names[UB_LATE], "RANKS:US|random:US",
         "they enter each call US microseconds late, or all by 0 to US",
         .repeats = given->faults + UB_LATE, .is_hidden = is_benchmark},
        {ub_fault_flag_names[UB_DEAD_RANK], "RANKS",
         "they die; exit 0 if all others time out",
         .repeats = given->faults + UB_DEAD_RANK, .is_hidden = is_benchmark},
        {"die-at", "STEP[:US]", "when: before that step or, on sim, US microseconds into it",
         .text = &options->faults.die_at, .is_hidden = is_benchmark},
        {"serve-on", NULL, "the others then regroup and go on; report the pause",
         .present = &options->faults.serves_on, .is_hidden = is_benchmark},

        {.help = "Output"},
        {"json", NULL, "one JSON object in place of the table", .present = &given->json},
        {"csv", "FILE", is_benchmark ? "also write a row for each median" : "also write a row for each call",
         .text = &given->csv},
        {"resume", NULL, "sim: keep the rows that --csv has, and run only the rest",
         .present = &given->resume, .is_hidden = is_benchmark},
        {"explain", NULL, "the critical path of each protocol's slowest call",
         .present = &given->explain, .is_hidden = is_benchmark},
        {"timeline", "FILE", "also write those calls as a trace for Perfetto",
         .text = &given->timeline, .is_hidden = is_benchmark},
        {"html", "FILE", "also write one page with all of it, drawn",
         .text = &given->html, .is_hidden = is_benchmark},
        UB_VERBOSE_FLAG(&given->verbose),
        {"help", NULL, "this text", .present = &given->help},
    };
    // clang-format on
    ub_flag
        flags[(sizeof before_switches + sizeof after_switches) / sizeof(ub_flag) + UB_SWITCH_COUNT];
    ub_flag *next = mempcpy(flags, before_switches, sizeof before_switches);
    for (int i = 0; i < UB_SWITCH_COUNT; i++)
        *next++ = flag_of_switch(given, i);
    memcpy(next, after_switches, sizeof after_switches);
    int count = sizeof flags / sizeof *flags;
    if (!ub_flags_parse(flags, count, argc, argv, &work->trace, error))
        return false;
    if (given->help) {
        puts(
            is_benchmark
                ? "usage: ubep bench [TRACE] [options]\n\n"
                  "Times dispatch and combine with fresh routing each round, in turn with two\n"
                  "references: mpi (MPI_Alltoallv) or, on GPUs, nccl (grouped sends and "
                  "receives);\n"
                  "and floor (local copies only)."
                : "usage: ubep replay [TRACE] [options]\n\n"
                  "Runs dispatch and combine on each batch, checks every row and sum, and reports\n"
                  "the times. TRACE is .npy [tokens][layers][topk], or JSONL, a line a token.\n"
                  "Lists for --system, --ranks, --tokens and --placement, such as 8,16 or 8-64:8,\n"
                  "run every combination.");
        ub_flags_print(flags, count);
    }
    if (is_benchmark && ub_backend_table[machine->backend].is_simulated)
        return ub_bad_input(error, "bench times a real back end; 'ubep replay' simulates");
    if (is_benchmark && !work->steps && !work->trace)
        work->steps = BENCH_ROUNDS;
    if (given->resume && !given->csv)
        return ub_bad_input(error, "--resume needs --csv FILE, the output to go on from");
    given->argc = argc;
    given->argv = argv;
    options->marks_inputs = given->csv != NULL;
    machine->settings = given->settings.items;
    machine->setting_count = given->settings.count;
    for (int flag = 0; flag < UB_FAULT_FLAGS; flag++) {
        options->faults.values[flag] = given->faults[flag].items;
        options->faults.counts[flag] = given->faults[flag].count;
    }
    return parse_lanes_of_switches(given, error) && parse_cap(given, error);
}

static bool check_sweep(const replay_arguments *given, ub_error *error)
{
    const char *flag = given->controls                     ? "controls"
                       : given->timeline                   ? "timeline"
                       : given->explain                    ? "explain"
                       : given->faults[UB_DEAD_RANK].count ? ub_fault_flag_names[UB_DEAD_RANK]
                                                           : NULL;
    if (flag)
        return ub_bad_input(error,
                            "--%s looks into one replay; give one value each for --system, "
                            "--ranks, --tokens and --placement",
                            flag);
    return !ub_backend_table[given->replay.machine.backend].is_on_gpus || !ub_is_under_mpirun() ||
           ub_bad_input(error, "on GPUs under mpirun, a replay takes no lists; start a job for "
                               "each combination");
}

static bool parse_axes(replay_arguments *given, ub_combinations *all, ub_error *error)
{
    for (int axis = 0; axis < UB_AXES; axis++)
        if (!ub_parse_axis(all->axes + axis, axis, given->axes[axis], !given->replay.is_benchmark,
                           error))
            return false;
    if (ub_is_sweep(all))
        return check_sweep(given, error);
    given->explain |= given->timeline || (given->html && !given->replay.faults.serves_on);
    return true;
}

/* ---- The run, and its outputs */

typedef struct {
    const replay_arguments *given;
    ub_combinations *all;
    ub_replay *replay; /* the one that runs */
    int saved_calls;   /* which the CSV has already */
    FILE *csv;
    ub_progress progress;
    ub_explanation *explanation; /* NULL unless asked for */
} replay_output;

static bool check_outputs(const replay_arguments *given, const ub_combinations *all,
                          ub_error *error)
{
    const ub_workload_options *work = &given->replay.workload;
    ub_named_input inputs[UB_MAX_COMBINATIONS + UB_AXES] = {{UB_INPUT_TRACE, work->trace},
                                                            {UB_INPUT_MODEL, work->model}};
    int count = 2;
    for (int axis = 0; axis < UB_AXES; axis++)
        UB_EACH (name, all->axes[axis].names)
            inputs[count++] = (ub_named_input){UB_INPUT_FILE, *name};
    const ub_output outputs[] = {{"csv", given->csv, true},
                                 {"timeline", given->timeline, false},
                                 {"html", given->html, false}};
    return ub_check_outputs(outputs, sizeof outputs / sizeof *outputs, inputs, count, error);
}

static bool open_csv(replay_output *out, ub_error *error)
{
    const char *path = out->given->csv;
    const ub_replay_options *options = &out->given->replay;
    off_t kept_bytes = 0;
    if (out->given->resume && !ub_csv_resume(out->all, path, &kept_bytes, error))
        return false;
    out->csv = fopen(path, kept_bytes ? "ae" : "we");
    if (!out->csv || (kept_bytes && ftruncate(fileno(out->csv), kept_bytes) != 0))
        return ub_bad_input(error, "cannot write %s: %s", path, strerror(errno));
    static char buffer[1 << 16]; /* for the longest row, so that each is one write */
    setvbuf(out->csv, buffer, _IOFBF, sizeof buffer);
    for (int i = 0; i < out->all->replay_count; i++)
        out->saved_calls += out->all->replays[i].saved_count;
    if (out->saved_calls)
        fprintf(stderr, "Resuming: %d of %d calls are done.\n", out->saved_calls,
                out->progress.total);
    return options->is_benchmark || kept_bytes ||
           ub_print_call(out->csv, out->all, out->replay, out->replay->protocols, NULL, error);
}

/* The kernel would end a write between two pages for a signal that kills. A pipe's reader may never
 * read, so a write to one stays open to signals. */
static bool flush_whole(FILE *file)
{
    sigset_t all, before;
    if (lseek(fileno(file), 0, SEEK_CUR) < 0)
        return fflush(file) == 0;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    bool ok = fflush(file) == 0;
    sigprocmask(SIG_SETMASK, &before, NULL);
    return ok;
}

static bool show_call(void *context, const ub_protocol_result *protocol,
                      const ub_round_result *round, ub_error *error)
{
    replay_output *out = context;
    while (protocol >= out->replay->protocols + UB_MAX_PROTOCOLS)
        out->replay++;
    const char *label = out->replay->options.label;
    ub_progress_clear(&out->progress);
    bool streams = !out->given->replay.is_benchmark; /* a benchmark's protocols finish together */
    if (out->csv && streams && out->progress.done >= out->saved_calls) {
        if (!ub_print_call(out->csv, out->all, out->replay, protocol, round, error))
            return false;
        if (!flush_whole(out->csv))
            return ub_failed(error, "cannot write %s: %s", out->given->csv, strerror(errno));
    }
    if (protocol->verified && streams && ub_progress_is_long(&out->progress) &&
        !ub_has_dead_rank(out->replay))
        fprintf(stderr, "progress: %s%s%s takes %.1f us for dispatch and combine\n",
                label ? label : "", label ? ": " : "", protocol->name,
                protocol->operations[UB_OPERATIONS].mean);
    if (out->explanation)
        ub_explanation_note(out->explanation, out->replay, protocol, round);
    out->progress.done++;
    ub_progress_draw(&out->progress);
    return true;
}

static bool count_call(void *context, const ub_protocol_result *protocol,
                       const ub_round_result *round, ub_error *error)
{
    (void)protocol, (void)round, (void)error;
    ub_progress *progress = context;
    ub_progress_count(progress, progress->done + 1, progress->total);
    return true;
}

static bool run_controls(ub_replay *replay, ub_error *error)
{
    ub_progress progress = ub_progress_start(
        (UB_CONTROL_KINDS - 1) * replay->protocol_count * replay->calls, "calls of the controls");
    bool ok = ub_controls_run(replay, count_call, &progress, error);
    ub_progress_clear(&progress);
    return ok;
}

static bool write_page(FILE *file, const void *context, ub_error *error)
{
    const replay_output *out = context;
    ub_document doc = {0};
    ub_report_replay(&doc, out->replay, out->given->argc, out->given->argv);
    return ub_print_html(file, &doc, error);
}

static bool write_html(const replay_output *out, ub_error *error)
{
    const replay_arguments *given = out->given;
    if (!ub_is_sweep(out->all))
        return ub_replace_file(given->html, write_page, out, error);
    ub_document doc = {0};
    ub_report_sweep(&doc, out->all);
    return ub_page_write(given->html, &doc, &out->all->notes, given->argc, given->argv, error);
}

/* Unless `ok`, `error` says why the run stopped, and what there is of it is printed. */
static bool print_report(const replay_arguments *given, const ub_combinations *all, bool ok,
                         ub_error *error)
{
    const ub_replay *replay = all->replays;
    if (given->json) {
        const char *failure = ok ? NULL : error->text;
        json_t *tree =
            ub_is_sweep(all) ? ub_sweep_json(all, failure) : ub_replay_json(replay, failure);
        return ub_print_json(stdout, tree, 15, error) && ok;
    }
    ub_document doc = {0};
    if (ub_is_sweep(all))
        (ok ? ub_report_sweep : ub_report_unfinished_sweep)(&doc, all);
    else if (ok && given->replay.is_benchmark)
        ub_report_bench(&doc, replay);
    else if (ok)
        ub_report_replay(&doc, replay, given->argc, given->argv);
    else if (!given->replay.is_benchmark)
        ub_report_unfinished(&doc, replay);
    return ub_print_document(stdout, &doc, given->verbose, error) && ok;
}

static bool explain(const replay_output *out, ub_error *error)
{
    const replay_arguments *given = out->given;
    if (!ub_explanation_finish(out->explanation, out->replay, error))
        return false;
    out->replay->explanation = out->explanation;
    return !given->timeline ||
           ub_replace_file(given->timeline, ub_write_timeline, out->replay, error);
}

static bool run(const replay_arguments *given, ub_combinations *all, ub_explanation *explanation,
                ub_error *error)
{
    ub_replay *replay = all->replays;
    if (given->resume && !ub_calls_stand_alone(replay))
        return ub_bad_input(error, "--resume is for simulated replays with no --dead-rank");
    if (given->controls && !ub_controls_check(replay, error))
        return false;
    if (!ub_replay_reports(replay))
        return ub_replays_run(all->replays, all->replay_count, NULL, NULL, error);
    replay_output out = {.given = given,
                         .all = all,
                         .replay = replay,
                         .progress = ub_progress_start(all->calls, "calls"),
                         .explanation = explanation};
    if (!check_outputs(given, all, error) || (given->csv && !open_csv(&out, error)))
        return false;
    ub_print_notes(stderr, ub_is_sweep(all) ? &all->notes : &replay->notes, given->verbose);
    ub_progress_draw(&out.progress);
    bool ok = ub_replays_run(all->replays, all->replay_count, show_call, &out, error);
    ub_progress_clear(&out.progress);
    ok = ok && (!given->controls || run_controls(replay, error));
    ok = ok && (!explanation || explain(&out, error));
    ok = ok && (!given->html || write_html(&out, error));

    ok = ok &&
         (!out.csv || !given->replay.is_benchmark || ub_print_bench_csv(out.csv, replay, error));
    if (out.csv && fclose(out.csv) != 0 && ok)
        ok = ub_failed(error, "cannot write %s: %s", given->csv, strerror(errno));
    return print_report(given, all, ok, error);
}

static bool run_and_explain(const replay_arguments *given, ub_combinations *all, ub_error *error)
{
    if (!given->explain)
        return run(given, all, NULL, error);
    ub_replay *replay = all->replays;
    ub_explanation explanation = {0};
    bool ok =
        ub_explanation_open(&explanation, replay, error) && run(given, all, &explanation, error);
    replay->explanation = NULL;
    ub_explanation_close(&explanation, replay);
    return ok;
}

static bool command(bool is_benchmark, int argc, char **argv, ub_error *error)
{
    replay_arguments given;
    if (!parse(&given, is_benchmark, argc, argv, error))
        return false;
    if (given.help)
        return true;
    ub_combinations all = {0};
    bool ok =
        parse_axes(&given, &all, error) &&
        ub_backend_join(&given.replay.machine, given.replay.workload.trace, argc, argv, error) &&
        ub_combinations_open(&all, &given.replay, error) && run_and_explain(&given, &all, error);
    ub_combinations_close(&all);
    return ok;
}

bool ub_replay_command(int argc, char **argv, ub_error *error)
{
    return command(false, argc, argv, error);
}

bool ub_bench_command(int argc, char **argv, ub_error *error)
{
    return command(true, argc, argv, error);
}
