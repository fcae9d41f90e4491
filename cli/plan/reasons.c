/* Why a plan is as it is, in words. An add_ function starts a paragraph, and a say_ function
 * continues it. */
#include <math.h>

#include "cli/plan/report.h"

const char *const ub_part_labels[UB_PARTS] = {"attention",
                                              "attention's projections",
                                              "dense parts and the head",
                                              "routed experts",
                                              "waiting for busy experts",
                                              "dispatch",
                                              "combine",
                                              "the engine's overhead",
                                              "drafting",
                                              "waiting for a slow rank"};

const char *ub_bound_name_of(const ub_candidate *candidate)
{
    static const char *const names[] = {"", "latency", "memory", "largest tried"};
    return !candidate->fits ? "too big" : !candidate->meets ? "too slow" : names[candidate->bound];
}

static const char *plural(double count)
{
    return count == 1 ? "" : "s";
}

static void say_group(ub_document *doc, const ub_candidate *candidate)
{
    const ub_deployment *what = &candidate->forecast.what;
    double chips = (double)what->ranks / ub_ranks_per_chip(candidate);
    ub_doc_append(doc, "groups of %d rank%s", what->ranks, plural(what->ranks));
    if (ub_ranks_per_chip(candidate) > 1)
        ub_doc_append(doc, " (%g chip%s)", chips, plural(chips));
    ub_doc_append(doc,
                  what->is_prefill ? " at a chunk of %d tokens a rank" : " at a batch of %d a rank",
                  what->batch);
}

/* ---- The model */

static const char *const group_words[UB_WEIGHT_GROUPS] = {
    "attention", "dense layers", "shared experts", "routed experts", "head"};

static void say_what_if(ub_document *doc, int index, const char *flag, const char *value)
{
    ub_doc_append(doc, "%s --%s %s", index ? "" : " All figures are with the what-ifs", flag,
                  value);
}

void ub_plan_say_what_ifs(ub_document *doc, const ub_sizing_options *options)
{
    const char *const flags[][2] = {{"link-rate", options->link_rate},
                                    {"latency", options->latency},
                                    {"oversubscription", options->oversubscription}};
    int count = 0;
    for (size_t i = 0; i < sizeof flags / sizeof *flags; i++)
        if (flags[i][1])
            say_what_if(doc, count++, flags[i][0], flags[i][1]);
    for (int i = 0; i < options->setting_count; i++)
        say_what_if(doc, count++, "set", options->settings[i]);
    for (int flag = 0; flag < UB_FAULT_FLAGS; flag++)
        for (int i = 0; i < options->faults.counts[flag]; i++)
            say_what_if(doc, count++, ub_fault_flag_names[flag], options->faults.values[flag][i]);
    ub_doc_append(doc, "%s", count ? "." : "");
}

/* What the checkpoint stores otherwise than most of its routed experts, but for a head in bf16. */
static void say_precision(ub_document *doc, const ub_served_model *served)
{
    const ub_precision *precision = &served->model.body.precision;
    int usual = precision->schemes[precision->expert_scheme].format, count = 0;
    for (int group = 0; group < UB_WEIGHT_GROUPS; group++)
        for (int format = 0; format < UB_WEIGHT_FORMATS; format++) {
            double share = ub_format_share(precision, group, format);
            if (format == usual || share == 0 ||
                (group == UB_HEAD_WEIGHTS && format == UB_FORMAT_BF16))
                continue;
            if (count++)
                ub_doc_append(doc, ", ");
            else
                ub_doc_append(doc, "It is published in %s, with ", ub_format_names[usual]);
            if (share < 0.995)
                ub_doc_append(doc, "%.2g%% of ", 100 * share);
            ub_doc_append(doc, "the %s in %s", group_words[group], ub_format_names[format]);
        }
    ub_doc_append(doc, "%s", count ? ". " : "");
}

