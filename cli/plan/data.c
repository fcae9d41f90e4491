/* A plan as JSON and CSV, which have the same fields for a candidate. */
#include <math.h>

#include "cli/plan/report.h"
#include "experiments/plan/hardware.h"

enum { SCHEMA = 1, DIGITS = 8 };

/* ---- A candidate's fields */

static void put_real(ub_data_row *to, const char *key, double value, bool is_known)
{
    ub_put_real(to, key, is_known ? value : NAN, DIGITS);
}

static void put_whole(ub_data_row *to, const char *key, double value, bool is_known)
{
    if (is_known && value < 1e18)
        ub_put_whole(to, key, (long long)value);
    else
        ub_put_null(to, key);
}

static void put_deployment(ub_data_row *to, const ub_candidate *each)
{
    const ub_deployment *what = &each->forecast.what;
    ub_put_text(to, "system", ub_system_name_of(each));
    ub_put_text(to, "engine", what->site->engine.name);
    ub_put_whole(to, "ranks", what->ranks);
    put_real(to, "chips", (double)what->ranks / ub_ranks_per_chip(each), true);
    ub_put_whole(to, "batch", ub_requests_of(what));
    ub_put_whole(to, "slots_per_rank", what->slots_per_rank);
    ub_put_whole(to, "redundant", each->forecast.redundant);
    ub_put_text(to, "protocol", ub_preset_table[what->protocol].name);
    ub_put_text(to, "weights", ub_format_names[what->weights]);
    ub_put_text(to, "kv", ub_format_names[what->kv]);
    ub_put_whole(to, "drafts", what->drafts);
    ub_put_whole(to, "microbatches", what->microbatches);
}

static void put_parts(ub_data_row *to, const ub_forecast *forecast)
{
    to->group = "step_ms";
    put_real(to, "total", forecast->step.step_ms, true);
    for (int part = 0; part < UB_PARTS; part++)
        put_real(to, ub_part_names[part], forecast->step.part_ms[part], true);
    to->group = "memory_gb";
    put_real(to, "total", forecast->memory.total_gb, true);
    put_real(to, "experts", forecast->memory.experts_gb, true);
    put_real(to, "weights", forecast->memory.weights_gb, true);
    put_real(to, "kv", forecast->memory.kv_gb, true);
    put_real(to, "windows", forecast->memory.windows_gb, true);
    put_real(to, "reserve", forecast->memory.reserve_gb, true);
    to->group = "layer_us";
    put_real(to, "dispatch", forecast->layer.dispatch_us, true);
    put_real(to, "busiest_experts", forecast->layer.busiest_us, true);
    put_real(to, "combine", forecast->layer.combine_us, true);
    to->group = NULL;
}

static void put_candidate(ub_data_row *to, const ub_sizing *sizing, const ub_candidate *each)
{
    const ub_deployment *what = &each->forecast.what;
    const char *bound = ub_is_feasible(each) ? ub_bound_name_of(each) : "";
    ub_validity validity = ub_deployment_validity(what);
    put_deployment(to, each);
    put_real(to, "tpot_ms", each->forecast.step.tpot_ms, !what->is_prefill);
    put_real(to, "p99_ms", each->forecast.step.p99_ms, !what->is_prefill);
    put_real(to, "tokens_per_s_per_user", 1e3 / each->forecast.step.tpot_ms, !what->is_prefill);
    put_real(to, "tokens_per_s_per_rank", each->tokens_per_s, true);
    put_real(to, "tokens_per_s_per_chip", each->tokens_per_s * ub_ranks_per_chip(each), true);
    ub_put_bool(to, "fits_memory", each->fits);
    ub_put_bool(to, "meets_limit", each->meets);
    ub_put_text(to, "binds", *bound ? bound : NULL);
    ub_put_bool(to, "on_front", each->on_front);
    ub_put_text(to, "basis", ub_basis_name_of(each));
    put_real(to, "expected_error", ub_expected_error(&what->site->engine) / 100,
             validity.is_inside);
    ub_put_text(to, "extrapolated_in", validity.is_inside ? NULL : validity.outside);
    put_whole(to, "groups", each->groups, sizing->demand.requests_per_s > 0);
    put_whole(to, "ranks_needed", each->groups * what->ranks, sizing->demand.requests_per_s > 0);
    put_whole(to, "pods", each->pods, sizing->demand.requests_per_s > 0);
    put_real(to, "cost_per_million_tokens", each->cost_a_million, sizing->demand.has_prices);
    put_real(to, "cost_per_hour", each->cost_an_hour,
             sizing->demand.has_prices && sizing->demand.requests_per_s > 0);
    put_parts(to, &each->forecast);
    /* New fields go last, so that no column of the CSV moves. */
    ub_put_text(to, "layout", ub_engine_layout(what) == UB_LAYOUT_RANK ? "rank" : "expert");
    ub_put_text(to, "phase", ub_pool_names[what->is_prefill]);
    put_whole(to, "chunk", what->batch, what->is_prefill);
    put_real(to, "ttft_ms", each->delay.mean_ms, what->is_prefill);
    put_real(to, "ttft_p99_ms", each->delay.p99_ms, what->is_prefill);
    put_real(to, "use", each->use, each->groups > 0);
    put_real(to, "error_band", ub_band_of_candidate(each), true);
    char kinds[UB_TEXT_BYTES] = "";
    for (int kind = 0; kind < UB_MIXER_KINDS; kind++)
        if (ub_is_unmeasured_kind(what, kind))
            ub_add_to_list(kinds, ub_mixer_names[kind]);
    ub_put_text(to, "unmeasured_layers", *kinds ? kinds : NULL);
    put_whole(to, "scaled_from", each->forecast.scaled_from, each->forecast.scaled_from > 0);
}

