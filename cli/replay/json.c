#include "cli/replay/json.h"

#include <math.h>

#include "cli/replay/explain.h"
#include "cli/replay/report.h"
#include "cli/replay/serving.h"
#include "cli/replay/setting.h"
#include "experiments/replay/controls.h"
#include "experiments/replay/validity.h"

enum { JSON_SCHEMA = 1 };

static json_t *text_list(const char *const *values, int count)
{
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(list, ub_json_text(values[i]));
    return list;
}

/* ---- An explanation */

static json_t *index_or_null(int index)
{
    return index < 0 ? json_null() : json_integer(index);
}

static json_t *link_json(const ub_replay *replay, const ub_profile *profile, int link)
{
    return link == UB_NO_LINK
               ? json_null()
               : ub_json_text(ub_link_name(replay, profile->links.items + link).text);
}

static json_t *parts_json(const double *part_us)
{
    json_t *parts = json_object();
    for (int part = 0; part < UB_PARTS; part++)
        if (part_us[part] > 0)
            json_object_set_new(parts, ub_part_name(part), ub_json_rounded(part_us[part]));
    return parts;
}

static json_t *leg_json(const ub_replay *replay, const ub_profile *profile, const ub_leg *leg)
{
    return json_pack("{so so si so so so so}", "from_us", ub_json_rounded(leg->from_us), "to_us",
                     ub_json_rounded(leg->to_us), "rank", leg->rank, "waiter",
                     index_or_null(leg->waiter), "link", link_json(replay, profile, leg->link),
                     "part_us", parts_json(leg->part_us), "text",
                     ub_json_text(ub_say_leg(replay, profile, leg).text));
}

static json_t *bottleneck_json(const ub_replay *replay, const ub_profile *profile,
                               const ub_bottleneck *bottleneck)
{
    static const char *const kinds[] = {"rank", "link", "late", "latency"};
    json_t *cause = json_pack("{ss so so}", "kind", kinds[bottleneck->kind], "us",
                              ub_json_rounded(bottleneck->us), "text",
                              ub_json_text(ub_say_bottleneck(replay, profile, bottleneck).text));
    if (bottleneck->kind != UB_BLAME_LINK)
        json_object_set_new(cause, "rank", json_integer(bottleneck->index));
    if (bottleneck->kind == UB_BLAME_LATE)
        return cause;
    const ub_rank_load *load = &bottleneck->load;
    json_object_set_new(cause, "load",
                        json_pack("{si so so so so}", "rank", load->rank, "received",
                                  ub_json_rounded(load->received), "sent",
                                  ub_json_rounded(load->sent), "expert",
                                  index_or_null(load->expert), "expert_share",
                                  ub_json_rounded(load->expert_share)));
    if (bottleneck->kind == UB_BLAME_LATENCY) {
        json_object_set_new(cause, "transfers", json_integer(bottleneck->transfers));
        return cause;
    }
    json_object_set_new(cause, "slowdown", ub_json_rounded(bottleneck->slowdown));
    if (bottleneck->kind == UB_BLAME_RANK) {
        json_object_set_new(cause, "part", json_string(ub_part_name(bottleneck->part)));
        return cause;
    }
    const ub_link_use *link = profile->links.items + bottleneck->index;
    json_object_update_new(cause, json_pack("{so sI so so}", "link",
                                            link_json(replay, profile, bottleneck->index), "bytes",
                                            (json_int_t)link->bytes, "busy_us",
                                            ub_json_rounded(link->busy_us), "bytes_over_mean",
                                            ub_json_rounded(bottleneck->link_load)));
    return cause;
}

