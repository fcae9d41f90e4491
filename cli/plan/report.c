/* A plan's tables and charts, and the order of its sections. */
#include "cli/plan/report.h"

#include <math.h>
#include <string.h>

enum { MOST_LEADERS = 24, FRONT_ROWS = 6 };

/* ---- Tables of candidates */

static bool is_list(const char *text)
{
    return text && (strpbrk(text, ",-") || strcmp(text, "all") == 0);
}

/* A choice has a column only if it was given as a list. */
static void add_candidate_table(ub_document *doc, const ub_sizing *sizing)
{
    const ub_sizing_options *options = &sizing->options;
    bool is_prefill = sizing->demand.phase == UB_PREFILL;
    ub_doc_table(doc, is_prefill ? "<system|ranks|spare|chunk" : "<system|ranks|spare|batch");
    if (is_list(options->protocols))
        ub_doc_column(doc, "<protocol");
    if (is_list(options->weights))
        ub_doc_column(doc, "<weights");
    if (is_list(options->drafts))
        ub_doc_column(doc, "drafts");
    if (is_list(options->microbatches) || sizing->demand.phase == UB_PREFILL)
        ub_doc_column(doc, "micro");
    ub_doc_column(doc, is_prefill ? "TTFT" : "TPOT");
    if (!is_prefill)
        ub_doc_column(doc, "/user");
    ub_doc_column(doc, "/rank");
    ub_doc_column(doc, "/pod");
    if (sizing->demand.requests_per_s > 0)
        ub_doc_column(doc, "groups");
    if (sizing->demand.has_prices)
        ub_doc_column(doc, "cost/M");
    ub_doc_column(doc, "<binds");
    ub_doc_column(doc, "<basis");
    ub_doc_column(doc, "band");
}

static bool is_best(const ub_sizing *sizing, const ub_candidate *each)
{
    const ub_deployment *a = &each->forecast.what,
                        *b = &sizing->systems[each->system].best->forecast.what;
    return a->batch == b->batch && ub_is_same_but_batch(a, b) && ub_is_feasible(each);
}

static void add_candidate(ub_document *doc, const ub_sizing *sizing, const ub_candidate *each)
{
    const ub_sizing_options *options = &sizing->options;
    const ub_deployment *what = &each->forecast.what;
    ub_doc_row(doc, "%s%s", ub_system_name_of(each), is_best(sizing, each) ? " *" : "");
    ub_doc_cell(doc, "%d", what->ranks);
    ub_doc_cell(doc, "%d", each->forecast.redundant);
    ub_doc_cell(doc, "%d", what->batch);
    if (is_list(options->protocols))
        ub_doc_cell(doc, "%s", ub_preset_table[what->protocol].name);
    if (is_list(options->weights))
        ub_doc_cell(doc, "%s", ub_format_names[what->weights]);
    if (is_list(options->drafts))
        ub_doc_cell(doc, "%d", what->drafts);
    if (is_list(options->microbatches) || sizing->demand.phase == UB_PREFILL)
        ub_doc_cell(doc, "%d", what->microbatches);
    ub_doc_cell(doc, "%.1f", ub_latency_ms(each, false));
    if (!what->is_prefill)
        ub_doc_cell(doc, "%.1f", 1e3 / each->forecast.step.tpot_ms);
    ub_doc_cell(doc, "%.0f", each->tokens_per_s);
    ub_doc_cell(doc, "%.0f", each->tokens_per_s * what->ranks * ub_groups_per_pod(each));
    if (sizing->demand.requests_per_s > 0)
        ub_doc_cell(doc, "%.0f", each->groups);
    if (sizing->demand.has_prices)
        ub_doc_cell(doc, "%#.3g", each->cost_a_million);
    ub_doc_cell(doc, "%s", ub_bound_name_of(each));
    ub_doc_cell(doc, "%s", ub_basis_name_of(each));
    double band = ub_band_of_candidate(each);
    ub_doc_cell(doc, isnan(band) ? "-" : "%.0f%%", 100 * band);
}

