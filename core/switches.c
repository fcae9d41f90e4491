#include "core/switches.h"

#include <stdio.h>
#include <string.h>

#include "ubep/ubep.h"

/* ---- the table ---- */

const char *const ub_sync_names[] = {"barrier", "flag", "fused", "checksum", "sentinel", NULL};
const char *const ub_schedule_names[] = {
    "expert", "balanced", "hierarchical", "token", "token-pull", "pick", NULL};
static const char *const off_on_names[] = {"off", "on", NULL};
const char *const ub_layout_names[] = {"expert", "rank", NULL};
static const char *const combine_names[] = {"push", "pull", NULL};
const char *const ub_replica_rule_names[] = {"rotate", "nearest", "load", "fewest", NULL};

#define FIELDS(ours, public)                                                                       \
    .at = offsetof(ub_switches, ours), .config_at = offsetof(ubep_config, public)

// clang-format off
const ub_switch ub_switch_table[] = {
    {"sync", "sync", "how a receiver learns that a row is there",
     ub_sync_names, FIELDS(sync, sync)},
    {"schedule", "schedule", "who moves which rows; token-pull: their receiver loads them",
     ub_schedule_names, FIELDS(schedule, schedule)},
    {"count_lanes", "count-lanes", "lanes that count while the others send",
     NULL, FIELDS(count_lanes, count_lanes)},
    {"dedup", "dedup", "on: one row and one result for each token and rank",
     off_on_names, FIELDS(dedup, dedup)},
    {"layout", "layout", "how received rows are grouped",
     ub_layout_names, FIELDS(output_layout, layout)},
    {"combine", "combine", "who moves the results",
     combine_names, FIELDS(combine, combine)},
    {"bundle", "bundle", "on: neighbouring rows for a peer go as one transfer",
     off_on_names, FIELDS(bundle, bundle)},
    {"overlap", "overlap", "on: lanes copy rows out between their sends",
     off_on_names, FIELDS(overlap, overlap), .may_differ = true},
    {"replicas", "replicas", "which copy of an expert serves a token; load and fewest follow each batch's counts",
     ub_replica_rule_names, FIELDS(replicas, replicas)},
};
// clang-format on

int ub_switch_value_count(const ub_switch *which)
{
    int count = 0;
    while (which->values && which->values[count])
        count++;
    return count;
}

const char *ub_switch_spell(ub_switches switches, const ub_switch *which,
                            char text[UB_SWITCH_TEXT_BYTES])
{
    int value = ub_switch_value(switches, which);
    if (which->values)
        return which->values[value];
    if (value == UB_COUNT_LANES_AUTO)
        return "auto";
    snprintf(text, UB_SWITCH_TEXT_BYTES, "%d", value);
    return text;
}

bool ub_switches_any(ub_switches chosen)
{
    return memcmp(&chosen, &UB_NO_SWITCHES, sizeof chosen) != 0;
}

bool ub_switches_check(ub_switches switches, ub_setting setting, ub_error *error)
{
    if (switches.combine == UB_COMBINE_PULL && switches.sync > UB_SYNC_FUSED)
        return ub_bad_input(error,
                            "combine 'pull' needs sync 'barrier', 'flag' or 'fused', not '%s'",
                            ub_sync_names[switches.sync]);
    if (ub_is_by_token(switches.schedule) && !ub_suits_token_schedules(switches))
        return ub_bad_input(error,
                            "schedule '%s' needs sync 'barrier' or 'flag', and has no count lanes, "
                            "bundles or overlap",
                            ub_schedule_names[switches.schedule]);
    if (switches.schedule == UB_SCHEDULE_PICK && switches.dedup)
        return ub_bad_input(error, "schedule 'pick' sends a row for each pick, so it needs dedup "
                                   "'off' and layout 'expert'");
    bool can_say_where =
        switches.sync != UB_SYNC_BARRIER || switches.output_layout == UB_LAYOUT_RANK;
    if (setting.results_in_window && (switches.combine != UB_COMBINE_PULL || !can_say_where))
        return ub_bad_input(error, "results in the window need combine 'pull', and with sync "
                                   "'barrier' layout 'rank'");
    if (switches.bundle && switches.sync != UB_SYNC_FUSED)
        return ub_bad_input(error, "bundle 'on' needs sync 'fused', not '%s'",
                            ub_sync_names[switches.sync]);
    if (switches.overlap && switches.count_lanes == 0)
        return ub_bad_input(error, "overlap 'on' needs count lanes");
    if (switches.output_layout == UB_LAYOUT_RANK && !switches.dedup)
        return ub_bad_input(error, "layout 'rank' needs dedup 'on'");
    if (switches.count_lanes != 0 && switches.sync == UB_SYNC_BARRIER)
        return ub_bad_input(error, "sync 'barrier' has no count lanes; set count-lanes to 0, or "
                                   "choose another sync");
    if (switches.count_lanes != 0 && setting.lanes == 1)
        return ub_bad_input(error, "a rank with one lane has no count lanes");
    if (switches.count_lanes >= setting.lanes)
        return ub_bad_input(error, "%d count lanes leave none of a rank's %d lanes to send rows",
                            switches.count_lanes, setting.lanes);
    if (switches.sync == UB_SYNC_FUSED && setting.atomic_bytes < UB_FUSED_NEEDS_BYTES)
        return ub_bad_input(error,
                            "sync 'fused' needs atomic stores of %d bytes, and only %d are atomic "
                            "here; 'flag' and 'sentinel' work everywhere",
                            UB_FUSED_NEEDS_BYTES, setting.atomic_bytes);
    return true;
}
