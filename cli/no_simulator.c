/* In place of the commands that need the simulator. */
#include "cli/commands.h"

bool ub_calibrate_command(int argc, char **argv, ub_error *error)
{
    (void)argc;
    return ub_bad_input(error,
                        "this build cannot %s: install libsimgrid-dev, "
                        "and build again",
                        argv[0]);
}

bool ub_reproduce_command(int argc, char **argv, ub_error *error)
{
    return ub_calibrate_command(argc, argv, error);
}

bool ub_plan_command(int argc, char **argv, ub_error *error)
{
    return ub_calibrate_command(argc, argv, error);
}

bool ub_balance_command(int argc, char **argv, ub_error *error)
{
    return ub_calibrate_command(argc, argv, error);
}
