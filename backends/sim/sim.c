#include "backends/sim/sim.h"

#include <string.h>

#include "backends/sim/world.h"

/* A lane uses about 2 KiB; the rest is for malloc and the dynamic linker. Stacks are a little over
 * a whole number of pages, so that their busy tops spread over the cache. */
#define LANE_STACK_BYTES ((8 << 10) + 320 + ub_fiber_overhead_bytes)
#define PROGRAM_STACK_BYTES ((256 << 10) + 320 + ub_fiber_overhead_bytes)

enum {
    RANKS,
    LANES,
    WATCHES,
    WINDOWS,
    SCRATCH,
    TABLES,
    SHARED,
    LANE_STACKS,
    PROGRAM_STACKS,
    MAPPINGS
};

typedef struct {
    sim_world world;
    ub_program *program;
    void *context;
    ub_mapping memory[MAPPINGS];
    int gathered, finished;
    bool failed;
    ub_error *error;
} sim_run;

ubep_topology ub_sim_topology(const ub_system *system, int ranks, uint8_t *hop_classes)
{
    for (int from = 0; from < ranks; from++)
        for (int to = 0; to < ranks; to++)
            hop_classes[(size_t)from * ranks + to] = (uint8_t)ub_system_hop_class(system, from, to);
    const ub_system_costs *costs = &system->costs;
    ubep_topology topology = {.size = sizeof topology,
                              .hop_classes = hop_classes,
                              .lane_gb_per_s = costs->lane_gb_per_s,
                              .poll_ns = costs->poll_ns,
                              .entry_ns = costs->entry_ns,
                              .in_flight = costs->in_flight,
                              .rank_in_flight = costs->rank_in_flight};
    for (int peer = 1; peer < ranks; peer++)
        topology.latency_ns += system->tiers[hop_classes[peer] - 1].latency_ns / ranks;
    return topology;
}

double ub_sim_memory_bytes(const ub_system *system, const ub_group_layout *layout)
{
    const ub_shape *shape = &layout->shape;
    double ranks = shape->ranks, lanes = ranks * shape->lanes;
    double rows = ranks * shape->max_tokens * shape->topk;
    double in_flight = lanes * system->costs.in_flight;
    if (system->costs.in_flight == UB_UNLIMITED || in_flight > rows)
        in_flight = rows;
    double transfer_bytes = 2.0 * sizeof(sim_transfer); /* ours, and the network's */
    return lanes * ((double)(LANE_STACK_BYTES + layout->scratch.bytes + sizeof(struct ub_lane))) +
           ranks * layout->workgroups * layout->shared.bytes +
           in_flight * (transfer_bytes + layout->combine.wire.bytes) +
           ranks * ranks * transfer_bytes;
}

static void launch(ubep_group *group, const ub_call *call)
{
    sim_rank *rank = (sim_rank *)group;
    ub_timing *timing = &group->timing;
    sim_world *world = rank->world;
    if (rank->is_dead)
        return;
    rank->call = call;
    rank->running = world->lanes_per_rank;
    rank->last = NULL;
    rank->table_filled = false;
    timing->start_ps = (uint64_t)world->now_ps;
    for (int lane = 0; lane < world->lanes_per_rank; lane++)
        sim_wake_lane(rank->lanes + lane, world->now_ps);
    sim_suspend(world, &rank->task, SIM_IDLE);
    timing->end_ps = (uint64_t)world->now_ps;
    if (rank->is_dead)
        return;
    memcpy(timing->phase_ps, rank->last->phase_ps, sizeof timing->phase_ps);
    timing->longest_send_ps = 0;
    for (int lane = 0; lane < world->lanes_per_rank; lane++)
        timing->longest_send_ps =
            sim_later(timing->longest_send_ps, rank->lanes[lane].phase_ps[UB_PHASE_SEND]);
}

static bool revive(ubep_group *group, ub_error *error)
{
    sim_rank *rank = (sim_rank *)group;
    (void)error;
    rank->gave_up = rank->world->stuck;
    rank->gathered = 0;
    return true;
}

static bool meet(ub_player *player)
{
    sim_rank *rank = (sim_rank *)player->group;
    sim_world *world = rank->world;
    sim_run *run = (sim_run *)world;
    if (world->stuck)
        return false;
    if (++run->gathered < world->rank_count) {
        sim_suspend(world, &rank->task, SIM_GATHERS);
        return !world->stuck;
    }
    /* In the order of the ranks, so that a call does not depend on who ended the last one. */
    run->gathered = 0;
    for (int index = 0; index < world->rank_count; index++)
        sim_wake_program(world->ranks + index, world->now_ps);
    sim_suspend(world, &rank->task, SIM_RUNS);
    return true;
}

