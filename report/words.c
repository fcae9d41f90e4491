#include "report/report.h"

const char *const ub_operation_names[UB_OPERATIONS] = {"dispatch", "combine"};
const char *const ub_phase_names[UB_PHASES] = {"fixed",   "route", "count",  "send",
                                               "barrier", "wait",  "receive"};

const char *const ub_gpu_mode_names[] = {
    [UB_ONE_GRID] = "loopback", [UB_FORKED] = "processes", [UB_UNDER_MPIRUN] = "mpirun"};

const char *ub_basis_of(const ub_machine *machine)
{
    const ub_system *system = &machine->system;
    if (machine->backend != UB_BACKEND_SIM)
        return machine->gpus.is_emulated ? "emulated" : "measured";
    if (system->calibrated)
        return system->extrapolated ? "simulated, extrapolated" : "simulated";
    return system->extrapolated ? "simulated, uncalibrated, extrapolated"
                                : "simulated, uncalibrated";
}

const char *ub_routing_of(const ub_workload_options *options)
{
    return options->trace ? options->trace : options->routing ? options->routing : "uniform";
}

void ub_spell_count_lanes(int count_lanes, char text[16])
{
    snprintf(text, 16, count_lanes == UB_COUNT_LANES_AUTO ? "auto" : "%d", count_lanes);
}

void ub_print_text(FILE *out, const char *text)
{
    for (; *text; text++)
        fputc((unsigned char)*text < ' ' || *text == 0x7f ? '?' : *text, out);
}
