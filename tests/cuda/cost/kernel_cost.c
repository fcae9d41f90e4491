/* The program behind scripts/kernel-cost: its options and its output. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cuda/cost/rounds.h"

/* A larger call is not warmed up, as a second buffer of the windows would double its memory. */
enum { MOST_TOKENS_TO_WARM_UP = 8192, MOST_VALUE = 1 << 20 };

static cost_setting setting = {
    .config = {.size = sizeof(ubep_config),
               .backend = UBEP_BACKEND_CUDA,
               .ranks = 8,
               .hidden = 7168,
               .topk = 8,
               .experts = 256},
    .tokens = 128,
    .warm_up = -1,
};
static int is_json, least_percent = 5, protocol, dtype, is_unbounded;

static const struct {
    const char *name;
    int payload;
} dtypes[] = {{"bf16", UBEP_PAYLOAD_PLAIN},
              {"fp8", UBEP_PAYLOAD_FP8},
              {"nvfp4", UBEP_PAYLOAD_NVFP4},
              {"mxfp8", UBEP_PAYLOAD_MXFP8}};

/* An option takes a number from `least`; or one of `words`, which count from `least`; or nothing.
 */
typedef struct {
    const char *name, *help;
    int *value;
    int least;
    bool is_flag;
    const char *words[6];
} option;

static const option options[] = {
    {"--protocol", "", &protocol, .words = {"auto", "ubep", "bsp", "onesided", "deepep"}},
    {"--ranks", "each on a GPU of its own (8)", &setting.config.ranks, .least = 1},
    {"--tokens", "of each rank (128)", &setting.tokens, .least = 1},
    {"--max-tokens", "that the group is made for (--tokens)", &setting.config.max_tokens,
     .least = 1},
    {"--dtype", "of the rows that dispatch delivers", &dtype,
     .words = {"bf16", "fp8", "nvfp4", "mxfp8"}},
    {"--hidden", "(7168)", &setting.config.hidden, .least = 1},
    {"--experts", "(256)", &setting.config.experts, .least = 1},
    {"--topk", "(8)", &setting.config.topk, .least = 1},
    {"--sms", "of a rank (32; in loopback, its share of 132)", &setting.config.max_sms, .least = 1},
    {"--layout", "", &setting.config.layout, .least = 1, .words = {"expert", "rank"}},
    {"--sync", "", &setting.config.sync, .least = 1,
     .words = {"barrier", "flag", "fused", "checksum", "sentinel"}},
    {"--dedup", "", &setting.config.dedup, .least = 1, .words = {"off", "on"}},
    {"--combine", "", &setting.config.combine, .least = 1, .words = {"push", "pull"}},
    {"--replicas", "with no spare slots, so only its exchange counts", &setting.config.replicas,
     .least = 1, .words = {"rotate", "nearest", "load", "fewest"}},
    {"--atomic-bytes", "that the path stores whole (8)", &setting.config.atomic_bytes, .least = 1},
    {"--unbounded", "no cap on the window, so that no batch streams", &is_unbounded,
     .is_flag = true},
    {"--elastic", "the group could exclude ranks", &setting.config.elastic, .is_flag = true},
    {"--in-window", "results, and by rank rows, are not copied", &setting.all_in_window,
     .is_flag = true},
    {"--results-in-window", "only results are not copied", &setting.results_in_window,
     .is_flag = true},
    {"--send-alone", "of dispatch, report only the send", &setting.sends_alone, .is_flag = true},
    {"--loopback", "all ranks on one GPU", &setting.is_loopback, .is_flag = true},
    {"--warm-up", "rounds (1; none above 8,192 tokens in all)", &setting.warm_up, .least = 0},
    {"--least-percent", "of the time or work, for a line of the profile (5)", &least_percent,
     .least = 0},
    {"--json", "", &is_json, .is_flag = true},
};
static const option *const options_end = options + sizeof options / sizeof *options;