static void pause_for(ub_player *player, int64_t ns)
{
    sim_rank *rank = (sim_rank *)player->group;
    sim_wake_program(rank, rank->world->now_ps + 1000 * ns);
    sim_suspend(rank->world, &rank->task, SIM_RUNS);
}

void ub_sim_kill(ub_player *player, int64_t after_ns)
{
    sim_rank *rank = (sim_rank *)player->group;
    sim_schedule_death(rank, rank->world->now_ps + 1000 * after_ns);
}

bool ub_sim_has_died(const ub_player *player)
{
    return ((const sim_rank *)player->group)->is_dead;
}

static void program_main(void *argument)
{
    sim_rank *rank = argument;
    sim_run *run = (sim_run *)rank->world;
    ub_error error;
    if (!run->program(&rank->player, run->context, &error) && !run->failed) {
        run->failed = true;
        *run->error = error;
    }
    run->finished++;
    sim_suspend(&run->world, &rank->task, SIM_IDLE);
}

static void *part(const sim_run *run, int mapping, uint64_t index, uint64_t count)
{
    return run->memory[mapping].base + index * (run->memory[mapping].bytes / count);
}

static bool map_memory(sim_run *run, const ub_group_layout *layout, ub_error *error)
{
    uint64_t ranks = (uint64_t)layout->shape.ranks, lanes = ranks * (uint64_t)layout->shape.lanes;
    /* The lanes take turns far faster than small pages could be looked up. */
    const struct {
        uint64_t count, bytes_each;
        ub_sharing use;
    } sizes[MAPPINGS] = {
        [RANKS] = {ranks, sizeof(sim_rank), UB_DENSE},
        [LANES] = {lanes, sizeof(struct ub_lane), UB_DENSE},
        [WATCHES] = {lanes, sizeof(sim_watch), UB_DENSE},
        [WINDOWS] = {ranks, layout->window_bytes, UB_PRIVATE},
        [SCRATCH] = {lanes, layout->scratch.bytes, UB_DENSE},
        [TABLES] = {ranks, layout->table_bytes, UB_DENSE},
        [SHARED] = {ranks * (uint64_t)layout->workgroups, layout->shared.bytes, UB_PRIVATE},
        [LANE_STACKS] = {lanes, LANE_STACK_BYTES, UB_DENSE},
        [PROGRAM_STACKS] = {ranks, PROGRAM_STACK_BYTES, UB_PRIVATE},
    };
    for (int i = 0; i < MAPPINGS; i++)
        if (!ub_map(run->memory + i, sizes[i].count, sizes[i].bytes_each, sizes[i].use,
                    "the simulated ranks", error))
            return false;
    run->world.ranks = (sim_rank *)run->memory[RANKS].base;
    run->world.lanes = (struct ub_lane *)run->memory[LANES].base;
    return true;
}

static void set_costs(sim_rank *rank, const ub_system *system, int index)
{
    const ub_fault_span *slow = ub_fault_span_of(&system->slowdowns.ranks, UB_NO_TIER, index);
    double factor = slow ? slow->value : 1;
    ub_system_costs *costs = &rank->costs;
    *costs = system->costs;
    costs->lane_gb_per_s /= factor;
    costs->memory_gb_per_s /= factor;
    costs->workgroup_gb_per_s /= factor;
    costs->pull_ns *= factor;
    costs->acquire_ns *= factor;
    costs->meet_ns *= factor;
    costs->step_ns *= factor;
    costs->poll_ns *= factor;
    costs->fence_ns *= factor;
    costs->barrier_ns *= factor;
    costs->entry_ns *= factor;
    costs->dispatch_ns *= factor;
    costs->combine_ns *= factor;
    rank->poll_ps = sim_ps(costs->poll_ns);
    rank->fence_ps = sim_ps(costs->fence_ns);
    rank->step_ps = sim_ps(costs->step_ns);
    rank->barrier_ps = sim_ps(costs->barrier_ns);
}

