#include "backends/host/host.h"

#include "backends/host/rank.h"
#include "support/pool.h"

enum { PAGE_BYTES = 4096 };

const ub_costs ub_host_costs = {
    .lane_gb_per_s = 10, .latency_ns = 100, .poll_ns = 50, .entry_ns = 0.1};

typedef struct {
    const ub_host_options *options;
    const ub_group *group;
    ub_program *program;
    void *context;
    ub_mapping windows, gate;
    uint64_t window_stride;
    int64_t origin_ns;
} host_run;

static bool be_rank(void *context, int rank, ub_error *error)
{
    const host_run *run = context;
    const ub_shape *shape = &run->group->plan.shape;
    ub_host_seat seat = {
        .rank = rank,
        .windows = run->windows.base,
        .window_stride = run->window_stride,
        .gate = (ub_gate *)run->gate.base,
        .patience = {.timeout_ns = (int64_t)(run->options->timeout_s * 1e9),
                     .crowded = (int64_t)shape->ranks * shape->lanes > ub_core_count()},
        .origin_ns = run->origin_ns,
        .vector = run->options->vector,
    };
    return ub_host_rank_run(&seat, run->group, run->program, run->context, error);
}

bool ub_host_run(const ub_host_options *options, const ub_group *group, ub_program *program,
                 void *context, ub_error *error)
{
    const ub_shape *shape = &group->plan.shape;
    if (shape->rows.atomic_bytes > (uint32_t)options->vector->atomic_bytes)
        return ub_bad_input(error, "the plan needs atomic stores of %u bytes, but '%s' has %d",
                            shape->rows.atomic_bytes, options->vector->name,
                            options->vector->atomic_bytes);
    host_run run = {
        .options = options,
        .group = group,
        .program = program,
        .context = context,
        .window_stride = (group->plan.window_bytes + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES,
        .origin_ns = ub_now_ns(),
    };
    ub_pool ranks = {"rank", shape->ranks, shape->ranks, be_rank, NULL, &run, 0};
    /* The memory has no name: no other process can open it, and it goes with the last rank. */
    bool ok = ub_map(&run.windows, (uint64_t)shape->ranks, run.window_stride, UB_SHARED,
                     "the windows", error) &&
              ub_map(&run.gate, 1, sizeof(ub_gate), UB_SHARED, "the group", error) &&
              ub_pool_run(&ranks, error);
    ub_unmap(&run.windows);
    ub_unmap(&run.gate);
    return ok;
}