static json_t *profile_json(const ub_replay *replay, const ub_profile *profile)
{
    json_t *path = json_array(), *causes = json_array();
    for (uint32_t i = 0; i < profile->legs.count; i++)
        json_array_append_new(path, leg_json(replay, profile, profile->legs.items + i));
    for (int i = 0; i < profile->bottleneck_count; i++)
        json_array_append_new(causes, bottleneck_json(replay, profile, profile->bottlenecks + i));
    return json_pack("{so si sb so so so}", "us", ub_json_rounded(profile->time_us), "slowest_rank",
                     profile->slowest_rank, "complete", !profile->overflowed, "part_us",
                     parts_json(profile->part_us), "path", path, "causes", causes);
}

static json_t *excess_json(const ub_replay *replay, int protocol)
{
    int fastest = ub_fastest_like(replay, protocol);
    if (protocol == fastest)
        return json_null();
    json_t *phases = json_object();
    for (int phase = 0; phase < UB_PHASES; phase++)
        json_object_set_new(phases, ub_phase_names[phase],
                            ub_json_rounded(ub_phase_excess_us(replay, protocol, phase)));
    return json_pack("{ss so ss}", "protocol", replay->protocols[fastest].name, "phase_us", phases,
                     "text", ub_say_saving(replay, protocol).text);
}

static json_t *explanation_json(const ub_replay *replay, int protocol)
{
    const ub_account *account = replay->explanation->accounts + protocol;
    return json_pack("{si si so so so}", "layer", account->slowest.layer, "step",
                     account->slowest.step, "dispatch",
                     profile_json(replay, account->profiles + UB_DISPATCH), "combine",
                     profile_json(replay, account->profiles + UB_COMBINE), "over_fastest",
                     excess_json(replay, protocol));
}

/* ---- A protocol's results */

static json_t *switches_json(ub_switches switches)
{
    json_t *all = json_object();
    for (const ub_switch *each = ub_switch_table; each < ub_switch_table + UB_SWITCH_COUNT;
         each++) {
        char text[UB_SWITCH_TEXT_BYTES];
        int value = ub_switch_value(switches, each);
        json_object_set_new(all, each->name,
                            !each->values && value != UB_COUNT_LANES_AUTO
                                ? json_integer(value)
                                : json_string(ub_switch_spell(switches, each, text)));
    }
    return all;
}

static json_t *times_json(const ub_summary *summary)
{
    return json_pack("{so so so so}", "mean", ub_json_rounded(summary->mean), "p50",
                     ub_json_rounded(summary->p50), "p99", ub_json_rounded(summary->p99), "max",
                     ub_json_rounded(summary->max));
}

static json_t *phases_json(const ub_summary *summary)
{
    json_t *phases = json_object();
    for (int phase = 0; phase < UB_PHASES; phase++)
        json_object_set_new(phases, ub_phase_names[phase],
                            ub_json_rounded(summary->phase_us[phase]));
    return phases;
}

static json_t *calls_json(const ub_summary *summaries)
{
    return json_pack("{so so so}", "dispatch_us", times_json(summaries + UB_DISPATCH), "combine_us",
                     times_json(summaries + UB_COMBINE), "round_trip_us",
                     times_json(summaries + UB_OPERATIONS));
}

/* The other layout's baseline has none: a 0 would read as a tie with the first protocol. */
static json_t *gain_json(const ub_replay *replay, const ub_protocol_result *protocol, double gain)
{
    return protocol->baseline != 0 && ub_is_baseline(replay, protocol) ? json_null()
                                                                       : ub_json_rounded(gain);
}

static json_t *controls_json(const ub_replay *replay, const ub_protocol_result *protocol)
{
    json_t *all = json_object();
    for (int control = UB_CONTROL_SHUFFLED; control < UB_CONTROL_KINDS; control++) {
        json_t *one = calls_json(protocol->controls[control]);
        json_object_set_new(
            one, "gain", gain_json(replay, protocol, ub_control_gain(replay, protocol, control)));
        json_object_set_new(one, "trace_takes",
                            ub_json_rounded(ub_control_excess(protocol, control)));
        json_object_set_new(all, ub_control_names[control], one);
    }
    return all;
}

