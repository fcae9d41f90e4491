/* A replay on a simulated system. */
#include <stdlib.h>

#include "backends/sim/sim.h"
#include "experiments/cluster/cluster.h"
#include "experiments/replay/machine.h"
#include "simmodel/system_file.h"

enum { DEFAULT_RANKS = 64 };
_Static_assert((int)UB_MAX_SYSTEM_RANKS <= UB_MAX_MACHINE_RANKS, "a system is a machine");
static const char default_system[] = "cm384";

static bool run_program(const ub_machine *machine, const ub_design *design, ub_program *program,
                        void *context, ub_error *error)
{
    ub_sim_options options = {&machine->system, machine->fabric, machine->network,
                              machine->timeout_ms};
    return ub_sim_run(&options, design, program, context, error);
}

static double memory_bytes(const ub_machine *machine, const ub_group_layout *layout)
{
    return ub_sim_memory_bytes(&machine->system, layout);
}

static bool floor_ns(const ub_machine *machine, const uint64_t *bytes, double *floor,
                     ub_error *error)
{
    return ub_fabric_floor_ns(machine->fabric, bytes, floor, error);
}

static bool slow_down(ub_machine *copy, const ub_slowdowns *slowdowns, ub_error *error)
{
    copy->topology.hop_classes = NULL; /* the original's to free */
    copy->evidence = NULL;
    copy->system.slowdowns = *slowdowns;
    copy->fabric = ub_fabric_create(&copy->system, copy->ranks, error);
    return copy->fabric != NULL;
}

static void close_sim(ub_machine *machine)
{
    ub_fabric_destroy(machine->fabric);
    free(machine->evidence);
    free((void *)machine->topology.hop_classes);
}

static bool open_sim(ub_machine *machine, const ub_machine_options *options, ub_notes *notes,
                     ub_error *error)
{
    ub_system *system = &machine->system;
    ub_system_file file;
    if (!ub_system_file_load(&file, options->system ? options->system : default_system,
                             options->settings, options->setting_count, error))
        return false;
    *system = file.system;
    machine->evidence = ub_evidence_create(&file, error);
    if (!machine->evidence)
        return false;
    int ranks = options->ranks;
    if (ranks && !ub_system_check_ranks(system, ranks, error))
        return false;
    if (!options->system)
        ub_assume(notes, "No --system: assumed %s.", default_system);
    if (!ranks) {
        ranks = system->max_ranks < DEFAULT_RANKS ? system->max_ranks : DEFAULT_RANKS;
        ub_assume(notes, "No --ranks: assumed %d.", ranks);
    }
    if (options->has_faults && options->vector)
        ub_note(notes, "--vector has no effect on a simulation.");
    if (!options->has_faults && (options->vector || options->timeout_s))
        ub_note(notes, "--vector and --timeout have no effect on a simulation.");
    if (options->lanes)
        system->lanes = options->lanes;

    machine->payload = options->payload == UB_UNSET ? UB_PAYLOAD_TAGGED : options->payload;
    machine->network = options->network == UB_NETWORK_FLOW ? UB_NETWORK_FLOW : UB_NETWORK_PORT;
    machine->ranks = ranks;
    machine->lanes = system->lanes;
    machine->workgroup_lanes = system->workgroup_lanes;
    machine->atomic_bytes = system->atomic_bytes;
    uint8_t *hop_classes = malloc((size_t)ranks * (size_t)ranks);
    if (!hop_classes)
        return ub_failed(error, "out of memory");
    machine->topology = ub_sim_topology(system, ranks, hop_classes);
    machine->fabric = ub_fabric_create(system, ranks, error);
    return machine->fabric != NULL;
}

static bool join(const char *trace, int argc, char **argv, ub_error *error)
{
    (void)argc, (void)argv;
    return ub_cluster_join(trace, error);
}

const ub_backend_ops ub_sim_entries = {
    .open = open_sim,
    .design = ub_design_for_cpu,
    .play = ub_play_with_library,
    .run = run_program,
    .memory_bytes = memory_bytes,
    .floor_ns = floor_ns,
    .slow_down = slow_down,
    .kill = ub_sim_kill,
    .has_died = ub_sim_has_died,
    .join = join,
    .close = close_sim,
};