static int by_size(const void *left, const void *right)
{
    const ub_candidate *a = *(const ub_candidate *const *)left;
    const ub_candidate *b = *(const ub_candidate *const *)right;
    int ranks = a->forecast.what.ranks - b->forecast.what.ranks;
    int batch = a->forecast.what.batch - b->forecast.what.batch;
    return ranks ? ranks : batch ? batch : a->order - b->order;
}

/* Those that do not fit are shown only if the user named them. */
static void add_leaders(ub_document *doc, const ub_sizing *sizing, int system)
{
    const ub_candidate *shown[MOST_LEADERS];
    size_t count = 0, left_out = 0;
    UB_EACH (each, sizing->candidates) {
        if (each->system != system || !each->leads ||
            (count > 0 && !each->fits && !sizing->options.ranks))
            continue;
        if (count < MOST_LEADERS)
            shown[count++] = each;
        else
            left_out++;
    }
    qsort(shown, count, sizeof(const ub_candidate *), by_size);
    add_candidate_table(doc, sizing);
    for (size_t i = 0; i < count; i++)
        add_candidate(doc, sizing, shown[i]);
    if (left_out)
        ub_doc_paragraph(doc, "%zu worse ones are left out; --csv has them.", left_out);
}

/* ---- The Pareto front */

static int count_front(const ub_sizing *sizing)
{
    int count = 0;
    UB_EACH (each, sizing->candidates)
        count += each->on_front;
    return count;
}

/* The point of a system's front whose time is nearest, as a ratio. */
static const ub_candidate *front_near(const ub_sizing *sizing, int system, double tpot_ms)
{
    const ub_candidate *nearest = NULL;
    double least = INFINITY;
    UB_EACH (each, sizing->candidates) {
        double gap = fabs(log(each->forecast.step.tpot_ms / tpot_ms));
        if (each->system == system && each->on_front && gap < least)
            nearest = each, least = gap;
    }
    return nearest;
}

/* A few points from the fastest to the most productive. */
static void add_front_table(ub_document *doc, const ub_sizing *sizing, int system)
{
    double fastest_ms = INFINITY, slowest_ms = 0;
    UB_EACH (each, sizing->candidates)
        if (each->system == system && each->on_front) {
            fastest_ms = fmin(fastest_ms, each->forecast.step.tpot_ms);
            slowest_ms = fmax(slowest_ms, each->forecast.step.tpot_ms);
        }
    if (slowest_ms == 0)
        return;
    add_candidate_table(doc, sizing);
    const ub_candidate *last = NULL;
    for (int row = 0; row < FRONT_ROWS; row++) {
        double tpot_ms = fastest_ms * pow(slowest_ms / fastest_ms, row / (FRONT_ROWS - 1.0));
        const ub_candidate *each = front_near(sizing, system, tpot_ms);
        if (each != last)
            add_candidate(doc, sizing, each);
        last = each;
    }
}

static void add_front_point(ub_document *doc, const ub_candidate *each)
{
    const ub_forecast *forecast = &each->forecast;
    ub_doc_point(doc, 1e3 / forecast->step.tpot_ms, each->tokens_per_s * ub_ranks_per_chip(each));
    ub_doc_tip(doc, "%s, %d ranks, batch %d: %.1f ms, %.0f tokens/s a rank, %s",
               ub_system_name_of(each), forecast->what.ranks, forecast->what.batch,
               forecast->step.tpot_ms, each->tokens_per_s, ub_basis_name_of(each));
}

