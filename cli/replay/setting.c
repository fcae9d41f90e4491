#include "cli/replay/setting.h"

#include "simmodel/platform.h"

const char *const ub_phase_names[UB_PHASES] = {"fixed",   "route", "count",  "send",
                                               "barrier", "wait",  "receive"};

const char *const ub_gpu_mode_names[] = {
    [UB_ONE_GRID] = "loopback", [UB_FORKED] = "processes", [UB_UNDER_MPIRUN] = "mpirun"};

static void add_gpus(ub_document *doc, const ub_replay *replay)
{
    const ub_machine *machine = &replay->machine;
    const ub_gpu_team *team = &machine->gpus;
    ub_doc_aside(doc, "%s on %d x %s (%s, %d warp%s a rank",
                 team->is_emulated ? "Emulated" : "Measured", team->gpus, team->name,
                 ub_gpu_mode_names[team->mode], machine->lanes, ub_plural(machine->lanes));
    if (machine->topology.hop_classes)
        ub_doc_append(doc, ", hop classes of %s", machine->system.name);
    if (ub_replay_find(replay, UB_BY_NCCL)) {
        int version = team->nccl_version, major = version < 10000 ? 1000 : 10000;
        ub_doc_append(doc, ", NCCL %d.%d.%d", version / major, version % major / 100,
                      version % 100);
    }
    ub_doc_append(doc, ").");
    if (team->is_emulated)
        ub_doc_aside(doc, "This is no GPU: the checks hold, but the times mean nothing.");
}

static void add_system(ub_document *doc, const ub_replay *replay)
{
    const ub_machine *machine = &replay->machine;
    const ub_machine_options *options = &replay->options.machine;
    ub_doc_aside(doc, "Simulated on %s", machine->system.name);
    for (int i = 0; i < options->setting_count; i++)
        ub_doc_append(doc, "%s%s", i ? ", " : " with ", options->settings[i]);
    ub_doc_append(doc, " (%d lane%s a rank, %s network, %s payload).", machine->lanes,
                  ub_plural(machine->lanes), ub_network_names[machine->network],
                  ub_payload_names[machine->payload]);
    if (machine->system.costs_of[0])
        ub_doc_aside(doc, "Its costs are those that were fitted for %s.", machine->system.costs_of);
    else if (!machine->system.calibrated)
        ub_doc_aside(doc, "Uncalibrated: its costs are assumed, not fitted to measurements.");
    int farthest = ub_system_hop_class(&machine->system, 0, machine->ranks - 1);
    if (farthest && machine->system.tiers[farthest - 1].message_ns)
        ub_doc_aside(
            doc, "These ranks talk through NICs. That is for comparison: the library has no RDMA.");
    if (machine->system.extrapolated)
        ub_doc_aside(doc, "Extrapolated: its fabric is assumed too.");
}

static void add_workload(ub_document *doc, const ub_replay *replay)
{
    const ub_workload *workload = &replay->workload;
    ub_doc_aside(doc, "%d rank%s x %s%d token%s, top-%d of %d experts, hidden %d, %s; ",
                 workload->ranks, ub_plural(workload->ranks), workload->is_ragged ? "up to " : "",
                 workload->tokens, ub_plural(workload->tokens), workload->topk, workload->experts,
                 workload->hidden, ub_dtype_names[replay->dtype]);
    ub_doc_append(doc, "%d layer%s x %d step%s", workload->layer_count,
                  ub_plural(workload->layer_count), workload->steps, ub_plural(workload->steps));
    if (!replay->options.workload.trace)
        ub_doc_append(doc, " of %s routing", ub_routing_of(&replay->options.workload));
    ub_doc_append(doc, ".");
}

static void add_windows(ub_document *doc, const ub_replay *replay)
{
    long long mib = replay->options.max_window_mib;
    int streaming = 0;
    for (int i = 0; i < replay->protocol_count; i++) {
        const ub_protocol_result *protocol = ub_replay_listed(replay, i);
        if (!ub_streams(protocol))
            continue;
        if (streaming++)
            ub_doc_append(doc, ", ");
        else if (mib)
            ub_doc_aside(doc, "Streamed, to fit a window of %lld MiB: ", mib);
        else
            ub_doc_aside(doc, "Streamed, to fit its default window (see --max-window-mib): ");
        ub_doc_append(doc, "%s above %d token%s a rank", protocol->name,
                      ub_timed_layout(protocol)->shape.window_tokens,
                      ub_plural(ub_timed_layout(protocol)->shape.window_tokens));
    }
    if (streaming)
        ub_doc_append(doc, ".");
    else if (mib > 0)
        ub_doc_aside(doc, "Nothing streamed: every batch fits a window of %lld MiB.", mib);
}

/* Such as "rank 3" or "links 0-1". */
static void append_range(ub_document *doc, const char *noun, int first, int last)
{
    if (first == last)
        ub_doc_append(doc, "%s %d", noun, first);
    else
        ub_doc_append(doc, "%ss %d-%d", noun, first, last);
}