static void add_model(ub_document *doc, const ub_sizing *sizing)
{
    const ub_served_model *served = &sizing->served;
    const ub_workload_options *workload = &sizing->options.workload;
    ub_doc_paragraph(doc, "%s: %.1f B parameters, %.1f B of them active. ", workload->model,
                     served->sizes.total / 1e9, served->sizes.active / 1e9);
    say_precision(doc, served);
    if (workload->trace)
        ub_doc_append(doc, "Routing is from layer %d of %s, the median in skew of %d.",
                      served->sample.layer, workload->trace, served->sample.layer_count);
    else
        ub_doc_append(doc, "Routing is %s.", ub_routing_of(workload));
}

/* ---- Each system's best candidate */

static void say_choices(ub_document *doc, const ub_candidate *candidate)
{
    const ub_deployment *what = &candidate->forecast.what;
    say_group(doc, candidate);
    ub_doc_append(doc, ", with %d redundant expert%s; %s, %s, %s weights, %s KV",
                  candidate->forecast.redundant, ub_plural(candidate->forecast.redundant),
                  what->site->engine.name, ub_preset_table[what->protocol].name,
                  ub_format_names[what->weights], ub_format_names[what->kv]);
    if (what->drafts)
        ub_doc_append(doc, ", %d draft%s", what->drafts, ub_plural(what->drafts));
    ub_doc_append(doc, "%s. ", what->microbatches > 1 ? ", two micro-batches" : "");
}

static void say_speed(ub_document *doc, const ub_candidate *pool)
{
    const ub_step *step = &pool->forecast.step;
    double band = ub_band_of_candidate(pool);
    if (ub_is_prefill(pool))
        ub_doc_append(doc, "%.1f ms a pass", step->step_ms);
    else
        ub_doc_append(doc, "%.1f ms a token (p99 %.1f)", step->tpot_ms, step->p99_ms);
    ub_doc_append(doc, " and %.0f tokens/s a rank", pool->tokens_per_s);
    if (ub_ranks_per_chip(pool) > 1)
        ub_doc_append(doc, " (%.0f a chip)", pool->tokens_per_s * ub_ranks_per_chip(pool));
    if (pool->forecast.scaled_from)
        ub_doc_append(doc, ": simulated at a %s of %d and scaled up",
                      ub_is_prefill(pool) ? "chunk" : "batch", pool->forecast.scaled_from);
    else
        ub_doc_append(doc, ": %s", ub_basis_name_of(pool));
    if (!isnan(band))
        ub_doc_append(doc, ", give or take %.0f%%", 100 * band);
    ub_doc_append(doc, ". ");
}

static void say_delay(ub_document *doc, const ub_candidate *prefill)
{
    const ub_delay *delay = &prefill->delay;
    ub_doc_append(
        doc,
        "A prompt waits %.1f ms on average, is computed in %.1f, and its KV cache is sent "
        "in %.1f.",
        delay->queue_ms, delay->prefill_ms, delay->transfer_ms);
}

static void say_bound(ub_document *doc, const ub_sizing *sizing, const ub_sized_system *sized)
{
    ub_bound bound = sized->best->bound;
    if (bound == UB_BY_MOST_BATCH)
        ub_doc_append(doc, "No limit binds below %d, the largest batch tried.", UB_MOST_BATCH);
    else if (bound == UB_BY_LATENCY || bound == UB_BY_MEMORY)
        ub_doc_append(doc, "%s binds: ", bound == UB_BY_LATENCY ? "Latency" : "Memory");
    if (bound == UB_BY_MOST_BATCH)
        return;
    ub_doc_append(doc, "%s allows a batch of %d%s", bound == UB_BY_NOTHING ? "Memory" : "memory",
                  sized->memory_batch, sized->memory_batch == UB_MOST_BATCH ? " or more" : "");
    if (sizing->demand.tpot_ms > 0)
        ub_doc_append(doc, ", and the latency limit %d%s", sized->latency_batch,
                      sized->latency_batch == UB_MOST_BATCH ? " or more" : "");
    ub_doc_append(doc, ".");
}

static double for_a_pod(const ub_candidate *candidate)
{
    return candidate->tokens_per_s * candidate->forecast.what.ranks * ub_groups_per_pod(candidate);
}

/* Groups that do not fill a pod leave ranks idle, which matters to someone who pays for it whole.
 */
