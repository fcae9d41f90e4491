/* Reads the options of `ubep balance`, and takes its steps. */
#include "experiments/balance/balance.h"

#include <stdlib.h>

#include "experiments/plan/defaults.h"
#include "experiments/plan/footprint.h"
#include "experiments/plan/hardware.h"

const ub_balancing ub_balancings[] = {
    {"none", UB_IN_ORDER, UB_REPLICAS_ROTATE},
    {"static-nospare", UB_STATIC_LEAN, UB_REPLICAS_ROTATE},
    {"static-eplb", UB_STATIC, UB_REPLICAS_ROTATE},
    {"static-nearest", UB_STATIC, UB_REPLICAS_NEAREST},
    {"static-load", UB_STATIC, UB_REPLICAS_LOAD},
    {"static-fewest", UB_STATIC, UB_REPLICAS_FEWEST},
    {"ubep-nospare", UB_REBALANCED_LEAN, UB_REPLICAS_ROTATE},
    {"ubep-rotate", UB_REBALANCED, UB_REPLICAS_ROTATE},
    {"ubep-nearest", UB_REBALANCED, UB_REPLICAS_NEAREST},
    {"ubep-load", UB_REBALANCED, UB_REPLICAS_LOAD},
    {"ubep-fewest", UB_REBALANCED, UB_REPLICAS_FEWEST},
    {"periodic-eplb", UB_PERIODIC, UB_REPLICAS_ROTATE},
    {"bound", UB_KNOWING, UB_REPLICAS_ROTATE},
    {"bound", UB_KNOWING, UB_REPLICAS_LOAD},
    {"bound", UB_KNOWING_LEAN, UB_REPLICAS_ROTATE},
};

/* The interval is SGLang's default. */
enum { DEFAULT_INTERVAL = 1000, DEFAULT_SAMPLES = 6, USUAL_WINDOWS = 32 };
enum { DEFAULT_RANKS = 32, DEFAULT_TOKENS = 8, DEFAULT_LENGTH = 1024 };
static const char default_system[] = "nvl72";

static int or_assume(ub_balance *self, int given, int usual, const char *flag)
{
    if (!given)
        ub_assume(&self->notes, "No --%s: assumed %d.", flag, usual);
    return given ? given : usual;
}

static bool open_site(ub_balance *self, ub_error *error)
{
    ub_site *site = &self->site;
    ub_engines engines;
    int own;
    site->choice = self->options.system;
    if (!site->choice.name)
        ub_assume(&self->notes, "No --system: assumed %s.", site->choice.name = default_system);
    if (!ub_system_load(&site->system, site->choice.name, site->choice.settings,
                        site->choice.setting_count, error) ||
        !ub_engines_load(&engines, self->options.engines, &own, error) ||
        !ub_site_choose_engine(site, &engines, own, self->options.engine, &self->notes, error))
        return false;
    site->engine.routes_shared = false; /* all slots are the routed experts' */
    return true;
}

/* By default each rank has one spare slot. */
static bool open_workload(ub_balance *self, ub_error *error)
{
    ub_workload_options asked = self->options.workload;
    int experts = self->served.model.experts;
    asked.ranks = or_assume(self, asked.ranks, DEFAULT_RANKS, "ranks");
    asked.tokens = or_assume(self, asked.tokens, DEFAULT_TOKENS, "tokens");
    if (!ub_system_check_ranks(&self->site.system, asked.ranks, error))
        return false;
    asked.slots =
        or_assume(self, asked.slots,
                  asked.ranks * ub_slots_for(&self->served, asked.ranks, asked.ranks), "slots");
    asked.batches = UB_BATCHES_FULL;
    asked.hides_future = true;
    ub_notes unheard = {0}; /* they speak of a replay */
    asked.batch_notes = &unheard;
    bool ok = ub_workload_open(&self->workload, &asked, &self->notes, error);
    ub_notes_free(&unheard);
    if (!ok)
        return false;
    if (self->workload.steps < 2)
        return ub_bad_input(error,
                            self->workload.is_from_counts
                                ? "the file is too short to tell: it has the counts of one step, "
                                  "and one is needed to fit on and one to judge"
                                : "the trace is too short to tell: it does not fill two batches of "
                                  "%d tokens, one to fit on and one to judge; give fewer --tokens "
                                  "or --ranks",
                            asked.ranks * asked.tokens);
    if (self->workload.is_from_counts)
        ub_note(
            &self->notes,
            "Each step of the file's counts is a batch, whose tokens are drawn. Where a step "
            "counted nothing in a layer, the layer's earlier load stands in, or else an even one.");
    return self->workload.slots_per_rank <= experts ||
           ub_bad_input(error, "--slots %d gives a rank more slots than the model's %d experts",
                        asked.slots, experts);
}