static void print_help(void)
{
    puts("Runs the CUDA kernel's PTX on this processor, checks the results, and prints exact "
         "counts\n"
         "and a modelled time. See docs/design/kernel-cost.md.\n");
    for (const option *each = options; each < options_end; each++) {
        int width = printf("  %s%s", each->name, each->is_flag || each->words[0] ? "" : " N");
        for (int i = 0; each->words[i]; i++)
            width += printf("%c%s", i ? '|' : ' ', each->words[i]);
        printf("%*s%s\n", *each->help ? (width < 24 ? 26 - width : 4) : 0, "", each->help);
    }
    exit(0);
}

static int value_of(const option *given, const char *text)
{
    if (!text)
        cost_fail(UB_BAD_INPUT, "%s needs a value", given->name);
    for (int i = 0; given->words[i]; i++)
        if (strcmp(text, given->words[i]) == 0)
            return given->least + i;
    if (given->words[0])
        cost_fail(UB_BAD_INPUT, "%s cannot be '%s'; see --help", given->name, text);
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < given->least || value > MOST_VALUE)
        cost_fail(UB_BAD_INPUT, "%s must be from %d to %d, not '%s'", given->name, given->least,
                  MOST_VALUE, text);
    return (int)value;
}

static void read_options(char **arguments)
{
    for (; *arguments; arguments++) {
        const option *given = options;
        if (strcmp(*arguments, "--help") == 0)
            print_help();
        while (strcmp(*arguments, given->name) != 0)
            if (++given == options_end)
                cost_fail(UB_BAD_INPUT, "unknown option '%s'; see --help", *arguments);
        *given->value = given->is_flag ? 1 : value_of(given, *++arguments);
    }
    ubep_config *config = &setting.config;
    config->protocol = options[0].words[protocol];
    config->payload = dtypes[dtype].payload;
    config->max_tokens = config->max_tokens ? config->max_tokens : setting.tokens;
    config->max_window_bytes = is_unbounded ? UBEP_UNBOUNDED : 0;
    if (setting.warm_up < 0)
        setting.warm_up = (int64_t)config->ranks * setting.tokens <= MOST_TOKENS_TO_WARM_UP;
    /* A modelled millisecond of polling takes long, so a hang must end soon. */
    double values = (double)setting.tokens * config->topk * config->hidden;
    double ms = 1 + values / (config->max_sms ? config->max_sms : 32) / 1e5;
    config->timeout_ms = ms < 400 ? (int32_t)ms : 400;
}

/* ---- output ---- */

typedef struct {
    const char *key, *label;
    int decimals;
    double value;
} figure;

enum { FIGURES = 13 };

static double a_rank(uint64_t total)
{
    return (double)total / setting.config.ranks;
}

static figure figure_of(const cost_call *call, int index)
{
    const cost_report *report = &call->report;
    const double bytes_per_us = COST_LINK_GB_PER_S * 1e3;
    const figure all[FIGURES] = {
        {"modelled_us", "Modelled time, us", 2, report->modelled_us},
        {"link_us", "The busiest link's time, us", 2, (double)report->link_bytes / bytes_per_us},
        {"least_link_us", "  with a row a token and rank", 2,
         (double)call->least_link_bytes / bytes_per_us},
        {"warp_instructions", "Warp instructions a rank", 0, a_rank(report->warp_instructions)},
        {"poll_instructions", "  and in polls", 0, a_rank(report->poll_instructions)},
        {"system_fences", "System fences a rank", 0, a_rank(report->releases[PTX_SYS])},
        {"system_acquires", "  and acquires alone", 0, a_rank(report->acquires[PTX_SYS])},
        {"gpu_fences", "GPU fences a rank", 0, a_rank(report->releases[PTX_GPU])},
        {"gpu_acquires", "  and acquires alone", 0, a_rank(report->acquires[PTX_GPU])},
        {"block_fences", "Block fences a rank", 0, a_rank(report->releases[PTX_CTA])},
        {"block_acquires", "  and acquires alone", 0, a_rank(report->acquires[PTX_CTA])},
        {"link_bytes", "Bytes on the busiest link", 0, (double)report->link_bytes},
        {"launches", "Launches a GPU", 0,
         setting.is_loopback ? (double)report->launches : a_rank(report->launches)},
    };
    return all[index];
}

