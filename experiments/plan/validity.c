#include "experiments/plan/validity.h"

#include <math.h>
#include <string.h>

/* Assumed, as no row lies there: each doubling beyond the measured ranks, batch or context widens a
 * band by a tenth, and an unmeasured kind of layer may be off by half its time. */
static const double widening_a_doubling = 0.1, unmeasured_doubt = 0.5;

static void spans_of(const ub_deployment *what, int values[UB_SPANS])
{
    values[UB_BY_RANKS] = what->ranks;
    values[UB_BY_BATCH] = what->batch;
    values[UB_BY_CONTEXT] = ub_context_of(what);
    values[UB_BY_DRAFTS] = what->drafts;
    values[UB_BY_MICROBATCHES] = what->microbatches;
}

static int millions_of(const ub_served_model *served)
{
    return (int)fmin(served->sizes.total / 1e6, 1e9);
}

static bool has_kind(const ub_served_model *served, int kind)
{
    const ub_model_body *body = &served->model.body;
    for (int i = 0; i < body->mixer_count; i++)
        if ((int)body->mixers[i].kind == kind && body->mixers[i].layers > 0)
            return true;
    return false;
}

static bool is_measured_model(const ub_deployment *what)
{
    const ub_serving_engine *engine = &what->site->engine;
    int millions = millions_of(what->served);
    char text[16];
    snprintf(text, sizeof text, "%d", millions);
    return what->is_prefill
               ? millions == engine->prefill_model_millions
               : millions == engine->model_millions || ub_is_listed(engine->other_models, text);
}

void ub_engine_add_measured(ub_serving_engine *engine, const ub_deployment *what)
{
    int values[UB_SPANS], millions = millions_of(what->served);
    for (int kind = 0; kind < UB_MIXER_KINDS; kind++)
        if (has_kind(what->served, kind))
            ub_add_to_list(engine->layers, ub_mixer_names[kind]);
    if (what->is_prefill) {
        ub_add_to_list(engine->prefill_systems, what->site->system.name);
        engine->prefill_model_millions = millions;
        return;
    }
    bool is_first = !engine->system[0];
    spans_of(what, values);
    for (int span = 0; span < UB_SPANS; span++) {
        if (is_first || values[span] < engine->least[span])
            engine->least[span] = values[span];
        if (is_first || values[span] > engine->most[span])
            engine->most[span] = values[span];
    }
    ub_add_to_list(engine->weights, ub_format_names[what->weights]);
    ub_add_to_list(engine->system, what->site->system.name);
    char text[16];
    snprintf(text, sizeof text, "%d", millions);
    if (is_first)
        engine->model_millions = millions;
    else if (millions != engine->model_millions)
        ub_add_to_list(engine->other_models, text);
}

bool ub_is_unmeasured_kind(const ub_deployment *what, int kind)
{
    return has_kind(what->served, kind) && !is_measured_model(what) &&
           !ub_is_listed(what->site->engine.layers, ub_mixer_names[kind]);
}

static bool is_measured_system(const ub_deployment *what)
{
    const ub_site *site = what->site;
    const ub_system *system = &site->system;
    return ub_is_listed(what->is_prefill ? site->engine.prefill_systems : site->engine.system,
                        system->name) &&
           site->choice.setting_count == 0 && !site->exchanges_for_free &&
           (!system->calibration.calls[0] ||
            system->calibration.fingerprint == ub_system_fingerprint(system));
}

static bool is_measured(const ub_serving_engine *engine)
{
    return engine->fit_rows + engine->test_rows > 0;
}

/* How many times over a value lies beyond the measured ones, in doublings. */
static double doublings_beyond(const ub_serving_engine *engine, int span, int value)
{
    int nearest = value < engine->least[span]  ? engine->least[span]
                  : value > engine->most[span] ? engine->most[span]
                                               : value;
    return fabs(log2((1.0 + value) / (1.0 + nearest)));
}

ub_validity ub_deployment_validity(const ub_deployment *what)
{
    const ub_serving_engine *engine = &what->site->engine;
    if (!is_measured(engine))
        return (ub_validity){false, "engine"};
    const struct {
        const char *name;
        bool is_inside;
    } aspects[] = {
        {"system", is_measured_system(what)},
        {"model", is_measured_model(what)},
        {"config keys", !what->served->unknown_keys.text[0]},
        {"weights", ub_is_listed(engine->weights, ub_format_names[what->weights])},
        {"kv", what->kv == ub_usual_kv(engine, what->weights)},
        {"protocol", what->protocol == ub_group_protocol(what->site, what->ranks)},
        {"routing", what->served->is_uniform},
        {"faults", !ub_faults_are_given(&what->site->faults)},
    };
    ub_validity validity = {0};
    for (size_t i = 0; i < sizeof aspects / sizeof *aspects; i++)
        if (!aspects[i].is_inside)
            ub_add_to_list(validity.outside, aspects[i].name);
    int values[UB_SPANS];
    spans_of(what, values);
    for (int span = 0; span < UB_SPANS && !what->is_prefill; span++)
        if (doublings_beyond(engine, span, values[span]) > 0)
            ub_add_to_list(validity.outside, ub_span_names[span]);
    validity.is_inside = !validity.outside[0];
    return validity;
}

double ub_expected_error(const ub_serving_engine *engine)
{
    return fmax(engine->fit_error, engine->test_error);
}

/* An engines file without bands still has its worst errors. */
double ub_step_band(const ub_deployment *what, const ub_step *step)
{
    const ub_serving_engine *engine = &what->site->engine;
    if (!is_measured(engine))
        return NAN;
    double near = engine->band > 0 ? fmax(engine->band, ub_expected_error(engine))
                                   : fmax(engine->fit_worst, engine->test_worst);
    double far = fmax(near, engine->far_band > 0 ? engine->far_band : 2 * near);
    bool is_inside = ub_deployment_validity(what).is_inside;
    double band = is_inside ? near : far, unmeasured_ms = 0;
    if (what->is_prefill)
        band = is_inside ? fmax(near, engine->prefill_band) : hypot(far, engine->prefill_band);
    int values[UB_SPANS];
    spans_of(what, values);
    for (int span = 0; span < UB_SPANS && !what->is_prefill; span++)
        band *= 1 + widening_a_doubling * doublings_beyond(engine, span, values[span]);
    for (int kind = 0; kind < UB_MIXER_KINDS; kind++)
        unmeasured_ms += ub_is_unmeasured_kind(what, kind) ? step->mixing_ms[kind] : 0;
    return hypot(band / 100, unmeasured_doubt * unmeasured_ms / step->step_ms);
}
