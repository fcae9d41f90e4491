#include "experiments/replay/validity.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char text[UB_NAME_BYTES];
} call_name;

static call_name name_call(const char *protocol, int operation, int dtype)
{
    call_name name;
    snprintf(name.text, sizeof name.text, "%s %s %s", protocol,
             operation == UB_DISPATCH ? "dispatch" : "combine",
             ub_dtype_names[operation == UB_DISPATCH ? dtype : UB_DTYPE_BF16]);
    return name;
}

/* The item of the list that starts with the first `length` bytes of `item` and, if those are all of
 * it, goes on with no more of that word. NULL if there is none. */
static const char *find(const char *list, const char *item, size_t length)
{
    for (; *list; list += strcspn(list, ","), list += strspn(list, ", "))
        if (strncmp(list, item, length) == 0 && (item[length] || strchr(", ", list[length])))
            return list;
    return NULL;
}

static void add(char list[UB_TEXT_BYTES], const char *item)
{
    size_t used = strlen(list);
    if (!find(list, item, strlen(item)) && used + 2 + strlen(item) < UB_TEXT_BYTES)
        snprintf(list + used, UB_TEXT_BYTES - used, "%s%s", used ? ", " : "", item);
}

void ub_calibration_add(ub_calibration *range, const char *protocol, int operation, int dtype,
                        const ub_sizes_measured *sizes, const char *routing)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyz0123456789:.";
    char item[UB_TEXT_BYTES];
    snprintf(item, sizeof item, "%s %d-%d %d-%d", name_call(protocol, operation, dtype).text,
             sizes->least_ranks, sizes->most_ranks, sizes->least_tokens, sizes->most_tokens);
    add(range->calls, item);
    add(range->routings, routing[strspn(routing, plain)] ? "a trace" : routing);
}

/* Whether `value` is in the span that comes next in an item, such as " 16-256". */
static bool is_in_next_span(const char **text, int value)
{
    char *end;
    long least = strtol(*text, &end, 10), most = *end == '-' ? strtol(end + 1, &end, 10) : 0;
    *text = end;
    return value >= least && value <= most;
}

ub_validity ub_validity_of(const ub_replay *replay, const ub_protocol_result *protocol,
                           int operation)
{
    const ub_replay_options *options = &replay->options;
    const ub_system *system = &replay->machine.system;
    const ub_calibration *range = &system->calibration;
    const ub_workload *work = &replay->workload;
    if (!system->calibrated || !range->calls[0])
        return (ub_validity){false, "system"};

    call_name call = name_call(protocol->name, operation, replay->dtype);
    const char *routing = options->workload.routing ? options->workload.routing : "uniform";
    /* The sizes are those of this call or, failing that, of one like it. */
    const char *same = find(range->calls, call.text, strlen(call.text));
    const char *alike =
        find(range->calls, call.text, (size_t)(strrchr(call.text, ' ') - call.text));
    const char *sizes = same ? same : alike ? alike : range->calls;
    for (int word = 0; word < 3; word++)
        sizes += strspn(sizes, " "), sizes += strcspn(sizes, " ");
    bool has_ranks = is_in_next_span(&sizes, work->ranks);
    bool has_tokens = is_in_next_span(&sizes, work->tokens);
    const struct {
        const char *name;
        bool is_inside;
    } aspects[] = {
        {"system", !system->extrapolated && !options->machine.lanes &&
                       range->fingerprint == replay->machine.providers->fingerprint(system)},
        {"protocol", alike && !ub_switches_any(options->switches) && !options->max_window_mib},
        {"dtype", same || !alike},
        {"ranks", has_ranks},
        {"tokens", has_tokens},
        {"hidden", work->hidden >= range->least_hidden && work->hidden <= range->most_hidden},
        {"experts", work->experts >= range->least_experts && work->experts <= range->most_experts},
        {"topk", work->topk >= range->least_topk && work->topk <= range->most_topk},
        {"routing", !options->workload.trace && find(range->routings, routing, strlen(routing))},
        {"placement", !options->workload.placement &&
                          work->ranks * work->slots_per_rank < work->experts + work->ranks},
        {"network", replay->machine.network == UB_NETWORK_PORT},
        {"faults", !replay->has_faults},
    };
    ub_validity validity = {0};
    for (size_t i = 0; i < sizeof aspects / sizeof *aspects; i++)
        if (!aspects[i].is_inside)
            add(validity.outside, aspects[i].name);
    validity.is_inside = !validity.outside[0];
    return validity;
}

ub_call_shape ub_call_of(const char *protocol, int operation, int dtype, const char *routing)
{
    ub_call_shape call = {.is_combine = operation == UB_COMBINE,
                          .is_skewed = !routing || (strcmp(routing, "uniform") != 0 &&
                                                    strcmp(routing, "balanced") != 0)};
    snprintf(call.protocol, sizeof call.protocol, "%s", protocol);
    snprintf(call.dtype, sizeof call.dtype, "%s",
             ub_dtype_names[call.is_combine ? UB_DTYPE_BF16 : dtype]);
    return call;
}

static ub_band band_of_call(const ub_replay *replay, const ub_protocol_result *protocol,
                            int operation)
{
    const ub_replay_options *options = &replay->options;
    const ub_workload *work = &replay->workload;
    if (!replay->machine.evidence || replay->has_faults || options->machine.lanes ||
        replay->machine.network != UB_NETWORK_PORT)
        return (ub_band){NAN, NAN, false};
    const char *routing = options->workload.routing ? options->workload.routing : "uniform";
    bool is_preset = !ub_switches_any(options->switches) && !options->max_window_mib;
    ub_call_shape call = ub_call_of(is_preset ? protocol->name : "", operation, replay->dtype,
                                    options->workload.trace ? NULL : routing);
    call.ranks = work->ranks;
    call.tokens = work->tokens;
    call.hidden = work->hidden;
    call.topk = work->topk;
    call.experts = work->experts;
    return ub_band_of(replay->machine.evidence, &call);
}

ub_band ub_replay_band(const ub_replay *replay, const ub_protocol_result *protocol, int operation)
{
    if (operation < UB_OPERATIONS)
        return band_of_call(replay, protocol, operation);
    ub_band dispatch = band_of_call(replay, protocol, UB_DISPATCH);
    ub_band combine = band_of_call(replay, protocol, UB_COMBINE);
    if (isnan(dispatch.width) || isnan(combine.width))
        return (ub_band){NAN, NAN, false};
    const ub_summary *times = protocol->operations;
    double either_way_us =
        dispatch.width * times[UB_DISPATCH].mean + combine.width * times[UB_COMBINE].mean;
    return (ub_band){either_way_us / times[UB_OPERATIONS].mean,
                     fmax(dispatch.distance, combine.distance),
                     dispatch.is_beyond || combine.is_beyond};
}
