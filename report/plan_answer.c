/* What a plan says in words. */
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "report/plan_page.h"
#include "report/report.h"

void ub_say(ub_prose *prose, const char *format, ...)
{
    size_t used = strlen(prose->text);
    va_list values;
    va_start(values, format);
    vsnprintf(prose->text + used, sizeof prose->text - used, format, values);
    va_end(values);
}

static const char *plural(double count)
{
    return count == 1 ? "" : "s";
}

static void say_what_ifs(ub_prose *prose, const ub_sizing_options *options)
{
    const char *const flags[][2] = {{"link-rate", options->link_rate},
                                    {"latency", options->latency},
                                    {"oversubscription", options->oversubscription}};
    ub_prose list = {0};
    for (size_t i = 0; i < sizeof flags / sizeof *flags; i++)
        if (flags[i][1])
            ub_say(&list, " --%s %s", flags[i][0], flags[i][1]);
    for (int i = 0; i < options->setting_count; i++)
        ub_say(&list, " --set %s", options->settings[i]);
    for (int flag = 0; flag < UB_FAULT_FLAGS; flag++)
        for (int i = 0; i < options->faults.counts[flag]; i++)
            ub_say(&list, " --%s %s", ub_fault_flag_names[flag], options->faults.values[flag][i]);
    if (list.text[0])
        ub_say(prose, " All figures are with the what-ifs%s.", list.text);
}

void ub_write_question(ub_page *page)
{
    const ub_sizing *sizing = page->sizing;
    const ub_service *service = &sizing->service;
    const ub_workload_options *workload = &sizing->options.workload;
    ub_prose prose = {0};
    ub_say(&prose, "%s: %.1f B parameters, %.1f B of them active. ", workload->model,
           service->sizes.total / 1e9, service->sizes.active / 1e9);
    ub_say(&prose, "Decode only, after prompts of %d tokens, for outputs of %d; ", sizing->isl,
           sizing->osl);
    if (workload->trace)
        ub_say(&prose, "routing from layer %d of %s, the median in skew of %d.",
               service->sample.layer, workload->trace, service->sample.layer_count);
    else
        ub_say(&prose, "%s routing.", ub_routing_of(workload));
    if (sizing->limit_ms > 0)
        ub_say(&prose, " The limit is %g ms a token, %s.", sizing->limit_ms,
               sizing->options.p99 ? "at p99" : "on average");
    say_what_ifs(&prose, &sizing->options);
    page->paragraph(page, prose.text);
}

void ub_say_group(ub_prose *prose, const ub_candidate *candidate)
{
    const ub_deployment *what = &candidate->forecast.what;
    double chips = (double)what->ranks / ub_ranks_per_chip(candidate);
    ub_say(prose, "groups of %d rank%s", what->ranks, plural(what->ranks));
    if (ub_ranks_per_chip(candidate) > 1)
        ub_say(prose, " (%g chip%s)", chips, plural(chips));
    ub_say(prose, " at a batch of %d a rank", what->batch);
}

static void say_choices(ub_prose *prose, const ub_candidate *candidate)
{
    const ub_deployment *what = &candidate->forecast.what;
    ub_say_group(prose, candidate);
    ub_say(prose, ", with %d redundant expert%s; %s, %s, %s weights, %s KV",
           candidate->forecast.redundant, plural(candidate->forecast.redundant),
           what->site->engine.name, ub_plan_protocols[what->protocol],
           ub_dtype_names[what->weights], ub_dtype_names[what->kv]);
    if (what->drafts)
        ub_say(prose, ", %d draft%s", what->drafts, plural(what->drafts));
    ub_say(prose, "%s. ", what->microbatches > 1 ? ", two micro-batches" : "");
}

static void say_speed(ub_prose *prose, const ub_candidate *best)
{
    const ub_step *step = &best->forecast.step;
    ub_trust trust = ub_standing_of(&best->forecast.what);
    ub_say(prose, "%.1f ms a token (p99 %.1f) and %.0f tokens/s a rank", step->tpot_ms,
           step->p99_ms, best->tokens_per_s);
    if (ub_ranks_per_chip(best) > 1)
        ub_say(prose, " (%.0f a chip)", best->tokens_per_s * ub_ranks_per_chip(best));
    if (trust.is_inside)
        ub_say(prose, ": %s, with an expected error of %.0f%%. ", ub_basis_name_of(best),
               ub_expected_error(&best->forecast.what.site->engine));
    else
        ub_say(prose, ": %s, and extrapolated in %s. ", ub_basis_name_of(best), trust.outside);
}

