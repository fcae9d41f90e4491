/* A layer on the simulator: each rank dispatches when its attention ends, runs the experts that got
 * rows, and combines. Nothing holds the ranks together but the protocol. */
#include <math.h>
#include <stdlib.h>

#include "experiments/cluster/sweep.h"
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
    ub_faults faults;
    ub_reference reference;
    uint32_t *slot_rows;
    rank_times *ranks;
} layer_run;

static double slowness_of(const ub_faults *faults, int rank)
{
    const ub_fault_span *slow = ub_fault_span_of(&faults->slowdowns.ranks, UB_NO_TIER, rank);
    return slow ? slow->value : 1;
}

double ub_rank_experts_us(const ub_deployment *what, const uint32_t *slot_rows)
{
    double rows = 0, experts = 0;
    for (int slot = 0; slot < what->slots_per_rank; slot++) {
        rows += slot_rows[slot];
        experts += slot_rows[slot] > 0;
    }
    return ub_experts_us(what, experts, rows);
}

/* ---- one batch ---- */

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
                                                       &run->faults.slowdowns, 0, error)))
        return false;
    replay->faulty.timeout_ms = 0; /* a slow rank is waited for, however slow */
    return ub_exchange_design(replay, run->what, error);
}

/* The experts' times came from a prediction of where the rows go. It uses up those counts. */
static bool check_prediction(layer_run *run, size_t picks, ub_error *error)
{
    for (size_t pick = 0; pick < picks; pick++) {
        int slot = run->reference.deliveries[pick] - 1;
        if (slot >= 0 && run->slot_rows[slot]-- == 0)
            return ub_failed(error, "slot %d got more rows than were predicted", slot);
    }
    return true;
}

static bool run_layer(ub_replay *replay, layer_run *run, ub_layer *layer, ub_error *error)
{
    const ub_deployment *what = run->what;
    double busiest_us = 0, ready_us = 0, computed_us = 0, end_us = 0;
    for (int rank = 0; rank < what->ranks; rank++) {
        double slowness = slowness_of(&run->faults, rank);
        run->ranks[rank].ready_us = (slowness - 1) * ub_before_dispatch_us(what);
        run->ranks[rank].experts_us =
            slowness *
            ub_rank_experts_us(what, run->slot_rows + (size_t)rank * (size_t)what->slots_per_rank);
    }
    const ub_machine *machine = replay->has_faults ? &replay->faulty : &replay->machine;
    ub_design *design = &replay->protocols->design;
    design->config.placement = run->reference.slot_expert;
    ub_load load = {0};
    if (!ub_load_cover(&load, &run->reference, &design->layout.shape, error) ||
        !ub_group_layout_narrow(&design->layout, load, error) ||
        !machine->ops->run(machine, design, play, run, error))
        return false;
    for (int rank = 0; rank < what->ranks; rank++) {
        busiest_us = fmax(busiest_us, run->ranks[rank].experts_us);
        ready_us = fmax(ready_us, run->ranks[rank].ready_us);
        computed_us = fmax(computed_us, run->ranks[rank].computed_us);
        end_us = fmax(end_us, run->ranks[rank].end_us);
    }
    layer->dispatch_us = fmax(0, computed_us - busiest_us - ready_us);
    layer->combine_us = end_us - computed_us;
    return true;
}

static size_t picks_of(const ub_placed_batch *batch)
{
    return (size_t)batch->ranks * (size_t)batch->tokens * (size_t)batch->topk;
}

static uint32_t *new_slot_rows(const ub_deployment *what)
{
    return calloc((size_t)what->ranks * (size_t)what->slots_per_rank, sizeof(uint32_t));
}