/* ---- JSON */

static json_t *real_json(double value, bool is_known)
{
    return is_known ? ub_json_finite(value) : json_null();
}

static json_t *whole_json(double value, bool is_known)
{
    return is_known && value < 1e18 ? json_integer((json_int_t)value) : json_null();
}

static json_t *candidate_json(const ub_sizing *sizing, const ub_candidate *each)
{
    ub_data_row row = {0};
    put_candidate(&row, sizing, each);
    return ub_json_row(&row);
}

static json_t *candidate_if_any(const ub_sizing *sizing, const ub_candidate *each)
{
    return each && each->forecast.what.batch > 0 ? candidate_json(sizing, each) : json_null();
}

/* Out of memory, the list becomes NULL, and so does whatever it is packed into. */
static void append(json_t **list, json_t *item)
{
    if (json_array_append_new(*list, item) == 0)
        return;
    json_decref(*list);
    *list = NULL;
}

/* A pool is its candidate, but that `chips` are those of all its groups. */
static json_t *pool_json(const ub_sizing *sizing, const ub_candidate *pool)
{
    json_t *made = candidate_json(sizing, pool);
    double chips = (double)pool->forecast.what.ranks / ub_ranks_per_chip(pool);
    json_object_set_new(made, "chips_per_group", json_real(chips));
    json_object_set_new(made, "chips", json_real(pool->groups * chips));
    return made;
}

static void put_purchase(ub_data_row *to, const ub_offer *offer)
{
    put_real(to, "chips", offer->chips, true);
    put_real(to, "chips_bought", offer->chips_bought, true);
    put_whole(to, "units", offer->units, true);
    put_real(to, "chip_hours_per_million_tokens", offer->chip_hours_a_million, true);
    put_real(to, "cost_per_million_tokens", offer->cost_a_million, offer->cost_a_million > 0);
    put_real(to, "cost_per_hour", offer->cost_an_hour, offer->cost_an_hour > 0);
    put_real(to, "power_kw", offer->kw, offer->kw > 0);
}

static json_t *purchase_json(const ub_offer *offer, bool is_known)
{
    ub_data_row row = {0};
    if (!is_known || !offer->is_feasible)
        return json_null();
    put_purchase(&row, offer);
    return ub_json_row(&row);
}