static void add_front_chart(ub_document *doc, const ub_sizing *sizing)
{
    ub_doc_chart(doc, (ub_chart_style){
                          .x = {.title = "tokens/s a user, on a logarithmic scale", .is_log = true},
                          .y.title = "tokens/s a chip"});
    if (sizing->demand.tpot_ms > 0)
        ub_doc_rule(doc, 1e3 / sizing->demand.tpot_ms, "limit: %g ms", sizing->demand.tpot_ms);
    for (int i = 0; i < sizing->system_count; i++) {
        ub_doc_series(doc, (ub_series_style){.name = sizing->systems[i].given.site.system.name,
                                             .mark = UB_MARK_DOTS,
                                             .group = i});
        UB_EACH (each, sizing->candidates)
            if (each->system == i && each->on_front)
                add_front_point(doc, each);
    }
    for (int i = 0; i < sizing->system_count; i++) {
        const ub_candidate *best = sizing->systems[i].best;
        if (!ub_is_feasible(best))
            continue;
        char name[UB_NAME_BYTES + sizeof "the best of "];
        snprintf(name, sizeof name, "the best of %s", ub_system_name_of(best));
        ub_doc_series(doc, (ub_series_style){.name = name, .mark = UB_MARK_RINGS, .group = i});
        add_front_point(doc, best);
    }
}

/* ---- Time and memory */

/* One phase's pool in each system's offer. */
typedef struct {
    int count;
    const ub_candidate *items[UB_MOST_SYSTEMS];
} pool_set;

static pool_set pools_of(const ub_sizing *sizing, int phase)
{
    pool_set pools = {0};
    for (int i = 0; i < sizing->system_count; i++)
        if (sizing->systems[i].offer.pools[phase].forecast.what.batch)
            pools.items[pools.count++] = sizing->systems[i].offer.pools + phase;
    return pools;
}

static void add_step_bars(ub_document *doc, const pool_set *pools)
{
    static const char *const colours[UB_PARTS] = {"#0072b2", "#56b4e9", "#b5dcf2", "#009e73",
                                                  "#9ad9c3", "#e69f00", "#d55e00", "#8a94a3",
                                                  "#cc79a7", "#1c2430"};
    ub_doc_stacks(doc, "ms", UB_PARTS, ub_part_labels, colours);
    for (int i = 0; i < pools->count; i++) {
        const ub_candidate *best = pools->items[i];
        ub_doc_stack(doc, best->forecast.step.part_ms, "%s", ub_system_name_of(best));
    }
}

static void add_system_table(ub_document *doc, const pool_set *pools, const char *corner)
{
    ub_doc_table(doc, corner);
    for (int i = 0; i < pools->count; i++)
        ub_doc_column(doc, "%s", ub_system_name_of(pools->items[i]));
}

/* A row of the number at `offset` in each pool's forecast, unless it is 0 in all. */
static void add_figures(ub_document *doc, const pool_set *pools, const char *name, size_t offset,
                        bool has_share)
{
    double values[UB_MOST_SYSTEMS], sum = 0;
    for (int i = 0; i < pools->count; i++)
        sum += values[i] = *(const double *)((const char *)&pools->items[i]->forecast + offset);
    if (sum < 1e-6)
        return;
    ub_doc_row(doc, "%s", name);
    for (int i = 0; i < pools->count; i++)
        if (has_share)
            ub_doc_cell(doc, "%.2f (%2.0f%%)", values[i],
                        100 * values[i] / pools->items[i]->forecast.step.step_ms);
        else
            ub_doc_cell(doc, "%.1f", values[i]);
}

static void add_parts(ub_document *doc, const pool_set *pools)
{
    if (pools->count == 0)
        return;
    ub_doc_paragraph(doc, "In %s:", ub_pool_names[ub_is_prefill(pools->items[0])]);
    add_step_bars(doc, pools);
    add_system_table(doc, pools, "<ms a step");
    for (size_t part = 0; part < UB_PARTS; part++)
        add_figures(doc, pools, ub_part_labels[part],
                    offsetof(ub_forecast, step.part_ms) + part * sizeof(double), true);
    add_figures(doc, pools, "in all", offsetof(ub_forecast, step.step_ms), false);
    add_figures(doc, pools, "exchange hidden by overlap", offsetof(ub_forecast, step.hidden_ms),
                false);
    add_system_table(doc, pools, "<GB a rank");
    add_figures(doc, pools, "routed experts", offsetof(ub_forecast, memory.experts_gb), false);
    add_figures(doc, pools, "other weights", offsetof(ub_forecast, memory.weights_gb), false);
    add_figures(doc, pools, "KV cache", offsetof(ub_forecast, memory.kv_gb), false);
    add_figures(doc, pools, "dispatch and combine windows",
                offsetof(ub_forecast, memory.windows_gb), false);
    add_figures(doc, pools, "reserve", offsetof(ub_forecast, memory.reserve_gb), false);
    add_figures(doc, pools, "in all", offsetof(ub_forecast, memory.total_gb), false);
}

