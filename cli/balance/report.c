#include "cli/balance/report.h"

#include <math.h>

#include "core/presets.h"
#include "io/input.h"

enum { JSON_SCHEMA = 1 };

static const char *name_of(int policy)
{
    return ub_balancings[policy].name;
}

static double change_of(double value, double base)
{
    return 100 * (value / base - 1);
}

/* ---- The answer */

static void say_settings(ub_document *doc, const ub_balance *balance, int policy)
{
    static const char *const placings[] = {
        [UB_IN_ORDER] = "keep the experts in order, with no replicas",
        [UB_STATIC] = "place the experts once, by EPLB",
        [UB_STATIC_LEAN] = "leave the spare slots empty, and place the experts once, by EPLB",
        [UB_REBALANCED_LEAN] = "leave the spare slots empty, and call ubep_rebalance",
        [UB_PERIODIC] = "let EPLB place the experts anew",
        [UB_REBALANCED] = "call ubep_rebalance",
    };
    const ub_balancing *balancing = ub_balancings + policy;
    ub_doc_append(doc, "%s", placings[balancing->placing]);
    if (balancing->placing >= UB_PERIODIC)
        ub_doc_append(doc, " every %d steps", balance->interval);
    if (balancing->rule != UB_REPLICAS_ROTATE)
        ub_doc_append(doc, ", and set the switch replicas to %s",
                      ub_replica_rule_names[balancing->rule]);
}

static void say_rebalancing(ub_document *doc, const ub_balance *balance)
{
    const ub_balance_advice *advice = &balance->advice;
    if (advice->best_moving < 0) {
        ub_doc_paragraph(doc, "Rebalancing would not pay: no policy found an expert to move.");
        return;
    }
    bool pays = advice->policy == advice->best_moving;
    double base_us = ub_layer_us(balance->scores + advice->best_static);
    ub_doc_paragraph(doc, "%s: %s takes %.1f%% %s than %s",
                     pays ? "Rebalancing would pay" : "Do not rebalance on this evidence",
                     name_of(advice->best_moving), 100 * fabs(advice->gain_us) / base_us,
                     advice->gain_us > 0 ? "less" : "more", name_of(advice->best_static));
    if (!isnan(advice->gain_error_us))
        ub_doc_append(doc, " (standard error %.1f%%)", 100 * advice->gain_error_us / base_us);
    ub_doc_append(doc, ".");
    double steps = fmax(1, ceil(advice->break_even_steps));
    if (pays)
        ub_doc_append(doc, " It repays its copying if the traffic of a window lasts %.0f step%s.",
                      steps, steps == 1 ? "" : "s");
    else if (advice->gain_us > 0)
        ub_doc_append(doc, " That gain %s.",
                      advice->is_worth_it ? "could be chance" : "is too small to be worth it");
}

static void add_answer(ub_document *doc, const ub_balance *balance)
{
    int policy = balance->advice.policy, batches = ub_judged_batches(balance);
    const ub_balance_score *best = balance->scores + policy,
                           *base = balance->scores + UB_STATIC_EPLB;
    ub_doc_paragraph(doc, "Recommended: %s, which is to ", name_of(policy));
    say_settings(doc, balance, policy);
    ub_doc_append(doc, ".");
    if (policy != UB_STATIC_EPLB)
        ub_doc_append(
            doc, " Against static EPLB, a layer's time changes by %+.1f%% and TPOT by %+.1f%%.",
            change_of(ub_layer_us(best), ub_layer_us(base)),
            change_of(best->tpot_ms, base->tpot_ms));
    say_rebalancing(doc, balance);
    if (balance->advice.is_too_short)
        ub_doc_append(doc,
                      " The trace is too short to tell for sure, as it has only %d batch%s to "
                      "judge on; record more.",
                      batches, batches == 1 ? "" : "es");
}

/* ---- The table */

