/* A plan on one screen: the verdict, a table with a column for each system, and what to know before
 * acting on it. An add_ function starts a paragraph, and a say_ function continues it. */
#include <math.h>

#include "cli/plan/report.h"
#include "experiments/plan/hardware.h"

static const char *name_of(const ub_sized_system *sized)
{
    return sized->given.site.system.name;
}

static bool has_pool(const ub_sizing *sizing, int phase)
{
    return sizing->demand.phase == phase || sizing->demand.phase == UB_BOTH_PHASES;
}

static bool has_load(const ub_sizing *sizing)
{
    return sizing->demand.requests_per_s > 0;
}

static const char *token_kind(const ub_sizing *sizing)
{
    return sizing->demand.phase == UB_PREFILL ? "prompt" : "output";
}

/* Three figures, and never an exponent. */
static void say_number(ub_document *doc, double value)
{
    int decimals = value >= 100 || value <= 0 ? 0 : 2 - (int)floor(log10(value));
    ub_doc_append(doc, "%.*f", decimals, value);
}

static void say_count(ub_document *doc, double count, const char *thing)
{
    ub_doc_append(doc, "%.12g %s%s", count, thing, count == 1 ? "" : "s");
}

static void say_units(ub_document *doc, const ub_sized_system *sized, const ub_offer *offer)
{
    say_count(doc, offer->units, ub_unit_of(&sized->given.site.system)->name);
}

/* The mark before the next item of a list, or what opens it. */
static void say_comma(ub_document *doc, int *count, const char *opening)
{
    ub_doc_append(doc, "%s", (*count)++ ? ", " : opening);
}

/* ---- The table */

typedef enum { CHIPS, UNITS, BOUGHT, RATE, CHIP_HOURS, COST, HOURLY_COST, POWER } figure;

static double figure_of(const ub_offer *offer, figure which)
{
    const double all[] = {
        [CHIPS] = offer->chips,
        [UNITS] = offer->units,
        [BOUGHT] = offer->chips_bought,
        [RATE] = 1e6 / 3600 / offer->chip_hours_a_million,
        [CHIP_HOURS] = offer->chip_hours_a_million,
        [COST] = offer->cost_a_million,
        [HOURLY_COST] = offer->cost_an_hour,
        [POWER] = offer->kw,
    };
    return all[which];
}

static void say_figure(ub_document *doc, const ub_offer *offer, figure which)
{
    if (which <= BOUGHT)
        ub_doc_append(doc, "%.12g", figure_of(offer, which));
    else
        say_number(doc, figure_of(offer, which));
}

/* The least and the most of the three offers. Slower steps may meet no limit. */
static void say_range(ub_document *doc, const ub_sized_system *sized, figure which)
{
    const ub_offer *low = &sized->offer, *high = low;
    const ub_offer *const others[] = {&sized->offer_if_faster, &sized->offer_if_slower};
    if (isnan(ub_band_of_candidate(sized->best)))
        return;
    for (int i = 0; i < 2; i++) {
        if (others[i]->is_feasible && figure_of(others[i], which) < figure_of(low, which))
            low = others[i];
        if (others[i]->is_feasible && figure_of(others[i], which) > figure_of(high, which))
            high = others[i];
    }
    bool is_open = !sized->offer_if_slower.is_feasible;
    ub_doc_append(doc, " (");
    if (is_open && which == RATE)
        ub_doc_append(doc, "?");
    else
        say_figure(doc, low, which);
    ub_doc_append(doc, "-");
    if (is_open && which != RATE)
        ub_doc_append(doc, "?");
    else
        say_figure(doc, high, which);
    ub_doc_append(doc, ")");
}