static void add_changes(json_t *result, const ub_protocol_result *protocol)
{
    json_t *p99 = json_object(), *max = json_object();
    for (int operation = 0; operation <= UB_OPERATIONS; operation++) {
        const char *name = operation < UB_OPERATIONS ? ub_operation_names[operation] : "round_trip";
        const ub_summary *with = protocol->operations + operation,
                         *without = protocol->healthy + operation;
        json_object_set_new(p99, name, ub_json_rounded(ub_excess(with->p99, without->p99)));
        json_object_set_new(max, name, ub_json_rounded(ub_excess(with->max, without->max)));
    }
    json_object_set_new(result, "p99_change", p99);
    json_object_set_new(result, "max_change", max);
}

static void add_gains(json_t *result, const ub_replay *replay, const ub_protocol_result *protocol)
{
    json_t *gains = json_object();
    for (int operation = 0; operation <= UB_OPERATIONS; operation++)
        json_object_set_new(
            gains, operation < UB_OPERATIONS ? ub_operation_names[operation] : "total",
            gain_json(replay, protocol, ub_replay_gain(replay, protocol, operation)));
    json_object_set_new(result, "gain", gains);
    json_object_set_new(result, "gain_over",
                        ub_is_baseline(replay, protocol)
                            ? json_null()
                            : json_string(replay->protocols[protocol->baseline].name));
}

static json_t *timeouts_json(const ub_replay *replay, const ub_timeouts *timeouts)
{
    json_t *named = json_array(), *steps = json_object();
    for (int rank = 0; rank < replay->machine.ranks; rank++)
        if (ub_was_named(timeouts, rank))
            json_array_append_new(named, json_integer(rank));
    for (int step = 0; step < UB_STEPS; step++)
        if (timeouts->in_step[step])
            json_object_set_new(steps, ub_step_names[step], json_integer(timeouts->in_step[step]));
    return json_pack("{si si so so s{so so}}", "survivors", timeouts->survivors, "gave_up",
                     timeouts->gave_up, "named", named, "steps", steps, "after_us", "min",
                     ub_json_rounded(timeouts->shortest_us), "max",
                     ub_json_rounded(timeouts->longest_us));
}

static json_t *means_json(const double *mean_us)
{
    return json_pack("{so so so}", "dispatch", ub_json_rounded(mean_us[UB_DISPATCH]), "combine",
                     ub_json_rounded(mean_us[UB_COMBINE]), "round_trip",
                     ub_json_rounded(mean_us[UB_OPERATIONS]));
}

static json_t *stage_json(const ub_stage_times *stage)
{
    if (stage->rounds == 0)
        return json_null();
    return json_pack("{si so so so}", "rounds", stage->rounds, "mean_us",
                     means_json(stage->mean_us), "plain_us", means_json(stage->plain_us), "change",
                     ub_json_rounded(ub_stage_change(stage)));
}

static json_t *serving_json(const ub_protocol_result *protocol)
{
    const ub_serving *serving = &protocol->serving;
    const ub_recovery *longest = &serving->longest;
    json_t *pause = json_pack("{so}", "total", ub_json_rounded(ub_pause_us(longest)));
    for (int part = 0; part < UB_PAUSE_PARTS; part++)
        json_object_set_new(pause, ub_pause_part_names[part],
                            ub_json_rounded(longest->pause_us[part]));
    return json_pack(
        "{ss so si si sI sI so so so so}", "died", ub_moment_names[longest->moment], "pause_us",
        pause, "resumed_step", longest->resumed_step, "lost_experts", serving->lost_experts,
        "tokens", (json_int_t)serving->tokens, "lost_tokens", (json_int_t)serving->lost_tokens,
        "lost_share", ub_json_rounded(ub_lost_share(serving)), "before",
        stage_json(serving->stages + UB_BEFORE), "after", stage_json(serving->stages + UB_AFTER),
        "plain_switches", switches_json(protocol->design.layout.switches));
}