bool ub_layer_play(const ub_deployment *what, const ub_placed_batch *batch, ub_layer *layer,
                   ub_error *error)
{
    layer_run run = {.what = what};
    ub_replay replay = {0};
    bool ok = ub_faults_parse(&run.faults, &what->site->faults, &what->site->system, what->ranks,
                              error) &&
              open_machine(&replay, &run, error);
    if (ok) {
        run.slot_rows = new_slot_rows(what);
        run.ranks = calloc((size_t)what->ranks, sizeof *run.ranks);
        run.reference = ub_reference_for(&replay.protocols->design.layout);
        run.reference.ids = batch->ids;
        run.reference.deliveries = calloc(picks_of(batch), sizeof *run.reference.deliveries);
        run.reference.slot_expert = batch->slot_expert;
        run.reference.seed = what->served->sample.seed;
        ub_placed_batch here = *batch;
        here.hop_classes = replay.machine.topology.hop_classes;
        ok = run.slot_rows && run.ranks && run.reference.deliveries &&
                     ub_count_slot_rows(&here, run.slot_rows)
                 ? run_layer(&replay, &run, layer, error) &&
                       check_prediction(&run, picks_of(batch), error)
                 : ub_failed(error, "out of memory");
    }
    free(run.slot_rows);
    free(run.ranks);
    free((void *)run.reference.deliveries);
    ub_replay_close(&replay);
    return ok;
}

/* ---- batches drawn from the planner's sample ---- */

/* Leaves the last batch in `ids`, which are those of `batch`. */
static bool average_experts(const ub_deployment *what, const ub_exchange *exchange,
                            const ub_placed_batch *batch, int32_t *ids, ub_layer *layer)
{
    uint32_t *slot_rows = new_slot_rows(what);
    size_t picks = picks_of(batch) / (size_t)what->ranks;
    double squares = 0;
    bool ok = slot_rows;
    for (int draw = 0; ok && draw < DRAWS; draw++) {
        double busiest_us = 0;
        for (int rank = 0; rank < what->ranks; rank++)
            ub_sample_draw(&what->served->sample, exchange->placement, draw, rank, batch->tokens,
                           ids + (size_t)rank * picks);
        ok = ub_count_slot_rows(batch, slot_rows);
        for (int rank = 0; rank < what->ranks; rank++) {
            double healthy_us =
                ub_rank_experts_us(what, slot_rows + (size_t)rank * (size_t)what->slots_per_rank);
            layer->mean_us += healthy_us / what->ranks;
            busiest_us = fmax(busiest_us, slowness_of(&exchange->faults, rank) * healthy_us);
        }
        layer->busiest_us += busiest_us / DRAWS;
        squares += busiest_us * busiest_us / DRAWS;
    }
    layer->mean_us /= DRAWS;
    layer->deviation_us = sqrt(fmax(0, squares - layer->busiest_us * layer->busiest_us));
    free(slot_rows);
    return ok;
}

bool ub_layer_simulate(const ub_deployment *what, ub_layer *layer, ub_error *error)
{
    ub_exchange exchange;
    *layer = (ub_layer){0};
    if (!ub_exchange_open(&exchange, what, error))
        return false;
    ub_placed_batch batch = ub_placed_batch_of(what, exchange.placement->slot_expert, NULL);
    int32_t *ids = calloc(picks_of(&batch), sizeof *ids);
    batch.ids = ids;
    bool ok = ids && average_experts(what, &exchange, &batch, ids, layer)
                  ? ub_layer_play(what, &batch, layer, error)
                  : ub_failed(error, "out of memory");
    free(ids);
    return ok;
}

/* ---- memory ---- */

/* From the peaks in docs/results/performance.md. */
enum { BYTES_A_ROW = 1000, BYTES_A_LANE = 16 << 10 };

double ub_layer_bytes(const ub_deployment *what)
{
    double rows = (double)ub_tokens_of(what) * what->served->model.topk;
    return what->ranks * (BYTES_A_ROW * rows + (double)BYTES_A_LANE * what->site->system.lanes);
}

bool ub_layers_at_once(int jobs, double bytes_each, int *width, ub_error *error)
{
    double available = ub_available_bytes();
    *width = ub_jobs_for(jobs, bytes_each, available);
    return bytes_each <= available ||
           ub_bad_input(error,
                        "a simulation needs about %.1f GB of memory, and %.1f GB is "
                        "available; use fewer ranks, or a smaller batch",
                        bytes_each / 1e9, available / 1e9);
}
