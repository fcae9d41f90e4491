/* What single changes would do to a system's best candidate. */
#include <math.h>

#include "experiments/plan/hardware.h"
#include "experiments/plan/sizing.h"

typedef struct {
    ub_sizing *sizing;
    ub_sized_system *sized;
    bool asks, ok;
    ub_error *error;
    ub_candidate same_batch, best_batch; /* without any change */
} sensitivity_search;

/* Both sides of a comparison are forecast from one simulation of their own exchange. */
static bool evaluate_from(const sensitivity_search *in, const ub_deployment *anchor,
                          const ub_deployment *what, ub_candidate *same_batch,
                          ub_candidate *best_batch)
{
    ub_forecaster anchored = in->sizing->forecaster;
    anchored.anchor = ub_forecaster_find(&anchored, anchor);
    ub_evaluator by = ub_evaluator_of(in->sizing, in->sized->best->system, in->error);
    by.forecaster = &anchored;
    if (!ub_evaluate(&by, *what, what->batch, same_batch) ||
        !ub_largest_batch(&by, *what, UB_MIND_BOTH, best_batch))
        return false;
    same_batch->forecast.is_simulated =
        anchored.anchor && anchor == what && anchored.anchor->what.batch == what->batch;
    return true;
}

/* A change to the exchange is simulated. One to the compute is estimated. NULL if it adds none. */
static ub_sensitivity *try_deployment(sensitivity_search *in, ub_deployment what, bool is_simulated,
                                      const char *name)
{
    ub_sized_system *sized = in->sized;
    if (!in->ok || sized->sensitivity_count == UB_MOST_SENSITIVITIES ||
        what.batch < what.microbatches)
        return NULL;
    if (in->asks) {
        in->ok = !is_simulated || ub_forecaster_ask(&in->sizing->forecaster, &what, in->error);
        return NULL;
    }
    ub_sensitivity *made = sized->sensitivities + sized->sensitivity_count++;
    *made = (ub_sensitivity){0};
    snprintf(made->name, sizeof made->name, "%s", name);
    bool has_own = is_simulated && ub_forecaster_find(&in->sizing->forecaster, &what);
    in->ok = evaluate_from(in, has_own ? &what : &sized->best->forecast.what, &what,
                           &made->same_batch, &made->best_batch);
    const ub_candidate *before = &in->same_batch, *after = &made->same_batch;
    made->tpot_change = ub_latency_ms(after, false) / ub_latency_ms(before, false) - 1;
    made->p99_change = ub_latency_ms(after, true) / ub_latency_ms(before, true) - 1;
    made->throughput_change = in->best_batch.tokens_per_s > 0 && made->best_batch.tokens_per_s > 0
                                  ? made->best_batch.tokens_per_s / in->best_batch.tokens_per_s - 1
                                  : NAN;
    return made;
}

static void try_setting(sensitivity_search *in, int setting, int value)
{
    static const char *const flags[] = {
        [UB_CHANGES_PROTOCOL] = "protocol",
        [UB_CHANGES_MICROBATCHES] = "microbatches",
        [UB_CHANGES_DRAFTS] = "drafts",
        [UB_CHANGES_WEIGHTS] = "weights",
        [UB_CHANGES_KV] = "kv",
    };
    ub_change change = {setting, value, in->sizing->options.kv != UB_UNSET};
    ub_deployment what = in->sized->best->forecast.what;
    char name[UB_NAME_BYTES];
    ub_apply_change(change, &what);
    if (setting == UB_CHANGES_MICROBATCHES || setting == UB_CHANGES_DRAFTS)
        snprintf(name, sizeof name, "--%s %d", flags[setting], value);
    else
        snprintf(name, sizeof name, "--%s %s", flags[setting],
                 setting == UB_CHANGES_PROTOCOL ? ub_preset_table[value].name
                                                : ub_format_names[value]);
    ub_sensitivity *made = try_deployment(in, what, setting == UB_CHANGES_PROTOCOL, name);
    if (made)
        made->change = change;
}

static void change_exchange(sensitivity_search *in, ub_deployment base)
{
    const ub_sized_system *sized = in->sized;
    ub_deployment what = base;
    what.site = &sized->plain.site;
    if (sized->has_what_ifs &&
        ub_check_weights(what.served, &what.site->system, what.weights, in->error) &&
        what.ranks <= what.site->system.max_ranks)
        try_deployment(in, what, true, "without the what-ifs");
    for (int protocol = 0; protocol < UB_PRESET_COUNT; protocol++)
        if (protocol != base.protocol && !ub_nic_of(&base.site->system, base.ranks))
            try_setting(in, UB_CHANGES_PROTOCOL, protocol);
    what.site = &sized->faster.site;
    try_deployment(in, what, true, "links twice as fast");
    what.site = &sized->unhindered.site;
    try_deployment(in, what, false, "free dispatch and combine");
}

static void change_schedule(sensitivity_search *in, ub_deployment base)
{
    int most_drafts = base.served->model.draft_layers && !base.is_prefill ? 2 : 0;
    try_setting(in, UB_CHANGES_MICROBATCHES, 3 - base.microbatches);
    for (int drafts = 0; drafts <= most_drafts; drafts++)
        if (drafts != base.drafts)
            try_setting(in, UB_CHANGES_DRAFTS, drafts);
}

static void change_precision(sensitivity_search *in, ub_deployment base)
{
    const ub_site *site = base.site;
    const int types[] = {UB_FORMAT_BF16, site->engine.prefers_int8 ? UB_FORMAT_INT8 : UB_FORMAT_FP8,
                         UB_FORMAT_NVFP4};
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (types[i] != base.weights && ub_check_precision(&site->system, types[i], &(ub_error){0}))
            try_setting(in, UB_CHANGES_WEIGHTS, types[i]);
    try_setting(in, UB_CHANGES_KV, base.kv == UB_FORMAT_BF16 ? UB_FORMAT_FP8 : UB_FORMAT_BF16);
}

static void change_redundancy(sensitivity_search *in, ub_deployment base)
{
    static const int more_slots[] = {0, 1, 2, 4};
    int experts = base.served->model.experts, fewest = ub_slots_for(base.served, base.ranks, 0);
    ub_deployment what = base;
    for (size_t i = 0; i < sizeof more_slots / sizeof *more_slots; i++) {
        char name[UB_NAME_BYTES];
        what.slots_per_rank = fewest + more_slots[i];
        snprintf(name, sizeof name, "--redundant %d", what.ranks * what.slots_per_rank - experts);
        if (what.slots_per_rank != base.slots_per_rank && what.slots_per_rank <= experts)
            try_deployment(in, what, false, name);
    }
}

bool ub_find_sensitivities(ub_sizing *self, int system, bool asks, ub_error *error)
{
    ub_sized_system *sized = self->systems + system;
    const ub_deployment *base = &sized->best->forecast.what;
    sensitivity_search in = {.sizing = self, .sized = sized, .asks = asks, .error = error};
    sized->sensitivity_count = 0;
    in.ok = asks || evaluate_from(&in, base, base, &in.same_batch, &in.best_batch);
    change_exchange(&in, *base);
    change_schedule(&in, *base);
    change_precision(&in, *base);
    change_redundancy(&in, *base);
    return in.ok;
}