static json_t *band_json(ub_band band)
{
    bool is_known = !isnan(band.width);
    return json_pack("{so so sb}", "band", is_known ? ub_json_rounded(band.width) : json_null(),
                     "distance", is_known ? ub_json_rounded(band.distance) : json_null(),
                     "stretched", band.is_beyond);
}

static json_t *validity_json(const ub_replay *replay, const ub_protocol_result *protocol)
{
    const ub_calibration *range = &replay->machine.system.calibration;
    bool is_known = ub_has_measured_error(&replay->machine);
    json_t *all =
        json_pack("{so so}", "fit_error",
                  is_known ? json_pack("{so so}", "mean", ub_json_rounded(range->fit_error / 100),
                                       "worst", ub_json_rounded(range->fit_worst / 100))
                           : json_null(),
                  "test_error",
                  is_known && range->test_rows
                      ? json_pack("{so so}", "mean", ub_json_rounded(range->test_error / 100),
                                  "worst", ub_json_rounded(range->test_worst / 100))
                      : json_null());
    for (int operation = 0; operation < UB_OPERATIONS; operation++) {
        ub_validity validity = ub_validity_of(replay, protocol, operation);
        json_t *call = band_json(ub_replay_band(replay, protocol, operation));
        json_object_update_new(
            call, json_pack("{sb ss}", "inside", validity.is_inside, "outside", validity.outside));
        json_object_set_new(all, ub_operation_names[operation], call);
    }
    if (protocol->verified)
        json_object_set_new(all, "round_trip",
                            band_json(ub_replay_band(replay, protocol, UB_OPERATIONS)));
    return all;
}

static json_t *result_json(const ub_replay *replay, const ub_protocol_result *protocol)
{
    const ub_summary *dispatch = protocol->operations + UB_DISPATCH;
    const ub_summary *combine = protocol->operations + UB_COMBINE;
    bool is_ours = protocol->implementation == UB_BY_LIBRARY;
    json_t *result =
        json_pack("{ss ss so si sb}", "protocol", protocol->name, "layout",
                  ub_layout_names[ub_layout_of(protocol)], "switches",
                  is_ours ? switches_json(ub_timed_layout(protocol)->switches) : json_null(),
                  "calls", protocol->calls, "verified", protocol->verified);
    json_object_set_new(result, "streams_above_tokens",
                        ub_streams(protocol)
                            ? json_integer(ub_timed_layout(protocol)->shape.window_tokens)
                            : json_null());
    if (replay->machine.backend->is_simulated)
        json_object_set_new(result, "calibration", validity_json(replay, protocol));
    if (!protocol->verified)
        return result;
    if (replay->has_faults)
        json_object_set_new(result, "without_faults", calls_json(protocol->healthy));
    if (ub_has_dead_rank(replay)) {
        json_object_set_new(result, "timeouts", timeouts_json(replay, &protocol->timeouts));
        if (replay->faults.serves_on)
            json_object_set_new(result, "serving", serving_json(protocol));
        return result;
    }
    if (replay->has_faults)
        add_changes(result, protocol);
    json_object_set_new(result, "dispatch_us", times_json(dispatch));
    json_object_set_new(result, "combine_us", times_json(combine));
    json_object_set_new(result, "round_trip_us", times_json(protocol->operations + UB_OPERATIONS));
    json_object_set_new(result, "floor_us",
                        replay->machine.backend->is_simulated
                            ? json_pack("{so so}", "dispatch", ub_json_rounded(dispatch->floor_us),
                                        "combine", ub_json_rounded(combine->floor_us))
                            : json_null());
    add_gains(result, replay, protocol);
    if (replay->has_controls)
        json_object_set_new(result, "controls", controls_json(replay, protocol));
    if (protocol->implementation == UB_BY_FLOOR && replay->machine.backend->is_on_gpus)
        json_object_set_new(result, "copy_gb_per_s",
                            ub_json_rounded(ub_copy_gb_per_s(replay, protocol)));
    if (replay->explanation)
        json_object_set_new(result, "explanation",
                            explanation_json(replay, (int)(protocol - replay->protocols)));
    if (is_ours && replay->machine.backend->has_phases)
        json_object_set_new(result, "phase_us",
                            json_pack("{so so}", "dispatch", phases_json(dispatch), "combine",
                                      phases_json(combine)));
    return result;
}

