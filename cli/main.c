#include <errno.h>
#include <string.h>

#include "cli/commands.h"
#include "experiments/cluster/cluster.h"
#include "report/escape.h"

static const struct {
    const char *name;
    bool (*run)(int argc, char **argv, ub_error *error);
    const char *help;
} commands[] = {
    {"replay", ub_replay_command,
     "run a routing trace, or generated routing, under several protocols"},
    {"trace", ub_trace_command, "describe a trace, convert it, or generate one"},
    {"plan", ub_plan_command, "size a service for a model, a load and limits on latency"},
    {"bench", ub_bench_command, "time the library on this host, beside MPI and a local floor"},
    {"place", ub_place_command, "place experts and replicas for a trace, and compare with EPLB"},
    {"balance", ub_balance_command, "say whether replicas and rebalancing would pay on a trace"},
    {"verify", ub_verify_command, "try the protocol on a memory that delays, reorders and tears"},
    {"calibrate", ub_calibrate_command, "fit a system's costs to measured times"},
    {"reproduce", ub_reproduce_command, "simulate the UBEP paper's figures, and compare"},
    {"systems", ub_systems_command,
     "list the simulated systems, or show one's values and their sources"},
    {"doctor", ub_doctor_command, "say what works on this machine, and what to fix"},
};

enum { COMMANDS = sizeof commands / sizeof *commands };

static void print_usage(FILE *out)
{
    fputs("usage: ubep COMMAND [options]\n\n"
          "Dispatch and combine for mixture-of-experts models, simulated or for real.\n\n",
          out);
    for (int i = 0; i < COMMANDS; i++)
        fprintf(out, "  %-10s %s\n", commands[i].name, commands[i].help);
    fputs("\n'ubep help COMMAND' lists a command's options; 'ubep doctor' says what works here.\n",
          out);
}

static bool run(int argc, char **argv, ub_error *error)
{
    if (argc < 2) {
        print_usage(stderr);
        return ub_bad_input(error, "no command given");
    }
    if (strcmp(argv[1], "help") == 0) { /* `ubep help WORDS` is `ubep WORDS --help` */
        memmove(argv + 1, argv + 2, (size_t)(argc - 2) * sizeof *argv);
        argv[argc - 1] = "--help";
    }
    const char *command = argv[1];
    for (int i = 0; i < COMMANDS; i++)
        if (strcmp(command, commands[i].name) == 0)
            return commands[i].run(argc - 1, argv + 1, error);
    if (strcmp(command, "--help") == 0 || strcmp(command, "-h") == 0 ||
        strcmp(command, "help") == 0)
        print_usage(stdout);
    else if (strcmp(command, "--version") == 0)
        printf("ubep %s, %s SimGrid, with GSL\n", UB_VERSION, UB_HAVE_SIMGRID ? "with" : "without");
    else
        return ub_bad_input(error, "unknown command '%s'; 'ubep --help' lists the commands",
                            command);
    return true;
}

int main(int argc, char **argv)
{
    ub_error error;
    bool ok = run(argc, argv, &error) &&
              ((fflush(stdout) == 0 && !ferror(stdout)) ||
               ub_failed(&error, "cannot write the output: %s", strerror(errno)));
    ub_cluster_leave(ok);
    if (ok)
        return UB_OK;
    fputs("ubep: ", stderr);
    ub_print_text(stderr, error.text);
    fputc('\n', stderr);
    return error.status == UB_BAD_INPUT ? UB_BAD_INPUT : UB_FAILED;
}