/* ---- Sensitivity */

static void add_sensitivity(ub_document *doc, const ub_sized_system *sized)
{
    const ub_candidate *best = sized->best;
    ub_doc_paragraph(doc, "%s, %s, %d ranks, %s %d:", ub_system_name_of(best),
                     ub_pool_names[ub_is_prefill(best)], best->forecast.what.ranks,
                     ub_is_prefill(best) ? "chunk" : "batch", best->forecast.what.batch);
    ub_doc_table(doc, "<with|ms|change|p99|GB|<limits|batch|/rank|change|<basis");
    for (const ub_sensitivity *sensitivity = sized->sensitivities;
         sensitivity < sized->sensitivities + sized->sensitivity_count; sensitivity++) {
        const ub_forecast *same = &sensitivity->same_batch.forecast;
        ub_doc_row(doc, "%s", sensitivity->name);
        ub_doc_cell(doc, "%.1f", ub_latency_ms(&sensitivity->same_batch, false));
        ub_doc_cell(doc, "%+.1f%%", 100 * sensitivity->tpot_change);
        ub_doc_cell(doc, "%.1f", ub_latency_ms(&sensitivity->same_batch, true));
        ub_doc_cell(doc, "%.1f", same->memory.total_gb);
        ub_doc_cell(doc, "%s",
                    ub_is_feasible(&sensitivity->same_batch)
                        ? "met"
                        : ub_bound_name_of(&sensitivity->same_batch));
        ub_doc_cell(doc, "%d", sensitivity->best_batch.forecast.what.batch);
        ub_doc_cell(doc, "%.0f", sensitivity->best_batch.tokens_per_s);
        ub_doc_cell(doc, isnan(sensitivity->throughput_change) ? "-" : "%+.1f%%",
                    100 * sensitivity->throughput_change);
        ub_doc_cell(doc, "%s", ub_basis_name_of(&sensitivity->same_batch));
    }
}

/* ---- The document */

void ub_plan_document(ub_document *doc, const ub_sizing *sizing)
{
    ub_doc_title(doc, "modelled", "Sizing %s", sizing->options.workload.model);
    ub_plan_add_summary(doc, sizing);

    doc->visibility = UB_SHOW_VERBOSE;
    ub_plan_add_reasons(doc, sizing);
    ub_doc_heading(doc, "The best of each group size");
    ub_doc_paragraph(doc,
                     "For %s. Spare counts redundant experts. Times are in ms. /user, /rank and "
                     "/pod are tokens a "
                     "second; a pod holds whole groups. * is the system's choice.",
                     ub_pool_names[sizing->demand.phase == UB_PREFILL]);
    for (int i = 0; i < sizing->system_count; i++)
        add_leaders(doc, sizing, i);

    if (sizing->demand.phase != UB_PREFILL && count_front(sizing) > sizing->system_count) {
        ub_doc_heading(doc, "Pareto front");
        for (int i = 0; i < sizing->system_count; i++)
            add_front_table(doc, sizing, i);
        add_front_chart(doc, sizing);
    }
    ub_doc_heading(doc, "Where a step's time and a rank's memory go");
    for (int phase = UB_PREFILL; phase >= UB_DECODE; phase--) {
        pool_set pools = pools_of(sizing, phase);
        add_parts(doc, &pools);
    }
    ub_doc_heading(doc, "What one change would do");
    ub_doc_paragraph(doc,
                     "Each row is paired with the system's best, under the same routing: first at "
                     "the same batch, then at the largest batch within the limits.");
    for (int i = 0; i < sizing->system_count; i++)
        add_sensitivity(doc, sizing->systems + i);
    ub_plan_add_validity(doc, sizing);
}