/* Starts a system's cell, and fills it if the system has no offer. */
static bool start_cell(ub_document *doc, const ub_sized_system *sized)
{
    ub_doc_cell(doc, "%s", sized->offer.is_feasible ? "" : "-");
    return sized->offer.is_feasible;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define EACH_SYSTEM(sized, sizing)                                                                 \
    for (const ub_sized_system *sized = (sizing)->systems;                                         \
         (sized) < (sizing)->systems + (sizing)->system_count; (sized)++)
// NOLINTEND(bugprone-macro-parentheses)

/* Continues a row. */
static void add_figures(ub_document *doc, const ub_sizing *sizing, figure which)
{
    EACH_SYSTEM (sized, sizing) {
        if (!start_cell(doc, sized))
            continue;
        if (figure_of(&sized->offer, which) == 0) {
            ub_doc_append(doc, "not known");
            continue;
        }
        if (which == UNITS)
            say_units(doc, sized, &sized->offer);
        else
            say_figure(doc, &sized->offer, which);
        say_range(doc, sized, which);
    }
}

static void add_latency_row(ub_document *doc, const ub_sizing *sizing, int phase)
{
    bool is_p99 = sizing->demand.is_p99;
    ub_doc_row(doc, "%s %s, ms", is_p99 ? "p99" : "Mean", phase == UB_PREFILL ? "TTFT" : "TPOT");
    EACH_SYSTEM (sized, sizing) {
        const ub_offer *offer = &sized->offer;
        const ub_candidate *pool = phase == UB_PREFILL ? offer->pools + phase : &offer->at_load;
        double band = ub_band_of_candidate(pool);
        double ms = phase == UB_DECODE ? ub_latency_ms(pool, is_p99)
                    : is_p99           ? offer->ttft_p99_ms
                                       : offer->ttft_ms;
        ub_doc_cell(doc, "%s", pool->fits ? "" : "does not fit");
        if (!pool->fits)
            continue;
        say_number(doc, ms);
        if (!pool->meets) {
            ub_doc_append(doc, ", too slow");
        } else if (!isnan(band)) {
            ub_doc_append(doc, " (");
            say_number(doc, fmax(0, 1 - band) * ms);
            ub_doc_append(doc, "-");
            say_number(doc, (1 + band) * ms);
            ub_doc_append(doc, ")");
        }
    }
}

static void add_pool_rows(ub_document *doc, const ub_sizing *sizing, int phase)
{
    ub_doc_row(doc, "%s %s", phase == UB_PREFILL ? "Prefill" : "Decode",
               has_load(sizing) ? "groups x chips" : "group, chips");
    EACH_SYSTEM (sized, sizing) {
        const ub_candidate *pool = sized->offer.pools + phase;
        if (!start_cell(doc, sized))
            continue;
        if (has_load(sizing))
            ub_doc_append(doc, "%.12g x ", pool->groups);
        ub_doc_append(doc, "%g", (double)pool->forecast.what.ranks / ub_ranks_per_chip(pool));
        if (has_load(sizing))
            ub_doc_append(doc, ", %.0f%% used", 100 * pool->use);
    }
    if (sizing->demand.phase == UB_BOTH_PHASES)
        return;
    ub_doc_row(doc, "%s a chip at once", phase == UB_PREFILL ? "Prompt tokens" : "Requests");
    EACH_SYSTEM (sized, sizing)
        if (start_cell(doc, sized))
            ub_doc_append(doc, "%d",
                          sized->best->forecast.what.batch * ub_ranks_per_chip(sized->best));
}

static void add_table(ub_document *doc, const ub_sizing *sizing)
{
    ub_doc_table(doc, "<");
    EACH_SYSTEM (sized, sizing)
        ub_doc_column(doc, "%s", name_of(sized));
    if (has_load(sizing)) {
        ub_doc_row(doc, "To buy");
        add_figures(doc, sizing, UNITS);
        ub_doc_row(doc, "Chips bought");
        add_figures(doc, sizing, BOUGHT);
        ub_doc_row(doc, "Chips in use");
        add_figures(doc, sizing, CHIPS);
    } else {
        ub_doc_row(doc, "Tokens/s a chip");
        add_figures(doc, sizing, RATE);
    }
    for (int phase = UB_PREFILL; phase >= UB_DECODE; phase--)
        if (has_pool(sizing, phase))
            add_pool_rows(doc, sizing, phase);
    for (int phase = UB_PREFILL; phase >= UB_DECODE; phase--)
        if (has_pool(sizing, phase))
            add_latency_row(doc, sizing, phase);
    ub_doc_row(doc, "%s a million tokens", sizing->demand.has_prices ? "Cost of" : "Chip-hours");
    add_figures(doc, sizing, sizing->demand.has_prices ? COST : CHIP_HOURS);
    if (has_load(sizing) && sizing->demand.has_prices) {
        ub_doc_row(doc, "Cost of an hour");
        add_figures(doc, sizing, HOURLY_COST);
    }
    if (has_load(sizing)) {
        ub_doc_row(doc, "Power of the chips, kW");
        add_figures(doc, sizing, POWER);
    }
    ub_doc_row(doc, "Engine, weights");
    EACH_SYSTEM (sized, sizing)
        ub_doc_cell(doc, "%s, %s", sized->given.site.engine.name,
                    ub_format_names[sized->best->forecast.what.weights]);
}

/* ---- The verdict */

static void add_cliff(ub_document *doc, const ub_sizing *sizing)
{
    const ub_sized_system *steepest = sizing->systems + sizing->leader;
    if (steepest->cliff.saving == 0)
        EACH_SYSTEM (sized, sizing)
            if (sized->cliff.saving > steepest->cliff.saving)
                steepest = sized;
    const ub_cliff *cliff = &steepest->cliff;
    bool is_tpot = cliff->phase == UB_DECODE;
    double given_ms = is_tpot ? sizing->demand.tpot_ms : sizing->demand.ttft_ms;
    if (cliff->saving == 0)
        return;
    ub_doc_paragraph(doc, "The %s limit sits on a cliff: %g ms more (--%s-ms %g) would ",
                     is_tpot ? "TPOT" : "TTFT", cliff->limit_ms - given_ms,
                     is_tpot ? "tpot" : "ttft", cliff->limit_ms);
    if (steepest->offer.is_feasible)
        ub_doc_append(doc, "save %.0f%% of the chips on %s.", 100 * cliff->saving,
                      name_of(steepest));
    else
        ub_doc_append(doc, "let %s meet it.", name_of(steepest));
}

/* In money if there are prices, and else in chips: those bought, or those in use. */
static double burden_of(const ub_sizing *sizing, const ub_sized_system *sized,
                        const ub_offer *offer, bool is_bought)
{
    double chips = is_bought ? ub_chips_of(offer) : offer->chips;
    return !offer->is_feasible ? INFINITY
                               : chips * (sizing->demand.has_prices ? sized->choices.price : 1);
}

/* NULL if no system but `except` has an offer. */
static const ub_sized_system *cheapest(const ub_sizing *sizing, bool is_bought,
                                       const ub_sized_system *except)
{
    const ub_sized_system *best = NULL;
    EACH_SYSTEM (sized, sizing)
        if (sized != except && sized->offer.is_feasible &&
            (!best || burden_of(sizing, sized, &sized->offer, is_bought) <
                          burden_of(sizing, best, &best->offer, is_bought)))
            best = sized;
    return best;
}

static void say_runner_up(ub_document *doc, const ub_sizing *sizing, const ub_sized_system *leader)
{
    const bool is_bought = true;
    const ub_sized_system *next = cheapest(sizing, is_bought, leader);
    if (!next) {
        ub_doc_append(doc, "%s.",
                      sizing->system_count > 1 ? "; no other system meets the limits" : "");
        return;
    }
    double ratio = burden_of(sizing, next, &next->offer, is_bought) /
                   burden_of(sizing, leader, &leader->offer, is_bought);
    if (ratio < 1.005) {
        ub_doc_append(doc, "; %s ties with it.", name_of(next));
        return;
    }
    if (sizing->demand.has_prices)
        ub_doc_append(doc,
                      "; %s costs %.2f times as much, and would draw level at %.3g a chip-hour.",
                      name_of(next), ratio, next->choices.price / ratio);
    else
        ub_doc_append(doc,
                      "; %s needs %.2f times the chips, so it pays only at under %.2f of the price "
                      "a chip.",
                      name_of(next), ratio, 1 / ratio);
    if (burden_of(sizing, next, &next->offer_if_faster, is_bought) <=
        burden_of(sizing, leader, &leader->offer_if_slower, is_bought))
        ub_doc_append(doc, " That gap is within the error bands.");
}

static void say_rounding(ub_document *doc, const ub_sizing *sizing, const ub_sized_system *leader)
{
    const ub_sized_system *other = has_load(sizing) ? cheapest(sizing, false, leader) : NULL;
    if (!other)
        return;
    double lead = burden_of(sizing, leader, &leader->offer, false) -
                  burden_of(sizing, other, &other->offer, false);
    bool is_behind = burden_of(sizing, other, &other->offer, true) >
                     burden_of(sizing, leader, &leader->offer, true);
    if (lead >= 0 && is_behind)
        ub_doc_append(doc,
                      " The verdict comes from rounding to whole nodes and racks: %s would %s "
                      "if it could be bought by the chip, as it uses %.12g of its %.12g.",
                      name_of(other), lead > 0 ? "lead" : "draw level", other->offer.chips,
                      other->offer.chips_bought);
}

static void add_verdict(ub_document *doc, const ub_sizing *sizing)
{
    const ub_sized_system *leader = sizing->systems + sizing->leader;
    const ub_offer *offer = &leader->offer;
    if (!offer->is_feasible) {
        ub_doc_paragraph(doc, "%s The closest is %s.",
                         ub_failing_pool(offer)->fits ? "No system meets the limits."
                                                      : "The model fits no system's memory.",
                         name_of(leader));
        return;
    }
    ub_doc_paragraph(doc, "Recommended: %s, ", name_of(leader));
    if (has_load(sizing)) {
        say_units(doc, leader, offer);
        ub_doc_append(doc, " of ");
        say_count(doc, offer->chips_bought / offer->units, "chip");
    } else {
        ub_doc_append(doc, "at %.0f %s tokens/s a chip", figure_of(offer, RATE),
                      token_kind(sizing));
    }
    say_runner_up(doc, sizing, leader);
    say_rounding(doc, sizing, leader);
}

/* ---- What to know besides */

/* Of as many systems as the screen has room for beside the verdict. */
static void add_obstacles(ub_document *doc, const ub_sizing *sizing)
{
    int count = 0, most = sizing->recommended ? 1 : 3;
    for (int turn = 0; turn < sizing->system_count && count < most; turn++) {
        const ub_sized_system *sized =
            sizing->systems + (sizing->leader + turn) % sizing->system_count;
        const ub_candidate *pool = ub_failing_pool(&sized->offer);
        if (!pool)
            continue;
        if (count++)
            ub_doc_aside(doc, "%s: ", name_of(sized));
        else
            ub_doc_paragraph(doc, "%s: ", name_of(sized));
        ub_plan_say_obstacle(doc, sizing, pool);
        const ub_candidate *prefill = sized->offer.pools + UB_PREFILL;
        if (pool != prefill && pool->fits && prefill->fits && !prefill->meets)
            ub_doc_append(doc, " TTFT is %.0f ms over, too.",
                          ub_latency_ms(prefill, sizing->demand.is_p99) - sizing->demand.ttft_ms);
    }
}

static void say_meaning(ub_document *doc, ub_change change)
{
    if (change.setting == UB_CHANGES_WEIGHTS || change.setting == UB_CHANGES_KV)
        ub_doc_append(doc, "%s %s, if the model stays accurate enough",
                      ub_format_names[change.value],
                      change.setting == UB_CHANGES_KV ? "for the KV cache" : "weights");
    else if (change.setting == UB_CHANGES_DRAFTS)
        ub_doc_append(doc, "%s", change.value ? "MTP" : "no MTP");
    else if (change.setting == UB_CHANGES_MICROBATCHES)
        ub_doc_append(doc, "%s", change.value > 1 ? "two-batch overlap" : "no overlap");
    else
        ub_doc_append(doc, "another way to dispatch and combine");
}

static void add_change(ub_document *doc, const ub_sizing *sizing)
{
    const ub_sized_system *leader = sizing->systems + sizing->leader;
    const ub_offer *changed = &sizing->offer_if_changed;
    if (!sizing->best_change) {
        ub_doc_paragraph(doc, "No one change of precision, MTP, overlap or protocol would %s %s.",
                         leader->offer.is_feasible ? "save chips on" : "be enough for",
                         name_of(leader));
        return;
    }
    ub_change change = sizing->best_change->change;
    ub_doc_paragraph(doc, "The change that matters most is ");
    say_meaning(doc, change);
    ub_doc_append(doc, " (");
    if (change.setting == UB_CHANGES_WEIGHTS && sizing->system_count > 1) /* others may lack it */
        ub_doc_append(doc, "--system %s ", leader->name);
    ub_doc_append(doc, "%s): %s would ", sizing->best_change->name, name_of(leader));
    if (!leader->offer.is_feasible)
        ub_doc_append(doc, "meet the limits, and ");
    if (has_load(sizing)) {
        ub_doc_append(doc, "use ");
        say_count(doc, changed->chips, "chip");
        ub_doc_append(doc, " in ");
        say_units(doc, leader, changed);
        bool saves_nothing = leader->offer.is_feasible && changed->units == leader->offer.units;
        ub_doc_append(doc, "%s.", saves_nothing ? ", which only adds headroom" : "");
    } else {
        ub_doc_append(doc, "reach %.0f tokens/s a chip.", figure_of(changed, RATE));
    }
}

static void say_unmeasured_layers(ub_document *doc, const ub_sizing *sizing)
{
    int count = 0;
    for (int kind = 0; kind < UB_MIXER_KINDS; kind++) {
        bool is_unmeasured = false;
        EACH_SYSTEM (sized, sizing)
            is_unmeasured |= ub_is_unmeasured_kind(&sized->best->forecast.what, kind);
        if (!is_unmeasured)
            continue;
        say_comma(doc, &count, " The time of its attention layers (");
        ub_doc_append(doc, "%s", ub_mixer_names[kind]);
    }
    ub_doc_append(doc, "%s", count ? ") is unmeasured, which widens the bands." : "");
}

static void add_caveats(ub_document *doc, const ub_sizing *sizing)
{
    bool has_nic = false, has_bands = false, is_open = false;
    EACH_SYSTEM (sized, sizing) {
        has_nic |= ub_nic_of(&sized->given.site.system, sized->given.site.system.max_ranks) != NULL;
        has_bands |= !isnan(ub_band_of_candidate(sized->best));
        is_open |= sized->offer.is_feasible && !sized->offer_if_slower.is_feasible;
    }
    ub_doc_paragraph(doc, "All figures are modelled. ");
    if (has_bands)
        ub_doc_append(doc,
                      "Brackets are error bands: for a latency, a step's error; for the rest, "
                      "the plan made again with steps that far off%s.",
                      is_open ? "; at a ?, slower steps would miss a limit" : "");
    else
        ub_doc_append(doc, "The engine was never measured, so they have no error bands.");
    say_unmeasured_layers(doc, sizing);
    if (sizing->served.unknown_keys.text[0])
        ub_doc_append(doc, " Some keys of its config are not understood.");
    ub_doc_append(doc, " Costs are of %s tokens%s%s.", token_kind(sizing),
                  sizing->demand.phase == UB_DECODE    ? ", without prefill"
                  : sizing->demand.phase == UB_PREFILL ? ""
                                                       : ", prefill included",
                  sizing->demand.has_prices ? "" : "; --price turns chip-hours into money");
    if (has_nic)
        ub_doc_append(doc, " Between nodes the plan takes DeepEP, as ubep itself has no RDMA.");
}

static void add_question(ub_document *doc, const ub_sizing *sizing)
{
    const ub_service_demand *demand = &sizing->demand;
    ub_doc_paragraph(doc, "For %s%s: ", sizing->options.workload.model,
                     demand->phase == UB_DECODE    ? ", decode only"
                     : demand->phase == UB_PREFILL ? ", prefill only"
                                                   : "");
    if (has_load(sizing))
        ub_doc_append(doc, "%.6g requests/s, ", demand->requests_per_s);
    ub_doc_append(doc, "%d tokens in", sizing->isl);
    if (has_pool(sizing, UB_DECODE))
        ub_doc_append(doc, " and %d out", sizing->osl);
    if (demand->ttft_ms > 0)
        ub_doc_append(doc, ", TTFT within %g ms", demand->ttft_ms);
    if (demand->tpot_ms > 0)
        ub_doc_append(doc, ", TPOT within %g ms", demand->tpot_ms);
    if (has_load(sizing) && demand->most_use < 1)
        ub_doc_append(doc, ", pools at most %g%% used", 100 * demand->most_use);
    ub_doc_append(doc, ".");
    ub_plan_say_what_ifs(doc, &sizing->options);
}

/* ---- The chart of a page */

static void add_chart(ub_document *doc, const ub_sizing *sizing)
{
    bool has_prices = sizing->demand.has_prices;
    figure which = has_prices ? COST : has_load(sizing) ? BOUGHT : RATE;
    ub_doc_chart(doc, (ub_chart_style){.y.title = has_prices         ? "cost of a million tokens"
                                                  : has_load(sizing) ? "chips bought"
                                                                     : "tokens/s a chip"});
    EACH_SYSTEM (sized, sizing)
        ub_doc_tick(doc, UB_CHART_X, (double)(sized - sizing->systems), "%s", name_of(sized));
    ub_doc_series(doc, (ub_series_style){.name = "planned", .mark = UB_MARK_BARS});
    EACH_SYSTEM (sized, sizing)
        if (sized->offer.is_feasible)
            ub_doc_point(doc, (double)(sized - sizing->systems), figure_of(&sized->offer, which));
    ub_doc_series(doc, (ub_series_style){"error band", UB_MARK_DIAMONDS, 0, "#000"});
    EACH_SYSTEM (sized, sizing) {
        double x = (double)(sized - sizing->systems);
        if (sized->offer.is_feasible && sized->offer_if_slower.is_feasible)
            ub_doc_box(doc, x, figure_of(&sized->offer_if_faster, which), x,
                       figure_of(&sized->offer_if_slower, which));
    }
}

void ub_plan_add_summary(ub_document *doc, const ub_sizing *sizing)
{
    ub_doc_heading(doc, "Answer");
    add_cliff(doc, sizing);
    add_verdict(doc, sizing);
    add_question(doc, sizing);
    add_table(doc, sizing);
    doc->visibility = UB_SHOW_ON_PAGE;
    if (sizing->recommended)
        add_chart(doc, sizing);
    doc->visibility = UB_SHOW_ALWAYS;
    add_obstacles(doc, sizing);
    add_change(doc, sizing);
    add_caveats(doc, sizing);
}
