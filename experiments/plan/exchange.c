/* A deployment's dispatch and combine, as the library would lay them out. */
#include <math.h>

#include "experiments/plan/defaults.h"
#include "experiments/plan/hardware.h"
#include "experiments/plan/layer.h"

static int layout_of(int preset)
{
    return ub_preset_table[preset].switches.output_layout;
}

int ub_engine_layout(const ub_deployment *what)
{
    return layout_of(ub_group_protocol(what->site, what->ranks));
}

bool ub_forwards_in_nodes(const ub_deployment *what)
{
    return what->is_prefill && ub_nic_of(&what->site->system, what->ranks);
}

ub_placed_batch ub_placed_batch_of(const ub_deployment *what, const int32_t *slot_expert,
                                   const int32_t *ids)
{
    const ub_model *model = &what->served->model;
    return (ub_placed_batch){.ranks = what->ranks,
                             .slots_per_rank = what->slots_per_rank,
                             .experts = model->experts + ub_routes_shared(what),
                             .tokens = ub_tokens_of(what),
                             .topk = model->topk + ub_routes_shared(what),
                             .slot_expert = slot_expert,
                             .ids = ids,
                             .rule = what->replicas};
}

bool ub_exchange_design(ub_replay *replay, const ub_deployment *what, ub_error *error)
{
    ub_placed_batch shape = ub_placed_batch_of(what, NULL, NULL);
    replay->options.protocols = ub_preset_table[what->protocol].name;
    replay->options.switches = UB_NO_SWITCHES;
    replay->options.switches.replicas = what->replicas ? what->replicas : UB_UNSET;
    replay->options.never_streams = true; /* engines overlap a round's two halves with other work */
    int layout = ub_engine_layout(what);
    if (layout != layout_of(what->protocol)) {
        replay->options.switches.output_layout = layout;
        replay->options.switches.dedup = true; /* one of the two is by rank, which needs it */
    }
    replay->dtype = ub_row_dtype(what);
    replay->workload = (ub_workload){.hidden = what->served->model.hidden,
                                     .experts = shape.experts,
                                     .topk = shape.topk,
                                     .ranks = what->ranks,
                                     .tokens = ub_tokens_of(what),
                                     .slots_per_rank = what->slots_per_rank};
    return ub_replay_add_protocols(replay, error);
}

/* Building a fabric takes far longer than an estimate, and the layout does not need one. */
static bool lay_out(ub_exchange *exchange, const ub_deployment *what, ub_error *error)
{
    const ub_system *system = &what->site->system;
    ub_replay replay = {.machine = {.backend = ub_backend_table + UB_ON_SIM,
                                    .ops = &ub_sim_entries,
                                    .payload = UB_PAYLOAD_FULL,
                                    .ranks = what->ranks,
                                    .lanes = system->lanes,
                                    .workgroup_lanes = system->workgroup_lanes,
                                    .atomic_bytes = system->atomic_bytes,
                                    .topology = {.size = sizeof(ubep_topology),
                                                 .lane_gb_per_s = system->costs.lane_gb_per_s,
                                                 .in_flight = system->costs.in_flight,
                                                 .rank_in_flight = system->costs.rank_in_flight}}};
    bool ok = ub_exchange_design(&replay, what, error);
    exchange->layout = replay.protocols->design.layout;
    ub_notes_free(&replay.notes);
    return ok;
}

bool ub_exchange_open(ub_exchange *exchange, const ub_deployment *what, ub_error *error)
{
    exchange->placement = ub_sample_place(&what->served->sample, what->ranks, what->slots_per_rank,
                                          ub_routes_shared(what));
    if (!exchange->placement)
        return ub_failed(error, "out of memory");
    if (!ub_faults_parse(&exchange->faults, &what->site->faults, &what->site->system, what->ranks,
                         error))
        return false;
    const ub_fault_spans *slow = &exchange->faults.slowdowns.ranks;
    exchange->slowest_factor = 1;
    for (int i = 0; i < slow->count; i++)
        exchange->slowest_factor = fmax(exchange->slowest_factor, slow->items[i].value);
    return lay_out(exchange, what, error);
}
