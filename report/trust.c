/* How far a simulated result can be trusted, in words. */
#include "experiments/trust.h"
#include "report/report.h"

bool ub_has_measured_error(const ub_machine *machine)
{
    return machine->backend == UB_BACKEND_SIM && machine->system.calibrated &&
           machine->system.calibration.calls[0];
}

void ub_print_trust(FILE *out, const ub_replay *replay)
{
    const ub_calibration *range = &replay->machine.system.calibration;
    if (!ub_has_measured_error(&replay->machine))
        return;
    fprintf(out, "\n%-18s %-30s %s\n", "calibrated range", "dispatch", "combine");
    for (int i = 0; i < replay->protocol_count; i++) {
        fprintf(out, "%-18s", replay->protocols[i].name);
        for (int operation = 0; operation < UB_OPERATIONS; operation++) {
            ub_trust trust = ub_trust_of(replay, replay->protocols + i, operation);
            fprintf(out, " %s%-*s", trust.is_inside ? "inside" : "outside: ",
                    operation != UB_DISPATCH ? 0
                    : trust.is_inside        ? 24
                                             : 21,
                    trust.outside);
        }
        fputc('\n', out);
    }
    if (range->test_rows)
        fprintf(out,
                "Inside it, the error on %d held-out measurements is %.1f%% on average and %.1f%% "
                "at worst.\n",
                range->test_rows, range->test_error, range->test_worst);
    else
        fprintf(out,
                "Inside it, the error on the %d fitted measurements is %.1f%% on average; none was "
                "held out.\n",
                range->fit_rows, range->fit_error);
    fputs("Outside it, a time is a prediction whose error is unknown.\n", out);
}