static void say_fullest_pod(ub_document *doc, const ub_sizing *sizing, const ub_candidate *best)
{
    const ub_candidate *fullest = best;
    UB_EACH (each, sizing->candidates)
        if (each->system == best->system && ub_is_feasible(each) &&
            for_a_pod(each) > for_a_pod(fullest))
            fullest = each;
    if (sizing->demand.requests_per_s == 0 && for_a_pod(fullest) > 1.02 * for_a_pod(best))
        ub_doc_append(
            doc, " A whole pod decodes %.0f%% more in groups of %d, which leave fewer ranks idle.",
            100 * (for_a_pod(fullest) / for_a_pod(best) - 1), fullest->forecast.what.ranks);
}

static void say_what_needs_less(ub_document *doc, const ub_deployment *what)
{
    const ub_system *system = &what->site->system;
    if (!what->is_prefill && what->batch > what->microbatches)
        ub_doc_append(doc, " A smaller batch needs less.");
    if (what->ranks < system->max_ranks)
        ub_doc_append(doc, " More ranks or narrower --weights need less.");
    else
        ub_doc_append(doc, " %s has no larger group; try a larger system or narrower --weights.",
                      system->name);
}

void ub_plan_say_obstacle(ub_document *doc, const ub_sizing *sizing, const ub_candidate *closest)
{
    const ub_footprint *memory = &closest->forecast.memory;
    const ub_step *step = &closest->forecast.step;
    const ub_service_demand *demand = &sizing->demand;
    bool is_prefill = ub_is_prefill(closest);
    if (!closest->fits) {
        ub_doc_append(doc,
                      "nothing fits in memory. In %s a rank would need %.1f GB and has %g: %.1f "
                      "for weights and %.1f for KV.",
                      ub_pool_names[is_prefill], memory->total_gb,
                      closest->forecast.what.site->system.memory_gb,
                      memory->experts_gb + memory->weights_gb, memory->kv_gb);
        say_what_needs_less(doc, &closest->forecast.what);
        return;
    }
    int first = 0, second = 1;
    for (int part = 1; part < UB_PARTS; part++)
        if (step->part_ms[part] > step->part_ms[first])
            second = first, first = part;
        else if (step->part_ms[part] > step->part_ms[second])
            second = part;
    ub_doc_append(doc,
                  "its best %s is %.1f ms over the limit. Of a step of %.1f ms, the largest parts "
                  "are %s (%.1f) and %s (%.1f).",
                  is_prefill ? "TTFT" : "TPOT",
                  ub_latency_ms(closest, demand->is_p99) -
                      (is_prefill ? demand->ttft_ms : demand->tpot_ms),
                  step->step_ms, ub_part_labels[first], step->part_ms[first],
                  ub_part_labels[second], step->part_ms[second]);
    int batch = sizing->systems[closest->system].latency_batch;
    if (!is_prefill && batch > 0)
        ub_doc_append(doc, " A batch of %d would meet it.", batch);
}

static void add_pool(ub_document *doc, const ub_sizing *sizing, const ub_sized_system *sized,
                     const ub_candidate *pool)
{
    ub_doc_paragraph(doc, "%s, %s%s: ", ub_system_name_of(pool), ub_pool_names[ub_is_prefill(pool)],
                     ub_is_feasible(pool) ? "" : ", at its closest");
    say_choices(doc, pool);
    say_speed(doc, pool);
    if (!ub_is_feasible(pool))
        return;
    if (ub_is_prefill(pool)) {
        say_delay(doc, pool);
        return;
    }
    say_bound(doc, sizing, sized);
    say_fullest_pod(doc, sizing, pool);
    if (sizing->demand.phase == UB_BOTH_PHASES)
        ub_doc_append(doc, " The load gives it a batch of %d.",
                      sized->offer.at_load.forecast.what.batch);
}

static void add_stages(ub_document *doc, const ub_sizing *sizing)
{
    ub_doc_paragraph(doc, "The ranking %s: ", sizing->stage_count > 1 ? "flips" : "never flips");
    for (int i = 0; i < sizing->stage_count; i++)
        ub_doc_append(doc, "%s%s leads from groups of %g chip%s", i ? ", and " : "",
                      sizing->systems[sizing->stages[i].system].given.site.system.name,
                      sizing->stages[i].chips, plural(sizing->stages[i].chips));
    ub_doc_append(doc, " up.");
}

