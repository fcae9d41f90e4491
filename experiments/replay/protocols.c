/* What a replay compares: a design for each protocol, and a benchmark's references. */
#include <stdio.h>
#include <string.h>

#include "api/api.h"
#include "core/presets.h"
#include "experiments/replay/replay.h"

const char *const ub_dtype_names[] = {"bf16", "fp8", "int8", "nvfp4", NULL};

/* Values and their scales. */
static uint32_t row_bytes(int dtype, uint32_t hidden)
{
    switch (dtype) {
    case UB_DTYPE_FP8: /* an fp32 scale for each 128 channels */
        return hidden + 4 * ((hidden + 127) / 128);
    case UB_DTYPE_INT8: /* one fp32 scale */
        return hidden + 4;
    case UB_DTYPE_NVFP4: /* an fp8 scale for each 16 channels */
        return (hidden + 1) / 2 + (hidden + 15) / 16;
    default:
        return 2 * hidden;
    }
}

static ubep_config config_of(const ub_replay *replay)
{
    const ub_workload *workload = &replay->workload;
    const ub_machine *machine = &replay->machine;
    ubep_config config = {
        .size = sizeof config,
        .topology = &machine->topology,
        .vector = machine->vector ? machine->vector->name : NULL,
        .ranks = workload->ranks,
        .lanes = machine->lanes,
        .timeout_ms = machine->timeout_ms,
        .max_tokens = workload->tokens,
        .hidden = workload->hidden,
        .topk = workload->topk,
        .experts = workload->experts,
        .slots_per_rank = workload->slots_per_rank,
    };
    if (replay->dtype != UB_DTYPE_BF16) {
        config.payload = UBEP_PAYLOAD_OPAQUE;
        config.row_bytes = (int32_t)row_bytes(replay->dtype, (uint32_t)workload->hidden);
    }
    return config;
}

/* Where rows and results lie is the caller's choice, and here the replay is the caller. For rows by
 * rank it does as engines do on the one-sided libraries, whose experts read and write the window
 * itself. False if the protocol that `config` came to, `switches`, allows no such buffers. */
static bool put_buffers_in_window(ubep_config *config, ub_switches switches)
{
    bool will_follow = ub_preset_find(config->protocol)->follows_buffers && !config->sync &&
                       !config->combine && config->bundle != UBEP_BUNDLE_ON;
    if (switches.output_layout != UB_LAYOUT_RANK || (switches.sync > UB_SYNC_FLAG && !will_follow))
        return false;
    config->result_rows = will_follow || switches.combine == UB_COMBINE_PULL ? UBEP_WORST_CASE : 0;
    config->rows_in_window = config->schedule != UBEP_SCHEDULE_TOKEN_PULL;
    return true;
}

/* The libraries that deliver by expert take bf16 tokens and quantise them inside the call. Those
 * that deliver by rank move what their caller has quantised. False if nothing changes. */
static bool quantise_in_call(const ub_replay *replay, ubep_config *config, ub_switches switches)
{
    static const int32_t payloads[] = {[UB_DTYPE_FP8] = UBEP_PAYLOAD_FP8,
                                       [UB_DTYPE_INT8] = UBEP_PAYLOAD_INT8,
                                       [UB_DTYPE_NVFP4] = UBEP_PAYLOAD_NVFP4};
    const ub_replay_options *options = &replay->options;
    if (replay->dtype == UB_DTYPE_BF16 || switches.output_layout == UB_LAYOUT_RANK ||
        options->is_benchmark || options->is_prequantised)
        return false;
    config->payload = payloads[replay->dtype];
    config->row_bytes = 0;
    return true;
}

/* Buffers in the window cannot stream. So with any --max-window-mib no protocol has them, and a run
 * under one cap does the same work as a run under another. */
static bool design(const ub_replay *replay, ub_design *made, ubep_config config, ub_error *error)
{
    const ub_machine *machine = &replay->machine;
    const ub_backend_ops *ops = machine->ops;
    if (!ops->design(machine, config, made, error))
        return false;
    ub_switches switches = made->layout.switches;
    bool has_changed =
        quantise_in_call(replay, &config, switches) ||
        (!replay->options.max_window_mib && put_buffers_in_window(&config, switches));
    return !has_changed || ops->design(machine, config, made, error);
}

/* An elastic group pulls its results. `auto` sees to that itself, and a preset is told to. */
static bool design_elastic(const ub_replay *replay, ub_protocol_result *protocol,
                           ubep_config config, ub_error *error)
{
    config.elastic = 1;
    if (!config.combine && !ub_preset_find(config.protocol)->follows_buffers)
        config.combine = UBEP_COMBINE_PULL;
    return design(replay, &protocol->elastic, config, error);
}

static const char *const reference_names[] = {[UB_BY_LIBRARY] = "library",
                                              [UB_BY_MPI] = "mpi",
                                              [UB_BY_NCCL] = "nccl",
                                              [UB_BY_FLOOR] = "floor"};

static bool can_run(const ub_machine *machine, ub_implementation implementation, ub_error *error)
{
    if (implementation == UB_BY_LIBRARY || implementation == UB_BY_FLOOR)
        return true;
    if (implementation == machine->backend->collective)
        return machine->ops->has_collective(machine, error);
    const ub_backend *its = ub_backend_table;
    while (its->collective != implementation)
        its++;
    return ub_bad_input(error, "the %s reference needs --backend %s",
                        reference_names[implementation], its->name);
}

