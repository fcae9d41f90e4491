#include "report/report.h"

static void print_ratio(FILE *out, const ub_protocol_result *over, const ub_protocol_result *under)
{
    if (over && under)
        fprintf(out, " %9.2fx",
                over->operations[UB_OPERATIONS].p50 / under->operations[UB_OPERATIONS].p50);
    else
        fprintf(out, " %10s", "-");
}

void ub_bench_table(FILE *out, const ub_replay *replay)
{
    fputs("          dispatch   combine   -- round trip --     speed       time\n"
          "protocol    p50 us    p50 us    p50 us   p99 us     vs mpi   vs floor  check\n",
          out);
    for (int i = 0; i < replay->protocol_count; i++) {
        const ub_protocol_result *protocol = replay->protocols + i;
        const ub_summary *times = protocol->operations;
        fprintf(out, "%-8s %9.1f %9.1f %9.1f %8.1f", protocol->name, times[UB_DISPATCH].p50,
                times[UB_COMBINE].p50, times[UB_OPERATIONS].p50, times[UB_OPERATIONS].p99);
        print_ratio(out, ub_replay_find(replay, UB_BY_MPI), protocol);
        print_ratio(out, protocol, ub_replay_find(replay, UB_BY_FLOOR));
        fprintf(out, "  %s\n", protocol->verified ? "verified" : "FAILED");
    }
}

void ub_bench_csv(FILE *out, const ub_replay *replay)
{
    const ub_workload *workload = &replay->workload;
    const ub_workload_options *options = &replay->options.workload;
    fputs(
        "system,protocol,op,ranks,tokens,hidden,topk,experts,dtype,routing,latency_us,use,source\n",
        out);
    for (int i = 0; i < replay->protocol_count; i++)
        for (int operation = 0; operation < UB_OPERATIONS; operation++) {
            const ub_protocol_result *protocol = replay->protocols + i;
            /* Only a preset as it stands can shape a model's parameters. */
            bool is_preset =
                protocol->mover == UB_BY_LIBRARY && !ub_switches_any(replay->options.switches);
            fprintf(out, "%s,%s,%s,%d,%d,%d,%d,%d,%s", ub_backend_names[replay->machine.backend],
                    protocol->name, ub_operation_names[operation], workload->ranks,
                    workload->tokens, workload->hidden, workload->topk, workload->experts,
                    ub_dtype_names[operation == UB_DISPATCH ? replay->dtype : UB_DTYPE_BF16]);
            ub_csv_cell(out, ub_routing_of(options));
            fprintf(out, ",%.3f,%s,ubep bench (schema 1): median of %d rounds; %s; lanes %d\n",
                    protocol->operations[operation].p50, is_preset ? "fit" : "context",
                    protocol->calls, replay->machine.vector->name, replay->machine.lanes);
        }
}