void ub_plan_add_reasons(ub_document *doc, const ub_sizing *sizing)
{
    ub_doc_heading(doc, "Each system's settings");
    add_model(doc, sizing);
    for (int i = 0; i < sizing->system_count; i++)
        for (int phase = UB_PREFILL; phase >= UB_DECODE; phase--) {
            const ub_candidate *pool = sizing->systems[i].offer.pools + phase;
            if (pool->forecast.what.batch)
                add_pool(doc, sizing, sizing->systems + i, pool);
        }
    if (sizing->recommended && sizing->system_count > 1 && sizing->demand.phase != UB_BOTH_PHASES)
        add_stages(doc, sizing);
}

/* ---- How sure it is */

static void say_engine(ub_document *doc, const ub_serving_engine *engine)
{
    if (engine->fit_rows + engine->test_rows == 0) {
        ub_doc_append(doc,
                      "No measurement is of %s, and real engines take about twice the bare "
                      "roofline's time.",
                      engine->name);
        return;
    }
    ub_doc_append(doc, "%s was measured", engine->name);
    if (engine->system[0])
        ub_doc_append(doc, " decoding on %s; in %s", engine->system, engine->weights);
    for (int span = 0; span < UB_SPANS && engine->system[0]; span++) {
        ub_doc_append(doc, "%s %s %d", span ? "," : "; at", ub_span_names[span],
                      engine->least[span]);
        if (engine->most[span] > engine->least[span])
            ub_doc_append(doc, "-%d", engine->most[span]);
    }
    if (engine->prefill_systems[0])
        ub_doc_append(doc, "%s in prefill on %s", engine->system[0] ? "; and" : "",
                      engine->prefill_systems);
    ub_doc_append(doc, ". There its mean error is %.1f%% on %d fit row%s", engine->fit_error,
                  engine->fit_rows, ub_plural(engine->fit_rows));
    if (engine->test_rows)
        ub_doc_append(doc, ", and %.1f%% (at worst %.1f%%) on %d held out.", engine->test_error,
                      engine->test_worst, engine->test_rows);
    else
        ub_doc_append(doc, "; none was held out.");
}

static void say_differences(ub_document *doc, const ub_candidate *pool)
{
    if (!pool->forecast.what.batch)
        return;
    ub_validity validity = ub_deployment_validity(&pool->forecast.what);
    if (!validity.is_inside)
        ub_doc_append(doc, " The plan's %s differs from those rows in %s.",
                      ub_pool_names[ub_is_prefill(pool)], validity.outside);
    for (int kind = 0; kind < UB_MIXER_KINDS; kind++)
        if (ub_is_unmeasured_kind(&pool->forecast.what, kind))
            ub_doc_append(doc, " No row measures its %s layers, %.0f%% of a step.",
                          ub_mixer_names[kind],
                          100 * pool->forecast.step.mixing_ms[kind] / pool->forecast.step.step_ms);
}

void ub_plan_add_validity(ub_document *doc, const ub_sizing *sizing)
{
    ub_doc_heading(doc, "How sure it is");
    for (int i = 0; i < sizing->system_count; i++) {
        const ub_site *plain = &sizing->systems[i].plain.site;
        ub_doc_paragraph(doc, "%s: ", plain->system.name);
        say_engine(doc, &plain->engine);
        for (int phase = UB_PREFILL; phase >= UB_DECODE; phase--)
            say_differences(doc, sizing->systems[i].offer.pools + phase);
        if (!plain->system.calibrated)
            ub_doc_append(doc, " The system's costs of dispatch and combine are not calibrated.");
    }
    if (sizing->served.unknown_keys.text[0])
        ub_doc_paragraph(doc, "These keys of the config are not understood, and are left out: %s.",
                         sizing->served.unknown_keys.text);
    ub_doc_paragraph(doc,
                     "A band holds nine in ten of the errors on measurements that were left out of "
                     "the fit, and is wider where a plan differs from them. "
                     "p99 counts long contexts and unlucky routing, but no jitter of the engine.");
}