/* ---- The whole */

static json_t *machine_json(const ub_replay *replay)
{
    const ub_machine *machine = &replay->machine;
    const ub_machine_options *options = &replay->options.machine;
    const ub_gpu_team *team = &machine->gpus;
    if (machine->backend->is_on_gpus)
        return json_pack("{so si ss so so}", "gpu", ub_json_text(team->name), "gpus", team->gpus,
                         "mode", ub_gpu_mode_names[team->mode], "nccl_version",
                         team->nccl_version ? json_integer(team->nccl_version) : json_null(),
                         "system", ub_json_text(options->system ? machine->system.name : NULL));
    if (!machine->backend->is_simulated)
        return json_pack("{ss}", "vector", machine->vector->name);
    return json_pack("{so sb sb so ss}", "system", ub_json_text(machine->system.name), "calibrated",
                     machine->system.calibrated, "extrapolated", machine->system.extrapolated,
                     "set", text_list(options->settings, options->setting_count), "network",
                     ub_network_names[machine->network]);
}

static json_t *workload_json(const ub_replay *replay)
{
    const ub_workload *workload = &replay->workload;
    const ub_workload_options *options = &replay->options.workload;
    json_t *layers = json_array();
    for (int i = 0; i < workload->layer_count; i++)
        json_array_append_new(layers, json_integer(workload->layers[i]));
    return json_pack(
        "{so so so so si si si si si si ss so si sI}", "trace", ub_json_text(options->trace),
        "routing", ub_json_text(options->routing), "model", ub_json_text(options->model),
        "placement", ub_json_text(options->placement), "ranks", workload->ranks, "tokens",
        workload->tokens, "hidden", workload->hidden, "topk", workload->topk, "experts",
        workload->experts, "slots", workload->ranks * workload->slots_per_rank, "dtype",
        ub_dtype_names[replay->dtype], "layers", layers, "steps", workload->steps, "seed",
        (json_int_t)options->seed);
}

/* An item for each rank or link that a flag named. */
static json_t *fault_list(const ub_replay *replay, int flag)
{
    const ub_fault_spans *spans = ub_faults_named_by(&replay->faults, flag);
    const char *unit = flag == UB_LATE ? "us" : "factor";
    json_t *list = json_array();
    for (const ub_fault_span *span = spans->items; span < spans->items + spans->count; span++)
        for (int index = span->first; index <= span->last; index++) {
            json_t *item;
            if (flag == UB_DEAD_RANK)
                item = json_integer(index);
            else if (span->tier == UB_NO_TIER)
                item = json_pack("{si sf}", "rank", index, unit, span->value);
            else
                item = json_pack("{so si sf}", "tier",
                                 ub_json_text(replay->machine.system.tiers[span->tier].name),
                                 "link", index, unit, span->value);
            json_array_append_new(list, item);
        }
    return list;
}

static json_t *faults_json(const ub_replay *replay)
{
    const ub_faults *faults = &replay->faults;
    json_t *all = json_pack("{so so so sf so si}", "slow_ranks", fault_list(replay, UB_SLOW_RANK),
                            "degraded_links", fault_list(replay, UB_DEGRADE_LINK), "late_ranks",
                            fault_list(replay, UB_LATE), "late_random_us", replay->faults.spread_us,
                            "dead_ranks", fault_list(replay, UB_DEAD_RANK), "timeout_s",
                            replay->faulty.timeout_ms / 1000);
    if (ub_has_dead_rank(replay))
        json_object_update_new(all, json_pack("{si sf sb}", "death_step", faults->death_step,
                                              "death_us", (double)faults->death_ns / 1e3,
                                              "serve_on", faults->serves_on));
    return all;
}

