/* A layer on the simulator: each rank dispatches when its attention ends, runs the experts that got
 * rows, and combines. Nothing holds the ranks together but the protocol. */
#include <math.h>
#include <stdlib.h>

#include "experiments/harness/load.h"
#include "experiments/plan/layer.h"

/* One batch is simulated. The experts' time swings more, and is cheap, so it is a mean of several.
 */
enum { DRAWS = 16 };

typedef struct {
    double ready_us, experts_us; /* given */
    double computed_us, end_us;  /* from the common start */
} rank_times;

typedef struct {
    const ub_deployment *what;
    ub_exchange exchange;
    ub_reference reference;
    int32_t *ids;
    int *slot_rows;
    rank_times *ranks;
} layer_run;

static double slowness_of(const layer_run *run, int rank)
{
    const ub_fault_span *slow =
        ub_fault_span_of(&run->exchange.faults.slowdowns.ranks, UB_NO_TIER, rank);
    return slow ? slow->value : 1;
}

static void route(layer_run *run, int draw)
{
    const ub_layer_placement *placement = run->exchange.placement;
    int tokens = ub_tokens_of(run->what), picks = tokens * placement->topk;
    for (int rank = 0; rank < placement->ranks; rank++) {
        int32_t *ids = run->ids + (size_t)rank * picks;
        ub_sample_draw(&run->what->served->sample, placement, draw, rank, tokens, ids);
        for (int pick = 0; pick < picks; pick++) {
            if (ids[pick] >= 0)
                run->slot_rows[ub_replica_slot(&placement->replicas, ids[pick], rank,
                                               pick / placement->topk)]++;
        }
    }
}

/* Sets every rank's time for one batch, and gives the longest. */
static double time_experts(layer_run *run, int draw, double *mean_us)
{
    const ub_deployment *what = run->what;
    double busiest_us = 0;
    route(run, draw);
    int *slot_rows = run->slot_rows;
    for (int rank = 0; rank < what->ranks; rank++) {
        int rows = 0, experts = 0;
        for (int slot = 0; slot < what->slots_per_rank; slot++, slot_rows++) {
            rows += *slot_rows;
            experts += *slot_rows > 0;
            *slot_rows = 0;
        }
        double healthy_us = ub_experts_us(what, experts, rows);
        *mean_us += healthy_us / what->ranks;
        run->ranks[rank].experts_us = slowness_of(run, rank) * healthy_us;
        busiest_us = fmax(busiest_us, run->ranks[rank].experts_us);
    }
    return busiest_us;
}

/* Gives the longest time of the last batch, which stays in the run. */
static double average_experts(layer_run *run, ub_layer *layer)
{
    double busiest_us = 0, squares = 0;
    for (int draw = 0; draw < DRAWS; draw++) {
        busiest_us = time_experts(run, draw, &layer->mean_us);
        layer->busiest_us += busiest_us / DRAWS;
        squares += busiest_us * busiest_us / DRAWS;
    }
    layer->mean_us /= DRAWS;
    layer->deviation_us = sqrt(fmax(0, squares - layer->busiest_us * layer->busiest_us));
    return busiest_us;
}

static bool play_layer(ub_player *player, ub_driver *driver, const layer_run *run, ub_error *error)
{
    rank_times *mine = run->ranks + player->rank;
    const ub_timing *timing = &player->group->timing;
    ub_driver_begin(driver, &run->reference);
    player->pause(player, llround(1e3 * mine->ready_us));
    if (!ub_driver_call(driver, UB_DISPATCH_SEND, UB_DISPATCH_RECEIVE, error) ||
        !ub_driver_check_rows(driver, error) || !ub_driver_run_experts(driver, error))
        return false;
    player->pause(player, llround(1e3 * mine->experts_us));
    if (!ub_driver_call(driver, UB_COMBINE_SEND, UB_COMBINE_RECEIVE, error))
        return false;
    mine->computed_us = (double)timing->start_ps / 1e6;
    mine->end_us = (double)timing->end_ps / 1e6;
    return ub_meet(player, error) && ub_driver_check_sums(driver, error);
}