static void add_setting(ub_document *doc, const ub_balance *balance)
{
    const ub_deployment *what = &balance->what;
    ub_doc_paragraph(doc,
                     "%s on %s: %d rank%s, %zu slots, %d token%s a rank, %s weights, protocol %s. "
                     "Of %d batches, static placements are fitted on the first %d, and all are "
                     "judged on the rest. "
                     "Experts may move after each window of %d, which stands for %d step%s.",
                     balance->options.workload.model, balance->site.system.name, what->ranks,
                     ub_plural(what->ranks), ub_balance_slots(balance), what->batch,
                     ub_plural(what->batch), ub_format_names[what->weights],
                     ub_preset_table[what->protocol].name, balance->workload.steps,
                     balance->windows->first_batch, balance->window_batches, balance->interval,
                     ub_plural(balance->interval));
}

static void add_row(ub_document *doc, const ub_balance *balance, const char *name, bool is_chosen,
                    const ub_balance_score *score, double bytes)
{
    ub_doc_row(doc, "%s%s", name, is_chosen ? " *" : "");
    ub_doc_cell(doc, "%.2f", score->imbalance);
    const double times[] = {score->dispatch_us, score->experts_us, score->combine_us,
                            score->copying_us, ub_layer_us(score)};
    for (size_t i = 0; i < sizeof times / sizeof *times; i++)
        ub_doc_cell(doc, "%.1f", times[i]);
    ub_doc_cell(doc, "%.1f", bytes / 1e9);
    ub_doc_cell(doc, "%.2f", score->tpot_ms);
    ub_doc_cell(doc, "%+.1f%%", change_of(score->tpot_ms, balance->scores[UB_STATIC_EPLB].tpot_ms));
}

static void add_table(ub_document *doc, const ub_balance *balance)
{
    ub_doc_table(doc, "<policy|busiest/mean|dispatch|experts|combine|copying|in all");
    ub_doc_span(doc, 5, "a layer, us");
    ub_doc_column(doc, "GB moved");
    ub_doc_column(doc, "TPOT, ms");
    ub_doc_column(doc, "change");
    for (int i = 0; i < UB_POLICIES; i++)
        add_row(doc, balance, name_of(i), i == balance->advice.policy, balance->scores + i,
                balance->copying[ub_balancings[i].placing].bytes);
    add_row(doc, balance, "bound", false, &balance->bound, 0);
    ub_doc_aside(
        doc,
        "ubep-* places again by our rule. A name ends in its choice of replicas, or in nospare if "
        "it has none. "
        "Each figure of the bound is the best of these and of placing for each batch, knowing it, "
        "at no cost. Times are "
        "predictions: the experts' are modelled, and the rest simulated, for %d of the %lld "
        "batches of all layers. Changes are from static-eplb.",
        balance->sample_count,
        (long long)ub_judged_batches(balance) * balance->workload.layer_count);
}

/* ---- Over time */

static void add_chart(ub_document *doc, const ub_balance *balance, const char *title, bool is_time)
{
    const ub_balance_advice *advice = &balance->advice;
    ub_doc_panel(doc, "%s", title);
    ub_doc_chart(doc, (ub_chart_style){.x = {.title = "batch", .is_whole = true}});
    for (int i = 0, group = 0; i <= UB_POLICIES; i++) {
        bool is_bound = i == UB_POLICIES;
        bool is_ours =
            ub_balancings[i].placing == UB_REBALANCED && ub_balancings[i].rule == UB_REPLICAS_LOAD;
        bool is_plain =
            ub_balancings[i].rule == UB_REPLICAS_ROTATE && !ub_is_lean(ub_balancings[i].placing);
        if (!is_plain && !is_ours && i != advice->policy && i != advice->best_moving)
            continue;
        ub_doc_series(doc, (ub_series_style){name_of(i), UB_MARK_LINE, is_bound ? 0 : group++,
                                             is_bound ? "#000" : NULL});
        for (int at = 0; at < balance->window_count; at++) {
            const ub_balance_window *window = balance->windows + at;
            ub_balance_score score = is_bound ? ub_bound_of(window->scores) : window->scores[i];
            ub_doc_point(doc, window->first_batch,
                         is_time ? change_of(ub_layer_us(&score),
                                             ub_layer_us(window->scores + UB_STATIC_EPLB))
                                 : score.imbalance);
        }
    }
}

