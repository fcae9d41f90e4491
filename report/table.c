#include <math.h>

#include "report/report.h"

void ub_table_begin(FILE *out, const ub_replay *replay)
{
    ub_print_setting(out, replay);
    if (ub_has_dead_rank(replay)) {
        ub_timeout_table_begin(out, replay);
        return;
    }
    fputs("          ------ dispatch, us ------  ------ combine, us -------\n"
          "protocol      mean      p99    floor      mean      p99    floor  total us     gain  "
          "check\n",
          out);
}

void ub_table_row(FILE *out, const ub_replay *replay, const ub_protocol_result *protocol)
{
    if (ub_has_dead_rank(replay)) {
        ub_timeout_table_row(out, replay, protocol);
        return;
    }
    double total_us = 0;
    fprintf(out, "%-8s", protocol->name);
    for (int operation = 0; operation < UB_OPERATIONS; operation++) {
        const ub_summary *summary = protocol->operations + operation;
        fprintf(out, " %9.1f %8.1f", summary->mean, summary->p99);
        if (replay->machine.ops->floor_ns)
            fprintf(out, " %8.1f", summary->floor_us);
        else
            fprintf(out, " %8s", "-");
        total_us += summary->mean;
    }
    fprintf(out, " %9.1f", total_us);
    if (protocol == replay->protocols)
        fprintf(out, " %8s", "-");
    else
        fprintf(out, " %+7.1f%%", /* adding 0 turns -0 into +0 */
                round(1000 * ub_replay_gain(replay, protocol, UB_OPERATIONS)) / 10 + 0.0);
    fprintf(out, "  %s\n", protocol->verified ? "verified" : "FAILED");
}

static void print_phases(FILE *out, const ub_replay *replay)
{
    fprintf(out, "\n%-18s", "slowest lane, us");
    for (int phase = 0; phase < UB_PHASES; phase++)
        fprintf(out, " %8s", ub_phase_names[phase]);
    fputc('\n', out);
    for (int operation = 0; operation < UB_OPERATIONS; operation++)
        for (int i = 0; i < replay->protocol_count; i++) {
            const ub_protocol_result *protocol = replay->protocols + i;
            fprintf(out, "%-9s %-8s", i == 0 ? ub_operation_names[operation] : "", protocol->name);
            for (int phase = 0; phase < UB_PHASES; phase++)
                fprintf(out, " %8.1f", protocol->operations[operation].phase_us[phase]);
            fputc('\n', out);
        }
}

void ub_print_switches(FILE *out, const ub_replay *replay)
{
    static const char line[] = "%-9s %-9s %-13s %-12s %-6s %-7s %-8s %-7s %s\n";
    fputc('\n', out);
    fprintf(out, line, "switches", "sync", "schedule", "count-lanes", "dedup", "layout", "combine",
            "bundle", "overlap");
    for (int i = 0; i < replay->protocol_count; i++) {
        const ub_switches *switches = &replay->protocols[i].design.plan.switches;
        char count_lanes[16];
        ub_spell_count_lanes(switches->count_lanes, count_lanes);
        fprintf(out, line, replay->protocols[i].name, ub_sync_names[switches->sync],
                ub_schedule_names[switches->schedule], count_lanes,
                ub_off_on_names[switches->dedup], ub_layout_names[switches->layout],
                ub_combine_names[switches->combine], ub_off_on_names[switches->bundle],
                ub_off_on_names[switches->overlap]);
    }
}

void ub_table_end(FILE *out, const ub_replay *replay)
{
    if (ub_has_dead_rank(replay)) {
        ub_print_switches(out, replay);
        return;
    }
    if (replay->protocol_count > 1)
        fprintf(out, "gain = %s's total / this total - 1\n", replay->protocols[0].name);
    ub_print_trust(out, replay);
    if (replay->has_faults)
        ub_print_p99_changes(out, replay);
    if (ub_has_phases(replay))
        print_phases(out, replay);
    ub_print_switches(out, replay);
    if (replay->has_controls)
        ub_print_controls(out, replay);
}
