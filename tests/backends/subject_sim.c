#include "backends/sim/sim.h"
#include "tests/backends/subject.h"

uint32_t subject_atomic_bytes(int variant)
{
    static const uint32_t widths[] = {8, 16, 128, 512};
    return widths[variant % 4];
}

bool subject_run(int variant, bool will_hang, const ub_group *group, ub_program *program,
                 void *context, ub_error *error)
{
    (void)will_hang;
    /* Small nodes, so that a few ranks have all three distances between them. */
    const char *settings[] = {"node.ranks=4", variant % 3 ? "in_flight=2" : "in_flight=unlimited"};
    ub_system system;
    if (!ub_system_load(&system, "cm384", settings, 2, error))
        return false;
    ub_fabric *fabric = ub_fabric_create(&system, group->plan.shape.ranks, error);
    if (!fabric)
        return false;
    ub_sim_options options = {&system, fabric, UB_NETWORK_PORT};
    bool ok = ub_sim_run(&options, group, program, context, error);
    ub_fabric_destroy(fabric);
    return ok;
}