static json_t *service_json(const ub_sizing *sizing, const ub_sized_system *sized)
{
    const ub_offer *offer = &sized->offer;
    const ub_candidate *prefill = offer->pools + UB_PREFILL, *decode = offer->pools + UB_DECODE;
    if (sizing->demand.phase != UB_BOTH_PHASES || !offer->is_feasible)
        return json_null();
    ub_data_row row = {0};
    ub_put_text(&row, "system", sized->given.site.system.name);
    put_real(&row, "rps", sizing->demand.requests_per_s, true);
    ub_put_text(&row, "unit", ub_unit_of(&sized->given.site.system)->name);
    put_purchase(&row, offer);
    put_real(&row, "ttft_ms", offer->ttft_ms, true);
    put_real(&row, "ttft_p99_ms", offer->ttft_p99_ms, true);
    put_real(&row, "ttft_band", ub_band_of_candidate(prefill), true);
    put_real(&row, "tpot_ms", offer->at_load.forecast.step.tpot_ms, true);
    put_real(&row, "tpot_p99_ms", offer->at_load.forecast.step.p99_ms, true);
    put_real(&row, "tpot_band", ub_band_of_candidate(&offer->at_load), true);
    ub_put_whole(&row, "batch_at_load", offer->at_load.forecast.what.batch);
    put_real(&row, "use", fmax(prefill->use, decode->use), true);
    row.group = "ttft_parts_ms";
    put_real(&row, "prefill_queue", prefill->delay.queue_ms, true);
    put_real(&row, "prefill", prefill->delay.prefill_ms, true);
    put_real(&row, "kv_transfer", prefill->delay.transfer_ms, true);
    put_real(&row, "decode_queue", decode->delay.queue_ms, true);
    bool is_measured = !isnan(ub_band_of_candidate(decode));
    json_t *made = ub_json_row(&row);
    json_object_set_new(made, "prefill", pool_json(sizing, prefill));
    json_object_set_new(made, "decode", pool_json(sizing, decode));
    json_object_set_new(made, "if_faster", purchase_json(&sized->offer_if_faster, is_measured));
    json_object_set_new(made, "if_slower", purchase_json(&sized->offer_if_slower, is_measured));
    return made;
}

static json_t *cliff_json(const ub_cliff *cliff)
{
    return cliff->saving > 0
               ? json_pack("{ss sf sf}", "limit", cliff->phase == UB_DECODE ? "tpot_ms" : "ttft_ms",
                           "at_ms", cliff->limit_ms, "saving", cliff->saving)
               : json_null();
}

static json_t *best_change_json(const ub_sizing *sizing)
{
    if (!sizing->best_change)
        return json_null();
    return json_pack("{ss so}", "name", sizing->best_change->name, "purchase",
                     purchase_json(&sizing->offer_if_changed, sizing->demand.requests_per_s > 0));
}

static json_t *system_json(const ub_sizing *sizing, const ub_sized_system *sized)
{
    double band = ub_band_of_candidate(sized->best);
    json_t *changes = json_array();
    for (const ub_sensitivity *sensitivity = sized->sensitivities;
         sensitivity < sized->sensitivities + sized->sensitivity_count; sensitivity++)
        append(&changes, json_pack("{ss so so so so so}", "name", sensitivity->name, "tpot_change",
                                   ub_json_finite(sensitivity->tpot_change), "p99_change",
                                   ub_json_finite(sensitivity->p99_change), "throughput_change",
                                   ub_json_finite(sensitivity->throughput_change), "same_batch",
                                   candidate_json(sizing, &sensitivity->same_batch), "best_batch",
                                   candidate_if_any(sizing, &sensitivity->best_batch)));
    // clang-format off
    return json_pack("{ss so so so so so so so so so so}",
        "system", sized->given.site.system.name,
        "best", candidate_json(sizing, sized->best),
        "batch_by_latency", whole_json(sized->latency_batch, sizing->demand.tpot_ms > 0),
        "batch_by_memory", json_integer(sized->memory_batch),
        "worst_error", ub_json_finite(band),
        "if_faster", candidate_if_any(sizing, &sized->if_faster),
        "if_slower", candidate_if_any(sizing, &sized->if_slower),
        "changes", changes,
        "service", service_json(sizing, sized),
        "failing_pool", candidate_if_any(sizing, ub_failing_pool(&sized->offer)),
        "cliff", cliff_json(&sized->cliff));
    // clang-format on
}