static bool describe_deployment(ub_balance *self, ub_error *error)
{
    const ub_balance_options *options = &self->options;
    ub_deployment *what = &self->what;
    const char *doubt = self->served.model.body.precision.doubt;
    if (doubt[0] && options->weights == UB_UNSET)
        return ub_bad_input(error, "--model %.200s: %s. Give --weights", options->workload.model,
                            doubt);
    *what = (ub_deployment){
        .served = &self->served,
        .site = &self->site,
        .isl = or_assume(self, options->isl, DEFAULT_LENGTH, "isl"),
        .osl = or_assume(self, options->osl, DEFAULT_LENGTH, "osl"),
        .ranks = self->workload.ranks,
        .slots_per_rank = self->workload.slots_per_rank,
        .batch = self->workload.tokens,
        .microbatches = 1,
        .weights = options->weights != UB_UNSET ? options->weights
                                                : ub_usual_weights(&self->served, &self->site),
        .protocol = options->protocol != UB_UNSET                         ? options->protocol
                    : ub_nic_of(&self->site.system, self->workload.ranks) ? UB_PRESET_DEEPEP
                                                                          : UB_PRESET_AUTO,
    };
    what->kv = ub_published_kv(what);
    /* So that the protocol runs in its own layout, and not in that of the engine's library. */
    snprintf(self->site.engine.protocol, sizeof self->site.engine.protocol, "%s",
             ub_preset_table[what->protocol].name);
    if (!ub_check_weights(&self->served, &self->site.system, what->weights, error))
        return false;
    if (ub_nic_of(&self->site.system, what->ranks))
        ub_note(&self->notes, "The library has no RDMA, so between nodes its rules are a what-if.");
    double needed_gb = ub_footprint_of(what, 0).total_gb;
    if (needed_gb > self->site.system.memory_gb)
        ub_note(&self->notes, "A rank would need %.0f GB, and has %g.", needed_gb,
                self->site.system.memory_gb);
    return true;
}

/* A trace is seldom as long as many of an engine's intervals, so a window stands for one. */
static bool cut_windows(ub_balance *self, ub_error *error)
{
    int batches = self->workload.steps, first = batches / 2;
    int usual = (batches + USUAL_WINDOWS - 1) / USUAL_WINDOWS;
    self->interval = self->options.interval ? self->options.interval : DEFAULT_INTERVAL;
    int size = self->options.window     ? self->options.window
               : usual < self->interval ? usual
                                        : self->interval;
    if (size > first || size > self->interval)
        return ub_bad_input(error,
                            "--window %d is longer than --interval (%d) or than the trace's first "
                            "half (%d batches)",
                            size, self->interval, first);
    self->window_batches = size;
    self->window_count = (batches - first + size - 1) / size;
    int64_t cases = (int64_t)(batches - first) * self->workload.layer_count;
    int samples = self->options.samples ? self->options.samples : DEFAULT_SAMPLES;
    self->sample_count = samples < cases ? samples : (int)cases;
    self->windows = calloc((size_t)self->window_count, sizeof *self->windows);
    self->samples = calloc((size_t)self->sample_count, sizeof *self->samples);
    if (!self->windows || !self->samples)
        return ub_failed(error, "out of memory");
    for (int i = 0; i < self->window_count; i++, first += size)
        self->windows[i] = (ub_balance_window){
            .first_batch = first, .batches = size < batches - first ? size : batches - first};
    return true;
}

bool ub_balance_open(ub_balance *self, const ub_balance_options *options, ub_error *error)
{
    *self = (ub_balance){.options = *options};
    ub_served_model *served = &self->served;
    if (!options->workload.trace)
        return ub_bad_input(error, "balance needs a trace; see 'ubep balance --help'");
    if (!options->workload.model)
        return ub_bad_input(error, "balance needs --model, for the time and the size of an expert: "
                                   "a config.json, or a name that 'ubep plan --models' lists");
    if (!ub_model_load_whole(&served->model, options->workload.model, &served->unknown_keys, error))
        return false;
    served->sizes = ub_model_sizes_of(&served->model);
    served->sample.seed = options->workload.seed;
    return open_site(self, error) && open_workload(self, error) &&
           describe_deployment(self, error) && cut_windows(self, error);
}

bool ub_balance_run(ub_balance *self, const ub_predictor *predictor, ub_error *error)
{
    if (!ub_balance_walk(self, error) || !ub_balance_time(self, predictor, error))
        return false;
    ub_balance_advise(self);
    return true;
}

void ub_balance_close(ub_balance *self)
{
    for (int i = 0; self->samples && i < self->sample_count; i++) {
        free(self->samples[i].ids);
        free(self->samples[i].placements);
    }
    free(self->samples);
    free(self->windows);
    ub_workload_close(&self->workload);
    ub_notes_free(&self->notes);
}
