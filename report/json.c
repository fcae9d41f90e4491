#include <jansson.h>
#include <math.h>
#include <string.h>

#include "report/report.h"

enum { JSON_SCHEMA = 1 };

/* JSON is UTF-8, and a file's name need not be. */
static json_t *text(const char *value)
{
    if (!value)
        return json_null();
    json_t *string = json_string(value);
    char *ascii = string ? NULL : strdup(value);
    if (!ascii)
        return string;
    for (char *c = ascii; *c; c++)
        *c = (char)(*c & 0x80 ? '?' : *c);
    string = json_string(ascii);
    free(ascii);
    return string;
}

static json_t *text_list(const char *const *values, int count)
{
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(list, text(values[i]));
    return list;
}

/* To the picosecond, which is what the simulator counts in. */
static json_t *number(double value)
{
    return json_real(round(value * 1e6) / 1e6);
}

static json_t *switches_json(const ub_switches *switches)
{
    return json_pack(
        "{ss ss so ss ss ss}", "sync", ub_sync_names[switches->sync], "schedule",
        ub_schedule_names[switches->schedule], "count_lanes",
        switches->count_lanes == UB_COUNT_LANES_AUTO ? json_string("auto")
                                                     : json_integer(switches->count_lanes),
        "dedup", ub_dedup_names[switches->dedup], "layout", ub_layout_names[switches->layout],
        "combine", ub_combine_names[switches->combine]);
}

static json_t *times_json(const ub_summary *summary)
{
    return json_pack("{so so so so}", "mean", number(summary->mean), "p50", number(summary->p50),
                     "p99", number(summary->p99), "max", number(summary->max));
}

static json_t *phases_json(const ub_summary *summary)
{
    json_t *phases = json_object();
    for (int phase = 0; phase < UB_PHASES; phase++)
        json_object_set_new(phases, ub_phase_names[phase], number(summary->phase_us[phase]));
    return phases;
}

static json_t *result_json(const ub_replay *replay, const ub_protocol_result *protocol)
{
    const ub_summary *dispatch = protocol->operations + UB_DISPATCH;
    const ub_summary *combine = protocol->operations + UB_COMBINE;
    bool is_ours = protocol->mover == UB_BY_LIBRARY;
    json_t *result =
        json_pack("{ss so si sb}", "protocol", protocol->name, "switches",
                  is_ours ? switches_json(&protocol->design.plan.switches) : json_null(), "calls",
                  protocol->calls, "verified", protocol->verified);
    if (!protocol->verified)
        return result;
    json_object_set_new(result, "dispatch_us", times_json(dispatch));
    json_object_set_new(result, "combine_us", times_json(combine));
    json_object_set_new(result, "round_trip_us", times_json(protocol->operations + UB_OPERATIONS));
    json_object_set_new(result, "floor_us",
                        replay->machine.ops->floor_ns
                            ? json_pack("{so so}", "dispatch", number(dispatch->floor_us),
                                        "combine", number(combine->floor_us))
                            : json_null());
    json_object_set_new(result, "gain",
                        json_pack("{so so so}", "dispatch",
                                  number(ub_replay_gain(replay, protocol, UB_DISPATCH)), "combine",
                                  number(ub_replay_gain(replay, protocol, UB_COMBINE)), "total",
                                  number(ub_replay_gain(replay, protocol, UB_OPERATIONS))));
    if (is_ours)
        json_object_set_new(result, "phase_us",
                            json_pack("{so so}", "dispatch", phases_json(dispatch), "combine",
                                      phases_json(combine)));
    return result;
}

static json_t *machine_json(const ub_replay *replay)
{
    const ub_machine *machine = &replay->machine;
    const ub_machine_options *options = &replay->options.machine;
    if (machine->backend != UB_BACKEND_SIM)
        return json_pack("{ss}", "vector", machine->vector->name);
    return json_pack("{so sb sb so ss}", "system", text(machine->system.name), "calibrated",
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
    return json_pack("{so so so so si si si si si si ss so si sI}", "trace", text(options->trace),
                     "routing", text(options->routing), "model", text(options->model), "placement",
                     text(options->placement), "ranks", workload->ranks, "tokens", workload->tokens,
                     "hidden", workload->hidden, "topk", workload->topk, "experts",
                     workload->experts, "slots", workload->ranks * workload->slots_per_rank,
                     "dtype", ub_dtype_names[replay->dtype], "layers", layers, "steps",
                     workload->steps, "seed", (json_int_t)options->seed);
}

bool ub_json_print(FILE *out, const ub_replay *replay, const char *failure)
{
    const ub_machine *machine = &replay->machine;
    json_t *results = json_array();
    for (int i = 0; i < replay->protocol_count; i++)
        json_array_append_new(results, result_json(replay, replay->protocols + i));
    json_t *root =
        json_pack("{si ss ss ss si}", "schema", JSON_SCHEMA, "backend",
                  ub_backend_names[machine->backend], "basis", ub_basis_of(machine), "payload",
                  ub_payload_names[machine->payload], "lanes", machine->lanes);
    int failures = json_object_update_new(root, machine_json(replay));
    failures |= json_object_update_new(root, workload_json(replay));
    failures |= json_object_set_new(
        root, "notes", text_list((const char *const *)replay->notes.lines, replay->notes.count));
    failures |= json_object_set_new(root, "results", results);
    if (failure)
        failures |= json_object_set_new(root, "error", text(failure));
    if (!failures) {
        json_dumpf(root, out, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
        fputc('\n', out);
    }
    json_decref(root);
    return !failures;
}