static bool play(ub_player *player, void *context, ub_error *error)
{
    ub_driver driver;
    bool ok = ub_driver_open(&driver, player, error) && play_layer(player, &driver, context, error);
    ub_driver_close(&driver);
    return ok;
}

static bool open_machine(ub_replay *replay, const layer_run *run, ub_error *error)
{
    const ub_system_choice *choice = &run->what->site->choice;
    ub_machine_options options = {.providers = &ub_tool_providers,
                                  .backend = UB_ON_SIM,
                                  .ranks = run->what->ranks,
                                  .system = choice->name,
                                  .settings = choice->settings,
                                  .setting_count = choice->setting_count,
                                  .network = UB_UNSET,
                                  .payload = UB_UNSET};
    replay->has_faults = ub_faults_are_given(&run->what->site->faults);
    if (!ub_machine_open(&replay->machine, &options, &replay->notes, error) ||
        (replay->has_faults && !ub_machine_open_faulty(&replay->faulty, &replay->machine,
                                                       &run->exchange.faults.slowdowns, 0, error)))
        return false;
    replay->faulty.timeout_ms = 0; /* a slow rank is waited for, however slow */
    return ub_exchange_design(replay, run->what, run->exchange.placement, error);
}

static bool run_layer(ub_replay *replay, layer_run *run, ub_layer *layer, ub_error *error)
{
    const ub_deployment *what = run->what;
    double busiest_us = average_experts(run, layer), ready_us = 0, computed_us = 0, end_us = 0;
    for (int rank = 0; rank < what->ranks; rank++)
        run->ranks[rank].ready_us = (slowness_of(run, rank) - 1) * ub_before_dispatch_us(what);

    const ub_machine *machine = replay->has_faults ? &replay->faulty : &replay->machine;
    ub_design *design = &replay->protocols->design;
    design->config.placement = run->exchange.placement->slot_expert;
    ub_load load = {0};
    if (!ub_load_cover(&load, &run->reference, &design->layout.shape, error) ||
        !ub_group_layout_narrow(&design->layout, load, error) ||
        !machine->ops->run(machine, design, play, run, error))
        return false;
    for (int rank = 0; rank < what->ranks; rank++) {
        ready_us = fmax(ready_us, run->ranks[rank].ready_us);
        computed_us = fmax(computed_us, run->ranks[rank].computed_us);
        end_us = fmax(end_us, run->ranks[rank].end_us);
    }
    layer->dispatch_us = fmax(0, computed_us - busiest_us - ready_us);
    layer->combine_us = end_us - computed_us;
    return true;
}

bool ub_layer_simulate(const ub_deployment *what, ub_layer *layer, ub_error *error)
{
    layer_run run = {.what = what};
    ub_replay replay = {0};
    *layer = (ub_layer){0};
    bool ok = ub_exchange_open(&run.exchange, what, error) && open_machine(&replay, &run, error);
    if (ok) {
        size_t ranks = (size_t)what->ranks;
        size_t picks = ranks * (size_t)ub_tokens_of(what) * (size_t)run.exchange.placement->topk;
        run.slot_rows = calloc(ranks * (size_t)what->slots_per_rank, sizeof *run.slot_rows);
        run.ranks = calloc(ranks, sizeof *run.ranks);
        run.reference = ub_reference_for(&replay.protocols->design.layout);
        run.reference.ids = run.ids = calloc(picks, sizeof *run.ids);
        run.reference.deliveries = calloc(picks, sizeof *run.reference.deliveries);
        run.reference.slot_expert = run.exchange.placement->slot_expert;
        run.reference.seed = what->served->sample.seed;
        ok = run.slot_rows && run.ranks && run.ids && run.reference.deliveries
                 ? run_layer(&replay, &run, layer, error)
                 : ub_failed(error, "out of memory");
    }
    free(run.slot_rows);
    free(run.ranks);
    free(run.ids);
    free((void *)run.reference.deliveries);
    ub_replay_close(&replay);
    return ok;
}