static bool add_protocol(ub_replay *replay, const char *name, ub_switches chosen, ub_error *error)
{
    if (replay->protocol_count == UB_MAX_PROTOCOLS)
        return ub_bad_input(error, "--protocol names more than %d protocols", UB_MAX_PROTOCOLS);
    ub_protocol_result *protocol = replay->protocols + replay->protocol_count;
    ubep_config config = config_of(replay);
    for (ub_implementation implementation = UB_BY_MPI;
         implementation <= UB_BY_FLOOR && replay->options.is_benchmark; implementation++)
        if (strcmp(name, reference_names[implementation]) == 0)
            protocol->implementation = implementation;
    /* A reference's output is that of `bsp`: a row for each pick, grouped by expert. */
    config.protocol =
        protocol->implementation == UB_BY_LIBRARY ? name : ub_preset_table[UB_PRESET_BSP].name;
    if (protocol->implementation == UB_BY_LIBRARY) {
        int64_t mib =
            replay->options.never_streams ? UBEP_UNBOUNDED : replay->options.max_window_mib;
        ub_config_choose(&config, chosen);
        config.max_window_bytes = mib > 0 ? mib << 20 : mib;
    }
    if (!can_run(&replay->machine, protocol->implementation, error) ||
        !design(replay, &protocol->design, config, error) ||
        (replay->faults.serves_on && !design_elastic(replay, protocol, config, error)))
        return false;
    snprintf(protocol->name, sizeof protocol->name, "%.15s", name);
    if (protocol->implementation == UB_BY_LIBRARY)
        protocol->design.config.protocol = protocol->elastic.config.protocol = protocol->name;
    if (!replay->machine.lanes) /* left to the library */
        replay->machine.lanes = protocol->design.layout.shape.lanes;
    while (ub_layout_of(replay->protocols + protocol->baseline) != ub_layout_of(protocol))
        protocol->baseline++;
    replay->protocol_count++;
    return true;
}

const ub_protocol_result *ub_replay_find(const ub_replay *replay, ub_implementation implementation)
{
    for (int i = 0; i < replay->protocol_count; i++)
        if (replay->protocols[i].implementation == implementation)
            return replay->protocols + i;
    return NULL;
}

const ub_protocol_result *ub_replay_listed(const ub_replay *replay, int place)
{
    for (int baseline = 0; baseline < replay->protocol_count; baseline++)
        for (int i = baseline; i < replay->protocol_count; i++)
            if (replay->protocols[i].baseline == baseline && place-- == 0)
                return replay->protocols + i;
    return replay->protocols;
}

bool ub_has_both_layouts(const ub_replay *replay)
{
    return ub_replay_listed(replay, replay->protocol_count - 1)->baseline != 0;
}

/* `auto` runs again in the layout that it did not choose, if another row has that. It has a name of
 * its own there, so that a table grouped by name does not mix the two, and it comes after those
 * that were asked for, which so keep their places. */
static void add_other_auto(ub_replay *replay)
{
    const ub_protocol_result *own = replay->protocols, *end = own + replay->protocol_count;
    while (own < end && ub_preset_find(own->name) != ub_preset_table + UB_PRESET_AUTO)
        own++;
    if (own == end || !ub_has_both_layouts(replay))
        return;
    ub_switches chosen = replay->options.switches;
    chosen.output_layout = ub_layout_of(own) == UB_LAYOUT_RANK ? UB_LAYOUT_EXPERT : UB_LAYOUT_RANK;
    ub_error refusal;
    if (!add_protocol(replay, own->name, chosen, &refusal)) {
        ub_note(&replay->notes, "Left out auto by %s: %s.", ub_layout_names[chosen.output_layout],
                refusal.text);
        return;
    }
    ub_protocol_result *added = replay->protocols + replay->protocol_count - 1;
    added->design.config.protocol = added->elastic.config.protocol = own->name;
    snprintf(added->name, sizeof added->name, "auto-%s", ub_layout_names[chosen.output_layout]);
}

static bool add_references(ub_replay *replay, ub_error *error)
{
    if (replay->machine.backend->shares_cores && replay->machine.lanes > 1)
        ub_assume(&replay->notes, "The references use one thread a rank, and the library %d.",
                  replay->machine.lanes);
    ub_error absence;
    ub_implementation collective = replay->machine.backend->collective;
    if (!can_run(&replay->machine, collective, &absence))
        ub_note(&replay->notes, "Left out %s: %s.", reference_names[collective], absence.text);
    else if (!ub_replay_find(replay, collective) &&
             !add_protocol(replay, reference_names[collective], UB_NO_SWITCHES, error))
        return false;
    return ub_replay_find(replay, UB_BY_FLOOR) ||
           add_protocol(replay, reference_names[UB_BY_FLOOR], UB_NO_SWITCHES, error);
}

bool ub_replay_add_protocols(ub_replay *replay, ub_error *error)
{
    const char *list = replay->options.protocols;
    if (!list) {
        list = ub_switches_any(replay->options.switches) ? "auto" : "bsp,ubep,auto";
        ub_assume(&replay->notes, "No --protocol: assumed %s.", list);
    }
    for (;; list++) {
        char name[64];
        int length = (int)strcspn(list, ",");
        snprintf(name, sizeof name, "%.*s", length, list);
        if (!add_protocol(replay, name, replay->options.switches, error))
            return false;
        list += length;
        if (!*list)
            break;
    }
    if (replay->options.is_benchmark && !add_references(replay, error))
        return false;
    add_other_auto(replay);
    if (replay->options.max_window_mib &&
        (ub_has_both_layouts(replay) || ub_layout_of(replay->protocols) == UB_LAYOUT_RANK))
        ub_note(&replay->notes, "With --max-window-mib, rows by rank and their results are copied, "
                                "and do not stay in the window.");
    return true;
}