static void append_links(ub_document *doc, const ub_machine *machine, const ub_fault_span *span)
{
    if (span->tier == UB_NO_TIER) {
        append_range(doc, "the links of rank", span->first, span->last);
        return;
    }
    int each = ub_platform_link_ranks(&machine->system, span->tier), end = (span->last + 1) * each;
    ub_doc_append(doc, "%s ", machine->system.tiers[span->tier].name);
    append_range(doc, "link", span->first, span->last);
    append_range(doc, " (rank", span->first * each,
                 (end < machine->ranks ? end : machine->ranks) - 1);
    ub_doc_append(doc, ")");
}

static void append_death(ub_document *doc, const ub_replay *replay)
{
    const ub_faults *faults = &replay->faults;
    ub_doc_append(doc, " dead");
    if (faults->death_ns)
        ub_doc_append(doc, " from %.10g us into step %d", (double)faults->death_ns / 1e3,
                      faults->death_step);
    else if (faults->death_step)
        ub_doc_append(doc, " from step %d", faults->death_step);
}

void ub_report_faults(ub_document *doc, const ub_replay *replay)
{
    const ub_faults *faults = &replay->faults;
    const char *before = " ";
    ub_doc_aside(doc, "Faults:");
    for (int flag = 0; flag < UB_FAULT_FLAGS; flag++) {
        const ub_fault_spans *spans = ub_faults_named_by(faults, flag);
        for (const ub_fault_span *span = spans->items; span < spans->items + spans->count; span++) {
            ub_doc_append(doc, "%s", before);
            before = "; ";
            if (flag == UB_DEGRADE_LINK)
                append_links(doc, &replay->machine, span);
            else
                append_range(doc, "rank", span->first, span->last);
            if (flag == UB_DEAD_RANK)
                append_death(doc, replay);
            else
                ub_doc_append(doc, flag == UB_LATE ? " late by %.10g us" : " slower by %.10gx",
                              span->value);
        }
    }
    if (faults->has_spread)
        ub_doc_append(doc, "%severy rank late by a random 0 to %.10g us", before,
                      faults->spread_us);
    ub_doc_append(doc, ".");
}

void ub_report_machine(ub_document *doc, const ub_replay *replay)
{
    const ub_machine *machine = &replay->machine;
    if (machine->backend->is_on_gpus)
        add_gpus(doc, replay);
    else if (machine->backend->is_simulated)
        add_system(doc, replay);
    else
        ub_doc_aside(doc, "Measured on this host (%s, %d lane%s a rank).", machine->vector->name,
                     machine->lanes, ub_plural(machine->lanes));
}

void ub_report_setting(ub_document *doc, const ub_replay *replay)
{
    ub_report_machine(doc, replay);
    add_workload(doc, replay);
    add_windows(doc, replay);
    if (replay->has_faults)
        ub_report_faults(doc, replay);
}

void ub_report_page_heading(ub_document *doc, const char *heading)
{
    doc->visibility = UB_SHOW_ON_PAGE;
    ub_doc_heading(doc, "%s", heading);
    doc->visibility = UB_SHOW_ALWAYS;
}

bool ub_has_measured_error(const ub_machine *machine)
{
    return machine->backend->is_simulated && machine->system.calibrated &&
           machine->system.calibration.calls[0];
}

const char *ub_tail_name(const ub_replay *replay)
{
    return ub_has_percentile(replay->calls, 99) ? "p99" : "max";
}

double ub_tail_us(const ub_replay *replay, const ub_summary *summary)
{
    return ub_has_percentile(replay->calls, 99) ? summary->p99 : summary->max;
}

const char *ub_in_layout(const ub_replay *replay, const ub_protocol_result *protocol)
{
    if (!ub_has_both_layouts(replay))
        return "";
    return ub_layout_of(protocol) == UB_LAYOUT_RANK ? " by rank" : " by expert";
}

void ub_report_layouts_apart(ub_document *doc, const ub_replay *replay)
{
    if (ub_has_both_layouts(replay))
        ub_doc_aside(doc,
                     "Delivery by rank leaves grouping by expert and part of the sum to the "
                     "caller. That is less work, so each layout is compared only within itself.");
}

void ub_divide_layouts(ub_document *doc, const ub_replay *replay,
                       const ub_protocol_result *protocol)
{
    if (ub_has_both_layouts(replay) && ub_is_baseline(replay, protocol))
        ub_doc_divider(doc, "delivered%s", ub_in_layout(replay, protocol));
}

ub_timeout_words ub_say_timeouts(const ub_replay *replay, const ub_timeouts *timeouts)
{
    ub_timeout_words words = {"", ""};
    size_t used = 0;
    for (int rank = 0; rank < replay->machine.ranks; rank++) {
        if (!ub_was_named(timeouts, rank))
            continue;
        int first = rank;
        while (rank + 1 < replay->machine.ranks && ub_was_named(timeouts, rank + 1))
            rank++;
        used += (size_t)snprintf(words.named + used, sizeof words.named - used,
                                 first == rank ? "%s%d" : "%s%d-%d", used ? "," : "", first, rank);
    }
    used = 0;
    for (int step = 0; step < UB_STEPS; step++)
        if (timeouts->in_step[step])
            used += (size_t)snprintf(words.steps + used, sizeof words.steps - used, "%s%s",
                                     used ? ", " : "", ub_step_names[step]);
    return words;
}