static json_t *precision_json(const ub_precision *precision)
{
    static const char *const names[UB_WEIGHT_GROUPS] = {"attention", "dense", "shared", "experts",
                                                        "head"};
    json_t *groups = json_object();
    for (int group = 0; group < UB_WEIGHT_GROUPS; group++) {
        ub_data_row shares = {0};
        for (int format = 0; format < UB_WEIGHT_FORMATS; format++)
            if (ub_format_share(precision, group, format) > 0)
                put_real(&shares, ub_format_names[format],
                         ub_format_share(precision, group, format), true);
        json_object_set_new(groups, names[group], ub_json_row(&shares));
    }
    return groups;
}

static json_t *model_json(const ub_sizing *sizing)
{
    const ub_served_model *served = &sizing->served;
    const ub_model_body *body = &served->model.body;
    const char *unknown = served->unknown_keys.text;
    // clang-format off
    return json_pack("{so so so so so so*}",
        "name", ub_json_text(sizing->options.workload.model),
        "parameters", whole_json(served->sizes.total, true),
        "active_parameters", whole_json(served->sizes.active, true),
        "unknown_keys", ub_json_text(*unknown ? unknown : NULL),
        "context_limit", whole_json(body->context_limit, body->context_limit > 0),
        "precision", body->precision.doubt[0] ? NULL : precision_json(&body->precision));
    // clang-format on
}

json_t *ub_plan_json(const ub_sizing *sizing)
{
    json_t *candidates = json_array(), *pareto = json_array();
    UB_EACH (each, sizing->candidates) {
        if (ub_is_feasible(each))
            append(&candidates, candidate_json(sizing, each));
        if (each->on_front)
            append(&pareto, candidate_json(sizing, each));
    }
    json_t *systems = json_array(), *ranking = json_array();
    for (int i = 0; i < sizing->system_count; i++)
        append(&systems, system_json(sizing, sizing->systems + i));
    for (const ub_stage *stage = sizing->stages; stage < sizing->stages + sizing->stage_count;
         stage++)
        append(&ranking,
               json_pack("{so ss}", "from_chips", whole_json(stage->chips, true), "leader",
                         sizing->systems[stage->system].given.site.system.name));
    // clang-format off
    return json_pack("{si so so si si si so so sb so so si so so so so so so ss so so so so}",
        "schema", SCHEMA,
        "model", model_json(sizing),
        "routing", ub_json_text(ub_routing_of(&sizing->options.workload)),
        "layer", sizing->served.sample.layer,
        "isl", sizing->isl,
        "osl", sizing->osl,
        "acceptance", ub_json_finite(sizing->acceptance),
        "limit_ms", real_json(sizing->demand.tpot_ms, sizing->demand.tpot_ms > 0),
        "limit_is_p99", sizing->options.p99,
        "load", real_json(sizing->demand.tokens_per_s[UB_DECODE], sizing->demand.requests_per_s > 0),
        "notes", ub_json_notes(&sizing->notes),
        "simulations", (int)sizing->forecaster.done,
        "recommendation", candidate_if_any(sizing, sizing->recommended),
        "closest", candidate_if_any(sizing, ub_failing_pool(&sizing->systems[sizing->leader].offer)),
        "candidates", candidates,
        "pareto", pareto,
        "systems", systems,
        "ranking", ranking,
        "phase", ub_pool_names[sizing->demand.phase],
        "ttft_limit_ms", real_json(sizing->demand.ttft_ms, sizing->demand.ttft_ms > 0),
        "max_use", json_real(sizing->demand.most_use),
        "service", service_json(sizing, sizing->systems + sizing->leader),
        "best_change", best_change_json(sizing));
    // clang-format on
}

/* ---- CSV */

bool ub_plan_write_csv(FILE *out, const void *context, ub_error *error)
{
    const ub_sizing *sizing = context;
    bool ok = true;
    for (uint32_t i = 0; ok && i < sizing->candidates.count; i++) {
        ub_data_row row = {0};
        ub_put_whole(&row, "schema", SCHEMA);
        ub_put_text(&row, "model", sizing->options.workload.model);
        ub_put_text(&row, "routing", ub_routing_of(&sizing->options.workload));
        ub_put_whole(&row, "isl", sizing->isl);
        ub_put_whole(&row, "osl", sizing->osl);
        put_candidate(&row, sizing, sizing->candidates.items + i);
        ok = (i > 0 || ub_print_csv_heading(out, &row)) && ub_print_csv_line(out, &row);
        ub_data_row_free(&row);
    }
    return ok || ub_failed(error, "out of memory for the report");
}