void ub_balance_document(ub_document *doc, const ub_balance *balance)
{
    add_answer(doc, balance);
    add_setting(doc, balance);
    add_table(doc, balance);
    doc->visibility = UB_SHOW_ON_PAGE;
    add_chart(doc, balance, "The busiest rank over the mean", false);
    add_chart(doc, balance, "A layer's time against static EPLB, in %", true);
    doc->visibility = UB_SHOW_ALWAYS;
}

/* ---- JSON */

static void put_score(ub_data_row *row, const ub_balance *balance, const ub_balance_score *score)
{
    enum { DIGITS = 8 };
    const struct {
        const char *key;
        double value;
    } figures[] = {
        {"imbalance", score->imbalance},
        {"layer_us", ub_layer_us(score)},
        {"dispatch_us", score->dispatch_us},
        {"experts_us", score->experts_us},
        {"combine_us", score->combine_us},
        {"copying_us", score->copying_us},
        {"tpot_ms", score->tpot_ms},
        {"tpot_change", score->tpot_ms / balance->scores[UB_STATIC_EPLB].tpot_ms - 1},
    };
    for (size_t i = 0; i < sizeof figures / sizeof *figures; i++)
        ub_put_real(row, figures[i].key, figures[i].value, DIGITS);
}

static json_t *policy_json(const ub_balance *balance, int policy)
{
    int placing = ub_balancings[policy].placing;
    ub_data_row row = {0};
    ub_put_text(&row, "name", name_of(policy));
    ub_put_text(&row, "replicas", ub_replica_rule_names[ub_balancings[policy].rule]);
    put_score(&row, balance, balance->scores + policy);
    ub_put_whole(&row, "times_rebalanced", balance->rebalances[placing]);
    ub_put_whole(&row, "experts_moved", (long long)balance->copying[placing].experts);
    ub_put_whole(&row, "bytes_moved", (long long)balance->copying[placing].bytes);
    json_t *made = ub_json_row(&row), *windows = json_array();
    for (int i = 0; i < balance->window_count; i++) {
        const ub_balance_window *window = balance->windows + i;
        json_array_append_new(windows,
                              json_pack("{si sf sf sI}", "first_batch", window->first_batch,
                                        "imbalance", window->scores[policy].imbalance, "layer_us",
                                        ub_layer_us(window->scores + policy), "experts_moved",
                                        (json_int_t)window->copying[placing].experts));
    }
    json_object_set_new(made, "windows", windows);
    return made;
}

static json_t *advice_json(const ub_balance_advice *advice)
{
    bool has_rival = advice->best_moving >= 0;
    // clang-format off
    return json_pack("{ss sb sb ss ss? so so so}",
        "name", name_of(advice->policy),
        "rebalances", advice->policy == advice->best_moving,
        "too_short", advice->is_too_short,
        "best_static", name_of(advice->best_static),
        "best_rebalancing", has_rival ? name_of(advice->best_moving) : NULL,
        "gain_us", ub_json_finite(has_rival ? advice->gain_us : NAN),
        "gain_error_us", ub_json_finite(advice->gain_error_us),
        "break_even_steps", ub_json_finite(advice->break_even_steps));
    // clang-format on
}

json_t *ub_balance_json(const ub_balance *balance)
{
    const ub_deployment *what = &balance->what;
    json_t *policies = json_array();
    for (int i = 0; i < UB_POLICIES; i++)
        json_array_append_new(policies, policy_json(balance, i));
    ub_data_row bound = {0};
    put_score(&bound, balance, &balance->bound);
    // clang-format off
    return json_pack("{si so so so si si si ss ss si si si si si so so so so}",
        "schema", JSON_SCHEMA,
        "trace", ub_json_text(balance->options.workload.trace),
        "model", ub_json_text(balance->options.workload.model),
        "system", ub_json_text(balance->site.system.name),
        "ranks", what->ranks,
        "slots", (int)ub_balance_slots(balance),
        "tokens", what->batch,
        "weights", ub_format_names[what->weights],
        "protocol", ub_preset_table[what->protocol].name,
        "batches", balance->workload.steps,
        "layers", balance->workload.layer_count,
        "window", balance->window_batches,
        "interval", balance->interval,
        "samples", balance->sample_count,
        "notes", ub_json_notes(&balance->notes),
        "policies", policies,
        "bound", ub_json_row(&bound),
        "recommendation", advice_json(&balance->advice));
    // clang-format on
}
