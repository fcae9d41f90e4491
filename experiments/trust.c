#include "experiments/trust.h"

#include <stdio.h>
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

/* Whether an item of the list starts with the first `length` bytes of `item`; or, if those are all
 * of it, is `item`. */
static bool is_listed(const char *list, const char *item, size_t length)
{
    for (; *list; list += strspn(list, ", ")) {
        size_t bytes = strcspn(list, ",");
        if (strncmp(list, item, length) == 0 && (item[length] || bytes == length))
            return true;
        list += bytes;
    }
    return false;
}

static void add(char list[UB_TEXT_BYTES], const char *item)
{
    size_t used = strlen(list);
    if (!is_listed(list, item, strlen(item)) && used + 2 + strlen(item) < UB_TEXT_BYTES)
        snprintf(list + used, UB_TEXT_BYTES - used, "%s%s", used ? ", " : "", item);
}

void ub_calibration_add(ub_calibration *range, const char *protocol, int operation, int dtype,
                        const char *routing)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyz0123456789:.";
    add(range->calls, name_call(protocol, operation, dtype).text);
    add(range->routings, routing[strspn(routing, plain)] ? "a trace" : routing);
}

ub_trust ub_trust_of(const ub_replay *replay, const ub_protocol_result *protocol, int operation)
{
    const ub_replay_options *options = &replay->options;
    const ub_system *system = &replay->machine.system;
    const ub_calibration *range = &system->calibration;
    const ub_workload *work = &replay->workload;
    if (!system->calibrated || !range->calls[0])
        return (ub_trust){false, "system"};

    call_name call = name_call(protocol->name, operation, replay->dtype);
    const char *routing = options->workload.routing ? options->workload.routing : "uniform";
    bool is_measured =
        is_listed(range->calls, call.text, (size_t)(strrchr(call.text, ' ') - call.text));
    const struct {
        const char *name;
        bool is_inside;
    } aspects[] = {
        {"system",
         !system->extrapolated && !options->machine.setting_count && !options->machine.lanes},
        {"protocol", is_measured && !ub_switches_any(options->switches)},
        {"dtype", !is_measured || is_listed(range->calls, call.text, strlen(call.text))},
        {"ranks", work->ranks >= range->least_ranks && work->ranks <= range->most_ranks},
        {"tokens", work->tokens >= range->least_tokens && work->tokens <= range->most_tokens},
        {"hidden", work->hidden >= range->least_hidden && work->hidden <= range->most_hidden},
        {"topk", work->topk >= range->least_topk && work->topk <= range->most_topk},
        {"routing",
         !options->workload.trace && is_listed(range->routings, routing, strlen(routing))},
        {"network", replay->machine.network == UB_NETWORK_PORT},
        {"faults", !replay->has_faults},
    };
    ub_trust trust = {0};
    for (size_t i = 0; i < sizeof aspects / sizeof *aspects; i++)
        if (!aspects[i].is_inside)
            add(trust.outside, aspects[i].name);
    trust.is_inside = !trust.outside[0];
    return trust;
}