/* NULL if memory ran out on the way. */
static json_t *finish(json_t *root, int failures, const char *failure)
{
    if (failure)
        failures |= json_object_set_new(root, "error", ub_json_text(failure));
    if (!failures)
        return root;
    json_decref(root);
    return NULL;
}

json_t *ub_replay_json(const ub_replay *replay, const char *failure)
{
    const ub_machine *machine = &replay->machine;
    json_t *results = json_array();
    for (int i = 0; i < replay->protocol_count; i++)
        json_array_append_new(results, result_json(replay, replay->protocols + i));
    json_t *root = json_pack("{si ss ss ss si}", "schema", JSON_SCHEMA, "backend",
                             machine->backend->name, "basis", ub_basis_of(machine), "payload",
                             ub_payload_names[machine->payload], "lanes", machine->lanes);
    int failures = json_object_update_new(root, machine_json(replay));
    failures |= json_object_update_new(root, workload_json(replay));
    failures |= json_object_set_new(root, "fit", ub_json_text(replay->options.workload.fit));
    failures |= json_object_set_new(root, "ragged", json_boolean(replay->workload.is_ragged));
    int64_t mib = replay->options.max_window_mib;
    failures |=
        json_object_set_new(root, "max_window_mib",
                            mib > 0 ? json_integer(mib) : ub_json_text(mib ? "unbounded" : NULL));
    if (replay->has_faults)
        failures |= json_object_set_new(root, "faults", faults_json(replay));
    failures |= json_object_set_new(root, "notes", ub_json_notes(&replay->notes));
    failures |= json_object_set_new(root, "results", results);
    return finish(root, failures, failure);
}

/* ---- A sweep */

static json_t *value_json(const ub_axis_values *values, int place)
{
    return values->numbers.count ? json_integer(values->numbers.items[place])
                                 : ub_json_text(values->names.items[place]);
}

static json_t *lists_json(const ub_combinations *all)
{
    json_t *lists = json_object();
    for (int axis = 0; axis < UB_AXES; axis++) {
        if (!ub_is_swept(all, axis))
            continue;
        json_t *list = json_array();
        for (int place = 0; place < ub_axis_length(all, axis); place++)
            json_array_append_new(list, value_json(all->axes + axis, place));
        json_object_set_new(lists, ub_axis_names[axis], list);
    }
    return lists;
}

static json_t *left_out_json(const ub_combinations *all, const ub_combination *item)
{
    json_t *one = json_object();
    for (int axis = 0; axis < UB_AXES; axis++)
        if (ub_is_swept(all, axis))
            json_object_set_new(one, ub_axis_names[axis],
                                value_json(all->axes + axis, item->at[axis]));
    json_object_set_new(one, "reason", ub_json_text(item->refusal.text));
    return one;
}

static json_t *run_json(const ub_combinations *all, const ub_replay *replay)
{
    json_t *run = ub_replay_json(replay, NULL);
    if (all->systems_share_name)
        json_object_set_new(run, "system_file", ub_json_text(replay->options.machine.system));
    return run;
}

json_t *ub_sweep_json(const ub_combinations *all, const char *failure)
{
    json_t *runs = json_array(), *left_out = json_array();
    int failures = 0;
    for (const ub_combination *item = all->items; item < all->items + all->count; item++)
        failures |= item->replay ? json_array_append_new(runs, run_json(all, item->replay))
                                 : json_array_append_new(left_out, left_out_json(all, item));
    json_t *root =
        json_pack("{si so so so so}", "schema", JSON_SCHEMA, "sweep", lists_json(all), "left_out",
                  left_out, "notes", ub_json_notes(&all->notes), "runs", runs);
    return finish(root, failures, failure);
}
