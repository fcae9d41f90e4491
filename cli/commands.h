/* The tool's commands. argv[0] is the command's name. */
#ifndef UB_CLI_COMMANDS_H
#define UB_CLI_COMMANDS_H

#include "support/error.h"

bool ub_replay_command(int argc, char **argv, ub_error *error);
bool ub_trace_command(int argc, char **argv, ub_error *error);
bool ub_bench_command(int argc, char **argv, ub_error *error);
bool ub_place_command(int argc, char **argv, ub_error *error);
bool ub_balance_command(int argc, char **argv, ub_error *error);
bool ub_verify_command(int argc, char **argv, ub_error *error);
bool ub_calibrate_command(int argc, char **argv, ub_error *error);
bool ub_plan_command(int argc, char **argv, ub_error *error);
bool ub_reproduce_command(int argc, char **argv, ub_error *error);
bool ub_systems_command(int argc, char **argv, ub_error *error);
bool ub_doctor_command(int argc, char **argv, ub_error *error);

#endif
