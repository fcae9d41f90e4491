#include <errno.h>
#include <string.h>

#include "cli/commands.h"
#include "report/report.h"

static const char usage[] =
    "usage: ubep COMMAND [options]\n"
    "\n"
    "Dispatch and combine for mixture-of-experts models, simulated or for real.\n"
    "\n"
    "  replay    run a routing trace, or generated routing, under several protocols\n"
    "  bench     time the library on this host, beside MPI and a local floor\n"
    "  systems   list the simulated systems, or show one's values and their sources\n"
    "\n"
    "'ubep COMMAND --help' lists a command's options; 'ubep --version' says what was built in.\n";

static bool run(int argc, char **argv, ub_error *error)
{
    if (argc < 2) {
        fputs(usage, stderr);
        return ub_bad_input(error, "no command given");
    }
    const char *command = argv[1];
    if (strcmp(command, "replay") == 0)
        return ub_replay_command(argc - 1, argv + 1, error);
    if (strcmp(command, "bench") == 0)
        return ub_bench_command(argc - 1, argv + 1, error);
    if (strcmp(command, "systems") == 0)
        return ub_systems_command(argc - 1, argv + 1, error);
    if (strcmp(command, "--help") == 0 || strcmp(command, "-h") == 0 ||
        strcmp(command, "help") == 0)
        fputs(usage, stdout);
    else if (strcmp(command, "--version") == 0)
        printf("ubep %s, %s SimGrid, %s GSL\n", UB_VERSION, UB_HAVE_SIMGRID ? "with" : "without",
               UB_HAVE_GSL ? "with" : "without");
    else
        return ub_bad_input(
            error, "unknown command '%s'; the commands are replay, bench and systems", command);
    return true;
}

int main(int argc, char **argv)
{
    ub_error error;
    if (run(argc, argv, &error)) {
        if (fflush(stdout) == 0 && !ferror(stdout))
            return UB_OK;
        ub_error_set(&error, UB_FAILED, "cannot write the output: %s", strerror(errno));
    }
    fputs("ubep: ", stderr);
    ub_print_text(stderr, error.text);
    fputc('\n', stderr);
    return error.status == UB_BAD_INPUT ? UB_BAD_INPUT : UB_FAILED;
}
