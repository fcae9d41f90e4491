/* Reads a plan's options. */
#include <limits.h>
#include <string.h>

#include "experiments/plan/sizing.h"

enum { DEFAULT_LENGTH = 1024, DEFAULT_FINALISTS = 3, DEFAULT_MOST_ROWS = 500000 };
enum { DEFAULT_RPS = 100, LEAST_USUAL_CHUNK = 1024 };
static const double default_acceptance = 0.7, default_most_use = 0.9;

static bool read_finalists(ub_sizing *self, const char *text, ub_error *error)
{
    double count = DEFAULT_FINALISTS;
    if (text && strcmp(text, "all") == 0)
        count = INT_MAX;
    else if (text &&
             (!ub_parse_real("finalists", text, 0, 1e6, &count, error) || count != (int)count))
        return ub_bad_input(error, "--finalists takes a whole number from 0, or all, not '%.40s'",
                            text);
    self->finalists = (int)count;
    return true;
}

static bool read_real(const char *flag, const char *text, double least, double most, double *value,
                      ub_error *error)
{
    return !text || ub_parse_real(flag, text, least, most, value, error);
}

/* A flag that the planned phase has no use for would be silently lost. */
static bool check_phase(const ub_sizing_options *options, int phase, ub_error *error)
{
    const struct {
        const char *name, *value;
        int phase;
    } flags[] = {
        {"tpot-ms", options->tpot_ms, UB_DECODE},
        {"load", options->load, UB_DECODE},
        {"batch", options->batch, UB_DECODE},
        {"drafts", options->drafts, UB_DECODE},
        {"ttft-ms", options->ttft_ms, UB_PREFILL},
        {"chunk", options->chunk, UB_PREFILL},
        {"prefill-ranks", options->prefill_ranks, UB_PREFILL},
    };
    for (size_t i = 0; i < sizeof flags / sizeof *flags; i++)
        if (flags[i].value && phase != UB_BOTH_PHASES && phase != flags[i].phase)
            return ub_bad_input(error,
                                "--%s is for %s, but only %s is planned; give --phase both, or "
                                "leave it out",
                                flags[i].name, ub_pool_names[flags[i].phase], ub_pool_names[phase]);
    return phase != UB_PREFILL || !options->ranks || !options->prefill_ranks ||
           ub_bad_input(error, "with --phase prefill, give --ranks or --prefill-ranks, not both");
}

static bool read_load(ub_sizing *self, ub_error *error)
{
    const ub_sizing_options *options = &self->options;
    ub_service_demand *demand = &self->demand;
    double load = 0;
    if (options->load && options->rps)
        return ub_bad_input(error, "--load and --rps both give the load; leave one out");
    if (demand->phase == UB_BOTH_PHASES && !options->load && !options->rps) {
        demand->requests_per_s = DEFAULT_RPS;
        ub_note(&self->notes, "No --rps: assumed %d requests/s.", DEFAULT_RPS);
    }
    demand->most_use = demand->phase == UB_DECODE && !options->rps ? 1 : default_most_use;
    if (!read_real("load", options->load, 1, 1e12, &load, error) ||
        !read_real("rps", options->rps, 1e-3, 1e7, &demand->requests_per_s, error) ||
        !read_real("max-use", options->max_use, 0.01, 0.99, &demand->most_use, error))
        return false;
    demand->requests_per_s = load > 0 ? load / self->osl : demand->requests_per_s;
    demand->tokens_per_s[UB_DECODE] = load > 0 ? load : demand->requests_per_s * self->osl;
    demand->tokens_per_s[UB_PREFILL] = demand->requests_per_s * self->isl;
    return true;
}

static bool read_chunks(ub_sizing *self, ub_error *error)
{
    const char *given = self->options.chunk;
    ub_numbers most = {0};
    bool ok =
        !given || ub_parse_numbers("chunk", given, UB_LEAST_CHUNK, UB_MOST_CHUNK, &most, error);
    for (int chunk = LEAST_USUAL_CHUNK; ok && !given && chunk <= UB_USUAL_CHUNK; chunk *= 2)
        ok = ub_numbers_add(&most, chunk, error);
    UB_EACH (chunk, most)
        ok = ok && ub_numbers_add(self->demand.batches + UB_PREFILL,
                                  ub_chunk_within(*chunk, self->isl), error);
    free(most.items);
    return ok;
}