static void say_bound(ub_prose *prose, const ub_sizing *sizing, const ub_contender *contender)
{
    ub_bound bound = contender->best->bound;
    if (bound == UB_BY_MOST_BATCH)
        ub_say(prose, "No limit binds below %d, the largest batch tried.", UB_MOST_BATCH);
    else if (bound == UB_BY_LATENCY || bound == UB_BY_MEMORY)
        ub_say(prose, "%s binds: ", bound == UB_BY_LATENCY ? "Latency" : "Memory");
    if (bound == UB_BY_MOST_BATCH)
        return;
    ub_say(prose, "%s allows a batch of %d%s", bound == UB_BY_NOTHING ? "Memory" : "memory",
           contender->memory_batch, contender->memory_batch == UB_MOST_BATCH ? " or more" : "");
    if (sizing->limit_ms > 0)
        ub_say(prose, ", and the latency limit %d%s", contender->latency_batch,
               contender->latency_batch == UB_MOST_BATCH ? " or more" : "");
    ub_say(prose, ".");
}

static void say_load(ub_prose *prose, const ub_sizing *sizing, const ub_candidate *best)
{
    const ub_deployment *what = &best->forecast.what;
    double ranks = best->groups * what->ranks, chips = ranks / ub_ranks_per_chip(best);
    ub_say(prose,
           " %.12g tokens/s take %.0f group%s: %.0f ranks, %.0f chips and %.0f pod%s, at %.0f%% of "
           "their capacity.",
           sizing->load, best->groups, plural(best->groups), ranks, ceil(chips), best->pods,
           plural(best->pods), 100 * sizing->load / (ranks * best->tokens_per_s));
    if (sizing->has_prices)
        ub_say(prose, " They cost %.2f an hour, or %.3g a million tokens.", best->cost_an_hour,
               1e6 * best->cost_an_hour / (3600 * sizing->load));
    ub_say(prose, " Prefill needs ranks besides.");
}

/* If all steps took longer by the engine's worst error, the batch would have to shrink too. */
static void say_cost(ub_prose *prose, const ub_contender *contender)
{
    const ub_candidate *best = contender->best;
    const ub_serving_engine *engine = &best->forecast.what.site->engine;
    ub_say(prose,
           " At %g a chip-hour and full load, a million output tokens cost %.3g, without "
           "prefill",
           contender->price, best->cost_a_million);
    if (ub_worst_error(engine) > 0 && contender->if_slower.tokens_per_s > 0)
        ub_say(prose,
               ": %.3g to %.3g if the times are off by the engine's worst measured error, "
               "%.0f%%",
               contender->if_faster.cost_a_million, contender->if_slower.cost_a_million,
               ub_worst_error(engine));
    ub_say(prose, "%s.",
           ub_standing_of(&best->forecast.what).is_inside
               ? ""
               : "; being extrapolated, it may be off by more");
}

static void say_margin(ub_prose *prose, const ub_sizing *sizing, const ub_contender *contender)
{
    const ub_candidate *slower = &contender->if_slower;
    double worst = ub_worst_error(&contender->given.site.engine);
    if (worst > 0 && slower->tokens_per_s == 0)
        ub_say(prose,
               " If steps were %.0f%% slower, the engine's worst measured error, no batch "
               "would meet the limit.",
               worst);
    else if (worst > 0 && sizing->load > 0)
        ub_say(prose,
               " If steps were %.0f%% slower, the engine's worst measured error, the load "
               "would take %.0f group%s.",
               worst, slower->groups, plural(slower->groups));
}

static double for_a_pod(const ub_candidate *candidate)
{
    return candidate->tokens_per_s * candidate->forecast.what.ranks * ub_groups_per_pod(candidate);
}

/* Groups that do not fill a pod leave ranks idle, which matters to someone who pays for it whole.
 */
static void say_fullest_pod(ub_prose *prose, const ub_sizing *sizing, const ub_candidate *best)
{
    const ub_candidate *fullest = best;
    for (const ub_candidate *each = sizing->candidates.items;
         each < sizing->candidates.items + sizing->candidates.count; each++)
        if (each->system == best->system && ub_is_feasible(each) &&
            for_a_pod(each) > for_a_pod(fullest))
            fullest = each;
    if (sizing->load == 0 && for_a_pod(fullest) > 1.02 * for_a_pod(best))
        ub_say(prose,
               " A whole pod decodes %.0f%% more in groups of %d, which leave fewer ranks idle.",
               100 * (for_a_pod(fullest) / for_a_pod(best) - 1), fullest->forecast.what.ranks);
}

