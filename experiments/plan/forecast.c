#include "experiments/plan/forecast.h"

#include <math.h>
#include <string.h>

#include "experiments/cluster/sweep.h"
#include "support/hash.h"

/* ---- forecasts ---- */

bool ub_is_same_but_batch(const ub_deployment *a, const ub_deployment *b)
{
    return a->served == b->served && a->site == b->site && a->is_prefill == b->is_prefill &&
           a->isl == b->isl && a->osl == b->osl && a->acceptance == b->acceptance &&
           a->ranks == b->ranks && a->slots_per_rank == b->slots_per_rank &&
           a->drafts == b->drafts && a->microbatches == b->microbatches &&
           a->weights == b->weights && a->kv == b->kv && a->protocol == b->protocol &&
           a->replicas == b->replicas;
}

static ub_deployment within_reach(const ub_forecaster *self, ub_deployment what)
{
    double rows_a_request =
        (double)what.ranks * what.served->model.topk * (1 + what.drafts) / what.microbatches;
    if (self->most_rows && what.batch * rows_a_request > self->most_rows)
        what.batch = (int)fmax(what.microbatches, self->most_rows / rows_a_request);
    return what;
}

static const ub_layer_run *find_among(const ub_forecaster *self, uint32_t count,
                                      const ub_deployment *what)
{
    int batch = within_reach(self, *what).batch;
    for (const ub_layer_run *run = self->runs.items; count > 0; run++, count--)
        if (run->what.batch == batch && ub_is_same_but_batch(&run->what, what))
            return run;
    return NULL;
}

const ub_layer_run *ub_forecaster_find(const ub_forecaster *self, const ub_deployment *what)
{
    return find_among(self, self->done, what);
}

/* 0 for the same exchange; 1 for four times the tokens, or twice the ranks. */
static double distance(const ub_deployment *a, const ub_deployment *b)
{
    double tokens = log2((double)ub_tokens_of(a) / ub_tokens_of(b)) / 2;
    double ranks = log2((double)a->ranks / b->ranks);
    return tokens * tokens + ranks * ranks +
           0.05 * ((a->slots_per_rank != b->slots_per_rank) + (a->weights != b->weights));
}

static const ub_layer_run *nearest_run(const ub_forecaster *self, const ub_deployment *what)
{
    const ub_layer_run *nearest = NULL;
    for (uint32_t i = 0; i < self->done; i++) {
        const ub_layer_run *run = self->runs.items + i;
        if (run->what.served == what->served && run->what.site == what->site &&
            run->what.protocol == what->protocol && run->what.is_prefill == what->is_prefill &&
            (!nearest || distance(&run->what, what) < distance(&nearest->what, what)))
            nearest = run;
    }
    return nearest;
}

static void correct(double *value, double simulated, double estimated, double weight)
{
    if (estimated > 0)
        *value *= 1 + weight * (simulated / estimated - 1);
}

static void correct_layer(ub_layer *layer, const ub_layer_run *by, double weight)
{
    const ub_layer *simulated = &by->simulated, *estimated = &by->estimated;
    correct(&layer->dispatch_us, simulated->dispatch_us, estimated->dispatch_us, weight);
    correct(&layer->combine_us, simulated->combine_us, estimated->combine_us, weight);
    correct(&layer->busiest_us, simulated->busiest_us, estimated->busiest_us, weight);
    correct(&layer->mean_us, simulated->mean_us, estimated->mean_us, weight);
    layer->deviation_us =
        fmax(0, layer->deviation_us + weight * (simulated->deviation_us - estimated->deviation_us));
    layer->busiest_us = fmax(layer->busiest_us, layer->mean_us);
}

bool ub_forecast_of(const ub_forecaster *self, const ub_deployment *what, ub_forecast *forecast,
                    ub_error *error)
{
    ub_exchange exchange;
    if (!ub_exchange_open(&exchange, what, error))
        return false;
    const ub_layer_run *own = self->anchor ? NULL : ub_forecaster_find(self, what);
    bool is_simulated = own && own->what.batch == what->batch;
    *forecast = (ub_forecast){
        .what = *what,
        .is_simulated = is_simulated,
        .scaled_from = own && !is_simulated ? own->what.batch : 0,
        .slowest_factor = exchange.slowest_factor,
        .memory = ub_footprint_of(what, (double)exchange.layout.window_bytes),
        .redundant = exchange.placement->redundant,
    };
    ub_layer *layer = &forecast->layer;
    *layer = is_simulated ? own->simulated : ub_layer_estimate(what, &exchange);
    const ub_layer_run *guide = self->anchor ? self->anchor : own ? own : nearest_run(self, what);
    if (guide && !is_simulated && !ub_forwards_in_nodes(what))
        correct_layer(layer, guide,
                      self->anchor || own ? 1 : 1 / (1 + distance(&guide->what, what)));
    if (what->site->exchanges_for_free)
        layer->dispatch_us = layer->combine_us = 0;
    forecast->step = ub_step_of(what, layer, exchange.slowest_factor);
    return true;
}