static bool read_numbers(ub_sizing *self, const ub_sizing_options *options, ub_error *error)
{
    ub_service_demand *demand = &self->demand;
    demand->phase = options->phase != UB_UNSET         ? options->phase
                    : options->rps || options->ttft_ms ? UB_BOTH_PHASES
                                                       : UB_DECODE;
    demand->is_p99 = options->p99;
    self->isl = options->isl ? options->isl : DEFAULT_LENGTH;
    self->osl = options->osl ? options->osl : demand->phase == UB_PREFILL ? 1 : DEFAULT_LENGTH;
    self->acceptance = default_acceptance;
    self->forecaster.most_rows = options->most_rows ? options->most_rows : DEFAULT_MOST_ROWS;
    if (options->p99 && !options->tpot_ms && !options->ttft_ms)
        return ub_bad_input(error,
                            "--p99 says what --tpot-ms or --ttft-ms limits, so it needs that too");
    return check_phase(options, demand->phase, error) &&
           read_real("tpot-ms", options->tpot_ms, 1e-3, 1e6, &demand->tpot_ms, error) &&
           read_real("ttft-ms", options->ttft_ms, 1e-3, 1e8, &demand->ttft_ms, error) &&
           read_real("acceptance", options->acceptance, 0, 1, &self->acceptance, error) &&
           read_load(self, error) && read_chunks(self, error) &&
           (!options->batch || ub_parse_numbers("batch", options->batch, 1, UB_MOST_BATCH,
                                                demand->batches + UB_DECODE, error)) &&
           read_finalists(self, options->finalists, error);
}

static void note_assumptions(ub_sizing *self)
{
    const ub_sizing_options *options = &self->options;
    if (!options->isl)
        ub_assume(&self->notes, "No --isl: assumed prompts of %d tokens.", self->isl);
    if (!options->osl && self->demand.phase != UB_PREFILL)
        ub_assume(&self->notes, "No --osl: assumed outputs of %d tokens.", self->osl);
    if (!options->tpot_ms && !options->batch && self->demand.phase != UB_PREFILL)
        ub_note(&self->notes, "No --tpot-ms: only memory limits the batch.");
    if (!options->workload.trace && !options->workload.routing)
        ub_assume(&self->notes, "No trace or --routing: assumed uniform routing, under which "
                                "redundant experts gain little.");
    if (self->served.model.body.precision.doubt[0])
        ub_note(&self->notes, "--weights stands for the checkpoint's own precision: %s.",
                self->served.model.body.precision.doubt);
    if (self->served.unknown_keys.text[0])
        ub_note(&self->notes, "These keys of the config are not understood, and are left out: %s.",
                self->served.unknown_keys.text);
}

static bool check_model(const ub_sizing *self, ub_error *error)
{
    const ub_model_body *body = &self->served.model.body;
    const char *name = self->options.workload.model;
    if (body->context_limit && self->isl + self->osl > body->context_limit)
        return ub_bad_input(error,
                            "--isl %d and --osl %d make %d tokens, but the limit of %.200s is %d; "
                            "shorten them, or give a config.json with the \"rope_scaling\" that "
                            "you serve it with",
                            self->isl, self->osl, self->isl + self->osl, name, body->context_limit);
    return !body->precision.doubt[0] || self->options.weights ||
           ub_bad_input(error,
                        "--model %.200s: %s. --weights TYPE plans with one type for all but the "
                        "routers and the head",
                        name, body->precision.doubt);
}

bool ub_sizing_open(ub_sizing *self, const ub_sizing_options *options, ub_error *error)
{
    *self = (ub_sizing){.options = *options};
    if (!options->workload.model)
        return ub_bad_input(error, "a plan needs --model: a config.json, or one of the names that "
                                   "'ubep plan --models' lists");
    if (!read_numbers(self, options, error) || !ub_open_sites(self, error) ||
        !ub_served_open(&self->served, &options->workload, &self->notes, error) ||
        !check_model(self, error) || !ub_list_families(self, error))
        return false;
    note_assumptions(self);
    return true;
}

void ub_sizing_close(ub_sizing *self)
{
    for (int i = 0; i < self->system_count; i++)
        for (int phase = 0; phase < UB_POOLS; phase++)
            free(self->systems[i].choices.families[phase].items);
    free(self->systems);
    free(self->system_names);
    for (int phase = 0; phase < UB_POOLS; phase++)
        free(self->demand.batches[phase].items);
    free(self->candidates.items);
    ub_forecaster_close(&self->forecaster);
    ub_served_close(&self->served);
    ub_notes_free(&self->notes);
}
