/* ubep systems */
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "simmodel/platform.h"
#include "simmodel/system_print.h"

static const char usage[] =
    "Usage: ubep systems [NAME | FILE] [options]\n"
    "\n"
    "Lists the built-in systems, or shows each value of one with its basis and source.\n"
    "\n"
    "  --set KEY=VALUE  change a value: lanes=24, in_flight=unlimited, pod.latency_ns=3000,\n"
    "                   or link_gb_per_s=400 for every tier; may be repeated\n"
    "  --json           print a system file, as a start for your own\n"
    "  --xml            print the SimGrid platform\n"
    "  --ranks N        with --xml: only the first N ranks\n"
    "  --help           print this\n"
    "\n"
    "The format is in docs/systems.md.\n";

typedef struct {
    const char *name;
    const char **settings;
    int setting_count;
    int ranks; /* 0 for all */
    bool json, xml, help;
} request;

static bool read_ranks(const char *text, int *ranks, ub_error *error)
{
    char *end;
    long value = strtol(text, &end, 10);
    if (*end || value < 1 || value > INT_MAX)
        return ub_bad_input(error, "--ranks must be a whole number from 1 up, not '%s'", text);
    *ranks = (int)value;
    return true;
}

static bool read_name(request *asked, const char *name, ub_error *error)
{
    if (asked->name)
        return ub_bad_input(error, "give one system, not both '%s' and '%s'", asked->name, name);
    asked->name = name;
    return true;
}

/* `argument` is the word of the command line in which getopt found the option. */
static bool read_option(request *asked, int option, const char *argument, ub_error *error)
{
    switch (option) {
    case 1:
        return read_name(asked, optarg, error);
    case 'r':
        return read_ranks(optarg, &asked->ranks, error);
    case 's':
        asked->settings[asked->setting_count++] = optarg;
        return true;
    case 'j':
        return asked->json = true;
    case 'x':
        return asked->xml = true;
    case 'h':
        return asked->help = true;
    case ':':
        return ub_bad_input(error, "%s needs a value", argument);
    default:
        return ub_bad_input(
            error,
            "unknown option '%s'; `ubep systems` takes --set, --json, --xml, --ranks, --help",
            argument);
    }
}

static bool read_arguments(request *asked, int argc, char **argv, ub_error *error)
{
    static const struct option options[] = {
        {"set", required_argument, NULL, 's'}, {"ranks", required_argument, NULL, 'r'},
        {"json", no_argument, NULL, 'j'},      {"xml", no_argument, NULL, 'x'},
        {"help", no_argument, NULL, 'h'},      {0}};
    optind = 0;
    for (int at = 1, option; (option = getopt_long(argc, argv, "-:h", options, NULL)) != -1;
         at = optind)
        if (!read_option(asked, option, argv[at], error))
            return false;
    for (int at = optind; at < argc; at++) /* those after "--" */
        if (!read_name(asked, argv[at], error))
            return false;
    return true;
}

static bool answer(const request *asked, ub_error *error)
{
    if (asked->help) {
        fputs(usage, stdout);
        return true;
    }
    if (asked->json && asked->xml)
        return ub_bad_input(error, "give --json or --xml, not both");
    if (asked->ranks && !asked->xml)
        return ub_bad_input(error, "--ranks goes with --xml");
    if (!asked->name && (asked->xml || asked->setting_count))
        return ub_bad_input(error, "%s needs a system, as in `ubep systems cm384`",
                            asked->xml ? "--xml" : "--set");
    if (!asked->name)
        return asked->json ? ub_system_print_list_json(stdout, error)
                           : ub_system_print_list(stdout, error);

    ub_system_file file;
    if (!ub_system_file_load(&file, asked->name, asked->settings, asked->setting_count, error))
        return false;
    if (asked->xml)
        return ub_platform_write(stdout, &file.system,
                                 asked->ranks ? asked->ranks : file.system.max_ranks, error);
    return asked->json ? ub_system_print_json(stdout, &file, error)
                       : ub_system_print(stdout, &file, error);
}

bool ub_systems_command(int argc, char **argv, ub_error *error)
{
    request asked = {.settings = calloc((size_t)argc, sizeof *asked.settings)};
    if (!asked.settings)
        return ub_failed(error, "out of memory");
    bool done = read_arguments(&asked, argc, argv, error) && answer(&asked, error);
    free(asked.settings);
    return done;
}