bool ub_forecaster_ask(ub_forecaster *self, const ub_deployment *what, ub_error *error)
{
    if (ub_forwards_in_nodes(what) || find_among(self, self->runs.count, what))
        return true;
    ub_layer_run run = {.what = within_reach(self, *what)};
    ub_exchange exchange;
    if (!ub_exchange_open(&exchange, &run.what, error))
        return false;
    run.estimated = ub_layer_estimate(&run.what, &exchange);
    if (!UB_LIST_RESERVE(self->runs, 1))
        return ub_failed(error, "out of memory");
    self->runs.items[self->runs.count++] = run;
    return true;
}

void ub_forecaster_close(ub_forecaster *self)
{
    free(self->runs.items);
    *self = (ub_forecaster){0};
}

/* ---- running the simulations, but for those that the journal has ---- */

/* The estimate stands for the model's sizes, on which it depends as the simulation does. */
static uint64_t digest_of(const ub_layer_run *run)
{
    const ub_deployment *what = &run->what;
    const ub_sample *sample = &what->served->sample;
    const ub_fault_options *faults = &what->site->faults;
    const int numbers[] = {what->ranks,
                           what->slots_per_rank,
                           ub_tokens_of(what),
                           what->weights,
                           what->protocol,
                           what->served->model.hidden,
                           ub_routes_shared(what),
                           ub_system_fingerprint(&what->site->system)};
    double before_us = ub_before_dispatch_us(what);
    uint64_t digest = ub_fnv64(sample->seed, numbers, sizeof numbers);
    digest = ub_fnv64(digest, &before_us, sizeof before_us);
    digest = ub_fnv64(digest, &run->estimated, sizeof run->estimated);
    digest = ub_fnv64(digest, sample->seen, (size_t)sample->experts * sizeof *sample->seen);
    digest =
        ub_fnv64(digest, sample->ids, (size_t)sample->tokens * sample->topk * sizeof *sample->ids);
    digest = ub_fnv64(digest, faults->counts, sizeof faults->counts);
    for (int flag = 0; flag < UB_FAULT_FLAGS; flag++)
        for (int i = 0; i < faults->counts[flag]; i++)
            digest = ub_fnv64(digest, faults->values[flag][i], strlen(faults->values[flag][i]) + 1);
    return digest;
}

typedef struct {
    const ub_predictor *predictor;
    const ub_layer_run *runs;
    int count;
    ub_journal *journal;
    ub_layer *layers; /* shared */
    uint64_t *digests;
    bool *is_saved;
} jobs;

static bool simulate(void *context, int task, ub_error *error)
{
    const jobs *self = context;
    const ub_deployment *what = &self->runs[task].what;
    if (ub_layer_simulate(what, self->layers + task, error))
        return true;
    ub_error_prefix(error, "%s, %s at %d ranks and a batch of %d", what->site->system.name,
                    ub_preset_table[what->protocol].name, what->ranks, what->batch);
    return false;
}

static bool tell(void *context, int task, ub_error *error)
{
    const jobs *self = context;
    const ub_layer_run *run = self->runs + task;
    if (self->journal && !self->is_saved[task] &&
        !ub_journal_add(self->journal, &run->what,
                        &(ub_journal_row){self->digests[task], self->layers[task]}, error))
        return false;
    if (self->predictor->tell)
        self->predictor->tell(self->predictor->context, task + 1, self->count);
    return true;
}

static bool fit_in_memory(const jobs *self, int *width, ub_error *error)
{
    double needed = 1;
    for (const ub_layer_run *run = self->runs; run < self->runs + self->count; run++)
        needed = fmax(needed, ub_layer_bytes(&run->what));
    return ub_layers_at_once(self->predictor->jobs, needed, width, error);
}

bool ub_forecaster_run(ub_forecaster *self, const ub_predictor *predictor, ub_error *error)
{
    int count = (int)(self->runs.count - self->done), width;
    if (count == 0)
        return true;
    ub_mapping shared;
    jobs batch = {predictor, self->runs.items + self->done, count, self->journal, NULL, NULL, NULL};
    if (!fit_in_memory(&batch, &width, error) ||
        !ub_map(&shared, (uint64_t)count, sizeof(ub_layer) + sizeof(uint64_t) + sizeof(bool),
                UB_SHARED, "the layers' times", error))
        return false;
    batch.layers = (ub_layer *)shared.base;
    batch.digests = (uint64_t *)(batch.layers + count);
    batch.is_saved = (bool *)(batch.digests + count);
    if (predictor->tell)
        predictor->tell(predictor->context, 0, count);
    ub_sweep sweep = {{"layer", count, width, simulate, tell, &batch, 0},
                      batch.layers,
                      sizeof *batch.layers,
                      batch.is_saved,
                      0};
    for (int i = 0; i < count; i++) {
        uint64_t digest = batch.digests[i] = digest_of(batch.runs + i);
        sweep.inputs = ub_fnv64(sweep.inputs, &digest, sizeof digest);
        batch.is_saved[i] =
            self->journal && ub_journal_find(self->journal, digest, batch.layers + i);
    }
    bool ok = ub_sweep_run(&sweep, error);
    for (int i = 0; ok && i < count; i++)
        self->runs.items[self->done++].simulated = batch.layers[i];
    ub_unmap(&shared);
    return ok;
}