static bool open_rank(sim_run *run, const ub_design *design, int index, ub_error *error)
{
    static const ub_group_ops ops = {.launch = launch, .revive = revive};
    sim_world *world = &run->world;
    uint64_t ranks = (uint64_t)world->rank_count, lanes = ranks * (uint64_t)world->lanes_per_rank;
    uint64_t first_lane = (uint64_t)index * (uint64_t)world->lanes_per_rank;
    uint64_t workgroups = (uint64_t)design->layout.workgroups;
    sim_rank *rank = world->ranks + index;
    rank->world = world;
    rank->alarm_ps = rank->dies_ps = UB_NEVER_PS;
    set_costs(rank, world->system, index);
    rank->lanes = world->lanes + first_lane;
    rank->watches = part(run, WATCHES, first_lane, lanes);
    rank->window = part(run, WINDOWS, (uint64_t)index, ranks);
    rank->table = part(run, TABLES, (uint64_t)index, ranks);
    ub_fiber_make(&rank->task.fiber, part(run, PROGRAM_STACKS, (uint64_t)index, ranks),
                  PROGRAM_STACK_BYTES, program_main, rank);
    sim_wake_program(rank, 0);

    for (int i = 0; i < world->lanes_per_rank; i++) {
        struct ub_lane *lane = rank->lanes + i;
        lane->world = world;
        lane->home = rank;
        lane->rank = &rank->group.rank;
        lane->index = i;
        lane->scratch = part(run, SCRATCH, first_lane + (uint64_t)i, lanes);
        lane->place = ub_place_of_lane(&design->layout, i);
        lane->shared =
            part(run, SHARED, (uint64_t)index * workgroups + (uint64_t)lane->place.workgroup,
                 ranks * workgroups);
        ub_fiber_make(&lane->task.fiber, part(run, LANE_STACKS, first_lane + (uint64_t)i, lanes),
                      LANE_STACK_BYTES, sim_lane_main, lane);
    }
    rank->player = (ub_player){&rank->group, index, meet, pause_for, NULL};
    if (!ub_group_open(&rank->group, design, index, &ops, error))
        return false;
    ub_group_attach(&rank->group, run->memory[WINDOWS].base, design->layout.window_bytes);
    return true;
}

/* Nothing can happen any more, so every wait gives up. */
static void release_sleepers(sim_world *world)
{
    world->stuck = true;
    for (int index = 0; index < world->rank_count; index++) {
        sim_rank *rank = world->ranks + index;
        sim_give_up(rank);
        if (rank->task.state == SIM_GATHERS)
            sim_wake_program(rank, world->now_ps);
    }
}

static bool stacks_are_intact(const ub_mapping *stacks, uint64_t bytes_each)
{
    for (uint64_t at = 0; at < stacks->bytes; at += bytes_each)
        if (!ub_fiber_stack_is_intact(stacks->base + at))
            return false;
    return true;
}

static bool simulate(sim_run *run, const ub_design *design, ub_error *error)
{
    sim_world *world = &run->world;
    for (int index = 0; index < world->rank_count; index++)
        if (!open_rank(run, design, index, error))
            return false;
    sim_run_events(world);
    if (run->finished < world->rank_count) {
        release_sleepers(world);
        sim_run_events(world);
    }
    if (world->out_of_memory || run->finished < world->rank_count)
        return ub_failed(error, "the simulation ran out of memory");
    if (!stacks_are_intact(run->memory + LANE_STACKS, LANE_STACK_BYTES) ||
        !stacks_are_intact(run->memory + PROGRAM_STACKS, PROGRAM_STACK_BYTES))
        return ub_failed(error, "a simulated lane or rank overran its stack");
    return !run->failed;
}

bool ub_sim_run(const ub_sim_options *options, const ub_design *design, ub_program *program,
                void *context, ub_error *error)
{
    sim_run run = {
        .world = {.timeout_ps = options->timeout_ms * INT64_C(1000000000),
                  .system = options->system,
                  .vector = ub_vector_choose(NULL, error),
                  .network = ub_network_create(options->fabric, options->network, error),
                  .rank_count = design->layout.shape.ranks,
                  .lanes_per_rank = design->layout.shape.lanes},
        .program = program,
        .context = context,
        .error = error,
    };
    sim_world *world = &run.world;
    if (!world->network)
        return false;
    bool ok = map_memory(&run, &design->layout, error) && simulate(&run, design, error);

    sim_drop_agendas(world);
    for (int index = 0; world->ranks && index < world->rank_count; index++)
        ub_group_close(&world->ranks[index].group);
    for (int i = LANE_STACKS; i <= PROGRAM_STACKS; i++)
        ub_fiber_retire_stacks(run.memory[i].base, run.memory[i].bytes);
    for (int i = 0; i < MAPPINGS; i++)
        ub_unmap(run.memory + i);
    ub_calendar_free(&world->events);
    ub_unmap(&world->transfer_memory);
    free(world->starts.items);
    ub_network_destroy(world->network);
    return ok;
}