static bool is_shown(const cost_report *report, const cost_line *line)
{
    return 100 * line->warp_instructions >= (uint64_t)least_percent * report->warp_instructions ||
           100 * line->most_us >= least_percent * report->modelled_us;
}

static const char *short_name(const char *file)
{
    static const char root[] = UB_SOURCE_DIR "/";
    const char *slash = strrchr(file, '/');
    return strncmp(file, root, sizeof root - 1) == 0 ? file + sizeof root - 1
           : slash                                   ? slash + 1
                                                     : file;
}

static void print_json(const char *name, const cost_call *call)
{
    const cost_report *report = &call->report;
    printf(",\n \"%s\": {", name);
    for (int i = 0; i < FIGURES; i++) {
        figure each = figure_of(call, i);
        printf("\"%s\": %.*f, ", each.key, each.decimals, each.value);
    }
    printf("\"profile\": [");
    const char *separator = "";
    for (const cost_line *line = report->lines; line < report->lines + report->line_count; line++) {
        if (!is_shown(report, line))
            continue;
        printf("%s\n  {\"file\": \"%s\", \"line\": %d, \"depth\": %d, \"warp_instructions\": %.0f, "
               "\"poll_instructions\": %.0f, \"mean_us\": %.2f, \"most_us\": %.2f, \"first_us\": "
               "%.2f, \"last_us\": %.2f}",
               separator, short_name(line->file), line->line, line->depth,
               a_rank(line->warp_instructions), a_rank(line->poll_instructions), line->mean_us,
               line->most_us, line->first_us, line->last_us);
        separator = ",";
    }
    printf("]}");
}

static void print_profile(const char *name, const cost_report *report)
{
    printf("\n%s by source line, each with what it calls. Times are the first GPU's, in us.\n"
           "%12s %9s %9s %9s %8s %8s\n",
           name, "instructions", "in polls", "mean warp", "slowest", "from", "until");
    for (const cost_line *line = report->lines; line < report->lines + report->line_count; line++) {
        if (!is_shown(report, line))
            continue;
        printf("%12.0f %9.0f %9.2f %9.2f %8.2f %8.2f  %*s%s", a_rank(line->warp_instructions),
               a_rank(line->poll_instructions), line->mean_us, line->most_us, line->first_us,
               line->last_us, line->depth, "", short_name(line->file));
        printf(line->depth ? ":%d\n" : "\n", line->line);
    }
}

int main(int count, char **arguments)
{
    cost_call dispatch, combine;
    read_options(arguments + (count > 0));
    cost_play(&setting, &dispatch, &combine);
    const ubep_config *config = &setting.config;
    if (is_json) {
        printf("{\"ranks\": %d, \"tokens\": %d, \"dtype\": \"%s\", \"protocol\": \"%s\", "
               "\"verified\": true",
               config->ranks, setting.tokens, dtypes[dtype].name, config->protocol);
        print_json("dispatch", &dispatch);
        print_json("combine", &combine);
        puts("}");
    } else {
        printf("%d ranks x %d tokens, hidden %d, top-%d of %d, %s, %s: the results are right.\n"
               "Counts are exact. Times are modelled, not measured, and leave out the launch.\n\n"
               "%-32s %12s %12s\n",
               config->ranks, setting.tokens, config->hidden, config->topk, config->experts,
               dtypes[dtype].name, config->protocol, "", "dispatch", "combine");
        for (int i = 0; i < FIGURES; i++) {
            figure first = figure_of(&dispatch, i), second = figure_of(&combine, i);
            printf("%-32s %12.*f %12.*f\n", first.label, first.decimals, first.value,
                   second.decimals, second.value);
        }
        print_profile("Dispatch", &dispatch.report);
        print_profile("Combine", &combine.report);
    }
    free(dispatch.report.lines);
    free(combine.report.lines);
    return 0;
}