static void say_why_not(ub_prose *prose, const ub_sizing *sizing, const ub_candidate *closest)
{
    const ub_footprint *memory = &closest->forecast.memory;
    const ub_step *step = &closest->forecast.step;
    if (!closest->fits) {
        ub_say(
            prose,
            "A rank would need %.1f GB and has %g: %.1f for experts, %.1f for other weights, %.1f "
            "for KV, %.1f for windows and %.1f in reserve. More ranks, a smaller batch or narrower "
            "--weights need less.",
            memory->total_gb, closest->forecast.what.site->system.memory_gb, memory->experts_gb,
            memory->weights_gb, memory->kv_gb, memory->windows_gb, memory->reserve_gb);
        return;
    }
    int first = 0, second = 1;
    for (int part = 1; part < UB_PARTS; part++)
        if (step->part_ms[part] > step->part_ms[first])
            second = first, first = part;
        else if (step->part_ms[part] > step->part_ms[second])
            second = part;
    ub_say(prose,
           "That is %.1f ms over the limit. Of a step of %.1f ms, the largest parts are %s "
           "(%.1f) and %s (%.1f).",
           (sizing->options.p99 ? step->p99_ms : step->tpot_ms) - sizing->limit_ms, step->step_ms,
           ub_part_names[first], step->part_ms[first], ub_part_names[second],
           step->part_ms[second]);
    const ub_contender *contender = sizing->contenders + closest->system;
    int count = 0;
    for (int i = 0; i < contender->lever_count; i++)
        if (ub_is_feasible(&contender->levers[i].same_batch))
            ub_say(prose, "%s%s",
                   count++ ? "; " : " Any of these would meet it: ", contender->levers[i].name);
    ub_say(prose, "%s", count ? "." : " No single change below would meet it.");
}

static void write_contender(ub_page *page, const ub_contender *contender)
{
    const ub_sizing *sizing = page->sizing;
    const ub_candidate *best = contender->best;
    ub_prose prose = {0};
    ub_say(&prose, "%s: %s", ub_system_name_of(best),
           ub_is_feasible(best) ? ""
           : best->fits         ? "nothing meets the limit. The closest is "
                                : "nothing fits in memory. The closest is ");
    say_choices(&prose, best);
    say_speed(&prose, best);
    if (!ub_is_feasible(best)) {
        say_why_not(&prose, sizing, best);
    } else {
        say_bound(&prose, sizing, contender);
        say_fullest_pod(&prose, sizing, best);
        if (sizing->load > 0)
            say_load(&prose, sizing, best);
        if (sizing->has_prices)
            say_cost(&prose, contender);
        say_margin(&prose, sizing, contender);
    }
    page->paragraph(page, prose.text);
}

static void say_rival(ub_prose *prose, const ub_sizing *sizing, const ub_candidate *rival)
{
    const ub_candidate *best = sizing->recommended;
    double ratio = ub_burden_of(sizing, rival) / ub_burden_of(sizing, best);
    double doubt = hypot(ub_expected_error(&best->forecast.what.site->engine),
                         ub_expected_error(&rival->forecast.what.site->engine));
    if (sizing->has_prices)
        ub_say(prose, "%s costs %.2f times as much as %s, and would draw level at %.3g a chip-hour",
               ub_system_name_of(rival), ratio, ub_system_name_of(best),
               sizing->contenders[rival->system].price / ratio);
    else
        ub_say(prose,
               "%s needs %.2f times the chips of %s, so it pays only at under %.2f of the "
               "price a chip",
               ub_system_name_of(rival), ratio, ub_system_name_of(best), 1 / ratio);
    ub_say(prose, "%s. ",
           100 * (ratio - 1) < doubt ? "; that gap is within the model's error" : "");
}

static void write_comparison(ub_page *page)
{
    const ub_sizing *sizing = page->sizing;
    ub_prose prose = {0};
    for (int i = 0; i < sizing->contender_count; i++)
        if (i != sizing->recommended->system && ub_is_feasible(sizing->contenders[i].best))
            say_rival(&prose, sizing, sizing->contenders[i].best);
    for (int i = 0; i < sizing->stage_count; i++)
        ub_say(&prose, "%s%s leads from groups of %g chip%s",
               i                         ? ", and "
               : sizing->stage_count > 1 ? "The ranking flips: "
                                         : "The ranking never flips: ",
               sizing->contenders[sizing->stages[i].system].given.site.system.name,
               sizing->stages[i].chips, plural(sizing->stages[i].chips));
    ub_say(&prose, " up.");
    page->paragraph(page, prose.text);
}

ub_prose ub_verdict_of(const ub_sizing *sizing)
{
    ub_prose prose = {0};
    const ub_candidate *best = sizing->recommended ? sizing->recommended : sizing->candidates.items;
    ub_say(&prose, "%s %s, in ",
           sizing->recommended ? "Recommended:"
           : best->fits        ? "Nothing meets the limit. Closest:"
                               : "Nothing fits in memory. Closest:",
           ub_system_name_of(best));
    ub_say_group(&prose, best);
    ub_say(&prose, ": %.1f ms a token, %.0f tokens/s a rank (%s%s).", best->forecast.step.tpot_ms,
           best->tokens_per_s, ub_basis_name_of(best),
           ub_standing_of(&best->forecast.what).is_inside ? "" : ", extrapolated");
    return prose;
}

void ub_write_answer(ub_page *page)
{
    const ub_sizing *sizing = page->sizing;
    page->section(page, "Answer");
    page->paragraph(page, ub_verdict_of(sizing).text);
    for (int i = 0; i < sizing->contender_count; i++)
        write_contender(page, sizing->contenders + i);
    if (sizing->recommended && sizing->contender_count > 1)
        write_comparison(page);
}
